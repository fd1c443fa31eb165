import pytest

from gpuview.model.gpu import GpuProcess, NodeReading
from gpuview.model.process import HostReading, JobRef
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.units import MIB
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
    updated,
)

QUIET = trace(*[0] * 31)


def summary(of):
    return [
        " ".join(
            [
                str(g.state),
                *(j + "?" * g.inferred for j in g.job_ids),
                *(a.brief for a in g.findings),
            ]
        )
        for g in of.local.gpus
    ]


def four(*first):
    return [*first, *map(gpu, range(len(first), 4))]


def test_a_gpu_is_tied_to_its_job_by_process_or_by_index():
    jobs = [job(17, on=[0, 1], id="16_0")]
    made = on_node(four(gpu(0, 100)), [process(100, 17)], jobs)
    assert summary(made) == ["used 16_0", "used 16_0 no process", "free", "free"]
    assert made.local.gpu_processes[0].job_id == "16_0" and made.local.gpus[0].node == "gpu01"


def test_processes_where_the_scheduler_did_not_put_them():
    processes = [process(100, 2), process(101), process(102, started=NOW + 5)]
    made = on_node(
        four(gpu(0, 100), gpu(1), gpu(2, 101), gpu(3, 102)),
        processes,
        [job(1, on=[0]), job(2, on=[1])],
    )
    assert summary(made) == [
        "used 1 2 foreign process",
        "used 2 no process",
        "used outside any job",
        "used",
    ]


def test_a_process_is_not_accused_where_its_job_could_not_be_read():
    made = on_node(four(gpu(0, 100), gpu(1, 101)), jobs=[job(1, on=[0])])
    host = HostReading({pid: process(pid) for pid in (100, 101)}, names_every_job=False)
    assert summary(updated(made, processes=host))[:2] == ["used 1", "used"]


def test_a_private_job_is_neither_free_nor_accused():
    made = on_node(four(gpu(0, 100)), [process(100, 9)], taken={0, 1})
    assert summary(made) == ["used 9", "used no process", "free", "free"]


def test_no_allocation_alert_rests_on_a_stale_scheduler():
    made = on_node(four(gpu(0, 100)), [process(100)], [job(1, on=[1])])
    assert summary(gone_stale(made, "slurm"))[:2] == [
        "used",
        "used 1",
    ]


def test_where_index_and_minor_disagree_the_tie_is_inferred_and_accuses_nobody():
    gpus = four(gpu(0, minor=1, trace=QUIET), gpu(1, 100, minor=0))
    made = on_node(gpus, [process(100)], [job(1, on=[0]), job(2, on=[2])])
    assert summary(made) == ["used 1?", "used", "used 2 no process", "free"]


def test_a_process_shows_which_order_slurm_counts_in():
    gpus = [gpu(0, minor=2), gpu(1, minor=3), gpu(2, 100, minor=0), gpu(3, minor=1)]
    made = on_node(gpus, [process(100, 1)], [job(1, on=[0]), job(2, on=[1])])
    assert summary(made) == ["free", "free", "used 1", "used 2?"]


def test_a_job_that_holds_the_same_gpus_in_either_order_is_measured_without_a_process():
    gpus = [gpu(0, minor=1), gpu(1, minor=0), gpu(2, minor=3), gpu(3, minor=2)]
    made = on_node(gpus, [], [job(1, on=[0, 1]), job(2, on=[2])])
    assert [row.job.usage.gpu_util_pct for row in made.jobs.rows["slurm"]] == [0, None]


def test_inside_a_jobs_cgroup_the_renumbered_gpus_are_that_jobs():
    jobs = [job(1, on=[0, 1]), job(2, on=[2, 3])]
    made = on_node([gpu(0, minor=2), gpu(1, minor=3)], [], jobs, own_job=JobRef("slurm", "2"))
    assert summary(made) == ["used 2 no process"] * 2


@pytest.mark.parametrize(
    ("samples", "start", "idle_s"),
    [
        (QUIET, NOW - 7200, 1800),
        (QUIET, NOW - 900, 900),
        (QUIET, NOW - 300, None),
        (trace(*[0] * 25, 80, 0, 0, 0), NOW - 7200, None),
        (trace(*[None] * 31), NOW - 7200, None),
    ],
)
def test_idle_time_is_measured_time_within_the_jobs_own_run(samples, start, idle_s):
    made = on_node(
        four(gpu(0, 100, trace=samples)), [process(100, 1)], [job(1, on=[0], start=start)]
    )
    held = made.local.gpus[0]
    assert (held.idle_s, held.state) == (idle_s, "idle" if idle_s else "used")


@pytest.mark.parametrize(("load", "state"), [({}, "free"), ({"mem_used_bytes": 2**34}, "used")])
def test_a_desktop_that_only_draws_is_never_idle_and_leaves_its_gpu_free(load, state):
    card = gpu(0, trace=QUIET, processes=(GpuProcess(100, "G", 2**22),), **load)
    assert summary(on_node(four(card), [process(100)]))[0] == state
    assert summary(state_of(nvml=NodeReading((card,)))) == [state]


@pytest.mark.parametrize(
    ("fields", "state"), [({"in_service": False}, "down"), ({"reserved": True}, "reserved")]
)
def test_an_unused_gpu_is_not_free_on_a_closed_node(fields, state):
    assert summary(on_node(four(), **fields)) == [state] * 4


def test_free_is_never_a_guess():
    reading = NodeReading((gpu(0), gpu(1, processes=None, util_pct=0, mem_used_bytes=0)))
    assert summary(state_of(nvml=reading)) == ["free", "None"]
    assert summary(state_of(nvml=reading, slurm_nodes=Snapshot("failed"))) == ["None", "None"]
    assert (
        summary(on_node(four(gpu(0, 100)), taken={0, 1}, indexed=False)) == ["used"] + ["None"] * 3
    )


def test_a_jobs_use_is_the_mean_over_its_measured_gpus():
    jobs = [job(1, on=[0, 1, 2]), job(2, on=[])]
    made = on_node(
        four(gpu(0, 7, util_pct=90), gpu(1, 8, util_pct=0), gpu(2, 9, util_pct=None)), [], jobs
    )
    busy, cpu_only = (each.usage for each in jobs_of(made))
    assert (busy.gpu_util_pct, busy.gpus_measured, busy.gpu_mem_pct) == (45, 2, 25)
    assert cpu_only.gpu_util_pct is cpu_only.gpu_mem_pct is None


@pytest.mark.parametrize(
    "fields",
    [
        {"mem_used_bytes": 614 * MIB, "processes": None},
        {"util_pct": 100, "mem_used_bytes": 0},
        {"name": "NVIDIA GH200 480GB", "mem_used_bytes": 3000 * MIB},
    ],
    ids=["the driver's reserve", "ECC scrubbing", "pages kept by the kernel"],
)
def test_an_empty_gpu_is_not_called_used(fields):
    report = NodeReport("n", "x", NOW, NodeReading((gpu(0, **fields),)))
    (held,) = state_of(prometheus=Listing((report,))).nodes.gpus
    assert (held.state, held.findings) == ("free", ())
