"""The findings on a job that runs."""

import time
from itertools import pairwise

import pytest

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.verdicts.evidence import Observed
from gpuview.analysis.verdicts.rule import running_findings
from gpuview.model.gpu import Health, Sample, Trace
from gpuview.model.recording import LiveUsage
from gpuview.model.settings import Settings
from gpuview.model.units import GIB, HOUR, MINUTE
from gpuview.sources.recordings import reader
from tests.support import recordings, simulated_runs
from tests.support.logs import scan, steps, traceback
from tests.support.states import NOW, gpu, job, on_node

WORKS, SPINS, RESTS = (98, 620), (100, 118), (0, 110)


def reading(index, minutes, now, before=WORKS, every_s=10, **fields):
    """For the last so many minutes, its utilisation and power are `now`."""
    trace = Trace()
    for ago in range(HOUR, -1, -every_s):
        util, power_w = now if ago <= minutes * MINUTE else before
        trace = trace.appended(Sample(NOW - ago, util, power_w=power_w), 5)
    known = {"name": "a card", "power_limit_w": 700} | fields
    return gpu(index, 1, util_pct=now[0], power_w=now[1], trace=trace, **known)


def found(readings=(), log=None, silent_s=0, live=None, **fields):
    held = job(1, on=range(len(readings) or 1), cpus=8, mem_bytes=100 * GIB, **fields)
    gpus = [
        HeldGpu("gpu01", each, "used", findings=on_node([each]).local.gpus[0].findings)
        for each in readings
    ]
    logs = [] if log is None else [scan(log, silent_s, is_running=True)]
    return running_findings(held, Observed(gpus, logs, live=live), Settings())


def kinds(*arguments, **options):
    return [f"{each.severity} {each.kind}" for each in found(*arguments, **options)]


@pytest.mark.parametrize("name", simulated_runs.KINDS)
def test_the_simulated_runs(name):
    outcomes = simulated_runs.outcomes(name)
    assert not outcomes["wrongly bad"] and outcomes["right"] >= 0.7 * simulated_runs.RUNS_OF_A_KIND


@pytest.mark.parametrize(
    ("minutes", "second", "is_silent", "is_hung"),
    [
        (14, SPINS, False, False), (15, SPINS, False, True), (15, RESTS, False, True),
        (4, SPINS, True, False), (6, SPINS, True, True), (6, RESTS, True, False), (11, RESTS, True, True),
        (40, WORKS, False, False), (40, (100, 690), True, False),
    ],
)  # fmt: skip
def test_a_silent_log_makes_a_hang_known_sooner(minutes, second, is_silent, is_hung):
    readings = reading(0, minutes, SPINS), reading(1, minutes, second)
    log = steps(1, 900) if is_silent else None
    assert ("bad hung" in kinds(readings, log, minutes * MINUTE)) == is_hung


def test_a_hang_shows_its_evidence():
    (hung,) = found([reading(0, 41, SPINS), reading(1, 41, RESTS)], steps(1, 232), 43 * MINUTE)
    assert hung.evidence == (
        "1 GPU at 100%, at 118 of 700 W, and 1 at 0%, for 41m",
        "the log has been silent for 43m; it wrote every 20s before",
    )


@pytest.mark.parametrize(
    ("fields", "before", "expected"),
    [
        ({"power_limit_w": None}, WORKS, ["bad hung"]),
        ({"power_limit_w": None}, SPINS, []),
        ({"power_limit_w": None, "name": "NVIDIA H100 80GB HBM3"}, SPINS, ["bad hung"]),
        ({"power_limit_w": 150}, SPINS, []),
        ({"mem_active_pct": 5}, WORKS, ["warn hung"]),
        ({"mem_active_pct": 30}, WORKS, []),
        ({"every_s": 1}, WORKS, ["bad hung"]),
    ],
    ids=[
        "its own past",
        "nothing to judge by",
        "its model",
        "capped",
        "some traffic",
        "traffic",
        "this node",
    ],
)
def test_what_its_power_is_judged_against(fields, before, expected):
    assert kinds([reading(at, 20, SPINS, before, **fields) for at in range(2)]) == expected


@pytest.mark.parametrize(
    ("last_line", "silent_s", "expected"),
    [
        ("step 900/1000", 5, []),
        ("reward 17.5", 5, ["warn hung"]),
        ("Saving checkpoint to /w/9", 20 * MINUTE, []),
        ("Saving checkpoint to /w/9", 35 * MINUTE, ["bad hung"]),
        ("validation loss 0.3", 20 * MINUTE, ["bad hung"]),
    ],
)
def test_its_log_may_speak_against_a_hang(last_line, silent_s, expected):
    readings = [reading(at, 40, SPINS) for at in range(2)]
    assert kinds(readings, steps(1, 900) + last_line, silent_s) == expected


