"""Works out what a job should ask for next time, only from what was measured."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.gpus.recorded import is_partly_measured
from gpuview.analysis.history.usage import cpu_efficiency_pct, time_efficiency_pct
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.logs import logs_until_its_end, time_to_finish, with_progress
from gpuview.analysis.verdicts.rule import Rule
from gpuview.analysis.verdicts.rules.ending import failure_of
from gpuview.analysis.verdicts.rules.host_use import MEMORY_MARGIN
from gpuview.analysis.verdicts.rules.log_health import TIME_MARGIN, unusual_silence
from gpuview.model.finding import Finding
from gpuview.model.gpu_time import UNUSED_PCT
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.log_scan import LogScan
from gpuview.model.units import GIB, MINUTE, format_duration, format_progress, format_size, percent

LONG_ENOUGH_S = 10 * MINUTE  # usage is sampled, so a shorter run proves little
WASTEFUL_PCT = 25
CPU_MARGIN = RUN_TIME_MARGIN = 2  # only their means are known
TIME_STEP_S = 15 * MINUTE
MEMORY_HEADROOM = GIB // 2  # for what it took in the instant before the recorder was killed


class Saving(NamedTuple):
    evidence: str
    size: JobSize = JobSize()


def _rounded_up(seconds: float) -> float:
    return math.ceil(seconds / TIME_STEP_S) * TIME_STEP_S


def _is_low(pct: float | None) -> bool:
    return pct is not None and pct < WASTEFUL_PCT


def enough_memory(run: Job) -> int | None:
    """Returns what each node surely needs at most. Samples cannot tell: they miss short peaks."""
    if not (ceiling := run.usage.mem_ceiling_bytes) or run.usage.is_partly_accounted:
        return None
    return math.ceil((MEMORY_MARGIN * ceiling + MEMORY_HEADROOM) / GIB) * GIB


def _savings(run: Job) -> Iterator[Saving]:
    elapsed_s, nodes = run.elapsed_s or 0, max(1, len(run.nodes))
    ceiling, asked = run.usage.mem_ceiling_bytes, (run.mem_bytes or 0) / nodes
    if (enough := enough_memory(run)) and _is_low(percent(ceiling, asked)) and enough < asked:
        each = " on any node" if nodes > 1 else ""
        peak = f"{format_size(ceiling or 0)} of {format_size(asked)}{each}"
        yield Saving(f"its memory never rose above {peak}", JobSize(mem_bytes=enough * nodes))
    if _is_low(cpu_pct := cpu_efficiency_pct(run)) and (cpus := run.cpus or 0) > 2 * nodes:
        busy = (cpu_pct or 0) * cpus / 100
        # All of that work may have been on one node.
        fewer = max(nodes * math.ceil(CPU_MARGIN * busy), min(run.gpus or 1, cpus))
        # If it came in bursts, the job takes up to half as long again.
        has_time = (run.limit_s or math.inf) >= RUN_TIME_MARGIN * elapsed_s
        size = JobSize(cpus=fewer if has_time and fewer < cpus else None)
        yield Saving(f"it kept {busy:.1f} of its {cpus} CPUs busy", size)
    yield from _gpu_savings(run)
    if _is_low(time_efficiency_pct(run)):
        evidence = f"it took {format_duration(elapsed_s)} of {format_duration(run.limit_s or 0)}"
        yield Saving(evidence, JobSize(time_s=_rounded_up(RUN_TIME_MARGIN * elapsed_s)))


def _gpu_savings(run: Job) -> Iterator[Saving]:
    usage = run.usage
    if is_partly_measured(run):
        return
    unused = sum(pct is not None and pct < UNUSED_PCT for _, _, pct in usage.gpu_utils)
    if run.gpus and 0 < unused < run.gpus:
        # On several nodes, the busiest one may need all that it has.
        size = JobSize(gpus=run.gpus - unused if len(run.nodes) == 1 else None)
        yield Saving(f"it left {unused} of its {run.gpus} GPUs unused", size)
    elif _is_low(usage.gpu_util_pct):
        yield Saving(f"its GPUs were {usage.gpu_util_pct:.0f}% busy")
    elif usage.gpu_util_pct is None and _is_low(usage.gpu_util_peak_pct):
        yield Saving(f"its GPUs were {usage.gpu_util_peak_pct:.0f}% busy at most")


def is_too_short_to_size(run: Job) -> bool:
    return (run.elapsed_s or 0) < LONG_ENOUGH_S


def _oversized(evidence: JobEvidence) -> Iterator[Finding]:
    run = evidence.job
    if not (savings := list(_savings(run))) or failure_of(run, evidence.readable_logs):
        return
    # Each saving names one part of the size at most.
    parts = zip(*(each.size for each in savings), strict=True)
    size = JobSize._make(next(filter(None, part), None) for part in parts)
    advice = "" if any(size) else "Ask for less, or keep what it holds busier."
    said = tuple(each.evidence for each in savings)
    message = "It asked for more than it used."
    finding = Finding("oversized", "info", "oversized", message, advice, said)
    yield finding._replace(next_size=size if any(size) else None)


def with_time_needed(finding: Finding, run: Job, logs: Sequence[LogScan]) -> Finding:
    """Adds the time that a run at its limit would have needed, unless its log had gone silent."""
    if silence := unusual_silence(run, logs_until_its_end(run, logs)):
        evidence = f"its log was silent for its last {format_duration(silence.seconds)}"
        advice = "It may have been stuck, and then more time would not help."
        return finding._replace(evidence=(evidence, *finding.evidence), advice=advice)
    _, progress = with_progress(logs) or (None, None)
    if not progress or not (left := time_to_finish(run, logs)) or not run.elapsed_s:
        return finding
    size = JobSize(time_s=_rounded_up(TIME_MARGIN * (run.elapsed_s + left.seconds)))
    done = format_progress(100 * progress.done)
    evidence = f"it was {done} done, and needed about {format_duration(left.seconds)} more"
    return finding._replace(
        evidence=(evidence, *finding.evidence),
        advice="Save checkpoints and resume, or ask for more time.",
        next_size=size,
    )


OVERSIZED = Rule(
    ("oversized",),
    lambda job: job.state == "COMPLETED" and not is_too_short_to_size(job),
    _oversized,
    uses=("gpus",),
)
