"""The whole cluster's GPUs from a Prometheus, in a constant number of queries."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from statistics import median

from gpuview.model.history import RunReadingsQuery
from gpuview.model.hostlist import compress
from gpuview.model.readings import STEPS, ExporterFacts, NodeReport, too_old
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.units import DAY, HOUR, MINUTE, WEEK, format_duration
from gpuview.sources.telemetry.exporters import EXPORTERS
from gpuview.sources.telemetry.fatal_xids import in_doubt, mark_unrecovered
from gpuview.sources.telemetry.http_api import Api, Series
from gpuview.sources.telemetry.long_traces import (
    add_steps,
    add_the_last_week,
    hosts_named,
    stretches_of_run,
)
from gpuview.sources.telemetry.node_reports import (
    hosts_of,
    hosts_that_may_spin,
    hosts_that_spun_all_hour,
    node_reports,
)
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.series import DeviceId, Devices, node_names
from gpuview.sources.telemetry.steps import quiet_since, steps_until_now, whole_steps

QUIET_SEARCH_S, QUIET_SEARCH_STEP_S = DAY, 10 * MINUTE
# Windows and their steps, while a GPU is still quiet. A year in hours is 130 kB for each GPU.
FURTHER_SEARCHES_S = (WEEK, HOUR), (4 * WEEK, HOUR), (52 * WEEK, DAY)
QUERIES_AT_ONCE = 2
RUN_FIELDS = ("power_w", "mem_used_bytes", "mem_active_pct")
SCRAPES_SEARCH_S = 11 * MINUTE  # holds two of the slowest scrapes that Prometheus can follow

ReportKey = tuple[str, bool]  # the node, and whether the report has only jobs' GPUs


@contextmanager
def expected_shape() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError):
        raise SourceError("the answer from Prometheus could not be understood") from None


class Prometheus:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._clock = settings, clock
        self._found: list[Queries] = []
        self._quiet_since: dict[DeviceId, float] = {}
        self._read_at = 0.0

    def read(self, _query: None = None) -> Listing[NodeReport]:
        """Returns each node's present readings and its last hour.

        Where two exporters see a node, the first one counts.
        """
        api, now = Api(self._settings), int(self._clock())
        reports: dict[ReportKey, NodeReport] = {}
        found_quiet: dict[DeviceId, float] = {}
        with expected_shape():
            for queries in self.exporters(api, now):
                devices = self._read_hour(api, queries, now)
                found_quiet |= {
                    p: d.quiet_since for p, d in devices.by_place.items() if d.quiet_since
                }
                reports = _by_node(devices, api) | reports
        self._quiet_since, self._read_at = found_quiet, now
        rows = tuple(reports.values())
        return Listing(rows, too_old(rows, now) or next(iter(api.warnings), None))

    def read_past(self, window_s: int) -> Listing[NodeReport]:
        api, now, step_s = Api(self._settings), int(self._clock()), STEPS[window_s]
        over_window = partial(steps_until_now, api, now=now, window_s=window_s, step_s=step_s)
        reports: dict[ReportKey, NodeReport] = {}
        with expected_shape():
            for queries in self.exporters(api, now):
                devices = Devices(queries.exporter, step_s, _ask(api, queries.directory(), now))
                devices.add_means(over_window(queries.mean_util))
                if queries.has_gauges:
                    devices.add_owner_gauges(over_window(queries.owner_gauges), now)
                reports = _by_node(devices, api) | reports
        return Listing(tuple(reports.values()), next(iter(api.warnings), None))

    def read_run(self, run: RunReadingsQuery) -> Listing[NodeReport]:
        """Returns every GPU of the run's nodes over its whole time, with who held it when."""
        api, now = Api(self._settings), int(self._clock())
        reports: dict[ReportKey, NodeReport] = {}
        with expected_shape():
            for queries in self.exporters(api, now):
                if not (hosts := hosts_named(queries.exporter, run.nodes)):
                    continue
                devices = Devices(
                    queries.exporter, STEPS[HOUR], _ask(api, queries.directory(), now)
                )
                for stretch in stretches_of_run(run.start or now, run.end or now):
                    add_steps(api, queries, devices, hosts, stretch, RUN_FIELDS)
                reports = _by_node(devices, api) | reports
        return Listing(tuple(reports.values()), next(iter(api.warnings), None))

    def describe_exporters(self, _query: None = None) -> Listing[ExporterFacts]:
        api, now = Api(self._settings), int(self._clock())
        with expected_shape():
            return Listing(
                tuple(exporter_facts(api, each, now) for each in self.exporters(api, now))
            )

    def exporters(self, api: Api, now: float) -> list[Queries]:
        if not self._found:
            selector = self._settings.prometheus_selector.strip("{}, ")
            present = _present_series(api, selector, now)
            self._found = [
                Queries(e, selector, present)
                for e in EXPORTERS
                if not present.isdisjoint(e.main_series)
            ]
        if not self._found:
            known = ", ".join(exporter.name for exporter in EXPORTERS)
            raise SourceError(
                f"Prometheus has no recent series of any of {known}", "Check the selector."
            )
        return self._found

    def _read_hour(self, api: Api, queries: Queries, now: int) -> Devices:
        """Returns one exporter's devices, with their present readings and their last hour.

        The queries run in threads, so that the server answers some while others are processed.
        """
        step_s, below = STEPS[HOUR], self._settings.idle_below_pct
        devices = Devices(queries.exporter, step_s, _ask(api, queries.directory(), now))
        over_hour = partial(steps_until_now, api, now=now, window_s=HOUR, step_s=step_s)
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            identities = pool.submit(api.instant, queries.identities(), now)
            means = pool.submit(over_hour, queries.mean_util)
            readings = pool.submit(api.instant, queries.readings(), now)
            util = pool.submit(api.instant, queries.util_now(), now)
            symptoms = pool.submit(_ask, api, queries.symptoms(), now)
            quiet = pool.submit(over_hour, partial(queries.quiet, below_pct=below, merged=False))
            # Since when a GPU is quiet is known from the last poll, or else is searched for once.
            search = None
            if not 0 <= now - self._read_at < HOUR / 2:
                long_query = queries.quiet(QUIET_SEARCH_STEP_S, below, merged=True)
                search = pool.submit(
                    whole_steps, api, long_query, now, QUIET_SEARCH_S, QUIET_SEARCH_STEP_S
                )
            devices.add_identities(identities.result())
            devices.add_means(means.result())
            devices.add_util_now(util.result())
            devices.add_readings(readings.result())
            devices.add_symptoms(symptoms.result())
            for device, times in devices.in_all_series(quiet.result()):
                device.quiet_since = quiet_since(times, device.steps, step_s)
            devices.add_growth(_ask(api, queries.growth(), now))
            devices.add_xid_times(_ask(api, queries.xid_times(), now))
            if queries.exporter.last_xid:
                devices.add_xid_changes(over_hour(queries.xid_changes))
                _mark_fatal_xids(api, queries, devices, now)
            if queries.has_gauges:
                devices.add_owner_gauges(over_hour(queries.owner_gauges), now)
            if hosts := hosts_that_may_spin(devices):
                peaks = over_hour(partial(queries.peaks, "power_w", hosts=hosts))
                devices.add_peaks("power_w", peaks)
            if hosts := hosts_that_spun_all_hour(devices):
                add_the_last_week(api, queries, devices, hosts, now)
            self._extend_quiet_times(api, devices, search, now)
        if search:
            self._search_further_back(api, queries, devices, now)
        return devices

    def _search_further_back(self, api: Api, queries: Queries, devices: Devices, now: int) -> None:
        """Searches ever longer windows for the time since which each GPU has been quiet.

        Each search covers only the hosts of GPUs that were quiet for all of the previous one.
        """
        searches = (QUIET_SEARCH_S, QUIET_SEARCH_STEP_S), *FURTHER_SEARCHES_S
        for (searched_s, _), (window_s, step_s) in pairwise(searches):
            edge = now - searched_s + 2 * HOUR
            quiet = {d for d in devices.by_place.values() if (d.quiet_since or now) < edge}
            if not (hosts := hosts_of(queries.exporter, quiet)):
                return
            query = queries.quiet_on(hosts, step_s, self._settings.idle_below_pct)
            steps = range(edge - edge % step_s + step_s, now - window_s, -step_s)
            try:
                for device, series in devices.each(whole_steps(api, query, now, window_s, step_s)):
                    since = device in quiet and quiet_since(series["values"], steps, step_s)
                    if since and device.quiet_since:
                        device.quiet_since = min(device.quiet_since, since)
            except SourceError as error:
                reach = format_duration(searched_s)
                api.warnings.append(f"idle times reach back only {reach}: {error}")
                return

    def _extend_quiet_times(
        self, api: Api, devices: Devices, search: Future[Iterator[Series]] | None, now: int
    ) -> None:
        """Moves `quiet_since` back for the GPUs that were quiet all hour.

        The earlier time comes from `search` if there is one, or else from the last poll.
        """
        step_s = QUIET_SEARCH_STEP_S
        if search is None:
            earlier = [(d, self._quiet_since.get(place)) for place, d in devices.by_place.items()]
        else:
            steps = range(now - now % step_s, now - QUIET_SEARCH_S, -step_s)
            try:
                earlier = [
                    (device, quiet_since(series["values"], steps, step_s))
                    for device, series in devices.each(search.result())
                ]
            except SourceError as error:
                api.warnings.append(f"idle times reach back only an hour: {error}")
                return
        for device, since in earlier:
            if since and device.quiet_since and device.quiet_since < now - HOUR + step_s:
                device.quiet_since = min(device.quiet_since, since)


