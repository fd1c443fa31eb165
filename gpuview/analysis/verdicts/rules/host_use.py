"""What a running job uses of its CPUs and its memory."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import ProcessRow
from gpuview.analysis.history.usage import NEARLY_FULL
from gpuview.model.finding import Finding
from gpuview.model.job import MOST_BELIEVED, Job
from gpuview.model.job_size import JobSize
from gpuview.model.recording import HostSample, LiveUsage, Recording
from gpuview.model.units import HOUR, MINUTE, format_duration, format_size, known_total

CPU_WINDOW_S = 10 * MINUTE
GROWTH_WINDOW_S, LEAST_GROWTH_WINDOW_S, GROWTH_PARTS = HOUR, 10 * MINUTE, 4
HALF_FULL, LONGEST_FORECAST_S = 0.5, 12 * HOUR
MEMORY_MARGIN = 1.5


class BusyCpus(NamedTuple):
    busy: float
    held: float
    where: str  # goes on from 'busy'

    def __str__(self) -> str:
        return f"{min(self.busy, self.held):.1f} of its {self.held:g} CPUs were busy {self.where}"


def busy_cpus(
    job: Job, recordings: Sequence[Recording], live: LiveUsage | None, here: Sequence[ProcessRow]
) -> BusyCpus | None:
    """Of the busiest node, where that is known. `here` has all its processes on this node."""
    if not job.cpus:
        return None
    on_a_node, found = job.cpus / max(1, len(job.nodes)), []
    for recording in recordings:
        last = recording.last
        first = next(each for each in recording.host if each.time >= last.time - CPU_WINDOW_S)
        if last.time - first.time >= MINUTE:
            busy = (last.cpu_s - first.cpu_s) / (last.time - first.time)
            found.append(BusyCpus(busy, on_a_node, f"on {recording.name.node}"))
    if found:
        return max(found)
    if pct := known_total({row.pid: row.process.cpu_pct for row in here if row.process}.values()):
        return BusyCpus(pct / 100, on_a_node, "just now")
    if live and live.busy_cpus is not None:
        return BusyCpus(live.busy_cpus, job.cpus, "lately")
    if live and live.cpu_s and job.elapsed_s:
        return BusyCpus(live.cpu_s / job.elapsed_s, job.cpus, "since it started")
    return None


def memory_pressure(
    job: Job, recordings: Sequence[Recording], live: LiveUsage | None
) -> Iterator[Finding]:
    if not job.mem_bytes:
        return
    limit, used, place = job.mem_bytes, job.usage.mem_used_bytes, ""
    if live:
        used = None if live.mem_has_page_cache else live.mem_bytes
    fullest = max(recordings, key=lambda each: each.last.mem_bytes, default=None)
    if fullest:
        limit, used = limit // max(1, len(job.nodes)), fullest.last.mem_bytes
        place = f" on {fullest.name.node}"
    # Far over the limit, shared pages are counted twice, or the site does not enforce it.
    if not used or not HALF_FULL * limit <= used <= MOST_BELIEVED * limit:
        return
    evidence = [f"it uses {format_size(used)} of {format_size(limit)}{place}"]
    rate = _steady_growth(fullest.host) if fullest else None
    full_in_s = max(0, limit - used) / rate if rate else None
    if (
        rate
        and full_in_s is not None
        and full_in_s < min(job.time_left_s or LONGEST_FORECAST_S, LONGEST_FORECAST_S)
    ):
        evidence.append(f"that grows by {format_size(rate * HOUR)} an hour")
        message = f"It looks set to run out of host memory in {format_duration(full_in_s)}."
        advice = "Look for a leak, and make sure that it saves a checkpoint."
        yield Finding("memory-pressure", "warn", "memory grows", message, advice, tuple(evidence))
    elif used >= NEARLY_FULL * limit:
        size = JobSize(mem_bytes=round(MEMORY_MARGIN * used * job.mem_bytes / limit))
        advice = "It may be killed if it needs more."
        message = "It is close to its limit of host memory."
        finding = Finding(
            "memory-pressure", "warn", "memory full", message, advice, tuple(evidence)
        )
        yield finding._replace(next_size=size)


def _steady_growth(samples: Sequence[HostSample]) -> float | None:
    """In bytes a second, if it has grown at about that rate in each part of the window."""
    recent = [each for each in samples if each.time >= samples[-1].time - GROWTH_WINDOW_S]
    first, last = recent[0], recent[-1]
    if (span_s := last.time - first.time) < LEAST_GROWTH_WINDOW_S:
        return None
    marks = [
        min(recent, key=lambda each: abs(each.time - first.time - span_s * at / GROWTH_PARTS))
        for at in range(GROWTH_PARTS + 1)
    ]
    rate = (last.mem_bytes - first.mem_bytes) / span_s
    is_steady = all(
        b.mem_bytes - a.mem_bytes > rate / 2 * (b.time - a.time) for a, b in pairwise(marks)
    )
    return rate if rate > 0 and is_steady else None
