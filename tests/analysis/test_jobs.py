import pytest

from gpuview.analysis.arrays import fold_arrays
from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.news import news
from gpuview.analysis.placement.waiting import free_matching_gpus
from gpuview.model.job import JobKey, JobRow, Queue
from gpuview.schedulers.dialects import why_waiting
from gpuview.schedulers.slurm.dialect import SLURM
from tests.support.states import job, jobs_of, lab_state, ok, state_of


def lab_jobs():
    made = lab_state("22.05")
    return made, {each.id: each for each in jobs_of(made)}


def test_an_array_folds_and_unfolds_and_a_het_job_stays_together():
    ordered = lab_state("22.05").jobs.rows["slurm"]
    folded = {row.job.id: row.job for row in fold_arrays(ordered, ())}
    assert (folded["16"].tasks, folded["16"].gpus, folded["16"].state) == (20, 2, "RUNNING")
    by_gpus = sorted(ordered, key=lambda row: row.job.gpus)
    ids = " ".join(row.job.id for row in fold_arrays(by_gpus, {JobKey("slurm", None, "16")}))
    assert "16 16_0 16_1 16_[2-19%2]" in ids and "19+0 19+1" in ids


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
def test_an_arrays_utilisation_is_weighted_by_gpu_time(state):
    gpus_seconds_and_pcts = (2, 4500, 90), (1, 1000, 10), (1, 9000, None)
    tasks = [
        job(1, state=state)._replace(id=f"1_{at}", gpus=gpus, elapsed_s=seconds).with_usage(gpu_util_pct=pct)
        for at, (gpus, seconds, pct) in enumerate(gpus_seconds_and_pcts)
    ]  # fmt: skip
    (array,) = fold_arrays(list(map(JobRow, tasks)), ())
    assert array.job.usage.gpu_util_pct == 82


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
    reason = why_waiting(job(1, reason=code))
    assert (reason.brief, reason.kind == "never") == (brief, never)


def test_a_jobs_place_in_each_of_its_partitions():
    made, jobs = lab_jobs()
    assert [made.waiting.places(jobs[key]) for key in ("23", "24", "27")] == [
        [("gpu", 1, 8)],
        [("gpu", 2, 8)],
        [],  # the ninth is held
    ]
    released = jobs["27"]._replace(priority=1, reason="Priority")
    queue = Queue(SLURM.in_queue_order({**jobs, "27": released}.values()))
    assert state_of(slurm=ok(queue)).waiting.places(released) == [("gpu", 3, 9), ("debug", 1, 2)]


def test_matching_gpus_respect_type_partition_features_and_nodes():
    made, jobs = lab_jobs()
    asking = (
        jobs["23"],
        jobs["30"],
        jobs["28"]._replace(requests="a100&80gb"),
        jobs["29"]._replace(required_nodes=("gpu05",)),
    )
    assert [free_matching_gpus(made.nodes.rows, each) for each in asking] == [4, 3, 1, 0]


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
    assert {
        (each.text, each.finding.severity == "bad") for each in news(before, after, "alice")
    } == {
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
    made = state_of(slurm=ok(Queue(SLURM.in_queue_order(waiting))))
    assert [made.waiting.places(each)[0].position for each in waiting] == [2, 1, 3]


@pytest.mark.parametrize("opened", [(), (JobKey("sge", None, "7"),)])
def test_an_arrays_row_keeps_its_tasks_flags(opened):
    held = job(7, scheduler="sge", state="PENDING", flags=("held",))
    row = fold_arrays([JobRow(held._replace(id=f"7.{task}")) for task in (1, 2)], opened)[0]
    assert (row.job.id, row.job.flags, why_waiting(row.job).brief) == ("7", ("held",), "held")
    assert row.unfolded == bool(opened)
