"""All findings on a run that has ended, and on a log that is no job's."""

from collections.abc import Hashable, Mapping, Sequence

from gpuview.analysis.verdicts.evidence import Logs
from gpuview.analysis.verdicts.logs import own_logs
from gpuview.analysis.verdicts.rules.ending import cause_finding, verdict_of, verdict_of_logs
from gpuview.analysis.verdicts.rules.hang import hung
from gpuview.analysis.verdicts.rules.log_health import nan_loss
from gpuview.analysis.verdicts.rules.next_time import oversized, with_time_needed
from gpuview.analysis.verdicts.rules.node_blame import NodeRecords, with_node_blame
from gpuview.logs.causes import CAUSES, EXCEPTION, NAN_LOSS, TIME_LIMIT
from gpuview.model.finding import Finding
from gpuview.model.history import Step
from gpuview.model.job import Job, JobRow
from gpuview.model.log_scan import LogScan

NO_RECORDS = NodeRecords()
KINDS_FROM_LOGS = frozenset(cause.kind for cause in (*CAUSES, EXCEPTION) if cause.part != "stop")


def ended_findings(
    run: Job,
    logs: Sequence[LogScan] = (),
    steps: Sequence[Step] = (),
    records: NodeRecords = NO_RECORDS,
) -> tuple[Finding, ...]:
    """The first one is its cause, if it has one."""
    if not (verdict := verdict_of(run, logs, steps)):
        saving = oversized(run) if run.state == "COMPLETED" else None
        return (saving,) if saving else ()
    finding = cause_finding(verdict, run, steps)
    hang = _hang_before_it_was_stopped(run, records) if verdict.cause.part == "stop" else None
    if verdict.cause is TIME_LIMIT:
        finding = finding._replace(advice="") if hang else with_time_needed(finding, run, logs)
    diverged = None if verdict.cause is NAN_LOSS else nan_loss(logs)
    return *with_node_blame(finding, run, records), *filter(None, (hang, diverged))


def _hang_before_it_was_stopped(run: Job, records: NodeRecords) -> Finding | None:
    hang = hung(run, [gpu for _, gpu in records.gpus], (), run.start or 0)
    if not hang or hang.severity != "bad":
        return None
    advice = "More time would not have helped. One rank may have died or fallen behind."
    return hang._replace(message="It looked hung at its end.", advice=advice)


def file_findings(logs: Sequence[LogScan]) -> tuple[Finding, ...]:
    verdict = verdict_of_logs(logs)
    return (cause_finding(verdict),) if verdict else ()


def with_findings(
    rows: Sequence[JobRow], logs: Logs, running: Mapping[Hashable, tuple[Finding, ...]]
) -> Sequence[JobRow]:
    """For the runs whose logs have been read, and for those that are in trouble now."""

    def judged(row: JobRow) -> JobRow:
        key = row.job.run_key
        if not row.job.has_ended:
            return row._replace(findings=running.get(key, ()))
        own = own_logs(row.job, logs.get(key, ()))
        return row._replace(findings=ended_findings(row.job, own), logs=own)

    known = {*logs, *running}
    return [judged(row) if row.job.run_key in known else row for row in rows] if known else rows


def findings_of(row: JobRow) -> tuple[Finding, ...]:
    """With those that follow from the scheduler's record alone, which a row does not keep."""
    if row.findings:
        return row.findings
    if row.why_waiting:
        return (row.why_waiting,)
    return ended_findings(row.job) if row.job.has_ended and not (row.members or row.logs) else ()


def cause_of_run(row: JobRow) -> Finding | None:
    """The finding that explains its failure."""
    first = next(iter(findings_of(row)), None) if row.job.has_ended else None
    return None if not first or first.kind in ("failed", "oversized") else first