def _mark_fatal_xids(api: Api, queries: Queries, devices: Devices, now: int) -> None:
    mark_unrecovered(devices)
    doubtful = in_doubt(devices)
    if hosts := hosts_of(queries.exporter, doubtful):
        for device, series in devices.each(api.instant(queries.xid_at_last_work(hosts), now)):
            if device in doubtful and float(series["value"][1]) == device.health.old_fatal_xid:
                device.health = device.health._replace(old_fatal_xid=None)


def _present_series(api: Api, selector: str, now: float) -> frozenset[str]:
    """Returns the names of the exporters' series that the server has.

    The server reads all that it counts, so an exporter's other main series are asked for only if
    its first is missing.
    """

    def among(names: Iterable[str]) -> frozenset[str]:
        any_of_them = Queries(EXPORTERS[0], selector).series(*sorted(names))
        answer = api.instant(f"count by (__name__) ({any_of_them})", now)
        return frozenset(series["metric"]["__name__"] for series in answer)

    present = among(name for e in EXPORTERS for name in (e.main_series[0], *e.optional_series))
    unseen = [e for e in EXPORTERS if e.main_series[0] not in present]
    return present | among(name for e in unseen for name in e.main_series) if unseen else present


def _ask(api: Api, query: str | None, now: int) -> Iterable[Series]:
    return api.instant(query, now) if query else ()


def exporter_facts(api: Api, queries: Queries, now: int) -> ExporterFacts:
    exporter, names_jobs = queries.exporter, queries.has_gauges
    gaps: dict[str, list[float]] = defaultdict(list)
    for series in api.instant(queries.scrapes(SCRAPES_SEARCH_S), now):
        for node in node_names(exporter, series["metric"])[:1]:
            gaps[node] += (later - earlier for earlier, later in pairwise(series["values"]))
        names_jobs |= series["metric"].get(exporter.job, "") not in ("", "0")
    intervals_s = {node: median(found) for node, found in gaps.items() if found}
    return ExporterFacts(exporter.name, names_jobs, intervals_s)


def _by_node(devices: Devices, api: Api) -> dict[ReportKey, NodeReport]:
    if devices.ambiguous_names:
        names = compress(sorted(devices.ambiguous_names)[:5])
        api.warnings.append(f"left out {names}: two nodes have that name; set prometheus_selector")
    return {(report.node, report.of_jobs): report for report in node_reports(devices)}
