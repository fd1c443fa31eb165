"""Finds the arrays that have, or may have, tasks which neither the queue nor accounting lists."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import Job, JobId
from gpuview.model.source import Request
from gpuview.views.jobs.requests import script_of, script_request
from gpuview.views.jobs.why import jobs_in_question
from gpuview.views.view import Scope


class _Array(NamedTuple):
    named: JobId
    oldest: Job  # of its tasks
    seen: set[int]
    has_accounting: bool


def _arrays(state: ClusterState, scope: Scope) -> Iterator[_Array]:
    """Yields the named arrays, except those that are named by tasks which were all found."""
    jobs = [row.job for row in jobs_in_question(state, scope)]
    for named in map(JobId.parse, scope.job_ids if scope.until != "start" else ()):
        tasks = [job for job in jobs if job.array == str(named.number)]
        seen = {number for job in tasks for number in job.task_numbers}
        if not tasks or (named.tasks and all(map(seen.issuperset, named.tasks))):
            continue
        oldest = min(tasks, key=lambda job: job.submit or 0)
        status = state.snapshots.first(roles.HISTORY, scope.history, oldest).status
        if status != "loading":
            yield _Array(named, oldest, seen, has_accounting=status != "absent")


def unseen_task_requests(state: ClusterState, scope: Scope) -> list[Request]:
    return [
        script_request(each.oldest, state)
        if each.has_accounting
        else roles.RETENTION.about(each.oldest)
        for each in _arrays(state, scope)
    ]


def unseen_tasks(state: ClusterState, scope: Scope) -> Iterator[str]:
    """Yields a sentence for each named array that cannot be known to have gone well as a whole.

    Accounting has no record of a task that was cancelled while it waited. Without accounting, the
    queue forgets every task some time after its end.
    """
    for array in _arrays(state, scope):
        number = array.named.number
        kept_s = state.snapshots.first(roles.RETENTION, about=array.oldest).data or 0
        if array.has_accounting:
            if unseen := compress_numbers(sorted(_submitted(array, state) - array.seen)):
                yield f"{number}_[{unseen}] left the queue without a record of having run"
        elif state.now - (array.oldest.submit or 0) >= kept_s:
            yield (
                f"with no accounting, tasks of {number} may have ended and been forgotten, so it "
                f"cannot count as a success; to judge only some, name them, as in '{number}_[3-9]'"
            )


def _submitted(array: _Array, state: ClusterState) -> set[int]:
    """Returns the named tasks that the array was submitted with, or none if that is unknown."""
    script = script_of(array.oldest, state).data
    if not script or not script.submit_line:
        return set()
    # Where Slurm no longer has the script, its file may have been edited since.
    options = dict((script.lines and script.options) or script.line_options)
    with contextlib.suppress(KeyError, ValueError):
        spans = JobId.parse(f"{array.named.number}_[{options['array']}]").tasks
        named = array.named.tasks or spans
        return {task for span in spans for task in span if any(task in each for each in named)}
    return set()
