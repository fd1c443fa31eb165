"""`gpuview where`: the stacks of one job or process, taken now or kept by its recorder."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import get_args

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.logs import last_written
from gpuview.analysis.verdicts.rules.stuck import overdue_log
from gpuview.analysis.where.ranks import Member, Role, members_of, ranks_among
from gpuview.analysis.where.reading import Conclusion, JobSigns, conclude
from gpuview.analysis.where.standing import stack_key
from gpuview.logs.progress import reports_progress
from gpuview.model import roles
from gpuview.model.hostlist import compress
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.source import Request
from gpuview.model.stacks import BRIEF_LOOK_S, NOT_PYTHON, RESTRICTED, LookQuery, NodeLook
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.schedulers.dialects import DIALECTS
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.views.findings import verdict_lines
from gpuview.views.jobs.examine import Examined, examined
from gpuview.views.jobs.page import for_drawing
from gpuview.views.jobs.requests import recording_requests, requests_for_many
from gpuview.views.jobs.verdict import summary
from gpuview.views.jobs.watch import look_query
from gpuview.views.jobs.why import jobs_in_question, lookup_requests, missing, namesakes
from gpuview.views.needs import Needs
from gpuview.views.stack_tree import tree_lines
from gpuview.views.view import Printed, RenderContext, Scope, View
from gpuview.views.where.columns import WHERE, WhereRow
from gpuview.views.where.profile import profile_lines

PROFILE_S = 20
ADVANCES_WITHIN_S = 3
_ROLES: tuple[Role, ...] = get_args(Role)


def job_in_question(state: ClusterState, scope: Scope) -> Examined | None:
    """Returns the named job, or the only running one of a named array."""
    rows = jobs_in_question(state, scope) if scope.job_ids else []
    rows = rows if len(rows) == 1 else [row for row in rows if row.job.state == "RUNNING"]
    return examined(rows[0], state) if len(rows) == 1 else None


def _scheduler_is_out_of_reach(state: ClusterState, scope: Scope) -> bool:
    """Returns whether no queue answers, as on a Grid Engine host that is no submit host."""
    queues = state.snapshots.of(roles.QUEUE, scope.queue).values()
    return all(snapshot.status in ("failed", "absent") for snapshot in queues)


def _look_request(state: ClusterState, scope: Scope) -> Request | None:
    if scope.pid is not None:
        query = LookQuery(scope.look_s, scope.pid, nodes=(state.hostname,))
        return roles.LOOK_HERE.request(query)
    found = job_in_question(state, scope)
    if not found and _scheduler_is_out_of_reach(state, scope):
        query = LookQuery(scope.look_s, raw_id=scope.job_ids[0], nodes=(state.hostname,))
        return roles.LOOK_HERE.request(query)
    # The scheduler may know this node by another name, and only its list of nodes tells.
    if not found or state.snapshots.first(roles.NODES, about=found.row.job).status == "loading":
        return None
    if not (asked := look_query(found.row.job, state, scope.look_s)):
        return None
    job = found.row.job
    return (
        roles.LOOK_BY_STEP.about(job, asked) if asked.needs_step else roles.LOOK_HERE.request(asked)
    )


def _answer(state: ClusterState, scope: Scope) -> Snapshot[object] | None:
    request = _look_request(state, scope)
    return next(iter(state.snapshots.answering([request]).values()), None) if request else None


def taken_looks(state: ClusterState, scope: Scope) -> tuple[NodeLook, ...]:
    answer = _answer(state, scope)
    return answer.data.rows if answer and isinstance(answer.data, Listing) else ()


def looks_at(state: ClusterState, scope: Scope) -> tuple[NodeLook, ...]:
    """Returns the look that was asked for or, where none can be taken, the recorder's."""
    if _answer(state, scope):
        return taken_looks(state, scope)
    found = job_in_question(state, scope)
    return (found and found.evidence.stacks) or ()


def _needs(state: ClusterState, scope: Scope) -> Needs:
    look = list(filter(None, [_look_request(state, scope)]))
    if scope.pid is not None:
        return Needs(required=look)
    evidence = [roles.NODES.request(once=True)]
    if found := job_in_question(state, scope):
        job = found.row.job
        evidence += (
            *requests_for_many([job], state, ("logs", "gpus")),
            *recording_requests(job, state),
        )
    lookups = lookup_requests(state, scope)
    return Needs(required=look or lookups, optional=lookups if look else (), unlisted=evidence)


def conclusion_of(state: ClusterState, scope: Scope) -> Conclusion:
    signs = JobSigns()
    if found := job_in_question(state, scope):
        row, evidence = found
        log, silence = last_written(evidence.readable_logs), overdue_log(evidence)
        is_recent = log and not row.job.has_ended and (log.silent_s or 0) < ADVANCES_WITHIN_S
        advances = bool(log and is_recent and reports_progress(log.last_lines[-1]))
        signs = JobSigns(row.job, row.findings, str(silence) if silence else None, advances)
    return conclude(looks_at(state, scope), signs)


