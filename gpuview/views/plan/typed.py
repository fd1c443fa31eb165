"""Supplies the choices of the app's plan dialog, and parses what the user types into it."""

import shlex

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Options
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import options_in_words


def my_jobs_to_plan(state: ClusterState) -> dict[str, str]:
    """Returns a description of each of my jobs that can be planned, by id, pending jobs first."""
    queues = (queue for name, queue in state.schedule.queues() if DIALECTS[name].can_plan)
    jobs = [job for queue in queues for job in queue.by_user.get(state.me, ())]
    jobs.sort(key=lambda job: job.state != "PENDING")
    return {job.id: f"{job.name}, {job.state.lower()}" for job in jobs}


def typed_plan(text: str) -> tuple[str | None, Options]:
    """Parses typed text into a script or job id, if any, and sbatch options.

    Raises ValueError if a plan cannot take the text.
    """
    options, others = options_in_words(shlex.split(text))
    if unknown := [*read_request((), options).not_understood, *others[1:]]:
        raise ValueError(f"'{unknown[0]}' is not an option that a plan takes")
    return next(iter(others), None), options
