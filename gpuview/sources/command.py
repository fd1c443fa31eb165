"""The one way to run an outside command."""

import contextlib
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB, format_size

MAX_OUTPUT_BYTES = 512 * MIB
MAX_LINE_BYTES = 4 * MIB
STREAM_GRACE_S = 0.5

# Children have sessions of their own and would outlive us, so every way out kills these groups.
_groups: set[int] = set()
_streams: set["Stream"] = set()
_spawning = threading.Lock()


class Result(NamedTuple):
    """Bytes that are not UTF-8 are kept as surrogates, so that a path can still be opened."""

    stdout: str
    stderr: str
    exit_code: int

    @property
    def complaint(self) -> str:
        """The last line of stderr: schedulers print their conclusion there."""
        lines = self.stderr.strip().splitlines()
        if lines:
            return clean(lines[-1][:300])
        if self.exit_code < 0:
            return f"killed by signal {-self.exit_code}"
        return f"exit status {self.exit_code}"


@dataclass(frozen=True)
class Runner:
    """Runs the commands of one scheduler, in the environment that its parsers expect."""

    fix: str  # what to do when the commands are missing or not set up
    drop: tuple[str, ...] = ()  # prefixes of variables that would change the output
    extra: Mapping[str, str] = field(default_factory=dict)
    not_set_up: tuple[str, ...] = ()  # stderr of a client that is installed but has no cluster

    def output(self, program: str, *arguments: str, timeout_s: float = 25) -> str:
        result = self.run(program, *arguments, timeout_s=timeout_s)
        if result.exit_code:
            raise failure(program, result)
        return result.stdout

    def run(self, program: str, *arguments: str, timeout_s: float = 25) -> Result:
        """Like `output`, but the caller judges the exit status."""
        result = _execute(self._find(program), arguments, self._environment(), timeout_s)
        if result.exit_code and any(sign in result.stderr for sign in self.not_set_up):
            raise Absent(f"'{program}' is installed, but set up for no cluster", self.fix)
        return result

    def stream(self, program: str, *arguments: str, on_line: Callable[[str], None]) -> "Stream":
        return Stream(self._find(program), arguments, self._environment(), on_line)

    def _find(self, program: str) -> str:
        if not (path := shutil.which(program)):
            raise Absent(f"no '{program}' on the PATH", self.fix)
        return path

    def _environment(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if not name.startswith(self.drop)}
        return {**kept, "LC_ALL": "C", **self.extra}


def failure(program: str, result: Result) -> SourceError:
    return SourceError(f"{program}: {result.complaint.removeprefix(f'{program}: ')}")


def kill_all() -> None:
    """Kill every running command and let no more start. Only for the way out."""
    _spawning.acquire(timeout=0.2)
    close_streams(tuple(_streams))
    for group in tuple(_groups):
        _kill(group)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _spawn(path: str, arguments: Sequence[str], env: dict[str, str], **streams: object) -> Any:
    import sh  # not before it is needed: most GPU workstations have no scheduler

    try:
        with _spawning:
            command: Any = sh.Command(path)
            # No _timeout: sh's own costs 100 ms a call, and spares grandchildren.
            process = command(
                *arguments, **streams, _env=env, _cwd="/", _bg=True, _bg_exc=False,
                _new_session=True, _tty_out=False, _no_pipe=True, _return_cmd=True,
                _ok_code=range(-64, 256),
            )  # fmt: skip
            _groups.add(process.pid)
    except (OSError, sh.ForkException, sh.CommandNotFound) as error:
        cause = str(error).strip().splitlines()[-1]
        raise SourceError(clean(f"{os.path.basename(path)}: cannot be started: {cause}")) from None
    return process


def _reap(process: Any) -> int:
    try:
        process.wait()
    finally:
        _kill(process.pid)  # whatever it left behind
        _groups.discard(process.pid)
    exit_code: int = process.process.exit_code
    return exit_code


class _Sink:
    """Collects one stream, up to the limit."""

    def __init__(self, stop: Callable[[str], None]) -> None:
        self._data = bytearray()
        self._stop = stop

    def write(self, chunk: bytes) -> None:
        if len(self._data) > MAX_OUTPUT_BYTES:
            self._stop(f"printed more than {format_size(MAX_OUTPUT_BYTES)}")
        else:
            self._data += chunk

    def take(self) -> str:
        data, self._data = self._data, bytearray()  # sh's objects linger in reference cycles
        return data.decode("utf-8", "surrogateescape")


def _execute(path: str, arguments: Sequence[str], env: dict[str, str], timeout_s: float) -> Result:
    stopped_for: list[str] = []
    started = threading.Event()

    def stop(cause: str) -> None:
        stopped_for.append(cause)
        started.wait()
        _kill(process.pid)

    out, err = _Sink(stop), _Sink(stop)
    with open(os.devnull) as nothing:
        process = _spawn(
            path,
            arguments,
            env,
            _in=nothing,
            _out=out,
            _err=err,
            _out_bufsize=65536,
            _err_bufsize=65536,
        )
    started.set()
    timer = threading.Timer(timeout_s, stop, [f"no answer in {timeout_s:g} s"])
    timer.daemon = True
    timer.start()
    try:
        exit_code = _reap(process)
    finally:
        timer.cancel()
    result = Result(out.take(), err.take(), exit_code)
    if stopped_for:
        raise SourceError(f"{os.path.basename(path)}: {stopped_for[0]}")
    return result


class Stream:
    """A long-lived command, which is expected to end by itself when its stdin closes.

    `on_line` gets stdout and stderr alike, in a thread of the stream's own.
    """

    def __init__(
        self,
        path: str,
        arguments: Sequence[str],
        env: dict[str, str],
        on_line: Callable[[str], None],
    ) -> None:
        self.exit_code: int | None = None
        (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
        self._stdin, self._stdout = os.fdopen(our_in, "wb"), os.fdopen(our_out, "rb")
        with os.fdopen(their_in, "rb") as stdin, os.fdopen(their_out, "wb") as stdout:
            self._process = _spawn(path, arguments, env, _in=stdin, _out=stdout, _err_to_out=True)
        _streams.add(self)
        self._reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self._reader.start()

    def _read(self, on_line: Callable[[str], None]) -> None:
        with self._stdout, self._stdin:
            while line := self._stdout.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES:
                    on_line(f"printed a line of more than {format_size(MAX_LINE_BYTES)}")
                    break
                on_line(line.decode(errors="replace"))
        self.exit_code = _reap(self._process)
        _streams.discard(self)

    def ask_to_end(self) -> None:
        self._stdin.close()

    def end_by(self, deadline: float) -> None:
        self._reader.join(max(0, deadline - time.monotonic()))
        if self.exit_code is None:
            _kill(self._process.pid)


def close_streams(streams: Collection[Stream]) -> None:
    """Stdin first: killing an srun would leave a mark on its job's record."""
    for stream in streams:
        stream.ask_to_end()
    deadline = time.monotonic() + STREAM_GRACE_S
    for stream in streams:
        stream.end_by(deadline)
