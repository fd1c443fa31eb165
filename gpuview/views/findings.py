"""How a finding is drawn."""

from collections.abc import Iterable

from gpuview.model.finding import Finding, Severity
from gpuview.text.cells import Cell, Segment, cell, wrap

SIGNS: dict[Severity, Segment] = {
    "bad": ("✖", "bad bold"),
    "warn": ("!", "warn bold"),
    "info": ("·", "dim"),
}
_WASTE = ("idle", "unused-gpus")


def badge(finding: Finding, text: str | None = None) -> Cell:
    """Faults and waste are filled with their colour. A lesser warning is only written in it."""
    if finding.severity == "info":
        return cell(text or finding.brief, "dim")
    is_loud = finding.severity == "bad" or finding.kind in _WASTE
    return cell(text or finding.brief, f"{finding.severity}-badge" if is_loud else "warn")


def count_badge(count: int, word: str, severity: Severity) -> Cell:
    return cell(f" {count:,} {word} ", f"{severity}-badge") if count else ()


def verdict(finding: Finding) -> Cell:
    sign, tone = SIGNS[finding.severity]
    return cell(f"{sign} {finding.message}", tone)


def verdict_lines(findings: Iterable[Finding], width: int) -> list[Cell]:
    return [line for finding in findings for line in wrap(verdict(finding), width)]
