"""What the command line asks of a report's output."""

from typing import Literal, NamedTuple


class UsageError(Exception):
    """The command line asks for something that does not exist."""


class Output(NamedTuple):
    """How the rows are to be arranged and printed."""

    format: Literal["text", "json", "csv", "pipes"] = "text"
    header: bool = True
    sort: str | None = None
    by: str | None = None
    columns: tuple[str, ...] = ()
    colour: str = "auto"
    is_check: bool = False  # --check: print nothing without rows, and exit with 3 with any
    type_columns: bool = False
    with_previous: bool = False  # each total has that of the period before beside it
