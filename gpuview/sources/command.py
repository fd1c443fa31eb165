"""The one way to run an outside command."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB, format_size

MAX_OUTPUT_BYTES = 512 * MIB

# Children have sessions of their own and would outlive us, so every way out kills these groups.
_groups: set[int] = set()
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
        if not (path := shutil.which(program)):
            raise Absent(f"no '{program}' on the PATH", self.fix)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(self.drop)}
        result = _execute(path, arguments, {**kept, "LC_ALL": "C", **self.extra}, timeout_s)
        if result.exit_code and any(sign in result.stderr for sign in self.not_set_up):
            raise Absent(f"'{program}' is installed, but set up for no cluster", self.fix)
        return result


def failure(program: str, result: Result) -> SourceError:
    return SourceError(f"{program}: {result.complaint.removeprefix(f'{program}: ')}")


def kill_all() -> None:
    """Kill every running command and let no more start. Only for the way out."""
    _spawning.acquire(timeout=0.3)
    for group in tuple(_groups):
        _kill(group)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _execute(path: str, arguments: Sequence[str], env: dict[str, str], timeout_s: float) -> Result:
    import sh  # not before it is needed: most GPU workstations have no scheduler

    program = os.path.basename(path)
    stopped_for: list[str] = []
    started = threading.Event()

    def stop(cause: str) -> None:
        stopped_for.append(cause)
        started.wait()
        _kill(process.pid)

    out, err = (_Sink(stop) for _ in range(2))
    try:
        with _spawning:
            # sh's own _timeout costs 100 ms a call and spares grandchildren.
            command: Any = sh.Command(path)
            process = command(
                *arguments, _env=env, _cwd="/", _in="", _out=out, _err=err,
                _bg=True, _bg_exc=False, _new_session=True, _tty_out=False,
                _out_bufsize=65536, _err_bufsize=65536, _no_pipe=True, _return_cmd=True,
            )  # fmt: skip
            _groups.add(process.pid)
    except (OSError, sh.ForkException, sh.CommandNotFound) as error:
        cause = str(error).strip().splitlines()[-1]
        raise SourceError(clean(f"{program}: cannot be started: {cause}")) from None
    started.set()
    timer = threading.Timer(timeout_s, stop, [f"no answer in {timeout_s:g} s"])
    timer.daemon = True
    timer.start()
    try:
        with contextlib.suppress(sh.ErrorReturnCode):
            process.wait()
    finally:
        timer.cancel()
        _kill(process.pid)  # whatever it left behind
        _groups.discard(process.pid)
    if stopped_for:
        raise SourceError(f"{program}: {stopped_for[0]}")
    return Result(out.text(), err.text(), process.process.exit_code)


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

    def text(self) -> str:
        return self._data.decode("utf-8", "surrogateescape")
