"""How a job uses its GPUs, CPUs and memory, with a case on each side of every threshold."""

import pytest

from gpuview.analysis.verdicts.evidence import HostTrace, HostUse, IdleRule
from gpuview.analysis.verdicts.judge import judge
from gpuview.model.gpu import Health
from gpuview.model.recording import HostSample, LiveUsage
from gpuview.model.units import GIB, HOUR, MINUTE
from tests.support.evidence import RESTS, SPINS, WORKS, evidence, findings, kinds, reading
from tests.support.logs import ended, scan, steps
from tests.support.states import NOW, job

BURSTS = [(32, 140), (0, 132), (0, 132), (0, 132)]


def running(readings=(), live=None, traces=(), log=None, **fields):
    held = job(1, on=range(len(readings) or 1), **{"cpus": 8, "mem_bytes": 100 * GIB} | fields)
    host = HostUse(tuple(traces), live) if live or traces else None
    return judge(evidence(held, log and [scan(log, is_running=True)], readings, host=host))


def at(*pcts):
    return [reading(n, (60, pct if isinstance(pct, list | tuple) else (pct, 400))) for n, pct in enumerate(pcts)]  # fmt: skip


@pytest.mark.parametrize(
    ("use", "busy_cpus", "expected"),
    [
        (70, 8, ["warn starved"]), (71, 8, []), (40, 6.8, ["warn starved"]), (40, 6.7, []),
        (1, 8, ["warn starved"]), (24, 3, ["info underused"]), (25, 3, []),
        (BURSTS, 1, ["warn starved"]), (8, 1, ["info underused"]),
        (BURSTS, 0.7, ["warn starved"]), (BURSTS, 0.6, ["info underused"]),
        (BURSTS, 1.5, ["warn starved"]), (BURSTS, 1.6, ["info underused"]),
        ([(20, 140)] * 2 + [(0, 132)], 1, ["warn starved"]), ([(20, 140)] * 4 + [(0, 132)], 1, ["info underused"]),
        ([(90, 400), (0, 132)], 1, []),
    ],
)  # fmt: skip
def test_starved_takes_cpus_that_explain_it(use, busy_cpus, expected):
    assert kinds(running(at(use), LiveUsage(busy_cpus=busy_cpus)).findings) == expected


def test_means_cannot_rule_out_a_loader_with_no_workers():
    held = job(1, on=[0], cpus=8)
    known = evidence(held, None, at(8), host=HostUse((), LiveUsage(busy_cpus=1)))
    verdict = judge(known._replace(gpus=tuple(gpu._replace(step_s=120) for gpu in known.gpus)))
    assert kinds(verdict.findings) == ["info underused"] and "starved" in verdict.not_checked
    assert "cannot tell" in verdict.findings[0].evidence[-1]
    assert "starved" not in judge(known).not_checked


def test_the_advice_to_a_starved_job_follows_its_cpus():
    (full,) = running(at(40), LiveUsage(cpu_s=7.5 * 7200)).findings
    (no_workers,) = running(at(BURSTS), LiveUsage(busy_cpus=1)).findings
    assert (full.next_size.cpus, no_workers.next_size) == (16, None)
    assert "num_workers" in no_workers.advice
    (one_cpu,) = running(at(BURSTS), LiveUsage(busy_cpus=1), cpus=1).findings
    assert one_cpu.next_size.cpus == 2


def test_without_its_cpus_starved_is_not_ruled_out():
    assert "starved" in running(at(40)).not_checked
    assert "starved" not in running(at(90)).not_checked
    assert "starved" in running([reading(0, (5, WORKS))]).not_checked


@pytest.mark.parametrize(("minutes", "expected"), [(14.5, []), (15, ["info underused"])])
def test_a_job_that_is_starting_is_not_judged(minutes, expected):
    assert kinds(running(at(12), start=NOW - minutes * MINUTE).findings) == expected


def test_one_long_pause_or_an_announced_one_is_no_pattern():
    assert not running([reading(0, (50, WORKS), (6, (9, 140)))]).findings
    assert not running(at(12), log=steps(1, 900) + "Running evaluation").findings


