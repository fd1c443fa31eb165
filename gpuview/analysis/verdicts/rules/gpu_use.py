"""How well a running job uses its GPUs, by their last minutes."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.verdicts.rules.host_use import BusyCpus
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.power import may_be_spinning
from gpuview.model.settings import Settings
from gpuview.model.units import MINUTE, format_duration, mean
from gpuview.schedulers.dialects import DIALECTS

WINDOW_S, PARTS = 10 * MINUTE, 5
START_UP_S = 5 * MINUTE
WORKING_PCT = 5
STARVED_PCT, UNDERUSED_PCT, FULL_CPUS = 70, 25, 0.85
BUSY_PEERS_PCT, STRAGGLER_SHARE = 80, 0.7


class Use(NamedTuple):
    """A GPU's mean utilisation in each part of the window. One long pause is not a pattern."""

    gpu: HeldGpu
    parts: Sequence[float]

    @property
    def pct(self) -> float:
        return fmean(self.parts)

    def stays_between(self, low_pct: float, high_pct: float) -> bool:
        """Few samples scatter, so the lowest and the highest part do not count."""
        inner = sorted(self.parts)[1:-1]
        return low_pct <= inner[0] and inner[-1] <= high_pct


def recent_uses(gpus: Sequence[HeldGpu], since: float) -> list[Use]:
    """Empty unless each was measured throughout, after the job's start-up."""
    uses = []
    for gpu in gpus:
        trace = gpu.reading.trace
        start = trace.samples[-1].time - WINDOW_S if trace.samples else 0
        if start < since + START_UP_S:
            return []
        samples = trace.since(start)
        times = [sample.time for sample in samples]
        edges = [bisect_right(times, start + WINDOW_S * at / PARTS) for at in range(PARTS + 1)]
        means = (mean([each.util_pct for each in samples[a:b]]) for a, b in pairwise(edges))
        if len(parts := [pct for pct in means if pct is not None]) < PARTS - 1:
            return []
        uses.append(Use(gpu, parts))
    return uses


def _place(gpu: HeldGpu) -> str:
    return f"GPU {gpu.reading.label} of {gpu.node}"


def faults(job: Job, gpus: Sequence[HeldGpu]) -> Iterator[Finding]:
    for gpu in gpus:
        health = gpu.reading.health
        is_slow = (health.thermal_slowdown or health.hardware_slowdown) and not health.is_faulty
        found = [each for each in gpu.findings if (each.kind, each.severity) == ("hardware", "bad")]
        for finding in found:
            exclude = DIALECTS[job.scheduler].exclude_option([gpu.node])
            finding = finding._replace(advice=f"Tell the admins. Next time: {exclude}")
            if is_slow and len(found) == 1 and len(gpus) > 1:
                message = f"{_place(gpu)} is throttled, and may hold the others back."
                yield finding._replace(
                    kind="straggler", message=message, evidence=(finding.message,)
                )
            else:
                yield finding._replace(message=f"{_place(gpu)}: {finding.message}.")


def idle(job: Job, gpus: Sequence[HeldGpu], rule: Settings) -> Iterator[Finding]:
    """With a warning where the site cancels such jobs."""
    times_s = [gpu.idle_s for gpu in gpus if gpu.idle_s is not None]
    for finding in _idle(job, gpus, rule.idle_below_pct):
        is_any = rule.idle_cancel_if == "any"
        if not rule.idle_cancel_after_s or not (is_any or finding.kind == "idle"):
            yield finding
            continue
        left_s = rule.idle_cancel_after_s - (max(times_s) if is_any else min(times_s))
        when = f"in about {format_duration(left_s)}" if left_s >= MINUTE else "at any moment"
        allowed = format_duration(rule.idle_cancel_after_s)
        yield finding._replace(
            severity="bad" if left_s <= rule.idle_cancel_after_s / 2 else "warn",
            message=f"{finding.message} This site allows {allowed}, and may cancel it {when}.",
        )


def _idle(job: Job, gpus: Sequence[HeldGpu], below_pct: float) -> Iterator[Finding]:
    if not (unused := [gpu for gpu in gpus if gpu.idle_s is not None]):
        return
    count, held = len(unused), job.gpus or len(gpus)
    duration = format_duration(min(gpu.idle_s or 0 for gpu in unused))
    names = ", ".join(f"{gpu.node}:{gpu.reading.label}" for gpu in unused[:6])
    evidence = (f"{names}{' and more' if count > 6 else ''} under {below_pct:g}% in every sample",)
    if count >= held:
        which = "its GPU" if held == 1 else f"its {held} GPUs"
        message = f"It has left {which} idle for {duration}."
        advice = "Check that it is not stuck; cancel it if it is done."
        yield Finding("idle", "warn", f"idle {duration}", message, advice, evidence)
        return
    message = f"It has left {count} of its {held} GPUs idle for {duration}."
    advice = "Start a process for each GPU, or ask for fewer."
    finding = Finding("unused-gpus", "warn", f"{count} of {held} idle", message, advice, evidence)
    # On several nodes, the busiest one may need all that it has.
    yield finding._replace(next_size=JobSize(gpus=held - count) if len(job.nodes) == 1 else None)


def straggler(uses: Sequence[Use]) -> Iterator[Finding]:
    """Peers that only spin are waiting for a rank that evaluates or saves."""
    if len(uses) < 3:
        return
    slowest, *peers = sorted(uses, key=lambda use: use.pct)
    usual_pct = median(use.pct for use in peers)
    is_apart = slowest.stays_between(WORKING_PCT, STRAGGLER_SHARE * usual_pct)
    if is_apart and peers[0].pct >= BUSY_PEERS_PCT:
        if all(may_be_spinning(use.gpu.reading) for use in peers):
            return
        gpu, own = slowest.gpu, f"{slowest.pct:.0f}% busy for {format_duration(WINDOW_S)}"
        yield Finding(
            "straggler",
            "warn",
            "straggler",
            f"{_place(gpu)} looks like a straggler.",
            "The others may wait for it. Check that rank's data and CPUs.",
            (f"{own}, against {usual_pct:.0f}% on the others",),
            gpu.node,
            gpu.reading.label,
        )


def starved(job: Job, uses: Sequence[Use], cpus: BusyCpus | None) -> Iterator[Finding]:
    """Or underused, where the CPUs do not explain it."""
    working = [use for use in uses if use.gpu.idle_s is None]
    if not working or not all(use.stays_between(WORKING_PCT, STARVED_PCT) for use in working):
        return
    pct = fmean(use.pct for use in working)
    which = "its GPU was" if len(working) == 1 else f"{len(working)} GPUs were"
    evidence = [f"{which} {pct:.0f}% busy over the last {format_duration(WINDOW_S)}"]
    evidence += [str(cpus)] if cpus else []
    if cpus and cpus.busy >= FULL_CPUS * cpus.held:
        advice = "Use more data loader workers, and more CPUs."
        message = "It looks starved: its GPUs wait for its CPUs."
        finding = Finding("starved", "warn", "starved", message, advice, tuple(evidence))
        yield finding._replace(next_size=JobSize(cpus=2 * (job.cpus or 1)))
    elif pct < UNDERUSED_PCT:
        advice = "Try a larger batch, more data loader workers or faster storage."
        message = "It makes little use of its GPUs."
        yield Finding("underused", "info", "underused", message, advice, tuple(evidence))
