"""Finds GPUs that are faulty, slower than their peers, or kept waiting."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from gpuview.analysis.gpus.findings import findings_of
from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.rule import Rule, Undecided, has_run, holds_nodes, is_running
from gpuview.analysis.verdicts.rules.host_use import BusyCpus, busy_cpus
from gpuview.analysis.verdicts.rules.log_health import is_pausing
from gpuview.analysis.verdicts.stalls import STOPPED_PCT
from gpuview.model.finding import Finding
from gpuview.model.gpu_time import UNUSED_PCT
from gpuview.model.job_size import JobSize
from gpuview.model.power import WORKING_PCT, may_be_spinning
from gpuview.model.units import MINUTE, format_duration, mean
from gpuview.schedulers.dialects import DIALECTS

WINDOW_S = 10 * MINUTE
PARTS = 5  # of the window
START_UP_S = 5 * MINUTE
STARVED_PCT = 70
FULL_CPUS = 0.85  # of those that the job holds
ONE_CPU = (0.7, 1.5)  # busy CPUs for each GPU, where a process loads its own data
LEAST_WAITING_SHARE = 0.25  # of the samples, in which a GPU that is fed in bursts has stopped
BUSY_PEERS_PCT = 80
STRAGGLER_SHARE = 0.7  # of its peers' utilisation

_MEANS_HIDE_BURSTS = "its readings are means, which cannot tell if it waits for its data loader"


class Use(NamedTuple):
    """A GPU's mean utilisation in each part of the window. One long pause is not a pattern."""

    gpu: GpuEvidence
    parts: Sequence[float]
    waiting_share: float  # of its samples, in which it had stopped

    @property
    def pct(self) -> float:
        return fmean(self.parts)

    def stays_between(self, low_pct: float, high_pct: float) -> bool:
        """Ignores the lowest and the highest part, since few samples scatter."""
        inner = sorted(self.parts)[1:-1]
        return low_pct <= inner[0] and inner[-1] <= high_pct


def _window_s(evidence: JobEvidence) -> float | None:
    """Returns the time to judge: the last minutes, or an ended run but for its start-up."""
    job = evidence.job
    step_s = max((gpu.step_s for gpu in evidence.judged_gpus), default=0)
    last_read = min((gpu.read_at for gpu in evidence.judged_gpus), default=0)
    usable_s = last_read - (job.start or 0) - step_s - START_UP_S
    if usable_s < WINDOW_S or (is_running(job) and is_pausing(evidence.readable_logs)):
        return None
    return usable_s if job.has_ended else WINDOW_S


def _uses(gpus: Sequence[GpuEvidence], window_s: float) -> list[Use]:
    """Returns the use of each GPU, or nothing unless each was measured throughout."""
    uses = []
    for gpu in gpus:
        start = gpu.read_at - window_s
        samples = [each for each in gpu.reading.trace.since(start) if each.util_pct is not None]
        times = [sample.time for sample in samples]
        edges = [bisect_right(times, start + window_s * at / PARTS) for at in range(PARTS + 1)]
        means = (mean([each.util_pct for each in samples[a:b]]) for a, b in pairwise(edges))
        if len(parts := [pct for pct in means if pct is not None]) < PARTS - 1:
            return []
        uses.append(Use(gpu, parts, fmean((each.util_pct or 0) <= STOPPED_PCT for each in samples)))
    return uses


def _place(gpu: GpuEvidence) -> str:
    return f"GPU {gpu.reading.label} of {gpu.node}"


def _faults(evidence: JobEvidence) -> Iterator[Finding]:
    job, gpus = evidence.job, evidence.judged_gpus
    for gpu in gpus:
        health = gpu.reading.health
        is_slow = (health.thermal_slowdown or health.hardware_slowdown) and not health.is_faulty
        shown = findings_of(gpu.reading, gpu.read_at, job.start or 0)
        found = [each for each in shown if (each.kind, each.severity) == ("hardware", "bad")]
        for finding in found:
            advice = (
                f"Tell the admins. Next time: {DIALECTS[job.scheduler].exclude_option([gpu.node])}"
            )
            finding = finding._replace(advice=advice, node=gpu.node, gpu=gpu.reading.label)
            if is_slow and len(found) == 1 and len(gpus) > 1:
                message = f"{_place(gpu)} is throttled, and may hold the others back."
                yield finding._replace(
                    kind="straggler", message=message, evidence=(finding.message,)
                )
            else:
                yield finding._replace(message=f"{_place(gpu)}: {finding.message}.")


