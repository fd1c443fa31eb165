"""The top of a job's page: which job it is, and what gpuview concludes."""

from collections.abc import Iterator

from gpuview.analysis.placement.waiting import free_matching_gpus
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.analysis.verdicts.logs import last_written
from gpuview.analysis.verdicts.rules.ending import ending
from gpuview.analysis.verdicts.rules.next_time import is_too_short_to_size
from gpuview.model.finding import Finding
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import UNKNOWN_TYPE, Job, JobRow
from gpuview.model.text import capitalised, plural
from gpuview.model.units import format_duration, format_percent, format_time
from gpuview.schedulers.dialects import DIALECTS, why_waiting
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell, join, plain, without_middle, wrap
from gpuview.views.findings import indented, verdict, verdict_lines
from gpuview.views.jobs.columns import GPU_UTILS
from gpuview.views.jobs.log_lines import progress_in_words
from gpuview.views.jobs.remedy import remedy
from gpuview.views.jobs.states import array_in_words, state_tone
from gpuview.views.jobs.use import how_to_get_a_reading
from gpuview.views.view import RenderContext

LONGEST_NAME = 24


def _standing(job: Job, now: float) -> Cell:
    if job.state == "PENDING":
        return cell(f"waiting {format_duration(now - job.submit)}" if job.submit else "waiting")
    state = cell(column_types.STATE.format(job.state), state_tone(job.state).replace("dim", ""))
    if job.has_ended:
        return state + cell(f" {format_duration(now - job.end)} ago" if job.end else "")
    used = "" if job.elapsed_s is None else f" {format_duration(job.elapsed_s)}"
    return state + cell(used + (f" of {format_duration(job.limit_s)}" if job.limit_s else ""))


def _holdings(job: Job) -> str:
    amounts = ((column_types.SHARE.format(count), name) for name, count in job.gpu_amounts.items())
    gpus = " + ".join(
        f"{count} × {'GPU' if name == UNKNOWN_TYPE else name}" for count, name in amounts
    )
    nodes = compress(map(short_name, job.nodes))
    return f"{gpus} on {nodes}" if gpus and nodes else gpus or nodes


def name_of(job: Job) -> Cell:
    return without_middle(cell(job.name, "bold"), LONGEST_NAME)


def summary(job: Job, state: ClusterState) -> Cell:
    return join([name_of(job), cell(job.user), _standing(job, state.now), cell(_holdings(job))])


def _said_in_full(reason: Finding, job: Job) -> Finding:
    never = "It will never start. " if reason.kind == "never" else ""
    says = f"{DIALECTS[job.scheduler].title} says: "
    evidence = tuple(says + text if text == job.reason else text for text in reason.evidence)
    return reason._replace(message=never + reason.message, evidence=evidence)


def _prospects(job: Job, state: ClusterState) -> Cell:
    parts = []
    if job.start and job.start > state.now:
        parts.append(cell("start estimate ", "dim") + cell(format_time(job.start)))
    for name, position, of in state.waiting.places(job):
        parts.append(cell(f"#{position} of {of}") + cell(f" in {name}", "dim"))
    if (free := free_matching_gpus(state.nodes.rows, job)) is not None:
        parts.append(cell(plural(free, "matching GPU")) + cell(" free", "dim"))
    return join(parts)


def _waiting(row: JobRow, context: RenderContext) -> Iterator[Cell]:
    reason = row.why_waiting or why_waiting(row.job)
    if found := remedy(row, context.state):
        may_act = found.update and context.scope.is_live and not context.state.settings.read_only
        how = "x changes it." if may_act else f"gpuview plan {row.job.number} has the options."
        reason = reason._replace(advice=f"{capitalised(found.text)}. {how}")
    yield from verdict_lines([_said_in_full(reason, row.job)], context.width)
    if reason.kind != "never" and (prospects := _prospects(row.job, context.state)):
        yield from indented(prospects, context.width)


