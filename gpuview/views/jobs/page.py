"""The one page of a job, whether it waits, runs or has ended. `gpuview why` prints it."""

from collections.abc import Iterator, Sequence

from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.rules.ending import ending
from gpuview.analysis.where.reading import odd_ones
from gpuview.analysis.where.stuck import standings_in
from gpuview.model import roles
from gpuview.model.history import Step
from gpuview.model.job import LEFT_THE_QUEUE, Job, JobRow
from gpuview.model.recording import LiveUsageQuery
from gpuview.model.source import Request
from gpuview.model.units import format_duration, format_size, format_time
from gpuview.tables import column_types
from gpuview.tables.layout import UNLIMITED
from gpuview.text.cells import Cell, cell, plain, wrap
from gpuview.text.page import Fact, facts, heading
from gpuview.views.cluster_column import hidden_page_fields
from gpuview.views.curves import on_a_page
from gpuview.views.jobs import array_page
from gpuview.views.jobs.examine import Examined, best_record, examined, wait_query, with_prospects
from gpuview.views.jobs.follow import follow_job
from gpuview.views.jobs.log_lines import log_lines
from gpuview.views.jobs.remedy import remedy_requests
from gpuview.views.jobs.requests import accounting_requests, requests_for_many, requests_for_one
from gpuview.views.jobs.run_columns import RUNS
from gpuview.views.jobs.tables import queue_table
from gpuview.views.jobs.use import (
    hint_on_readings,
    live_usage,
    reading_lines,
)
from gpuview.views.jobs.verdict import fields_in_summary, summary, verdict_of_job
from gpuview.views.needs import READINGS, Needs, queue_of
from gpuview.views.stack_tree import tree_lines
from gpuview.views.view import Page, RenderContext, View

STEPS_SHOWN = 20
RUNS_SHOWN = 10
# The size of what is drawn. Text is not wrapped there.
WIDTH_IN_A_PIPE = 100
HEIGHT_IN_A_REPORT = 24


def for_drawing(context: RenderContext) -> RenderContext:
    width = WIDTH_IN_A_PIPE if context.width == UNLIMITED else context.width
    height = HEIGHT_IN_A_REPORT if context.height == UNLIMITED else context.height
    return context._replace(width=width, height=height)


def title_of(row: JobRow) -> str:
    return f"{'Array' if row.members else 'Job'} {row.job.id}"


def page_of(row: JobRow, state: ClusterState) -> Examined:
    """Returns the job with all that its page shows, so that the page needs nothing else."""
    row, evidence = with_prospects(examined(row, state), state)
    job = row.job
    asked = [
        *accounting_requests(job),
        roles.LIVE_USAGE.about(job, LiveUsageQuery(job.raw_id, job.gpus or 0)),
        roles.WAIT_FACTS.about(job, wait_query(job)),
    ]
    answers = (
        *state.snapshots.answering(asked).values(),
        state.collected.answer(roles.RUN_READINGS, job),
    )
    problems = tuple(each.error for each in answers if each.status == "failed" and each.error)
    return Examined(row, evidence._replace(problems=problems))


def details(found: Examined, context: RenderContext) -> list[Cell]:
    """Returns all of the page that follows the verdict."""
    row, evidence = found
    job, drawing = row.job, for_drawing(context)
    width = drawing.width
    curves = [(), *drawn] if (drawn := on_a_page(row.curves, width)) else []
    readings = reading_lines(evidence, drawing, row.findings)
    if job.has_ended:
        lines = _log_section(found, context) + curves + readings
    else:
        usage = live_usage(evidence)
        lines = [*(wrap(usage, width) if plain(usage) else ()), *readings]
        lines = [(), *lines] if lines and plain(lines[0]) else lines
        lines = [*curves, *lines, *_log_section(found, context)]
    lines = _stack_section(found, width) + lines
    known = (
        _run_facts(row, context.state) if job.has_ended else list(_job_facts(found, context.state))
    )
    lines += [*heading("Run" if job.has_ended else "Job", width), *facts(known, width)]
    if job.has_ended and (hint := hint_on_readings(evidence, context)):
        lines += wrap(hint, width)
    if evidence.other_runs:
        lines += [*heading("Other runs", width), *facts(_other_runs(evidence), width, across=1)]
    if evidence.steps:
        lines += [*heading("Steps", width), *facts(_steps(evidence.steps), width, across=1)]
    for problem in evidence.problems:
        lines += wrap(cell(f"! {problem}", "warn"), width)
    return lines


