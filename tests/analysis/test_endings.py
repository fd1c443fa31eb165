"""The findings on a run that has ended, on an array, and on a job that waits for others."""

import pytest

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.verdicts.arrays import array_findings
from gpuview.analysis.verdicts.evidence import GpuEvidence
from gpuview.analysis.verdicts.gather import gather, index_xids
from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.logs import own_logs
from gpuview.analysis.verdicts.rules.node_blame import node_past_query
from gpuview.model.history import NodeEvent, NodePast
from gpuview.model.job import JobRow, Queue
from gpuview.model.job_size import JobSize
from gpuview.model.units import DAY, GIB, HOUR, MINUTE
from gpuview.model.xid import Xid
from gpuview.views.jobs.examine import examined
from tests.support.evidence import SPINS, WORKS, evidence, findings, reading
from tests.support.logs import ended, scan, steps, traceback
from tests.support.states import NOW, gpu, job, state_of

TIMEOUT = "[rank0]: RuntimeError: Timed out waiting 1800000ms for recv operation\n"
OOM = traceback("torch.OutOfMemoryError: CUDA out of memory.")


def drained(after_s):
    return NodePast((NodeEvent("gpu01", NOW + after_s, "drain", "Xid 79"),), ())


def others(*users, end=NOW):
    return NodePast((), tuple(ended(end=end)._replace(user=user) for user in users))


def with_xid(code, ago=600):
    return gpu(0, xids=(Xid(NOW - ago, code),))


@pytest.mark.parametrize(
    ("log", "records", "expected"),
    [
        (TIMEOUT, {}, ["collective"]),
        (TIMEOUT, {"past": drained(600)}, ["collective", "suspect-node"]),
        (TIMEOUT, {"past": drained(601)}, ["collective"]),
        (TIMEOUT, {"past": drained(-300)}, ["collective", "suspect-node"]),
        (TIMEOUT, {"past": drained(-301)}, ["collective"]),
        (TIMEOUT, {"past": others("bob", "carol", end=NOW + 300)}, ["collective", "suspect-node"]),
        (TIMEOUT, {"past": others("bob", "bob", "alice")}, ["collective"]),
        (TIMEOUT, {"past": others("bob", "carol", end=NOW - 301)}, ["collective"]),
        (TIMEOUT, {"own": with_xid(79, ago=35 * MINUTE)}, ["hardware"]),
        (TIMEOUT, {"own": with_xid(158)}, ["hardware"]),
        (TIMEOUT, {"own": with_xid(79, ago=36 * MINUTE)}, ["collective"]),
        (TIMEOUT, {"own": with_xid(31)}, ["collective"]),
        (TIMEOUT, {"own": with_xid(92)}, ["collective"]),
        (TIMEOUT, {"other": with_xid(79)}, ["collective", "suspect-node"]),
        (OOM, {"past": drained(60)}, ["gpu-oom"]),
    ],
)  # fmt: skip
def test_was_it_me_or_the_node(log, records, expected):
    run = ended()
    answers = {"slurm_node_past": (node_past_query([run]), records["past"])} if "past" in records else {}  # fmt: skip
    collected = state_of(**answers).collected
    if other := records.get("other"):
        collected = collected._replace(xids=index_xids({(None, "gpu01"): [HeldGpu("gpu01", other, "used")]}))  # fmt: skip
    own = [records["own"]] if "own" in records else []
    gpus = tuple(GpuEvidence("gpu01", each, "recording", NOW) for each in own)
    known = gather(run, collected)._replace(logs=(scan(log, has_failed=True),), gpus=gpus)
    found, not_checked = judge(known)
    assert [each.kind for each in found] == expected
    assert found[-1].advice.endswith("--exclude=gpu01") == (expected[-1] in ("suspect-node", "hardware"))  # fmt: skip
    assert ("suspect-node" in not_checked) == ("past" not in records and "other" not in records)


def test_only_the_node_that_shows_the_fault_is_excluded():
    log = scan(
        "gpu02: RuntimeError: CUDA error: uncorrectable ECC error encountered\n", has_failed=True
    )
    for scheduler, option in (("slurm", "--exclude=gpu02"), ("sge", "-l 'h=!(gpu02)'")):
        (found,) = findings(ended(nodes=("gpu01", "gpu02"), scheduler=scheduler), [log])
        assert found.advice.endswith(option)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"exit_code": 127}, "environment"),
        ({"exit_code": 139}, "crash"),
        ({"signal": 11}, "crash"),
        ({}, "failed"),
    ],
)
def test_without_a_log(fields, kind):
    assert findings(ended(**fields))[0].kind == kind