def _signs_of_life(row: JobRow) -> Cell:
    pct, log = row.job.usage.gpu_util_pct, last_written(row.logs)
    gpus = "" if pct is None else f"GPUs {format_percent(pct)} busy"
    written = f"log written {format_duration(log.silent_s or 0)} ago" if log else ""
    return join([cell(gpus), cell(written)])


def _without_findings(job: Job, state: ClusterState) -> Cell:
    pct = job.usage.gpu_util_pct
    if pct is None and job.gpu_amount:
        return cell("Nothing looks wrong in its log.", "good")
    if pct is not None and pct < state.settings.idle_below_pct:
        return cell("Its GPUs are unused now, but it is too early for a verdict.", "bold")
    return cell("Nothing looks wrong.", "good")


def _running(row: JobRow, context: RenderContext) -> Iterator[Cell]:
    job, width = row.job, context.width
    if row.findings:
        yield from verdict_lines(row.findings, width)
    elif job.state != "RUNNING":
        yield cell(f"It is {column_types.STATE.format(job.state)}.", "bold")
    elif signs := _signs_of_life(row):
        yield from wrap(_without_findings(job, context.state), width)
        yield from indented(signs, width)
    else:
        yield from wrap(cell("It runs, and nothing here tells how well.", "bold"), width)
    for note in filter(plain, (progress_in_words(row), how_to_get_a_reading(job, context))):
        yield from indented(note, width)


def _ended(row: JobRow, context: RenderContext) -> Iterator[Cell]:
    if not row.findings or row.findings[0].kind == "oversized":
        tone = "good" if row.job.state == "COMPLETED" else "bold"
        yield from wrap(cell(ending(row.job), tone), context.width)
    if not row.findings and row.job.state == "COMPLETED" and is_too_short_to_size(row.job):
        yield from indented(cell("too short a run to tell what to ask for", "dim"), context.width)
    yield from verdict_lines(row.findings, context.width)


def verdict_of_job(row: JobRow, context: RenderContext) -> list[Cell]:
    """The row has been examined."""
    if row.job.state == "PENDING":
        return list(_waiting(row, context))
    return list((_ended if row.job.has_ended else _running)(row, context))


def job_preview(row: JobRow, context: RenderContext) -> list[Cell]:
    """For the row under the cursor in a queue."""
    job, state = row.job, context.state
    if row.members:
        return [array_in_words(row.members)]
    if job.state == "PENDING":
        reason = row.why_waiting or why_waiting(job)
        evidence = (cell(text, "head") for text in reason.evidence)
        never = cell("It will never start. " if reason.kind == "never" else "", "bad bold")
        return [
            never + cell(reason.message),
            join([*evidence, cell(reason.advice, "dim")]),
            () if reason.kind == "never" else _prospects(job, state),
        ]
    left_s, held = job.time_left_s, column_types.INDICES.format(job.gpu_indices)
    parts = [
        cell(job.name, "bold"),
        cell("" if left_s is None else f"{format_duration(left_s)} left"),
        cell(held and f"GPUs {held}"),
    ]
    each_gpu = cell(GPU_UTILS.text(row) or "")
    origin = cell(f"from {job.usage.gpu_origin}" if job.usage.gpu_origin else "", "dim")
    last_line = (
        join([each_gpu, origin])
        or how_to_get_a_reading(job, context)
        or cell(job.requests or "", "dim")
    )
    second_line = verdict(row.findings[0]) if row.findings else progress_in_words(row)
    return [join(parts), second_line or cell(job.workdir or "", "dim"), last_line]


def run_preview(row: JobRow, _context: RenderContext) -> list[Cell]:
    """Likewise in the history."""
    if row.members:
        return [array_in_words(row.members)]
    first = next(iter(findings_of(row)), None)
    return [verdict(first) if first and first.kind != "oversized" else cell(ending(row.job))]
