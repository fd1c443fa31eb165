"""Measures how many CPUs a job keeps busy, and finds one that is running out of host memory."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuview.analysis.history.usage import NEARLY_FULL
from gpuview.analysis.verdicts.evidence import HostUse, JobEvidence
from gpuview.analysis.verdicts.rule import Rule, Undecided, is_running
from gpuview.model.finding import Finding
from gpuview.model.job import MOST_BELIEVED
from gpuview.model.job_size import JobSize
from gpuview.model.recording import HostSample
from gpuview.model.units import HOUR, MINUTE, format_duration, format_size

CPU_WINDOW_S = 10 * MINUTE
# Memory must have grown steadily in each part of a window that is at least so long.
GROWTH_WINDOW_S = HOUR
LEAST_GROWTH_WINDOW_S = 10 * MINUTE
GROWTH_PARTS = 4
HALF_FULL = 0.5
LONGEST_FORECAST_S = 12 * HOUR
MEMORY_MARGIN = 1.5


class BusyCpus(NamedTuple):
    busy: float
    held: float
    where: str  # the words that follow 'busy'
    is_of_one_node: bool = False

    def __str__(self) -> str:
        return f"{min(self.busy, self.held):.1f} of its {self.held:g} CPUs were busy {self.where}"


def busy_cpus(evidence: JobEvidence) -> BusyCpus | None:
    """Returns the CPUs that the job keeps busy: on its busiest node, where that is known."""
    job = evidence.job
    host = evidence.host or HostUse()
    if not job.cpus:
        return None
    if job.has_ended:
        is_known = job.usage.cpu_s and job.elapsed_s
        busy = (job.usage.cpu_s or 0) / (job.elapsed_s or 1)
        return BusyCpus(busy, job.cpus, "on average") if is_known else None
    on_a_node = job.cpus / max(1, len(job.nodes))
    recorded = []
    for trace in host.current_traces:
        last = trace.samples[-1]
        first = next(each for each in trace.samples if each.time >= last.time - CPU_WINDOW_S)
        if last.time - first.time >= MINUTE:
            busy = (last.cpu_s - first.cpu_s) / (last.time - first.time)
            recorded.append(BusyCpus(busy, on_a_node, f"on {trace.node}", is_of_one_node=True))
    if recorded:
        return max(recorded)
    if host.busy_cpus_here:
        return BusyCpus(host.busy_cpus_here, on_a_node, "just now", is_of_one_node=True)
    if host.live and host.live.busy_cpus is not None:
        return BusyCpus(host.live.busy_cpus, job.cpus, "lately")
    if host.live and host.live.cpu_s and job.elapsed_s:
        return BusyCpus(host.live.cpu_s / job.elapsed_s, job.cpus, "since it started")
    return None


def _memory_pressure(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    job = evidence.job
    host = evidence.host or HostUse()
    if not (limit := job.mem_bytes):
        return
    used = job.usage.mem_used_bytes
    place = ""
    fullest = max(host.current_traces, key=lambda each: each.samples[-1].mem_bytes, default=None)
    if fullest:
        limit //= max(1, len(job.nodes))
        used = fullest.samples[-1].mem_bytes
        place = f" on {fullest.node}"
    elif host.live:
        used = host.live.mem_bytes
    if used is not None and used < HALF_FULL * limit:
        return
    # Far over the limit, shared pages are counted twice, or the site does not enforce it.
    has_page_cache = not fullest and host.live and host.live.mem_has_page_cache
    if used is None or has_page_cache or used > MOST_BELIEVED * limit:
        yield Undecided(("memory-pressure",))
        return
    said = f"it uses {format_size(used)} of {format_size(limit)}{place}"
    rate = _steady_growth(fullest.samples) if fullest else None
    horizon_s = min(job.time_left_s or LONGEST_FORECAST_S, LONGEST_FORECAST_S)
    if rate and (full_in_s := max(0, limit - used) / rate) < horizon_s:
        growth = f"that grows by {format_size(rate * HOUR)} an hour"
        message = f"It looks set to run out of host memory in {format_duration(full_in_s)}."
        advice = "Look for a leak, and make sure that it saves a checkpoint."
        yield Finding("memory-pressure", "warn", "memory grows", message, advice, (said, growth))
    elif used >= NEARLY_FULL * limit:
        size = JobSize(mem_bytes=round(MEMORY_MARGIN * used * job.mem_bytes / limit))
        message = "It is close to its limit of host memory."
        advice = "It may be killed if it needs more."
        yield Finding(
            "memory-pressure", "warn", "memory full", message, advice, (said,), next_size=size
        )


def _steady_growth(samples: Sequence[HostSample]) -> float | None:
    """Returns the growth in bytes a second, if it was about that in each part of the window."""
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


MEMORY_PRESSURE = Rule(("memory-pressure",), is_running, _memory_pressure, needs=("host",))
