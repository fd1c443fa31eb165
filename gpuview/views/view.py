"""A view is a table, where its rows come from, and what is drawn around them.

Views are plain data and pure functions. The app draws them live, and a report prints one once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.model.gpu_time import NOTICE_OVER_GPU_HOURS
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, Options
from gpuview.model.queue_query import QueueQuery
from gpuview.model.settings import Settings
from gpuview.model.source import Request
from gpuview.model.stacks import BRIEF_LOOK_S
from gpuview.model.text import plural
from gpuview.model.units import HOUR
from gpuview.tables.column import Column
from gpuview.tables.filter import Filter, Term
from gpuview.tables.selection import Selection, nothing_matches, summary_table
from gpuview.tables.table import Table
from gpuview.text.cells import Cell
from gpuview.views.needs import Needs, ViewSources

R = TypeVar("R")


class Scope(NamedTuple):
    """What the user has chosen to look at."""

    filter: Filter = Filter()
    history: HistoryQuery = HistoryQuery()
    timeline_s: int = HOUR
    job_time_s: float = 0  # GPUs are available only if they fit so long a job
    queue: QueueQuery = QueueQuery()
    is_live: bool = False  # in the app, as against a report
    is_typing: bool = False  # the filter is being edited
    history_is_stopped: bool = False  # a history that loads in parts is to stay as it is
    timeline_cursor: float | None = None  # the time that the user points at
    hides_page: bool = False  # beside or below the table
    job_ids: tuple[str, ...] = ()  # the jobs that the user has named
    files: tuple[str, ...] = ()  # the log files that the user has named
    saved: tuple[JobEvidence, ...] = ()  # from the evidence files that the user has named
    page_window_s: int | None = None  # a job's graphs show only so much of its run
    until: Literal["end", "start", "trouble"] | None = None  # what those jobs were waited for
    remembered: tuple[Job, ...] = ()  # of those jobs, the ones that the scheduler has forgotten
    named: frozenset[str] = frozenset()  # the fields that a report is to print or to sort by
    plan_options: Options = ()
    plan_subject: str | None = None  # a script's path, or a job's id
    pid: int | None = None  # the process to look at, in place of a job
    look_s: int = BRIEF_LOOK_S  # for how long to take stacks
    over_gpu_hours: float = NOTICE_OVER_GPU_HOURS
    metric: str | None = None  # to show, and to rank a sweep by
    is_over_time: bool = False  # curves are drawn so, and not by step


def unjudged_in_words(count: int, noun: str) -> str:
    return f"{plural(count, noun)} could not be judged"


class RenderContext(NamedTuple):
    state: ClusterState
    scope: Scope
    width: int
    height: int  # the lines that may be used
    colour: bool = True
    group_by: str | None = None


Lines = Callable[[Sequence[R], RenderContext], Sequence[Cell]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Page(Generic[R]):
    """One row in full."""

    title: Callable[[R], str]
    lines: Callable[[R, RenderContext], list[Cell]]
    requests: Callable[[R, ClusterState], Sequence[Request]] | None = None  # beyond the view's own
    # The row as it is now, or None if it is gone. Without this, it is looked up in the table.
    follow: Callable[[R, ClusterState], R | None] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Printed(Generic[R]):
    """What a text report adds to the table."""

    caption: Callable[[RenderContext], Cell] | None = None  # not in a pipe; stays with --by
    above: Lines[R] | None = None
    table: Lines[R] | None = None  # instead of the usual layout; its first line is the header
    below: Lines[R] | None = None
    remarks: Sequence[Callable[[ClusterState, Scope], str | None]] = ()  # for stderr, in any format
    # What was named and not found. The report then fails.
    missing: Callable[[ClusterState, Scope], Iterable[str]] | None = None
    remarks_may_hide_rows: bool = False  # then they also keep --check from an all-clear
    instead: str = ""  # what to try where its sources are absent
    is_yes: Callable[[Sequence[R], Scope], bool] | None = None  # if not, the exit code says so
    alarming: Callable[[R], bool] = lambda _: True  # the rows that --check is about
    # For --type-columns: of rows, or of groups of them.
    type_columns: Callable[[Sequence[Any], RenderContext], Sequence[Column[Any]]] | None = None
    requests: Sequence[Request] = ()  # extra requests that only the remarks need
    width_in_a_pipe: int | None = None  # for a drawing, which has no natural width
    service_timeout_s: float = math.inf  # besides each command's own

    def remarks_on(self, state: ClusterState, scope: Scope) -> list[str]:
        return [text for remark in self.remarks if (text := remark(state, scope))]


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Generic[R]):
    """A table with its rows, its sources and the lines around it."""

    name: str
    table: Table[R]
    rows: Callable[[ClusterState, Scope], Sequence[R]]  # unfiltered, in their default order
    needs: Callable[[ClusterState, Scope], Needs]
    config_name: str | None = None  # its key under [columns]
    adds_up: "View[Any] | None" = None  # where `rows` adds up that view's filtered rows
    filters_totals: tuple[str, ...] = ()  # fields of both, which select among its own rows
    capacity: Callable[[ClusterState, Scope], Sequence[R]] = lambda *_: ()  # see Group
    check_filter: Callable[[ClusterState, Filter], str | None] | None = None  # for unknown names
    printed: Printed[R] = Printed()

    # The rest is for the app.
    page: Page[R] | None = None
    is_wide: bool = False  # then its page never stands beside its table
    # What no rows means, when the sources have answered.
    empty: str | Callable[[ClusterState, Scope], str] = ""
    without_sources: str = ""  # instead of a line for each absent source
    skipped_without_sources: bool = False  # then the tab opens on its next view
    row_source: Callable[[R], Request] | None = None  # to dim only the rows of a stale source
    legend: Sequence[tuple[Cell, str]] = ()
    summary: Callable[[Sequence[R], RenderContext], Cell] | None = None  # beside the views' names
    summarised: tuple[str, ...] = ()  # the columns whose shared value the summary tells
    above: Lines[R] | None = None
    below: Lines[R] | None = None
    preview: Callable[[R, RenderContext], list[Cell]] | None = None  # of the row under the cursor
    preview_height: int = 1
    copy: Callable[[R], str] | None = None
    job: Callable[[R, ClusterState], Job | None] | None = None
    acts_on: Literal["process", "job"] | None = None
    window: Literal["timeline", "history", "plan", "metric"] | None = (
        None  # what `t` or `c` chooses
    )
    group_by: str | None = None  # for a view of totals
    folds_arrays: bool = False

    def sources(self, state: ClusterState, scope: Scope) -> ViewSources:
        return self.needs(state, scope).look_up(state.snapshots)

    def split_filter(self, wanted: Filter) -> tuple[Filter, Filter]:
        """Returns the filter's terms for the view's own rows, and for the rows that it adds up."""
        if not self.adds_up:
            return wanted, Filter()
        theirs = self.adds_up.table.fields.keys() - self.filters_totals
        own = self.table.fields.keys() - theirs
        return wanted.only(*own), wanted.without(*own)

    def ignored_terms(self, wanted: Filter, by: str | None) -> list[Term]:
        tables: list[Table[Any]] = [self.table, (self.adds_up or self).table]
        tables += [summary_table(self.table, by)] if by else []
        ignored = [wanted.ignored(each.columns) for each in tables]
        return [term for term in wanted.terms if all(term in each for each in ignored)]

    def nothing_matches(self, selection: Selection, state: ClusterState, scope: Scope) -> str:
        """Returns the message for a filter that matches no row.

        Where others' jobs are private, the message does not claim that somebody has none.
        """
        if selection.unjudged:
            return f"no {self.table.noun} is known to match {scope.filter}"
        is_partly_hidden = any(each.hidden for each in self.sources(state, scope).listed.values())
        if is_partly_hidden and scope.filter.wanted("user") != (state.me,):
            return f"no {self.table.noun} that you may see matches {scope.filter}"
        return nothing_matches(self.table, selection.everything, scope.filter)

    def follow(self, row: R, state: ClusterState, scope: Scope) -> R | None:
        """Returns the row as it is in this state, or None if it is gone."""
        if self.page and self.page.follow:
            return self.page.follow(row, state)
        key = self.table.key(row)
        return next((each for each in self.rows(state, scope) if self.table.key(each) == key), None)

    def shown_table(self, settings: Settings) -> Table[R]:
        """Returns the table with the user's choice of columns.

        The filter can still name the rest.
        """
        keys = dict(settings.columns).get(self.config_name or "")
        return (self.table.showing(keys) if keys else self.table).for_settings(settings)
