"""Finds a job whose GPUs only wait for each other. By utilisation, it would look perfect."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from gpuview.analysis.verdicts.logs import first_failure, last_written
from gpuview.analysis.verdicts.rules.log_health import is_pausing, unusual_silence
from gpuview.logs.progress import reports_progress
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu, Sample
from gpuview.model.job import Job
from gpuview.model.log_scan import LogScan
from gpuview.model.power import (
    FALLEN_POWER_SHARE,
    LOW_POWER_SHARE,
    PINNED_PCT,
    may_be_spinning,
    most_power_w,
)
from gpuview.model.text import plural
from gpuview.model.units import MINUTE, format_duration, mean

HUNG_AFTER_S = 15 * MINUTE
# With a silent log. While one rank saves a checkpoint, its GPU stops and the others spin.
ALL_SPINNING_AFTER_S, SOME_SPINNING_AFTER_S = 5 * MINUTE, 10 * MINUTE
STOPPED_PCT = 2
LONGEST_GAP_S = 3 * MINUTE
FLAT_SHARE = 0.15  # the spread of its power, against the median
SOME_TRAFFIC_PCT, REAL_TRAFFIC_PCT = 3, 10  # of memory activity


class Stall(NamedTuple):
    """Of one GPU, up to its latest sample."""

    seconds: float
    is_open_ended: bool  # it may have begun before the oldest sample
    has_worked: bool
    power_w: float | None = None  # None for a GPU that has stopped
    traffic_pct: float | None = None


def _working_power_w(samples: Sequence[Sample]) -> float:
    """The third highest, since a single peak proves nothing."""
    powers = sorted(each.power_w for each in samples if each.power_w)
    return powers[-3] if len(powers) >= 3 else 0


def _low_power_w(gpu: Gpu, samples: Sequence[Sample]) -> float:
    limit_w, working_w = most_power_w(gpu), _working_power_w(samples)
    fallen_w = FALLEN_POWER_SHARE * min(working_w, limit_w or working_w)
    return max(LOW_POWER_SHARE * (limit_w or 0), fallen_w)


def _last_unbroken(samples: Sequence[Sample], low_power_w: float | None) -> Iterator[Sample]:
    """Backwards, while the GPU spins; or with no power given, while it has stopped."""
    later = samples[-1]
    usual_gap_s = median([b.time - a.time for a, b in pairwise(samples[-6:])] or [0])
    longest_gap_s = max(LONGEST_GAP_S, 2 * usual_gap_s)
    for sample in reversed(samples):
        # Older samples lie further apart.
        if later.time - sample.time > max(longest_gap_s, (samples[-1].time - later.time) / 2):
            return
        if sample.util_pct is None or (low_power_w is not None and sample.power_w is None):
            continue
        if low_power_w is None:
            if sample.util_pct > STOPPED_PCT:
                return
        elif sample.util_pct < PINNED_PCT or (sample.power_w or 0) > low_power_w:
            return
        yield (later := sample)


def stall_of(gpu: Gpu, since: float) -> Stall | None:
    spins, samples = may_be_spinning(gpu), gpu.trace.since(since)
    if not samples or gpu.util_pct is None or not (spins or gpu.util_pct <= STOPPED_PCT):
        return None
    stalled = list(_last_unbroken(samples, _low_power_w(gpu, samples) if spins else None))
    if len(stalled) < 3:
        return None
    stall = Stall(
        seconds=stalled[0].time - stalled[-1].time,
        is_open_ended=stalled[-1] is samples[0] and samples[0].time > since + LONGEST_GAP_S,
        has_worked=any((each.util_pct or 0) > STOPPED_PCT for each in samples),
    )
    if not spins:
        return stall
    powers = sorted(each.power_w or 0 for each in stalled)
    tenth = len(powers) // 10
    if powers[-1 - tenth] - powers[tenth] > FLAT_SHARE * median(powers):
        return None
    traffic_pct = mean(each.mem_active_pct for each in stalled)
    return stall._replace(
        power_w=median(powers),
        traffic_pct=gpu.mem_active_pct if traffic_pct is None else traffic_pct,
    )


def hung(job: Job, gpus: Sequence[Gpu], logs: Sequence[LogScan], since: float) -> Finding | None:
    """A GPU of the job that really works, or a log that still advances, rules it out."""
    readings = [gpu for gpu in gpus if gpu.util_pct is not None]
    if not any(map(may_be_spinning, readings)) or is_pausing(logs):
        return None
    stalls = [stall for gpu in readings if (stall := stall_of(gpu, since))]
    if len(stalls) < len(readings):
        return None
    spinning = [stall for stall in stalls if stall.power_w is not None]
    seconds, silence = min(stall.seconds for stall in stalls), unusual_silence(job, logs)
    with_silence_s = ALL_SPINNING_AFTER_S if spinning == stalls else SOME_SPINNING_AFTER_S
    traffic_pct = max(stall.traffic_pct or 0 for stall in spinning)
    if seconds < (with_silence_s if silence else HUNG_AFTER_S) or traffic_pct > REAL_TRAFFIC_PCT:
        return None
    log = last_written(logs)
    still_writes = log is not None and (log.silent_s or 0) < seconds / 2
    if log and still_writes and reports_progress(log.last_lines[-1]):
        return None
    doubts = [] if silence else list(_doubts(job, stalls, traffic_pct))
    if still_writes and not first_failure(logs):
        doubts.append("but its log is still written")
    return Finding(
        "hung",
        "warn" if doubts else "bad",
        f"hung{'?' if doubts else ''} {format_duration(seconds)}",
        "It may be hung." if doubts else "It looks hung.",
        "One rank may have died or fallen behind. See its log, then cancel it."
        if (job.gpus or len(stalls)) > 1
        else "A kernel may never end. See its log, then cancel it.",
        (_in_words(stalls, spinning, readings[0]), *([str(silence)] if silence else doubts)),
    )


def _doubts(job: Job, stalls: Sequence[Stall], traffic_pct: float) -> Iterator[str]:
    if unread := max(0, (job.gpus or 0) - len(stalls)):
        yield f"but nothing measures {unread} of its GPUs"
    if traffic_pct >= SOME_TRAFFIC_PCT:
        yield f"but their memory is active {traffic_pct:.0f}% of the time"
    if not all(stall.has_worked or stall.is_open_ended for stall in stalls):
        yield "but it may be a light job that never used the others"


def _in_words(stalls: Sequence[Stall], spinning: Sequence[Stall], model: Gpu) -> str:
    limit_w, power_w = most_power_w(model), mean(stall.power_w for stall in spinning) or 0
    power = (
        f"{power_w:.0f} of {limit_w:.0f} W"
        if limit_w
        else f"{power_w:.0f} W, half its usual or less"
    )
    has_no_traffic = all(each.traffic_pct is not None and each.traffic_pct < 1 for each in spinning)
    traffic = " with no memory traffic" if has_no_traffic else ""
    stopped = f", and {count} at 0%" if (count := len(stalls) - len(spinning)) else ""
    shortest = min(stalls, key=lambda stall: stall.seconds)
    duration = format_duration(shortest.seconds) + (" or more" if shortest.is_open_ended else "")
    return f"{plural(len(spinning), 'GPU')} at 100%{traffic}, at {power}{stopped}, for {duration}"
