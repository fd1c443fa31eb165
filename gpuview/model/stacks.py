"""What a look at a job's processes shows: their stacks, and what /proc says of them."""

import os
from typing import Literal, NamedTuple

BRIEF_LOOK_S = 1
LONGEST_LOOK_S = 300
STILL_SHARE = 0.85  # of a process's samples, in one spot

Activity = Literal["data", "compute", "communication", "saving", "other"]
Pause = Literal["saving", "compiling", "evaluating"]
# What a stack shows its process to wait for:
#   ranks    the other ranks, in a collective
#   gpu      its GPU or its backward pass, either of which may hold a collective
#   helpers  its own workers, threads or child processes
#   work     something to do, as an idle worker or a server does
Awaited = Literal["ranks", "gpu", "helpers", "work"]

# What /proc shows a process to wait on, where that has no path.
A_LOCK = "a lock"
A_PIPE = "a pipe"
A_SOCKET = "a socket"
A_TIMER = "a timer"
A_CHILD = "a child process"
AN_EVENT = "an event"
STORAGE = "storage"

# Why a process has no stack.
NOT_PYTHON = "it is no Python program"
RESTRICTED = "this node restricts ptrace"


class StackFrame(NamedTuple):
    function: str
    file: str
    line: int
    is_own: bool = False  # it is in the user's code, and not in a library
    source: str | None = None  # the text of that line, for a frame of the user's

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def short_function(self) -> str:
        return self.function.rpartition("<locals>.")[2]

    def __str__(self) -> str:
        is_named = not self.short_function.startswith("<")
        return f"{self.short_function} ({self.place})" if is_named else self.place


Stack = tuple[StackFrame, ...]  # the innermost frame first


class Spot(NamedTuple):
    """The samples of one process that show it doing the same thing at the same place."""

    samples: int
    frame: StackFrame | None = None  # the innermost one that is the user's, or else a package's
    activity: Activity = "other"
    awaits: Awaited | None = None
    call: str | None = None  # the name of the call in which it waits
    pause: Pause | None = None


class RankMark(NamedTuple):
    """The rank that a process's environment gives it. Its children inherit that."""

    number: int
    size: int | None = None  # how many ranks there are
    team: str = ""  # tells the ranks of one launch from those of another


class ProcessLook(NamedTuple):
    pid: int
    ppid: int
    name: str
    mark: RankMark | None = None
    frames: Stack = ()  # of its main thread: the stack that was seen most often
    spots: tuple[Spot, ...] = ()  # the most frequent first
    threads: tuple[Stack, ...] = ()  # of its other threads that are in the user's code
    stack_error: str | None = None
    state: str | None = None  # running, sleeping, disk sleep, stopped or ended
    waiting_on: str | None = None
    uses_gpu: bool = False  # it has the driver open
    cpu_pct: float | None = None
    main_cpu_pct: float | None = None
    queued_pct: float | None = None  # of the time, its main thread waited for a CPU
    io_bytes_per_s: float | None = None
    asleep_s: float = 0  # since its main thread last ran
    still_s: float = 0  # since it was last seen to move on, or to read or write

    @property
    def samples(self) -> int:
        return sum(spot.samples for spot in self.spots)

    @property
    def spot(self) -> Spot:
        return self.spots[0] if self.spots else Spot(0)

    @property
    def own_frames(self) -> Stack:
        return tuple(frame for frame in self.frames if frame.is_own)

    @property
    def stays_in_place(self) -> bool:
        """Returns whether nearly all of its samples, if it has any, show the same spot."""
        return self.spot.samples >= STILL_SHARE * self.samples


class NodeLook(NamedTuple):
    """One look at all of a job's processes on one node."""

    node: str
    taken_at: float = 0
    seconds: float = 0
    processes: tuple[ProcessLook, ...] = ()  # the oldest first
    cpus: int | None = None  # on which those processes may run
    error: str | None = None  # why the node could not be read


class KeptLooks(NamedTuple):
    """The last looks that a recorder has taken on its node, because the job did not advance."""

    looks: tuple[NodeLook, ...] = ()  # the oldest first
    resumed_at: float | None = None  # when the job went on after the last one


class LookQuery(NamedTuple):
    """Asks for a look at a job of mine, or at one process with its relatives."""

    seconds: int = BRIEF_LOOK_S
    pid: int | None = None
    scheduler: str = ""  # empty if no scheduler could be asked about the id
    job_id: str = ""
    raw_id: str = ""
    nodes: tuple[str, ...] = ()
    needs_step: bool = False  # otherwise only the first of those nodes is read, which is this one
