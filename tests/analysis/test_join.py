"""What the join does again, and what it leaves as it is."""

import operator
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from gpuview.analysis.join import _Steps, join
from gpuview.analysis.verdicts.judge import verdict_of
from gpuview.model.gpu import NodeReading
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Queue, Span
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.reports.output import Output
from gpuview.reports.printing import print_report
from gpuview.views.nodes.free import FREE_VIEW
from gpuview.views.view import Scope
from tests.analysis.test_local import four
from tests.analysis.test_telemetry import remote
from tests.support.app import demo
from tests.support.states import (
    NOW,
    gone_stale,
    gpu,
    job,
    jobs_of,
    node,
    nodes_of,
    snapshot_of,
    state_of,
    updated,
)


def two_nodes():
    """gpuview runs on gpu01, and Prometheus measures gpu02."""
    far = job(2, on=[0], nodes=("gpu02",), gpu_indices={"gpu02": (0,)})
    readings = NodeReading((remote(0, 2, util_pct=70), *map(remote, (1, 2, 3))))
    return state_of(
        nvml=NodeReading(tuple(four(gpu(0, 7, util_pct=10)))),
        slurm=Queue((job(1, on=[0]), far, job(3))),
        slurm_nodes=nodes_of(node({0}), node({0}, name="gpu02", hostname="gpu02")),
        prometheus=Listing((NodeReport("gpu02", "prometheus", NOW, readings),)),
        slurm_history=History((job(9),), window=Span(1, NOW)),
    )


def steps_run(before, after):
    names = {
        getattr(key, "name", key)
        for key in after.steps
        if after.steps[key] is not before.steps.get(key)
    }
    return names - {"frames"}


def utilisation(made):
    return [each.usage.gpu_util_pct for each in jobs_of(made)]


def test_a_tick_of_the_clock_redoes_nothing():
    before = two_nodes()
    assert steps_run(before, updated(before, NOW + 1)) == set()


def test_a_tick_of_this_nodes_gpus_redoes_only_this_nodes_rows():
    before = two_nodes()
    after = updated(before, nvml=NodeReading(tuple(four(gpu(0, 7, util_pct=90)))))
    assert steps_run(before, after) == {"local", "local CPUs", "xids", "nodes", "jobs"}
    assert (utilisation(before), utilisation(after)) == ([10, 70, None], [90, 70, None])
    kept_nodes = list(map(operator.is_, before.nodes.rows, after.nodes.rows))
    kept_jobs = list(map(operator.is_, before.jobs.rows["slurm"], after.jobs.rows["slurm"]))
    assert (kept_nodes, kept_jobs) == ([False, True], [False, True, True])


def test_a_poll_of_the_nodes_does_not_go_through_the_queue_again():
    before = two_nodes()
    after = updated(
        before, slurm_nodes=nodes_of(node({0, 1}), node(name="gpu02", hostname="gpu02"))
    )
    assert steps_run(before, after) & {"allocations", "queues", "waiting"} == {"allocations"}


def test_a_poll_of_the_scheduler_leaves_the_history_and_a_new_error_message_leaves_all():
    before = two_nodes()
    after = updated(
        before, slurm_nodes=nodes_of(node({0, 1}), node(name="gpu02", hostname="gpu02"))
    )
    assert "schedule" in steps_run(before, after) and HistoryQuery() not in steps_run(before, after)
    stale = gone_stale(after, "slurm")
    later = updated(stale, slurm=replace(snapshot_of(stale, "slurm"), error="no answer for 21s"))
    assert steps_run(stale, later) == set()


def test_a_reading_that_expires_leaves_its_rows():
    after = updated(two_nodes(), NOW + 200)
    assert utilisation(after) == [None, 70, None]
    assert [use.gpus[0].reading.util_pct for use in updated(after, NOW + 400).nodes.rows] == [
        None,
        None,
    ]


changes = st.one_of(
    st.integers(0, 100).map(
        lambda util: {"nvml": NodeReading(tuple(four(gpu(0, 7, util_pct=util))))}
    ),
    st.sampled_from(
        [
            {"nvml": Snapshot("failed")},
            {"prometheus": Snapshot("failed")},
            {"slurm": Queue((job(4, on=[0]),))},
        ]
    ),
    st.sampled_from([0, 200, 400]).map(lambda later: {"now": NOW + later}),
)


@given(st.lists(changes, max_size=6))
def test_after_any_changes_the_rows_are_those_of_a_join_from_scratch(steps):
    def figures(made):
        gpus = [
            (each.node, each.state, each.job_ids, each.reading.util_pct) for each in made.nodes.gpus
        ]
        return gpus, [(row.job, verdict_of(row)) for row in made.jobs.rows["slurm"]]

    made = two_nodes()
    for change in steps:
        made = updated(made, **change)
    assert figures(made) == figures(join(state_of(), made.snapshots, made.now))


def test_a_report_fails_on_a_bug_in_the_join(monkeypatch, capsys):
    monkeypatch.setattr("gpuview.analysis.placement.availability.vacancies", lambda *_: [][0])
    assert print_report([FREE_VIEW], Scope(), Output(), demo()) == 1
    printed = capsys.readouterr()
    assert not printed.out and "a bug in gpuview: IndexError" in printed.err


def test_an_equal_copy_of_an_input_is_compared_only_once():
    compared = []

    class Large:
        def __eq__(self, other):
            compared.append(other)
            return True

    first, copy, done = Large(), Large(), {}
    for given_input in (first, copy, copy, copy):
        steps = _Steps(done)
        assert steps.run("step", None, id, given_input) == id(first)
        done = steps.done
    assert len(compared) == 1
