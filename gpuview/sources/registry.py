"""Every source, declared once. A source's module is imported when it is first polled."""

from functools import partial
from typing import Any

from gpuview.model import roles
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent
from gpuview.model.source import Policy, Source
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS


def declare_sources(settings: Settings) -> tuple[Source[Any, Any], ...]:
    """The demo has the same sources and policies. Of equally fresh readings, the later one wins."""
    gpu_poll = Policy(settings.refresh_s, local=True, timeout_s=5)
    process_poll = gpu_poll._replace(interval_s=2 * settings.refresh_s)
    log_poll = Policy(0.5, local=True, timeout_s=3)
    scheduler_poll = Policy(settings.scheduler_interval_s)
    my_jobs_poll = Policy(max(60, settings.scheduler_interval_s))
    once = Policy(None)
    history_load = Policy(None, timeout_s=20)
    until_recorded = Policy(None, retry_s=30)

    slurm = partial(Source, label="slurm", scheduler=SLURM.name, check=_find_slurm)
    sacct = partial(slurm, label="sacct")
    sge = partial(Source, label="sge", scheduler=GRID_ENGINE.name, check=_find_grid_engine)
    qacct = partial(sge, label="qacct")
    prometheus = partial(Source, label="prom", check=_find_prometheus)
    return (
        Source("nvml", roles.LOCAL_GPUS, "nvml_library:open_reader", gpu_poll, "nvml"),
        Source("processes", roles.PROCESSES, "processes:open_reader", process_poll, "procs"),
        Source("log", roles.LOG, "logs:open_reader", log_poll, "log"),
        Source("versions", roles.VERSIONS, "versions:open_reader", once, "versions"),
        slurm("slurm", roles.QUEUE, "slurm.indices:open_reader", scheduler_poll),
        slurm("slurm_mine", roles.MY_QUEUE, "slurm.queue:open_my_jobs", my_jobs_poll),
        slurm("slurm_nodes", roles.NODES, "slurm.nodes:open_reader", scheduler_poll),
        slurm(
            "slurm_partitions",
            roles.PARTITIONS,
            "slurm.partitions:open_reader",
            once,
            label="partitions",
        ),
        slurm("slurm_wait", roles.WAIT_FACTS, "slurm.waiting:open_reader", once, label="sprio"),
        sacct("slurm_history", roles.HISTORY, "slurm.history:open_history", history_load),
        sacct("slurm_run", roles.RUN_STEPS, "slurm.history:open_steps", once),
        sacct("slurm_ending", roles.RUN_ENDING, "slurm.history:open_ending", until_recorded),
        sacct(
            "slurm_past", roles.PAST_JOBS, "slurm.history:open_recent", Policy(300, timeout_s=60)
        ),
        sge("sge", CELL, "sge.grid:open_reader", scheduler_poll),
        qacct("sge_history", roles.HISTORY, "sge.history:open_history", history_load),
        qacct("sge_ending", roles.RUN_ENDING, "sge.history:open_ending", until_recorded),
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
        prometheus("prometheus_run", roles.RUN_UTILISATION, "telemetry.prometheus:open_run", once),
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
            roles.READINGS,
            "telemetry.ssh:open_reader",
            Policy(2, local=True),
            "ssh",
            check=_find_ssh_hosts,
        ),
        Source(
            "watch", roles.PROBES, "telemetry.watch:open_reader", Policy(1, local=True), "probe"
        ),
    )


def _find_slurm(_settings: Settings) -> None:
    SLURM_COMMANDS.find("squeue", "sinfo", "sacct")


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
