import re

import pytest

from gpuview.model.gpu import NOBODY, Holder, Sample, Trace
from gpuview.model.job import Queue
from gpuview.model.partition import Reservation
from gpuview.model.snapshot import Listing
from gpuview.model.units import DAY, HOUR, MINUTE
from gpuview.text.cells import plain
from gpuview.views.gpus.heat_map import draw_axis, draw_lane
from gpuview.views.gpus.timeline import TIMELINE_VIEW
from gpuview.views.view import Scope
from tests.analysis.test_telemetry import cluster, remote, reported
from tests.support.app import running
from tests.support.states import NOW, gpu, job, node, nodes_of, on_node, state_of, trace, updated


def drawn(state):
    """A cell for each minute."""
    return [plain(draw_lane(lane, 60)) for lane in TIMELINE_VIEW.rows(state, Scope())]


def every_two_minutes(util_at, holder):
    return Trace(tuple(Sample(NOW - 60 * ago, util_at(ago), holder=holder) for ago in range(58, -1, -2)))  # fmt: skip


def test_with_no_telemetry_it_shows_who_has_held_what_since_when():
    jobs = job(1, "ann", on=[0], start=NOW - 20.5 * MINUTE), job(2, on=[1], start=NOW - DAY)
    made = state_of(slurm=Queue(jobs), slurm_nodes=nodes_of(node(taken=[0, 1])))
    assert drawn(made)[:3] == ["╌" * 39 + "ann" + "■" * 18, "bob" + "■" * 57, "╌" * 59 + "·"]


def test_a_node_is_down_from_when_its_reason_was_set():
    drained = node(in_service=False, reason="Xid 79", reason_at=NOW - 9.5 * MINUTE)
    assert drawn(state_of(slurm=Queue(), slurm_nodes=nodes_of(drained)))[0] == "╌" * 50 + "x" * 10


def test_a_reserved_gpu_does_not_read_free_though_the_exporter_calls_it_so():
    course = Reservation("course", NOW - 30.5 * MINUTE, nodes=("gpu01",))
    made = state_of(
        slurm=Queue(),
        slurm_nodes=nodes_of(node(reserved=True)),
        slurm_reservations=Listing((course,)),
        prometheus=reported([remote(0, None, every_two_minutes(lambda _: 0, NOBODY))]),
    )
    assert drawn(made)[0] == "·" * 29 + "r" * 31
    samples = TIMELINE_VIEW.table.fields["samples"]
    exported = samples.type.export(samples.value(TIMELINE_VIEW.rows(made, Scope())[0]))
    assert [each["state"] for each in exported] == ["free"] * 14 + ["reserved"] * 16


def test_a_held_gpu_at_zero_is_loud_and_a_missing_reading_is_not():
    samples = every_two_minutes(lambda ago: 90 if ago > 40 else 0, Holder("1")).samples
    with_a_gap = Trace(samples[:15] + samples[20:])
    made = cluster([job(1, on=[0])], prometheus=reported([remote(0, 1, with_a_gap)]))
    assert re.fullmatch("bob▅+▂?!+■{8,10}!+", drawn(made)[0])


def test_an_inferred_holder_is_not_accused():
    gpus = [gpu(0, minor=1, trace=trace(0, 0)), gpu(1, 100, minor=0), gpu(2), gpu(3)]
    assert re.fullmatch(r"bob\?■+0", drawn(on_node(gpus, jobs=[job(1, on=[0])]))[0])


@pytest.mark.parametrize("width", [80, 220])
async def test_it_fills_the_width_under_an_axis_and_its_window(width):
    async with running(size=(width, 30)) as ui:
        await ui.press("v", "v")
        assert "last 1h" in ui.lines[1] and "┬13:30" in ui.lines[2]
        assert len(re.search(r"alice▅+", ui.lines[3])[0]) >= width - 24


async def test_the_cursor_moves_along_time_and_tells_who_which_job_and_how_busy():
    async with running() as ui:
        await ui.press("v", "v", "j", "j", "left")
        assert "Mar 13 14:02 · gpu01 GPU 2 · bob · job 43281 · 0% busy" in ui.text
        await ui.pilot.press(*["left"] * 40)
        await ui.settle()
        assert re.search(r"13:04 · gpu01 GPU 2 · bob · job 43281 · [89]\d% busy · clip", ui.text)
        assert (
            "▼13:04" in ui.lines[2] and ui.app.main.scope.timeline_cursor > ui.app.state.now - HOUR
        )
        await ui.press("escape")
        assert "now · gpu01 GPU 2" in ui.text and "▼" not in ui.text


def test_the_cursors_time_leaves_no_piece_of_another_on_the_axis():
    (lane, *_) = TIMELINE_VIEW.rows(state_of(slurm=Queue(), slurm_nodes=nodes_of(node())), Scope())
    for ago in range(60):
        axis = plain(draw_axis(lane._replace(cursor=NOW - 60 * ago), 60))
        assert len(axis) == 60 and all(map(re.compile(r"\d\d:\d\d").fullmatch, re.findall(r"[\d:]+", axis)))  # fmt: skip


def test_a_sample_from_before_the_queue_was_read_does_not_break_a_run():
    early = state_of(slurm_nodes=nodes_of(node(taken=[0])))
    made = updated(early, NOW + 300, slurm=Queue((job(1, on=[0]),)))
    assert made.frames[0].samples[(None, "gpu01"), "0"].holder is None
    assert drawn(made)[0] == "bob" + "■" * 57
