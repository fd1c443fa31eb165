"""Turns a job's evidence into its verdict. Every command, view and notification comes here."""

from collections.abc import Collection
from typing import NamedTuple

from gpuview.analysis.verdicts.advice import advised
from gpuview.analysis.verdicts.evidence import JobEvidence, Part
from gpuview.analysis.verdicts.rule import Rule
from gpuview.analysis.verdicts.rules import (
    causes,
    gpu_use,
    hang,
    host_use,
    idle,
    learning,
    log_health,
    next_time,
    stuck,
    waiting,
)
from gpuview.model.finding import SEVERITIES, Finding, most_serious_first
from gpuview.model.job import JobRow

# A rule comes before those whose kinds it suppresses. Equally serious findings keep this order.
RULES: tuple[Rule, ...] = (
    waiting.REASON,
    causes.CAUSE,
    causes.SUSPECT_NODE,
    gpu_use.FAULTY_GPU,
    stuck.STUCK,
    hang.HANG,
    log_health.DEAD_PROCESS,
    log_health.NAN,
    learning.LEARNING,
    idle.IDLE_NOW,
    idle.IDLE_IN_RUN,
    idle.GPUS_HAVE_STOPPED,
    log_health.SILENCE,
    log_health.TIME_RUNS_OUT,
    learning.SLOWED,
    host_use.MEMORY_PRESSURE,
    gpu_use.STRAGGLER,
    gpu_use.LOW_USE,
    next_time.OVERSIZED,
)


class Verdict(NamedTuple):
    findings: tuple[Finding, ...] = ()  # an ended run's cause first, and then the most serious
    not_checked: tuple[str, ...] = ()  # the kinds that it may have too, for all that is known


def judge(evidence: JobEvidence) -> Verdict:
    job = evidence.job
    findings: list[Finding] = []
    unchecked: set[str] = set()
    suppressed: set[str] = set()
    for rule in RULES:
        if not rule.applies_to(job):
            continue
        if not all(map(evidence.has, rule.needs)):
            unchecked.update(rule.kinds)
            continue
        for outcome in list(rule.check(evidence)):
            if not isinstance(outcome, Finding):
                unchecked.update(outcome.kinds)
            elif outcome.kind not in suppressed:
                findings.append(advised(stuck.located(outcome, evidence), evidence))
                suppressed.update(rule.suppresses)
    unchecked -= suppressed | {finding.kind for finding in findings}
    cause = findings[:1] if job.has_ended and findings and causes.is_cause(findings[0]) else []
    in_order = (*cause, *most_serious_first(findings[len(cause) :]))
    return Verdict(in_order, tuple(sorted(unchecked)))


def judged(row: JobRow, evidence: JobEvidence) -> JobRow:
    """Returns the row with the evidence's record, logs and verdict."""
    findings, not_checked = judge(evidence)
    row = row._replace(job=evidence.job, logs=evidence.logs or (), not_checked=not_checked)
    row = row._replace(
        curves=evidence.curves or (), printed=evidence.printed, overrides=evidence.overrides
    )
    if evidence.job.state == "PENDING":
        return row._replace(why_waiting=findings[0])
    return row._replace(findings=findings)


def verdict_of(row: JobRow) -> Verdict:
    """Returns the row's verdict. Most rows of a long list are judged only here, by their record."""
    if row.why_waiting:
        return Verdict((row.why_waiting,))
    if row.not_checked is not None or row.members:
        return Verdict(row.findings, row.not_checked or ())
    return judge(JobEvidence(row.job))


def findings_of(row: JobRow) -> tuple[Finding, ...]:
    return verdict_of(row).findings


def cause_of_run(row: JobRow) -> Finding | None:
    """Returns the finding that explains why an ended run failed, if one does."""
    first = next(iter(findings_of(row)), None) if row.job.has_ended else None
    return first if first and causes.is_cause(first) and first.kind != "failed" else None


def parts_for(wanted: Collection[str]) -> frozenset[Part]:
    """Returns the evidence that it takes to tell which jobs have these kinds or severities."""
    names = {name.lower() for name in wanted}
    wants_any = not names.isdisjoint(SEVERITIES) or any("*" in name for name in names)
    rules = (rule for rule in RULES if wants_any or not names.isdisjoint(rule.kinds))
    return frozenset(part for rule in rules for part in (*rule.needs, *rule.uses))
