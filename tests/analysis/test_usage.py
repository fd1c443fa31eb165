"""Waste, capacity, waits and cost of a history."""

from datetime import datetime

import pytest

from gpuview import config
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.model.gpu_time import GpuTime, NodeTotals, Period
from gpuview.model.history import ClusterPast, ClusterSize, History, NodeEvent
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import JobRow, Span
from gpuview.model.measured_window import MeasuredWindow
from gpuview.model.settings import Settings
from gpuview.model.units import DAY, HOUR
from gpuview.reports.previous import period_before
from gpuview.tables.export import records
from gpuview.tables.selection import Sort, select, select_totals
from gpuview.text.cells import plain
from gpuview.views.catalogue import parse_filter
from gpuview.views.history.columns import HISTORY
from tests.analysis.test_history import ran
from tests.support.states import node, nodes_of, state_of

START = 1_798_416_000  # a Monday's midnight, 2026-12-28
WINDOW, EVERYBODY = Span(START, START + 10 * DAY), HistoryQuery()
NODES = nodes_of(node(), node(count=8, name="gpu02"))


def totals(runs, by, wanted="", periods=(), past=None, settings=None, hidden=None):
    """Kept rows and rows that come in parts must give the same."""
    made = state_of(
        settings,
        slurm_history=History(tuple(runs), window=WINDOW, hidden=hidden),
        slurm_nodes=NODES,
        prometheus_sums=(EVERYBODY, MeasuredWindow(tuple(periods))),
        slurm_events=(EVERYBODY, past or ClusterPast(())),
    )
    rows, capacity, terms = made.runs[EVERYBODY], made.capacity[EVERYBODY], parse_filter(wanted)
    whole, in_parts = (
        list(records(each.table, [*each.rows, each.table.footer(each.rows)]))
        for each in (
            select(HISTORY, rows, terms, Sort(), by, capacity),
            select_totals(HISTORY, [[row] for row in rows], terms, Sort(), by, lambda: capacity),
        )
    )
    assert [row | {"gpu_hours_by_type": 0} for row in in_parts] == [pytest.approx(row | {"gpu_hours_by_type": 0}) for row in whole]  # fmt: skip
    return {row[by.partition(",")[0]]: row for row in whole}


def waste(row):
    return tuple(row[f"{name}_gpu_hours"] for name in ("measured", "wasted", "idle"))


def test_only_measured_time_is_waste_and_a_peak_is_no_measure():
    runs = [
        ran(1, START, START + 10 * HOUR, user="whole", gpu_util_pct=24),
        ran(2, START, START + 10 * HOUR, user="part", gpu_util_pct=24, gpu_coverage_pct=50),
        ran(5, START, START + 10 * HOUR, user="enough", gpu_util_pct=25),
        ran(3, START, START + 10 * HOUR, user="peak", gpu_util_peak_pct=10),
        ran(4, START - 9 * HOUR, START + HOUR, user="cut", gpu_util_pct=0),
    ]
    found = totals(runs, "user")
    assert {user: waste(row) for user, row in found.items()} == {
        "whole": (20, 20, None), "part": (10, 10, None), "peak": (None, None, None),
        "cut": (2, 2, 2), "enough": (20, 0, None), "total": (52, 32, 2),
    }  # fmt: skip
    assert found["total"]["gpu_coverage_pct"] == pytest.approx(100 * 52 / 82)
    assert totals(runs, "user", settings=Settings(low_use_below_pct=10))["total"]["wasted_gpu_hours"] == 2  # fmt: skip


