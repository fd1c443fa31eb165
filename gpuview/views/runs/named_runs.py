"""Finds the runs that the user has named, by id or by file, with their curves."""

from collections.abc import Iterator
from itertools import islice

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.curves import CurveQuery, Detail
from gpuview.model.job import LEFT_THE_QUEUE, Job, JobRow
from gpuview.views.jobs.examine import best_record, examined
from gpuview.views.jobs.requests import (
    accounting_requests,
    curve_requests,
    recording_requests,
    requests_for_many,
)
from gpuview.views.jobs.why import MOST_IN_FULL, jobs_in_question, lookup_requests, missing
from gpuview.views.needs import Needs
from gpuview.views.view import Scope

MOST_RUNS = 200


def _jobs(state: ClusterState, scope: Scope) -> list[JobRow]:
    rows = jobs_in_question(state, scope) if scope.job_ids else ()
    return list(islice(rows, MOST_RUNS))


def named_runs(state: ClusterState, scope: Scope) -> list[JobRow]:
    """Returns the named jobs with their verdicts, and then a row for each named file."""
    accounted = state.runs.get(scope.history, ())
    lines = {row.job.number: row.job.submit_line for row in accounted}
    rows = [examined(row, state).row for row in _jobs(state, scope)]
    rows = [x._replace(job=x.job._replace(submit_line=lines.get(x.job.number))) for x in rows]
    for path in scope.files:
        found = state.collected.ended_curves.get(path)
        placeholder = Job(path, path, "", "", LEFT_THE_QUEUE, scheduler="")
        rows += [JobRow(placeholder, curves=found.curves, printed=found.printed)] if found else ()
    return rows


def needs_of_named_runs(state: ClusterState, scope: Scope, detail: Detail) -> Needs:
    files = frozenset(CurveQuery(path, (path,), detail) for path in scope.files)
    of_files = [roles.CURVES.request(files)] if files else []
    if not scope.job_ids:
        return Needs(required=of_files)
    jobs = [best_record(row, state) for row in _jobs(state, scope)]
    few = jobs if len(jobs) <= MOST_IN_FULL else []
    return Needs(
        required=lookup_requests(state, scope),
        optional=[*of_files, *curve_requests(jobs, state, detail if few else "row")],
        unlisted=[
            roles.HISTORY.request(scope.history),
            *requests_for_many(jobs, state, ("logs", "gpus"), wholes=len(few)),
            *(
                each
                for job in few
                for each in (*recording_requests(job, state), *accounting_requests(job))
            ),
        ],
    )


def not_found(state: ClusterState, scope: Scope) -> Iterator[str]:
    yield from missing(state, scope._replace(files=())) if scope.job_ids else ()
    for path in scope.files:
        found = state.collected.ended_curves.get(path)
        yield from found.problems if found and not found.curves else ()
