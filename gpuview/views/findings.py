"""How a finding is drawn: in a cell, in a column and on a page."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gpuview.model.finding import Finding, Severity
from gpuview.tables import column_types
from gpuview.tables.column import Column
from gpuview.tables.filter import Filter
from gpuview.text.cells import (
    UNKNOWN,
    Cell,
    Segment,
    cell,
    fit,
    join,
    toned,
    width_of,
    wrap,
    wrap_within,
)
from gpuview.text.page import labelled

R = TypeVar("R")

INDENT, LINES_BEFORE_ADVICE = 2, 3

SIGNS: dict[Severity, Segment] = {
    "bad": ("✖", "bad bold"),
    "warn": ("!", "warn bold"),
    "info": ("·", "dim"),
}
_WASTE = ("idle", "unused-gpus")
_OPTIONS = re.compile(r"(--[\w-]+=\S*[^\s.]|-l \S+)")


def badge(finding: Finding, text: str | None = None) -> Cell:
    """Returns a finding's brief text, or `text`, in the colour of its severity.

    Faults and waste get a filled background. A lesser warning gets only coloured text.
    """
    if finding.severity == "info":
        return cell(text or finding.brief, "dim")
    is_loud = finding.severity == "bad" or finding.kind in _WASTE
    return cell(text or finding.brief, f"{finding.severity}-badge" if is_loud else "warn")


def count_badge(count: int, word: str, severity: Severity) -> Cell:
    return cell(f" {count:,} {word} ", f"{severity}-badge") if count else ()


def verdict(finding: Finding) -> Cell:
    sign, tone = SIGNS[finding.severity]
    return cell(f"{sign} ", tone) + cell(finding.message, _tone(finding))


def indented(text: Cell, width: int, sign: Cell = (), most_lines: int | None = None) -> list[Cell]:
    """Wraps the text and indents it to stand below a verdict, with `sign` on its first line."""
    margin = INDENT + width_of(sign)
    room = width - margin
    lines = wrap_within(text, room, most_lines) if most_lines else wrap(text, room)
    return [fit(() if at else sign, margin, right=True) + line for at, line in enumerate(lines)]


def advice_lines(advice: str, width: int) -> list[Cell]:
    """Returns the wrapped advice, with the options to paste highlighted."""
    parts = enumerate(_OPTIONS.split(advice))
    text = tuple((part, "accent" if at % 2 else "") for at, part in parts)
    return indented(text, width, cell("→ ", "accent")) if advice else []


def finding_lines(finding: Finding, width: int) -> list[Cell]:
    """Returns the lines of a finding: its verdict, evidence and advice.

    The advice stays near the verdict, so evidence that does not fit between them comes last.
    """
    sign, tone = SIGNS[finding.severity]
    lines = labelled(cell(sign, tone), cell(finding.message, _tone(finding)), INDENT, width)
    later: list[Cell] = []
    for text in finding.evidence:
        room = max(1, LINES_BEFORE_ADVICE - len(lines)) if text == finding.log_line else None
        told = indented(cell(text), width, most_lines=room)
        (later if later or len(lines) + len(told) > LINES_BEFORE_ADVICE else lines).extend(told)
    return [*lines, *advice_lines(finding.advice, width), *(toned(line, "dim") for line in later)]


def verdict_lines(findings: Iterable[Finding], width: int) -> list[Cell]:
    return [line for finding in findings for line in finding_lines(finding, width)]


def _tone(finding: Finding) -> str:
    return "bold" if finding.severity == "info" else SIGNS[finding.severity][1]


def kinds_asked_for(wanted: Filter) -> list[str]:
    """Returns the kinds and severities that the filter's terms on findings name."""
    return [value for term in wanted.only("finding", "findings").terms for value in term.values]


def findings_column(
    value: Callable[[R], Sequence[Finding]], unread: Callable[[R, Sequence[str]], bool]
) -> Column[R]:
    """Returns the column of findings, which the filter matches by kind or by severity."""
    return Column[R](
        "findings",
        "Findings",
        help="What gpuview concludes, such as hung, starved or gpu-oom",
        value=value,
        type=column_types.FINDINGS,
        aliases=("finding",),
        filter_value=lambda row: tuple(
            word for each in value(row) for word in (each.kind, each.severity)
        ),
        unread=unread,
        draw=lambda row, _: join(map(badge, value(row)), ", ") or UNKNOWN,
        min_width=12,
    )
