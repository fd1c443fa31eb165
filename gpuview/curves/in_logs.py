"""Reads a log's metrics, a block at a time.

The lines of one shape are read together as columns, and only the points that are kept are looked at
one by one.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from gpuview.curves.layouts import (
    COUNTER,
    EPOCH,
    NUMBER_BYTES,
    PERIOD,
    TIME,
    TOTAL,
    Field,
    Layout,
    layout_of,
    under_header,
)
from gpuview.curves.series import Sample, SeriesSet, telling_indices
from gpuview.logs.lines import LONGEST_LINE
from gpuview.logs.progress import time_stamp
from gpuview.model.curves import SPEED, Curve, RunSettings
from gpuview.model.secrets import masked
from gpuview.model.units import parse_duration

MOST_LAYOUTS = 5000
MOST_SETTINGS = 200
LEAST_BUCKETS = 4  # for each block

_ONLY_NUMBERS = bytes(byte if byte in NUMBER_BYTES else ord(" ") for byte in range(256))
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_THOUSANDS = re.compile(rb",(?<=\d,)(?=\d{3}(?![\d.]))")
_ELAPSED = re.compile(r"\[((?:\d{1,4}:)?\d\d:\d\d)<")
_RULE = re.compile(rb"[-=+|_ \t]*")
_A_RESULT = re.compile(r"time|loss|acc|sec|elapsed|took|duration|mem|per_s|speed|size_mb")


class _Columns(NamedTuple):
    """The lines of one block that have the same fields."""

    fields: dict[str, Field]
    places: Sequence[int]  # their indices in the block
    tokens: Sequence[bytes]  # of all of them, in order
    is_side_bar: bool = False

    def values(self, name: str) -> list[float]:
        token = self.fields[name].token
        if token is None:
            return [math.nan] * len(self.places)
        column = self.tokens[token :: len(self.tokens) // len(self.places)]
        try:
            return list(map(float, column))
        except ValueError:
            return list(map(_number, column))

    def value(self, name: str, row: int) -> float | None:
        field = self.fields.get(name)
        if not field or field.token is None:
            return None
        value = _number(self.tokens[row * len(self.tokens) // len(self.places) + field.token])
        return value if abs(value) < 2**63 else None


def _number(token: bytes) -> float:
    """Parses a number that may have a full stop or a letter of its unit after it."""
    match = re.match(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", token)
    return float(match[0]) if match else math.nan


def _text(line: bytes) -> str:
    text = line[:LONGEST_LINE].decode(errors="replace")
    return re.sub(r"(?![0-9])\d", "?", text) if not text.isascii() else text


class LogCurves:
    """The metrics of one log. `feed` takes its blocks in order, and may skip some."""

    def __init__(self, buckets: int) -> None:
        self._series = SeriesSet("log", buckets)
        self._layouts: dict[bytes, Layout] = {}
        self._headers: dict[int, str] = {}  # the latest one, by its number of columns
        self._last_line = b""
        self._before = Sample(0, 0)  # the counters at the end of the last block
        self._is_counted: set[str] = set()  # the metrics that stand on a line with a counter
        self._has_fractions: set[str] = set()
        self._settings: dict[str, str] = {}

    def feed(self, data: bytes, offset: int, share: float) -> int:
        """Reads the whole lines of `data`, which is that share of its file. Returns their size."""
        size = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data = data[:size]
        data = _ESCAPES.sub(b"", data) if b"\x1b" in data else data
        data = _THOUSANDS.sub(b"", data)
        lines = data.splitlines()
        if lines:
            groups, stops = self._grouped(lines, data)
            block = _Block(lines, groups, stops, self._before, offset, size)
            self._take(block, max(LEAST_BUCKETS, math.ceil(share * self._series.buckets)))
            self._before = block.counters_at(len(lines) - 1)
            self._last_line = lines[-1]
        return size

    def _layout(self, shape: bytes, line: bytes) -> Layout:
        if shape not in self._layouts:
            if len(self._layouts) >= MOST_LAYOUTS:
                self._layouts.clear()
            has_numbers = shape != line or re.search(rb"(?i)nan|inf", line)
            self._layouts[shape] = layout_of(_text(line)) if has_numbers else Layout()
        return self._layouts[shape]

    def _grouped(self, lines: list[bytes], data: bytes) -> tuple[list[_Columns], list[int]]:
        """Returns the block's columns, and the indices of the lines that tell of a stop."""
        shapes = (data + b" ").translate(None, b"0123456789").splitlines()[: len(lines)]
        if len(shapes) != len(lines):  # a line of only digits stood between \r and \n
            shapes = [line.translate(None, b"0123456789") for line in lines]
        by_shape = defaultdict(list)
        for at, shape in enumerate(shapes):
            by_shape[shape].append(at)
        groups: list[_Columns] = []
        stops: list[int] = []
        rows: dict[int, bytes] = {}
        for shape, places in by_shape.items():
            layout = self._layout(shape, lines[places[0]])
            stops += places if layout.is_stop else ()
            if layout.cells:
                rows.update(dict.fromkeys(places, shape))
            elif layout.fields:
                groups += _columns(lines, places, layout)
        for (header, shape), places in self._tables(lines, rows).items():
            cells = self._layout(shape, lines[places[0]]).cells
            if fields := under_header(header, cells):
                groups += _columns(lines, places, Layout(fields))
        return groups, sorted(stops)

    def _tables(
        self, lines: list[bytes], rows: dict[int, bytes]
    ) -> dict[tuple[str, bytes], list[int]]:
        """Returns the indices of the rows, by their header and their shape."""
        found = defaultdict(list)
        cells_of = {shape: self._layout(shape, lines[at]).cells for at, shape in rows.items()}
        for at in sorted(rows):
            cells = cells_of[shape := rows[at]]
            if at - 1 not in rows:
                above = (self._last_line, *lines[:at])[-3:] if at < 3 else lines[at - 3 : at]
                text = next((_text(x) for x in reversed(above) if not _RULE.fullmatch(x)), "")
                if under_header(text, cells):
                    self._headers[len(cells)] = text
            if header := self._headers.get(len(cells)):
                found[header, shape].append(at)
        return found

    def _take(self, block: "_Block", buckets: int) -> None:
        by_name = defaultdict(list)
        for group in block.groups:
            for name, field in group.fields.items():
                if name == PERIOD or not name.startswith("#"):
                    by_name[SPEED if name == PERIOD else name].append(group)
                    self._note_kind(field, group, block)
        for name, groups in by_name.items():
            if self._series.has_room_for(name):
                places, values = _merged(name, groups)
                kept = telling_indices(values, buckets)
                self._series.add(name, *(block.sample(places[at], values[at]) for at in kept))

    def _note_kind(self, field: Field, group: _Columns, block: "_Block") -> None:
        name = SPEED if field.name == PERIOD else field.name
        is_counted = COUNTER in group.fields or EPOCH in group.fields
        if is_counted:
            self._is_counted.add(name)
        if not field.is_whole_number:
            self._has_fractions.add(name)
        if name in self._settings or len(self._settings) >= MOST_SETTINGS:
            return
        if (field.is_assigned or is_counted) and not _A_RESULT.search(name):
            value = group.value(field.name, 0)
            if value is not None and (is_counted or not block.has_begun_at(group.places[0])):
                self._settings[name] = f"{value:.10g}"

    def curves(self, written_at: float) -> list[Curve]:
        """Returns a curve for each number that has been reported again and again."""
        found = []
        for name, samples in self._series.samples.items():
            varies = len({repr(sample.value) for sample in samples}) > 1
            has_fractions = name in self._has_fractions
            if name in self._is_counted:
                is_metric = has_fractions or varies
            else:
                is_amid_steps = samples[0].counter is not None or samples[0].epoch is not None
                is_metric = has_fractions and (varies or is_amid_steps)
                is_metric &= len(samples) > (1 if is_amid_steps else 2)
            if is_metric and masked(f"{name}=12345678") == f"{name}=12345678":
                found.append(self._series.curve(name, written_at))
        return found

    def settings(self) -> RunSettings:
        """Returns the numbers that were printed before the first step, or never change."""
        return tuple(
            (name, value)
            for name, value in self._settings.items()
            if len({sample.value for sample in self._series.samples.get(name, ())}) <= 1
            and masked(f"{name}={value}") == f"{name}={value}"
            and (name not in self._is_counted or len(self._series.samples.get(name, ())) > 1)
        )