def test_a_killed_step_explains_a_script_that_went_on():
    assert findings(ended("COMPLETED", oom_steps=("1.0",)))[0].kind == "host-oom"


WASTEFUL = {
    "mem_bytes": 64 * GIB,
    "mem_peak_bytes": 2 * GIB,
    "cpus": 16,
    "cpu_s": 7200,
    "limit_s": DAY,
}


@pytest.mark.parametrize(
    "run",
    [ended("COMPLETED", elapsed_s=60, **WASTEFUL), ended(**WASTEFUL), ended("COMPLETED"), ended("COMPLETED", gpu_util_peak_pct=30)],
    ids=["short", "failed", "unmeasured", "only a peak"],
)  # fmt: skip
def test_next_time_needs_evidence(run):
    assert "oversized" not in [each.kind for each in findings(run)]


def test_a_low_peak_is_evidence():
    (found,) = findings(ended("COMPLETED", gpu_util_peak_pct=4))
    assert found.evidence == ("its GPUs were 4% busy at most",)


def test_the_time_that_would_have_done_is_not_offered_to_a_job_that_was_stuck():
    run = ended("TIMEOUT", limit_s=2 * HOUR)
    assert findings(run, [scan(steps(1, 501))])[0].advice.endswith("--time=4:45:00")
    assert "stuck" in findings(run, [scan(steps(1, 501), silent_s=HOUR)])[0].advice
    found = findings(run, [scan(steps(1, 501), HOUR)], [reading(0, (60, WORKS), (60, SPINS))])
    assert [each.kind for each in found] == ["time-limit", "hung"] and "--time" not in found[
        0
    ].advice


@pytest.mark.parametrize(
    ("path", "written_at", "is_its_own"),
    [("/w/train.log", NOW + 9, True), ("/w/train.log", NOW + HOUR, False), ("/w/train.log", NOW - DAY, False), ("/w/slurm-1.out", NOW + HOUR, True)],
)  # fmt: skip
def test_another_runs_log_is_not_held_against_it(path, written_at, is_its_own):
    (log,) = own_logs(ended(stdout=path), [scan(OOM)._replace(path=path, written_at=written_at)])
    assert bool(log.failure) == is_its_own != bool(log.error)


def test_an_array_is_summed_up_by_cause():
    def task(number, log, node, gpu_type):
        run = ended(
            "FAILED" if log else "COMPLETED",
            id=f"9_{number}",
            nodes=(node,),
            gpus_by_type={gpu_type: 1},
        )
        logs = (scan(log, has_failed=True),) if log else ()
        return JobRow(run, findings=findings(run, logs), not_checked=(), logs=logs)

    tasks = [task(n, "", "gpu01", "a100") for n in range(4)]
    tasks += [task(n, OOM, f"gpu0{n}", "v100") for n in (4, 5, 6)]
    tasks += [task(n, traceback("KeyError: 1"), "gpu09", "a100") for n in (7, 9)]
    tasks += [task(8, traceback("KeyError: 1").replace("line 41", "line 55"), "gpu01", "a100")]
    assert [(each.message, each.evidence[0]) for each in array_findings(tasks)] == [
        ("3 ran out of GPU memory.", "tasks 4-6, all on v100, at /w/train.py:41"),
        ("2 raised KeyError.", "tasks 7,9, all on gpu09, at /w/train.py:41"),
        ("1 raised KeyError.", "task 8, at /w/train.py:55"),
    ]


def waits_for(number, dependency):
    return job(number, reason="Dependency", dependency=dependency)


@pytest.mark.parametrize(
    ("first", "severity", "told"),
    [
        (job(1, on=[0], limit_s=2 * HOUR + 30 * MINUTE), "info", "at most 30m to go"),
        (job(1, reason="Priority"), "info", "higher priority"),
        (job(1, reason="JobHeldUser"), "warn", "on hold"),
        (
            job(1, id="1_[4-9]", reason="DependencyNeverSatisfied"),
            "warn",
            "did not end as required",
        ),
    ],
)
def test_a_chain_of_dependencies_is_followed(first, severity, told):
    last = waits_for(4, "afterok:3(unfulfilled),afterany:77(unfulfilled)")
    jobs = (
        first,
        waits_for(2, "afterok:1_*(unfulfilled)"),
        waits_for(3, "afterok:2(unfulfilled)"),
        last,
    )
    reason = examined(JobRow(last), state_of(slurm=Queue(jobs))).row.why_waiting
    assert (
        reason.message == f"It is held up by job {first.id} job1." and reason.severity == severity
    )
    assert told in reason.evidence[0] and reason.evidence[1].endswith(f"3 → 2 → {first.id}")


