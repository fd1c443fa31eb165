"""Reads some nodes' GPUs over a long time, in a number of queries that does not grow with it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuview.model.gpu import Sample
from gpuview.model.units import DAY, HOUR, MINUTE, WEEK
from gpuview.sources.telemetry.exporters import Exporter
from gpuview.sources.telemetry.http_api import Api
from gpuview.sources.telemetry.promql import Hosts, Queries
from gpuview.sources.telemetry.series import Devices
from gpuview.sources.telemetry.steps import SHORTEST_STEP_S

MOST_COARSE_STEPS = 150
MEDIUM_STEP_S = 10 * MINUTE

_PLAIN_NAME = re.compile(r"[\w.-]{1,255}", re.ASCII)


class Stretch(NamedTuple):
    """A time that is read in steps of one length."""

    start: float
    end: float
    step_s: int


def stretches_of_run(start: float, end: float) -> Iterator[Stretch]:
    """Cuts a run into four stretches at most. Its first and last hours have the finest steps."""
    coarse_s = (
        max(1, math.ceil((end - start) / MOST_COARSE_STEPS / SHORTEST_STEP_S)) * SHORTEST_STEP_S
    )
    if coarse_s == SHORTEST_STEP_S:
        yield Stretch(start, end, coarse_s)
        return
    last_day = max(start + HOUR, end - DAY)
    yield Stretch(start, start + HOUR, SHORTEST_STEP_S)
    yield Stretch(start + HOUR, last_day, coarse_s)
    yield Stretch(last_day, end - HOUR, min(coarse_s, MEDIUM_STEP_S))
    yield Stretch(end - HOUR, end, SHORTEST_STEP_S)


def hosts_named(exporter: Exporter, nodes: Iterable[str]) -> Hosts:
    """Returns patterns for the nodes in any of the exporter's labels, with any domain or port."""
    patterns = [f"(?i:{name})([.:].*)?" for name in nodes if _PLAIN_NAME.fullmatch(name)]
    return dict.fromkeys(exporter.hosts, patterns) if patterns else {}


def add_steps(
    api: Api,
    queries: Queries,
    devices: Devices,
    hosts: Hosts,
    stretch: Stretch,
    more: Sequence[str],
) -> None:
    """Adds the mean utilisation, and `more` of Sample's fields, for each step wholly inside."""
    start, end, step_s = stretch
    # Thanos and VictoriaMetrics would move steps that do not end on multiples of their length.
    first = (math.ceil(start / step_s) + 1) * step_s
    if first > end:
        return
    devices.add_means(api.over(queries.mean_util(step_s, hosts), first, end, step_s))
    for field in more:
        if field in queries.exporter.readings:
            peaks = queries.peaks(field, step_s, hosts)
            devices.add_peaks(field, api.over(peaks, first, end, step_s))
    if queries.has_gauges:
        gauges = api.over(queries.owner_gauges(step_s, hosts), first, end, step_s)
        devices.add_owner_gauges(gauges, math.inf)


def add_the_last_week(
    api: Api, queries: Queries, devices: Devices, hosts: Hosts, now: float
) -> None:
    """Gives the GPUs of these hosts their past before the last hour, to show what they once drew.

    Each sample gets the time of its step's start, so that none from before a job counts as its own.
    """
    for stretch in (
        Stretch(now - WEEK, now - DAY, 2 * HOUR),
        Stretch(now - DAY, now - HOUR, MEDIUM_STEP_S),
    ):
        past = devices.emptied()
        add_steps(api, queries, past, hosts, stretch, ["power_w"])
        for place, device in past.by_place.items():
            if place in devices.by_place:
                devices.by_place[place].earlier += (
                    Sample(time - stretch.step_s, step.util_pct, power_w=step.power_w)
                    for time, step in sorted(device.steps.items())
                )
