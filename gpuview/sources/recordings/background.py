"""Detaches the recorder from the job script, while letting it still write to the job's log."""

import contextlib
import os
import stat
import threading

from gpuview.model.text import clean

PREFIX = "gpuview record: "
WRITE_TIMEOUT_S = 1
STDERR = 2


def detach() -> bool:
    """Forks, and returns True in the child, which no shell can wait for or signal by its group.

    The child keeps none of the script's pipes or locks open, since those are waited for too.
    """
    has_left, leaving = os.pipe()
    if os.fork():
        # Slurm kills a task prolog's group when the prolog ends, so the child must leave it first.
        os.close(leaving)
        os.read(has_left, 1)
        os.close(has_left)
        return False
    os.setsid()
    os.close(leaving)
    os.close(has_left)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(null, descriptor)
    mode = os.fstat(STDERR).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        # O_PATH refers to the pipe without being a writer, so the pipe's reader still sees EOF.
        os.dup2(os.open(f"/proc/self/fd/{STDERR}", os.O_PATH), STDERR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > STDERR:
            with contextlib.suppress(OSError):
                os.close(descriptor)
    return True


def say(message: str) -> None:
    """Writes one line to the job's log, and gives up if that lies on a file system that hangs."""
    line = f"{PREFIX}{clean(message)}\n".encode()
    with contextlib.suppress(RuntimeError):  # no thread can be started
        writer = threading.Thread(target=_write, args=[line], daemon=True)
        writer.start()
        writer.join(WRITE_TIMEOUT_S)


def _write(line: bytes) -> None:
    try:
        os.write(STDERR, line)
    except OSError:  # `detach` has kept only the pipe's name
        with contextlib.suppress(OSError):
            os.write(os.open(f"/proc/self/fd/{STDERR}", os.O_WRONLY | os.O_NONBLOCK), line)
