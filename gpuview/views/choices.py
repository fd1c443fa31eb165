"""What the user of the app has chosen, and the scope that follows from it."""

import math
from typing import NamedTuple

from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Options
from gpuview.model.readings import STEPS
from gpuview.model.units import HOUR
from gpuview.tables.filter import Filter
from gpuview.views.queries import history_query, queue_query
from gpuview.views.view import Scope

MOST_QUEUE_COMMANDS = 2  # at each poll; with the one for the nodes, that is six a minute


class Choices(NamedTuple):
    """What the user has chosen for all tabs."""

    filter: Filter
    draft: Filter | None = None  # the filter while it is being typed
    history_window: HistoryQuery = HistoryQuery()
    all_users: bool = False
    history_is_stopped: bool = False
    timeline_s: int = HOUR
    timeline_cursor: float | None = None
    hides_page: bool = False
    plan_options: Options = ()
    plan_subject: str | None = None
    metric: str | None = None

    def with_cursor_moved(self, direction: int, now: float) -> "Choices":
        """Returns the choices with the timeline's cursor moved to the neighbouring round time.

        The cursor disappears when it reaches the present.
        """
        step_s = STEPS[self.timeline_s]
        steps = math.ceil((self.timeline_cursor or now) / step_s) + direction
        time = max(steps, (now - self.timeline_s) // step_s + 1) * step_s
        return self._replace(timeline_cursor=time if time < now else None)

    def scope(self, me: str) -> Scope:
        """Returns the scope for these choices.

        A filter reaches the scheduler once it is entered, never while it is typed.
        """
        return Scope(
            filter=self.filter if self.draft is None else self.draft,
            history=history_query(self.history_window, self.filter, None if self.all_users else me),
            queue=queue_query(self.filter, MOST_QUEUE_COMMANDS),
            timeline_s=self.timeline_s,
            timeline_cursor=self.timeline_cursor,
            hides_page=self.hides_page,
            plan_options=self.plan_options,
            plan_subject=self.plan_subject,
            metric=self.metric,
            is_live=True,
            is_typing=self.draft is not None,
            history_is_stopped=self.history_is_stopped,
        )
