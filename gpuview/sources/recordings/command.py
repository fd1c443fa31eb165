"""Runs `gpuview record`. Whatever goes wrong, it prints one line at most and exits with 0."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence

from gpuview.model.failures import describe_failure
from gpuview.model.hostlist import compress
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.sources.recordings import background
from gpuview.sources.recordings.environment import OwnJob, own_job
from gpuview.sources.recordings.recorder import Recorder, is_recorded_by_a_step

NOT_IN_A_JOB = "this is no job of Slurm or Grid Engine; put 'gpuview record' in a job script"
STEP_STARTS_WITHIN_S = 20

# These signals are sent to a whole job to tell its program to save its state.
_IGNORED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGALRM)
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_message_written = threading.Lock()


def record(load_settings: Callable[[], Settings], arguments: Sequence[str]) -> bool:
    """Starts recording the job that this process runs in, or returns False outside a job.

    It returns at once, and a detached copy does the recording. Only a process that is a step's own
    task records in the foreground, since its step would end with it. `arguments` pass the same
    settings to the recorders on other nodes.
    """
    if not (job := own_job(os.environ, int(time.time()))):
        return False
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    for number in _ENDING:
        signal.signal(number, lambda *_: os._exit(0))
    try:
        is_recorder = job.is_own_task or background.detach()
        if is_recorder and not (job.needs_steps and _run_steps(job, load_settings(), arguments)):
            Recorder(job, load_settings).run()
    except Exception as error:
        _say_once(f"stopped, and the job goes on: {_describe_error(error)}")
    return True


def _run_steps(job: OwnJob, settings: Settings, arguments: Sequence[str]) -> bool:
    """Records the whole job through Slurm steps, and returns whether a step covers this node.

    It returns False as soon as it is clear that none does. Where every task of a step runs `gpuview
    record`, only the first task starts steps.
    """
    from gpuview.sources.recordings.job_steps import StepRunner, steps_for

    if not job.is_first_task:
        time.sleep(STEP_STARTS_WITHIN_S)
        return is_recorded_by_a_step(job)
    if is_recorded_by_a_step(job):
        return True
    try:
        runner = StepRunner(settings, arguments, _say_once)
        for step, cause in runner.failures(steps_for(job.name.raw_id)):
            if elsewhere := [node for node in step.nodes if node != job.name.node]:
                _say_once(f"{compress(elsewhere)} cannot be recorded: {cause}")
            if job.name.node in step.nodes:
                return False
    except SourceError as error:
        if job.has_unvisited_nodes:
            _say_once(f"the job's other nodes cannot be recorded: {error}")
        return False
    return True


def _say_once(message: str) -> None:
    if _message_written.acquire(blocking=False):
        background.say(message)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, SourceError) else describe_failure(error)
