"""Reads the GPU time of jobs and nodes over a long window, which Prometheus sums by period."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from statistics import median
from typing import Any

from gpuview.model.gpu_time import GpuTime, NodeTotals, Period
from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.source import Reader
from gpuview.model.units import DAY, MINUTE
from gpuview.sources.context import SourceContext
from gpuview.sources.telemetry.http_api import Api, Series
from gpuview.sources.telemetry.prometheus import (
    QUERIES_AT_ONCE,
    Prometheus,
    expected_shape,
    exporter_facts,
)
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.series import node_names
from gpuview.sources.telemetry.steps import SHORTEST_STEP_S

MOST_PERIODS = 32
MOST_STEPS = 5000
PROGRESS_EVERY_S = 2

ByJob = dict[str, list[tuple[Sequence[str], GpuTime]]]


def open_reader(context: SourceContext) -> Reader[HistoryQuery, Listing[Period]]:
    return _Loader(context.shared(Prometheus, context.settings), context.settings).read


class _Loader:
    def __init__(self, prometheus: Prometheus, settings: Settings) -> None:
        self._prometheus = prometheus
        self._settings = settings
        self._unread: list[tuple[int, int]] = []
        self._read: list[Period] = []
        self._step_s = 0
        self._scrape_intervals: dict[str, dict[str, float]] = defaultdict(dict)

    def read(self, query: HistoryQuery) -> Listing[Period]:
        """Reads periods of the window, newest first, for about PROGRESS_EVERY_S.

        Until every period has been read, it returns only the progress. The last call returns all
        the rows.
        """
        api = Api(self._settings)
        now = int(time.time())
        deadline = time.monotonic() + PROGRESS_EVERY_S
        with expected_shape():
            exporters = self._prometheus.exporters(api, now)
            if not self._unread:
                self._begin(query, now)
                for queries in exporters:
                    self._scrape_intervals_s(api, queries, now)
            while self._unread and time.monotonic() < deadline:
                self._read.append(self._period(api, exporters, *self._unread[-1]))
                self._unread.pop()
        if self._unread:
            return Listing(progress=len(self._read) / (len(self._read) + len(self._unread)))
        return Listing(tuple(reversed(self._read)), next(iter(api.warnings), None))

    def _begin(self, query: HistoryQuery, now: int) -> None:
        window = query.window(now)
        start, end = int(window.start), int(window.end)
        least_s = max(SHORTEST_STEP_S, self._settings.idle_after_s, (end - start) / MOST_STEPS)
        self._step_s = step_s = _rounded_up(least_s, MINUTE)
        length_s = _rounded_up(max(DAY, (end - start) / MOST_PERIODS), step_s)
        inner = range(start - start % length_s + length_s, end, length_s)
        self._unread = list(pairwise([start, *inner, end])) if start < end else []
        self._read = []

    def _scrape_intervals_s(self, api: Api, queries: Queries, at: int) -> Mapping[str, float]:
        """Returns each node's scrape interval at that time, or as it was last seen."""
        known = self._scrape_intervals[queries.exporter.name]
        known.update(exporter_facts(api, queries, at).scrape_intervals_s)
        return known

    def _period(self, api: Api, exporters: Sequence[Queries], start: int, end: int) -> Period:
        """Returns the GPU time of one period, by job and by node.

        Where two exporters see a job or a node, the first one counts.
        """
        by_job: ByJob = {}
        by_node: dict[str, NodeTotals] = {}
        for queries in exporters:
            if not (intervals_s := self._scrape_intervals_s(api, queries, end)):
                continue
            sums = _Sums(api, queries, self._settings.idle_below_pct, intervals_s, self._step_s)
            if queries.exporter.job and (found := sums.by_job(start, end)):
                by_job = found | by_job
            elif not queries.exporter.numbers_by_job:
                by_node = sums.by_node(start, end) | by_node
        return Period(start, end, self._step_s, by_job, by_node)


def _rounded_up(seconds: float, unit: int) -> int:
    return math.ceil(seconds / unit) * unit


class _Sums:
    """Sums one exporter's samples into GPU time. Each sample stands for one scrape interval."""

    def __init__(
        self,
        api: Api,
        queries: Queries,
        below_pct: float,
        intervals_s: Mapping[str, float],
        step_s: int,
    ) -> None:
        self._api = api
        self._queries = queries
        self._below_pct = below_pct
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
        queries = self._queries.sums(end - start, self._step_s, steps, self._below_pct, by_job=True)
        times = end, end, end - end % self._step_s
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            answers = list(pool.map(self._api.instant, queries, times))
        for labels, (samples, util, idle) in self._side_by_side(answers, "value"):
            gpu_time = _gpu_time(
                self._interval_s(labels),
                samples[1],
                util[1] if util else "nan",
                idle[1] if idle else "0",
            )
            found[labels[exporter.job]].append((node_names(exporter, labels), gpu_time))
        return dict(found)

    def by_node(self, start: int, end: int) -> dict[str, NodeTotals]:
        """Returns each node's running totals of GPU time, step by step, by the node's name.

        A name that two series share may belong to two different nodes, and is left out.
        """
        step_s = self._step_s
        times = range(_rounded_up(start, step_s) + step_s, end + 1, step_s)
        if not times:
            return {}
        queries = self._queries.sums(step_s, step_s, 1, self._below_pct, by_job=False)
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            answers = list(
                pool.map(lambda q: self._api.over(q, times[0], times[-1], step_s), queries)
            )
        named = []
        for labels, (samples, util, idle) in self._side_by_side(answers, "values"):
            util = util or {}
            idle = idle or {}
            interval_s = self._interval_s(labels)
            steps = (
                _gpu_time(interval_s, samples.get(at, "0"), util.get(at, "nan"), idle.get(at, "0"))
                for at in times
            )
            totals = NodeTotals(
                *(array("d", accumulate(each, initial=0)) for each in zip(*steps, strict=True))
            )
            named += [(name, totals) for name in set(node_names(self._queries.exporter, labels))]
        counts = Counter(name for name, _ in named)
        return {name: totals for name, totals in named if counts[name] == 1}


def _gpu_time(interval_s: float, samples: str, util: str, idle_samples: str) -> GpuTime:
    """Converts sums of samples into GPU time, which is empty if the sums are impossible.

    That happens when a sum includes an exporter's placeholder for 'no value'.
    """
    count = float(samples)
    busy = float(util) / 100
    idle = float(idle_samples)
    if not (0 <= busy <= count < math.inf and idle >= 0):
        return GpuTime()
    return GpuTime(count * interval_s, busy * interval_s, min(count, idle) * interval_s)


def _key(series: Series) -> frozenset[tuple[str, str]]:
    return frozenset(series["metric"].items())
