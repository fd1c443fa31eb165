"""Reads only the figures in the files of TensorBoard, wandb and Lightning's CSV logger.

Each `feed` takes the file's next bytes, and returns how many of them it has used. It raises
ValueError for a file that is damaged.
"""

import contextlib
import csv
import re
import struct
from collections.abc import Iterator

from gpuview.curves.protobuf import fields, part, parts
from gpuview.curves.series import Sample, SeriesSet
from gpuview.model.curves import Curve, Origin
from gpuview.model.text import clean, decode
from gpuview.model.units import KIB, MIB

LONGEST_RECORD = MIB // 2  # a longer one is an image or the like, and is skipped
WANDB_MARK = b":W&B\xe1\xbe\x00"
WANDB_BLOCK = 32 * KIB

_DAMAGED = (ValueError, IndexError, struct.error)
_COUNTERS = ("trainer/global_step", "train/global_step", "global_step", "step", "_step")
_COLUMNS = {name: name for name in (*_COUNTERS, "epoch")} | {"wall time": "_timestamp"}
_A_SEPARATED_NUMBER = re.compile(r"[-+]?\d+(,\d+|([,.\s]\d{3})+[.,]\d+|([,\s]\d{3})+)")
_A_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


class LoggerCurves:
    origin: Origin

    def __init__(self, buckets: int) -> None:
        self._series = SeriesSet(self.origin, buckets)

    def curves(self, written_at: float) -> list[Curve]:
        return [self._series.curve(name, written_at) for name in self._series.samples]

    def _add_row(self, row: dict[str, float], at: int) -> None:
        step = next((row[name] for name in _COUNTERS if abs(row.get(name, 2**63)) < 2**63), None)
        epoch = row["epoch"] if step is None and abs(row.get("epoch", 2**63)) < 2**63 else None
        time = row.get("_timestamp", 0)
        for name, value in row.items():
            is_a_counter = name in _COUNTERS or name.rpartition("/")[2] in ("epoch", "hp_metric")
            if not name.startswith("_") and not is_a_counter:
                sample = Sample(at, value, step, None, epoch, time if 0 < time < 1e10 else None)
                self._series.add(clean(name[:80]), sample)


class EventCurves(LoggerCurves):
    """TensorBoard's records are a length, a checksum, an event and a checksum."""

    origin: Origin = "tensorboard"

    def feed(self, data: bytes, offset: int, _share: float) -> int:
        at = 0
        while at + 12 <= len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            if length >= 2**32:
                raise ValueError("it is damaged, or no file of TensorBoard's")
            end = at + 12 + length + 4
            if length <= LONGEST_RECORD:
                if end > len(data):
                    break
                with contextlib.suppress(*_DAMAGED):
                    self._add_row(_scalars(data[at + 12 : end - 4]), offset + at)
            at = end
        return at


def _scalars(event: bytes) -> dict[str, float]:
    row = {"_step": 0.0}
    for number, whole, value in fields(event):
        if number == 1:
            (row["_timestamp"],) = struct.unpack("<d", value)
        elif number == 2:
            row["_step"] = whole
        elif number == 5:
            for entry in parts(value, 1):
                found = {key: data for key, _, data in fields(entry)}
                # TensorFlow 2 writes a scalar as a tensor of floats, in one of two fields.
                tensor = found.get(8, b"")
                is_of_floats = tensor.startswith(b"\x08\x01")
                scalar = found.get(2) or (is_of_floats and (part(tensor, 4) or part(tensor, 5)))
                if scalar and len(scalar) == 4:
                    (single,) = struct.unpack("<f", scalar)
                    row[found.get(1, b"").decode(errors="replace")] = float(f"{single:.7g}")
    return row


