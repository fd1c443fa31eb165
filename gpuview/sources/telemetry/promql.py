"""The queries for one exporter. The server sums up each step of time."""

from typing import NamedTuple

from gpuview.sources.telemetry.exporters import Exporter


class Queries(NamedTuple):
    exporter: Exporter
    selector: str  # from the config; nothing else from outside gets into a query
    has_slices: bool = False
    has_gauges: bool = False

    def series(self, *names: str, also: str = "") -> str:
        matchers = ",".join(filter(None, (self.selector, also)))
        if len(names) == 1:
            return f"{names[0]}{{{matchers}}}"
        return f'{{__name__=~"{"|".join(names)}",{matchers}}}'

    def _by(self, *more: str | None) -> str:
        e = self.exporter
        return f"by ({','.join(filter(None, (*e.hosts, e.card, e.minor, e.slice, e.uuid, *more)))})"

    def _util(self, function: str, step_s: float, by: str | None, also: str = "") -> str:
        """dcgm-exporter may give a false 0 for the utilisation of a MIG slice.

        Without `by`, a GPU may have several series. Merging them step by step costs the server
        three times as much as reading them, so the queries of every poll leave that to us.
        """
        e = self.exporter
        parts = []
        metrics = [(e.util, "="), (e.slice_util, "!=")] if self.has_slices else [(e.util, "=")]
        for metric, sign in metrics:
            series = self.series(metric.name, also=f'{e.slice}{sign}"",{also}')
            series = f"{function}({series}[{step_s:.0f}s])" if function else series
            series = f"max {by} ({series})" if by else series
            parts.append(series if metric.scale == 1 else f"{series} * {metric.scale}")
        return " or ".join(parts)

    def identities(self) -> str:
        """Each device with its jobs; the value is when it was last scraped."""
        e = self.exporter
        labels = self._by(e.model, e.profile, e.job, e.uid)
        return f"max {labels} (timestamp({self.series(e.presence)}))"

    def readings(self) -> str:
        e = self.exporter
        names = {metric.name for metrics in e.readings.values() for metric in metrics}
        return f"max {self._by('__name__')} ({self.series(*sorted(names))})"

    def symptoms(self) -> str:
        symptoms = self.exporter.symptoms
        labels = self._by("__name__", *(label for each in symptoms for label in each.labels))
        return f"max {labels} ({self.series(*(each.name for each in symptoms))}) > 0"

    def util_now(self) -> str:
        return self._util("", 0, self._by())

    def mean_util(self, step_s: float) -> str:
        return self._util("avg_over_time", step_s, None)

    def quiet(self, step_s: float, below_pct: float, merged: bool) -> str:
        """Only the steps in which no sample at all reached the threshold."""
        peaks = self._util("max_over_time", step_s, self._by() if merged else None)
        return f"({peaks}) < {below_pct}"

    def owner_gauges(self, _step_s: float) -> str:
        names = filter(None, (self.exporter.job_gauge, self.exporter.uid_gauge))
        return f"max {self._by('__name__')} ({self.series(*names)})"

    def of_job(self, raw_id: int, step_s: float, by_gauge: bool) -> str:
        e = self.exporter
        if not by_gauge or not e.job_gauge:
            return self._util("avg_over_time", step_s, self._by(), f'{e.job}="{raw_id}"')
        held = f"max {self._by()} ({self.series(e.job_gauge)}) == {raw_id}"
        return f"({self._util('avg_over_time', step_s, self._by())}) and ({held})"
