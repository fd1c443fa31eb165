"""The page of an array: its tasks, summed up by what is wrong with them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gpuview.analysis.arrays import job_row
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.arrays import array_findings
from gpuview.analysis.verdicts.evidence import Part
from gpuview.analysis.verdicts.gather import with_accounting
from gpuview.model import roles
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import FAILED_STATES, RESIZING, Job, JobKey, JobRow, id_order
from gpuview.model.source import Request
from gpuview.model.text import plural
from gpuview.tables.layout import render
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.views.findings import verdict_lines
from gpuview.views.jobs.examine import examined
from gpuview.views.jobs.follow import as_it_ended, ended_row
from gpuview.views.jobs.requests import may_read_log, requests_for_many
from gpuview.views.jobs.run_columns import RUNS
from gpuview.views.jobs.states import job_trouble, states_in_words
from gpuview.views.jobs.verdict import name_of
from gpuview.views.needs import queue_of
from gpuview.views.view import RenderContext

MOST_EXAMINED = 200  # failed tasks, for a page that is drawn every second

_TASKS = RUNS.with_priorities({"name": None, "user": None, "nodes": 1})


def latest_records(
    queued: Iterable[JobRow],
    left: Iterable[Job],
    runs: Iterable[JobRow],
    state: ClusterState,
    keeps_completing: bool = False,
) -> list[JobRow]:
    """Returns each job once: from the queue, or else its latest run. `runs` are newest first.

    A completing job is given as it ended, unless the caller must see whether it is requeued.
    """
    found: dict[JobKey, JobRow] = {row.job.key: row for row in queued}
    just_left = {job.key: job for job in reversed(list(left)) if job.key not in found}
    found |= {key: ended_row(job, state) for key, job in just_left.items()}
    run_counts = Counter[JobKey]()
    for row in runs:
        run_counts[row.job.key] += row.job.state != RESIZING
        if (job := just_left.get(row.job.key)) and job.run_key == row.job.run_key:
            found[job.key] = ended_row(with_accounting(job, row.job), state)
        if (listed := found.get(row.job.key)) and not keeps_completing:
            found[row.job.key] = as_it_ended(listed, row.job, state)
        answers = state.schedule.of(row.job)
        is_outdated = answers and answers.queue and answers.queue.would_have(row.job)
        if row.job.has_ended or not is_outdated:
            found.setdefault(row.job.key, row)
        elif row.job.nodes and answers and (answers.queue_read_at or 0) > (row.job.start or 0):
            # Accounting has yet to hear of its end.
            found.setdefault(row.job.key, JobRow(row.job.with_unknown_ending()))
    for key, count in run_counts.items():  # an older sacct does not count restarts
        if count > 1 and key in found and not found[key].job.restarts:
            found[key] = found[key]._replace(job=found[key].job._replace(restarts=count - 1))
    return list(found.values())


def _history_of(array: Job) -> HistoryQuery:
    return HistoryQuery(jobs=(array.number,))


def tasks_of(array: JobRow, state: ClusterState) -> list[JobRow]:
    """Returns the array's tasks.

    Once its page has been opened, these include the tasks that its table does not list.
    """
    job, answers = array.job, state.schedule.of(array.job)
    if _history_of(job) not in state.runs or not (answers and answers.queue):
        return list(array.members)
    queued = (
        (state.jobs.find(task.key) if task.nodes else None) or job_row(task)
        for task in answers.queue.by_number.get(job.number, ())
    )
    left = (task for task in answers.queue.ended if task.number == job.number)
    runs = (
        row
        for row in state.runs[_history_of(job)]
        if row.job.key._replace(id=row.job.number) == job.key
    )
    return latest_records(queued, left, runs, state) or list(array.members)


def _failed(tasks: Sequence[JobRow]) -> list[JobRow]:
    return [task for task in tasks if task.job.state in FAILED_STATES][:MOST_EXAMINED]


def array_requests(array: JobRow, state: ClusterState) -> list[Request]:
    job, tasks = array.job, tasks_of(array, state)
    running = [task for task in tasks if task.job.state == "RUNNING"][:MOST_EXAMINED]
    parts: tuple[Part, ...] = "logs", "curves", "nodes", "gpus"
    return [
        queue_of(job),
        roles.HISTORY.about(job, _history_of(job)),
        *requests_for_many([task.job for task in (*_failed(tasks), *running)], state, parts),
    ]


def examined_tasks(array: JobRow, state: ClusterState) -> list[JobRow]:
    tasks = tasks_of(array, state)
    closer = {task.job.run_key: examined(task, state).row for task in _failed(tasks)}
    return [closer.get(task.job.run_key, task) for task in tasks]


def array_summary(tasks: Sequence[JobRow]) -> Cell:
    job, count = tasks[0].job, sum(task.job.tasks for task in tasks)
    return join(
        [name_of(job), cell(job.user), cell(f"{plural(count, 'task')}: ") + states_in_words(tasks)]
    )


def array_verdict(tasks: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    lines = verdict_lines(array_findings(tasks), context.width)
    unread = (task.job for task in tasks if not task.logs and may_read_log(task.job, context.state))
    counts = Counter(job.state for job in unread)
    for state in ("FAILED",) if context.scope.is_live else ("FAILED", "COMPLETED"):
        if counts[state]:
            which = plural(counts[state], f"{state.lower()} task")
            lines += wrap(cell(f"The logs of {which} have not been read.", "dim"), context.width)
    return lines


def task_lines(tasks: Sequence[JobRow], context: RenderContext) -> list[Cell]:
    """Returns a table of as many tasks as fit, with the tasks in trouble first."""
    in_order = sorted(tasks, key=lambda task: (not job_trouble(task), id_order(task.job.id)))
    lines = [(), *render(_TASKS, in_order[: context.height], context.width)]
    more = len(tasks) - context.height
    return [*lines, cell(f"… and {more:,} more", "dim")] if more > 0 else lines
