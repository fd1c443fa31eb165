"""What the log of a running job shows, with a case on each side of every threshold."""

import pytest

from gpuview.analysis.verdicts.logs import time_to_finish
from gpuview.model.units import HOUR, MINUTE
from tests.support.evidence import WORKS, findings, kinds, reading
from tests.support.logs import scan, steps, traceback
from tests.support.states import NOW, job


def found(log, silent_s=0, works=False, **fields):
    readings = [reading(0, (30, WORKS))] * works
    logs = [scan(log, silent_s, is_running=True)]
    return kinds(findings(job(1, on=[0], **fields), logs, readings))


@pytest.mark.parametrize(
    ("lines", "silent_s", "works", "expected"),
    [
        (3600, 59, False, []), (3600, 60, False, ["info stalled"]), (3600, 60, True, []),
        (3600, 299, False, ["info stalled"]), (3600, 300, False, ["warn silent"]),
        (3600, 300, True, ["info silent"]),
        (61, 1000, False, []), (61, 1050, False, ["warn silent"]),
        (6, 100 * MINUTE, False, ["warn silent"]), (5, 100 * MINUTE, False, []),
    ],
)  # fmt: skip
def test_silence_is_judged_by_how_often_it_wrote(lines, silent_s, works, expected):
    assert found(steps(1, lines, of=lines + 1), silent_s, works) == expected


@pytest.mark.parametrize(("silent_s", "expected"), [(1190, []), (1200, ["warn silent"])])
def test_a_log_that_has_paused_before_may_pause_twice_as_long(silent_s, expected):
    times = [*(f"10:00:{n:02}" for n in range(20)), "10:10:19", "10:10:20"]
    assert found("".join(f"2027-01-15 {at} working\n" for at in times), silent_s) == expected


@pytest.mark.parametrize(
    ("log", "limit_h", "expected"),
    [
        (steps(1, 251), 4, ["warn will-time-out"]),
        (steps(1, 251), 7.5, ["info will-time-out"]),
        (steps(1, 251), 8.1, []),
        (steps(700, 951), 3, []),
        (steps(1, 5), 4, []),
        ("\rEpoch 3:  1%| | 9/900 [00:30<05:00, 2it/s]", 3, []),
        ("\rEpoch 3:  1%| | 9/900 [00:30<5:00:00, 2it/s]", 3, ["warn will-time-out"]),
    ],
    ids=["too slow", "unless it started slowly", "in time", "resumed", "too early to tell", "an epoch", "an epoch alone is too long"],
)  # fmt: skip
def test_will_it_finish(log, limit_h, expected):
    assert found(log, limit_s=limit_h * HOUR) == expected


@pytest.mark.parametrize(("count", "expected"), [(0, []), (2, ["warn nan-loss"]), (3, ["bad nan-loss"])])  # fmt: skip
def test_a_loss_that_is_nan(count, expected):
    nans = "".join(f"step {n}/1000 loss nan\n" for n in range(900, 900 + count))
    assert found(steps(1, 900) + nans) == expected


def test_a_rank_has_died_in_a_job_that_runs_on():
    log = steps(1, 900) + traceback("torch.OutOfMemoryError: CUDA out of memory.", "[rank1]: ")
    assert found(log) == ["warn gpu-oom"]
    assert found(log + steps(1, 30)) == []


@pytest.mark.parametrize(("later_s", "expected"), [(60, ["gpu-oom"]), (61, [])])
def test_a_job_whose_other_stream_goes_on_has_recovered(later_s, expected):
    died = scan(traceback("torch.OutOfMemoryError: CUDA out of memory."), later_s, "stderr", True)
    logs = [scan(steps(1, 900), is_running=True), died]
    assert [each.kind for each in findings(job(1, on=[0]), logs)] == expected


def test_the_time_that_is_advised_covers_the_whole_run():
    logs = [scan(steps(1, 251), is_running=True)]
    (late,) = findings(job(1, on=[0], limit_s=4 * HOUR), logs)
    assert (
        late.message.startswith("It looks set to") and 9 * HOUR < late.next_size.time_s < 9.5 * HOUR
    )


def test_a_steady_pace_warns_before_one_percent_is_done():
    assert found(steps(1, 21, of=100_000), limit_s=4 * HOUR) == ["warn will-time-out"]
    assert found(steps(1, 20, of=100_000), limit_s=4 * HOUR) == []


def test_a_resumed_run_is_timed_by_its_own_steps():
    stop = "slurmstepd: error: *** JOB 1 ON gpu01 CANCELLED AT 2027-01-02T11:07:38 DUE TO JOB REQUEUE ***\n"
    log = scan(steps(1, 801) + stop + steps(800, 851), is_running=True)
    assert time_to_finish(job(1, on=[0]), [log]).seconds == pytest.approx(6 * HOUR)


@pytest.mark.parametrize(
    ("log", "silent_minutes", "said", "advises_unbuffering"),
    [
        (steps(1, 999)[:8220], 60, "Its output looks buffered", True),
        (steps(1, 999)[:8220], 240, "Its log has gone silent", False),
        (steps(1, 999)[:12000], 60, "Its log has gone silent", True),
        (steps(1, 999)[:4000], 60, "Its log has gone silent", False),
        ("x\n" * 9 + "Total estimated model params size (MB): 4\n", 300, "draws nothing", False),
    ],
    ids=["one buffer", "longer than a buffer takes", "it may be buffered", "it flushes", "a hidden bar"],
)  # fmt: skip
def test_why_a_log_is_silent(log, silent_minutes, said, advises_unbuffering):
    silent_s = silent_minutes * MINUTE
    held = job(1, on=[0], start=NOW - silent_s - HOUR)
    (finding,) = findings(held, [scan(log, silent_s, is_running=True)])
    assert said in finding.message and ("UNBUFFERED" in finding.advice) == advises_unbuffering
    assert (finding.severity == "warn") == ("gone silent" in said)
