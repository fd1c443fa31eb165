"""The page of a run: how it ended, what its log says, and what to ask for next time."""

from collections.abc import Sequence

from gpuview.analysis.log_causes import likely_cause
from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.post_mortem import ending, next_time
from gpuview.analysis.recorded import ORIGIN, with_recorded_usage
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.finding import Finding
from gpuview.model.history import RunFacts, Step, UtilisationQuery
from gpuview.model.hostlist import node_key
from gpuview.model.job import ENDED_STATES, FAILED_STATES, LEFT_THE_QUEUE, Job, JobRow
from gpuview.model.log import LogQuery, LogText, without_colours
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import Request
from gpuview.model.units import KIB, format_duration, format_size
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell, join, plain, wrap, wrap_within
from gpuview.text.page import Fact, facts, heading
from gpuview.views.jobs.array_page import array_lines
from gpuview.views.jobs.columns import plain_columns
from gpuview.views.jobs.follow import follow_run, has_ended, run_query
from gpuview.views.jobs.run_columns import RUNS
from gpuview.views.jobs.use import (
    how_to_get_a_reading,
    live_usage,
    recorded_lines,
    recordings_of,
    use_requests,
)
from gpuview.views.needs import queue_of
from gpuview.views.view import Page, RenderContext

TAIL_BYTES, TAIL_LINES, STEPS_SHOWN = 64 * KIB, 7, 20
LONGEST_OTHER_LINE = 8  # on the screen, of a log line that does not show the cause


def _log_query(run: Job) -> LogQuery:
    """Errors are in stderr, where that is a file of its own."""
    return list(job_logs(run).values())[-1]._replace(window_bytes=TAIL_BYTES)


def _utilisation_query(run: Job, state: ClusterState) -> UtilisationQuery:
    known = filter(None, (state.schedule.node_named(name, run.cluster) for name in run.nodes))
    names = map(node_key, (*run.nodes, *(node.hostname for node in known)))
    return UtilisationQuery(run.raw_id, run.start, run.end, frozenset(names))


def _accounting_requests(run: Job, state: ClusterState) -> list[Request]:
    if run.state == LEFT_THE_QUEUE:
        return [roles.RUN_ENDING.about(run, run_query(run))]
    if run.start is None:
        return []
    requests = [roles.RUN_STEPS.about(run, run_query(run))]
    if run.gpus and run.usage.gpu_util_pct is None:
        requests.append(roles.RUN_UTILISATION.request(_utilisation_query(run, state)))
    return requests


def post_mortem_requests(row: JobRow, state: ClusterState) -> list[Request]:
    run = row.job
    requests = _accounting_requests(run, state) + use_requests(run, state)
    if run.start is not None:
        requests.append(roles.LOG.request(_log_query(best_record(row, state))))
    if run.end is None and run.state not in ENDED_STATES:
        requests.append(queue_of(run))  # to learn of its end
    return requests


def best_record(row: JobRow, state: ClusterState) -> Job:
    """Once a run's page has been opened, more may be known of it. An array gives its first task."""
    return _with_steps(row.members[0].job if row.members else row.job, state).run


def _with_steps(run: Job, state: ClusterState) -> RunFacts:
    best, steps = run, tuple[Step, ...]()
    accounted = state.snapshots.first(roles.RUN_STEPS, run_query(run), run).data
    # Accounting may hear of a job's end later than the queue does.
    if accounted and (accounted.run.end is not None or not has_ended(run)):
        best = accounted.run._replace(
            gpus=run.gpus, gpus_by_type=run.gpus_by_type, gpu_fraction=run.gpu_fraction
        )
        steps = accounted.steps
    best = with_recorded_usage(best, recordings_of(run, state))
    if best.usage.gpu_util_pct is None and run.usage.gpu_origin == ORIGIN:
        best = best._replace(usage=run.usage)  # from the list, until the recording has been read
    if best.usage.gpu_util_pct is None and run.gpus:
        mean_util = state.snapshots.first(roles.RUN_UTILISATION, _utilisation_query(run, state))
        best = best.with_usage(
            gpu_util_pct=mean_util.data, gpu_origin=None if mean_util.data is None else "prometheus"
        )
    return RunFacts(best, steps)