@pytest.mark.parametrize(
    ("pcts", "is_straggler"),
    [
        ((70, 100, 100), True), ((71, 100, 100), False), ((5, 100, 100), True), ((4, 100, 100), False),
        ((40, 80, 100), True), ((40, 79, 100), False), ((40, 100), False), ((40, SPINS, SPINS), False),
    ],
)  # fmt: skip
def test_a_straggler(pcts, is_straggler):
    named = [(each.kind, each.gpu) for each in running(at(*pcts)).findings]
    assert named == [("straggler", "0")] * is_straggler


def test_a_throttled_gpu_is_named_as_the_straggler():
    hot = reading(1, (30, WORKS), health=Health(thermal_slowdown=True))
    (finding,) = running([reading(0, (30, WORKS)), hot]).findings
    assert (finding.kind, finding.gpu) == ("straggler", "1") and "--exclude=gpu01" in finding.advice
    assert kinds(running([hot]).findings) == ["bad hardware"]


@pytest.mark.parametrize(
    ("used", "has_cache", "expected"),
    [
        (89, False, "fine"), (90, False, "full"), (105, False, "full"), (106, False, "unknown"),
        (49, True, "fine"), (95, True, "unknown"),
    ],
)  # fmt: skip
def test_memory_near_its_limit(used, has_cache, expected):
    found, not_checked = running(live=LiveUsage(mem_bytes=used * GIB, mem_has_page_cache=has_cache))
    assert expected == (
        "full" if found else "unknown" if "memory-pressure" in not_checked else "fine"
    )


@pytest.mark.parametrize(
    ("minutes", "now_gib", "gib_at", "hours_left", "is_told"),
    [
        (10, 60, lambda ago: ago / 360, 20, True), (9, 60, lambda ago: ago / 360, 20, False),
        (60, 50, lambda ago: ago / 360, 20, True), (60, 49, lambda ago: ago / 360, 20, False),
        (60, 60, lambda ago: ago / 1000, 20, True), (60, 60, lambda ago: ago / 1100, 20, False),
        (60, 60, lambda ago: ago / 360, 3, False), (60, 60, lambda ago: 10 * (ago > 600), 20, False),
    ],
    ids=["a leak", "too short", "half full", "less", "in 11h", "in 12h", "it ends first", "one jump"],
)  # fmt: skip
def test_memory_that_grows(minutes, now_gib, gib_at, hours_left, is_told):
    ages = range(minutes * MINUTE, -1, -30)
    samples = tuple(HostSample(NOW - ago, 0, int((now_gib - gib_at(ago)) * GIB)) for ago in ages)
    found = running(traces=[HostTrace("gpu01", samples, 0)], limit_s=(2 + hours_left) * HOUR)
    assert [each.brief for each in found.findings] == ["memory grows"] * is_told


def run_of(state, *phases_of_each, **fields):
    readings = [reading(n, *phases, every_s=60) for n, phases in enumerate(phases_of_each)]
    seconds = MINUTE * sum(minutes for minutes, _ in phases_of_each[0])
    times = {"start": NOW - seconds, "elapsed_s": seconds, "limit_s": seconds}
    return findings(ended(state, gpus=len(readings), **times | fields), [scan("")], readings)


@pytest.mark.parametrize(
    ("state", "phases", "said"),
    [
        ("TIMEOUT", [(120, RESTS)], "It left its GPU idle for nearly all of its 2h."),
        ("TIMEOUT", [(10, RESTS)], "It left its GPU idle for nearly all of its 10m."),
        ("TIMEOUT", [(9, RESTS)], None),
        ("TIMEOUT", [(100, WORKS), (11, RESTS)], "It left its GPU idle for its last 10m."),
        ("TIMEOUT", [(100, WORKS), (10, RESTS)], None),
        ("COMPLETED", [(89, WORKS), (31, RESTS)], "It left its GPU idle for its last 30m."),
        ("COMPLETED", [(90, WORKS), (30, RESTS)], None),
        ("TIMEOUT", [(100, WORKS), (30, (1, 123))], None),
    ],
)
def test_a_run_that_left_its_gpus_idle(state, phases, said):
    found = run_of(state, phases)
    assert [each.message for each in found if each.kind == "idle"] == [said] * bool(said)
    assert state != "TIMEOUT" or ("more time" in found[0].advice) == (not said)


def test_a_run_that_never_used_its_second_gpu():
    phases = [(120, WORKS)], [(120, RESTS)]
    unused, oversized = run_of("COMPLETED", *phases)
    assert (unused.message, oversized.next_size.gpus) == ("It never used 1 of its 2 GPUs.", 1)
    assert run_of("TIMEOUT", *phases)[1].next_size.gpus == 1 and not unused.next_size


