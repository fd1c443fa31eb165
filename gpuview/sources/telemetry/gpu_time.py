"""Reads the GPU time of jobs and nodes over a long window, which Prometheus sums by period."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import accumulate, pairwise, starmap
from operator import attrgetter
from statistics import median
from typing import Any

from gpuview.model.dates import midnight
from gpuview.model.gpu_time import GpuTime, NodeTotals, Period
from gpuview.model.history import RunReadingsQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.measured_window import MeasuredWindow, Spin
from gpuview.model.settings import Settings
from gpuview.model.source import Reader
from gpuview.model.units import DAY, MINUTE
from gpuview.sources.context import SourceContext
from gpuview.sources.telemetry.http_api import Api, Series
from gpuview.sources.telemetry.prometheus import (
    QUERIES_AT_ONCE,
    Prometheus,
    expected_shape,
)
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.scrapes import Intervals, Scrapes
from gpuview.sources.telemetry.series import node_names
from gpuview.sources.telemetry.spins import STEP_S, LowPowerSearch, SpinSearch
from gpuview.sources.telemetry.steps import SHORTEST_STEP_S, rounded_up

MOST_STEPS = 5000
PROGRESS_EVERY_S = 2
SPIN_SEARCH_DAYS = 7  # before the window, for a hang that lasts into it
MOST_SPINS = 200
BEFORE_A_SPIN_S = 50 * MINUTE

ByJob = dict[str, list[tuple[Sequence[str], GpuTime]]]


def open_reader(context: SourceContext) -> Reader[HistoryQuery, MeasuredWindow]:
    return _Loader(context.shared(Prometheus, context.settings), context.settings).read


class _Loader:
    def __init__(self, prometheus: Prometheus, settings: Settings) -> None:
        self._prometheus = prometheus
        self._settings = settings
        self._stages: Iterator[MeasuredWindow] | None = None

    def read(self, query: HistoryQuery) -> MeasuredWindow:
        """Reads on for about PROGRESS_EVERY_S. Until all is read, it returns only the progress."""
        deadline = time.monotonic() + PROGRESS_EVERY_S
        stages = self._stages or _WindowReader(self._prometheus, self._settings, query).stages()
        self._stages = None  # after an error or the last stage, the next call starts anew
        with expected_shape():
            while (window := next(stages)).progress is not None:
                if time.monotonic() > deadline:
                    self._stages = stages
                    break
        return window


class _WindowReader:
    """Reads one window: the sums of each day, and then the readings around each spin."""

    def __init__(self, prometheus: Prometheus, settings: Settings, query: HistoryQuery) -> None:
        self._prometheus = prometheus
        self._settings = settings
        self._api = Api(settings)
        self._now = int(time.time())
        window = query.window(self._now)
        self._start = int(window.start)
        self._end = int(window.end)
        least_s = max(SHORTEST_STEP_S, settings.idle_after_s, window.seconds / MOST_STEPS)
        self._step_s = rounded_up(least_s, MINUTE)
        self._exporters = prometheus.exporters(self._api, self._now)

    def stages(self) -> Iterator[MeasuredWindow]:
        """Yields the progress after each few queries, and at last the whole window."""
        searches = [SpinSearch(queries) for queries in self._exporters if queries.has_power]
        for start in range(self._start - SPIN_SEARCH_DAYS * DAY, self._start, DAY):
            for search in searches:
                search.search(self._api, start, start + DAY, self._now)
            yield MeasuredWindow(progress=0)
        periods: list[Period] = []
        days = self._days()
        scrapes = Scrapes(self._api, self._exporters, self._step_s, self._start, self._now)
        low_power = [LowPowerSearch(queries) for queries in self._exporters if queries.has_power]
        for done, (start, end) in enumerate(days, 1):
            periods += starmap(self._period, scrapes.steady_parts(start, end))
            for each in low_power:
                each.search(self._api, start, end)
            for search in searches:
                search.search(self._api, start, end, self._now)
            yield MeasuredWindow(progress=done / (len(days) + 1))
        found = (spin for search in searches for spin in search.found if spin.end > self._start)
        longest = sorted(found, key=lambda spin: spin.start - spin.end)
        spins = []
        for spin in longest[:MOST_SPINS]:
            spins.append(self._with_readings(spin, periods))
            yield MeasuredWindow(progress=len(days) / (len(days) + 1))
        if longest[MOST_SPINS:]:
            self._api.warnings.append(
                f"only the {MOST_SPINS} longest of {len(longest)} possible hangs were judged"
            )
        warning = next(iter(self._api.warnings), None)
        unjudged = tuple(spin for each in low_power for spin in each.found)
        yield MeasuredWindow(tuple(periods), warning, spins=tuple(spins), unjudged_spins=unjudged)

    def _days(self) -> list[tuple[int, int]]:
        """Returns the window's parts, cut at the step that is nearest to each local midnight."""
        first = date.fromtimestamp(self._start)
        count = (date.fromtimestamp(self._end) - first).days
        midnights = (midnight(first + timedelta(days=days + 1)) for days in range(count))
        cuts = {round(each / self._step_s) * self._step_s for each in midnights}
        inner = sorted(cut for cut in cuts if self._start < cut < self._end)
        return list(pairwise([self._start, *inner, self._end])) if self._start < self._end else []

    def _period(self, start: int, end: int, intervals: Intervals) -> Period:
        """Returns the GPU time of one period, by job and by node.

        Where two exporters see a job or a node, the first one counts.
        """
        by_job: ByJob = {}
        by_node: dict[str, NodeTotals] = {}
        for queries in self._exporters:
            if not (intervals_s := intervals[queries.exporter.name]):
                continue
            sums = _Sums(self._api, queries, self._settings, intervals_s, self._step_s)
            if queries.exporter.job and (found := sums.by_job(start, end)):
                by_job = found | by_job
            elif not queries.exporter.numbers_by_job:
                by_node = sums.by_node(start, end) | by_node
        has_power = any(queries.has_power for queries in self._exporters)
        return Period(start, end, self._step_s, by_job, by_node, has_power)

    def _with_readings(self, spin: Spin, periods: Sequence[Period]) -> Spin:
        """Adds the readings of the spin's node, and of the other nodes of its job."""
        on_nodes = (each for period in periods for each in period.by_job.get(spin.raw_id, ()))
        nodes = spin.nodes.union(name for names, _ in on_nodes for name in names)
        end = min(self._now, spin.end + 2 * STEP_S)
        query = RunReadingsQuery(spin.raw_id, spin.start - BEFORE_A_SPIN_S, end, nodes)
        return spin._replace(reports=tuple(self._prometheus.read_run(query).rows))


