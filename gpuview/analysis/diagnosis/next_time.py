"""What to ask for next time, only from what was measured."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.diagnosis.host_use import MEMORY_MARGIN
from gpuview.analysis.diagnosis.log_health import TIME_MARGIN, unusual_silence
from gpuview.analysis.diagnosis.logs import time_to_finish, with_progress
from gpuview.analysis.recorded import is_partly_measured
from gpuview.analysis.usage import cpu_efficiency_pct, memory_efficiency_pct, time_efficiency_pct
from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobSize
from gpuview.model.log_scan import LogScan
from gpuview.model.units import GIB, MINUTE, format_duration, format_size
from gpuview.schedulers.dialects import DIALECTS

LONG_ENOUGH_S = 10 * MINUTE  # usage is sampled, so a shorter run proves little
WASTEFUL_PCT, UNUSED_PCT = 25, 1
CPU_MARGIN = RUN_TIME_MARGIN = 2  # only their means are known
TIME_STEP_S = 15 * MINUTE


class Saving(NamedTuple):
    evidence: str
    size: JobSize = JobSize()


def _rounded_up(seconds: float) -> float:
    return math.ceil(seconds / TIME_STEP_S) * TIME_STEP_S


def _is_low(pct: float | None) -> bool:
    return pct is not None and pct < WASTEFUL_PCT


def _savings(run: Job) -> Iterator[Saving]:
    usage, elapsed_s = run.usage, run.elapsed_s or 0
    peak, asked = usage.mem_peak_bytes or 0, run.mem_bytes or 0
    enough = math.ceil(MEMORY_MARGIN * peak / GIB) * GIB
    if _is_low(memory_efficiency_pct(run)) and 0 < enough < asked:
        evidence = f"its memory peaked at {format_size(peak)} of {format_size(asked)}"
        yield Saving(evidence, JobSize(mem_bytes=enough))
    if _is_low(cpu_pct := cpu_efficiency_pct(run)) and (cpus := run.cpus or 0) > 2:
        busy = (cpu_pct or 0) * cpus / 100
        size = JobSize(cpus=max(math.ceil(CPU_MARGIN * busy), min(run.gpus or 1, cpus)))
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
        yield Saving(
            f"it left {unused} of its {run.gpus} GPUs unused", JobSize(gpus=run.gpus - unused)
        )
    elif _is_low(usage.gpu_util_pct):
        yield Saving(f"its GPUs were {usage.gpu_util_pct:.0f}% busy")
    elif usage.gpu_util_pct is None and _is_low(usage.gpu_util_peak_pct):
        yield Saving(f"its GPUs were {usage.gpu_util_peak_pct:.0f}% busy at most")


def is_too_short_to_size(run: Job) -> bool:
    return (run.elapsed_s or 0) < LONG_ENOUGH_S


def oversized(run: Job) -> Finding | None:
    """Of a run that ended well."""
    if is_too_short_to_size(run) or not (savings := list(_savings(run))):
        return None
    dialect = DIALECTS[run.scheduler]
    options = " ".join(
        option for each in savings for option in dialect.size_options(run, each.size)
    )
    advice = f"Next time: {options}" if options else "Ask for less, or feed its GPUs faster."
    evidence = tuple(each.evidence for each in savings)
    return Finding(
        "oversized", "info", "oversized", "It asked for more than it used.", advice, evidence
    )


def with_time_needed(finding: Finding, run: Job, logs: Sequence[LogScan]) -> Finding:
    """For a run that reached its time limit. More time would not help one that was stuck."""
    at_its_end = [log._replace(read_at=run.end or 0) for log in logs]
    if silence := unusual_silence(run, at_its_end):
        evidence = f"its log was silent for its last {format_duration(silence.seconds)}"
        advice = "It may have been stuck, and then more time would not help."
        return finding._replace(evidence=(evidence, *finding.evidence), advice=advice)
    _, progress = with_progress(logs) or (None, None)
    if not progress or not (left := time_to_finish(run, logs)) or not run.elapsed_s:
        return finding
    size = JobSize(time_s=_rounded_up(TIME_MARGIN * (run.elapsed_s + left.seconds)))
    options = " ".join(DIALECTS[run.scheduler].size_options(run, size))
    evidence = (
        f"it was {progress.done:.0%} done, and needed about {format_duration(left.seconds)} more"
    )
    advice = f"Save checkpoints and resume, or next time: {options}"
    return finding._replace(evidence=(evidence, *finding.evidence), advice=advice)
