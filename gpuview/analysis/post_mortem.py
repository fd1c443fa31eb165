"""How a run ended, and what to ask for next time."""

import math
import signal
from collections.abc import Iterator, Sequence

from gpuview.analysis.recorded import is_partly_measured
from gpuview.analysis.usage import cpu_efficiency_pct, memory_efficiency_pct, time_efficiency_pct
from gpuview.model.history import Step
from gpuview.model.job import LEFT_THE_QUEUE, RUNAWAY, Job
from gpuview.model.units import GIB, MINUTE, format_duration, format_size
from gpuview.schedulers.dialects import DIALECTS

LONG_ENOUGH_S = 10 * MINUTE  # usage is sampled, so a shorter run proves little
WASTEFUL_PCT = 25

_SHELL_CODES = {126: "a command could not be executed", 127: "a command was not found"}


def _signal_name(number: int) -> str:
    known = {each.value: each.name for each in signal.Signals}
    return f"signal {number} ({known[number]})" if number in known else f"signal {number}"


def ending(run: Job, steps: Sequence[Step] = ()) -> str:
    after = f" after {format_duration(run.elapsed_s or 0)}" if run.start else " before it started"
    limit = f" of {format_duration(run.limit_s)}" if run.limit_s else ""
    memory = f" It had {format_size(run.mem_bytes)}." if run.mem_bytes else ""
    said = {
        "PENDING": "It has not started yet.",
        "RUNNING": "It is still running.",
        "SUSPENDED": "It is suspended.",
        LEFT_THE_QUEUE: "It has ended. Accounting does not say yet how.",
        RUNAWAY: "Accounting calls it running, but never heard of its end. It is not counted.",
        "COMPLETED": f"It ended well{after}.",
        "OUT_OF_MEMORY": f"It ran out of host memory{after}.{memory}",
        "TIMEOUT": f"It was stopped at its time limit{limit}.",
        "CANCELLED": f"It was cancelled{f' by {run.ended_by}' if run.ended_by else ''}{after}.",
        "NODE_FAIL": f"One of its nodes failed{after}. That is not the job's fault.",
        "BOOT_FAIL": "One of its nodes failed to boot. That is not the job's fault.",
        "PREEMPTED": f"It was preempted{after}, to make room for another job.",
        "REQUEUED": f"It was put back in the queue{after}.",
        "DEADLINE": "It could not end before its deadline.",
    }.get(run.state) or _failure(run, after)
    starved = [step.id for step in steps if step.state == "OUT_OF_MEMORY"]
    if starved and run.state != "OUT_OF_MEMORY":
        said += f" Step {starved[0]} ran out of host memory."
    return said


def _failure(run: Job, after: str) -> str:
    because = f" {DIALECTS[run.scheduler].title} says: {run.reason}." if run.reason else ""
    if run.signal:
        return f"It was killed by {_signal_name(run.signal)}{after}.{because}"
    if code := run.exit_code:
        meaning = (
            f"a command got {_signal_name(code - 128)}"
            if 128 < code < 160
            else _SHELL_CODES.get(code)
        )
        return (
            f"It failed with exit code {code}{after}{f': {meaning}' if meaning else ''}.{because}"
        )
    return f"It ended as {run.state.lower().replace('_', ' ')}{after}.{because}"


def next_time(run: Job) -> Iterator[str]:
    """Only what the evidence supports."""
    if run.state == "OUT_OF_MEMORY" and run.mem_bytes:
        yield f"Ask for more memory than {format_size(run.mem_bytes)}."
    if run.state == "TIMEOUT" and run.limit_s:
        yield f"Ask for more time than {format_duration(run.limit_s)}, or save checkpoints."
    if run.state != "COMPLETED" or (run.elapsed_s or 0) < LONG_ENOUGH_S:
        return

    def is_low(pct: float | None) -> bool:
        return pct is not None and pct < WASTEFUL_PCT

    enough = math.ceil(1.5 * (run.usage.mem_peak_bytes or 0) / GIB) * GIB
    if is_low(memory_efficiency_pct(run)) and enough < (run.mem_bytes or 0):
        yield f"{format_size(enough)} of memory in all would be 1.5 times its peak."
    if is_low(cpu_pct := cpu_efficiency_pct(run)) and (run.cpus or 0) > 2:
        busy_cpus = (cpu_pct or 0) * (run.cpus or 0) / 100
        yield f"It kept {busy_cpus:.1f} of its {run.cpus} CPUs busy: ask for fewer."
    if is_low(time_efficiency_pct(run)):
        limit = format_duration(2 * (run.elapsed_s or 0))
        yield f"A time limit of {limit} would do, and start sooner."
    if is_low(gpu_pct := run.usage.gpu_util_pct) and not is_partly_measured(run):
        yield f"Its GPUs were {gpu_pct:.0f}% busy: feed them faster, or ask for fewer."
    elif gpu_pct is None and is_low(peak_pct := run.usage.gpu_util_peak_pct):
        yield f"Its GPUs were {peak_pct:.0f}% busy at most: feed them faster, or ask for fewer."
