"""Runs every outside command, with an argument list, a clean environment and a deadline."""

import contextlib
import os
import select
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from gpuview.model.failures import limit_in_message
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.model.units import KIB, MIB, format_size
from gpuview.sources.children import MAX_LINE_BYTES, Child, Stream, run_in_foreground
from gpuview.sources.environment import users_variables

T = TypeVar("T")

TIMEOUT_S = 25
MAX_OUTPUT_BYTES = 512 * MIB
STDERR_KEPT = 16 * KIB


@dataclass(frozen=True)
class Result(Generic[T]):
    """What a finished command printed, and its exit code."""

    stdout: T
    stderr: str
    exit_code: int

    @property
    def error_line(self) -> str:
        """Returns the last line of stderr, or else how the command ended.

        Schedulers print their conclusion on the last line.
        """
        if lines := self.stderr.strip().splitlines():
            return limit_in_message(lines[-1][:300]) or clean(lines[-1][:300])
        return (
            f"killed by signal {-self.exit_code}"
            if self.exit_code < 0
            else f"exit status {self.exit_code}"
        )

    def checked(self, program: str) -> T:
        if self.exit_code:
            raise SourceError(f"{program}: {self.error_line.removeprefix(f'{program}: ')}")
        return self.stdout


class Runner(NamedTuple):
    """Runs the commands of one scheduler, in the environment that its parsers expect."""

    fix: str  # what to do when the commands are missing or not set up
    drop: tuple[str, ...] = ()  # prefixes of variables that would change the output
    extra: Mapping[str, str] = {}
    not_set_up: tuple[str, ...] = ()  # stderr of a client that is installed but has no cluster
    options: tuple[str, ...] = ()  # the first arguments of every command
    folder: str = "/"
    is_parsed: bool = True  # so it must speak English; otherwise it keeps the user's locale

    def output(self, program: str, *arguments: str, timeout_s: float | None = None) -> str:
        return self.run(program, *arguments, timeout_s=timeout_s).checked(program)

    def run(self, program: str, *arguments: str, timeout_s: float | None = None) -> Result[str]:
        """Runs a command and returns its result, leaving the caller to judge the exit status."""
        return self.parse("".join, program, *arguments, timeout_s=timeout_s)

    def parse(
        self,
        parser: Callable[[Iterator[str]], T],
        program: str,
        *arguments: str,
        timeout_s: float | None = None,
        stdin: str = "",
    ) -> Result[T]:
        """Runs a command and returns a result whose `stdout` is what `parser` made of the output.

        The parser gets whole lines as they come, so a large output is never all in memory. `stdin`
        has to fit into a pipe's buffer.
        """
        child = Child(
            [self.find(program), *self.options, *arguments], self._environment(), self.folder
        )
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(stdin.encode())
        stderr = bytearray()
        try:
            parsed = parser(_lines(_chunks(child, stderr, timeout_s or TIMEOUT_S), program))
        except BaseException:
            child.kill()
            raise
        finally:
            exit_code = child.reap()
        result = Result(parsed, stderr.decode(errors="replace"), exit_code)
        if exit_code and any(sign in result.stderr for sign in self.not_set_up):
            raise Absent(f"'{program}' is installed, but set up for no cluster", self.fix)
        return result

    def stream(self, program: str, *arguments: str, on_line: Callable[[str], None]) -> Stream:
        return Stream([self.find(program), *self.options, *arguments], self._environment(), on_line)

    def interact(self, program: str, *arguments: str) -> int:
        """Runs a command on this terminal, in the user's environment, and returns its exit code."""
        env = {
            name: value
            for name, value in users_variables().items()
            if not name.startswith(self.drop)
        }
        return run_in_foreground(
            [self.find(program), *self.options, *arguments], env | dict(self.extra)
        )

    def find(self, *programs: str) -> str:
        """Returns the path of the first of these programs that is on the PATH, or raises Absent."""
        if not (path := next(filter(None, map(shutil.which, programs)), None)):
            raise Absent(f"no '{programs[0]}' on the PATH", self.fix)
        return path

    def _environment(self) -> dict[str, str]:
        unwanted = (*self.drop, "GPUVIEW_")  # gpuview's own variables may hold a token
        kept = {
            name: value
            for name, value in users_variables().items()
            if not name.startswith(unwanted)
        }
        return {**kept, **({"LC_ALL": "C"} if self.is_parsed else {}), **self.extra}


def _chunks(child: Child, stderr: bytearray, timeout_s: float) -> Iterator[bytes]:
    """Yields the child's stdout in chunks, until both pipes have closed and the child has ended.

    The tail of its stderr is collected in `stderr`.
    """
    deadline = time.monotonic() + timeout_s
    total = 0
    poller = select.poll()
    pipes = {child.stdout.fileno(), child.stderr.fileno()}
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    while pipes or child.is_alive():
        if time.monotonic() > deadline:
            raise SourceError(f"{child.program}: no answer in {timeout_s:g} s")
        had_ended = not child.is_alive()  # asked first, since it may print just before it ends
        ready = poller.poll(200 if pipes else 1)
        if had_ended and not ready:
            return  # only a process that the child left behind still holds the pipes
        for pipe, _ in ready:
            chunk = os.read(pipe, 64 * KIB)
            if (total := total + len(chunk)) > MAX_OUTPUT_BYTES:
                raise SourceError(
                    f"{child.program}: printed more than {format_size(MAX_OUTPUT_BYTES)}"
                )
            if not chunk:
                pipes.remove(pipe)
                poller.unregister(pipe)
            elif pipe == child.stdout.fileno():
                yield chunk
            else:
                stderr[:] = (stderr + chunk)[-STDERR_KEPT:]


def _lines(chunks: Iterator[bytes], program: str) -> Iterator[str]:
    """Regroups chunks of bytes into strings of whole lines.

    Bytes that are not UTF-8 become surrogates, so that a path in the output can still be opened.
    """
    rest = b""
    for chunk in chunks:
        whole, newline, rest = (rest + chunk).rpartition(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            raise SourceError(
                f"{program}: printed a line of more than {format_size(MAX_LINE_BYTES)}"
            )
        yield (whole + newline).decode(errors="surrogateescape")
    yield rest.decode(errors="surrogateescape")