def _rows(state: ClusterState, scope: Scope) -> list[WhereRow]:
    """Returns a row for each process: the odd ones first, and then by role and rank."""
    looks = looks_at(state, scope)
    findings, odd = conclusion_of(state, scope)
    trouble = tuple(finding for finding in findings if finding.severity != "info")

    def order(member: Member) -> tuple[bool, int, int]:
        number = member.rank.number if member.rank else None
        is_odd = (member.node, member.process.pid) in odd
        return not is_odd, _ROLES.index(member.role), number or 0

    groups: dict[Hashable, int] = {}
    is_sampled = any(look.seconds > BRIEF_LOOK_S for look in looks)
    rows = []
    for member in sorted(members_of(looks), key=order):
        is_odd = (member.node, member.process.pid) in odd
        group = groups.setdefault(stack_key(member.process), len(groups))
        is_named = is_odd or (not odd and member.role == "rank")
        rows.append(WhereRow(member, group, is_odd, is_sampled, trouble if is_named else ()))
    return rows


def obstacles(state: ClusterState, scope: Scope) -> Iterator[str]:
    """Yields why there are no stacks, or none of some nodes."""
    if scope.job_ids and not any(look.processes for look in taken_looks(state, scope)):
        yield from missing(state, scope)
    by_error: dict[str, list[str]] = {}
    for look in (looks := looks_at(state, scope)):
        if look.error:
            by_error.setdefault(look.error, []).append(look.node)
    yield from (f"{compress(nodes)} could not be read: {e}" for e, nodes in by_error.items())
    if looks or scope.pid is not None or _answer(state, scope):
        return
    if not (found := job_in_question(state, scope)):
        if rows := jobs_in_question(state, scope):
            example = next((row for row in rows if row.job.state == "RUNNING"), rows[0]).job.id
            yield f"{scope.job_ids[0]} has several parts; name one, such as {example}"
        return
    job = found.row.job
    if job.user != state.me:
        yield f"job {job.id} is {job.user}'s, and only its owner may take its stacks"
    elif job.has_ended:
        yield f"job {job.id} has ended, and no recorder has kept stacks of its end"
    elif job.state != "RUNNING":
        yield f"job {job.id} is not running"
    elif state.settings.read_only and DIALECTS[job.scheduler].has_steps:
        yield f"stacks of job {job.id} take a step in it, which read_only forbids"
    elif not look_query(job, state):
        yield f"run this on {job.nodes[0]}, or put 'gpuview record' in the job's script"


def where_lines(context: RenderContext) -> list[Cell]:
    state, scope = context.state, context.scope
    width, drawing_width = context.width, for_drawing(context).width
    lines = []
    if found := job_in_question(state, scope):
        job = found.row.job
        title = () if scope.is_live else cell(f"Job {job.id} ", "accent")
        lines += wrap(title + summary(job, state.now), width)
    if not (looks := looks_at(state, scope)):
        return lines
    members = members_of(looks)
    findings, odd = conclusion_of(state, scope)
    ranks = ranks_among(members)
    is_stuck = any(finding.kind in ("stalled", "hung") for finding in findings)
    nothing = "Nothing stands out in where its time goes." if ranks else "It runs no program now."
    lines += verdict_lines(findings, width) or wrap(cell(nothing, "bold"), width)
    lines += (
        [(), *tree_lines(ranks, odd, drawing_width)]
        if is_stuck
        else profile_lines(ranks, drawing_width)
    )
    notes = *_stack_errors(members), _what_was_seen(looks, members, context), _next_step(context)
    return [*lines, (), *(line for note in filter(None, notes) for line in wrap(note, width))]


def _stack_errors(members: Sequence[Member]) -> Iterator[Cell]:
    working = (each.process for each in members if each.role in ("rank", "worker"))
    errors = Counter(each.stack_error for each in working if each.state != "ended")
    for error, count in errors.items():
        if error and error != NOT_PYTHON:
            yield cell(f"! No stack of {plural(count, 'process')}: {error}.", "warn")
            if RESTRICTED in error:
                yield cell(
                    "  Started as 'gpuview record -- COMMAND', Python writes its own.", "warn"
                )


def _what_was_seen(
    looks: Sequence[NodeLook], members: Sequence[Member], context: RenderContext
) -> Cell:
    counts = Counter(member.role for member in members if member.process.state != "ended")
    seen = ", ".join(plural(counts[role], role) for role in _ROLES[:2] if counts[role])
    read = [look for look in looks if not look.error]
    age_s = context.state.now - max((look.taken_at for look in read), default=0)
    by = "" if _answer(context.state, context.scope) else " by its recorder"
    ago = f", {format_duration(max(0, age_s))} ago" if by or context.scope.is_live else ""
    seconds = format_duration(max(look.seconds for look in looks))
    parts = seen, plural(len(read), "node"), f"seen{by} for {seconds}{ago}"
    return join(cell(part, "dim") for part in parts)


def _next_step(context: RenderContext) -> Cell:
    scope = context.scope
    if scope.look_s > BRIEF_LOOK_S or not _answer(context.state, scope):
        return ()
    how = "t" if scope.is_live else f"--for {PROFILE_S}s"
    return cell(how, "accent") + cell(" tells stuck from slow, and where the time goes.", "dim")


WHERE_VIEW = View(
    name="where",
    table=WHERE,
    rows=_rows,
    needs=_needs,
    printed=Printed(
        table=lambda _, context: where_lines(context),
        remarks=[namesakes],
        missing=obstacles,
        alarming=lambda row: bool(row.findings),
    ),
)
