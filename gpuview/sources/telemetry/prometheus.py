"""The whole cluster's GPUs from a Prometheus, in a constant number of queries."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuview.model.history import RunRequest
from gpuview.model.report import STEPS, Report
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.units import DAY, HOUR, MINUTE, mean
from gpuview.sources.telemetry.exporters import EXPORTERS
from gpuview.sources.telemetry.http_api import Api, Series
from gpuview.sources.telemetry.promql import Queries
from gpuview.sources.telemetry.series import Devices, Place, percentage

QUIET_SEARCH_S, QUIET_SEARCH_STEP_S = DAY, 10 * MINUTE
POINTS_FOR_A_JOB = 100


class _Found(NamedTuple):
    queries: Queries
    has_gauges: bool


@contextmanager
def _expected_shape() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError):
        raise SourceError("the answer from Prometheus could not be understood") from None


class Prometheus:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._clock = settings, clock
        self._found: list[_Found] = []
        self._quiet_since: dict[Place, float] = {}
        self._read_at = 0.0

    def read(self, _request: None = None) -> Listing[Report]:
        """The present and the last hour. Where two exporters see a node, the first one counts."""
        api, now = Api(self._settings), int(self._clock())
        reports: dict[str, Report] = {}
        quiet_since: dict[Place, float] = {}
        with _expected_shape():
            for found in self._exporters(api, now):
                devices = Devices(found.queries.exporter)
                devices.add_identities(api.instant(found.queries.identities(), now))
                devices.add_readings(api.instant(found.queries.readings(), now))
                devices.add_util_now(api.instant(found.queries.util_now(), now))
                self._add_steps(api, found, devices, now, HOUR)
                self._add_quiet_times(api, found.queries, devices, now)
                quiet_since |= {
                    p: d.quiet_since for p, d in devices.by_place.items() if d.quiet_since
                }
                reports = {report.node: report for report in devices.reports()} | reports
        self._quiet_since, self._read_at = quiet_since, now
        return Listing(tuple(reports.values()), next(iter(api.warnings), None))

    def read_past(self, window_s: int) -> Listing[Report]:
        api, now = Api(self._settings), int(self._clock())
        reports: dict[str, Report] = {}
        with _expected_shape():
            for found in self._exporters(api, now):
                devices = Devices(found.queries.exporter)
                self._add_steps(api, found, devices, now, window_s)
                reports = {report.node: report for report in devices.reports()} | reports
        return Listing(tuple(reports.values()), next(iter(api.warnings), None))

    def mean_util_of(self, run: RunRequest) -> float | None:
        """Over a run's GPUs and its whole time. None where the series do not name the job."""
        api, now = Api(self._settings), int(self._clock())
        start, end = run.start or now, run.end or now
        step_s = max(MINUTE, (end - start) // POINTS_FOR_A_JOB)
        with _expected_shape():
            for queries, has_gauges in self._exporters(api, now) if end - start >= step_s else ():
                for by_gauge in {False, has_gauges}:
                    query = queries.of_job(int(run.raw_id.partition(".")[0]), step_s, by_gauge)
                    answer = api.over(query, start + step_s, end, step_s)
                    means = (
                        mean(percentage(value) for _, value in each["values"]) for each in answer
                    )
                    if (result := mean(means)) is not None:
                        return result
        return None

    def _exporters(self, api: Api, now: float) -> list[_Found]:
        if not self._found:
            selector = self._settings.prometheus_selector.strip("{}, ")
            every = [Queries(exporter, selector) for exporter in EXPORTERS]
            names = [name for e in EXPORTERS for name in (e.presence, e.job_gauge) if name]
            answer = api.instant(f"count by (__name__) ({every[0].series(*names)})", now)
            present = {series["metric"]["__name__"] for series in answer}
            self._found = [
                _Found(queries, queries.exporter.job_gauge in present)
                for queries in every
                if queries.exporter.presence in present
            ]
        if not self._found:
            known = " or ".join(exporter.name for exporter in EXPORTERS)
            raise SourceError(f"Prometheus has no recent series of {known}", "Check the selector.")
        return self._found

    def _add_steps(
        self, api: Api, found: _Found, devices: Devices, now: int, window_s: int
    ) -> None:
        step_s = STEPS[window_s]
        span = now - window_s + step_s, now, step_s
        devices.add_means(api.over(found.queries.mean_util(step_s), *span))
        if found.has_gauges:
            devices.add_owner_gauges(api.over(found.queries.owner_gauges(), *span), now)

    def _add_quiet_times(self, api: Api, queries: Queries, devices: Devices, now: int) -> None:
        """The hour says who is quiet. Since when is known from the last poll, or searched once."""

        def quiet(window_s: int, step_s: int) -> list[Series]:
            query = queries.quiet(step_s, self._settings.idle_below_pct)
            return api.over(query, now - window_s + step_s, now, step_s)

        step_s = STEPS[HOUR]
        for device, series in devices.each(quiet(HOUR, step_s)):
            device.quiet_since = _unbroken_since(series, now, step_s)
        all_hour = now - HOUR + step_s
        throughout = {p: d for p, d in devices.by_place.items() if d.quiet_since == all_hour}
        if 0 <= now - self._read_at < HOUR / 2:
            for place, device in throughout.items():
                device.quiet_since = min(all_hour, self._quiet_since.get(place, all_hour))
        elif throughout:
            try:
                answer = quiet(QUIET_SEARCH_S, QUIET_SEARCH_STEP_S)
            except SourceError as error:
                api.warnings.append(f"idle times reach back only an hour: {error}")
                return
            for device, series in devices.each(answer):
                if device.quiet_since == all_hour:
                    since = _unbroken_since(series, now, QUIET_SEARCH_STEP_S)
                    device.quiet_since = min(all_hour, since or all_hour)


def _unbroken_since(series: Series, now: float, step_s: float) -> float | None:
    """The end of the first quiet step in a row: how much of that step was seen is unknown."""
    times = {time for time, _ in series["values"]}
    since = now
    while since in times:
        since -= step_s
    return None if since == now else since + step_s
