"""The queue of either scheduler."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from gpuview.analysis.gpus import idle_seconds
from gpuview.analysis.jobs import task_states
from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.measured import measured_gpus
from gpuview.analysis.memo import for_the_same
from gpuview.analysis.reasons import why
from gpuview.analysis.waiting import free_matching_gpus, places
from gpuview.model.job import UNKNOWN_TYPE, Job, WaitQuery
from gpuview.model.text import plural
from gpuview.model.units import format_duration, format_time
from gpuview.model.world import World
from gpuview.tables import column_types
from gpuview.tables.job_columns import state_tone
from gpuview.tables.sge import SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, join, plain, wrap
from gpuview.ui.text import Fact, column_facts, facts, heading, util_graphs
from gpuview.ui.views.view import Scene, View

UNUSED_AFTER_S = 10  # its owner wants to know sooner than an admin may call it idle


def states_in_words(jobs: Sequence[Job]) -> Cell:
    counts = task_states(jobs).most_common()
    return join(
        cell(f"{n:,} {column_types.STATE.format(state)}", state_tone(state)) for state, n in counts
    )


all_states_in_words = for_the_same(states_in_words)


def _reason(job: Job) -> list[Cell]:
    reason = why(job)
    never = cell("It will never start. " * reason.never, "bad bold")
    code = job.reason if job.scheduler == "slurm" else None
    return [never + cell(reason.text), join([cell(code or "", "head"), cell(reason.advice, "dim")])]


def _prospects(job: Job, world: World) -> Cell:
    if why(job).never:
        return ()
    parts = []
    if job.start and job.start > world.now:
        parts.append(cell("start estimate ", "dim") + cell(format_time(job.start)))
    for name, position, of in places(world, job):
        parts.append(cell(f"#{position} of {of}") + cell(f" in {name}", "dim"))
    if (free := free_matching_gpus(world, job)) is not None:
        parts.append(cell(plural(free, "matching GPU")) + cell(" free", "dim"))
    return join(parts)


def _time_left(job: Job) -> str | None:
    if job.state != "RUNNING" or job.limit_s is None or job.elapsed_s is None:
        return None
    return format_duration(job.limit_s - job.elapsed_s)


def _preview(job: Job, scene: Scene) -> list[Cell]:
    if job.members:
        return [cell(f"Array of {plural(job.tasks, 'task')}: ") + states_in_words(job.members)]
    if job.state == "PENDING":
        return [*_reason(job), _prospects(job, scene.world)]
    left, held = _time_left(job), column_types.INDICES.format(job.gpu_indices)
    parts = [
        cell(job.name, "bold"),
        cell(f"{left} left" if left else ""),
        cell(held and f"GPUs {held}"),
    ]
    return [join(parts), cell(job.workdir or "", "dim"), _how_to_see_use(job, scene.world)]


def _how_to_see_use(job: Job, world: World) -> Cell:
    unread = job.state == "RUNNING" and job.gpu_indices and job.gpu_util_pct is None
    if unread and job.user == world.me and not world.settings.read_only:
        return cell("w", "accent") + cell(" shows the use of its GPUs, live", "dim")
    return cell(job.requests or "", "dim")


def _waiting(job: Job, scene: Scene) -> list[Cell]:
    world, width = scene.world, scene.width
    known: list[Fact] = []
    if job.scheduler == "slurm" and world.slurm_wait.request == _wait_request(job):
        if more := world.slurm_wait.data:
            factors = (f"{name} {points}" for name, points in more.priority_factors)
            known += [("Priority from", " + ".join(factors))] * bool(more.priority_factors)
            known += [("Limit", f"{owner}: {limit}") for owner, limit in more.limits]
        elif world.slurm_wait.error:
            known.append(("Priority, limits", world.slurm_wait.error))
    said = filter(plain, _preview(job, scene))
    return [*(line for words in said for line in wrap(words, width)), *facts(known, width)]


def gpu_graphs(job: Job, scene: Scene) -> list[Cell]:
    gpus = measured_gpus(scene.world).get((job.scheduler, job.id), [])
    rule = replace(scene.world.settings, idle_after_s=UNUSED_AFTER_S)
    quiet = [s for gpu in gpus if (s := idle_seconds(gpu.reading.trace, job.start, rule))]
    verb, count = "is" if len(quiet) == 1 else "are", plural(job.gpus or len(gpus), "GPU")
    since = format_duration(min(quiet, default=0))
    verdict = f"{len(quiet)} of its {count} {verb} unused, for {since}"
    report = gpus[0].report if gpus else None
    origin = (
        f"from {report.origin}, {format_duration(scene.world.now - report.taken_at)} ago"
        if report
        else ""
    )
    said = join([cell(verdict if quiet else "", "warn bold"), cell(origin, "dim")])
    return [said, *util_graphs(gpus, job.start or 0, scene.width)] if gpus else []


def _details(table: Table[Job], job: Job, scene: Scene) -> list[Cell]:
    width = scene.width
    lines = _waiting(job, scene) if job.state == "PENDING" else gpu_graphs(job, scene)
    unsaid = "gpus_by_type" if set(job.gpus_by_type) <= {UNKNOWN_TYPE} else "gpus"
    known = column_facts(table, job, "id", "start_estimate", "gpus_measured", "tasks", unsaid)
    if left := _time_left(job):
        known.append(("Time left", left))
    known += [(stream, log.path) for stream, log in job_logs(job).items()]
    return [*lines, *heading("Job", width), *facts(known, width)] if lines else facts(known, width)


def _wait_request(job: Job) -> WaitQuery:
    return WaitQuery(job.raw_id, job.reason or "", job.user, job.account, job.qos)


def _details_need(job: Job, _world: World) -> dict[str, Hashable]:
    waits = job.state == "PENDING" and job.scheduler == "slurm"
    return {"slurm_wait": _wait_request(job)} if waits else {}


def _queue_view(name: str, table: Table[Job]) -> View[Job]:
    return View(
        name,
        table,
        empty="The queue is empty.",
        label=lambda job: f"Job {job.id}",
        details=partial(_details, table),
        details_need=_details_need,
        summary=lambda jobs, _: all_states_in_words(jobs),
        preview=_preview,
        preview_height=3,
        copy=lambda job: job.id,
        job=lambda job, _: job,
        acts_on="job",
        folds_arrays=True,
    )


SLURM_QUEUE = _queue_view("queue", SLURM_JOBS)
SGE_QUEUE = _queue_view("jobs", SGE_JOBS)
