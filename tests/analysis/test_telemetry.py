from dataclasses import replace

import pytest

from gpuview.analysis import timeline
from gpuview.analysis.cluster import cluster_gpus
from gpuview.analysis.idle import idle_holders
from gpuview.analysis.jobs import with_gpu_use
from gpuview.model.gpu import NOBODY, OFFLINE, Gpu, Holder, NodeReading, Sample, Trace
from gpuview.model.job import Queue
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing
from gpuview.tables.catalogue import parse_filter
from gpuview.tables.layout import render
from gpuview.tables.table import Sort, select
from gpuview.tables.timeline import TIMELINE
from gpuview.text.cells import plain
from tests.support.worlds import NOW, job, node, trace, world

QUIET = trace(*[0] * 31)


def remote(index, raw_job=None, samples=QUIET, **fields):
    holders = (Holder(str(raw_job)),) if raw_job else ()
    return Gpu(index, minor=index, util_pct=0, holders=holders, trace=samples)._replace(**fields)


def reported(gpus, age=0, origin="prometheus"):
    padded = (*gpus, *map(remote, range(len(gpus), 4)))
    return Listing((NodeReport("gpu01", origin, NOW - age, NodeReading(padded)),))


def cluster(jobs, **reports):
    taken = {index for each in jobs for index in each.gpu_indices["gpu01"]}
    return world(slurm=Queue(tuple(jobs)), slurm_nodes=Listing((node(taken),)), **reports)


def accused(made):
    return [(holder.job_id, holder.gpu_hours) for holder in idle_holders(made)]


def test_idle_holders_are_ranked_by_idle_gpu_hours():
    jobs = [job(1, on=[0]), job(2, on=[1, 2])]
    assert accused(
        cluster(jobs, prometheus=reported([remote(0, 1), remote(1, 2), remote(2, 2)]))
    ) == [("2", 1), ("1", 0.5)]


@pytest.mark.parametrize(
    ("held", "report"),
    [
        (job(1, on=[0]), reported([remote(0, 1)], age=3600)),
        (job(1, on=[0], start=NOW - 120), reported([remote(0, 1)])),
        (job(1, on=[0]), reported([remote(0, 1, trace(*[None] * 31), util_pct=None)])),
        (job(1, on=[0]), reported([remote(0, 1, trace(0, 0, every=100))])),
        (job(1, on=[0]), reported([remote(0)])),
        (job(1, on=[0]), reported([remote(0, 99)])),
    ],
    ids=[
        "stale",
        "just started",
        "no reading",
        "too few samples",
        "said to be free",
        "said to be another's",
    ],
)
def test_nobody_is_accused_on_weak_evidence(held, report):
    assert accused(cluster([held], prometheus=report)) == []


def test_the_job_id_beats_the_index():
    gpus = [remote(0), remote(1, 2, trace(90), util_pct=90), remote(2), remote(3, 1)]
    made = cluster([job(1, on=[0]), job(2, on=[2])], prometheus=reported(gpus))
    assert [(g.reading.index, g.state, g.job_ids) for g in cluster_gpus(made) if g.job_ids] == [
        (3, "idle", ("1",)),
        (1, "used", ("2",)),
    ]


def test_the_freshest_reading_wins_and_one_from_before_the_job_is_not_its():
    jobs = [job(1, on=[0]), job(2, on=[1], start=NOW - 10)]
    made = cluster(
        jobs,
        prometheus=reported([remote(0, 1, util_pct=70), remote(1, util_pct=99)], age=30),
        gpudash=reported([remote(0, 1, util_pct=5)], age=400, origin="gpudash"),
    )
    assert [each.gpu_util_pct for each in with_gpu_use(made, jobs)] == [70, None]
    assert cluster_gpus(made)[0].report.origin == "prometheus"


def test_timeline_cells_tell_every_case_apart():
    cases = [
        (Holder("1", "ann"), 94),
        (NOBODY, 0),
        (None, None),
        (OFFLINE, None),
        (None, 40),
        (Holder("2"), 0),
    ]
    samples = Trace(
        tuple(
            Sample(NOW - 600 * (5 - at), util, holder=holder)
            for at, (holder, util) in enumerate(cases)
        )
    )
    made = cluster(
        [job(2, on=[0], start=NOW - 60)],
        gpudash=reported([remote(0, 2, samples)], origin="gpudash"),
    )
    line = plain(render(TIMELINE, TIMELINE.rows(made), 78)[1])
    assert line.split() == "gpu01 0 ann 94 free - offline ? 40 bob 0".split()
    kept = [
        len(select(TIMELINE, TIMELINE.rows(made), parse_filter(text), Sort(), None).rows)
        for text in ("user:ann", "job:1", "user:cy")
    ]
    assert kept == [4, 4, 0]


def test_without_a_history_source_it_fills_from_what_it_saw_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(timeline, "MAX_FRAMES", 50)
    made = cluster([job(1, "ann", on=[0])])
    for minute in range(3000):
        now = NOW + 60 * minute
        held = Queue((job(2, "bob", on=[0]),)) if minute >= 2970 else made.slurm.data
        made = replace(made, now=now, slurm=replace(made.slurm, data=held, taken_at=now))
        made = replace(made, seen=timeline.witnessed(made))
    assert len(made.seen) == 50 and made.seen[0].time == NOW
    users = [sample.holder.user for sample in timeline.lanes(made)[0].samples]
    assert users == sorted(users) and set(users) == {"ann", "bob"}
