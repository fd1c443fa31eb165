"""The top of a job's page: which job it is, and what gpuview concludes."""

import math
from collections.abc import Iterator

from gpuview.analysis.placement.waiting import free_matching_gpus
from gpuview.analysis.verdicts.evidence import JobEvidence, QueueStanding
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.analysis.verdicts.logs import last_written
from gpuview.analysis.verdicts.rules.causes import is_cause
from gpuview.analysis.verdicts.rules.ending import after_how_long, ending
from gpuview.analysis.verdicts.rules.next_time import is_too_short_to_size
from gpuview.model.finding import Finding, worst_trouble
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import COMPLETING, UNKNOWN_TYPE, Job, JobRow
from gpuview.model.text import capitalised, plural
from gpuview.model.units import format_duration, format_percent, format_time, mean
from gpuview.schedulers.dialects import DIALECTS, why_waiting
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell, join, plain, without_middle, wrap
from gpuview.views.findings import indented, verdict, verdict_lines
from gpuview.views.jobs.columns import GPU_UTILS
from gpuview.views.jobs.examine import Examined
from gpuview.views.jobs.log_lines import progress_in_words, seconds_to_finish
from gpuview.views.jobs.remedy import remedy
from gpuview.views.jobs.states import array_in_words, state_tone
from gpuview.views.jobs.use import hint_on_readings, how_to_get_a_reading
from gpuview.views.jobs.watch import look_query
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


def summary(job: Job, now: float) -> Cell:
    restarts = cell(plural(job.restarts, "restart") if job.restarts else "")
    parts = name_of(job), cell(job.user), _standing(job, now), restarts, cell(_holdings(job))
    return join(parts)


def fields_in_summary(job: Job) -> list[str]:
    """Returns the keys of the columns whose whole value `summary` tells."""
    keys = ["user", "state", "restarts", "gpus", "gpus_by_type", "nodes"]
    keys += ["name"] if plain(name_of(job)) == job.name else []
    if not job.has_ended:
        keys += ["elapsed_s"] if job.state == "PENDING" else ["elapsed_s", "limit_s"]
    return keys


def _said_in_full(reason: Finding, job: Job) -> Finding:
    never = "It will never start. " if reason.kind == "never" else ""
    says = f"{DIALECTS[job.scheduler].title} says: "
    evidence = tuple(says + text if text == job.reason else text for text in reason.evidence)
    return reason._replace(message=never + reason.message, evidence=evidence)


def _prospects(job: Job, standing: QueueStanding, now: float) -> Cell:
    parts = []
    if job.start and job.start > now:
        parts.append(cell("start estimate ", "dim") + cell(format_time(job.start)))
    for name, position, of in standing.positions:
        parts.append(cell(f"#{position} of {of}") + cell(f" in {name}", "dim"))
    if (free := standing.matching_free_gpus) is not None:
        parts.append(cell(plural(free, "matching GPU")) + cell(" free", "dim"))
    return join(parts)


def _waiting(found: Examined, context: RenderContext) -> Iterator[Cell]:
    row, evidence = found
    reason = row.why_waiting or why_waiting(row.job)
    standing = evidence.standing or QueueStanding()
    if standing.remedy:
        state = context.state
        change = remedy(row, state) if context.scope.is_live else None
        may_act = change and change.update and not state.settings.read_only
        how = "x changes it." if may_act else f"gpuview plan {row.job.number} has the options."
        reason = reason._replace(advice=f"{capitalised(standing.remedy)}. {how}")
    yield from verdict_lines([_said_in_full(reason, row.job)], context.width)
    if reason.kind != "never" and (prospects := _prospects(row.job, standing, evidence.read_at)):
        yield from indented(prospects, context.width)


def _signs_of_life(row: JobRow) -> Cell:
    pct = row.job.usage.gpu_util_pct
    log = last_written(row.logs)
    gpus = "" if pct is None else f"GPUs {format_percent(pct)} busy"
    written = f"log written {format_duration(log.silent_s or 0)} ago" if log else ""
    return join([cell(gpus), cell(written)])


def _checked_and_not(evidence: JobEvidence) -> tuple[list[str], list[str]]:
    """Returns the parts of the evidence that an all-clear rests on, and those that it lacks."""
    job = evidence.job
    is_read = {} if evidence.is_interactive else {"its log": evidence.has("logs")}
    if job.gpu_amount != 0:
        is_read["its GPUs"] = evidence.has("gpus") or job.usage.gpu_util_pct is not None
    return [name for name in is_read if is_read[name]], [x for x in is_read if not is_read[x]]


def _all_clear(found: Examined) -> Cell:
    """Says of a running job with no findings how far that can be trusted."""
    row, evidence = found
    checked, _ = _checked_and_not(evidence)
    pct = mean(gpu.reading.util_pct for gpu in evidence.judged_gpus)
    if pct is not None and pct < evidence.idle_rule.below_pct:
        return cell("Its GPUs are unused now, but it is too early for a verdict.", "bold")
    if pct is not None and "hung" in (row.not_checked or ()):
        return cell("Its GPUs are busy on low power, as in light work and in a hang.", "bold")
    if not checked:
        return cell("It is running. Nothing has been read that tells how well.", "bold")
    if not evidence.has("logs"):
        return cell(f"No trouble shows in {checked[0]}.", "bold")
    return cell(f"Nothing looks wrong in {' or '.join(checked)}.", "good")


