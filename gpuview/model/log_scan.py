"""What a log tells of its program: why it failed, and how far it has come."""

from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from gpuview.model.log import LogQuery, OtherLogs

# What a line is to a failure:
#   cause     what went wrong
#   symptom   a process died, and did not say why
#   echo      a rank noticed that another one had failed
#   stop      the scheduler ended the job
#   shutdown  a launcher clears up, or passes an error on
Part = Literal["cause", "symptom", "echo", "stop", "shutdown"]

# Whether the program died of it: surely, perhaps, or only if nothing else explains its end.
Weight = Literal["fatal", "error", "minor"]


class Cause(NamedTuple):
    """One way for a program to fail."""

    kind: str  # of its finding
    brief: str
    what: str  # goes on from 'It', or from '14 tasks'
    advice: str
    pattern: str = ""
    part: Part = "cause"
    is_minor: bool = False  # scripts often print this and go on


class LogEvent(NamedTuple):
    cause: Cause
    line: str
    weight: Weight
    lines_after: int  # to the end of the log
    traceback: tuple[str, ...] = ()  # the lines that lead up to it
    exception: str | None = None  # its class
    rank: int | None = None
    node: str | None = None
    is_guess: bool = False  # it is only the likeliest line
    place: str | None = None  # the last frame in the user's own code, as file:line


class Progress(NamedTuple):
    line: str
    done: float  # from 0 to 1
    of: Literal["job", "epoch", "bar"]  # a bar may be the job or any part of it
    left_s: float | None = None  # time left in that job, epoch or bar, as the log states it
    done_at_first: float | None = None  # where this log begins, as a run may have been resumed
    is_first_bar: bool = False  # nothing was counted before it, and it has never started again


class Pace(NamedTuple):
    """How often a log is written."""

    lines: int  # that report progress, or else all; an estimate for a large log
    gaps_s: tuple[float, ...] = ()  # between its last lines, where they have time stamps


class LogScan(NamedTuple):
    """What a scan found in one log file."""

    stream: str  # stdout, stderr, OTHER_STREAM, or empty for a file that is no job's
    path: str
    error: str | None = None
    size_bytes: int = 0
    written_at: float = 0
    read_at: float = 0
    unread_bytes: int = 0  # at its start, where the search for a cause had to give up
    failure: LogEvent | None = None
    stop: LogEvent | None = None
    last_lines: tuple[str, ...] = ()
    progress: Progress | None = None
    pace: Pace = Pace(0)
    nan_lines: tuple[str, ...] = ()  # its latest losses, as far back as all of them are NaN
    survived: LogEvent | None = None  # an uncaught exception after which the script went on
    is_of_trainer: bool = False  # it has the records of Transformers' Trainer

    @property
    def silent_s(self) -> float | None:
        return None if self.error else max(0, self.read_at - self.written_at)


class ScanQuery(NamedTuple):
    """The logs of one run, or a file that the user names."""

    subject: Hashable  # a run's key, or the file's path
    files: tuple[tuple[str, LogQuery], ...]  # by stream
    is_running: bool = False
    has_failed: bool = False  # by its scheduler
    others: OtherLogs | None = None


class RunLogs(NamedTuple):
    query: ScanQuery
    scans: tuple[LogScan, ...]


def latest_nan_lines(logs: Iterable[LogScan]) -> tuple[str, ...]:
    """Returns the latest lines with a NaN loss, from the log that has the most of them."""
    return max((log.nan_lines for log in logs), key=len, default=())
