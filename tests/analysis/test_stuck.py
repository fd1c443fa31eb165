"""The verdict on a job whose recorder has kept stacks."""

import pytest

from gpuview.analysis.verdicts.kept_stacks import kept_stacks
from gpuview.model import stacks
from gpuview.model.recording import HostSample, Recording, RecordingName
from gpuview.model.stacks import KeptLooks, NodeLook
from tests.support.evidence import RESTS, SPINS, WORKS, findings, kinds, reading
from tests.support.logs import ended, scan, steps
from tests.support.looks import BACKWARD, READING, STDLIB, looks, own, process, ranks
from tests.support.states import NOW, job

RUNNING = job(1, "alice", on=[0, 1], start=NOW - 1800, elapsed_s=1800)
ON_GPU = {"cpu_pct": 200, "uses_gpu": True}


def verdict(*processes, run=RUNNING, silent_s=None, readings=(), unread=()):
    silent_s = processes[0].still_s if silent_s is None else silent_s
    log = scan(steps(1, 900), silent_s, is_running=not run.has_ended)
    return findings(run, [log], readings, stacks=(*looks(processes), *unread))


def pair(stack, still_s, **fields):
    waiter = process(100, BACKWARD, 0, 2, still_s=still_s, **ON_GPU)
    return waiter, process(101, stack, 1, 2, still_s=still_s, **fields)


@pytest.mark.parametrize(("still_s", "kind"), [(10, None), (40, "warn stalled"), (200, "bad hung")])
def test_a_rank_that_stands_still_is_stalled_and_then_hung(still_s, kind):
    found = verdict(*pair(READING, still_s))
    assert kinds(found) == [kind] * bool(kind)
    assert [(x.rank, x.node, x.place) for x in found] == [(1, "gpu01", "train.py:50")] * bool(kind)


def test_a_suspect_that_computes_is_never_hung_whatever_the_gpus_show():
    readings = [reading(0, (10, WORKS), (20, SPINS)), reading(1, (10, WORKS), (20, RESTS))]
    found = verdict(*pair(READING, 1200, cpu_pct=100), readings=readings)
    assert kinds(found) == ["warn stalled"] and "has been busy for 20m" in found[0].message
    assert found[0].brief == "busy 20m" and "endless loop is not known" in found[0].advice


@pytest.mark.parametrize(
    ("function", "pause"),
    [("save_checkpoint", "saving"), ("evaluate", "evaluating"), ("compile_model", "compiling")],
)
def test_a_known_pause_is_no_hang_until_nothing_has_moved_for_half_an_hour(function, pause):
    stack = own(40, function), own(9)
    (found,) = verdict(*pair(stack, 600, waiting_on=stacks.A_TIMER))
    assert (found.severity, found.brief) == ("info", f"{pause} 10m")
    assert kinds(verdict(*pair(stack, 1800, waiting_on=stacks.A_TIMER))) == ["bad hung"]
    assert kinds(verdict(*pair(stack, 600, waiting_on=stacks.A_LOCK))) == ["bad hung"]


def test_gpus_that_work_clear_any_stack():
    readings = [reading(at, (30, WORKS)) for at in (0, 1)]
    assert "bad hung" not in kinds(verdict(*pair(READING, 600), readings=readings))


def test_a_healthy_loop_that_stands_on_one_line_is_left_to_the_gpus_past():
    same = ranks((own(21),), (own(21),), still_s=1200, **ON_GPU)
    light = [reading(at, (30, SPINS)) for at in (0, 1)]
    assert not verdict(*same, silent_s=1, readings=light)
    fallen = [reading(at, (10, WORKS), (20, SPINS)) for at in (0, 1)]
    (found,) = verdict(*same, readings=fallen)
    assert (found.message, found.place) == ("It looks hung.", "train.py:21")


def test_a_node_without_stacks_leaves_a_doubt():
    (found,) = verdict(*pair(READING, 600), unread=[NodeLook("gpu02", error="none")])
    assert (
        found.kind == "stalled" and "but there are no current stacks from gpu02" in found.evidence
    )


