"""How a run ended, what its log blames, and what to ask for next time."""
# ruff: noqa: E501  (a cause to a line)

import math
import re
import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.usage import cpu_efficiency_pct, memory_efficiency_pct, time_efficiency_pct
from gpuview.model.history import Step
from gpuview.model.job import Job
from gpuview.model.log import without_colours
from gpuview.model.units import GIB, MINUTE, format_duration, format_size

LINES_SEARCHED = 400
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
    because = f" Grid Engine says: {run.reason}." if run.reason else ""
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


class Clue(NamedTuple):
    line: int
    cause: str
    advice: str


# The first that is found counts: a GPU that runs out of memory makes NCCL complain as well.
_CAUSES = (
    (r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|RESOURCE_EXHAUSTED", "CUDA out of memory", "Use a smaller batch, or GPUs with more memory."),
    (r"Disk quota exceeded|No space left on device", "disk quota or disk full", "Make room, or write elsewhere."),
    (r"oom[-_]kill", "out of host memory", ""),
    (r"uncorrectable ECC|fallen off the bus", "a faulty GPU", "Tell the admins, and exclude that node."),
    (r"NCCL (error|WARN)|nccl\w+Error|Watchdog caught collective", "an NCCL error", "Another rank may have died first; NCCL_DEBUG=INFO tells more."),
    (r"^(\[rank\d+\]: ?|\d+: )?[\w.]*(Error|Exception)\b", "a Python exception", ""),
    (r"Segmentation fault|command not found", "a command that crashed or is missing", ""),
)  # fmt: skip


def likely_cause(lines: Sequence[str]) -> Clue | None:
    first = max(0, len(lines) - LINES_SEARCHED)
    tail = [without_colours(line) for line in lines[first:]]
    traceback = any("Traceback (most recent call last)" in line for line in tail)
    for pattern, cause, advice in _CAUSES:
        hits = [at for at, line in enumerate(tail) if re.search(pattern, line)]
        if hits and (traceback or "Python" not in cause):
            return Clue(first + hits[-1], cause, advice)
    return None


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

    enough = math.ceil(1.5 * (run.mem_peak_bytes or 0) / GIB) * GIB
    if is_low(memory_efficiency_pct(run)) and enough < (run.mem_bytes or 0):
        yield f"{format_size(enough)} of memory in all would leave half as much again as its peak."
    if is_low(cpu_pct := cpu_efficiency_pct(run)) and (run.cpus or 0) > 2:
        yield f"It kept {(cpu_pct or 0) * (run.cpus or 0) / 100:.1f} of its {run.cpus} CPUs busy: ask for fewer."
    if is_low(time_efficiency_pct(run)):
        yield f"A time limit of {format_duration(2 * (run.elapsed_s or 0))} would do, and start sooner."
    if is_low(run.gpu_util_pct):
        yield f"Its GPUs were {run.gpu_util_pct:.0f}% busy: feed them faster, or ask for fewer."