def post_mortem(row: JobRow, context: RenderContext) -> list[Cell]:
    if row.members:
        return array_lines(RUNS, row, context)
    state, width = context.state, context.width
    run, steps = _with_steps(row.job, state)
    log = state.snapshots.first(roles.LOG, _log_query(run))
    cause = likely_cause(log.data.lines) if log.data and run.state != "COMPLETED" else None

    lines = wrap(
        cell(ending(run, steps), "bad bold" if run.state in FAILED_STATES else "bold"), width
    )
    if cause:
        lines += wrap(
            cell(cause.message.removesuffix(cause.brief)) + cell(cause.brief, "warn bold"), width
        )
    for advice in filter(None, (cause and cause.advice, *next_time(run))):
        lines += wrap(cell("→ ", "accent") + cell(f"{advice}"), width)
    if log.data or log.error:
        lines += [*heading("Log", width), *_log_lines(run, log, cause, width)]
    lines += recorded_lines(run, recordings_of(run, state), context)
    lines += [*heading("Run", width), *facts(_run_facts(row._replace(job=run), state), width)]
    for note in filter(plain, (live_usage(run, state), how_to_get_a_reading(run, state))):
        lines += wrap(note, width)
    if steps:
        lines += [*heading("Steps", width), *facts(_steps(steps), width, across=1)]
    for snapshot in state.snapshots.answering(_accounting_requests(row.job, state)).values():
        if snapshot.status == "failed":
            lines += wrap(cell(f"! {snapshot.error}", "warn"), width)
    return lines


def _run_facts(row: JobRow, state: ClusterState) -> list[Fact]:
    run = row.job
    left_out = [
        "id",
        "state",
        "scheduler",
        "ended_by",
        *plain_columns(run, state),
        "gpus" if run.gpus_by_type else "gpus_by_type",
    ]
    if run.state == LEFT_THE_QUEUE:
        left_out.append("gpu_hours")
    if run.state == "OUT_OF_MEMORY":  # its samples missed the peak, and its script gave no code
        run = run._replace(exit_code=run.exit_code or None).with_usage(mem_peak_bytes=None)
    return RUNS.facts(row._replace(job=run), *left_out)


def _log_lines(run: Job, log: Snapshot[LogText], cause: Finding | None, width: int) -> list[Cell]:
    path = (log.data and log.data.found_at) or _log_query(run).path
    guess = " (a guess: its path was not recorded)" if run.stdout is None else ""
    lines = wrap(cell(path + guess, "dim"), width)
    if log.error:
        return lines + wrap(join([cell(log.error, "warn"), cell(log.fix or "", "dim")]), width)
    return lines + _tail(
        log.data.lines if log.data else (), cause.log_line if cause else None, width
    )


def _tail(text: Sequence[str], blamed: int | None, width: int) -> list[Cell]:
    """The last lines, and the one that shows the cause even if it came earlier."""
    shown = range(len(text))[-TAIL_LINES:]
    lines: list[Cell] = []
    if blamed is not None and blamed not in shown:
        lines += [*wrap(cell(without_colours(text[blamed]), "warn"), width), cell("…", "dim")]
    for at in shown:
        line = cell(without_colours(text[at]), "warn" if at == blamed else "")
        lines += wrap(line, width) if at == blamed else wrap_within(line, width, LONGEST_OTHER_LINE)
    return lines


def _steps(steps: Sequence[Step]) -> list[Fact]:
    def describe(step: Step) -> str:
        parts = (
            step.name,
            column_types.STATE.format(step.state),
            step.exit_code and f"exit {step.exit_code}",
            step.signal and f"signal {step.signal}",
            step.elapsed_s is not None and format_duration(step.elapsed_s),
            step.mem_peak_bytes and f"peak {format_size(step.mem_peak_bytes)}",
        )
        return " · ".join(map(str, filter(None, parts)))

    shown: list[Fact] = [(step.id, describe(step)) for step in steps[-STEPS_SHOWN:]]
    earlier = len(steps) - len(shown)
    return [("…", f"{earlier} earlier steps"), *shown] if earlier else shown


RUN_PAGE = Page[JobRow](
    title=lambda row: f"Job {row.job.id}",
    lines=post_mortem,
    requests=post_mortem_requests,
    follow=follow_run,
)