@pytest.mark.parametrize(
    "waiting",
    [
        process(100, name="sleep", still_s=900, waiting_on=stacks.A_TIMER),
        process(100, (("_run_once", f"{STDLIB}/asyncio/base_events.py", 1), own(9)), still_s=900),
        process(100, (own(40),), still_s=900, waiting_on=stacks.A_TIMER, asleep_s=0),
    ],
    ids=["sleep", "a server", "polling"],
)
def test_a_program_that_may_mean_to_wait_is_not_hung(waiting):
    assert "bad hung" not in kinds(verdict(waiting))


def test_one_process_that_blocks_amid_its_steps_is_hung():
    (found,) = verdict(process(100, (own(40),), still_s=300, waiting_on=stacks.A_TIMER))
    assert found.message == "It has been stuck for 5m in main (train.py:40)."


def test_after_the_time_limit_the_line_is_told_and_more_time_is_not_advised():
    cause, hung = verdict(*pair(READING, 900), run=ended("TIMEOUT", limit_s=7200))
    assert (cause.kind, cause.advice, hung.kind) == ("time-limit", "", "hung")
    assert hung.message.startswith("Rank 1 on gpu01 had been stuck for 15m in fetch_shard")


def kept(run, *ages_s, resumed_s=None, log=""):
    taken = (looks(pair(READING, 900 - age))[0]._replace(taken_at=NOW - age) for age in ages_s)
    name = RecordingName("slurm", "", "1", "gpu01", int(run.start))
    resumed_at = None if resumed_s is None else NOW - resumed_s
    recording = Recording(name, (), (HostSample(NOW, 1, 1),), 1, stacks=KeptLooks(tuple(taken), resumed_at))  # fmt: skip
    found = kept_stacks(run, [recording], [scan(log, has_failed=True)], NOW)
    return found and NOW - found[0].taken_at


def test_stacks_count_only_until_the_job_goes_on():
    assert kept(RUNNING, 60, 20) == 20
    assert kept(RUNNING, 60, 20, resumed_s=5) is None
    assert kept(RUNNING, 600) is None
    assert kept(ended("CANCELLED"), 100, 70, resumed_s=10) == 70
    assert kept(ended("CANCELLED"), 300, resumed_s=200) is None


def test_a_failed_run_was_stuck_only_if_a_collective_timed_out():
    timeout = "[rank0]: RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 600000ms for recv operation to complete\n"  # fmt: skip
    assert kept(ended(), 130, 100, resumed_s=90, log=timeout) == 100
    assert kept(ended(), 130, 100, resumed_s=20, log="KeyError: 'x'\n") is None


@pytest.mark.parametrize(
    ("asleep_s", "unread", "expected"),
    [(600, [], ["warn stalled"]), (0, [], []), (600, [NodeLook("gpu02", error="none")], [])],
    ids=["asleep", "awake", "a node is unread"],
)
def test_ranks_on_one_line_are_stuck_only_if_all_are_seen_asleep(asleep_s, unread, expected):
    same = ranks(BACKWARD, BACKWARD, still_s=600, asleep_s=asleep_s)
    assert kinds(verdict(*same, silent_s=1, unread=unread)) == expected


@pytest.mark.parametrize("stack", [READING, (own(40, "save_checkpoint"), own(9))])
@pytest.mark.parametrize(
    ("asleep_s", "silent_s", "is_told"), [(0, 1, False), (600, 1, True), (0, 600, True)]
)
def test_a_standstill_takes_a_sleeping_process_or_an_overdue_log(
    stack, asleep_s, silent_s, is_told
):
    processes = pair(stack, 600, asleep_s=asleep_s, waiting_on=stacks.A_TIMER)
    assert any(each.place for each in verdict(*processes, silent_s=silent_s)) == is_told


def test_a_log_that_still_tells_of_progress_leaves_a_doubt():
    (found,) = verdict(*pair(READING, 600), silent_s=1)
    assert found.kind == "stalled" and "but its log still tells of progress" in found.evidence


def test_a_running_job_is_told_to_cancel_and_an_ended_one_that_time_was_no_help():
    assert verdict(*pair(READING, 900))[0].advice.endswith("cancel it.")
    _, hung = verdict(*pair(READING, 900), run=ended("TIMEOUT", limit_s=7200))
    assert hung.advice.endswith("More time would not have helped.")
    assert not any("--stop-after-hung" in line for line in hung.evidence)
