"""A reading is put down to somebody only where it is surely theirs."""

import pytest

from gpuview.analysis.gpus.idle import count_gpus, idle_holders
from gpuview.model.gpu import GpuProcess, NodeReading
from gpuview.model.units import GIB
from gpuview.tables.export import records
from gpuview.tables.selection import Sort, select
from gpuview.text.cells import plain
from gpuview.views.catalogue import parse_filter
from gpuview.views.gpus.cluster import CLUSTER_GPUS_VIEW
from gpuview.views.gpus.node import NODE_VIEW
from gpuview.views.jobs.use import reading_lines
from gpuview.views.view import RenderContext, Scope
from tests.analysis.test_local import four
from tests.analysis.test_telemetry import QUIET, accused, cluster, remote, reported
from tests.support.commands import by
from tests.support.states import (
    NOW,
    gone_stale,
    gpu,
    job,
    jobs_of,
    on_node,
    process,
    state_of,
    trace,
)


def by_user(made, view=CLUSTER_GPUS_VIEW, wanted=""):
    groups = select(view.table, view.rows(made, Scope()), parse_filter(wanted), Sort(), "user")
    return by("user", records(groups.table, groups.rows))


def quiet_node(held, *pids):
    return on_node(four(gpu(0, *pids, util_pct=0, trace=QUIET)), [process(7, 1)], [held])


@pytest.mark.parametrize(("state", "blamed"), [("RUNNING", 1), ("SUSPENDED", 0), ("COMPLETING", 0)])
def test_only_a_running_job_can_be_idle(state, blamed):
    assert len(idle_holders(quiet_node(job(1, on=[0], state=state), 7).nodes.gpus, {})) == blamed


@pytest.mark.parametrize(("pids", "blamed"), [((), []), ((7,), [("1", 0.5)])])
def test_a_job_in_a_stale_queue_is_idle_only_while_its_process_is_seen(pids, blamed):
    made = quiet_node(job(1, on=[0]), *pids)
    assert accused(gone_stale(made, "slurm")) == blamed


def test_a_desktop_is_not_blamed_for_a_jobs_idle_gpu():
    uses = GpuProcess(7, "C"), GpuProcess(8, "G")
    card = gpu(0, util_pct=0, trace=QUIET, processes=uses)
    made = on_node(four(card), [process(7, 1), process(8, user="gdm")], [job(1, on=[0])])
    assert set(by_user(made, wanted="state:idle")) == {"bob"}


def test_jobs_that_share_a_card_share_its_idle_time():
    made = on_node(four(gpu(0, trace=QUIET)), [], [job(n, on=[0]) for n in (1, 2)])
    assert (
        accused(made) == [("1", 0.25), ("2", 0.25)]
        and count_gpus(idle_holders(made.nodes.gpus, {})) == 1
    )


@pytest.mark.parametrize(("held", "util"), [([0], None), ([0, 1, 2, 3], 25)])
def test_a_guessed_index_gives_no_utilisation_unless_the_job_has_the_whole_node(held, util):
    gpus = [remote(at, holders=None, minor=3 - at) for at in range(3)]
    gpus.append(remote(3, samples=trace(100), holders=None, minor=0, util_pct=100))
    made = cluster([job(1, on=held)], prometheus=reported(gpus))
    assert jobs_of(made)[0].usage.gpu_util_pct == util
    assert by_user(made)["bob"]["util_pct"] == util


def test_a_reading_from_before_the_job_is_not_shown_as_its():
    made = cluster([job(1, on=[0], start=NOW - 60)], gpudash=reported([remote(0)], 540, "gpudash"))
    assert (by_user(made)["bob"]["gpus"], by_user(made, wanted="user:bob util<5")) == (1, {})


def test_without_readings_idleness_is_unknown():
    bob = by_user(cluster([job(1, on=[0])]))["bob"]
    assert (bob["gpus"], bob["idle"], bob["idle_gpu_hours"]) == (1, None, None)


def test_a_slice_counts_without_its_card():
    part = gpu(0, 7, slice_index=0, uuid="MIG-0", mem_used_bytes=10 * GIB)
    made = on_node([gpu(0, slices=(part,), mem_used_bytes=20 * GIB)], [process(7)])
    bob = by_user(made, NODE_VIEW)["bob"]
    assert (bob["gpus"], bob["mem_used_bytes"]) == (1, 10 * GIB)


@pytest.mark.parametrize(
    "load", [{"util_pct": 98, "mem_used_bytes": GIB}, {"mem_used_bytes": 70 * GIB}]
)
def test_a_gpu_under_load_is_not_free_though_no_process_is_listed(load):
    (held,) = state_of(nvml=NodeReading((gpu(0, **load),))).local.gpus
    assert (held.state, held.findings[0].brief) == ("used", "unseen process")


@pytest.mark.parametrize(
    ("utils", "said"), [([98] * 30 + [0], False), ([98] * 27 + [0] * 4, "is unused, for 3m")]
)
def test_one_quiet_sample_does_not_make_a_gpu_unused(utils, said):
    made = cluster([job(1, on=[0])], prometheus=reported([remote(0, 1, trace(*utils))]))
    evidence = made.jobs.evidence_of(jobs_of(made)[0], made.collected)._replace(read_at=NOW)
    verdict = plain(reading_lines(evidence, RenderContext(made, Scope(), 80, 24))[0])
    assert said in verdict if said else "unused" not in verdict
