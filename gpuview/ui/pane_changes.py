"""Works out what has changed since a pane's table was built, and so how much to redo."""

from functools import cached_property
from typing import Any, NamedTuple

from gpuview.model.job import JobKey
from gpuview.model.source import Source
from gpuview.model.units import MINUTE
from gpuview.tables.selection import Sort
from gpuview.views.needs import ViewSources
from gpuview.views.view import RenderContext, View


class Arrangement(NamedTuple):
    """A view, as the user has arranged it."""

    view: View[Any]
    group_by: str | None = None
    sort: Sort = Sort()
    unfolded: frozenset[JobKey] = frozenset()  # the job arrays that show their tasks


class Inputs(NamedTuple):
    """What a table is built from."""

    arrangement: Arrangement
    context: RenderContext
    sources: ViewSources
    problem_count: int

    @property
    def shape(self) -> tuple[object, ...]:
        """Returns all the inputs except the data, for comparison."""
        context = self.context
        return self.arrangement, context.scope, context.width, context.height, self.problem_count


class PaneChange:
    """The difference between the inputs of the last build and the current ones."""

    def __init__(self, before: Inputs | None, after: Inputs) -> None:
        self.before, self.after = before, after

    @cached_property
    def sources(self) -> list[Source[Any, Any]]:
        """Returns the sources that have a new answer."""
        before = self.before.sources.polled if self.before else {}
        polled = self.after.sources.polled
        return [source for source, answer in polled.items() if answer is not before.get(source)]

    @property
    def is_urgent(self) -> bool:
        """Returns whether even a large table must be rebuilt at once.

        A new reading of this node's few GPUs, or a repeated answer, is not urgent unless the view
        requires that source.
        """
        if not self.before or self.before.shape != self.after.shape:
            return True
        before, after = self.before.sources, self.after.sources
        return any(
            source in after.required
            or not (source.policy.local or after.polled[source].repeats(before.polled.get(source)))
            for source in self.sources
        )

    @property
    def has_newer_data(self) -> bool:
        """Returns whether a source has a new answer, or the minute has changed.

        Time matters because readings expire and the timeline moves on.
        """
        if not self.before or self.sources:
            return True
        return self.after.context.state.now // MINUTE != self.before.context.state.now // MINUTE

    @property
    def is_only_of_order(self) -> bool:
        """Returns whether only the sort order changed.

        If so, the totals of what may be 100,000 rows are still valid.
        """
        before = self.before
        sort = self.after.arrangement.sort
        if not before or before.arrangement.sort == sort:
            return False
        resorted = before._replace(arrangement=before.arrangement._replace(sort=sort))
        return resorted.shape == self.after.shape and not self.sources

    @property
    def is_only_of_filter(self) -> bool:
        """Returns whether the filter changed while the data and the arrangement did not.

        If so, the page of a row that is still under the cursor is still valid.
        """
        before, after = self.before, self.after
        if not before or before.arrangement != after.arrangement:
            return False
        return before.context.scope.filter != after.context.scope.filter and not self.sources

    @property
    def is_only_of_local_figures(self) -> bool:
        """Returns whether only this node's readings changed.

        If so, the page and the lines below the table can wait a little.
        """
        before, after = self.before, self.after
        return (
            before is not None
            and before.shape == after.shape
            and before.context.state.gpu_pids == after.context.state.gpu_pids
            and before.sources.statuses == after.sources.statuses
            and all(source.policy.local for source in self.sources)
        )
