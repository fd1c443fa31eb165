"""Splits the output of Slurm's commands into records, and builds rows from them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeVar

from gpuview.model.snapshot import Listing, SourceError
from gpuview.sources.command import Runner

T = TypeVar("T")
Item = TypeVar("Item")
L = TypeVar("L", bound=Listing[object])
N = TypeVar("N", bound=NamedTuple)
Record = dict[str, str]
Columns = Mapping[str, Sequence[str]]  # each field's values, for a batch of records
Text = str | Iterable[str]  # all at once, or in runs of whole lines

LONGEST_FIELD = 65536
BATCH_SIZE = 128


def new_separator() -> str:
    """Returns a random field separator.

    Names may hold any byte, so only a separator that nobody can guess cannot be forged.
    """
    return f"@{os.urandom(4).hex()}"


def long_format(fields: Sequence[str], separator: str) -> str:
    """Returns the argument of `-O` that prints these fields, each followed by the separator.

    Slurm never cuts short a field that has a suffix and no width.
    """
    return ",".join(f"{field}:{separator}" for field in fields)


def parse_records(
    text: Text, fields: Sequence[str], separator: str, build: Callable[[Record], T]
) -> Listing[T]:
    """Builds a row from each record. Every field, the last one too, ends in the separator."""
    records = split_records(text, separator, len(fields))
    return build_each(records, lambda values: build(as_record(fields, values)))


def parse_batches(
    text: Text, fields: Sequence[str], separator: str, build: Callable[[Columns], list[T]]
) -> Listing[T]:
    """Builds rows from batches of records, passing each batch to `build` as columns.

    This takes half as long as `parse_records`, which works a record at a time.
    """

    records = split_records(text, separator, len(fields))
    return build_in_batches(records, lambda batch: build(as_columns(fields, batch)))


def as_columns(fields: Sequence[str], records: Sequence[Sequence[str]]) -> Columns:
    if set(map(len, records)) != {len(fields) + 1}:
        raise ValueError("cut short")
    return dict(zip(fields, zip(*records, strict=True), strict=False))


def build_in_batches(items: Iterator[Item], build: Callable[[list[Item]], list[T]]) -> Listing[T]:
    """Builds rows from the items a batch at a time, and counts the unreadable items.

    A batch that raises ValueError is built again one item at a time.
    """
    rows = list[T]()
    unreadable = 0
    while batch := list(islice(items, BATCH_SIZE)):
        try:
            rows += build(batch)
        except ValueError:
            readable = build_each(batch, lambda item: build([item])[0]).rows
            rows += readable
            unreadable += len(batch) - len(readable)
    return Listing.of(rows, unreadable)


def from_columns(kind: type[N], **columns: Iterable[Any]) -> list[N]:
    """Builds named tuples from a column of values for each field.

    Fields that have no column get their defaults.
    """
    defaults = {name: repeat(value) for name, value in kind._field_defaults.items()}
    in_order = map((defaults | columns).__getitem__, kind._fields)
    return list(map(kind._make, zip(*in_order, strict=False)))


def as_record(fields: Sequence[str], values: Sequence[str]) -> Record:
    if len(values) != len(fields) + 1:
        raise ValueError("cut short")
    return dict(zip(fields, values, strict=False))


def build_each(items: Iterable[Item], build: Callable[[Item], T]) -> Listing[T]:
    """Builds a row from each item, and counts as unreadable the items that raise ValueError."""
    rows = []
    unreadable = 0
    for item in items:
        try:
            rows.append(build(item))
        except ValueError:
            unreadable += 1
    return Listing.of(rows, unreadable)


def ask(commands: Runner, parser: Callable[[Text], L], program: str, *arguments: str) -> L:
    return checked_listing(program, commands.parse(parser, program, *arguments).checked(program))


def checked_listing(program: str, listing: L) -> L:
    """Returns the listing, or raises SourceError if it had records and none could be read.

    Output that cannot be understood must never pass for an empty list.
    """
    if listing.warning and not listing.rows:
        raise SourceError(f"{program}: its output could not be understood")
    return listing


def split_records(text: Text, separator: str, width: int) -> Iterator[list[str]]:
    """Yields the field values of each record of `width` fields.

    A value may contain newlines, so a record runs over as many lines as it takes to gather its
    fields.
    """
    pending: list[str] = []
    has_noise = has_records = False
    chunks = [text] if isinstance(text, str) else text
    for chunk in chunks:
        if not chunk:
            continue
        for line in chunk.removesuffix("\n").split("\n"):
            values = line.split(separator)
            if pending and len(pending) + len(values) > width + 2:
                yield pending  # it was cut short
            elif pending:
                values = [*pending[:-1], f"{pending[-1]}\n{values[0]}"[:LONGEST_FIELD], *values[1:]]
            elif len(values) == 1:
                # This line is not a record, but a banner or the like. With --clusters, Slurm
                # prints a heading in spite of -h.
                has_noise |= bool(line.strip()) and not line.startswith("CLUSTER: ")
                continue
            pending = [] if len(values) > width else values
            has_records = True
            if not pending:
                yield values
    if pending or (has_noise and not has_records):
        yield pending
