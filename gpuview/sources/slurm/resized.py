"""Joins the records of a job that was resized. Accounting begins a new one at each change."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from gpuview.model.job import RESIZING, Job, Usage
from gpuview.model.units import known_total
from gpuview.sources.slurm.runs import with_possible_cpu_time


def with_resized_joined(runs: Sequence[Job]) -> list[Job]:
    """Returns the runs, with a resized job as one where that counts the same hours."""
    resized = {run.raw_id for run in runs if run.state == RESIZING}
    found = [run for run in runs if run.raw_id not in resized]
    for parts in parts_of_runs(run for run in runs if run.raw_id in resized):
        is_one = len({(part.nodes, part.cpus, part.gpus) for part in parts}) == 1
        found += [joined(parts)] if is_one else parts
    return found


def parts_of_runs(records: Iterable[Job]) -> list[list[Job]]:
    """Groups records by run. One that goes on after a resize counts as submitted at that time."""
    runs: list[list[Job]] = []
    for record in sorted(records, key=lambda r: (r.raw_id, r.submit or 0, r.state != RESIZING)):
        last = runs[-1][-1] if runs else record
        if runs and last.state == RESIZING and last.raw_id == record.raw_id:
            runs[-1].append(_from_the_resize_on(record))
        else:
            runs.append([record])
    return runs


def joined(parts: Sequence[Job]) -> Job:
    return reduce(_joined, parts)


def _from_the_resize_on(record: Job) -> Job:
    """Slurm may give it the start of the whole run, which would count that time twice."""
    early_s = max(0, (record.submit or 0) - (record.start or math.inf))
    if not early_s:
        return record
    return record._replace(start=record.submit, elapsed_s=max(0, (record.elapsed_s or 0) - early_s))


def _joined(first: Job, second: Job) -> Job:
    run = first._replace(
        state=second.state,
        end=second.end,
        elapsed_s=known_total((first.elapsed_s, second.elapsed_s)),
        mem_bytes=second.mem_bytes,
        exit_code=second.exit_code,
        other_exit_code=second.other_exit_code,
        signal=second.signal,
        ended_by=second.ended_by,
        oom_steps=(*(first.oom_steps or ()), *second.oom_steps)
        if second.oom_steps
        else first.oom_steps,
        usage=_added(first.usage, second.usage) if second.end else Usage(),
    )
    return with_possible_cpu_time(run)


def _added(first: Usage, second: Usage) -> Usage:
    """A step is kept with the record during which it began, and jobstats writes into the last."""
    usage = second if second.gpu_util_pct is not None else first
    return usage._replace(
        cpu_s=known_total((first.cpu_s, second.cpu_s)),
        mem_peak_bytes=max(first.mem_peak_bytes or 0, second.mem_peak_bytes or 0) or None,
        mem_ceiling_bytes=(first.mem_ceiling_bytes or 0) + (second.mem_ceiling_bytes or 0) or None,
        peak_has_page_cache=first.peak_has_page_cache or second.peak_has_page_cache,
        is_partly_accounted=first.is_partly_accounted or second.is_partly_accounted,
    )
