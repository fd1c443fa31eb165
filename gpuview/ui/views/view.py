"""A view is a table and what stands around it. Views are data; the pane gives them life."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from gpuview.model.job import Job
from gpuview.model.world import World
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import Cell

R = TypeVar("R")


class Scene(NamedTuple):
    world: World
    filter: Filter
    width: int
    height: int  # the lines that may be used
    colour: bool = True


@dataclass(frozen=True, eq=False)
class View(Generic[R]):
    name: str
    table: Table[R]
    empty: str  # what no rows means, when the sources are well
    label: Callable[[R], str]
    copy: Callable[[R], str]
    details: Callable[[R, Scene], list[Cell]]
    without_sources: str = ""  # in place of a line for each source that is absent
    details_need: Callable[[R, World], Mapping[str, Hashable]] | None = None
    summary: Callable[[Sequence[R], Scene], Cell] | None = None  # beside the names of the views
    above: Callable[[Sequence[R], Scene], list[Cell]] | None = None
    below: Callable[[Sequence[R], Scene], list[Cell]] | None = None
    preview: Callable[[R, Scene], list[Cell]] | None = None  # about the row under the cursor
    preview_height: int = 1
    job: Callable[[R, World], Job | None] | None = None
    acts_on: Literal["process", "job"] | None = None
    window: Literal["timeline", "history"] | None = None  # what `t` chooses
    by: str | None = None  # a view of totals
    folds_arrays: bool = False


class Tab(NamedTuple):
    name: str  # for --tab
    title: str
    short_title: str
    views: tuple[View[Any], ...]
