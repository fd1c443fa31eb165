import re

import pytest

from gpuview.analysis.gpus import frames
from gpuview.analysis.gpus.idle import idle_holders
from gpuview.model.gpu import NOBODY, OFFLINE, Gpu, Holder, NodeReading, Sample, Trace
from gpuview.model.job import Queue, Share
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.units import DAY, HOUR
from gpuview.schedulers.grid_engine.hosts import Grid, Host
from gpuview.tables.layout import render
from gpuview.tables.selection import Sort, select
from gpuview.text.cells import plain
from gpuview.views.catalogue import parse_filter
from gpuview.views.gpus.timeline import TIMELINE_VIEW
from gpuview.views.gpus.timeline_columns import TIMELINE
from gpuview.views.view import Scope
from tests.support.states import (
    NOW,
    gpu,
    job,
    jobs_of,
    node,
    nodes_of,
    snapshot_of,
    state_of,
    trace,
    updated,
)

QUIET = trace(*[0] * 31)


def remote(index, raw_job=None, samples=QUIET, **fields):
    holders = (Holder(str(raw_job)),) if raw_job else ()
    return Gpu(index, minor=index, util_pct=0, holders=holders, trace=samples)._replace(**fields)


def reported(gpus, age=0, origin="prometheus"):
    padded = (*gpus, *map(remote, range(len(gpus), 4)))
    return Listing(
        (
            NodeReport(
                "gpu01",
                origin,
                NOW - age,
                NodeReading(padded),
                max_age_s=1500 if origin == "gpudash" else 300,
            ),
        )
    )


def cluster(jobs, **reports):
    taken = {index for each in jobs for index in each.gpu_indices["gpu01"]}
    return state_of(slurm=Queue(tuple(jobs)), slurm_nodes=nodes_of(node(taken)), **reports)


def lanes_of(made):
    return TIMELINE_VIEW.rows(made, Scope())


def accused(made):
    return [(holder.job_id, holder.gpu_hours) for holder in idle_holders(made.nodes.gpus, {})]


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
    assert [(g.reading.index, g.state, g.job_ids) for g in made.nodes.gpus if g.job_ids] == [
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
    assert [each.usage.gpu_util_pct for each in jobs_of(made)] == [70, None]
    assert made.nodes.gpus[0].report.origin == "prometheus"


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
    line = plain(render(TIMELINE, lanes_of(made), 78)[1])
    assert re.fullmatch(r"gpu01 +0 +ann▅+·+╌+x+\?▂+b… +0% *", line)
    kept = [
        len(select(TIMELINE, lanes_of(made), parse_filter(text), Sort(), None).rows)
        for text in ("user:ann", "job:1", "user:cy")
    ]
    assert kept == [4, 4, 0]


def test_without_a_history_source_it_fills_from_what_it_saw_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAMES", 50)
    made = cluster([job(1, "ann", on=[0])])
    for minute in range(3000):
        now = NOW + 60 * minute
        held = (
            Queue((job(2, "bob", on=[0]),)) if minute >= 2970 else snapshot_of(made, "slurm").data
        )
        made = updated(made, now, slurm=Snapshot("ok", held, now))
    assert len(made.frames) == 50 and made.frames[0].time == NOW
    users = [sample.holder.user for sample in lanes_of(made)[0].samples]
    assert users == sorted(users) and set(users) == {"ann", "bob"}


def test_a_job_12_of_another_scheduler_is_not_blamed_in_the_timeline():
    samples = Trace((Sample(NOW - 600, 80, holder=Holder("12")),))
    gpu = remote(0, 12, samples)
    theirs = job(
        12,
        "carol",
        on=[0],
        scheduler="sge",
        nodes=("bio01",),
        gpu_indices={},
        shares=(Share("bio01", "all.q", 1, 1),),
    )
    made = updated(
        cluster([job(12, "bob", on=[0])]),
        sge=Grid((theirs,), hosts=(Host("bio01", "ok", gpus_total=1),)),
        prometheus=Listing(
            (*reported([gpu]).rows, NodeReport("bio01", "prometheus", NOW, NodeReading((gpu,))))
        ),
    )
    users = {lane.gpu.node: lane.samples[0].holder.user for lane in lanes_of(made) if lane.at == 0}
    assert users == {"gpu01": "bob", "bio01": "carol"}


def test_a_longer_window_is_never_drawn_from_prometheus_last_hour():
    made = cluster([job(1, on=[0])], prometheus=reported([remote(0, 1)]))
    day = Scope(timeline_s=DAY)
    assert len(TIMELINE_VIEW.rows(made, day)[0].samples) == 1  # the present
    made = updated(made, prometheus_past=(DAY, reported([remote(0, 1, trace(1, 2, 3))])))
    assert [sample.util_pct for sample in TIMELINE_VIEW.rows(made, day)[0].samples] == [1, 2, 3]


def test_a_step_that_began_before_the_job_is_not_the_jobs():
    samples = Trace(
        tuple(Sample(NOW - ago * HOUR, util) for ago, util in ((2, 90), (1, 45), (0, 2)))
    )
    gpus = tuple(remote(at, holders=None, samples=samples) for at in range(4))
    past = Listing((NodeReport("gpu01", "prometheus", NOW, NodeReading(gpus), step_s=HOUR),))
    held = job(1, on=[0], start=NOW - 1.5 * HOUR)
    made = cluster([held], prometheus=past, prometheus_past=(DAY, past))
    lane = TIMELINE_VIEW.rows(made, Scope(timeline_s=DAY))[0]
    assert [each.util_pct for each in lane.samples if each.holder] == [2]


def test_where_minor_numbers_are_unknown_no_index_is_certain():
    gpus = [remote(at, holders=None, minor=None) for at in range(4)]
    gpus[1] = remote(1, holders=None, minor=None, samples=trace(90, 90), util_pct=90)
    made = cluster([job(1, on=[0])], prometheus=reported(gpus))
    assert (accused(made), jobs_of(made)[0].usage.gpu_util_pct) == ([], None)


@pytest.mark.parametrize(
    ("uuid", "age_s", "util_now", "idle_s"),
    [("GPU-0", 60, 0, 1860), ("GPU-0", 60, 90, None), ("GPU-0", 200, 0, None), ("other", 60, 0, None)],
)  # fmt: skip
def test_on_its_own_node_a_gpu_is_as_idle_as_from_elsewhere(uuid, age_s, util_now, idle_s):
    """The driver has one sample. The past counts if it is that GPU's, and reaches the present."""
    samples = tuple(each._replace(time=each.time - age_s) for each in QUIET.samples)
    past = Trace(samples, quiet_since=samples[0].time)
    made = cluster(
        [job(1, on=[0])],
        prometheus=reported([remote(0, 1, past, uuid=uuid)], age_s),
        nvml=NodeReading(tuple(gpu(at, util_pct=util_now, trace=trace(util_now)) for at in range(4))),
    )  # fmt: skip
    assert made.local.gpus[0].idle_s == made.nodes.gpus[0].idle_s == idle_s
    kinds = [each.kind for each in made.jobs.rows["slurm"][0].findings]
    assert kinds == (["idle"] if idle_s else [])
