import pytest

from gpuview.model.job import JobRow, Queue
from gpuview.model.snapshot import Snapshot
from gpuview.reports.reading import read_once
from gpuview.reports.text import as_text
from gpuview.text.cells import plain
from gpuview.views.catalogue import VIEWS
from gpuview.views.jobs.follow import follow_job
from gpuview.views.jobs.verdict import _prospects
from gpuview.views.view import RenderContext, Scope
from tests.support.app import demo
from tests.support.states import NOW, job, ok, state_of


@pytest.mark.parametrize(
    ("reason", "priority", "told"),
    [
        ("Priority", 5, "#1 of 1 in gpu"),
        ("JobHeldUser", 0, ""),
        ("JobHoldMaxRequeue", 0, ""),
        ("launch failed requeued held", 0, ""),
    ],
)
def test_a_held_job_is_told_no_place_whatever_held_it(reason, priority, told):
    waiting = job(1, state="PENDING", partition="gpu", priority=priority, reason=reason)
    assert plain(_prospects(waiting, state_of(slurm=Queue((waiting,))))) == told


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_report_can_print_any_page(view):
    state = read_once(view, Scope(), demo())
    row = view.rows(state, Scope())[0]
    lines = view.page.lines(row, RenderContext(state, Scope(), 80, 24))
    printed = "".join(as_text(lines, "ascii")).splitlines()
    assert len(printed) > 1 and all(line.isascii() and len(line) <= 80 for line in printed)


@pytest.mark.parametrize(
    "queue",
    [
        Snapshot("failed"),
        Snapshot("ok", Queue(), NOW - 600),
        ok(Queue((), "1 record could not be read")),
    ],
    ids=["no answer", "read before it was submitted", "unreadable records"],
)
def test_a_job_is_not_called_ended_on_weak_evidence(queue):
    row = JobRow(job(1, on=[0], submit=NOW - 60))
    assert follow_job(row, state_of(slurm=queue)) == row


def test_an_arrays_waiting_tasks_are_followed_while_their_id_changes():
    row, fewer = JobRow(job(16, id="16_[2-19]", tasks=18)), job(16, id="16_[5-19]", tasks=15)
    assert follow_job(row, state_of(slurm=Queue((fewer,)))).job == fewer
    assert follow_job(row, state_of(slurm=Queue())) is None