def test_a_circle_of_dependencies_ends():
    jobs = waits_for(1, "afterok:2"), waits_for(2, "afterok:1")
    assert "job 2" in examined(JobRow(jobs[0]), state_of(slurm=Queue(jobs))).row.why_waiting.message


def test_an_arrays_advice_excludes_every_node_that_is_blamed():
    def task(number):
        run = ended("FAILED", id=f"9_{number}", nodes=(f"gpu0{number}",))
        logs = (scan(traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered"), has_failed=True),)  # fmt: skip
        return JobRow(run, findings=findings(run, logs), not_checked=(), logs=logs)

    (finding,) = array_findings([task(1), task(6)])
    assert finding.advice.endswith("--exclude=gpu[01,06]")


TWO_NODES = {"nodes": ("gpu01", "gpu02"), "elapsed_s": 2 * HOUR, "limit_s": 4 * HOUR}


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ({"mem_bytes": 64 * GIB, "mem_ceiling_bytes": 2 * GIB}, JobSize(mem_bytes=8 * GIB)),
        ({"mem_bytes": 64 * GIB, "mem_ceiling_bytes": 8 * GIB}, None),
        ({"cpus": 32, "cpu_s": 5 * HOUR}, JobSize(cpus=10)),
        ({"cpus": 32, "cpu_s": 5 * HOUR, "gpus": 16}, JobSize(cpus=16)),
        ({"cpus": 32, "cpu_s": 5 * HOUR, "gpus": 32}, None),
        ({"cpus": 32, "cpu_s": 5 * HOUR, "limit_s": 3 * HOUR}, None),
        ({"cpus": 4, "cpu_s": 60}, None),
        ({"limit_s": DAY}, JobSize(time_s=4 * HOUR)),
    ],
    ids=["memory", "a quarter of it", "CPUs", "a CPU for each GPU", "no fewer", "no time to spare", "two a node", "time"],
)  # fmt: skip
def test_the_size_that_is_advised_for_a_run_on_two_nodes(fields, size):
    found = findings(ended("COMPLETED", **TWO_NODES | fields))
    assert next((each.next_size for each in found), None) == size


def test_only_a_run_that_was_killed_for_memory_is_advised_twice_as_much():
    assert findings(ended("OUT_OF_MEMORY", mem_bytes=8 * GIB))[0].next_size.mem_bytes == 16 * GIB
    assert not findings(ended(mem_bytes=8 * GIB))[0].next_size


@pytest.mark.parametrize(
    ("fields", "log", "unchecked"),
    [
        ({}, None, {"gpu-oom", "host-oom", "hardware", "suspect-node"}),
        ({"oom_steps": ()}, "", {"hardware", "suspect-node"}),
        ({"oom_steps": ()}, OOM, set()),
        ({"state": "CANCELLED", "start": None, "nodes": ()}, None, set()),
    ],
    ids=["nothing read", "no cause found", "its own fault", "never started"],
)
def test_the_causes_that_could_not_be_checked_are_named(fields, log, unchecked):
    logs = None if log is None else [scan(log, has_failed=True)]
    named = set(judge(evidence(ended()._replace(**fields), logs)).not_checked)
    assert named & {"gpu-oom", "host-oom", "hardware", "suspect-node"} == unchecked


@pytest.mark.parametrize(
    ("state", "nans", "last", "expected"),
    [
        ("COMPLETED", 1, "", []),
        ("COMPLETED", 2, "", ["nan-loss"]),
        ("FAILED", 3, OOM, ["gpu-oom", "nan-loss"]),
    ],
)
def test_a_nan_at_the_end_of_a_run_is_told_once_if_it_matters(state, nans, last, expected):
    text = steps(1, 900) + "".join(f"step {900 + n}/1000 loss nan\n" for n in range(nans)) + last
    found = findings(ended(state), [scan(text, has_failed=state == "FAILED")])
    assert [each.kind for each in found] == expected
