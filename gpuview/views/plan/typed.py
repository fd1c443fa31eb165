"""What a user of the app may choose or type to be planned."""

import shlex

from gpuview.analysis.state import ClusterState
from gpuview.model.plan import Options
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.slurm.options import options_in_words, read_request


def my_jobs_to_plan(state: ClusterState) -> dict[str, str]:
    """By id, those that wait first."""
    queues = (queue for name, queue in state.schedule.queues() if DIALECTS[name].can_plan)
    jobs = [job for queue in queues for job in queue.by_user.get(state.me, ())]
    jobs.sort(key=lambda job: job.state != "PENDING")
    return {job.id: f"{job.name}, {job.state.lower()}" for job in jobs}


def typed_plan(text: str) -> tuple[str | None, Options]:
    """Raises ValueError."""
    options, others = options_in_words(shlex.split(text))
    if unknown := [word for word in others if word.startswith("-")] or others[1:]:
        raise ValueError(f"'{unknown[0]}' is not an option that a plan takes")
    read_request((), options)
    return next(iter(others), None), options
