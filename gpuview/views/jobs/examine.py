"""Puts all that is known of one job together, and has it judged."""

from typing import NamedTuple

from gpuview.analysis.arrays import job_row
from gpuview.analysis.history.waste import with_measured_time
from gpuview.analysis.placement.waiting import free_matching_gpus
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.dependencies import chain_of
from gpuview.analysis.verdicts.evidence import JobEvidence, QueueStanding
from gpuview.analysis.verdicts.gather import gather
from gpuview.analysis.verdicts.judge import judged
from gpuview.model import roles
from gpuview.model.job import Job, JobRow, WaitQuery
from gpuview.views.jobs.remedy import remedy


class Examined(NamedTuple):
    row: JobRow  # with the verdict on that evidence
    evidence: JobEvidence


def wait_query(job: Job) -> WaitQuery:
    return WaitQuery(job.raw_id, job.reason or "", job.user, job.account, job.qos)


def best_record(row: JobRow, state: ClusterState) -> Job:
    """Returns the fullest record of the row's job, or of an array's first task."""
    job = row.members[0].job if row.members else row.job
    return gather(job, state.collected).job if job.has_ended else job


def examined(row: JobRow, state: ClusterState) -> Examined:
    job = row.job
    if job.state == "PENDING":
        evidence = gather(job, state.collected)._replace(standing=_standing(row, state))
    elif job.has_ended:
        evidence = gather(job, state.collected)
    else:  # the join has its current readings
        row = state.jobs.find(job.key) or row
        evidence = state.jobs.evidence_of(row.job, state.collected)
    return examined_by(evidence._replace(read_at=state.now), row, state)


def examined_by(evidence: JobEvidence, row: JobRow, state: ClusterState) -> Examined:
    row = judged(row, evidence)
    if row.counted and not row.measured:
        row = with_measured_time(row, (), state.schedule.inventory, state.settings)
    return Examined(row, evidence)


def _standing(row: JobRow, state: ClusterState) -> QueueStanding:
    """Returns what the verdict on a waiting job rests on."""

    def row_of(job: Job) -> JobRow:
        return (state.jobs.find(job.key) if job.nodes else None) or job_row(job)

    reason = (state.jobs.find(row.job.key) or job_row(row.job)).why_waiting
    answers = state.schedule.of(row.job)
    queue = answers.queue if answers and reason and reason.kind == "dependency" else None
    return QueueStanding(reason, chain_of(row.job, queue, row_of) if queue else ())


def with_prospects(found: Examined, state: ClusterState) -> Examined:
    """Adds what only the page of a waiting job shows, which takes longer to work out."""
    row, evidence = found
    if not evidence.standing:
        return found
    change = remedy(row, state)
    standing = evidence.standing._replace(
        positions=tuple(state.waiting.places(row.job)),
        matching_free_gpus=free_matching_gpus(state.nodes.rows, row.job),
        facts=state.snapshots.first(roles.WAIT_FACTS, wait_query(row.job), row.job).data,
        remedy=change and change.text,
    )
    return Examined(row, evidence._replace(standing=standing))
