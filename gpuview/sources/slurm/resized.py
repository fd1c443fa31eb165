"""Joins the records of a job that was resized. Accounting begins a new one at each change."""

from collections.abc import Callable, Sequence

from gpuview.model.job import RESIZING, Job, Usage
from gpuview.model.units import known_total
from gpuview.sources.slurm.runs import with_possible_cpu_time


def with_resized_joined(
    runs: Sequence[Job], may_join: Callable[[Job, Job], bool] = lambda *_: True
) -> Sequence[Job]:
    """Returns the runs, with each record that ends in a resize joined to the one that goes on."""
    resized = {run.raw_id for run in runs if run.state == RESIZING}
    if not resized:
        return runs
    parts = (run for run in runs if run.raw_id in resized)
    joined: list[Job] = []
    for part in sorted(parts, key=lambda run: (run.raw_id, run.submit or 0, run.state != RESIZING)):
        if joined and _goes_on(joined[-1], part) and may_join(joined[-1], part):
            joined[-1] = _joined(joined[-1], part)
        else:
            joined.append(part)
    return [*(run for run in runs if run.raw_id not in resized), *joined]


def hold_the_same(first: Job, second: Job) -> bool:
    """Returns whether one record in their place would count the same GPU-hours and CPU-hours."""
    return (first.nodes, first.cpus, first.gpus) == (second.nodes, second.cpus, second.gpus)


def _goes_on(first: Job, second: Job) -> bool:
    return first.state == RESIZING and (first.raw_id, first.end) == (second.raw_id, second.start)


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
