"""The backend that the app and the reports are given: sources to read, and actions to take."""

import time
from collections.abc import Callable, Mapping, Sequence
from signal import Signals
from typing import Any, NamedTuple

from gpuview.model.actions import JobAction
from gpuview.model.job import Job
from gpuview.model.process import Process
from gpuview.model.settings import Settings
from gpuview.model.source import Reader, Source


class Outcome(NamedTuple):
    """What really happened to one target of an action."""

    done: bool
    message: str


class Actions(NamedTuple):
    signal: Callable[[Sequence[Process], Signals], list[Outcome]]
    control: Callable[[Sequence[Job], JobAction], list[Outcome]]
    shell: Callable[[Job], list[Outcome]]  # takes over the terminal
    submit: Callable[[Job, Sequence[str]], list[Outcome]]  # again, with these words for sbatch


class Backend(NamedTuple):
    me: str
    hostname: str
    settings: Settings
    sources: tuple[Source[Any, Any], ...]
    open_reader: Callable[[Source[Any, Any]], Reader[Any, object]]  # may block, or raise Absent
    actions: Actions | None  # None when read-only
    save: Callable[[str, str, bool], str]  # takes path, text and overwrite; returns the full path
    clock: Callable[[], float] = time.time
    demo: bool = False
    other_user: str | None = None  # the sources then read that user's rules, and not mine
    # Runs the user's own program. It takes the JSON of each event, by the event's identity.
    notify: Callable[[Mapping[str, str]], list[Outcome]] | None = None
