"""Pieces of a page: headings, labelled facts, graphs."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpuview.model.units import format_duration
from gpuview.text import charts
from gpuview.text.cells import DASH, UNKNOWN, Cell, cell, fit, join, spread, width_of, wrap

Fact = tuple[str, str | None]

COLUMN_WIDTH = 38
SHORTEST_SPAN_S = 60


def heading(title: str, width: int) -> list[Cell]:
    return [(), cell(f"{title} ", "head") + cell("─" * max(0, width - len(title) - 1), "track")]


def centred(paragraphs: Sequence[Cell], width: int, height: int) -> list[Cell]:
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, min(width - 4, 76))]
    margin = cell(" " * ((width - max(map(width_of, lines), default=0)) // 2))
    return [()] * max(0, (height - len(lines)) // 3) + [margin + line for line in lines]


def labelled(label: Cell, text: Cell, label_width: int, width: int) -> list[Cell]:
    """The text wraps beside its label."""
    lines = wrap(text, width - label_width)
    return [fit(() if at else label, label_width) + line for at, line in enumerate(lines)]


def facts(entries: Iterable[Fact], width: int, across: int = 3) -> list[Cell]:
    """Short facts side by side, and then the long ones."""
    listed = list(entries)
    label_width = max((len(label) for label, _ in listed), default=0) + 2
    across = max(1, min(across, width // COLUMN_WIDTH))
    short: list[Cell] = []
    long: list[Cell] = []
    for label, value in listed:
        text = cell(value) if value else UNKNOWN
        if label_width + width_of(text) < width // across:
            short.append(fit(fit(cell(label, "dim"), label_width) + text, width // across))
        else:
            long += labelled(cell(label, "dim"), text, label_width, width)
    down = -(-len(short) // across)
    return [sum(short[row::down], ()) for row in range(down)] + long


class Series(NamedTuple):
    title: str
    points: Sequence[tuple[float, float | None]]
    top: float | None
    format: Callable[[float], str]


def graphs(series: Sequence[Series], width: int, height: int = 3) -> list[Cell]:
    """Two side by side where they fit."""
    across = 2 if width >= 60 and len(series) > 1 else 1
    each = max(1, (width - 2 * (across - 1)) // across)
    drawn = [_graph(one, each, height) for one in series]
    return [
        join((fit(block[y], each) for block in drawn[at : at + across]), "  ")
        for at in range(0, len(drawn), across)
        for y in range(height + 1)
    ]


def _graph(series: Series, width: int, height: int) -> list[Cell]:
    points = series.points
    known = [value for _, value in points if value is not None]
    top = series.top or max(known, default=0)
    now = points[-1][1] if points else None
    title = cell(f"{series.title} ", "head") + cell(
        DASH if now is None else series.format(now), "bold"
    )
    if not known:
        return [title, *charts.graph([None] * width, 1, height)]
    end = points[-1][0]
    span = max(end - points[0][0], SHORTEST_SPAN_S)
    # With fewer readings than columns, each reading is several columns wide.
    period = (end - points[0][0]) / max(1, len(points) - 1) or span / width
    steps = charts.buckets(points, end - span, end, max(1, min(width, int(span / period / 1.2))))
    values = [steps[x * len(steps) // width] for x in range(width)]
    scale = cell(f"0-{series.format(top)} · {format_duration(span)}", "dim")
    return [spread(title, scale, width), *charts.graph(values, top, height)]