def _straggler(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    gpus = evidence.judged_gpus
    if len(gpus) < 3 or not (window_s := _window_s(evidence)):
        return
    if not (uses := _uses(gpus, window_s)):
        yield Undecided(("straggler",))
        return
    slowest, *peers = sorted(uses, key=lambda use: use.pct)
    usual_pct = median(use.pct for use in peers)
    is_apart = slowest.stays_between(WORKING_PCT, STRAGGLER_SHARE * usual_pct)
    # Peers that only spin are waiting for a rank that evaluates or saves.
    peers_only_spin = all(may_be_spinning(use.gpu.reading) for use in peers)
    if is_apart and peers[0].pct >= BUSY_PEERS_PCT and not peers_only_spin:
        own = f"{slowest.pct:.0f}% busy for {format_duration(window_s)}"
        yield Finding(
            "straggler",
            "warn",
            "straggler",
            f"{_place(slowest.gpu)} looks like a straggler.",
            "The others may wait for it. Check that rank's data and CPUs.",
            (f"{own}, against {usual_pct:.0f}% on the others",),
            slowest.gpu.node,
            slowest.gpu.reading.label,
        )


def _low_use(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    """Finds a job starved where its CPUs explain its low use, and else underused."""
    if not (window_s := _window_s(evidence)):
        return
    if not (uses := _uses(evidence.judged_gpus, window_s)):
        yield Undecided(("starved", "underused"))
        return
    working = [use for use in uses if use.gpu.idle_s is None and use.pct >= UNUSED_PCT]
    if not working or not all(use.stays_between(UNUSED_PCT, STARVED_PCT) for use in working):
        return
    job, cpus = evidence.job, busy_cpus(evidence)
    pct = fmean(use.pct for use in working)
    is_low = pct < evidence.idle_rule.low_use_pct
    which = "its GPU was" if len(working) == 1 else f"{len(working)} GPUs were"
    when = "its run" if job.has_ended else f"the last {format_duration(window_s)}"
    said = (f"{which} {pct:.0f}% busy over {when}", *([str(cpus)] if cpus else []))
    is_fed_by_one_cpu = cpus and is_low and _has_one_busy_cpu_each(working, cpus, len(job.nodes))
    may_be_starved = is_fed_by_one_cpu and any(use.gpu.step_s for use in working)
    looks = "looked" if job.has_ended else "looks"
    if cpus and cpus.busy >= FULL_CPUS * cpus.held:
        message = f"It {looks} starved: its GPUs wait for its CPUs."
        advice = "Use more data loader workers, and more CPUs."
        more_cpus = JobSize(cpus=2 * (job.cpus or 1))
        yield Finding("starved", "warn", "starved", message, advice, said, next_size=more_cpus)
    elif is_fed_by_one_cpu and all(use.waiting_share >= LEAST_WAITING_SHARE for use in working):
        # A small model keeps one CPU busy too, but its GPU works evenly and not in bursts.
        message = f"It {looks} starved: one CPU prepares the data for each GPU."
        advice = "Give its data loader workers (num_workers); it has the CPUs for them."
        yield Finding("starved", "warn", "starved", message, advice, said)
    elif is_low:
        message = f"It {'made' if job.has_ended else 'makes'} little use of its GPUs."
        advice = "Try a larger batch, more data loader workers or faster storage."
        doubt = (_MEANS_HIDE_BURSTS,) if may_be_starved else ()
        yield Finding("underused", "info", "underused", message, advice, said + doubt)
    if not cpus or may_be_starved:
        yield Undecided(("starved",))


def _has_one_busy_cpu_each(uses: Sequence[Use], cpus: BusyCpus, nodes: int) -> bool:
    """Returns whether the GPUs have one busy CPU each, and at least as many idle ones."""
    gpus = len(uses) / (max(1, nodes) if cpus.is_of_one_node else 1)
    return ONE_CPU[0] <= cpus.busy / gpus <= ONE_CPU[1] and cpus.held >= 2 * cpus.busy


FAULTY_GPU = Rule(("hardware", "straggler"), holds_nodes, _faults, needs=("gpus",))
STRAGGLER = Rule(("straggler",), is_running, _straggler, needs=("gpus",), uses=("logs",))
LOW_USE = Rule(
    ("starved", "underused"),
    lambda job: is_running(job) or has_run(job),
    _low_use,
    needs=("gpus",),
    uses=("host", "logs"),
)