@pytest.mark.parametrize(
    ("on", "hours", "own_pct", "expected"),
    [
        ("gpu01", 20, None, (20, 15, 10)),
        ("gpu01", 40, None, (20, 15, 10)),
        ("gpu01", 19, 100, (19, 14.25, 9.5)),
        ("gpu01", 2, 100, (20, 0, None)),
        ("elsewhere", 20, None, (None, None, None)),
    ],
    ids=[
        "whole",
        "scraped twice",
        "nearly as much as jobstats",
        "far less",
        "another cluster's id",
    ],
)
def test_sums_from_prometheus(on, hours, own_pct, expected):
    summed = GpuTime(hours * HOUR, hours * HOUR / 4, hours * HOUR / 2, hours * HOUR / 4)
    period = Period(START, START + DAY, 600, {"1": [([on], summed)]}, {})
    run = ran(1, START, START + 10 * HOUR, gpu_util_pct=own_pct)
    assert waste(totals([run], "user", periods=[period])["bob"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("means", "kind", "idle", "low_use"),
    [((0.5, 0), "idle", 20, 0), ((40, 0), "unused-gpus", 10, 0), ((8, 0), "unused-gpus", 10, 10)],
)
def test_gpus_that_the_verdict_calls_unused_are_idle_in_the_waste(means, kind, idle, low_use):
    each = tuple(("gpu01", str(at), pct) for at, pct in enumerate(means))
    run = ran(1, START, START + 10 * HOUR, gpu_util_pct=sum(means) / 2).with_usage(gpu_utils=each)
    row = totals([run], "user")["bob"]
    assert findings_of(JobRow(run))[0].kind == kind
    assert (row["idle_gpu_hours"], row["low_use_gpu_hours"]) == (idle, low_use)


def test_the_blips_of_an_idle_run_are_no_low_use():
    summed = GpuTime(20 * HOUR, 0.1 * HOUR, low_use_s=20 * HOUR)
    period = Period(START, START + DAY, 600, {"1": [(["gpu01"], summed)]}, {})
    row = totals([ran(1, START, START + 10 * HOUR)], "user", periods=[period])["bob"]
    assert (row["idle_gpu_hours"], row["low_use_gpu_hours"]) == (20, 0)


def test_readings_that_name_no_job_measure_only_whole_nodes_and_whole_steps():
    running = [4 * HOUR * step for step in range(25)]
    period = Period(
        START, START + DAY, HOUR, {}, {"gpu01": NodeTotals(running, [0] * 25, running, [0] * 25)}
    )
    runs = [
        ran(1, START + HOUR / 2, START + 3.5 * HOUR, user="all", gpus=4),
        ran(2, START + 5 * HOUR, START + 9 * HOUR, user="half"),
    ]
    found = totals(runs, "user", periods=[period])
    assert (waste(found["all"]), waste(found["half"])) == ((8, 8, 8), (None, None, None))


def test_a_run_too_short_to_be_idle_is_in_low_use_and_hangs_are_unknown_without_power():
    period = Period(START, START + DAY, 600, {"1": [(["gpu01"], GpuTime(360, 0, 360))]}, {})
    row = totals([ran(1, START, START + 180)], "user", periods=[period])["bob"]
    assert [row[f"{part}_gpu_hours"] for part in ("idle", "low_use", "hung")] == [0, 0.1, None]


@pytest.mark.parametrize(
    ("window", "start"),
    [
        (("2026-03-01", "2026-04-01"), "2026-02-01"),
        (("2026-01-01", "2026-04-01"), "2025-10-01"),
        (("2026-03-02", "2026-03-09"), "2026-02-23"),
        (("2026-03-01", "2026-03-01T06:00"), "2026-02-28T18:00"),
    ],
)
def test_the_period_before(window, start):
    start, first, last = (datetime.fromisoformat(each).timestamp() for each in (start, *window))
    assert period_before(Span(first, last)) == Span(start, first)


@pytest.mark.parametrize(("gpus", "expected"), [(12, (4, 8)), (10, (4, 6)), (3, (1.5, 1.5))])
def test_gpus_are_shared_evenly_but_no_node_gets_more_than_it_has(gpus, expected):
    run = ran(1, START, START + HOUR, nodes=("gpu01", "gpu02"), gpus=gpus, gpus_by_type={"a100": gpus}, eligible=START - 60)  # fmt: skip
    found = totals([run, ran(2, START, START, eligible=START - 600)], "node")
    assert (found["gpu01"]["gpu_hours"], found["gpu02"]["gpu_hours"]) == pytest.approx(expected)
    assert (found["total"]["jobs"], found["total"]["wait_median_s"]) == (2, 330)


def test_the_rows_without_a_type_say_why():
    runs = [
        ran(1, START, START + HOUR, gpus=0, gpus_by_type={}),
        ran(2, START, START + HOUR, gpus_by_type={"unknown": 2}, nodes=("old",)),
    ]
    made = state_of(slurm_history=History(tuple(runs), window=WINDOW), slurm_nodes=NODES)
    found = select(HISTORY, made.runs[EVERYBODY], parse_filter(""), Sort(), "type")
    names = [plain(found.table.columns[0].cell(row, 24)) for row in found.rows]
    assert names == ["(type not recorded)", "(no GPU)"]


def test_weeks_and_months_add_up_and_a_wait_counts_where_the_run_started():
    run = ran(1, START + 3 * DAY, START + 8 * DAY, eligible=START + 3 * DAY - 90)
    for by, expected in [
        ("week", {"2026-12-28": (192, 90), "2027-01-04": (48, None)}),
        ("month", {"2026-12": (48, 90), "2027-01": (192, None)}),
    ]:
        found = {name: (row["gpu_hours"], row["wait_median_s"]) for name, row in totals([run], by).items()}  # fmt: skip
        assert found == expected | {"total": (240, 90)}


def capacity(row):
    return row["capacity_gpu_hours"], row["down_gpu_hours"], row["occupancy_pct"]


FULL = ran(1, START, START + 10 * DAY)


def test_capacity_and_down_time_also_of_a_node_that_ran_nothing():
    events = (
        NodeEvent("gpu02", START - DAY, "drain", "", START + DAY),
        NodeEvent("gpu02", START, "down", "", START + 2 * DAY),
        NodeEvent("gpu01", START, "idle~", "", START + DAY),
    )
    found = totals([FULL], "node", past=ClusterPast(events))
    assert (capacity(found["gpu01"]), capacity(found["gpu02"])) == ((960, 0, 50), (1920, 384, 0))


def test_capacity_follows_the_clusters_size_and_begins_with_the_cluster():
    sizes = ClusterSize(START + DAY, START + 6 * DAY, 4, {"a100": 4}), ClusterSize(START + 6 * DAY, START + 99 * DAY, 12, {"a100": 12})  # fmt: skip
    found = totals([FULL], "type", past=ClusterPast((), sizes))
    assert found["a100"]["capacity_gpu_hours"] == 24 * (5 * 4 + 4 * 12)


@pytest.mark.parametrize("by_type", [{"a100": 4}, {}], ids=["types are tracked", "they are not"])
def test_capacity_is_unknown_where_accounting_does_not_say_which_gpus_were_added(by_type):
    past = ClusterPast((), (ClusterSize(START, START + 6 * DAY, 4, by_type),))
    by_node = totals([FULL], "node", past=past)
    assert capacity(by_node["gpu01"]) == (None, 0, None)
    assert by_node["total"]["capacity_gpu_hours"] == 24 * (6 * 4 + 4 * 12)
    of_type = totals([FULL], "type", past=past)["a100"]["capacity_gpu_hours"]
    assert of_type == (24 * (6 * 4 + 4 * 12) if by_type else None)


def test_no_occupancy_rests_on_a_part_of_the_runs():
    assert capacity(totals([FULL], "type", past=ClusterPast())["a100"]) == (2880, None, pytest.approx(100 / 6))  # fmt: skip
    for found in (
        totals([FULL], "type", "state:completed"),
        totals([FULL], "type", hidden="private"),
    ):
        assert {capacity(row) for row in found.values()} == {(None, None, None)}
    assert capacity(totals([FULL], "user")["bob"]) == (None, None, None)


def test_cost_is_unknown_where_a_type_has_no_rate():
    runs = [FULL, ran(2, START, START + HOUR, user="al", gpus_by_type={"t4": 2}, nodes=("old",))]
    found = totals(runs, "user", settings=Settings(gpu_rates=(("a100", 1.5),)))
    assert {user: row["cost"] for user, row in found.items()} == {
        "bob": 720,
        "al": None,
        "total": None,
    }
    assert totals(runs, "user")["bob"]["cost"] is None


@pytest.mark.parametrize(
    ("line", "said"),
    [("a100 = '1,20'", "must be a number"), ("a100 = -1", "must be a number"), ("a100 = nan", "must be a number"), ("1g.10gb = 1", "needs quotes")],
)  # fmt: skip
def test_a_wrong_rate_is_named(user_config, line, said):
    user_config.write_text(f"[gpu_rates]\n{line}")
    with pytest.raises(config.ConfigError, match=said):
        config.load(None, {})
