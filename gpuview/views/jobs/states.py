"""How jobs stand: the tone of a state, whether a row is in trouble, and counts of both."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from gpuview.analysis.arrays import task_states
from gpuview.model.finding import Severity, worst_severity, worst_trouble
from gpuview.model.job import FAILED_STATES, JobRow
from gpuview.model.text import plural
from gpuview.tables import column_types
from gpuview.text.cells import Cell, cell, join
from gpuview.views.findings import count_badge

_WORDS = {
    "diverged": "diverged",
    "hung": "hung",
    "idle": "idle",
    "unused-gpus": "idle",
    "starved": "starved",
}


def state_tone(state: str) -> str:
    if state in FAILED_STATES:
        return "bad"
    return {"RUNNING": "", "SUSPENDED": "warn"}.get(state, "dim")


def job_trouble(row: JobRow) -> Severity | None:
    if row.members:
        return worst_severity(map(job_trouble, row.members))
    if row.job.state in FAILED_STATES or "error" in row.job.flags:
        return "bad"
    if row.why_waiting and row.why_waiting.severity != "info":
        return row.why_waiting.severity
    return worst_trouble(row.findings) if row.findings else None


def states_in_words(rows: Sequence[JobRow]) -> Cell:
    """Returns the counts of jobs by state. Trouble comes first, since the end may be cut off."""
    counts = task_states(rows)
    failed = sum(counts.pop(state, 0) for state in FAILED_STATES)
    firsts = (
        row.findings[0] for row in filter(attrgetter("findings"), rows) if not row.job.has_ended
    )
    troubles = Counter(
        (
            each.severity,
            _WORDS.get(each.kind, "in trouble" if each.severity == "bad" else "to check"),
        )
        for each in firsts
        if each.severity != "info"
    )
    badges = (
        count_badge(failed, "failed", "bad"),
        *(
            count_badge(count, word, severity)
            for (severity, word), count in sorted(troubles.items())
        ),
    )
    others = (
        cell(f"{count:,} {column_types.STATE.format(state)}", state_tone(state))
        for state, count in counts.most_common()
    )
    return join([*badges, join(others)], " ")


def array_in_words(tasks: Sequence[JobRow]) -> Cell:
    count = sum(task.job.tasks for task in tasks)
    return cell(f"Array of {plural(count, 'task')}: ") + states_in_words(tasks)
