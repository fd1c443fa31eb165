"""Decides whether a `gpuview record` that Slurm's task prolog runs should record the job."""

import os
import time

from gpuview.sources.job_environment import FOR_SITE, OwnJob
from gpuview.sources.procfs import read_proc
from gpuview.sources.recordings.claims import must_give_way
from gpuview.sources.stacks.identity import is_gpuview

HEAD_START_S = 2  # for a `gpuview record` at the top of the job's script
CHECK_EVERY_S = 0.1


def is_running(job: OwnJob) -> bool:
    """Returns whether this process is part of a task prolog.

    The variable alone does not tell, since some versions of Slurm leave it set in the task.
    """
    return os.environ.get("SLURM_SCRIPT_CONTEXT") == "prolog_task" and _is_launching(job.task_pid)


def for_site(job: OwnJob) -> OwnJob:
    """Marks this recorder and its steps as the site's, and returns the job as they record it."""
    os.environ[FOR_SITE] = "1"
    return job._replace(is_for_site=True)


def task_needs_recording(job: OwnJob) -> bool:
    """Waits until the task has started, and returns whether it still runs with no recorder."""
    while _is_launching(job.task_pid):
        time.sleep(CHECK_EVERY_S)
    time.sleep(HEAD_START_S)
    return _is_mine(job.task_pid) and not is_gpuview(job.task_pid) and not must_give_way(job)


def _is_launching(pid: int) -> bool:
    """Returns whether the task is still a copy of slurmstepd, which `hidepid` may hide."""
    return read_proc(pid, "comm").strip() in ("slurmstepd", "") and _is_mine(pid)


def _is_mine(pid: int) -> bool:
    """Returns whether the process exists and may be signalled."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return pid > 0
