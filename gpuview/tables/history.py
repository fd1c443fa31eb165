"""A row for each run of a job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from gpuview.analysis import usage
from gpuview.model.history import HistoryRequest
from gpuview.model.job import FAILED_STATES, Job, JobId
from gpuview.model.units import known_total
from gpuview.tables import job_columns as job
from gpuview.tables import kinds
from gpuview.tables.cells import UNKNOWN, Cell, cell
from gpuview.tables.column import ALWAYS
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group, Table


def history_scope(window: HistoryRequest, wanted: Filter, me: str | None) -> HistoryRequest:
    """My runs, unless the filter names users or jobs. The scheduler narrows by exact names."""

    def exact(field: str) -> tuple[str, ...]:
        names = wanted.wanted(field)
        return () if any("*" in name or "?" in name for name in names) else names

    named = wanted.only("user", "job")
    return window._replace(
        users=exact("user") if named or me is None else (me,),
        jobs=tuple(dict.fromkeys(str(JobId.parse(job_id).number) for job_id in exact("job"))),
        accounts=exact("account"),
    )


def _hours_by_type(groups: Sequence[Group[Job]]) -> tuple[job.Total, ...]:
    return _type_columns(tuple(sorted({kind for g in groups for kind in _by_type(g)})))


@cache
def _type_columns(types: tuple[str, ...]) -> tuple[job.Total, ...]:
    def column(kind: str) -> job.Total:
        def value(group: Group[Job]) -> float | None:
            return _by_type(group).get(kind)

        return job.Total(
            f"type {kind}", kind, f"GPU-hours on {kind}", value, kinds.AMOUNT, 1, exported=False
        )

    return tuple(map(column, types))


def _by_type(group: Group[Job]) -> dict[str, float]:
    return group.remembered(usage.gpu_hours_by_type)


def _sum(figure: Callable[[Job], float | None]) -> Callable[[Group[Job]], float | None]:
    def add_up(runs: Sequence[Job]) -> float | None:
        return known_total(map(figure, runs))

    return lambda group: group.remembered(add_up)


def _wasted(run: Job) -> float | None:
    hours = usage.gpu_hours(run)
    return hours and hours * (run.state in FAILED_STATES)


def _job_count(runs: Sequence[Job]) -> int:
    return len({(run.scheduler, run.id) for run in runs})


def _exit(run: Job, _width: int) -> Cell:
    if run.signal:
        return cell(f"sig {run.signal}", "bad")
    if run.exit_code:
        return cell(str(run.exit_code), "bad")
    # Accounting also writes 0 for a run that was stopped before it could give a code.
    return cell("0", "dim") if run.exit_code == 0 and run.state == "COMPLETED" else UNKNOWN


def _of_type(run: Job, wanted: Filter) -> Job:
    """Under type:h100, a run that also had A100s counts only its H100s."""
    if len(run.gpus_by_type) < 2:
        return run
    admits = partial(wanted.admits, "type", kinds.GPU_TYPE)
    kept = {kind: count for kind, count in run.gpus_by_type.items() if admits(kind)}
    return run._replace(gpus=sum(kept.values()), gpus_by_type=kept) if kept else run


# fmt: off
HISTORY = Table(
    "run",
    (
        job.ID,
        job.NAME,
        job.USER.at(1),
        job.GROUP,
        job.ACCOUNT.at(4),
        job.PARTITION.at(6),
        job.QOS,
        job.STATE,
        job.C("exit_code", "Exit", "Its script's exit code, or the signal that ended it", lambda j: j.exit_code, kinds.COUNT, 3, draw=_exit),
        job.C("signal", "Signal", "The signal that ended it", lambda j: j.signal, kinds.COUNT),
        job.C("ended_by", "Cancelled by", "Who cancelled it", lambda j: j.ended_by, kinds.USER),
        job.SUBMIT,
        job.START.at(2),
        job.C("end", "End", "When it ended", lambda j: j.end, kinds.TIME, 7),
        job.C("wait_s", "Wait", "From its submission to its start", usage.wait_s, kinds.DURATION, 6, ("wait",)),
        replace(job.TIME, draw=None, help="How long it ran, inside the window or not"),
        job.LIMIT,
        job.GPUS,
        job.GPUS_BY_TYPE,
        job.C("gpu_hours", "GPU-h", "GPUs times the hours that lie inside the window", usage.gpu_hours, kinds.AMOUNT, 1),
        replace(job.GPU_UTIL, priority=3, help="Its GPUs' utilisation, where accounting has it"),
        replace(job.GPU_MEMORY, priority=8, help="Its GPUs' peak memory, as a share of their total"),
        job.C("gpu_mem_peak_bytes", "GPU peak", "The peak memory on one GPU", lambda j: j.gpu_mem_bytes, kinds.SIZE),
        job.CPUS.at(5),
        job.C("cpu_efficiency_pct", "CPU eff", "CPU time used, of what it held", usage.cpu_efficiency_pct, kinds.PERCENT, 4),
        job.MEMORY.at(5),
        job.PEAK_MEMORY,
        job.C("mem_efficiency_pct", "Mem eff", "Peak memory, of what it asked for", usage.memory_efficiency_pct, kinds.PERCENT, 4),
        job.C("time_efficiency_pct", "Time eff", "Time used, of its limit", usage.time_efficiency_pct, kinds.PERCENT, 8),
        job.NODES.at(5),
        job.C("energy_j", "Energy", "The energy of the whole run", lambda j: j.energy_j, kinds.ENERGY, 9),
        job.WORKDIR,
        job.SCHEDULER,
    ),
    usage.runs,
    key=lambda run: (*job.job_key(run), None if run.members else run.submit, run.start),
    needs=("slurm_history", "sge_history"),
    once=("slurm_nodes",),
    origin=lambda run: f"{run.scheduler}_history",
    narrow=_of_type,
    groupings=("account", "user", "partition", "type", "state", "day", "group", "qos"),
    pieces={"type": usage.by_type, "day": usage.by_day},
    totals=(
        job.Total("gpu_hours", "GPU-h", "GPUs times the hours that lie inside the window", _sum(usage.gpu_hours), kinds.AMOUNT, ALWAYS, tone=lambda _: "bold"),
        job.Total("jobs", "Jobs", "Jobs and array tasks; a requeued one counts once", lambda g: g.remembered(_job_count), kinds.COUNT, ALWAYS),
        job.Total("gpu_hours_by_type", "By type", "GPU-hours by type", _by_type, kinds.BY_TYPE),
        job.Total("failed_gpu_hours", "Failed GPU-h", "GPU-hours of runs that failed or timed out", _sum(_wasted), kinds.AMOUNT, 1),
        job.Total("cpu_hours", "CPU-h", "CPUs times hours", _sum(usage.cpu_hours), kinds.AMOUNT, 2),
        job.Total("energy_j", "Energy", "Of the runs that have a figure", _sum(usage.counted_energy_j), kinds.ENERGY, 3),
    ),
    more_totals=_hours_by_type,
    total_row=True,
)
# fmt: on
