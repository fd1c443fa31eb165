"""Reads a log's metrics, a block at a time.

The lines of one shape are read together as columns, and only the points that are kept are looked at
one by one.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, repeat
from operator import itemgetter

from gpuview.curves.columns import Columns, LineSorter, lines_of, text_of
from gpuview.curves.layouts import COUNTER, EPOCH, PERIOD, TIME, TOTAL, is_numbered
from gpuview.curves.series import (
    MOST_CURVES,
    POINTS_A_BUCKET,
    Sample,
    SeriesSet,
    curve_of,
    telling_indices,
    thinned,
)
from gpuview.logs.progress import time_stamp
from gpuview.model.curves import SPEED, Curve, RunSettings
from gpuview.model.secrets import masked
from gpuview.model.units import parse_duration

MOST_SETTINGS = 200
LEAST_BUCKETS = 4  # for each block
TALLEST_BOX = 40  # lines

_ELAPSED = re.compile(r"\[((?:\d{1,4}:)?\d\d:\d\d)<")
_A_RESULT = re.compile(r"time|loss|acc|sec|elapsed|took|duration|mem|per_s|speed|size_mb")
_OF_A_BARE_BAR = {COUNTER, TOTAL, SPEED, PERIOD}


class LogCurves:
    """The metrics of one log. `feed` takes its blocks in order, and may skip some."""

    def __init__(self, buckets: int) -> None:
        self._series = SeriesSet("log", buckets)
        self._sorter = LineSorter()
        self._before = Sample(0, 0)  # the counters at the end of the last block
        self._open_bar = 0.0  # the total of a bar that has not finished
        self._fed_to = 0
        self._settings: dict[str, Sample] = {}  # each name's first

    def feed(self, data: bytes, offset: int, share: float) -> int:
        """Reads the whole lines of `data`, which is that share of its file. Returns their size."""
        size = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if lines := lines_of(data[:size]):
            groups = sorted(self._sorter.columns(lines), key=lambda group: group.places[0])
            block = _Block(lines, groups, self._nested(groups), self._before, offset, size)
            self._note_settings(groups, block)
            self._take(groups, block, share, max(1, (offset + size - self._fed_to) / size))
            self._before = block.counters_at(len(lines) - 1)
        self._fed_to = offset + size
        return size

    def _nested(self, groups: Sequence[Columns]) -> set[int]:
        """Returns the places of bars without a name that run while a longer one is unfinished."""
        bars = [x for x in groups if _counts(x) and x.layout.is_bar and TOTAL in x.layout.fields]
        places, totals = _in_order(bars, (each.values(TOTAL) for each in bars))
        lookup = _Lookup(bars)
        nested: set[int] = set()
        end = 0
        for total, same in groupby(totals):
            start, end = end, end + len(list(same))
            group, row = lookup.latest(places[end - 1]) or (bars[0], 0)
            if total < self._open_bar and group.layout.fields.keys() <= _OF_A_BARE_BAR:
                nested.update(places[start:end])
            else:
                self._open_bar = total if (group.value(COUNTER, row) or 0) < total else 0
        return nested

    def _take(self, groups: list[Columns], block: "_Block", share: float, weight: float) -> None:
        """Adds the telling samples. Each line stands for `weight` lines, if some were skipped."""
        series = self._series
        by_name = defaultdict(list)
        for group in groups:
            for name in group.layout.fields:
                if name == PERIOD or not name.startswith("#"):
                    by_name[SPEED if name == PERIOD else name].append(group)
        if len(series.samples.keys() | by_name.keys()) > MOST_CURVES:
            series.samples = {n: kept for n, kept in series.samples.items() if _is_metric(n, kept)}
            by_worth = sorted(by_name.items(), key=lambda item: _worth(item[1]), reverse=True)
            by_name = defaultdict(list, by_worth)
        for name in filter(series.has_room_for, by_name):
            places, values = _in_order(by_name[name], (_values(x, name) for x in by_name[name]))
            earlier = series.samples.get(name, [])
            number = earlier[-1].number if earlier else 0
            room = series.buckets - len(earlier) // POINTS_A_BUCKET
            kept = telling_indices(values, max(LEAST_BUCKETS, room, int(share * series.buckets)))
            fields = (group.layout.fields.get(name) for group in by_name[name])
            is_fractional = not all(field and field.is_whole_number for field in fields)
            samples = (
                block.sample(
                    places[at], values[at], number + round((at + 1) * weight), is_fractional
                )
                for at in kept
                if name != SPEED or places[at] not in block.nested
            )
            if found := list(samples):
                series.add(name, *found)

    def _note_settings(self, groups: list[Columns], block: "_Block") -> None:
        for group in groups:
            has_counter = is_numbered(list(group.layout.fields))
            for name, field in group.layout.fields.items():
                is_new = name not in self._settings and len(self._settings) < MOST_SETTINGS
                if not is_new or name.startswith("#") or _A_RESULT.search(name):
                    continue
                value = group.value(name, 0)
                if value is not None and (has_counter or field.is_assigned):
                    self._settings[name] = block.sample(group.places[0], value)

    def curves(self, written_at: float) -> list[Curve]:
        """Returns a curve for each number that has been reported again and again."""
        metrics = {n: kept for n, kept in self._series.samples.items() if _is_metric(n, kept)}
        if speeds := metrics.pop(SPEED, None):  # bars of other lengths measure other work
            total = max(metrics.values(), key=len, default=speeds)[-1].total
            total = total if any(each.total == total for each in speeds) else speeds[-1].total
            metrics[SPEED] = [each for each in speeds if each.total == total]
        return [
            curve_of(name, "log", thinned(samples, self._series.buckets), written_at)
            for name, samples in metrics.items()
        ]

    def settings(self) -> RunSettings:
        """Returns the numbers that were printed before the first result, or with every step."""
        samples = self._series.samples
        results = (n for n, kept in samples.items() if _kind(n).is_a_result and _is_metric(n, kept))
        began_at = min((samples[name][0].at for name in results), default=math.inf)
        return tuple(
            (name, f"{first.value:.10g}")
            for name, first in self._settings.items()
            if all(each.value == first.value for each in samples.get(name, ()))
            if first.at < began_at or (first.beside != "nothing" and samples.get(name, [])[1:])
            if not _is_secret(name)
        )


def _kind(name: str) -> Curve:
    """Returns a curve without points, which tells what its name means."""
    return Curve(name, "log", (), ())


def _is_secret(name: str) -> bool:
    return masked(f"{name}=12345678") != f"{name}=12345678"


def _is_metric(name: str, samples: Sequence[Sample]) -> bool:
    """Returns whether the samples are of a figure of the run, and not of a setting or a count."""
    kind = _kind(name)
    varies = any(sample.value != samples[0].value for sample in samples)
    has_fractions = any(sample.is_fractional for sample in samples)
    if _is_secret(name):
        return False
    if samples[-1].beside != "nothing" or samples[len(samples) // 2].beside != "nothing":
        is_main = kind.is_training_loss or (kind.is_validation and kind.is_a_result)
        return is_main or (len(samples) > 1 and (varies or has_fractions))
    return varies and (len(samples) > 1 if kind.is_a_result else has_fractions and len(samples) > 3)


def _worth(groups: Sequence[Columns]) -> tuple[bool, int]:
    is_counted = any(is_numbered(list(group.layout.fields)) for group in groups)
    return is_counted, sum(len(group.places) for group in groups)


def _counts(group: Columns) -> bool:
    return COUNTER in group.layout.fields and not group.layout.is_side_task


def _values(group: Columns, name: str) -> list[float]:
    if name in group.layout.fields:
        return group.values(name)
    return [1 / period if period else math.nan for period in group.values(PERIOD)]


def _in_order(
    groups: Sequence[Columns], columns: Iterable[list[float]]
) -> tuple[Sequence[int], Sequence[float]]:
    """Returns the places of the groups' lines in order, and the columns' values in that order."""
    places = list(chain.from_iterable(group.places for group in groups))
    values = list(chain.from_iterable(columns))
    if len(groups) < 2:
        return places, values
    in_order = itemgetter(*sorted(range(len(places)), key=places.__getitem__))
    return in_order(places), in_order(values)


class _Lookup:
    """Finds the lines of some groups by their place."""

    def __init__(self, groups: Iterable[Columns], left_out: Iterable[int] = ()) -> None:
        self.group_at: dict[int, Columns] = {}
        for group in groups:
            self.group_at.update(zip(group.places, repeat(group)))
        for at in left_out:
            del self.group_at[at]
        self._places = sorted(self.group_at)

    def latest(self, at: int) -> tuple[Columns, int] | None:
        """Returns the group and the row of the last line that is not below this one."""
        if not (count := bisect_right(self._places, at)):
            return None
        group = self.group_at[self._places[count - 1]]
        return group, bisect_right(group.places, self._places[count - 1]) - 1


class _Block:
    """Finds the step, the epoch and the time at which a line of one block was written."""

    def __init__(
        self,
        lines: list[bytes],
        groups: list[Columns],
        nested: set[int],
        before: Sample,
        offset: int,
        size: int,
    ) -> None:
        self.nested = nested
        self._lines = lines
        self._before = before
        self._offset = offset
        self._line_bytes = size / len(lines)
        self._counters: dict[int, Sample] = {}
        self._stops = sorted(at for each in groups if each.layout.is_stop for at in each.places)
        self._steps = _Lookup(filter(_counts, groups), nested)
        self._epochs = _Lookup(each for each in groups if EPOCH in each.layout.fields)
        self._times = _Lookup(each for each in groups if TIME in each.layout.fields)

    def sample(self, at: int, value: float, number: int = 1, is_fractional: bool = True) -> Sample:
        if at not in self._counters:
            self._counters[at] = self.counters_at(at)
        return self._counters[at]._replace(value=value, number=number, is_fractional=is_fractional)

    def counters_at(self, at: int) -> Sample:
        """Returns the counters on this line, or else on the nearest line above that has them."""
        before = self._before
        counter, total, elapsed_s = before.counter, before.total, before.elapsed_s
        if latest := self._steps.latest(self._end_of_box(at)):
            group, row = latest
            counter, total = group.value(COUNTER, row), group.value(TOTAL, row)
            elapsed = _ELAPSED.search(text_of(self._lines[group.places[row]]))
            elapsed_s = parse_duration(elapsed[1]) if elapsed else None
        latest = self._epochs.latest(at)
        epoch = latest[0].value(EPOCH, latest[1]) if latest else before.epoch
        run = before.run + bisect_right(self._stops, at)
        place = self._offset + at * self._line_bytes
        found = Sample(place, 0, counter, total, epoch, self._time_at(at), elapsed_s, run)
        own = self._steps.group_at.get(at) or self._epochs.group_at.get(at)
        if not own:
            return found._replace(beside="nothing")
        if own.layout.is_bar and not own.layout.is_side_task:
            return found._replace(beside="bar")
        return found if _counts(own) else found._replace(beside="epoch")

    def _end_of_box(self, at: int) -> int:
        """Returns the last line of a box that has a row for each name, and its step in any row."""
        end = min(at + TALLEST_BOX, len(self._lines) - 1)
        for line in range(at, end + 1):
            text = self._lines[line]
            if not text.startswith(b"|") or text.count(b"|") != 3:
                return max(at, line - 1)
        return end

    def _time_at(self, at: int) -> float | None:
        latest = self._times.latest(at) if at in self._times.group_at else None
        time = (latest[0].value(TIME, latest[1]) or 0) if latest else 0
        return time if 1e9 < time < 1e10 else time_stamp(text_of(self._lines[at][:80]))
