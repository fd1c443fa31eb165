"""Measures for how long one GPU has been spinning on low power, or has stopped."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from gpuview.analysis.verdicts.evidence import GpuEvidence
from gpuview.model.gpu import UNDER_LOAD_PCT, Gpu, Sample, Trace
from gpuview.model.power import (
    FALLEN_POWER_SHARE,
    LOW_POWER_SHARE,
    PINNED_PCT,
    may_be_spinning,
    most_power_w,
)
from gpuview.model.units import MINUTE, mean

STOPPED_PCT = 2
LONGEST_GAP_S = 3 * MINUTE  # between two recent samples of one stall
FLAT_SHARE = 0.15  # the largest spread of a spinning GPU's power, against its median
NOISE_SHARE = 0.05
LATEST_SAMPLES = 6
# It takes so much earlier work, in two samples or more, to show that a GPU once did more.
LEAST_WORK_S = 30
LONGEST_KILL_S = MINUTE  # from the scheduler's first signal to the end of the run


class Stall(NamedTuple):
    """The time for which one GPU has spun or stood still, up to its latest sample."""

    seconds: float
    is_open_ended: bool  # it may have begun before the oldest sample
    has_fallen: bool  # the GPU worked before, and has not been known to pause for nearly as long
    power_w: float | None = None  # None for a GPU that has stopped
    power_before_w: float | None = None  # where it has fallen
    traffic_pct: float | None = None


def stall_of(gpu: Gpu, since: float) -> Stall | None:
    """Returns None for a GPU that works. Samples from before `since` are another job's."""
    samples = [sample for sample in gpu.trace.since(since) if sample.util_pct is not None]
    spins = may_be_spinning(gpu)
    if not samples or gpu.util_pct is None or not (spins or gpu.util_pct <= STOPPED_PCT):
        return None
    if spins:
        samples = [sample for sample in samples if sample.power_w is not None]
    low_power_w = _low_power_w(gpu, samples) if spins else None
    if not (stalled := list(_last_unbroken(samples, low_power_w))):
        return None
    before = samples[: -len(stalled)]
    seconds = stalled[0].time - stalled[-1].time
    is_open_ended = not before and samples[0].time > since + LONGEST_GAP_S
    if not spins:
        work = [sample for sample in before if (sample.util_pct or 0) > STOPPED_PCT]
        return Stall(seconds, is_open_ended, _is_real_work(work, samples))
    powers = sorted(sample.power_w or 0 for sample in stalled)
    tenth = len(powers) // 10
    power_w = median(powers)
    if powers[-1 - tenth] - powers[tenth] > FLAT_SHARE * power_w:
        return None
    work = [sample for sample in before if _is_far_above(sample, power_w)]
    has_fallen = _is_real_work(work, samples) and seconds > 2 * _longest_spin_s(before, low_power_w)
    traffic_pct = mean(sample.mem_active_pct for sample in stalled)
    return Stall(
        seconds,
        is_open_ended,
        has_fallen,
        power_w,
        median(sample.power_w or 0 for sample in work) if has_fallen else None,
        gpu.mem_active_pct if traffic_pct is None else traffic_pct,
    )


def _low_power_w(gpu: Gpu, samples: Sequence[Sample]) -> float:
    """Returns the power up to which the GPU counts as spinning, by its limit or by its past."""
    limit_w = most_power_w(gpu)
    powers = sorted(sample.power_w or 0 for sample in samples)
    working_w = powers[-2] if len(powers) > 1 else 0  # a single peak proves nothing
    fallen_w = FALLEN_POWER_SHARE * min(working_w, limit_w or working_w)
    low_w = max(LOW_POWER_SHARE * (limit_w or 0), fallen_w)
    # Where it draws just under that, its noise must not break the stall up.
    lately_w = median([sample.power_w or 0 for sample in samples[-LATEST_SAMPLES:]] or [0])
    return max(low_w, (1 + NOISE_SHARE) * lately_w) if lately_w <= low_w else low_w


def _is_stalled(sample: Sample, low_power_w: float | None) -> bool:
    """Returns whether the GPU spins in this sample or, with no power given, has stopped."""
    if low_power_w is None:
        return (sample.util_pct or 0) <= STOPPED_PCT
    return (sample.util_pct or 0) >= PINNED_PCT and (sample.power_w or 0) <= low_power_w


def _last_unbroken(samples: Sequence[Sample], low_power_w: float | None) -> Iterator[Sample]:
    """Yields the samples backwards, as long as they are stalled and have no gap between them."""
    usual_gap_s = median([b.time - a.time for a, b in pairwise(samples[-LATEST_SAMPLES:])] or [0])
    longest_gap_s = max(LONGEST_GAP_S, 2 * usual_gap_s)
    later = None
    for sample in reversed(samples):
        age_s = samples[-1].time - (later or sample).time  # older samples lie further apart
        is_after_gap = later and later.time - sample.time > max(longest_gap_s, age_s / 2)
        if is_after_gap or not _is_stalled(sample, low_power_w):
            return
        yield (later := sample)


def _is_far_above(sample: Sample, power_w: float) -> bool:
    is_busy = (sample.util_pct or 0) >= UNDER_LOAD_PCT
    return is_busy and FALLEN_POWER_SHARE * (sample.power_w or 0) >= power_w


def _is_real_work(work: Sequence[Sample], samples: Sequence[Sample]) -> bool:
    """Returns whether those of the samples stand for more than a burst."""
    times = {sample.time for sample in work}
    work_s = sum(b.time - a.time for a, b in pairwise(samples) if a.time in times)
    return len(work) > 1 and work_s >= LEAST_WORK_S


def _longest_spin_s(samples: Sequence[Sample], low_power_w: float | None) -> float:
    """Returns the longest time for which the GPU spun, and then went on with its work."""
    stretches = groupby(samples, key=lambda sample: _is_stalled(sample, low_power_w))
    spins = [list(stretch) for is_stalled, stretch in stretches if is_stalled]
    return max((spin[-1].time - spin[0].time for spin in spins), default=0)


def before_the_kill(gpus: Sequence[GpuEvidence]) -> list[GpuEvidence]:
    """Returns an ended run's GPUs without the last samples, which show its processes dying."""
    busy_times = (
        sample.time
        for gpu in gpus
        for sample in gpu.reading.trace.since(gpu.read_at - LONGEST_KILL_S - gpu.step_s)
        if (sample.util_pct or 0) >= PINNED_PCT
    )
    if (last_busy := max(busy_times, default=None)) is None:
        return list(gpus)
    return [gpu._replace(reading=as_at(gpu.reading, last_busy)) for gpu in gpus]


def as_at(gpu: Gpu, time: float) -> Gpu:
    """Returns the GPU with the figures and the trace that it had at that time."""
    samples = tuple(sample for sample in gpu.trace.since(0) if sample.time <= time)
    last = samples[-1] if samples else Sample(time, None)
    return gpu._replace(
        util_pct=last.util_pct,
        power_w=last.power_w,
        mem_used_bytes=last.mem_used_bytes,
        mem_active_pct=last.mem_active_pct,
        trace=Trace(samples, gpu.trace.quiet_since),
    )