def _tokens(lines: Sequence[bytes]) -> list[bytes]:
    return b" ".join(lines).translate(_ONLY_NUMBERS).split()


def _columns(lines: list[bytes], places: list[int], layout: Layout) -> Iterator[_Columns]:
    """Yields the lines as columns, split up where they differ in more than their values."""
    chosen = [lines[at] for at in places]
    tokens = _tokens(chosen)
    width = len(_tokens(chosen[:1]))
    is_even = len(tokens) == width * len(places)
    last_token = max((field.token or 0 for field in layout.fields), default=0)
    names = (tokens[at::width] for at in layout.naming_tokens if at < width)
    if is_even and last_token < max(1, width) and not layout.naming_tokens:
        yield _Columns({x.name: x for x in layout.fields}, places, tokens, layout.is_side_bar)
        return
    keys = zip(*names, strict=True) if is_even else (len(_tokens([line])) for line in chosen)
    alike = defaultdict(list)
    for key, at in zip(keys, places, strict=False):
        alike[key].append(at)
    for same in alike.values():
        own = layout_of(_text(lines[same[0]]))
        fields = {field.name: field for field in own.fields}
        yield _Columns(fields, same, _tokens([lines[at] for at in same]), own.is_side_bar)


def _merged(name: str, groups: Sequence[_Columns]) -> tuple[Sequence[int], Sequence[float]]:
    """Returns the indices of the lines that have this metric, in order, and its values."""

    def values_in(group: _Columns) -> list[float]:
        if name in group.fields:
            return group.values(name)
        return [1 / period if period else math.nan for period in group.values(PERIOD)]

    if len(groups) == 1:
        return groups[0].places, values_in(groups[0])
    places = list(chain.from_iterable(group.places for group in groups))
    values = list(chain.from_iterable(map(values_in, groups)))
    in_order = itemgetter(*sorted(range(len(places)), key=places.__getitem__))
    return in_order(places), in_order(values)


