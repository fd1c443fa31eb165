"""Opens a shell in a running job, on this terminal."""

import contextlib
import signal
from collections.abc import Collection

from gpuview.model.backend import Outcome
from gpuview.model.job import Job
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.dialects import DIALECTS
from gpuview.sources.schedulers import SRUN, for_cluster


def open_shell(job: Job, named_clusters: Collection[str]) -> list[Outcome]:
    """Runs an interactive shell in the job, and returns how it ended.

    Call it in the main thread, while the app is suspended.
    """
    command = DIALECTS[job.scheduler].shell_command(job)
    assert command
    runner = for_cluster(SRUN, job.cluster if job.cluster in named_clusters else None)
    print(f"gpuview: a shell in job {job.id}; exit comes back.", flush=True)
    # Until srun has the terminal, Ctrl-C would end gpuview too.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        if status := runner.interact(*command):
            with contextlib.suppress(EOFError):
                input("gpuview: press Enter to go back. ")
    except SourceError as error:
        return [Outcome(False, f"no shell in {job.id}: {error}")]
    finally:
        signal.signal(signal.SIGINT, handler)
    message = f"srun ended with exit code {status}" if status else f"left job {job.id}"
    return [Outcome(not status, message)]
