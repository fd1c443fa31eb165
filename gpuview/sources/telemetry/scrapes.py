"""Cuts a long window into parts in which no node's scrape interval changes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from gpuview.model.units import MINUTE
from gpuview.sources.telemetry.http_api import Api
from gpuview.sources.telemetry.prometheus import exporter_facts
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.series import node_names
from gpuview.sources.telemetry.steps import rounded_up

CHANGED_INTERVAL = 1.2  # the least ratio between two scrape intervals that differ
COUNTED_STEP_S = 10 * MINUTE
MOST_CHECKS = 8  # in one day

Intervals = Mapping[str, Mapping[str, float]]  # between scrapes, by exporter and node
Part = tuple[int, int, Intervals]  # its start, its end, and the intervals in it


class Scrapes:
    """Follows the scrape intervals through a window. It is given the days in order."""

    def __init__(
        self, api: Api, exporters: Sequence[Queries], step_s: int, start: int, now: int
    ) -> None:
        self._api = api
        self._exporters = exporters
        self._step_s = step_s
        self._known = self._intervals(start, self._intervals(now, {}))

    def steady_parts(self, start: int, end: int) -> Iterator[Part]:
        """Yields the parts of one day. Each cut is at the end of a step."""
        for at in (*self._odd_times(start, end), end):
            found = self._intervals(at, self._known)
            if at == end or _differ(self._known, found):
                yield from self._halved(start, at, self._known, found)
                start = at
                self._known = found

    def _intervals(self, at: int, known: Intervals) -> Intervals:
        """Returns each node's scrape interval at that time, or else the one that is known."""
        return {
            queries.exporter.name: {
                **known.get(queries.exporter.name, {}),
                **exporter_facts(self._api, queries, at).scrape_intervals_s,
            }
            for queries in self._exporters
        }

    def _odd_times(self, start: int, end: int) -> list[int]:
        """Returns times at which to check for a change, which may be undone by the day's end.

        Each lies amid steps in which a node had unusually few or many samples, as it also has in
        an outage. The times that most nodes share are preferred.
        """
        step_s = rounded_up(COUNTED_STEP_S, self._step_s)
        first = rounded_up(start, step_s) + step_s
        times = Counter[int]()
        for queries in self._exporters if first < end else ():
            known = self._known[queries.exporter.name]
            for series in self._api.over(queries.sample_counts(step_s), first, end - 1, step_s):
                node = next(iter(node_names(queries.exporter, series["metric"])), "")
                if interval_s := known.get(node):
                    times.update(_amid_odd_counts(series["values"], step_s / interval_s))
        return sorted(at for at, _ in times.most_common(MOST_CHECKS) if start < at < end)

    def _halved(
        self, start: int, end: int, at_start: Intervals, at_end: Intervals
    ) -> Iterator[Part]:
        middle = rounded_up((start + end) / 2, self._step_s)
        if middle < end and _differ(at_start, at_end):
            at_middle = self._intervals(middle, at_start)
            yield from self._halved(start, middle, at_start, at_middle)
            yield from self._halved(middle, end, at_middle, at_end)
        else:
            yield start, end, at_end


def _amid_odd_counts(counts: Mapping[float, str], usual: float) -> Iterator[int]:
    """Yields the middle of each run of two or more steps whose count is not the usual one."""

    def is_odd(at: float) -> bool:
        count = float(counts[at])
        return abs(count - usual) >= 1 and _are_apart(count, usual)

    for odd, steps in groupby(counts, key=is_odd):
        if odd and len(times := list(steps)) > 1:
            yield int(times[(len(times) - 1) // 2])


def _are_apart(one: float, other: float) -> bool:
    return max(one, other) >= CHANGED_INTERVAL * min(one, other)


def _differ(before: Intervals, after: Intervals) -> bool:
    return any(
        _are_apart(after[exporter].get(node, seconds), seconds)
        for exporter, by_node in before.items()
        for node, seconds in by_node.items()
    )