class _Sums:
    """Sums one exporter's samples into GPU time. Each sample stands for one scrape interval."""

    def __init__(
        self,
        api: Api,
        queries: Queries,
        settings: Settings,
        intervals_s: Mapping[str, float],
        step_s: int,
    ) -> None:
        self._api = api
        self._queries = queries
        self._settings = settings
        self._intervals_s = intervals_s
        self._usual_s = median(intervals_s.values())
        self._step_s = step_s

    def _interval_s(self, labels: Mapping[str, str]) -> float:
        node = next(iter(node_names(self._queries.exporter, labels)), "")
        return self._intervals_s.get(node, self._usual_s)

    def _side_by_side(
        self, answers: Sequence[Iterator[Series]], field: str
    ) -> Iterator[tuple[Mapping[str, str], list[Any]]]:
        """Yields the labels of each series in the first answer, with its `field` in each answer."""
        first, *others = answers
        by_labels = [{_key(series): series[field] for series in answer} for answer in others]
        for series in first:
            yield series["metric"], [series[field], *(each.get(_key(series)) for each in by_labels)]

    def by_job(self, start: int, end: int) -> ByJob:
        steps = max(1, end // self._step_s - math.ceil(start / self._step_s))
        exporter = self._queries.exporter
        found: ByJob = defaultdict(list)
        queries = self._queries.sums(end - start, self._step_s, steps, self._settings, by_job=True)
        last_step = end - end % self._step_s
        times = end, end, last_step, last_step
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            answers = list(pool.map(self._api.instant, queries, times))
        for labels, (samples, util, idle, low) in self._side_by_side(answers, "value"):
            gpu_time = _gpu_time(
                self._interval_s(labels),
                samples[1],
                util[1] if util else "nan",
                idle[1] if idle else "0",
                low[1] if low else "0",
            )
            found[labels[exporter.job]].append((node_names(exporter, labels), gpu_time))
        return dict(found)

    def by_node(self, start: int, end: int) -> dict[str, NodeTotals]:
        """Returns each node's running totals of GPU time, step by step, by the node's name.

        A name that two series share may belong to two different nodes, and is left out.
        """
        step_s = self._step_s
        times = range(rounded_up(start, step_s) + step_s, end + 1, step_s)
        if not times:
            return {}
        queries = self._queries.sums(step_s, step_s, 1, self._settings, by_job=False)
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            answers = list(
                pool.map(lambda q: self._api.over(q, times[0], times[-1], step_s), queries)
            )
        named = []
        for labels, (samples, util, idle, low) in self._side_by_side(answers, "values"):
            interval_s = self._interval_s(labels)
            steps = [
                _gpu_time(
                    interval_s,
                    samples.get(at, "0"),
                    (util or {}).get(at, "nan"),
                    (idle or {}).get(at, "0"),
                    (low or {}).get(at, "0"),
                )
                for at in times
            ]
            totals = NodeTotals._make(
                array("d", accumulate(map(attrgetter(name), steps), initial=0))
                for name in NodeTotals._fields
            )
            named += [(name, totals) for name in set(node_names(self._queries.exporter, labels))]
        counts = Counter(name for name, _ in named)
        return {name: totals for name, totals in named if counts[name] == 1}


def _gpu_time(
    interval_s: float, samples: str, util: str, idle_samples: str, low_samples: str
) -> GpuTime:
    """Converts sums of samples into GPU time, which is empty if the sums are impossible.

    That happens when a sum includes an exporter's placeholder for 'no value'.
    """
    count = float(samples)
    busy = float(util) / 100
    idle = float(idle_samples)
    low = float(low_samples)
    if not (0 <= busy <= count < math.inf and idle >= 0 and low >= 0):
        return GpuTime()
    idle = min(count, idle)
    return GpuTime(count, busy, idle, max(0, min(count, low) - idle)).times(interval_s)


def _key(series: Series) -> frozenset[tuple[str, str]]:
    return frozenset(series["metric"].items())
