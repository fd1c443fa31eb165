"""What screens and widgets tell the app. State comes back down through reactives."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from gpuview.model.backend import Actions, Outcome


class RequestsChanged(Message):
    """Something else is shown now, which may need other sources."""


@dataclass
class BugFound(Message):
    """The widget that posts this shows the description itself."""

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
