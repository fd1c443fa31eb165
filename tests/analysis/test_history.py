import time
from datetime import datetime

import pytest

from gpuview import config
from gpuview.analysis.placement.capacity import request_options
from gpuview.analysis.verdicts.rules.ending import ending
from gpuview.model.dates import midnight, parse_window
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Queue, Span
from gpuview.model.units import DAY, GIB, HOUR
from gpuview.tables.export import records
from gpuview.tables.selection import Sort, select
from gpuview.views.catalogue import parse_filter
from gpuview.views.history.columns import HISTORY
from gpuview.views.nodes.free import free_by_type
from gpuview.views.view import Scope
from tests.support.states import NOW, job, jobs_of, lab_state, ok, state_of, updated


def ran(number, start, end, **fields):
    defaults = {
        "state": "COMPLETED",
        "start": start,
        "end": end,
        "elapsed_s": end - start,
        "cpus": 8,
        "account": "nlp",
    }
    return job(number, on=[0, 1], gpu_indices={}, **defaults | fields)


def runs(made):
    return made.runs[HistoryQuery()]


def totals(listed, start, end, by):
    made = state_of(slurm_history=History(tuple(listed), window=Span(start, end)))
    chosen = select(HISTORY, runs(made), parse_filter(""), Sort(), by)
    return {row[by]: row for row in records(chosen.table, chosen.rows)}


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    midnight.cache_clear()
    yield
    monkeypatch.undo()
    time.tzset()
    midnight.cache_clear()


def test_adjacent_months_add_up_across_a_clock_change(berlin):
    march, april, may = (datetime(2026, month, 1).timestamp() for month in (3, 4, 5))
    long = [ran(1, april - 4 * DAY, april + 10 * HOUR, energy_j=106e6)]
    parts = [
        totals(long, *window, "account")["nlp"]
        for window in ((march, april), (april, may), (march, may))
    ]
    assert [part["gpu_hours"] for part in parts] == [192, 20, 212]
    assert [round(part["energy_j"]) for part in parts] == [96e6, 10e6, 106e6]
    days = totals(long, march, may, "day")
    assert (days["2026-03-29"]["gpu_hours"], sum(day["gpu_hours"] for day in days.values())) == (
        46,
        212,
    )
    assert (
        parse_window("last month", april + DAY)
        == (march, april)
        == parse_window("2026-03-01..2026-03-31", may)
    )


def test_totals_by_type_split_a_mixed_job_and_count_a_requeued_one_once():
    listed = [
        ran(1, NOW - HOUR, NOW, gpus=3, gpus_by_type={"h100": 1, "v100": 2}, cpus=6),
        ran(2, NOW - 3 * HOUR, NOW - 2 * HOUR, state="REQUEUED"),
        ran(2, NOW - HOUR, NOW, state="TIMEOUT", elapsed_s=HOUR / 2),  # suspended half the time
    ]
    found = totals(listed, NOW - DAY, NOW, "type")
    figures = {
        kind: [round(row[key], 6) for key in ("jobs", "gpu_hours", "cpu_hours", "failed_gpu_hours")]
        for kind, row in found.items()
    }
    assert figures == {"a100": [1, 3, 12, 1], "v100": [1, 2, 4, 0], "h100": [1, 1, 2, 0]}


def test_untracked_gpus_total_to_unknown():
    assert (
        totals([ran(1, NOW - HOUR, NOW, gpus=None, gpus_by_type={})], 1, NOW, "user")["bob"][
            "gpu_hours"
        ]
        is None
    )


def test_a_type_comes_from_the_nodes_only_where_they_leave_no_doubt():
    listed = [
        ran(n, 1, 2, gpus_by_type={"unknown": 2}, nodes=on)
        for n, on in enumerate([("gpu03",), ("gpu06",), ("gone",)])
    ]
    made = updated(lab_state(), slurm_history=ok(History(tuple(listed), window=Span(1, NOW))))
    assert [dict(run.job.gpus_by_type) for run in runs(made)] == [
        {"v100": 2},
        {"unknown": 2},
        {"unknown": 2},
    ]


