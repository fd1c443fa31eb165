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
    run: Callable[[Actions], list[Outcome]]  # blocks


@dataclass
class ExportChosen(Message):
    path: str
    render: Callable[[], str]  # makes the file's text, which may take long
    row_count: int
    is_complete: bool
    overwrite: bool = False
