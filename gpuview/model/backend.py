"""What the app and the reports are handed: sources to read, and actions to take."""

import time
from collections.abc import Callable, Mapping, Sequence
from signal import Signals
from typing import Any, Literal, NamedTuple

from gpuview.model.job import Job
from gpuview.model.process import Process
from gpuview.model.world import World

Verb = Literal["cancel", "hold", "release"]
Reader = Callable[[Any], object]  # takes a request; returns frozen data, or raises SourceError


class Outcome(NamedTuple):
    """What really happened to one target of an action."""

    done: bool
    message: str


class Actions(NamedTuple):
    signal: Callable[[Sequence[Process], Signals], list[Outcome]]
    control: Callable[[Sequence[Job], Verb], list[Outcome]]


class Backend(NamedTuple):
    world: World  # before any source has answered
    readers: Mapping[str, Reader]  # under the names of the world's snapshots
    actions: Actions | None  # None when read-only
    save: Callable[[str, str, bool], str]  # path, text, overwrite; gives the full path
    clock: Callable[[], float] = time.time