def test_the_sites_labels_hold_on_every_tab(user_config):
    user_config.write_text(
        '[[gpu_labels]]\nlabel = "V100 32GB"\ntype = "v100"\nfeature = "32gb"\n'
        '[[gpu_labels]]\nlabel = "V100 16GB"\ntype = "v100"\nnodes = "gpu[05-06],old1"\n'
        '[[gpu_labels]]\nlabel = "small"\npartition = "debug"\n'
    )
    past = History((ran(1, 1, 2, gpus_by_type={"v100": 2}, nodes=("old1",)),), window=Span(1, NOW))
    made = updated(lab_state(settings=config.load(None, {})), slurm_history=ok(past))
    assert {t.type: t.total for t in free_by_type(made, Scope(parse_filter("")))} == {
        "V100 32GB": 8,
        "V100 16GB": 6,
        "small": 4,
        "a100": 6,
        "h100": 8,
    }
    assert next(j for j in jobs_of(made) if j.id == "15").gpus_by_type == {
        "a100": 1,
        "V100 16GB": 1,
    }
    assert runs(made)[0].job.gpus_by_type == {"V100 16GB": 2}
    use = next(use for use in made.nodes.rows if use.node.name == "gpu03")
    assert request_options(use).endswith("--gres=gpu:v100:1 --nodelist=gpu03")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"state": "FAILED", "exit_code": 3}, "exit code 3 after 1h."), ({"state": "FAILED", "exit_code": 137}, "SIGKILL"),
        ({"state": "FAILED", "signal": 11}, "SIGSEGV"), ({"state": "TIMEOUT", "limit_s": HOUR}, "time limit of 1h"),
        ({"state": "CANCELLED", "ended_by": "root"}, "cancelled by root"), ({"state": "NODE_FAIL"}, "nodes failed"),
        ({"state": "OUT_OF_MEMORY", "mem_bytes": GIB}, "It had 1G"), ({"state": "PREEMPTED"}, "preempted"),
    ],
)  # fmt: skip
def test_endings_in_plain_words(fields, words):
    assert words in ending(ran(1, NOW - HOUR, NOW, **fields))


@pytest.mark.parametrize(("scheduler", "title"), [("slurm", "Slurm"), ("sge", "Grid Engine")])
def test_a_failures_reason_is_credited_to_the_jobs_own_scheduler(scheduler, title):
    run = ran(1, 1, 9, state="FAILED", exit_code=1, reason="why", scheduler=scheduler)
    assert ending(run).endswith(f". {title} says: why.")


def test_a_step_that_ran_out_of_memory_is_named():
    run = ran(1, 1, 9, state="FAILED", exit_code=1, oom_steps=("1.0",))
    assert "Step 1.0 ran out" in ending(run)


def test_a_job_that_ended_and_was_requeued_keeps_its_new_run():
    failed = ran(1, NOW - 3 * HOUR, NOW - 2 * HOUR, user="alice", state="FAILED")
    first = failed._replace(state="RUNNING", end=None)
    again = first._replace(submit=NOW - HOUR, start=NOW - HOUR)
    made = updated(state_of(slurm_mine=Queue((first,))), slurm_mine=Queue((), ended=(failed,)))
    assert made.news.ended == (failed,)

    def states(*accounted):
        history = History(accounted, window=Span(NOW - DAY, NOW))
        return sorted(row.job.state for row in runs(updated(made, slurm_history=history)))

    assert states(first) == states(first._replace(state="PENDING", start=None)) == ["FAILED"]
    assert states(failed, again) == ["FAILED", "RUNNING"]
    assert states(failed, again._replace(state="PENDING", start=None)) == ["FAILED", "PENDING"]
