"""Pieces of a page: headings and labelled facts."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from gpuview.text.cells import UNKNOWN, Cell, cell, fit, join, width_of, wrap

Fact = tuple[str, str | None]

COLUMN_WIDTH = 38


def heading(title: str, width: int) -> list[Cell]:
    return [(), cell(f"{title} ", "head") + cell("─" * max(0, width - len(title) - 1), "track")]


def centred(paragraphs: Sequence[Cell], width: int, height: int) -> list[Cell]:
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, min(width - 4, 76))]
    margin = cell(" " * ((width - max(map(width_of, lines), default=0)) // 2))
    return [()] * max(0, (height - len(lines)) // 3) + [margin + line for line in lines]


def labelled(label: Cell, text: Cell, label_width: int, width: int) -> list[Cell]:
    """Returns the lines of a label with its text wrapped beside it."""
    lines = wrap(text, width - label_width)
    return [fit(() if at else label, label_width) + line for at, line in enumerate(lines)]


def facts(entries: Iterable[Fact], width: int, across: int = 3) -> list[Cell]:
    """Lays out labelled facts: the short ones side by side, and then the long ones."""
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


def in_columns(blocks: Sequence[Sequence[Cell]], across: int, width: int) -> list[Cell]:
    """Lays out blocks of lines in columns, putting each in the column that is shortest so far."""
    columns: list[list[Cell]] = [[] for _ in range(across)]
    for block in blocks:
        min(columns, key=len).extend(block)
    rows = zip_longest(*columns, fillvalue=())
    return [join((fit(line, width) for line in row), "  ") for row in rows]


def in_rows(cells: Sequence[Cell], widths: Sequence[int]) -> list[Cell]:
    """Returns the lines of one row of a table, whose cells wrap."""
    rows = zip_longest(*map(wrap, cells, widths), fillvalue=())
    return [
        sum((fit(part, width + 2) for part, width in zip(row, widths, strict=True)), ())
        for row in rows
    ]


def shell_lines(command: str, width: int) -> list[Cell]:
    """Wraps a command with backslashes, so that its lines can be pasted as one."""
    if len(command) <= width:
        return [cell(command, "accent")]
    glued = re.sub(r"'[^']*'", lambda quoted: quoted[0].replace(" ", "\0"), command)
    wrapped = textwrap.wrap(glued, max(1, width - 2), break_on_hyphens=False)
    lines = [line.replace("\0", " ") for line in wrapped]
    return [cell(f"{line} \\", "accent") for line in lines[:-1]] + [cell(lines[-1], "accent")]
