"""Records this node's part of a job, until the job ends."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from gpuview.model.failures import describe_failure
from gpuview.model.recording import Outlets
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.units import format_duration
from gpuview.sources.files import save
from gpuview.sources.job_environment import OwnJob
from gpuview.sources.job_processes import JobProcesses, Script
from gpuview.sources.procfs import read_proc
from gpuview.sources.recordings import background
from gpuview.sources.recordings.claims import STEP, claim, must_give_way
from gpuview.sources.recordings.folder import (
    STACKS,
    beside,
    create_recording,
    file_name,
    make_folder,
    prune,
)
from gpuview.sources.recordings.lines import INTERVAL_S

CHECK_EVERY_S = 1
STUCK_AFTER_S = 120
# The memory peak is checked often: Slurm kills the recorder with the script, so there is no chance
# to take a last sample.
PEAK_EVERY_S = 0.2
EXEC_TAKES_S = 0.2  # at most; a process shows no environment variables meanwhile


Guard = Callable[[bool], None]  # is told every few seconds whether the job stands still


class Setup(NamedTuple):
    load_settings: Callable[[], Settings]
    arguments: Sequence[str]  # that pass the same settings to the recorders on other nodes
    open_guard: Callable[[Settings, Outlets], Guard | None]


class Recorder:
    """Writes this node's recording of a job.

    A worker thread does everything that can hang. The main thread only watches the worker and the
    job. A third thread takes stacks, so that no sample waits for them.
    """

    def __init__(self, job: OwnJob, setup: Setup, complain: Callable[[str], None]) -> None:
        self._job = job
        self._setup = setup
        self._complain = complain
        self._processes = JobProcesses(job.marks)
        self._failure: Exception | None = None
        self._progress_at = time.monotonic()

    def run(self) -> None:
        """Records until the job has ended, or raises the error that stopped the recording."""
        self._processes.update()
        script = Script(self._script_pid())
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        silent_checks = 0  # counted and not timed, so that a suspension is not taken for a hang
        while worker.is_alive() and not script.has_ended and not must_give_way(self._job):
            progress_at = self._progress_at
            worker.join(CHECK_EVERY_S)
            silent_checks = silent_checks + 1 if self._progress_at == progress_at else 0
            if silent_checks * CHECK_EVERY_S > STUCK_AFTER_S:
                stuck_for = format_duration(STUCK_AFTER_S)
                raise SourceError(f"the driver or a file system has hung for {stuck_for}")
        if self._failure:
            raise self._failure

    def _script_pid(self) -> int:
        """Returns the pid of the process whose end means that the job has ended on this node.

        If the job has no process left, it returns 0, which is not a valid pid.
        """
        job = self._job
        if job.is_own_task:
            return os.getppid()
        if job.task_pid not in self._processes.members:
            time.sleep(EXEC_TAKES_S)
            self._processes.update()
        members = self._processes.members
        return job.task_pid if job.task_pid in members else next(iter(members), 0)

    def _work(self) -> None:
        try:
            self._write_samples(self._setup.load_settings())
        except Exception as error:
            self._failure = error

    def _write_samples(self, settings: Settings) -> None:
        from gpuview.sources.recordings.sampler import Sampler

        job = self._job
        sampler = Sampler(os.environ, self._processes, settings.idle_below_pct)
        step_claim = claim(job, STEP) if job.is_own_task else nullcontext()
        with step_claim, claim(job, sampler.granted) as is_first:
            if not is_first or must_give_way(job):
                return
            folder = make_folder(settings)
            prune(folder, settings, time.time())
            name = create_recording(folder, job.name)
            path = os.path.join(folder, file_name(name))
            _append(path, sampler.begin(name.started, time.time()))
            watch = partial(self._watch, settings, path, lambda: sampler.gpus_work)
            threading.Thread(target=watch, daemon=True).start()
            while True:
                self._progress_at = time.monotonic()
                due = self._progress_at + INTERVAL_S
                while time.monotonic() < due and not sampler.has_new_peak():
                    time.sleep(PEAK_EVERY_S)
                _append(path, sampler.sample(time.time()))
                prune(folder, settings, time.time())

    def _watch(self, settings: Settings, path: str, gpus_work: Callable[[], bool]) -> None:
        """Keeps the job's stacks whenever it stands still, and has its verdict acted on."""
        from gpuview.sources.recordings.standstill import StandstillWatch

        def keep(ending: str, text: str) -> str:
            return save(beside(path, ending), text, overwrite=True, mode=0o600)

        job = self._job
        processes = JobProcesses(job.marks, read_proc(os.getpid(), "cgroup"))
        watch = StandstillWatch(job.name.node, processes, partial(keep, STACKS))
        try:
            outlets = Outlets(job.name, keep, background.say)
            guard = self._setup.open_guard(settings, outlets) if job.is_first_task else None
            while True:
                watch.check(gpus_work())
                if guard:
                    guard(watch.stands_still)
                time.sleep(INTERVAL_S)
        except Exception as error:
            self._complain(
                f"no longer looks for a hang, and the job goes on: {describe_error(error)}"
            )


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, SourceError) else describe_failure(error)


def _append(path: str, text: bytes) -> None:
    """Appends the text to the file, and closes the file again.

    On NFS, other hosts see what was written only once the file is closed.
    """
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
            file.write(text)
    except OSError as error:
        error.filename = path
        raise
