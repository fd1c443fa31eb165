"""Queries a window of time in steps, in a way that every server answers alike."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from statistics import median_low

from gpuview.model.units import MINUTE
from gpuview.sources.telemetry.http_api import Api, Series

SHORTEST_STEP_S = 2 * MINUTE  # a shorter one may hold no scrape


def rounded_up(seconds: float, unit: int) -> int:
    return math.ceil(seconds / unit) * unit


def whole_steps(api: Api, query: str, now: int, window_s: int, step_s: int) -> Iterator[Series]:
    """Queries the window in whole steps, which end on multiples of `step_s`.

    Thanos and VictoriaMetrics would move any other steps to those multiples.
    """
    end = now - now % step_s
    return api.over(query, end - window_s + step_s, end, step_s)


def steps_until_now(
    api: Api, query_for: Callable[[float], str], now: int, window_s: int, step_s: int
) -> Iterator[Series]:
    """Queries the window in whole steps, plus a last step for the time from then until now.

    `query_for` returns the query for a step of a given length.
    """
    whole = whole_steps(api, query_for(step_s), now, window_s, step_s)
    last = api.instant(query_for(max(now % step_s, SHORTEST_STEP_S)), now)
    return _joined(whole, last, now)


def _joined(whole: Iterable[Series], last: Iterable[Series], now: int) -> Iterator[Series]:
    by_labels = {frozenset(series["metric"].items()): series for series in whole}
    for series in last:
        empty = {"metric": series["metric"], "values": {}}
        known = by_labels.setdefault(frozenset(series["metric"].items()), empty)
        known["values"][now] = series["value"][1]
    yield from by_labels.values()


def quiet_since(quiet: Collection[float], scraped: Iterable[float], step_s: int) -> float | None:
    """Returns the time since which a GPU has been quiet, or None if its newest step is not quiet.

    That time is the end of the first of the consecutive quiet steps, because how much of that step
    was seen is unknown. Where scrapes are far apart, some steps are empty, so only an unusually
    long gap breaks the sequence.
    """
    newest_first = sorted(scraped, reverse=True)
    if not newest_first or newest_first[0] not in quiet:
        return None
    gaps = [later - earlier for later, earlier in pairwise(newest_first)]
    longest_gap_s = median_low(gaps or [0]) + step_s
    since = newest_first[0]
    for time in newest_first:
        if time not in quiet or since - time > longest_gap_s:
            break
        since = time
    return since
