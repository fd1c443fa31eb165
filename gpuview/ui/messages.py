"""The messages that screens and widgets post to the app. State comes back through reactives."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from gpuview.model.backend import Actions, Outcome


class RequestsChanged(Message):
    """What is shown has changed, so other sources may be needed."""


@dataclass
class BugFound(Message):
    """A widget has caught a bug. It shows the description itself; the app only records it."""

    description: str


@dataclass
class ActionConfirmed(Message):
    """The user has said yes to a signal or to job control."""

    description: str  # such as 'cancel 4821'
    run: Callable[[Actions], list[Outcome]]  # blocks


@dataclass
class ExportChosen(Message):
    """The user has named a file for the rows."""

    path: str
    render: Callable[[], str]  # makes the file's text, which may take long
    row_count: int
    is_complete: bool
    overwrite: bool = False
