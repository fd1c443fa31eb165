"""Starts child processes through `sh`, and makes sure that none outlives gpuview."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import IO, Any

from gpuview.model.failures import limit_reached
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB, format_size
from gpuview.sources import debug

MAX_LINE_BYTES = 4 * MIB
STREAM_GRACE_S = 0.5

_children: set["Child"] = set()
_streams: set["Stream"] = set()
_spawning = threading.Lock()


class Child:
    """A child process whose stdin, stdout and stderr are pipes.

    It has a session of its own, so that killing its group also kills its children. We read the
    pipes ourselves: sh's own reading, and its timeout, cost more than the commands do.
    """

    def __init__(
        self, argv: Sequence[str], env: dict[str, str], folder: str = "/", merged: bool = False
    ) -> None:
        # These are imported late, because most GPU workstations have no scheduler to run.
        # concurrent.futures.thread hooks into fork, and would release a lock that it never took
        # if another thread imported it during our fork.
        import concurrent.futures.thread  # noqa: F401

        import sh

        self.program = os.path.basename(argv[0])
        self._argv = argv
        self._started = time.monotonic()
        their_in, self.stdin = _pipe()
        self.stdout, their_out = _pipe()
        self.stderr, their_err = _pipe()
        try:
            with _spawning, their_in, their_out, their_err:
                command: Any = sh.Command(argv[0])
                self._process = command(
                    *argv[1:], _in=their_in, _out=their_out,
                    _err=their_out if merged else their_err,
                    _env=env, _cwd=folder, _bg=True, _bg_exc=False, _new_session=True,
                    _tty_out=False,
                    _return_cmd=True, _ok_code=range(-64, 256),
                )  # fmt: skip
                self.pid: int = self._process.pid
                _children.add(self)
        except (OSError, sh.ForkException, sh.CommandNotFound) as error:
            self._close()
            _reap_failed_forks()
            cause = limit_reached(error) or str(error).strip().splitlines()[-1]
            raise SourceError(clean(f"{self.program}: cannot be started: {cause}")) from None

    def is_alive(self) -> bool:
        try:
            return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # sh has reaped it
            return False

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def reap(self) -> int:
        self._close()
        try:
            self._process.wait()
        finally:
            self.kill()  # kills any processes that it left behind
            _children.discard(self)
        status: int = self._process.process.exit_code
        debug.note(self._argv, self._started, f"exit {status}")
        return status

    def _close(self) -> None:
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()


def run_in_foreground(argv: Sequence[str], env: dict[str, str]) -> int:
    import sh

    started = time.monotonic()
    status = 0
    try:
        sh.Command(argv[0])(*argv[1:], _env=env, _fg=True)
    except sh.ErrorReturnCode as error:
        status = error.exit_code
    debug.note(argv, started, f"exit {status}")
    return status


def _reap_failed_forks() -> None:
    """Waits for the forks that failed to exec, so that they do not remain as zombies.

    When exec fails, sh raises without waiting for its fork, which still has our process name.
    """
    import psutil

    me = psutil.Process()
    for child in me.children():
        with contextlib.suppress(psutil.Error):
            if child.name() == me.name() and not any(
                child.pid == each.pid for each in tuple(_children)
            ):
                child.wait(0.2)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


class Stream:
    """A long-lived command, which is expected to end by itself when its stdin closes.

    `on_line` gets stdout and stderr alike, in a thread of the stream's own.
    """

    def __init__(
        self, argv: Sequence[str], env: dict[str, str], on_line: Callable[[str], None]
    ) -> None:
        self.exit_code: int | None = None
        self._child = Child(argv, env, merged=True)
        self.pid = self._child.pid
        self._reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self._reader.start()
        _streams.add(self)

    def _read(self, on_line: Callable[[str], None]) -> None:
        while line := self._child.stdout.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES:
                on_line(f"printed a line of more than {format_size(MAX_LINE_BYTES)}")
                break
            on_line(line.decode(errors="replace"))
        self.exit_code = self._child.reap()

    def wait(self) -> None:
        self._reader.join()
        _streams.discard(self)

    def ask_to_end(self) -> None:
        self._child.stdin.close()

    def end_by(self, deadline: float) -> None:
        self._reader.join(max(0, deadline - time.monotonic()))
        if self.exit_code is None:
            self._child.kill()
        _streams.discard(self)


def close_streams(streams: Collection[Stream]) -> None:
    """Ends the streams by closing their stdin, and kills those that outlast a short grace period.

    Stdin comes first because killing an srun would show as a cancelled step in its job's record.
    """
    for stream in streams:
        stream.ask_to_end()
    deadline = time.monotonic() + STREAM_GRACE_S
    for stream in streams:
        stream.end_by(deadline)


def end_all() -> None:
    """Ends every child and lets no more start. Call it only when gpuview is exiting."""
    _spawning.acquire(timeout=0.2)
    close_streams(tuple(_streams))
    for child in tuple(_children):
        child.kill()
