"""The queries for one exporter. The server aggregates, and drops duplicate series."""

from dataclasses import dataclass

from gpuview.sources.telemetry.exporters import Exporter


@dataclass(frozen=True)
class Queries:
    exporter: Exporter
    selector: str  # from the config; nothing else from outside gets into a query

    def series(self, *names: str, also: str = "") -> str:
        matchers = ",".join(filter(None, (self.selector, also)))
        if len(names) == 1:
            return f"{names[0]}{{{matchers}}}"
        return f'{{__name__=~"{"|".join(names)}",{matchers}}}'

    def _by(self, *more: str | None) -> str:
        e = self.exporter
        return f"by ({','.join(filter(None, (*e.hosts, e.card, e.minor, e.slice, *more)))})"

    def _util(self, function: str, step_s: float, also: str = "") -> str:
        """dcgm-exporter may give a false 0 for the utilisation of a MIG slice."""
        e, window = self.exporter, f"[{step_s:.0f}s]"
        card = self.series(e.util.name, also=f'{e.slice}="",{also}')
        part = self.series(e.slice_util.name, also=f'{e.slice}!="",{also}')
        if not function:
            return f"{card} * {e.util.scale} or {part} * {e.slice_util.scale}"
        return (
            f"{function}({card}{window}) * {e.util.scale} or "
            f"{function}({part}{window}) * {e.slice_util.scale}"
        )

    def identities(self) -> str:
        """Each device with its jobs; the value is when it was last scraped."""
        e = self.exporter
        labels = self._by(e.uuid, e.model, e.profile, e.job, e.uid)
        return f"max {labels} (timestamp({self.series(e.presence)}))"

    def readings(self) -> str:
        e = self.exporter
        names = {metric.name for metrics in e.readings.values() for metric in metrics}
        return f"max {self._by('__name__')} ({self.series(*sorted(names))})"

    def util_now(self) -> str:
        return f"max {self._by()} ({self._util('', 0)})"

    def mean_util(self, step_s: float) -> str:
        e = self.exporter
        return f"max {self._by(e.job, e.uid)} ({self._util('avg_over_time', step_s)})"

    def quiet(self, step_s: float, below_pct: float) -> str:
        """Only the steps in which no sample at all reached the threshold."""
        return f"max {self._by()} ({self._util('max_over_time', step_s)}) < {below_pct} >= 0"

    def owner_gauges(self) -> str:
        names = filter(None, (self.exporter.job_gauge, self.exporter.uid_gauge))
        return f"max {self._by('__name__')} ({self.series(*names)})"

    def of_job(self, raw_id: int, step_s: float, by_gauge: bool) -> str:
        e = self.exporter
        if not by_gauge or not e.job_gauge:
            own = f'{e.job}="{raw_id}"'
            return f"max {self._by()} ({self._util('avg_over_time', step_s, own)})"
        held = f"max {self._by()} ({self.series(e.job_gauge)}) == {raw_id}"
        return f"max {self._by()} ({self._util('avg_over_time', step_s)}) and ({held})"
