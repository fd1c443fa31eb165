"""Hung and stalled jobs, with a case on each side of every threshold."""

import pytest

from gpuview.analysis.verdicts.judge import judge
from gpuview.model.units import HOUR, MINUTE
from tests.support.evidence import RESTS, SPINS, WORKS, evidence, kinds, reading
from tests.support.logs import ended, scan, steps
from tests.support.states import NOW, gpu, job, on_node

STOPPED = "slurmstepd-gpu01: error: *** JOB 1 ON gpu01 CANCELLED AT 2027-01-15T08:00:00 ***\n"


def fallen(minutes, to=SPINS, index=0, **fields):
    return reading(index, (30, WORKS), (minutes, to), **fields)


def always(figures=SPINS, index=0, minutes=110, **fields):
    return reading(index, (minutes, figures), **fields)


def verdict(readings, log=None, silent_minutes=0, idle_s=(), **fields):
    held = job(1, on=range(len(readings)), **fields)
    logs = log and [scan(log, silent_minutes * MINUTE, is_running=True)]
    return judge(evidence(held, logs, readings, idle_s))


def found(*arguments, **options):
    return kinds(verdict(*arguments, **options).findings)


@pytest.mark.parametrize(
    ("minutes", "second", "is_silent", "expected"),
    [
        (1 / 3, SPINS, False, []), (0.5, SPINS, False, ["info stalled"]),
        (5, SPINS, False, ["info stalled"]), (5.5, SPINS, False, ["warn stalled"]),
        (15, SPINS, False, ["warn stalled"]), (15.5, SPINS, False, ["bad hung"]),
        (10, RESTS, False, ["info stalled"]), (10.5, RESTS, False, ["warn stalled"]),
        (15.5, RESTS, False, ["bad hung"]),
        (0.9, SPINS, True, ["info stalled"]), (1.5, SPINS, True, ["warn stalled"]),
        (5, SPINS, True, ["warn stalled"]), (5.5, SPINS, True, ["bad hung"]),
        (10, RESTS, True, ["warn stalled"]), (10.5, RESTS, True, ["bad hung"]),
        (40, WORKS, False, []), (40, (100, 690), True, ["info silent"]),
        (40, (2, 123), False, ["bad hung"]), (40, (3, 123), False, []),
        (40, (95, 122), False, ["bad hung"]), (40, (94, 122), False, []),
    ],
)  # fmt: skip
def test_how_long_a_stall_must_last(minutes, second, is_silent, expected):
    readings = fallen(minutes), fallen(minutes, second, 1)
    log = steps(1, 3600, of=3700) if is_silent else None
    assert found(readings, log, minutes) == expected


def test_a_hang_shows_its_evidence():
    (hung,) = verdict([fallen(41), fallen(41, RESTS, 1)], steps(1, 232), 43).findings
    assert hung.evidence == (
        "1 GPU at 100%, at 122 W, down from 580 W, and 1 at 0%, for 40m",
        "the log has been silent for 43m; it wrote every 20s before",
    )
    assert "One rank" in hung.advice and "One rank" not in verdict([fallen(41)]).findings[0].advice


@pytest.mark.parametrize(
    ("before", "has_fallen"),
    [
        ([(0.5, WORKS)], True), ([(1 / 3, WORKS)], False),
        ([(5, (98, 244))], True), ([(5, (98, 240))], False),
        ([(5, (50, 580))], True), ([(5, (49, 580))], False),
        ([(9, SPINS), (5, WORKS)], True), ([(11, SPINS), (5, WORKS)], False),
    ],
    ids=["work", "a burst", "twice the power", "less", "under load", "not", "a short pause", "its habit"],
)  # fmt: skip
def test_what_counts_as_a_fall(before, has_fallen):
    findings, not_checked = verdict([reading(0, (1, RESTS), *before, (20, SPINS))])
    assert (kinds(findings), "hung" in not_checked) == (["bad hung"] * has_fallen, not has_fallen)


