import pytest

from gpuview.model.job import Queue
from gpuview.text.cells import plain
from gpuview.ui.views.jobs import _prospects
from tests.support.worlds import job, ok, world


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
    assert plain(_prospects(waiting, world(slurm=ok(Queue((waiting,)))))) == told
