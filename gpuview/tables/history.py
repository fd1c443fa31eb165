"""A row for each run of a job."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.model.job import HistoryRequest, Job, JobId
from gpuview.model.units import HOUR, known_total
from gpuview.model.world import World
from gpuview.tables import job_columns as job
from gpuview.tables import kinds
from gpuview.tables.column import ALWAYS
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table


def history_scope(window: HistoryRequest, wanted: Filter, me: str | None) -> HistoryRequest:
    """My runs, unless the filter names users or jobs. The scheduler narrows by exact names."""

    def exact(field: str) -> tuple[str, ...]:
        names = wanted.wanted(field)
        return () if any("*" in name or "?" in name for name in names) else names

    named = wanted.only("user", "job")
    return replace(
        window,
        users=exact("user") if named or me is None else (me,),
        jobs=tuple(dict.fromkeys(str(JobId.parse(job_id).number) for job_id in exact("job"))),
        accounts=exact("account"),
    )


def _hours(run: Job) -> float | None:
    return None if run.gpus is None or run.elapsed_s is None else run.gpus * run.elapsed_s / HOUR


def _by_type(runs: Sequence[Job]) -> dict[str, float]:
    hours: dict[str, float] = {}
    for run in runs:
        for kind, count in run.gpus_by_type.items():
            hours[kind] = hours.get(kind, 0) + count * (run.elapsed_s or 0) / HOUR
    return hours


def _runs(world: World) -> Sequence[Job]:
    listings = filter(None, (world.slurm_history.data, world.sge_history.data))
    runs = [run for listing in listings for run in listing.rows]
    return sorted(runs, key=lambda run: (run.submit or 0, run.start or 0), reverse=True)


# fmt: off
HISTORY = Table(
    "run",
    (
        job.ID, job.NAME, job.USER, job.GROUP, job.ACCOUNT.at(3), job.PARTITION.at(4), job.QOS, job.STATE,
        job.C("exit_code", "Exit", "Its script's exit code", lambda j: j.exit_code, kinds.COUNT, 2),
        job.C("signal", "Signal", "The signal that ended it", lambda j: j.signal, kinds.COUNT),
        job.SUBMIT, job.START.at(2),
        job.C("end", "End", "When it ended", lambda j: j.end, kinds.TIME, 5),
        replace(job.TIME, draw=None, help="How long it ran"),
        job.GPUS, job.GPUS_BY_TYPE,
        job.C("gpu_hours", "GPU-h", "GPUs times hours", _hours, kinds.AMOUNT, 1),
        job.CPUS.at(4), job.MEMORY.at(4), job.NODES.at(3),
        job.C("energy_j", "Energy", "The energy that it used", lambda j: j.energy_j, kinds.ENERGY),
        job.WORKDIR, job.SCHEDULER,
    ),
    _runs,
    key=lambda run: (*job.job_key(run), run.submit, run.start),
    needs=("slurm_history", "sge_history"),
    origin=lambda run: f"{run.scheduler}_history",
    groupings=("account", "user", "partition", "state"),
    totals=(
        job.Total("gpu_hours", "GPU-h", "GPUs times hours", lambda g: known_total(map(_hours, g.rows)), kinds.AMOUNT, ALWAYS),
        job.Total("jobs", "Jobs", "Runs", lambda g: len(g.rows), kinds.COUNT, ALWAYS),
        job.Total("gpu_hours_by_type", "By type", "GPU-hours by type", lambda g: _by_type(g.rows), kinds.BY_TYPE, 1, least=20),
    ),
)
# fmt: on