def _stack_section(found: Examined, width: int) -> list[Cell]:
    """Draws the stacks that the recorder has kept, if a finding rests on them."""
    stacks = found.evidence.stacks
    is_stuck = any(each.kind in ("hung", "stalled") for each in found.row.findings)
    if not stacks or not is_stuck or not (standings := standings_in(stacks)):
        return []
    return [(), *tree_lines(standings[0].ranks, odd_ones(standings[0]), width)]


def _log_section(found: Examined, context: RenderContext) -> list[Cell]:
    if found.evidence.is_interactive:
        return []
    job = found.row.job
    lines = log_lines(found.row, context.width)
    is_asked_for = found.evidence.is_mine or job.user == context.state.other_user
    if job.state == "FAILED" and job.start and not (is_asked_for or lines):
        how = "l shows it" if context.scope.is_live else "--read-logs judges by it"
        lines = wrap(cell(f"Another user's log is not read unasked; {how}.", "dim"), context.width)
    return [*heading("Log", for_drawing(context).width), *lines] if lines else []


def _not_in_the_grid(job: Job, state: ClusterState) -> list[str]:
    """Returns the keys of the fields that the page tells above its grid, or that say nothing."""
    keys = ["id", "findings", "not_checked", *fields_in_summary(job)]
    keys += [] if job.gpu_fraction else ["gpu_share"]
    keys += ["node_count"] if len(job.nodes) == 1 else []
    return [*keys, *hidden_page_fields(state.settings)]


def _job_facts(found: Examined, state: ClusterState) -> Iterator[Fact]:
    row, evidence = found
    job = row.job
    if known := evidence.standing and evidence.standing.facts:
        if factors := [f"{name} {points}" for name, points in known.priority_factors]:
            yield "Priority from", " + ".join(factors)
        yield from (("Limit", f"{owner}: {limit}") for owner, limit in known.limits)
    drawn = "start_estimate", "gpus_measured", "gpu_util_from", "gpu_util_by_gpu", "tasks"
    yield from queue_table(job.scheduler).facts(row, *drawn, *_not_in_the_grid(job, state))
    if job.time_left_s is not None:
        yield "Time left", format_duration(job.time_left_s)
    if not row.logs and not evidence.is_interactive:
        for stream, log in job_logs(job._replace(start=None)).items():
            yield stream, log.path


def _other_runs(evidence: JobEvidence) -> list[Fact]:
    """Returns when each other run of a requeued job began, and how it ended."""
    runs = evidence.other_runs
    shown: list[Fact] = [
        (format_time(run.start) if run.start else "next", ending(run)) for run in runs[-RUNS_SHOWN:]
    ]
    earlier = len(runs) - len(shown)
    return [("…", f"{earlier} earlier runs"), *shown] if earlier else shown


def _run_facts(row: JobRow, state: ClusterState) -> list[Fact]:
    run = row.job
    left_out = ["scheduler", "ended_by", *_not_in_the_grid(run, state)]
    if run.state == LEFT_THE_QUEUE:
        left_out.append("gpu_hours")
    if not run.usage.peak_has_page_cache:
        left_out.append("peak_has_page_cache")
    if run.state == "OUT_OF_MEMORY":  # its samples missed the peak, and its script gave no code
        run = run._replace(exit_code=run.exit_code or None).with_usage(mem_peak_bytes=None)
    return RUNS.facts(row._replace(job=run), *left_out)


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


def _lines(row: JobRow, context: RenderContext) -> list[Cell]:
    if row.members:
        tasks = array_page.examined_tasks(row, context.state)
        return [
            *wrap(array_page.array_summary(tasks), context.width),
            *array_page.array_verdict(tasks, context),
            *array_page.task_lines(tasks, context),
        ]
    found = page_of(row, context.state)
    return [
        *wrap(summary(found.row.job, context.state.now), context.width),
        *verdict_of_job(found, context),
        *details(found, context),
    ]


def _requests(row: JobRow, state: ClusterState) -> list[Request]:
    if row.members:
        return array_page.array_requests(row, state)
    job = row.job
    requests = requests_for_many([best_record(row, state)], state) + requests_for_one(row, state)
    requests += remedy_requests(row, state)
    return requests if job.is_ending_known else [*requests, queue_of(job)]


JOB_PAGE = Page[JobRow](title=title_of, lines=_lines, requests=_requests, follow=follow_job)


def view_of_one(job: Job) -> View[JobRow]:
    """Returns a view of no rows, which tells how fresh a page is that has no table beneath it."""
    needs = Needs() if job.has_ended else Needs(required=[queue_of(job)], optional=[READINGS])
    return View(
        name="job",
        table=RUNS,
        rows=lambda *_: (),
        needs=lambda *_: needs,
        page=JOB_PAGE,
        job=best_record,
    )
