"""The queries for one exporter. The server sums up each step of time."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import starmap
from typing import NamedTuple

from gpuview.model.power import FALLEN_POWER_SHARE, LOW_POWER_SHARE, PINNED_PCT
from gpuview.model.settings import Settings
from gpuview.sources.telemetry.exporters import Exporter, all_names
from gpuview.sources.telemetry.fatal_xids import WORKING_PCT

GROWTH_WINDOW = "10m"
RECOVERY_SEARCH, RECOVERY_STEP = "7d", "10m"

Hosts = Mapping[str, Collection[str]]  # by the label that names them


class Sums(NamedTuple):
    samples: str
    util: str
    idle_samples: str
    low_samples: str  # with the idle ones


def _host_matchers(hosts: Hosts | None) -> list[str]:
    """Returns a matcher for each label. With no hosts given, one empty matcher selects all."""
    if hosts is None:
        return [""]
    return [f'{label}=~"{"|".join(sorted(names))}"' for label, names in hosts.items()]


class Queries(NamedTuple):
    exporter: Exporter
    selector: str  # from the config
    present: frozenset[str] = frozenset()  # of its main and its optional series

    @property
    def has_gauges(self) -> bool:
        return self.exporter.job_gauge in self.present

    @property
    def has_power(self) -> bool:
        return not self.present.isdisjoint(all_names(self.exporter.readings["power_w"][0].name))

    @property
    def _presence(self) -> str:
        return self.series(next(each for each in self.exporter.main_series if each in self.present))

    def series(self, *names: str, also: str = "") -> str:
        matchers = ",".join(filter(None, (self.selector, also)))
        if len(names) == 1:
            return f"{names[0]}{{{matchers}}}"
        return f'{{__name__=~"{"|".join(names)}",{matchers}}}'

    def _by(self, *more: str) -> str:
        labels = dict.fromkeys(filter(None, (*self.exporter.identifying_labels, *more)))
        return f"by ({','.join(labels)})"

    def _util_series(self, also: str = "") -> Iterator[tuple[str, float]]:
        """Yields each utilisation series with its scale to percent.

        MIG slices have their own series, since dcgm-exporter may give a false 0 in the usual one.
        """
        e = self.exporter
        for name in all_names(e.util.name):
            yield self.series(name, also=f'{e.slice}="",{also}'), e.util.scale
        if e.slice_util:
            for name in sorted(self.present.intersection(all_names(e.slice_util.name))):
                yield self.series(name, also=f'{e.slice}!="",{also}'), e.slice_util.scale

    def _util(self, function: str, step_s: float, by: str | None, also: str = "") -> str:
        """Returns the query for utilisation in percent, with `function` applied over each step.

        Without `by`, a GPU may have several series. Merging them step by step costs the server
        three times as much as reading them, so the queries of every poll leave that to gpuview.
        """
        parts = []
        for series, scale in self._util_series(also):
            series = f"{function}({series}[{step_s:.0f}s])" if function else series
            series = f"max {by} ({series})" if by else series
            parts.append(series if scale == 1 else f"{series} * {scale}")
        return " or ".join(parts)

    def sums(self, range_s: int, step_s: int, steps: int, settings: Settings, by_job: bool) -> Sums:
        """Returns the queries for totals of samples, utilisation, and idle and low samples.

        They are summed for each node, or for each job on a node. A sample is idle only if its whole
        step is quiet, and low if the mean of its step is.
        """
        e = self.exporter
        named = f'{e.job}!="",{e.job}!="0"' if by_job else ""
        # Before Prometheus 3, a range holds both its ends, and neighbours would share a sample.
        whole, step = f"[{1000 * range_s - 1}ms]", f"[{1000 * step_s - 1}ms]"

        def summed(of_series: Callable[[str, float], str]) -> str:
            labels = ",".join((*e.hosts, e.job) if by_job else e.hosts)
            return (
                f"sum by ({labels}) ({' or '.join(starmap(of_series, self._util_series(named)))})"
            )

        def under(function: str, pct: float, series: str, scale: float) -> str:
            is_under = f"{function}({series}{step}) < {pct / scale}"
            counted = f"(count_over_time({series}{step}) and {is_under})"
            return (
                f"sum_over_time({counted}[{steps * step_s - 1}s:{step_s}s])" if by_job else counted
            )

        return Sums(
            samples=summed(lambda series, _: f"count_over_time({series}{whole})"),
            util=summed(lambda series, scale: f"sum_over_time({series}{whole}) * {scale}"),
            idle_samples=summed(partial(under, "max_over_time", settings.idle_below_pct)),
            low_samples=summed(partial(under, "avg_over_time", settings.low_use_below_pct)),
        )

    def identities(self) -> str:
        """Returns the query for each device with its jobs. The value is its last scrape's time."""
        e = self.exporter
        labels = self._by(e.uuid, e.model, e.profile, e.job, e.uid, e.user)
        return f"max {labels} (timestamp({self._presence}))"

    def scrapes(self, window_s: int) -> str:
        return f"{self._presence}[{window_s}s]"

    def directory(self) -> str | None:
        names = list(filter(None, (self.exporter.info, self.exporter.index_gauge)))
        return self.series(*names) if names else None

    def readings(self) -> str:
        e = self.exporter
        names = {metric.name for metrics in e.readings.values() for metric in metrics}
        names.update(filter(None, (e.last_xid, *e.recovery_series)))
        return f"max {self._by('__name__')} ({self.series(*all_names(*sorted(names)))})"

    def symptoms(self) -> str | None:
        if not (symptoms := self.exporter.symptoms):
            return None
        labels = self._by("__name__", *(label for each in symptoms for label in each.labels))
        levels = self.series(*all_names(*(each.name for each in symptoms if not each.by_growth)))
        return f"max {labels} ({levels}) > 0"

    def growth(self) -> str | None:
        """Returns the query for the error counters that have grown lately.

        A difference loses its metric's name, so the label `counter` carries it.
        """
        parts = []
        for name in all_names(*(each.name for each in self.exporter.symptoms if each.by_growth)):
            if name in self.present:
                grown = f"{self.series(name)} - {self.series(name)} offset {GROWTH_WINDOW} > 0"
                parts.append(f'label_replace({grown}, "counter", "{name}", "", "")')
        return f"max {self._by('counter')} ({' or '.join(parts)})" if parts else None

    def xid_times(self) -> str | None:
        name = self.exporter.xid_times
        return f"max {self._by('xid')} ({self.series(name)})" if name else None

    def _last_xid(self, offset: str = "", also: str = "") -> str:
        series = self.series(*all_names(self.exporter.last_xid or ""), also=also)
        return f"max {self._by()} ({series}{offset and f' offset {offset}'})"

    def xid_changes(self, step_s: float) -> str:
        """Returns the query for the steps in which a GPU's last Xid changed.

        The series keeps its code however old, so only a change tells a time. A fault is often
        followed by Xid 45, so the highest code of a step counts first.
        """
        step, by, names = f"{step_s:.0f}s", self._by(), all_names(self.exporter.last_xid or "")
        before = f"({self._last_xid(step)} or 0 * max {by} ({self._presence} offset {step}))"
        highest = " or ".join(f"max_over_time({self.series(name)}[{step}])" for name in names)
        return f"(max {by} ({highest}) > 0) != {before} or ({self._last_xid()} > 0) != {before}"

    def xid_at_last_work(self, hosts: Hosts) -> str:
        """Returns the query for the Xid that each GPU had had for a while when it was last busy."""
        parts = (
            f"({self._last_xid('', each)} == {self._last_xid(RECOVERY_STEP, each)}"
            f" and ({self._util('', 0, self._by(), each)}) >= {WORKING_PCT})"
            for each in _host_matchers(hosts)
        )
        return f"last_over_time(({' or '.join(parts)})[{RECOVERY_SEARCH}:{RECOVERY_STEP}])"

    def util_now(self) -> str:
        return self._util("", 0, self._by())

    def mean_util(self, step_s: float, hosts: Hosts | None = None) -> str:
        means = (self._util("avg_over_time", step_s, None, each) for each in _host_matchers(hosts))
        return " or ".join(means)

    def quiet(self, step_s: float, below_pct: float, merged: bool) -> str:
        """Returns the query for the steps in which no sample reached `below_pct`."""
        peaks = self._util("max_over_time", step_s, self._by() if merged else None)
        return f"({peaks}) < {below_pct}"

    def quiet_on(self, hosts: Hosts, step_s: float, below_pct: float) -> str:
        peaks = (
            self._util("max_over_time", step_s, self._by(), each) for each in _host_matchers(hosts)
        )
        return f"({' or '.join(peaks)}) < {below_pct}"

    def peaks(self, field: str, step_s: float, hosts: Hosts) -> str:
        """Returns the query for each step's highest value of one of the exporter's readings."""
        (metric,) = self.exporter.readings[field]
        peaks = (
            f"max_over_time({self.series(name, also=each)}[{step_s:.0f}s])"
            for name in all_names(metric.name)
            for each in _host_matchers(hosts)
        )
        return f"max {self._by()} ({' or '.join(peaks)}) * {metric.scale}"

    def _while_pinned(self, query: str, step_s: int, also: str = "") -> str:
        util = self._util("avg_over_time", step_s, self._by_holder, also)
        return f"({query}) and ({util}) >= {PINNED_PCT}"

    @property
    def _by_holder(self) -> str:
        return self._by(self.exporter.job)

    def _peak_w(self, over: str, also: str = "") -> str:
        (metric,) = self.exporter.readings["power_w"]
        names = sorted(self.present.intersection(all_names(metric.name)))
        peaks = (f"max_over_time({self.series(name, also=also)}{over})" for name in names)
        return f"max {self._by_holder} ({' or '.join(peaks)}) * {metric.scale}"

    def power_falls(self, step_s: int, before_s: int) -> str:
        """Returns the query for the steps in which a fully busy GPU's power had fallen by half.

        The value is its peak in watts, in the `before_s` before the step.
        """
        before = self._peak_w(f"[{before_s}s] offset {step_s}s")
        fallen = f"{before} >= {self._peak_w(f'[{step_s}s]')} / {FALLEN_POWER_SHARE}"
        return self._while_pinned(fallen, step_s)

    def spinning(self, step_s: int, most_w: float, hosts: Hosts) -> str:
        """Returns the query for the steps in which a GPU was fully busy on at most `most_w`."""
        return " or ".join(
            self._while_pinned(f"{self._peak_w(f'[{step_s}s]', each)} <= {most_w}", step_s, each)
            for each in _host_matchers(hosts)
        )

    def models(self) -> str:
        return f"count by ({self.exporter.model}) ({self._presence})"

    def on_low_power(self, step_s: int, limits_w: Mapping[str, float]) -> str:
        """Returns the query for the steps in which a GPU was fully busy, far below its power limit.

        The limit is the exporter's, or else the one that is given for the GPU's model.
        """

        def far_below(limit: object, also: str = "") -> str:
            is_low = f"{self._peak_w(f'[{step_s}s]', also)} <= {LOW_POWER_SHARE} * {limit}"
            return self._while_pinned(is_low, step_s, also)

        e = self.exporter
        parts = [far_below(w, f"{e.model}={json.dumps(model)}") for model, w in limits_w.items()]
        for metric in e.readings.get("power_limit_w", ()):
            own = f"max {self._by_holder} ({self.series(*all_names(metric.name))}) * {metric.scale}"
            parts = [far_below(own), *(f"({part}) unless ({own})" for part in parts)]
        return " or ".join(parts)

    def sample_counts(self, step_s: int) -> str:
        """Returns the query for the most samples that one of a node's GPUs has in each step."""
        counts = f"sum {self._by()} (count_over_time({self._presence}[{1000 * step_s - 1}ms]))"
        return f"max by ({','.join(self.exporter.hosts)}) ({counts})"

    def owner_gauges(self, _step_s: float, hosts: Hosts | None = None) -> str:
        names = list(filter(None, (self.exporter.job_gauge, self.exporter.uid_gauge)))
        gauges = (self.series(*names, also=each) for each in _host_matchers(hosts))
        return " or ".join(f"max {self._by('__name__')} ({each})" for each in gauges)
