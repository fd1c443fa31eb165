"""Which runs of jobs are wanted from a scheduler's accounting."""

from typing import NamedTuple

from gpuview.model.job import Span
from gpuview.model.units import WEEK

ACCOUNTING_LAG_S = 15  # it takes Slurm some seconds to record a submission or an end


class HistoryQuery(NamedTuple):
    """Selects runs from accounting. With no users, jobs or accounts, it selects everybody's."""

    users: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    start: float | None = None  # None: `length_s` before the end
    end: float | None = None  # None: now
    part_by_part: bool = False  # each answer has only the runs that are new, and the last has none
    with_steps: bool = False  # also for everybody's runs, where that is costly
    length_s: float = WEEK
    revision: tuple[float, ...] = ()  # another one has the same runs read again

    @property
    def only_window(self) -> "HistoryQuery":
        return HistoryQuery(start=self.start, end=self.end, length_s=self.length_s)

    @property
    def is_of_everybody(self) -> bool:
        return not (self.users or self.jobs or self.accounts)

    def window(self, now: float) -> Span:
        """Returns the time span to search.

        Without dates, a named job is found however old it is.
        """
        end = min(self.end or now, now)
        unbounded = self.jobs and self.start is None and self.end is None
        return Span(0 if unbounded else self.start or end - self.length_s, end)
