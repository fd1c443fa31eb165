"""Runs that accounting still calls running, because it never heard of their end."""

from collections.abc import Collection, Sequence

from gpuview.model.job import RUNAWAY, Job
from gpuview.model.snapshot import SourceError
from gpuview.model.units import DAY, HOUR
from gpuview.sources.slurm.queue_parts import read_again
from gpuview.sources.slurm.site import Site


def with_runaways_marked(runs: Sequence[Job], site: Site, now: float) -> Sequence[Job]:
    """The controller is asked about those that are old, or past their time limit."""
    suspects = {
        at: run
        for at, run in enumerate(runs)
        if run.end is None and run.start and run.state in ("RUNNING", "SUSPENDED")
        if now - run.start > min(DAY, (run.limit_s or DAY) + HOUR)
    }
    if not suspects:
        return runs
    known, marked = _known_to_controller(site, suspects.values()), list(runs)
    are_others_hidden = site.hidden("jobs")
    for at, run in suspects.items():
        if known is None or (are_others_hidden and run.user != site.me):
            is_runaway = (run.elapsed_s or 0) > (run.limit_s or float("inf")) + DAY
        else:
            is_runaway = run.raw_id not in known
        if is_runaway:
            marked[at] = run._replace(state=RUNAWAY, elapsed_s=None)
    return marked


def _known_to_controller(site: Site, runs: Collection[Job]) -> Collection[str] | None:
    try:
        queue = read_again(site, runs)
    except SourceError:
        return None
    return None if queue.warning else {job.raw_id for job in (*queue.rows, *queue.ended)}
