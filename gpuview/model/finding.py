"""The one record for a conclusion: on a row, on a page or in a notification."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuview.model.job_size import JobSize

Severity = Literal["info", "warn", "bad"]
SEVERITIES = ("bad", "warn", "info")


class Finding(NamedTuple):
    kind: str  # such as idle, hardware, limit or gpu-oom
    severity: Severity
    brief: str  # a few words, for a table cell
    message: str
    advice: str = ""
    evidence: tuple[str, ...] = ()
    node: str | None = None
    gpu: str | None = None  # the GPU's label on that node
    log_line: str | None = None  # the line of the log that shows the finding
    next_size: JobSize | None = None  # what the job should ask for next time
    place: str | None = None  # in the user's own code, as file:line
    rank: int | None = None  # that is to blame


def worst_severity(severities: Iterable[Severity | None]) -> Severity | None:
    """Returns 'bad' or 'warn', whichever is the worst present, or None if neither is."""
    found = set(severities)
    return "bad" if "bad" in found else "warn" if "warn" in found else None


def is_surely_hung(findings: Iterable[Finding]) -> bool:
    return any((each.kind, each.severity) == ("hung", "bad") for each in findings)


def worst_trouble(findings: Iterable[Finding]) -> Severity | None:
    return worst_severity(finding.severity for finding in findings)


def most_serious_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: SEVERITIES.index(each.severity)))