def test_readings_from_before_the_job_or_of_a_part_of_it_prove_no_hang():
    readings = [reading(at, 40, SPINS) for at in range(2)]
    assert kinds(readings, start=NOW - 5 * MINUTE) == []
    assert kinds(readings, state="SUSPENDED") == []
    assert kinds(readings, gpus=4) == ["warn hung"]


def test_a_hang_marks_the_rows_of_its_gpus():
    held = job(1, on=[0, 1])
    state = on_node([reading(0, 20, SPINS), reading(1, 20, SPINS), gpu(2), gpu(3)], jobs=[held])
    for gpus in (state.local.gpus, state.nodes.gpus):
        assert [[f.kind for f in each.findings] for each in gpus] == [["hung"], ["hung"], [], []]


@pytest.mark.parametrize(
    ("pct", "live", "expected"),
    [
        (40, LiveUsage(busy_cpus=7.8), ["warn starved"]),
        (40, LiveUsage(cpu_s=7.5 * 7200), ["warn starved"]),
        (40, LiveUsage(busy_cpus=2), []),
        (90, LiveUsage(busy_cpus=8), []),
        (12, None, ["info underused"]),
    ],
)
def test_starved_takes_full_cpus(pct, live, expected):
    assert kinds([reading(0, 30, (pct, 300))], live=live) == expected


def test_a_throttled_gpu_is_named_as_the_straggler():
    hot = reading(1, 30, WORKS, health=Health(thermal_slowdown=True))
    (finding,) = found([reading(0, 30, WORKS), hot])
    assert (finding.kind, finding.gpu) == ("straggler", "1") and "--exclude=gpu01" in finding.advice


@pytest.mark.parametrize(
    ("used", "expected"), [(80, []), (95, ["warn memory-pressure"]), (300, [])]
)
def test_memory_near_its_limit(used, expected):
    assert kinds(live=LiveUsage(mem_bytes=used * GIB)) == expected


@pytest.mark.parametrize(
    ("lines", "silent_s", "readings", "expected"),
    [
        (900, 4 * MINUTE, [], []),
        (900, 20 * MINUTE, [], ["warn silent"]),
        (900, 20 * MINUTE, [WORKS], ["info silent"]),
        (12, 20 * MINUTE, [], []),
        (3, 100 * MINUTE, [], []),
    ],
)
def test_silence_is_judged_by_how_often_it_wrote(lines, silent_s, readings, expected):
    assert kinds([reading(0, 30, each) for each in readings], steps(1, lines), silent_s) == expected


@pytest.mark.parametrize(
    ("log", "limit_h", "expected"),
    [
        (steps(1, 251), 4, ["warn will-time-out"]),
        (steps(1, 251), 9, []),
        (steps(700, 951), 3, []),
        (steps(1, 5), 4, []),
        ("\rEpoch 3:  1%| | 9/900 [00:30<05:00, 2it/s]", 3, []),
        ("\rEpoch 3:  1%| | 9/900 [00:30<5:00:00, 2it/s]", 3, ["warn will-time-out"]),
    ],
    ids=[
        "too slow",
        "in time",
        "resumed",
        "too early to tell",
        "an epoch",
        "an epoch alone is too long",
    ],
)
def test_will_it_finish(log, limit_h, expected):
    assert kinds(log=log, limit_s=limit_h * HOUR) == expected


def test_a_rank_has_died_in_a_job_that_runs_on():
    log = steps(1, 900) + traceback("torch.OutOfMemoryError: CUDA out of memory.", "[rank1]: ")
    assert kinds(log=log) == ["warn gpu-oom"]
    assert kinds(log=log + steps(1, 30)) == []


def test_the_recent_part_of_a_recording_reaches_back_ever_more_thinly():
    recordings.write_recording(1, time.time() - 24 * HOUR, {0: 80, 1: 0}, length_s=24 * HOUR)
    (recording,) = reader.open_recent(recordings.context())(frozenset("1")).rows
    ages = [recording.last.time - each.time for each in recording.gpus[0].reading.trace.since(0)]
    assert ages == sorted(set(ages), reverse=True) and len(ages) < 80 and ages[0] == 24 * HOUR
    assert all(older - newer < max(60, newer / 3) for older, newer in pairwise(ages))
