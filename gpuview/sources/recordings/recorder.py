"""`gpuview record`. Whatever goes wrong, it says one line at most and exits with 0."""

import contextlib
import errno
import os
import signal
import socket
import threading
import time
import zlib
from collections.abc import Callable

from gpuview.model.failures import describe_failure
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import format_duration
from gpuview.sources.recordings.environment import OwnJob, own_job
from gpuview.sources.recordings.folder import file_name, folder_of, prune
from gpuview.sources.recordings.job_processes import JobProcesses, Script
from gpuview.sources.recordings.lines import INTERVAL_S

CHECK_EVERY_S = 1
STUCK_AFTER_S = 120
NOT_IN_A_JOB = "this is no job of Slurm or Grid Engine; put 'gpuview record &' in a job script"

# Sent to a whole job, they tell its program to save its state.
_IGNORED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def record(load_settings: Callable[[], Settings]) -> bool:
    """Returns once the job has ended or recording has failed. False outside a job."""
    if not (job := own_job(os.environ, int(time.time()))):
        return False
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    for number in _ENDING:
        signal.signal(number, lambda *_: os._exit(0))
    try:
        failure = _Recorder(job, load_settings).run()
    except Exception as error:
        failure = _in_words(error)
    if failure:
        _say(f"gpuview record: stopped, and the job goes on: {clean(failure)}\n")
    return True


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, SourceError) else describe_failure(error)


def _say(line: str) -> None:
    """The job's log may be on the very file system that hangs."""

    def write() -> None:
        with contextlib.suppress(OSError):
            os.write(2, line.encode())

    with contextlib.suppress(RuntimeError):
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        writer.join(CHECK_EVERY_S)


class _Recorder:
    """One thread does all that can hang. The main one only watches it and the job."""

    def __init__(self, job: OwnJob, load_settings: Callable[[], Settings]) -> None:
        self._job, self._load_settings = job, load_settings
        self._processes = JobProcesses(job.marks)
        self._failure: str | None = None
        self._progress_at = time.monotonic()

    def run(self) -> str | None:
        """Returns what went wrong, if anything did."""
        self._processes.update()
        oldest = next(iter(self._processes.members), os.getppid())
        script = Script(os.getppid() if self._job.is_step else oldest)
        worker = threading.Thread(target=self._work, daemon=True)
        worker.start()
        waited_checks = silent_checks = 0  # counted, so that a suspension does not pass for a hang
        while worker.is_alive() and not script.has_ended and waited_checks < 2:
            progress_at = self._progress_at
            worker.join(CHECK_EVERY_S)
            silent_checks = silent_checks + 1 if self._progress_at == progress_at else 0
            waited_checks = (
                waited_checks + 1 if not self._job.is_step and script.waits_only_for_me else 0
            )
            if silent_checks * CHECK_EVERY_S > STUCK_AFTER_S:
                return f"the driver or a file system has hung for {format_duration(STUCK_AFTER_S)}"
        return self._failure

    def _work(self) -> None:
        try:
            self._write_samples(self._load_settings())
        except Exception as error:
            self._failure = _in_words(error)

    def _write_samples(self, settings: Settings) -> None:
        from gpuview.sources.recordings.sampler import Sampler

        name, folder = self._job.name, folder_of(settings)
        sampler = Sampler(os.environ, self._processes, name.started, settings.idle_below_pct)
        with socket.socket(socket.AF_UNIX) as claim:
            if not _is_first(claim, repr((name._replace(started=0), os.getuid(), sampler.granted))):
                return
            os.makedirs(folder, 0o700, exist_ok=True)
            prune(folder, settings, time.time())
            path = os.path.join(folder, file_name(name))
            _append(path, sampler.header + sampler.sample(time.time()), os.O_CREAT | os.O_EXCL)
            while True:
                self._progress_at = time.monotonic()
                time.sleep(INTERVAL_S)
                _append(path, sampler.sample(time.time()))
                prune(folder, settings, time.time())


def _is_first(claim: socket.socket, identity: str) -> bool:
    """A socket's abstract name is a lock that belongs to this node, and ends with its process."""
    try:
        claim.bind(f"\0gpuview-record-{zlib.crc32(identity.encode())}")
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True


def _append(path: str, text: bytes, flags: int = 0) -> None:
    """On NFS, other hosts see what was written only once the file is closed."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o600), "ab") as file:
            file.write(text)
    except OSError as error:
        error.filename = path
        raise
