"""Every source, declared once. A source's module is imported when it is first polled."""

from functools import partial
from typing import Any

from gpuview.model import roles
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.source import Policy, Role, Source
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS

Sources = tuple[Source[Any, Any], ...]

ALL_CLUSTERS = "all"
DRIVER_START_S = 40  # without persistence mode, it can take half a minute
ONCE = Policy(None)
HISTORY_LOAD = Policy(None, timeout_s=20)
UNTIL_RECORDED = Policy(None, retry_s=30)


def declare_sources(settings: Settings) -> Sources:
    """The demo has the same sources and policies. Of equally fresh readings, the later one wins."""
    gpu_poll = Policy(settings.refresh_s, local=True, timeout_s=5, first_timeout_s=DRIVER_START_S)
    process_poll = Policy(2 * settings.refresh_s, local=True, timeout_s=5)
    log_poll = Policy(0.5, local=True, timeout_s=3)
    scan_poll = Policy(10, local=True, timeout_s=30, progress_gap_s=0)
    return (
        Source(
            "nvml", roles.LOCAL_GPUS, "nvml.node:open_reader", gpu_poll, "nvml", check=_find_nvml
        ),
        Source("processes", roles.PROCESSES, "processes:open_reader", process_poll, "procs"),
        Source("log", roles.LOG, "logs:open_reader", log_poll, "log"),
        Source("log_part", roles.LOG_PART, "logs:open_parts", log_poll, "log"),
        Source("logs", roles.LOG_SCANS, "log_scans:open_reader", scan_poll, "logs"),
        Source("log_paths", roles.LOG_PLACES, "log_places:open_reader", Policy(None, True), "logs"),
        Source("versions", roles.VERSIONS, "versions:open_reader", ONCE, "versions"),
        *_recordings(),
        *(each for name in settings.cluster_names or [None] for each in _slurm(settings, name)),
        Source(
            "plan",
            roles.PLAN_REQUEST,
            "slurm.plan_requests:open_reader",
            Policy(None, True),
            "request",
        ),
        *_grid_engine(settings),
        *_telemetry(),
    )


def _recordings() -> Sources:
    recordings = partial(Source, label="recordings")
    return (
        recordings(
            "recordings",
            roles.RECORDED_LATELY,
            "recordings.reader:open_recent",
            Policy(5, local=True),
        ),
        recordings(
            "recordings_totals",
            roles.RECORDED_TOTALS,
            "recordings.reader:open_totals",
            Policy(None, local=True),
        ),
        recordings(
            "recordings_series",
            roles.RECORDED_SERIES,
            "recordings.reader:open_series",
            Policy(10, local=True),
        ),
    )


def _grid_engine(settings: Settings) -> Sources:
    scheduler_poll = Policy(settings.scheduler_interval_s)
    my_jobs_poll = Policy(max(60, settings.scheduler_interval_s), goes_on_while_away=True)
    sge = partial(Source, label="sge", scheduler=GRID_ENGINE.name, check=_find_grid_engine)
    qacct = partial(sge, label="qacct")
    return (
        sge("sge", CELL, "sge.grid:open_reader", scheduler_poll),
        sge("sge_mine", roles.MY_QUEUE, "sge.my_jobs:open_reader", my_jobs_poll),
        sge("sge_installation", roles.INSTALLATION, "sge.client:open_flavour", ONCE),
        qacct("sge_history", roles.HISTORY, "sge.history:open_history", HISTORY_LOAD),
        qacct("sge_ending", roles.RUN_ENDING, "sge.history:open_ending", UNTIL_RECORDED),
    )


def _telemetry() -> Sources:
    prometheus = partial(Source, label="prom", check=_find_prometheus)
    return (
        prometheus(
            "prometheus",
            roles.HOUR_OF_READINGS,
            "telemetry.prometheus:open_hour",
            Policy(60, timeout_s=30),
        ),
        prometheus(
            "prometheus_past",
            roles.PAST_READINGS,
            "telemetry.prometheus:open_past",
            Policy(600, timeout_s=60),
        ),
        prometheus(
            "prometheus_exporters", roles.EXPORTERS, "telemetry.prometheus:open_exporters", ONCE
        ),
        prometheus(
            "prometheus_sums",
            roles.GPU_TIME,
            "telemetry.gpu_time:open_reader",
            Policy(None, timeout_s=90),
        ),
        prometheus("prometheus_run", roles.RUN_UTILISATION, "telemetry.prometheus:open_run", ONCE),
        Source(
            "gpudash",
            roles.HOUR_OF_READINGS,
            "telemetry.gpudash:open_reader",
            Policy(60),
            "gpudash",
            check=_find_gpudash,
        ),
        Source(
            "ssh",
            roles.HOST_READINGS,
            "telemetry.ssh:open_reader",
            Policy(2, local=True),
            "ssh",
            check=_find_ssh_hosts,
        ),
    )


def _slurm(settings: Settings, cluster: str | None) -> Sources:
    """Each cluster has sources of its own."""

    def every(seconds: float) -> Policy:
        return Policy(max(seconds, settings.scheduler_interval_s))

    def source(
        name: str, role: Role[Any, Any], opener: str, policy: Policy, label: str = "slurm"
    ) -> Source[Any, Any]:
        label = f"{label}@{cluster}" if cluster else label
        return Source(
            name, role, f"slurm.{opener}", policy, label, SLURM.name, cluster, _find_slurm
        )

    return (
        source("slurm", roles.QUEUE, "indices:open_reader", every(30)),
        source(
            "slurm_mine",
            roles.MY_QUEUE,
            "queue:open_my_jobs",
            every(60)._replace(goes_on_while_away=True),
        ),
        source("slurm_script", roles.JOB_SCRIPT, "scripts:open_reader", ONCE, "script"),
        source("slurm_nodes", roles.NODES, "nodes:open_reader", every(30)),
        source("slurm_partitions", roles.PARTITIONS, "partitions:open_reader", ONCE, "partitions"),
        source(
            "slurm_node_details",
            roles.NODE_DETAILS,
            "node_details:open_reader",
            every(120),
            "node details",
        ),
        source(
            "slurm_reservations",
            roles.RESERVATIONS,
            "reservations:open_reader",
            every(120),
            "reservations",
        ),
        source("slurm_limits", roles.LIMITS, "limits:open_reader", every(60), "limits"),
        source("slurm_privacy", roles.PRIVACY, "site:open_privacy", ONCE),
        source("slurm_wait", roles.WAIT_FACTS, "waiting:open_reader", ONCE, "sprio"),
        source("slurm_usage", roles.LIVE_USAGE, "live_usage:open_reader", every(60), "sstat"),
        source("slurm_history", roles.HISTORY, "history:open_history", HISTORY_LOAD, "sacct"),
        source("slurm_run", roles.RUN_STEPS, "history:open_steps", ONCE, "sacct"),
        source("slurm_node_past", roles.NODE_PAST, "node_past:open_reader", ONCE, "sacct"),
        source("slurm_events", roles.CLUSTER_PAST, "node_past:open_cluster_past", ONCE, "events"),
        source("slurm_ending", roles.RUN_ENDING, "history:open_ending", UNTIL_RECORDED, "sacct"),
        source(
            "slurm_past", roles.PAST_JOBS, "history:open_recent", Policy(300, timeout_s=60), "sacct"
        ),
        Source(
            "watch",
            roles.PROBES,
            "telemetry.watch:open_reader",
            Policy(1, local=True),
            "probe",
            SLURM.name,
            cluster,
        ),
    )


def _find_nvml(_settings: Settings) -> None:
    from gpuview.sources.nvml.library import require_library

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
