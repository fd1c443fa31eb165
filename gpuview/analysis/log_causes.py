"""The line of a job's log that explains its failure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.model.finding import Finding
from gpuview.model.log import without_colours

LINES_SEARCHED = 400


class Cause(NamedTuple):
    kind: str
    pattern: str
    brief: str
    advice: str = ""
    needs_traceback: bool = False


# The first that is found counts: a GPU that runs out of memory makes NCCL complain as well.
CAUSES = (
    Cause(
        kind="gpu-oom",
        pattern=r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|RESOURCE_EXHAUSTED",
        brief="CUDA out of memory",
        advice="Use a smaller batch, or GPUs with more memory.",
    ),
    Cause(
        kind="disk",
        pattern=r"Disk quota exceeded|No space left on device",
        brief="disk quota or disk full",
        advice="Make room, or write elsewhere.",
    ),
    Cause(kind="host-oom", pattern=r"oom[-_]kill", brief="out of host memory"),
    Cause(
        kind="hardware",
        pattern=r"uncorrectable ECC|fallen off the bus",
        brief="a faulty GPU",
        advice="Tell the admins, and exclude that node.",
    ),
    Cause(
        kind="collective",
        pattern=r"NCCL (error|WARN)|nccl\w+Error|Watchdog caught collective",
        brief="an NCCL error",
        advice="Another rank may have died first; NCCL_DEBUG=INFO tells more.",
    ),
    Cause(
        kind="exception",
        pattern=r"^(\[rank\d+\]: ?|\d+: )?[\w.]*(Error|Exception)\b",
        brief="a Python exception",
        needs_traceback=True,
    ),
    Cause(
        kind="crash",
        pattern=r"Segmentation fault|command not found",
        brief="a command that crashed or is missing",
    ),
)


def likely_cause(lines: Sequence[str]) -> Finding | None:
    first = max(0, len(lines) - LINES_SEARCHED)
    tail = [without_colours(line) for line in lines[first:]]
    has_traceback = any("Traceback (most recent call last)" in line for line in tail)
    for cause in CAUSES:
        hits = [at for at, line in enumerate(tail) if re.search(cause.pattern, line)]
        if hits and (has_traceback or not cause.needs_traceback):
            return Finding(
                kind=cause.kind,
                severity="bad",
                brief=cause.brief,
                message=f"Likely cause, by its log: {cause.brief}",
                advice=cause.advice,
                evidence=(tail[hits[-1]],),
                log_line=first + hits[-1],
            )
    return None
