"""Exports rows as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from gpuview.model.snapshot import worst
from gpuview.model.snapshots import Answers
from gpuview.tables.column import Column
from gpuview.tables.table import Table

R = TypeVar("R")

SCHEMA = 1
_DEMO_LABEL = {"demo": "DEMO"}
_FORMULA_STARTS = ("=", "+", "-", "@")


def _exported(table: Table[R]) -> list[Column[R]]:
    places = {key: at for at, key in enumerate(table.csv_last)}
    exported = (column for column in table.columns if column.exported)
    return sorted(exported, key=lambda column: places.get(column.key, -1))


def records(
    table: Table[R], rows: Iterable[R], demo: bool = False, flat: bool = False
) -> Iterator[dict[str, Any]]:
    columns = [
        (c.key, c.value, (flat and c.type.export_flat) or c.type.export) for c in _exported(table)
    ]
    label = _DEMO_LABEL if demo else {}
    return (
        {
            key: None if (value := read(row)) is None else export(value)
            for key, read, export in columns
        }
        | label
        for row in rows
    )


def as_json(
    table: Table[R],
    rows: Sequence[R],
    answers: Answers[object],
    now: float,
    demo: bool = False,
    unjudged: int = 0,
    other_user: str | None = None,
) -> str:
    by_name: dict[str, Answers[object]] = {}
    for source, snapshot in answers.items():
        if snapshot.status != "loading":  # not asked
            by_name.setdefault(source.name, {})[source] = snapshot
    sources = {name: _source_status(alike, now) for name, alike in by_name.items()}
    label = _DEMO_LABEL if demo else {}
    document = {
        "schema": SCHEMA,
        **label,
        **({"view_of": other_user} if other_user else {}),
        "sources": sources,
        "unjudged": unjudged,
        "rows": list(records(table, rows, demo)),
    }
    return json.dumps(document, ensure_ascii=False) + "\n"


def _source_status(of_clusters: Answers[object], now: float) -> dict[str, object]:
    snapshot = worst(of_clusters.values())
    remarks = (
        source.attributed(text) for source, each in of_clusters.items() for text in each.remarks
    )
    return {
        "status": snapshot.status,
        "age_s": snapshot.age_s(now),
        "error": "; ".join(remarks) or ("incomplete" if snapshot.progress else None),
        "private": any(each.hidden for each in of_clusters.values()),
    }


def as_csv(
    table: Table[R],
    rows: Sequence[R],
    demo: bool = False,
    header: bool = True,
    delimiter: str = ",",
) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    if header:
        keys = [column.key for column in _exported(table)]
        writer.writerow([*keys, *_DEMO_LABEL] if demo else keys)
    writer.writerows(
        map(_csv_value, record.values()) for record in records(table, rows, demo, flat=True)
    )
    return text.getvalue()


def _csv_value(value: object) -> object:
    if isinstance(value, (dict, list, tuple)):
        value = flatten(value)
    # The apostrophe makes a spreadsheet show the text instead of running it as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def flatten(value: object, separator: str = ";") -> object:
    """Flattens lists and mappings into text such as 'a;b' or 'gpu01=0 1;gpu02=3'."""
    if isinstance(value, dict):
        return separator.join(f"{key}={flatten(item, ' ')}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return separator.join(str(flatten(item, " ")) for item in value)
    return value
