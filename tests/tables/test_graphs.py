import os
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model.gpu import Health
from gpuview.model.units import DAY, GIB, MIB, format_gpu_memory_pair, format_percent
from gpuview.text import plain_ascii
from gpuview.text.cells import cell, plain, width_of, without_middle
from gpuview.text.graphs import Series, graphs
from gpuview.text.palette import TONES
from gpuview.text.time_axis import time_axis
from gpuview.views.gpus.graphs import job_graphs, metrics
from gpuview.views.gpus.heat_map import LEGEND
from gpuview.views.view import RenderContext, Scope
from tests.support.states import NOW, gpu, state_of, trace


def graph(points, width=40, height=2):
    return list(map(plain, graphs([Series("Util", [points], 100, format_percent, "util")], width, height)))  # fmt: skip


def test_a_graph_has_a_scale_an_axis_and_a_gap_where_readings_are_missing():
    minutes = [*range(20), *range(40, 61)]
    title, top, bottom, axis = graph([(NOW + 60 * at, 100 if at < 30 else 0) for at in minutes])
    assert title.startswith("Util 0%") and top.startswith(" 100%┤") and "┬08:30" in axis
    assert [bottom.count(block) for block in "█╌▁"] == pytest.approx([11, 12, 11], abs=2)
    assert "█╌" in bottom and "╌▁" in bottom


def test_few_readings_are_drawn_wide_without_gaps():
    assert "█╌" not in graph([(NOW + 600 * at, 100) for at in range(7)])[2]


@given(st.lists(st.tuples(st.integers(0, 10**6), st.none() | st.integers(0, 200))), st.integers(1, 99))  # fmt: skip
def test_any_series_can_be_drawn(points, width):
    lines = graph(sorted(((NOW + at, value) for at, value in points), key=lambda p: p[0]), width)
    assert len(lines) == 4 and {len(line) for line in lines} == {max(width, 7)}


def test_each_metric_has_its_own_colour():
    tones = [each.tone for each in metrics([gpu(0)], is_held=True)]
    for look in zip(*(TONES[tone][:3] for tone in tones), strict=True):
        assert len(set(look)) == 4


def test_the_timelines_symbols_differ_in_ascii_and_in_printed_colour():
    symbols = [each for drawn, _ in LEGEND for each in drawn]
    assert len({text.translate(plain_ascii.SYMBOLS) for text, _ in symbols}) == len(symbols) == 11
    filled = [TONES[tone] for _, tone in symbols[:7]]
    assert len({look.printed for look in filled}) == 7


def test_one_bad_gpu_of_many_keeps_its_lane():
    gpus = [("n1", gpu(at, trace=trace(*[95] * 9))) for at in range(64)]
    gpus[50] = "n1", gpu(50, trace=trace(*[0] * 9))
    gpus[60] = "n1", gpus[60][1]._replace(health=Health(thermal_slowdown=True))
    text = list(map(plain, job_graphs(gpus, 0, RenderContext(state_of(), Scope(), 78, 22))))
    assert [line[:5] for line in text if "!!!" in line] == ["n1 50"]
    assert [line[:5] for line in text if "hot: throttled" in line] == ["n1 60"]
    assert text[-4].startswith("n1 0-49,51-59,61-63 ") and text[-4].endswith("95%")


def lane_names(*nodes):
    gpus = [
        (f"n{number}", gpu(at, trace=trace(*levels)))
        for number, node in enumerate(nodes, 1)
        for at, levels in enumerate(node)
    ]
    text = map(plain, job_graphs(gpus, 0, RenderContext(state_of(), Scope(), 78, 22)))
    return [re.split(" *[╌▁▂▃▅!]", line)[0] for line in text if re.match(r"n\S* \d|\d+ of|and ", line)]  # fmt: skip


BUSY = [95, 90] * 5


@pytest.mark.parametrize(
    ("nodes", "names"),
    [
        ([[BUSY, [88, 97] * 5]] * 2, ["n[1-2] 0-1"]),
        ([[BUSY, BUSY], [BUSY, [75] * 10]], ["3 of 4 GPUs", "n2 1"]),
        ([[BUSY, [*BUSY[:8], 30, 30], BUSY]], ["n1 0,2", "n1 1"]),
        ([[[8] * 10, [0] * 10]], ["n1 0", "n1 1"]),
        ([[BUSY, [None] * 10]], ["n1 0", "n1 1"]),
    ],
    ids=["all alike", "always slower", "slower of late", "one unused", "one unread"],
)
def test_lanes_that_are_alike_fold_and_the_odd_one_stays_apart(nodes, names):
    assert lane_names(*nodes) == names


def test_of_too_many_different_lanes_the_rest_are_counted():
    each_pauses_once = [[0 if step == at else 95 for step in range(20)] for at in range(20)]
    assert lane_names(each_pauses_once)[-1].startswith("and 4 more GPUs")


def test_the_axis_names_midnight_by_its_date_across_a_change_of_the_clocks(monkeypatch):
    monkeypatch.setitem(os.environ, "TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    try:
        start = time.mktime((2026, 10, 22, 12, 0, 0, 0, 0, -1))
        labels = [text for text, tone in time_axis(start, start + 6 * DAY, 70) if tone == "dim"]
    finally:
        monkeypatch.undo()
        time.tzset()
    assert labels[:5] == [f"Oct {day}" for day in range(23, 28)]


@pytest.mark.parametrize(
    ("used", "total", "text"),
    [
        (39.4 * GIB, 79.6 * GIB, "39.4/80G"),
        (412 * MIB, 80 * GIB, "412M/80G"),
        (0, 24 * GIB, "0/24G"),
        (140.2 * GIB, 140.4 * GIB, "140.2/140.4G"),
    ],
)
def test_gpu_memory_has_digits_enough_to_see_it_grow(used, total, text):
    assert format_gpu_memory_pair(used, total) == text


def test_a_name_is_cut_in_its_middle():
    assert plain(without_middle(cell("sweep-resnet50-lr0.003-seed7"), 15)) == "sweep-r…3-seed7"
    assert all(
        width_of(without_middle(cell("日本語" * 9), width)) <= width for width in range(3, 30)
    )
