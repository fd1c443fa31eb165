"""Finds the users who wasted more than a threshold, with their worst runs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import NamedTuple

from gpuview.analysis.history.usage import hours_measured, measured_hours
from gpuview.model.job import JobRow

MOST_RUNS = 3
LEAST_SHARE = 0.01  # of her waste, for a run to be worth naming


class Waster(NamedTuple):
    user: str
    hours: Mapping[str, float]  # of all her runs, by the figures of GpuTime
    worst: tuple[JobRow, ...]

    @property
    def wasted_hours(self) -> float:
        return self.hours.get("wasted_s", 0)


def wasted_hours(row: JobRow) -> float:
    return hours_measured("wasted_s", row) or 0


def wasters(rows: Iterable[JobRow], over_hours: float) -> list[Waster]:
    """Returns the users who wasted more than `over_hours`, the one who wasted most first."""
    by_user = defaultdict(list)
    for row in rows:
        by_user[row.job.user].append(row)
    found = []
    for user, runs in by_user.items():
        waster = Waster(user, measured_hours(runs), ())
        if waster.wasted_hours > over_hours:
            least = LEAST_SHARE * waster.wasted_hours
            first, *others = nlargest(MOST_RUNS, runs, key=wasted_hours)
            worst = first, *(row for row in others if wasted_hours(row) >= least)
            found.append(waster._replace(worst=worst))
    return sorted(found, key=lambda waster: -waster.wasted_hours)
