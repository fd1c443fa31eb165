"""What a newcomer needs on a small screen: legends, whole reasons, scales and no repeats."""

import re

import pytest

from gpuview.model.job import JobRow, Queue
from gpuview.model.settings import Settings
from gpuview.reports.reading import read_once
from gpuview.tables.layout import render
from gpuview.text.cells import plain, width_of
from gpuview.views.history.view import USAGE_VIEW
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.nodes.cluster import CLUSTER_VIEW
from gpuview.views.nodes.columns import NODES, gpu_marks
from gpuview.views.tabs import tab_named
from gpuview.views.view import RenderContext, Scope
from tests.support.app import demo
from tests.support.states import job, node, nodes_of, state_of

REASON = "Xid 79: GPU 2 fell off the bus, ticket 4711"


def demo_view(view, width=78, colour=True):
    state = read_once(view, Scope(), demo(Settings(charset="unicode")))
    return view.rows(state, Scope()), RenderContext(state, Scope(), width, 22, colour)


def test_the_clusters_legend_explains_the_marks_of_the_row_under_the_cursor():
    uses, context = demo_view(CLUSTER_VIEW)
    for use in uses:
        marks = set(re.sub("[ ▁-█]", "", plain(gpu_marks(use, 0))))
        legend = CLUSTER_VIEW.preview(use, context)[-1]
        assert marks <= set(plain(legend).split()) and width_of(legend) <= 78


def test_the_cluster_names_what_it_counts_and_why_a_row_is_in_trouble():
    uses, context = demo_view(CLUSTER_VIEW)
    assert plain(CLUSTER_VIEW.summary(uses, context)).startswith("GPUs:  2 sick   8 hung")
    rows = {line[:5]: line.rstrip() for line in map(plain, render(NODES, uses, 78))}
    assert rows["gpu03"].endswith("job hung 41m") and rows["gpu11"].endswith("job idle 4h36m")


@pytest.mark.parametrize(
    ("taken", "width", "told"),
    [((), 78, f"drain: {REASON}"), ((0,), 78, "drain"), ((0,), 200, f"drain: {REASON}")],
)
def test_a_reason_is_whole_in_its_row_or_else_beneath_the_table(taken, width, told):
    drained = node(taken, state="drain", in_service=False, reason=REASON)
    state = state_of(slurm=Queue((job(1, on=taken),) * len(taken)), slurm_nodes=nodes_of(drained))
    (use,) = CLUSTER_VIEW.rows(state, Scope())
    assert plain(render(NODES, [use], width)[1]).rstrip().endswith(told)
    assert REASON in plain(CLUSTER_VIEW.preview(use, RenderContext(state, Scope(), width, 22))[0])


def test_no_state_is_cut_in_a_narrow_table():
    uses, _ = demo_view(CLUSTER_VIEW)
    drawn = {plain(NODES.fields["state"].cell(use, 11)) for use in uses}
    assert {"sick", "job hung", "job idle"} <= drawn and max(map(len, drawn)) <= 11


@pytest.mark.parametrize(("name", "has_a_field"), [("short", False), ("long" * 9, True)])
def test_a_jobs_grid_has_only_what_its_heading_does_not_tell_whole(name, has_a_field):
    running = job(1, on=[0], name=name, limit_s=9000)
    context = RenderContext(state_of(slurm=Queue((running,))), Scope(), 78, 22)
    text = "\n".join(map(plain, JOB_PAGE.lines(JobRow(running), context)))
    assert [text.count(told) for told in ("bob", "a100", "2h30m")] == [1, 1, 1]
    assert bool(re.search(f"Name +{name}", text)) == has_a_field


@pytest.mark.parametrize("colour", [True, False])
def test_the_usage_chart_has_a_scale_that_holds_its_tallest_bar(colour):
    runs, context = demo_view(USAGE_VIEW, colour=colour)
    lines = list(map(plain, USAGE_VIEW.above(runs, context)))
    scale = [int(found[1].replace(",", "")) for line in lines if (found := re.match(r" *([\d,]+)[┤└]", line))]  # fmt: skip
    assert len(scale) == 4 and scale == sorted(scale, reverse=True) and scale[-1] == 0
    assert lines[2].partition("┤")[2].strip() and max(map(len, lines)) <= 78
    assert ("░░" in lines[1]) != colour


def line_above_my_runs(width):
    view = tab_named("jobs").view("mine")
    rows, context = demo_view(view, width)
    return plain(view.printed.above(rows, context)[0])


def test_one_node_with_little_time_does_not_hide_the_longer_time_of_the_others():
    assert "23 h100 for 1h23m-2d · " in line_above_my_runs(120)


def test_a_narrow_screen_drops_the_times_before_a_type_of_gpu():
    assert line_above_my_runs(78) == "Free for you: 13 a100 · 23 h100 · 3 of no type · 28 v100"