def wandb_records(data: bytes, offset: int) -> Iterator[tuple[bytes, int]]:
    """Yields each whole record with the index of its end. One that is too long is empty."""
    if offset == 0 and not WANDB_MARK.startswith(data[: len(WANDB_MARK)]):
        raise ValueError("it is no file of wandb's, or of a newer kind")
    at = 0 if offset else len(WANDB_MARK)
    record = b""
    while True:
        left_in_block = -(offset + at) % WANDB_BLOCK
        at += left_in_block if left_in_block < 7 else 0
        if at + 7 > len(data):
            return
        length, kind = struct.unpack_from("<HB", data, at + 4)
        if kind not in (1, 2, 3, 4) or at + 7 + length > len(data):
            return
        is_continued = kind in (3, 4) and record
        record = record * bool(is_continued) + data[at + 7 : at + 7 + length] * (
            kind < 3 or bool(is_continued)
        )
        at += 7 + length
        if len(record) > LONGEST_RECORD:
            record = b""
        if kind in (1, 4) or not record:
            yield record, at
            record = b""


def wandb_job_id(head: bytes) -> str | None:
    """Returns the id of the Slurm job that wrote the wandb file which begins so."""
    with contextlib.suppress(*_DAMAGED):
        for record, _ in wandb_records(head, 0):
            for variable in parts(part(record, 26), 27):
                if part(variable, 1) == b"job_id":
                    return part(variable, 2).decode()
    return None


class WandbCurves(LoggerCurves):
    origin: Origin = "wandb"

    def feed(self, data: bytes, offset: int, _share: float) -> int:
        used = 0
        for record, used in wandb_records(data, offset):
            with contextlib.suppress(*_DAMAGED):
                self._add_row(_history(part(record, 2)), offset + used)
        return used


def _history(message: bytes) -> dict[str, float]:
    row = {}
    for item in parts(message, 1):
        name = part(item, 1) or b".".join(parts(item, 2))
        with contextlib.suppress(ValueError):  # it is an image, a table or a text
            row[name.decode(errors="replace")] = float(part(item, 16))
    return row


class CsvCurves(LoggerCurves):
    """A table under a header, as Lightning and Keras write it, or as a spreadsheet saves it."""

    origin: Origin = "csv"

    def __init__(self, buckets: int) -> None:
        super().__init__(buckets)
        self._names: list[str] = []
        self._delimiter = ","

    def feed(self, data: bytes, offset: int, _share: float) -> int:
        size = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        lines = list(filter(None, decode(data[:size]).split("\n")))
        for at, line in enumerate(lines):
            if self._series.samples or not self._takes_as_header(line):
                self._add_row(self._row(line), offset + at * size // len(lines))
        return size

    def finish(self, rest: bytes, offset: int) -> None:
        """Reads a last line that has no line end, unless it lacks some cells."""
        if len(_cells(decode(rest), self._delimiter)) == len(self._names):
            self.feed(rest + b"\n", offset, 0)

    def _takes_as_header(self, line: str) -> bool:
        """Makes a line without numbers the header, unless one above it is more like a header."""
        delimiter = max(",;\t", key=line.count)
        names = [_COLUMNS.get(name.lower(), name) for name in _cells(line, delimiter)]
        if _likeness(names) < _likeness(self._names) or any(map(_A_NUMBER.fullmatch, names)):
            return False
        self._names = names
        self._delimiter = delimiter
        return True

    def _row(self, line: str) -> dict[str, float]:
        has_decimal_commas = self._delimiter == ";"
        row = {}
        for name, text in zip(self._names, _cells(line, self._delimiter), strict=False):
            with contextlib.suppress(ValueError):
                row[name] = float(text.replace(",", ".") if has_decimal_commas else text)
            is_a_broken_step = has_decimal_commas and name in _COUNTERS and row.get(name, 0) % 1
            if is_a_broken_step or (name not in row and _A_SEPARATED_NUMBER.fullmatch(text)):
                problem = f"the separator in '{clean(text[:40])}' may mark decimals or thousands"
                raise ValueError(f"{problem}; save its numbers plainly, as 1234.5")
        row.pop("", None)
        return row


def _likeness(names: list[str]) -> tuple[bool, int]:
    """Returns a key by which a header is greater than a title, or than a row of units."""
    return any(name in _COLUMNS for name in names), sum(map(bool, names))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error as error:
        raise ValueError(str(error)) from None
