"""Polls until some jobs have ended, started or got into trouble, and then prints their verdicts."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.followed import FollowedJobs
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.backend import Backend
from gpuview.model.job import JobRow
from gpuview.model.queue_query import QueueQuery
from gpuview.model.units import MINUTE
from gpuview.reports.output import Output
from gpuview.reports.printing import ANSWER_IS_NO, OK, print_report
from gpuview.reports.reading import Reading, read_once
from gpuview.schedulers.dialects import DIALECTS
from gpuview.views.jobs.requests import requests_for_many
from gpuview.views.jobs.unseen_tasks import unseen_task_requests, unseen_tasks
from gpuview.views.jobs.wait import WAIT_VIEW, is_over
from gpuview.views.jobs.why import LOOKUP_VIEW, jobs_in_question, missing, namesakes
from gpuview.views.needs import Needs
from gpuview.views.view import Scope

MOST_COMMANDS = 2  # at each poll of a cluster
ACCOUNTING_LAG_S = 5 * MINUTE  # at most, after a job has left the queue


def _first_needs(state: ClusterState, scope: Scope) -> Needs:
    """Returns what finds the jobs, and what tells whether an array has had more tasks."""
    needs = LOOKUP_VIEW.needs(state, scope)
    return needs._replace(unlisted=[*needs.unlisted, *unseen_task_requests(state, scope)])


class _Waiter:
    def __init__(self, scope: Scope, backend: Backend) -> None:
        self._scope, self._backend = scope, backend
        self._told: set[str] = set()
        self._followed = FollowedJobs(scope.job_ids)
        self._has_accounting = True
        self.unseen_tasks: list[str] | None = None  # in words; None until the jobs are found

    def _tell(self, remark: str) -> None:
        if remark not in self._told:
            self._told.add(remark)
            print(f"gpuview: {remark}", file=sys.stderr)

    def _sleep(self, seconds: float | None = None) -> None:
        time.sleep(seconds or self._backend.settings.scheduler_interval_s)

    @property
    def scope(self) -> Scope:
        """The question, with what has been seen of the jobs that the scheduler no longer lists."""
        return self._scope._replace(remembered=tuple(self._followed.gone))

    def find_jobs(self) -> list[JobRow] | None:
        """Reads the queue and accounting. Returns None if a job that was named is not there."""
        while True:
            needs = _first_needs if self.unseen_tasks is None else LOOKUP_VIEW.needs
            state = read_once(replace(LOOKUP_VIEW, needs=needs), self._scope, self._backend)
            queues = state.snapshots.of(roles.QUEUE).values()
            errors = [each.error for each in queues if each.status == "failed"]
            rows = jobs_in_question(state, self._scope)
            is_whole = bool(rows) and not any(missing(state, self._scope))
            if is_whole or not errors:
                self._followed.note(row.job for row in rows)
                if self.unseen_tasks is None:
                    self._note_what_is_in_doubt(state, rows)
                self._has_accounting = any(
                    state.snapshots.first(roles.HISTORY, self._scope.history, job).status
                    != "absent"
                    for job in (*(row.job for row in rows), *self._followed.gone)
                )
                return rows if is_whole else None
            self._tell(f"{errors[0]}; still waiting")
            self._sleep()

    def _note_what_is_in_doubt(self, state: ClusterState, rows: Sequence[JobRow]) -> None:
        self.unseen_tasks = list(unseen_tasks(state, self._scope))
        for remark in self.unseen_tasks:
            self._tell(remark)
        if not all(row.job.has_ended for row in rows) and (both := namesakes(state, self._scope)):
            self._tell(both)

    def wait_in_queue(self, rows: Sequence[JobRow]) -> None:
        jobs, scope = [row.job for row in rows if not row.job.has_ended], self._scope
        numbers, users = frozenset(job.number for job in jobs), frozenset(job.user for job in jobs)
        query = QueueQuery(jobs=numbers) if len(numbers) <= MOST_COMMANDS else QueueQuery(users)
        query = query if len(query.users) <= MOST_COMMANDS else QueueQuery()
        queues = {
            roles.QUEUE.about(job, query._replace(with_indices=scope.until == "trouble"))
            for job in jobs
        }
        numbers_of = {(job.scheduler, job.number) for job in jobs}

        def current(state: ClusterState) -> list[JobRow]:
            return [
                row
                for row in jobs_in_question(state, scope)
                if (row.job.scheduler, row.job.number) in numbers_of
            ]

        def needs(state: ClusterState, _scope: Scope) -> Needs:
            running = [row.job for row in current(state) if row.job.state == "RUNNING"]
            evidence = (
                requests_for_many(running, state, ("logs", "curves", "gpus", "nodes"))
                if scope.until == "trouble"
                else []
            )
            once = [
                each._replace(once=True) if each.role is roles.NODES else each for each in evidence
            ]
            return Needs(
                required=list(queues),
                unlisted=[*once, roles.LOG_PLACES.request(state.my_logs.paths_from_queue)],
            )

        reading = Reading(replace(LOOKUP_VIEW, needs=needs), scope, self._backend)
        while True:
            self._sleep()
            state = reading.read_anew()
            answers = state.snapshots.answering(queues).values()
            if problem := next(
                filter(None, (each.error or each.warning for each in answers)), None
            ):
                self._tell(f"{problem}; still waiting")
                continue
            self._followed.note(row.job for row in current(state))
            if self.is_over(current(state)):
                return

    def is_over(self, rows: Sequence[JobRow]) -> bool:
        live = [row for row in rows if not row.job.has_ended]
        for row in live:
            reason = row.why_waiting
            ends_the_wait = reason and reason.kind == "never" and self._scope.until == "trouble"
            if reason and reason.kind in ("never", "held") and not ends_the_wait:
                self._tell(f"job {row.job.id} cannot start as it is. {reason.message}")
        return is_over(live, [row for row in rows if row.job.has_ended], self._scope)

    def wait_for_accounting(self) -> None:
        """Waits until it tells how each job has ended, except those that never ran."""
        deadline = time.monotonic() + ACCOUNTING_LAG_S
        while (
            self._has_accounting and self._followed.lacks_an_ending and time.monotonic() < deadline
        ):
            self._tell("accounting has not recorded every end yet; still waiting")
            self._sleep()
            self.find_jobs()

    def look_up_the_vanished(self) -> None:
        """A short job may have run between two polls, and then accounting has it."""
        delays_s = (DIALECTS[job.scheduler].accounting_delay_s for job in self._followed.gone)
        if delay_s := max(delays_s, default=0):
            self._sleep(delay_s)
        self.find_jobs()


def wait(scope: Scope, output: Output, backend: Backend) -> int:
    waiter = _Waiter(scope, backend)
    if rows := waiter.find_jobs():
        if not waiter.is_over(rows):
            waiter.wait_in_queue(rows)
            waiter.look_up_the_vanished()
        waiter.wait_for_accounting()
    status = print_report([WAIT_VIEW], waiter.scope, output, backend)
    return ANSWER_IS_NO if status == OK and waiter.unseen_tasks else status
