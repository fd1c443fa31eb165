import pytest

from gpuview.analysis.jobs import fold_arrays, news, slurm_jobs
from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.reasons import why
from gpuview.analysis.waiting import free_matching_gpus, places
from gpuview.model.job import Queue, in_queue_order
from tests.support.worlds import job, lab_world, ok, world


def lab_jobs():
    made = lab_world("22.05")
    return made, {each.id: each for each in made.slurm.data.rows}


def test_an_array_folds_and_unfolds_and_a_het_job_stays_together():
    ordered = slurm_jobs(lab_world("22.05"))
    folded = {row.id: row for row in fold_arrays(ordered, ())}
    assert (folded["16"].tasks, folded["16"].gpus, folded["16"].state) == (20, 2, "RUNNING")
    by_gpus = sorted(ordered, key=lambda row: row.gpus)
    ids = " ".join(row.id for row in fold_arrays(by_gpus, {"16"}))
    assert "16 16_0 16_1 16_[2-19%2]" in ids and "19+0 19+1" in ids


@pytest.mark.parametrize(
    ("code", "brief", "never"),
    [
        ("Resources", "next in line", False), ("PartitionTimeLimit", "time over limit", True),
        ("ReqNodeNotAvail, UnavailableNodes:gpu05", "node unavailable", False),
        ("ReqNodeNotAvail, Reserved for maintenance", "maintenance ahead", False),
        ("DependencyNeverSatisfied", "dependency failed", True), ("QOSMaxGRESPerUser", "at GPU limit", False),
        ("QOSMaxWallDurationPerJobLimit", "over time limit", True), ("QOSMinGRES", "under GPU minimum", True),
        ("AssocGrpBillingMinutes", "budget used up", False), ("AssocGrpGRESRunMinutes", "at GPU limit", False),
        ("QOSMaxJobsPerUserLimit", "at job limit", False), ("launch_failed_requeued_held", "launch failed", False),
        ("SomethingNew", "SomethingNew", False),
    ],
)  # fmt: skip
def test_reasons_in_plain_words(code, brief, never):
    reason = why(job(1, reason=code))
    assert (reason.brief, reason.never) == (brief, never)


def test_a_jobs_place_in_each_of_its_partitions():
    made, jobs = lab_jobs()
    assert [places(made, jobs[key]) for key in ("23", "24", "27")] == [
        [("gpu", 1, 8)],
        [("gpu", 2, 8)],
        [],  # the ninth is held
    ]
    released = jobs["27"]._replace(priority=1, reason="Priority")
    queue = Queue(in_queue_order({**jobs, "27": released}.values()))
    assert places(world(slurm=ok(queue)), released) == [("gpu", 3, 9), ("debug", 1, 2)]


def test_matching_gpus_respect_type_partition_features_and_nodes():
    made, jobs = lab_jobs()
    asking = (
        jobs["23"],
        jobs["30"],
        jobs["28"]._replace(requests="a100&80gb"),
        jobs["29"]._replace(required_nodes=("gpu05",)),
    )
    assert [free_matching_gpus(made, each) for each in asking] == [4, 3, 1, 0]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"stdout": "/w/ddp-%N-%4j.out"}, "/w/ddp-gpu02-0013.out"),
        ({"stdout": "%u/%x-%%.out"}, "/w/bob/job13-%.out"),
        ({"stdout": "a\\%j"}, "/w/a%j"),
        ({"stdout": "s-%A_%3a.out", "id": "9_7"}, "/w/s-9_007.out"),
        ({"id": "9_7"}, "/w/slurm-9_7.out"),
        ({}, "/w/slurm-13.out"),
        ({"scheduler": "sge", "id": "9.7", "workdir": None}, "~bob/job13.o9.7"),
        ({"scheduler": "sge", "id": "9.7", "stdout": "logs/$JOB_ID-$TASK_ID"}, "/w/logs/9-7"),
    ],
)
def test_log_paths(fields, path):
    logs = job_logs(job(13, **{"workdir": "/w", "batch_host": "gpu02"} | fields))
    assert {stream: log.path for stream, log in logs.items()} == {"stdout": path}


def test_news_of_my_jobs_only():
    before = Queue(
        (job(1, "alice"), job(2, "alice", on=[0]), job(3, on=[1]), job(4, "alice", on=[2]))
    )
    failed = job(2, "alice", on=[0], state="OUT_OF_MEMORY")
    after = Queue((job(1, "alice", on=[0]),), ended=(failed,))
    assert set(news(before, after, "alice")) == {
        ("1 job1: started", False),
        ("2 job2: out of memory after 2h", True),
        ("4 job4: ended", False),
    }
    assert not list(news(after, after, "alice"))
    assert not list(news(before, Queue((), "4 records could not be read"), "alice"))


def test_jobs_of_equal_priority_have_places_of_their_own():
    waiting = [
        job(n, state="PENDING", partition="gpu", priority=5, reason="Priority") for n in (10, 9, 11)
    ]
    made = world(slurm=ok(Queue(in_queue_order(waiting))))
    assert [places(made, each)[0].position for each in waiting] == [2, 1, 3]


@pytest.mark.parametrize("opened", [(), ("7",)])
def test_an_arrays_row_keeps_its_tasks_flags(opened):
    held = job(7, scheduler="sge", state="PENDING", flags=("held",))
    row = fold_arrays([held._replace(id=f"7.{task}") for task in (1, 2)], opened)[0]
    assert (row.id, row.flags, why(row).brief) == ("7", ("held",), "held")
    assert row.unfolded == bool(opened)
