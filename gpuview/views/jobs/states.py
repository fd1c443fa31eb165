"""How jobs stand: the tone of a state, whether a row is in trouble, and counts of both."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from gpuview.analysis.arrays import task_states
from gpuview.model.finding import Severity, worst_severity, worst_trouble
from gpuview.model.job import FAILED_STATES, JobRow
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell, join
from gpuview.views.findings import count_badge


def state_tone(state: str) -> str:
    if state in FAILED_STATES:
        return "bad"
    return {"RUNNING": "", "SUSPENDED": "warn"}.get(state, "dim")


def job_trouble(row: JobRow) -> Severity | None:
    if row.members:
        return worst_severity(map(job_trouble, row.members))
    never_starts = row.why_waiting and row.why_waiting.kind == "never"
    if never_starts or row.job.state in FAILED_STATES or "error" in row.job.flags:
        return "bad"
    return worst_trouble(row.findings) if row.findings else None


def states_in_words(rows: Sequence[JobRow]) -> Cell:
    """Trouble comes first, since the end may be cut off."""
    counts = task_states(rows)
    failed = sum(counts.pop(state, 0) for state in FAILED_STATES)
    troubles = Counter(map(worst_trouble, filter(None, map(attrgetter("findings"), rows))))
    badges = (
        count_badge(failed, "failed", "bad"),
        count_badge(troubles["bad"], "sick", "bad"),
        count_badge(troubles["warn"], "idle", "warn"),
    )
    others = (
        cell(f"{count:,} {column_types.STATE.format(state)}", state_tone(state))
        for state, count in counts.most_common()
    )
    return join([*badges, join(others)], " ")
