"""What the command line asks to be printed, and what a report is made of."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from gpuview.model.history import HistoryQuery
from gpuview.model.world import World
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import Cell

Lines = Callable[[Sequence[Any], World], Iterable[Cell]]


class UsageError(Exception):
    """The command line asks for something that does not exist."""


class Request(NamedTuple):
    command: str
    filter: Filter
    window: HistoryQuery
    me: str
    format: Literal["text", "json", "csv", "pipes"] = "text"
    header: bool = True
    sort: str | None = None
    by: str | None = None
    columns: tuple[str, ...] = ()
    cluster: bool = False
    all: bool = False  # processes, or users
    here: bool = False
    sge: bool = False


class Report(NamedTuple):
    table: Table[Any]
    otherwise: "Report | None" = None  # where the table's source is absent
    history: HistoryQuery = HistoryQuery()
    rests_on: tuple[str, ...] = ()  # more sources that it is wrong without, if they fail
    counts: Table[Any] | None = None  # the filter picks this table's rows, which ours add up
    remark: Callable[[World], str | None] | None = None  # for stderr
    # As text:
    above: Lines | None = None
    draw: Lines | None = None  # in place of the table
    below: Lines | None = None
