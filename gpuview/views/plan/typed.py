"""What a user of the app may choose or type to be planned."""

import shlex

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Options
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import options_in_words


def my_jobs_to_plan(state: ClusterState) -> dict[str, str]:
    """By id, those that wait first."""
    queues = (queue for name, queue in state.schedule.queues() if DIALECTS[name].can_plan)
    jobs = [job for queue in queues for job in queue.by_user.get(state.me, ())]
    jobs.sort(key=lambda job: job.state != "PENDING")
    return {job.id: f"{job.name}, {job.state.lower()}" for job in jobs}


def typed_plan(text: str) -> tuple[str | None, Options]:
    """Raises ValueError."""
    options, others = options_in_words(shlex.split(text))
    if unknown := [*read_request((), options).not_understood, *others[1:]]:
        raise ValueError(f"'{unknown[0]}' is not an option that a plan takes")
    return next(iter(others), None), options
