"""Why a run ended badly, and whether its node is to blame."""

from collections.abc import Iterator, Sequence

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.logs import without_survived_errors
from gpuview.analysis.verdicts.rule import Rule, Undecided, has_ended
from gpuview.analysis.verdicts.rules import hang, idle, stuck
from gpuview.analysis.verdicts.rules.ending import (
    KINDS_FROM_LOGS,
    cause_finding,
    failure_in_logs,
    failure_of,
)
from gpuview.analysis.verdicts.rules.learning import findings_in_curves
from gpuview.analysis.verdicts.rules.next_time import with_time_needed
from gpuview.analysis.verdicts.rules.node_blame import (
    OWN_FAULTS,
    VAGUE,
    may_be_a_nodes_fault,
    with_node_blame,
)
from gpuview.logs.causes import CAUSES, EXCEPTION, HARDWARE, OOM_KILL, TIME_LIMIT, UNEXPLAINED
from gpuview.model.curves import Curve
from gpuview.model.finding import Finding
from gpuview.model.job_size import JobSize
from gpuview.model.log_scan import LogScan

_KINDS = tuple(dict.fromkeys(each.kind for each in (*CAUSES, EXCEPTION, UNEXPLAINED) if each.kind))
# These endings may be a late result of an error that the script survived.
_MAY_FOLLOW_AN_ERROR = (UNEXPLAINED.kind, TIME_LIMIT.kind, "missing-file")
_WITHOUT_A_LOG = "Its log is empty. With 'set -x' in its script, it shows which command fails."


def is_cause(finding: Finding) -> bool:
    return finding.kind in _KINDS


def file_findings(logs: Sequence[LogScan], curves: Sequence[Curve] = ()) -> tuple[Finding, ...]:
    """Returns what a log shows by itself, for a file that is no job's."""
    failure = failure_in_logs(logs)
    return (*([cause_finding(failure)] if failure else []), *findings_in_curves(curves))


def _cause_and_suspicion(evidence: JobEvidence) -> list[Finding]:
    if not (failure := failure_of(evidence.job, evidence.readable_logs)):
        return []
    finding = cause_finding(failure, evidence.job)
    if failure.cause is TIME_LIMIT:
        finding = _with_advice_on_time(finding, evidence)
    elif failure.cause is OOM_KILL and evidence.job.mem_bytes:  # how much it needs is not known
        finding = finding._replace(next_size=JobSize(mem_bytes=2 * evidence.job.mem_bytes))
    elif failure.cause is UNEXPLAINED and _has_written_nothing(evidence):
        finding = finding._replace(advice=_WITHOUT_A_LOG)
    if failure.is_guess or failure.cause.kind in _MAY_FOLLOW_AN_ERROR:
        finding = _with_survived_error(finding, evidence)
    return with_node_blame(finding, evidence)


def _with_survived_error(finding: Finding, evidence: JobEvidence) -> Finding:
    logs = without_survived_errors(evidence.job, evidence.readable_logs)
    said = [f"it went on after an earlier error: {x.survived.line}" for x in logs if x.survived]
    return finding._replace(evidence=(*finding.evidence, *said[:1]))


def _has_written_nothing(evidence: JobEvidence) -> bool:
    return bool(evidence.logs) and not any(x.size_bytes or x.error for x in evidence.logs or ())


def _with_advice_on_time(finding: Finding, evidence: JobEvidence) -> Finding:
    """Advises more time only for a run that did not stand still at its end."""
    if not evidence.job.end:
        return finding
    rules = stuck.STUCK, hang.HANG, idle.IDLE_IN_RUN
    outcomes = (outcome for rule in rules for outcome in rule.check(evidence))
    if any(isinstance(each, Finding) and each.kind in ("hung", "idle") for each in outcomes):
        return finding._replace(advice="")
    return with_time_needed(finding, evidence.job, evidence.readable_logs)


def _cause(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    yield from _cause_and_suspicion(evidence)[:1]
    if evidence.job.start is not None:
        if not evidence.has("logs"):
            yield Undecided(KINDS_FROM_LOGS)
        if not evidence.has("steps"):
            yield Undecided((OOM_KILL.kind,))


def _suspect_node(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    found = _cause_and_suspicion(evidence)
    yield from found[1:]
    if found and may_be_a_nodes_fault(evidence.job) and found[0].kind not in OWN_FAULTS:
        if not evidence.has("nodes"):
            yield Undecided(("suspect-node",))
        if found[0].kind in VAGUE and not evidence.has("gpus"):  # an Xid would explain it
            yield Undecided((HARDWARE.kind,))


CAUSE = Rule(_KINDS, has_ended, _cause, uses=("logs", "steps"))
SUSPECT_NODE = Rule(
    ("suspect-node", HARDWARE.kind),
    has_ended,
    _suspect_node,
    uses=("logs", "steps", "nodes", "gpus"),
)