def _not_checked(evidence: JobEvidence) -> Cell:
    _, unread = _checked_and_not(evidence)
    return cell(f"not checked: {', '.join(unread)}" if unread else "", "dim")


def _offer_of_a_look(found: Examined, context: RenderContext) -> Cell:
    """Points to `where`, for my job that is in trouble at an unknown place, or is unmeasured."""
    row, evidence = found
    if not look_query(row.job, context.state) or any(each.place for each in row.findings):
        return ()
    kinds = {finding.kind for finding in row.findings}
    command = f"gpuview where {row.job.id}"
    if kinds & {"starved", "underused", "straggler"}:
        how, what = (
            "W t" if context.scope.is_live else f"{command} --for 20s",
            "where its time goes",
        )
    elif kinds & {"hung", "stalled", "silent", "idle"} or not (kinds or evidence.has("gpus")):
        how, what = "W" if context.scope.is_live else command, "the line on which each rank stands"
    else:
        return ()
    return cell(how, "accent") + cell(f" shows {what}.", "dim")


def _running(found: Examined, context: RenderContext) -> Iterator[Cell]:
    row, evidence = found
    job, width = row.job, context.width
    if row.findings:
        yield from verdict_lines(row.findings, width)
    elif job.state == COMPLETING:
        yield from wrap(cell(ending(job.with_unknown_ending()), "bold"), width)
    elif job.state != "RUNNING":
        yield cell(f"It is {column_types.STATE.format(job.state)}.", "bold")
    else:
        yield from wrap(_all_clear(found), width)
        if signs := join([_signs_of_life(row), _not_checked(evidence)]):
            yield from indented(signs, width)
    hint = hint_on_readings(evidence, context)
    limit = _time_left(job.time_left_s) if seconds_to_finish(row) else ""
    progress = join([progress_in_words(row), cell(limit)])
    for note in filter(plain, (_offer_of_a_look(found, context), progress, hint)):
        yield from indented(note, width)


def _ended(found: Examined, context: RenderContext) -> Iterator[Cell]:
    row, evidence = found
    run, width = row.job, context.width
    if run.state == "COMPLETED" and not worst_trouble(row.findings) and evidence.has("logs"):
        yield from wrap(cell(f"It ended well{after_how_long(run)}.", "good"), width)
    elif not (row.findings and is_cause(row.findings[0])):
        yield from wrap(cell(ending(run), "bold"), width)
    if run.state == "COMPLETED" and not worst_trouble(row.findings):
        checked = ", ".join(["its exit code", *_checked_and_not(evidence)[0]])
        yield from indented(
            join([cell(f"checked: {checked}", "dim"), _not_checked(evidence)]), width
        )
        if is_too_short_to_size(run):
            yield from indented(cell("too short a run to tell what to ask for", "dim"), width)
    yield from verdict_lines(row.findings, width)


def verdict_of_job(found: Examined, context: RenderContext) -> list[Cell]:
    job = found.row.job
    if job.state == "PENDING":
        return list(_waiting(found, context))
    return list((_ended if job.has_ended else _running)(found, context))


def _time_left(seconds: float | None) -> str:
    """Says how far a job is from its time limit, which is not how long its work will take."""
    if seconds is None:
        return ""
    return "no time limit" if seconds == math.inf else f"{format_duration(seconds)} to its limit"


def job_preview(row: JobRow, context: RenderContext) -> list[Cell]:
    """Returns the lines about the job under the cursor in a queue."""
    job, state = row.job, context.state
    if row.members:
        return [array_in_words(row.members)]
    if job.state == "PENDING":
        reason = row.why_waiting or why_waiting(job)
        evidence = (cell(text, "head") for text in reason.evidence)
        standing = QueueStanding(
            positions=tuple(state.waiting.places(job)),
            matching_free_gpus=free_matching_gpus(state.nodes.rows, job),
        )
        never = cell("It will never start. " if reason.kind == "never" else "", "bad bold")
        return [
            never + cell(reason.message),
            join([*evidence, cell(reason.advice, "dim")]),
            () if reason.kind == "never" else _prospects(job, standing, state.now),
        ]
    held = column_types.INDICES.format(job.gpu_indices)
    parts = [
        cell(job.name, "bold"),
        cell(_time_left(job.time_left_s)),
        cell(held and f"GPUs {held}"),
    ]
    each_gpu = cell(GPU_UTILS.text(row) or "")
    origin = cell(f"from {job.usage.gpu_origin}" if job.usage.gpu_origin else "", "dim")
    last_line = (
        join([each_gpu, origin])
        or how_to_get_a_reading(job, job.user == state.me, context)
        or cell(job.requests or "", "dim")
    )
    second_line = verdict(row.findings[0]) if row.findings else progress_in_words(row)
    return [join(parts), second_line or cell(job.workdir or "", "dim"), last_line]


def run_preview(row: JobRow, _context: RenderContext) -> list[Cell]:
    """Returns the line about the run under the cursor in a history."""
    if row.members:
        return [array_in_words(row.members)]
    first = next(iter(findings_of(row)), None)
    return [verdict(first) if first and first.kind != "oversized" else cell(ending(row.job))]
