"""Runs `gpuview record`. Whatever goes wrong, it prints one line at most and exits with 0."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

from gpuview.model.hostlist import compress
from gpuview.model.recording import STOPPING
from gpuview.model.snapshot import SourceError
from gpuview.sources.job_environment import OwnJob, own_job
from gpuview.sources.recordings import background, prolog
from gpuview.sources.recordings.claims import ANY, STEP, claim, is_claimed
from gpuview.sources.recordings.recorder import Recorder, Setup, describe_error
from gpuview.sources.stacks.on_request import with_hook

NOT_IN_A_JOB = "this is no job of Slurm or Grid Engine; put 'gpuview record' in a job script"
STEP_STARTS_WITHIN_S = 20

# These signals are sent to a whole job to tell its program to save its state.
_IGNORED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGALRM)
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_message_written = threading.Lock()


def record(setup: Setup) -> bool:
    """Starts recording the job that this process runs in, or returns False outside a job.

    It returns at once, and a detached copy does the recording. Only a process that is a step's own
    task records in the foreground, since its step would end with it.
    """
    if not (job := own_job(os.environ, int(time.time()))):
        return False
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    for number in _ENDING:
        signal.signal(number, lambda *_: os._exit(0))
    try:
        if prolog.is_running(job):
            _record_for_site(prolog.for_site(job), setup)
        elif job.is_own_task or background.detach():
            with claim(job, ANY):
                _record_job(job, setup)
    except Exception as error:
        _say_once(f"stopped, and the job goes on: {describe_error(error)}")
    return True


def _record_for_site(job: OwnJob, setup: Setup) -> None:
    """Records the job from a task prolog, unless it has a recorder already."""
    if job.is_first_task and background.detach():
        with claim(job, ANY) as is_first:
            if is_first and prolog.task_needs_recording(job):
                _record_job(job, setup)


def _record_job(job: OwnJob, setup: Setup) -> None:
    if not (job.needs_steps and _run_steps(job, setup)):
        Recorder(job, setup, _say_once).run()


def record_and_become(setup: Setup, command: Sequence[str]) -> NoReturn:
    """Starts recording, if this is a job, and replaces this process by the command.

    The command so gets every signal, gives its own exit code, and has no child to wait for.
    """
    with contextlib.suppress(OSError):
        if not (starter := os.fork()):
            try:
                record(setup)
            finally:
                os._exit(0)
        os.waitpid(starter, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), with_hook(_first_environment()))
    except OSError as error:
        background.say(f"{command[0]}: {error.strerror}")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _first_environment() -> dict[str, str]:
    """Returns the variables that this process was started with, before Python changed any."""
    with open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
    return {name: value for name, _, value in pairs if name}


def _run_steps(job: OwnJob, setup: Setup) -> bool:
    """Records the whole job through Slurm steps, and returns whether a step covers this node.

    It returns False as soon as it is clear that none does. Where every task of a step runs `gpuview
    record`, only the first task starts steps.
    """
    from gpuview.sources.recordings.job_steps import StepRunner, steps_for

    if not job.is_first_task:
        time.sleep(STEP_STARTS_WITHIN_S)
        return is_claimed(job, STEP)
    if is_claimed(job, STEP):
        return True
    try:
        runner = StepRunner(setup.load_settings(), setup.arguments, _pass_on)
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


def _pass_on(message: str) -> None:
    """Writes what a node's recorder says. That it stops the job is said whatever came before."""
    (background.say if message.startswith(STOPPING) else _say_once)(message)
