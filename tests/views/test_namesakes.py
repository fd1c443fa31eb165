"""Which job `why` shows where Slurm and Grid Engine both have one with the id."""

import pytest

from gpuview.model import roles
from gpuview.model.history import History
from gpuview.model.job import Queue, Span
from gpuview.schedulers.grid_engine.hosts import Grid
from gpuview.views.catalogue import parse_filter
from gpuview.views.jobs.why import WHY_VIEW, jobs_in_question, lookup_requests, namesakes
from gpuview.views.queries import about_jobs
from gpuview.views.runs.compare import COMPARE_VIEW
from gpuview.views.runs.metrics import METRICS_VIEW
from gpuview.views.view import Scope
from gpuview.views.where.view import WHERE_VIEW
from tests.support.states import NOW, job, state_of

SCOPE = about_jobs(Scope(), ["7"])


def both(slurm_user, sge_user, **sge_fields):
    ended = job(7, slurm_user, on=[0], state="FAILED", end=NOW - 600)
    other = job(7, sge_user, scheduler="sge", partition="all.q", name="align", **sge_fields)
    grid = Grid((), ended=(other,)) if other.has_ended else Grid((other,))
    history = SCOPE.history, History((ended,), window=Span(0, NOW))
    return state_of(slurm=Queue(()), sge=grid, slurm_history=history)


def shown(state, typed=""):
    (row,) = jobs_in_question(state, SCOPE._replace(filter=parse_filter(typed)))
    return row.job.scheduler


@pytest.mark.parametrize(
    ("users", "first", "second", "choice"),
    [
        (("alice", "bob"), "slurm", "sge", "user:bob"),
        (("bob", "carol"), "sge", "slurm", "user:bob"),
        (("alice", "alice"), "sge", "slurm", "partition:gpu"),
    ],
)
def test_the_other_job_is_named_with_the_filter_that_chooses_it(users, first, second, choice):
    state = both(*users)
    assert namesakes(state, SCOPE).endswith(f"add --filter {choice}")
    assert (shown(state), shown(state, choice)) == (first, second)
    assert not namesakes(state, SCOPE._replace(filter=parse_filter(choice)))


def test_a_job_that_was_waited_for_is_still_the_one_once_it_has_ended():
    assert shown(both("alice", "alice", state="COMPLETED", end=NOW)) == "sge"


def test_a_job_of_mine_in_grid_engine_does_not_end_the_search():
    state = state_of(slurm=Queue(()), sge=Grid((job(7, "alice", scheduler="sge"),)))
    assert roles.HISTORY.request(SCOPE.history) in lookup_requests(state, SCOPE)


@pytest.mark.parametrize("view", [WHY_VIEW, WHERE_VIEW, METRICS_VIEW, COMPARE_VIEW])
def test_every_report_on_a_named_job_tells_of_the_other(view):
    assert "but Grid Engine has one too" in view.printed.remarks_on(both("alice", "bob"), SCOPE)[0]
