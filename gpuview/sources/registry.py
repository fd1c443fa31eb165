"""Declares every source: its name, its role, how it is opened, and when it is polled."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuview.model import roles
from gpuview.model.curves import CurveQuery, RunCurves
from gpuview.model.gpu import NodeReading
from gpuview.model.history import History, RunQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, Queue
from gpuview.model.log_scan import RunLogs, ScanQuery
from gpuview.model.measured_window import MeasuredWindow
from gpuview.model.partition import Partitions
from gpuview.model.process import HostReading, ProcessQuery
from gpuview.model.readings import NodeReport, WatchQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Data, Policy, Query, Reader, Role, Source
from gpuview.model.stacks import LONGEST_LOOK_S
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.grid_engine.hosts import Grid
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources import log_places, logs
from gpuview.sources.context import SourceContext
from gpuview.sources.nvml.library import require_library
from gpuview.sources.recordings import reader as recordings
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS
from gpuview.sources.slurm import (
    history,
    indices,
    limits,
    live_usage,
    node_details,
    node_past,
    nodes,
    partitions,
    plan_requests,
    queue,
    reservations,
    scripts,
    site,
    waiting,
)
from gpuview.sources.stacks import reader as stacks

if TYPE_CHECKING:
    from gpuview.sources.telemetry.prometheus import Prometheus

Sources = tuple[Source[Any, Any], ...]

ALL_CLUSTERS = "all"
DRIVER_START_S = 40  # without persistence mode, it can take half a minute
ONCE = Policy(None)
ONCE_LOCALLY = Policy(None, local=True)
HISTORY_LOAD = Policy(None, timeout_s=20)
ONE_LOOK = Policy(None, local=True, timeout_s=LONGEST_LOOK_S + 60, keeps_last_good=False)
UNTIL_RECORDED = Policy(None, retry_s=30)


def _source(
    name: str,
    role: Role[Query, Data],
    open_reader: Callable[[SourceContext], Reader[Query, Data]],
    policy: Policy,
    label: str,
    check: Callable[[Settings], object] | None = None,
) -> Source[Any, Any]:
    """Declares a source. Its signature has mypy check that the reader fits the role."""
    return Source(name, role, open_reader, policy, label, check=check)


def declare_sources(settings: Settings) -> Sources:
    """Returns all sources, for the demo too. Of equally fresh readings, the later one wins."""
    clusters = settings.cluster_names or [None]
    return (
        *_this_node(settings),
        *_files(),
        *(source for name in clusters for source in _slurm(settings, name)),
        _source("plan", roles.PLAN_REQUEST, plan_requests.open_reader, ONCE_LOCALLY, "request"),
        *_grid_engine(settings),
        *_telemetry(),
    )


def _this_node(settings: Settings) -> Sources:
    gpu_poll = Policy(settings.refresh_s, local=True, timeout_s=5, first_timeout_s=DRIVER_START_S)
    process_poll = Policy(2 * settings.refresh_s, local=True, timeout_s=5)
    return (
        _source("nvml", roles.LOCAL_GPUS, _open_nvml, gpu_poll, "nvml", _find_nvml),
        _source("processes", roles.PROCESSES, _open_processes, process_poll, "procs"),
        _source("stacks", roles.LOOK_HERE, stacks.open_here, ONE_LOOK, "stacks"),
        _source("versions", roles.VERSIONS, _open_versions, ONCE, "versions"),
    )


def _files() -> Sources:
    log_poll = Policy(0.5, local=True, timeout_s=3)
    scan_poll = Policy(10, local=True, timeout_s=30, progress_gap_s=0)
    curve_poll = scan_poll._replace(timeout_s=300)
    recent_poll = Policy(5, local=True)
    series_poll = Policy(10, local=True)
    name = "recordings"
    return (
        _source("log", roles.LOG, logs.open_reader, log_poll, "log"),
        _source("log_part", roles.LOG_PART, logs.open_parts, log_poll, "log"),
        _source("logs", roles.LOG_SCANS, _open_log_scans, scan_poll, "logs"),
        _source("curves", roles.CURVES, _open_curves, curve_poll, "logs"),
        _source("log_paths", roles.LOG_PLACES, log_places.open_reader, ONCE_LOCALLY, "logs"),
        _source(name, roles.RECORDED_LATELY, recordings.open_recent, recent_poll, name),
        _source(
            f"{name}_totals", roles.RECORDED_TOTALS, recordings.open_totals, ONCE_LOCALLY, name
        ),
        _source(f"{name}_series", roles.RECORDED_SERIES, recordings.open_series, series_poll, name),
    )


def _grid_engine(settings: Settings) -> Sources:
    scheduler_poll = Policy(settings.scheduler_interval_s)
    my_jobs_poll = Policy(max(60, settings.scheduler_interval_s), goes_on_while_away=True)
    sources = (
        _source("sge", CELL, _open_cell, scheduler_poll, "sge"),
        _source("sge_mine", roles.MY_QUEUE, _open_my_sge_jobs, my_jobs_poll, "sge"),
        _source("sge_rules", roles.PARTITIONS, _open_sge_rules, ONCE, "sge"),
        _source("sge_installation", roles.INSTALLATION, _open_sge_flavour, ONCE, "sge"),
        _source("sge_history", roles.HISTORY, _open_qacct, HISTORY_LOAD, "qacct"),
        _source("sge_ending", roles.RUN_ENDING, _open_qacct_ending, UNTIL_RECORDED, "qacct"),
    )
    return tuple(replace(s, scheduler=GRID_ENGINE.name, check=_find_grid_engine) for s in sources)


def _telemetry() -> Sources:
    hour, past = roles.HOUR_OF_READINGS, roles.PAST_READINGS
    hour_poll = Policy(60, timeout_s=30)
    past_poll = Policy(600, timeout_s=60)
    prometheus = (
        _source("prometheus", hour, lambda c: _prometheus(c).read, hour_poll, "prom"),
        _source("prometheus_past", past, lambda c: _prometheus(c).read_past, past_poll, "prom"),
        _source(
            "prometheus_exporters",
            roles.EXPORTERS,
            lambda c: _prometheus(c).describe_exporters,
            ONCE,
            "prom",
        ),
        _source("prometheus_sums", roles.GPU_TIME, _open_sums, Policy(None, timeout_s=90), "prom"),
        _source(
            "prometheus_run",
            roles.RUN_READINGS,
            lambda c: _prometheus(c).read_run,
            Policy(300, timeout_s=60),
            "prom",
        ),
    )
    ssh_poll = Policy(2, local=True)
    return (
        *(replace(source, check=_find_prometheus) for source in prometheus),
        _source("gpudash", hour, _open_gpudash, Policy(60), "gpudash", _find_gpudash),
        _source("ssh", roles.HOST_READINGS, _open_ssh, ssh_poll, "ssh", _find_ssh_hosts),
    )


def _slurm(settings: Settings, cluster: str | None) -> Sources:
    """Returns the sources of one cluster."""

    def every(seconds: float) -> Policy:
        return Policy(max(seconds, settings.scheduler_interval_s))

    my_jobs_poll = every(60)._replace(goes_on_while_away=True)
    past_poll = Policy(300, timeout_s=60)
    sources = (
        _source("slurm", roles.QUEUE, indices.open_reader, every(30), "slurm"),
        _source("slurm_mine", roles.MY_QUEUE, queue.open_my_jobs, my_jobs_poll, "slurm"),
        _source("slurm_script", roles.JOB_SCRIPT, scripts.open_reader, ONCE, "script"),
        _source("slurm_nodes", roles.NODES, nodes.open_reader, every(30), "slurm"),
        _source("slurm_partitions", roles.PARTITIONS, partitions.open_reader, ONCE, "partitions"),
        _source(
            "slurm_node_details",
            roles.NODE_DETAILS,
            node_details.open_reader,
            every(120),
            "node details",
        ),
        _source(
            "slurm_reservations",
            roles.RESERVATIONS,
            reservations.open_reader,
            every(120),
            "reservations",
        ),
        _source("slurm_limits", roles.LIMITS, limits.open_reader, every(60), "limits"),
        _source("slurm_privacy", roles.PRIVACY, site.open_privacy, ONCE, "slurm"),
        _source("slurm_retention", roles.RETENTION, site.open_retention, ONCE, "slurm"),
        _source("slurm_wait", roles.WAIT_FACTS, waiting.open_reader, ONCE, "sprio"),
        _source("slurm_usage", roles.LIVE_USAGE, live_usage.open_reader, every(60), "sstat"),
        _source("slurm_stacks", roles.LOOK_BY_STEP, stacks.open_by_step, ONE_LOOK, "stacks"),
        _source("slurm_history", roles.HISTORY, history.open_history, HISTORY_LOAD, "sacct"),
        _source("slurm_run", roles.RUN_STEPS, history.open_steps, ONCE, "sacct"),
        _source("slurm_node_past", roles.NODE_PAST, node_past.open_reader, ONCE, "sacct"),
        _source("slurm_events", roles.CLUSTER_PAST, node_past.open_cluster_past, ONCE, "events"),
        _source("slurm_ending", roles.RUN_ENDING, history.open_ending, UNTIL_RECORDED, "sacct"),
        _source("slurm_past", roles.PAST_JOBS, history.open_recent, past_poll, "sacct"),
    )
    suffix = f"@{cluster}" if cluster else ""
    labelled = (replace(each, label=each.label + suffix, check=_find_slurm) for each in sources)
    probes = _source("watch", roles.PROBES, _open_watch, Policy(1, local=True), "probe")
    return tuple(replace(s, scheduler=SLURM.name, cluster=cluster) for s in (*labelled, probes))


# These readers are slow to import, and many starts need none of them.


def _open_nvml(context: SourceContext) -> Reader[frozenset[str], NodeReading]:
    from gpuview.sources.nvml.node import open_reader

    return open_reader(context)


def _open_processes(context: SourceContext) -> Reader[ProcessQuery, HostReading]:
    from gpuview.sources.processes import open_reader

    return open_reader(context)


def _open_versions(context: SourceContext) -> Reader[None, Mapping[str, str]]:
    from gpuview.sources.versions import open_reader

    return open_reader(context)


def _open_cell(context: SourceContext) -> Reader[None, Grid]:
    from gpuview.sources.sge.grid import open_reader

    return open_reader(context)


def _open_my_sge_jobs(context: SourceContext) -> Reader[None, Queue]:
    from gpuview.sources.sge.my_jobs import open_reader

    return open_reader(context)


def _open_sge_rules(context: SourceContext) -> Reader[None, Partitions]:
    from gpuview.sources.sge.rules import open_reader

    return open_reader(context)


def _open_sge_flavour(context: SourceContext) -> Reader[None, str]:
    from gpuview.sources.sge.client import open_flavour

    return open_flavour(context)


def _open_qacct(context: SourceContext) -> Reader[HistoryQuery, History]:
    from gpuview.sources.sge.history import open_history

    return open_history(context)


def _open_qacct_ending(context: SourceContext) -> Reader[RunQuery, Job]:
    from gpuview.sources.sge.history import open_ending

    return open_ending(context)


def _prometheus(context: SourceContext) -> "Prometheus":
    from gpuview.sources.telemetry.prometheus import Prometheus

    return context.shared(Prometheus, context.settings)


def _open_sums(context: SourceContext) -> Reader[HistoryQuery, MeasuredWindow]:
    from gpuview.sources.telemetry.gpu_time import open_reader

    return open_reader(context)


def _open_log_scans(context: SourceContext) -> Reader[frozenset[ScanQuery], Listing[RunLogs]]:
    from gpuview.sources.log_scans import open_reader

    return open_reader(context)


def _open_curves(_context: SourceContext) -> Reader[frozenset[CurveQuery], Listing[RunCurves]]:
    from gpuview.sources.curves.reader import CurveReader

    return CurveReader()


def _open_gpudash(context: SourceContext) -> Reader[None, Listing[NodeReport]]:
    from gpuview.sources.telemetry.gpudash import open_reader

    return open_reader(context)


def _open_ssh(context: SourceContext) -> Reader[None, Listing[NodeReport]]:
    from gpuview.sources.telemetry.ssh import open_reader

    return open_reader(context)


def _open_watch(context: SourceContext) -> Reader[WatchQuery, Listing[NodeReport]]:
    from gpuview.sources.telemetry.watch import open_reader

    return open_reader(context)


def _find_nvml(_settings: Settings) -> None:
    require_library()


def _find_slurm(settings: Settings) -> None:
    SLURM_COMMANDS.find("squeue", "sinfo", "sacct")
    if ALL_CLUSTERS in settings.cluster_names:
        raise SourceError("sacctmgr lists no cluster", "Check that slurmdbd is up, or use -M NAME.")


def _find_grid_engine(_settings: Settings) -> None:
    SGE_COMMANDS.find("qstat")


def _find_prometheus(settings: Settings) -> None:
    if not settings.prometheus:
        raise Absent(
            "no Prometheus is named", "Use --prometheus URL, --gpudash DIR or --ssh HOSTS."
        )


def _find_gpudash(settings: Settings) -> None:
    if not settings.gpudash:
        raise Absent("no gpudash folder is named", "Name one with --gpudash DIR.")


def _find_ssh_hosts(settings: Settings) -> None:
    if not settings.ssh:
        raise Absent("no ssh hosts are named", "Name them with --ssh HOSTS.")