def test_a_run_is_starved_by_its_whole_time():
    assert kinds(run_of("CANCELLED", [(120, (40, 300))], cpus=2, cpu_s=4 * HOUR))[1:] == ["warn starved"]  # fmt: skip
    assert kinds(run_of("CANCELLED", [(105, WORKS), (15, (40, 300))], cpus=2, cpu_s=4 * HOUR))[1:] == []  # fmt: skip


@pytest.mark.parametrize(
    ("usage", "expected", "not_checked"),
    [
        ({"gpu_util_pct": 0.5}, ["warn idle"], False),
        ({"gpu_util_pct": 0.5, "gpu_coverage_pct": 50}, [], True),
        ({"gpu_util_pct": 50}, [], True),
        ({}, [], True),
    ],
)
def test_a_mean_alone_shows_only_a_run_that_did_nothing(usage, expected, not_checked):
    verdict = judge(evidence(ended("CANCELLED", **usage)))
    assert (kinds(verdict.findings)[1:], "idle" in verdict.not_checked) == (expected, not_checked)


@pytest.mark.parametrize(
    ("idle_minutes", "cancel_if", "expected", "when"),
    [
        ([29, 40], "all", "warn idle", "in about 31m"), ([30, 40], "all", "bad idle", "in about 30m"),
        ([60, 60], "all", "bad idle", "at any moment"), ([20, 40], "any", "bad idle", "in about 20m"),
        ([40], "any", "bad unused-gpus", "in about 20m"), ([40], "all", "warn unused-gpus", "idle for 40m"),
    ],
)  # fmt: skip
def test_the_sites_rule_for_idle_jobs(idle_minutes, cancel_if, expected, when):
    rule = IdleRule(cancel_after_s=HOUR, cancel_if=cancel_if)
    readings = at(*[0] * len(idle_minutes), 90)[:2]
    idle_s = [MINUTE * each for each in idle_minutes]
    found = findings(job(1, on=[0, 1]), None, readings, idle_s, idle_rule=rule)
    assert kinds(found) == [expected] and found[0].message.endswith(f"{when}.")


@pytest.mark.parametrize(("pct", "is_decided"), [(4, False), (5, True)])
def test_one_quiet_reading_decides_nothing(pct, is_decided):
    verdict = running([reading(0, (1 / 6, (pct, 100)))])
    assert ("idle" not in verdict.not_checked) == is_decided


@pytest.mark.parametrize(("gpus", "is_decided"), [(1, True), (2, False)])
def test_a_runs_mean_may_hide_an_unused_gpu(gpus, is_decided):
    verdict = judge(evidence(ended("CANCELLED", gpus=gpus, gpu_util_pct=50)))
    assert ("unused-gpus" not in verdict.not_checked) == is_decided


def busy(cpus):
    samples = tuple(HostSample(NOW - ago, cpus * (HOUR - ago), 0) for ago in range(HOUR, -1, -60))
    return [HostTrace("gpu01", samples, 0)]


@pytest.mark.parametrize(
    ("readings", "cpus", "expected"),
    [((40, 40), 7.5, "warn starved"), ((BURSTS,) * 4, 2, "warn starved"), ((BURSTS,) * 4, 4, "info underused")],
)  # fmt: skip
def test_cpus_are_counted_for_each_node(readings, cpus, expected):
    verdict = running(at(*readings), traces=busy(cpus), cpus=16, nodes=("gpu01", "gpu02"))
    assert kinds(verdict.findings) == [expected]


def test_a_run_with_idle_cpus_was_not_starved():
    assert kinds(run_of("CANCELLED", [(120, (40, 300))], cpus=8, cpu_s=4 * HOUR))[1:] == []


@pytest.mark.parametrize(("count", "expected"), [(2, []), (3, ["warn straggler"]), (5, ["warn straggler"])])  # fmt: skip
def test_a_straggler_needs_two_peers(count, expected):
    assert kinds(running(at(40, *[90] * (count - 1))).findings) == expected


def test_a_job_near_its_memory_limit_is_advised_half_as_much_again_as_it_uses():
    (found,) = running(live=LiveUsage(mem_bytes=90 * GIB)).findings
    assert found.next_size.mem_bytes == 135 * GIB