class _Block:
    """Finds the step, the epoch and the time at which a line of one block was written."""

    def __init__(
        self,
        lines: list[bytes],
        groups: list[_Columns],
        stops: list[int],
        before: Sample,
        offset: int,
        size: int,
    ) -> None:
        self.groups = groups
        self._lines = lines
        self._stops = stops
        self._before = before
        self._offset = offset
        self._line_bytes = size / len(lines)
        self._samples: dict[int, Sample] = {}
        self._timed = [group for group in groups if TIME in group.fields]
        self._with_epochs = [group for group in groups if EPOCH in group.fields]
        counting = [each for each in groups if COUNTER in each.fields and not each.is_side_bar]
        # A bar that has no name and no metric counts the run only if no other bar is longer.
        longest = max([before.total or 0, *(each.value(TOTAL, -1) or 0 for each in counting)])
        self._counting = [
            each
            for each in counting
            if each.fields.keys() - {COUNTER, TOTAL, SPEED, PERIOD} or TOTAL not in each.fields
            or max(each.values(TOTAL)) >= longest
        ]  # fmt: skip
        self._longest = longest

    def has_begun_at(self, at: int) -> bool:
        counters = self.counters_at(at)
        return counters.counter is not None or counters.epoch is not None

    def sample(self, at: int, value: float) -> Sample:
        if at not in self._samples:
            self._samples[at] = self.counters_at(at)
        return self._samples[at]._replace(value=value)

    def counters_at(self, at: int) -> Sample:
        """Returns the counters on this line, or else on the nearest line above that has them."""
        text = _text(self._lines[at])
        run = self._before.run + bisect_right(self._stops, at)
        found = self._before._replace(at=self._offset + at * self._line_bytes, run=run)
        found = found._replace(time=time_stamp(text))
        if latest := _latest(self._counting, at):
            group, row = latest
            counted_at = group.places[row]
            elapsed = _ELAPSED.search(_text(self._lines[counted_at]))
            found = found._replace(
                counter=group.value(COUNTER, row),
                total=group.value(TOTAL, row),
                elapsed_s=parse_duration(elapsed[1]) if elapsed else None,
            )
        if latest := _latest(self._with_epochs, at):
            found = found._replace(epoch=latest[0].value(EPOCH, latest[1]))
        if (latest := _latest(self._timed, at)) and latest[0].places[latest[1]] == at:
            time = latest[0].value(TIME, latest[1]) or 0
            found = found._replace(time=time if 1e9 < time < 1e10 else found.time)
        return found


def _latest(groups: Sequence[_Columns], at: int) -> tuple[_Columns, int] | None:
    """Returns the group and the row of the last line that is not below this one."""
    rows = ((group, bisect_right(group.places, at) - 1) for group in groups)
    return max((x for x in rows if x[1] >= 0), key=lambda x: x[0].places[x[1]], default=None)
