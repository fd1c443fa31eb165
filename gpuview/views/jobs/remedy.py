"""What would start a job of mine that waits."""

from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.actions import Update
from gpuview.model.job import Job, JobRow, Options
from gpuview.model.plan import PlanQuery, WaitingJob
from gpuview.model.source import Request
from gpuview.schedulers.dialects import DIALECTS
from gpuview.schedulers.slurm.options import options_of_job

RULES = roles.NODES, roles.PARTITIONS, roles.LIMITS, roles.RESERVATIONS, roles.NODE_DETAILS


class Remedy(NamedTuple):
    text: str
    update: Update | None  # None where it takes a new job


def query_for(job: Job, options: Options = (), submitted: Options | None = None) -> PlanQuery:
    waiting = WaitingJob(job.key, job.priority) if job.state == "PENDING" else None
    return PlanQuery(options, None, options_of_job(job, submitted), waiting)


def _may_be_helped(row: JobRow, state: ClusterState) -> bool:
    """Returns whether this is a pending job of mine that a changed request might start.

    A job that waits for a release, a time, a licence or another job cannot be helped so.
    """
    job, dialect = row.job, DIALECTS[row.job.scheduler]
    is_mine = job.user == state.for_user
    if job.state != "PENDING" or not is_mine or not dialect.can_plan or job.gpu_fraction:
        return False
    is_blocked = dialect.is_held(job) or job.dependency or job.reason in ("BeginTime", "Licenses")
    is_plain = job.gpus is not None and len(job.gpus_by_type) <= 1 and "+" not in job.id
    return is_plain and not is_blocked and bool(job.unthrottled_tasks)


def remedy_requests(row: JobRow, state: ClusterState) -> list[Request]:
    if not _may_be_helped(row, state):
        return []
    return [
        roles.PLAN_REQUEST.request(query_for(row.job)),
        *(role.about(row.job) for role in RULES),
    ]


def remedy(row: JobRow, state: ClusterState) -> Remedy | None:
    """Returns the best change that would start the pending job now, if it needs one.

    A change that can be made to the job itself comes before one that takes a new job.
    """
    job = row.job
    ways = (state.plans.get(query_for(job)) if _may_be_helped(row, state) else None) or ()
    own = (job.partition or "").split(",")
    if any(way.starts_now and way.partition in own for way in ways):
        return None
    found: list[tuple[bool, float, bool, Remedy]] = []
    for way in ways:
        other = None if way.partition in own else way.partition
        provisos = (f" in {other}" if other else "") + "".join(f", but {x}" for x in way.doubts[:1])
        if way.starts_now and way.submission.reservation == job.reservation:
            found.append(
                (False, -1, True, Remedy(f"it starts now{provisos}", Update(partition=other)))
            )
        for change in (
            each for each in way.changes if each.start.submission.reservation == job.reservation
        ):
            update = {
                "time": Update(partition=other, time_s=change.resources.time_s),
                "memory": Update(partition=other, mem_bytes=change.resources.mem_bytes),
            }.get(change.field)
            found.append(
                (not update, -change.kept, bool(other), Remedy(change.text + provisos, update))
            )
    return min(found, key=lambda each: each[:3])[-1] if found else None
