"""A row for each run of a job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from gpuview.analysis import usage
from gpuview.model.history import HistoryQuery
from gpuview.model.job import FAILED_STATES, Job, JobId
from gpuview.model.units import known_total
from gpuview.tables import column_types
from gpuview.tables import job_columns as job
from gpuview.tables.column import ALWAYS
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group, Table
from gpuview.text.cells import UNKNOWN, Cell, cell


def history_scope(window: HistoryQuery, wanted: Filter, me: str | None) -> HistoryQuery:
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
            f"type {kind}",
            kind,
            help=f"GPU-hours on {kind}",
            value=value,
            type=column_types.AMOUNT,
            priority=1,
            exported=False,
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
    admits = partial(wanted.admits, "type", column_types.GPU_TYPE)
    kept = {kind: count for kind, count in run.gpus_by_type.items() if admits(kind)}
    return run._replace(gpus=sum(kept.values()), gpus_by_type=kept) if kept else run


HISTORY = Table(
    "run",
    (
        job.ID,
        job.NAME,
        job.USER.with_priority(1),
        job.GROUP,
        job.ACCOUNT.with_priority(4),
        job.PARTITION.with_priority(6),
        job.QOS,
        job.STATE,
        job.C(
            "exit_code",
            "Exit",
            help="Its script's exit code, or the signal that ended it",
            value=lambda j: j.exit_code,
            type=column_types.COUNT,
            priority=3,
            draw=_exit,
        ),
        job.C(
            "signal",
            "Signal",
            help="The signal that ended it",
            value=lambda j: j.signal,
            type=column_types.COUNT,
        ),
        job.C(
            "ended_by",
            "Cancelled by",
            help="Who cancelled it",
            value=lambda j: j.ended_by,
            type=column_types.USER,
        ),
        job.SUBMIT,
        job.START.with_priority(2),
        job.C(
            "end",
            "End",
            help="When it ended",
            value=lambda j: j.end,
            type=column_types.TIME,
            priority=7,
        ),
        job.C(
            "wait_s",
            "Wait",
            help="From its submission to its start",
            value=usage.wait_s,
            type=column_types.DURATION,
            priority=6,
            aliases=("wait",),
        ),
        replace(job.TIME, draw=None, help="How long it ran, inside the window or not"),
        job.LIMIT,
        job.GPUS,
        job.GPUS_BY_TYPE,
        job.C(
            "gpu_hours",
            "GPU-h",
            help="GPUs times the hours that lie inside the window",
            value=usage.gpu_hours,
            type=column_types.AMOUNT,
            priority=1,
        ),
        replace(job.GPU_UTIL, priority=3, help="Its GPUs' utilisation, where accounting has it"),
        replace(
            job.GPU_MEMORY, priority=8, help="Its GPUs' peak memory, as a share of their total"
        ),
        job.C(
            "gpu_mem_peak_bytes",
            "GPU peak",
            help="The peak memory on one GPU",
            value=lambda j: j.gpu_mem_bytes,
            type=column_types.SIZE,
        ),
        job.CPUS.with_priority(5),
        job.C(
            "cpu_efficiency_pct",
            "CPU eff",
            help="CPU time used, of what it held",
            value=usage.cpu_efficiency_pct,
            type=column_types.PERCENT,
            priority=4,
        ),
        job.MEMORY.with_priority(5),
        job.PEAK_MEMORY,
        job.C(
            "mem_efficiency_pct",
            "Mem eff",
            help="Peak memory, of what it asked for",
            value=usage.memory_efficiency_pct,
            type=column_types.PERCENT,
            priority=4,
        ),
        job.C(
            "time_efficiency_pct",
            "Time eff",
            help="Time used, of its limit",
            value=usage.time_efficiency_pct,
            type=column_types.PERCENT,
            priority=8,
        ),
        job.NODES.with_priority(5),
        job.C(
            "energy_j",
            "Energy",
            help="The energy of the whole run",
            value=lambda j: j.energy_j,
            type=column_types.ENERGY,
            priority=9,
        ),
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
        job.Total(
            "gpu_hours",
            "GPU-h",
            help="GPUs times the hours that lie inside the window",
            value=_sum(usage.gpu_hours),
            type=column_types.AMOUNT,
            priority=ALWAYS,
            tone=lambda _: "bold",
        ),
        job.Total(
            "jobs",
            "Jobs",
            help="Jobs and array tasks; a requeued one counts once",
            value=lambda g: g.remembered(_job_count),
            type=column_types.COUNT,
            priority=ALWAYS,
        ),
        job.Total(
            "gpu_hours_by_type",
            "By type",
            help="GPU-hours by type",
            value=_by_type,
            type=column_types.BY_TYPE,
        ),
        job.Total(
            "failed_gpu_hours",
            "Failed GPU-h",
            help="GPU-hours of runs that failed or timed out",
            value=_sum(_wasted),
            type=column_types.AMOUNT,
            priority=1,
        ),
        job.Total(
            "cpu_hours",
            "CPU-h",
            help="CPUs times hours",
            value=_sum(usage.cpu_hours),
            type=column_types.AMOUNT,
            priority=2,
        ),
        job.Total(
            "energy_j",
            "Energy",
            help="Of the runs that have a figure",
            value=_sum(usage.counted_energy_j),
            type=column_types.ENERGY,
            priority=3,
        ),
    ),
    more_totals=_hours_by_type,
    total_row=True,
)