def test_one_coarse_sample_is_no_past():
    assert found([reading(0, (2, WORKS), (30, SPINS), every_s=120)]) == []
    assert found([reading(0, (4, WORKS), (30, SPINS), every_s=120)]) == ["bad hung"]


@pytest.mark.parametrize(
    ("log", "silent_minutes", "expected", "is_decided"),
    [
        (None, 0, [], False),
        (steps(1, 900), 0, [], True),
        (steps(1, 900), 2, ["info stalled"], True),
        (steps(1, 900), 14, ["warn silent"], True),
        (steps(1, 900), 15, ["bad hung"], True),
        ("x\n" * 900, 20, ["warn hung"], True),
    ],
    ids=["no log", "it advances", "a pause", "a silence", "it stopped", "it told of no progress"],
)
def test_readings_that_were_always_low_prove_nothing(log, silent_minutes, expected, is_decided):
    findings, not_checked = verdict([always()], log, silent_minutes)
    assert kinds(findings) == expected
    assert ("hung" not in not_checked) == is_decided


def test_gpus_at_rest_beside_a_spinning_one():
    never_used = [always(minutes=120), always(RESTS, 1, minutes=120)]
    assert found(never_used, idle_s=[None, HOUR]) == ["warn unused-gpus"]
    assert found([always(minutes=60), always(RESTS, 1, minutes=60)]) == ["warn hung"]
    assert found([always(), fallen(20, RESTS, 1)]) == ["bad hung"]


def test_a_stalled_job_is_not_told_to_ask_for_fewer_gpus():
    assert found([fallen(12), fallen(12, RESTS, 1)], idle_s=[None, 12 * MINUTE]) == ["warn stalled"]


def test_nor_is_a_job_whose_idle_gpus_worked_before():
    (stopped,) = verdict([always(WORKS), fallen(20, RESTS, 1)], idle_s=[None, 20 * MINUTE]).findings
    (unused,) = verdict([always(WORKS), always(RESTS, 1)], idle_s=[None, HOUR]).findings
    assert "worked before" in stopped.advice and (stopped.next_size, unused.next_size.gpus) == (
        None,
        1,
    )


@pytest.mark.parametrize(
    ("to", "fields", "expected"),
    [
        (SPINS, {"power_limit_w": None}, ["bad hung"]),
        (SPINS, {"power_limit_w": 150}, []),
        ((100, 290), {}, ["bad hung"]), ((100, 300), {}, []),
        (SPINS, {"mem_active_pct": 2}, ["bad hung"]), (SPINS, {"mem_active_pct": 3}, ["warn hung"]),
        (SPINS, {"mem_active_pct": 10}, ["warn hung"]), (SPINS, {"mem_active_pct": 11}, []),
        ([(100, 120), (100, 138)], {}, ["bad hung"]), ([(100, 120), (100, 141)], {}, []),
        ([(100, 285), (100, 285), (100, 295)], {}, ["bad hung"]),
        (SPINS, {"every_s": 1}, ["bad hung"]),
    ],
)  # fmt: skip
def test_its_power_and_its_memory_traffic(to, fields, expected):
    assert found([fallen(20, to, **fields)]) == expected


@pytest.mark.parametrize(("watts", "expected"), [(210, ["bad hung"]), (215, ["warn silent"])])
def test_with_no_past_its_models_limit_says_what_is_low(watts, expected):
    card = always((100, watts), power_limit_w=None, name="NVIDIA H100 80GB HBM3")
    assert found([card], steps(1, 900), 20) == expected


@pytest.mark.parametrize(("gap_minutes", "expected"), [(2.5, ["bad hung"]), (3, [])])
def test_a_hang_is_not_counted_across_a_gap_in_the_readings(gap_minutes, expected):
    card = reading(0, (30, WORKS), (16, SPINS), (gap_minutes, None), (3, SPINS))
    assert found([card]) == expected


