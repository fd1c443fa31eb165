"""Finds the times in a long window at which a job may have hung, for the verdict to judge."""

from collections.abc import Iterator, Mapping
from itertools import takewhile

from gpuview.model.hostlist import node_key
from gpuview.model.measured_window import Spin
from gpuview.model.power import FALLEN_POWER_SHARE, rated_w
from gpuview.model.units import DAY, HOUR, MINUTE
from gpuview.sources.telemetry.exporters import Exporter
from gpuview.sources.telemetry.http_api import Api
from gpuview.sources.telemetry.long_traces import hosts_named
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.series import node_names

STEP_S = 10 * MINUTE
LONGEST_GAP_S = 3 * STEP_S  # between two steps of one spin


class SpinSearch:
    """Collects one exporter's spins that follow a fall in power. It is given the days in order."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self.found: list[Spin] = []
        self._followed_until: dict[tuple[str, frozenset[str]], float] = {}

    def search(self, api: Api, start: int, end: int, now: int) -> None:
        """Adds the spins that began between `start` and `end`, each followed to its own end."""
        first = start - start % STEP_S + STEP_S
        if first > end:
            return
        falls = [
            (at, float(before_w), series["metric"])
            for series in api.over(self._queries.power_falls(STEP_S, HOUR), first, end, STEP_S)
            for at, before_w in series["values"].items()
        ]
        for at, before_w, labels in sorted(falls, key=lambda fall: fall[0]):
            raw_id, nodes = _job_and_nodes(self._queries.exporter, labels)
            if at > self._followed_until.get((raw_id, nodes), 0):
                last = max(self._steps(api, labels, before_w, at, now), default=at)
                self._followed_until[raw_id, nodes] = last
                self.found.append(Spin(at - STEP_S, last, raw_id, nodes))

    def _steps(
        self, api: Api, labels: Mapping[str, str], before_w: float, last: int, now: int
    ) -> Iterator[int]:
        """Yields the ends of the steps after `last` in which the GPU went on spinning."""
        exporter = self._queries.exporter
        if not (hosts := hosts_named(exporter, node_names(exporter, labels))):
            return
        query = self._queries.spinning(STEP_S, FALLEN_POWER_SHARE * before_w, hosts)
        while last + STEP_S <= now:
            until = min(now, last + DAY)
            answer = api.over(query, last + STEP_S, until, STEP_S)
            times = [at for each in answer if each["metric"] == labels for at in each["values"]]
            pairs = zip([last, *times], times, strict=False)
            for _, last in takewhile(lambda pair: pair[1] - pair[0] <= LONGEST_GAP_S, pairs):
                yield last
            if until == now or until - last > LONGEST_GAP_S:
                return


class LowPowerSearch:
    """Collects each GPU's spins by its power limit alone. It is given the days in order.

    These include a hang from a job's very start, and light work, which looks the same.
    """

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._limits_w: dict[str, float] = {}
        self._by_gpu: dict[frozenset[tuple[str, str]], list[Spin]] = {}

    @property
    def found(self) -> list[Spin]:
        return [spin for spins in self._by_gpu.values() for spin in spins]

    def search(self, api: Api, start: int, end: int) -> None:
        exporter = self._queries.exporter
        for series in api.instant(self._queries.models(), end):
            model = series["metric"].get(exporter.model, "")
            if watts := rated_w(model):
                self._limits_w[model] = watts
        first = start - start % STEP_S + STEP_S
        if first > end or not (query := self._queries.on_low_power(STEP_S, self._limits_w)):
            return
        for series in api.over(query, first, end, STEP_S):
            spins = self._by_gpu.setdefault(frozenset(series["metric"].items()), [])
            for at in series["values"]:
                if spins and at - spins[-1].end <= LONGEST_GAP_S:
                    spins[-1] = spins[-1]._replace(end=at)
                else:
                    spins.append(Spin(at - STEP_S, at, *_job_and_nodes(exporter, series["metric"])))


def _job_and_nodes(exporter: Exporter, labels: Mapping[str, str]) -> tuple[str, frozenset[str]]:
    nodes = frozenset(map(node_key, node_names(exporter, labels)))
    return labels.get(exporter.job, "").lstrip("0"), nodes