@pytest.mark.parametrize(
    ("last_line", "silent_minutes", "expected"),
    [
        ("step 900/1000", 0.1, []),
        ("reward 17.5", 0.1, ["warn hung"]),
        ("Saving checkpoint to /w/9", 29, ["info stalled"]),
        ("Saving checkpoint to /w/9", 31, ["bad hung"]),
        ("validation loss 0.3", 20, ["bad hung"]),
    ],
)
def test_its_log_may_speak_against_a_hang(last_line, silent_minutes, expected):
    assert found([fallen(40)], steps(1, 900) + last_line, silent_minutes) == expected


def test_readings_from_before_the_job_or_of_a_part_of_it_prove_no_hang():
    assert found([fallen(40)], start=NOW - 30 * MINUTE) == []
    assert found([fallen(40)], state="SUSPENDED") == []
    assert found([fallen(40)], gpus=4) == ["warn hung"]


def test_a_single_reading_decides_nothing():
    assert "hung" in verdict([always(minutes=1 / 6)]).not_checked
    assert "hung" not in verdict([always(WORKS, minutes=1 / 6)]).not_checked
    assert "hung" not in verdict([always(minutes=1 / 6)], steps(1, 900)).not_checked


@pytest.mark.parametrize(
    ("minutes", "log", "expected"),
    [
        (1, None, []), (1.5, None, ["info stalled"]), (1.5, steps(1, 3600, of=3700), ["warn stalled"]),
        (1.5, steps(1, 900) + "Saving checkpoint", []),
    ],
    ids=["a moment", "longer", "with a silent log", "it said why"],
)  # fmt: skip
def test_gpus_that_have_all_stopped(minutes, log, expected):
    assert found([fallen(minutes, RESTS)], log, minutes) == expected
    assert found([fallen(5, RESTS)], steps(1, 900)) == found([always(RESTS, minutes=5)]) == []


@pytest.mark.parametrize(
    ("minutes", "last_line", "expected"),
    [
        (1, "", []), (1.5, "", ["info stalled"]), (5, "", ["info stalled"]), (5.5, "", ["warn hung"]),
        (15, "", ["warn hung"]), (15.5, "", ["bad hung"]),
        (25, "Saving checkpoint\n", []), (31, "Saving checkpoint\n", ["bad hung"]),
    ],
)  # fmt: skip
def test_a_hang_is_still_told_once_the_job_was_cancelled(minutes, last_line, expected):
    dying = reading(0, (30, WORKS), (minutes, SPINS), (0.5, RESTS))
    logs = [scan(steps(1, 900) + last_line + STOPPED)]
    run = ended("CANCELLED", start=NOW - (30.5 + minutes) * MINUTE)
    assert kinds(judge(evidence(run, logs, [dying])).findings) == ["info cancelled", *expected]


def test_only_a_stopped_run_with_proof_was_hung():
    assert "hung" in judge(evidence(ended("TIMEOUT"), None, [always()])).not_checked
    assert "bad hung" in kinds(judge(evidence(ended("TIMEOUT"), [scan(steps(1, 900), HOUR)], [always()])).findings)  # fmt: skip
    assert not judge(evidence(ended("COMPLETED", limit_s=2 * HOUR), None, [fallen(90)])).findings


def test_a_hang_marks_the_rows_of_its_gpus():
    state = on_node([fallen(20), fallen(20, index=1), gpu(2), gpu(3)], jobs=[job(1, on=[0, 1])])
    for gpus in (state.local.gpus, state.nodes.gpus):
        assert [[f.kind for f in each.findings] for each in gpus] == [["hung"], ["hung"], [], []]


def test_a_pause_that_it_has_outlived_before_is_no_fall():
    before = (30, WORKS), (12, SPINS), (30, WORKS)
    assert found([reading(0, *before, (20, SPINS))]) == []
    assert found([reading(0, *before, (25, SPINS))]) == ["bad hung"]


def test_one_peak_of_power_is_no_past():
    card = reading(0, (30, (100, 250)), (1 / 6, (100, 600)), (20, (100, 250)))
    assert "hung" not in verdict([card]).not_checked
