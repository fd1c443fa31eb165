"""Reads what it takes to fit a job's advice to its script and to what the site allows."""

import math

from gpuview.analysis.placement.submit_options import routes
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.advice import Allowance, advised, depends_on_script
from gpuview.model import roles
from gpuview.model.job import Job, JobRow, JobScript, ScriptQuery
from gpuview.model.limits import Limits
from gpuview.model.partition import Submission
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import Request


def _script_query(job: Job, state: ClusterState) -> ScriptQuery:
    return ScriptQuery(job.raw_id, job.workdir, job.user == state.me)


def script_request(job: Job, state: ClusterState) -> Request:
    return roles.JOB_SCRIPT.about(job, _script_query(job, state))


def script_of(job: Job, state: ClusterState) -> Snapshot[JobScript]:
    return state.snapshots.first(roles.JOB_SCRIPT, _script_query(job, state), job)


def advice_requests(row: JobRow, state: ClusterState) -> list[Request]:
    job = row.job
    requests = [script_request(job, state)] if any(map(depends_on_script, row.findings)) else []
    sizes = (each.next_size for each in row.findings if each.next_size)
    if any((size.time_s or 0) > (job.limit_s or math.inf) for size in sizes):
        requests += (
            role.about(job)._replace(once=True) for role in (roles.PARTITIONS, roles.LIMITS)
        )
    return requests


def with_fitting_advice(row: JobRow, state: ClusterState) -> JobRow:
    if not any(map(depends_on_script, row.findings)):
        return row
    job, script = row.job, script_of(row.job, state).data
    submitted, allowance = script.options if script else None, _allowance(job, state)
    findings = (advised(each, job, submitted, allowance) for each in row.findings)
    return row._replace(findings=tuple(findings))


def _allowance(job: Job, state: ClusterState) -> Allowance:
    nodes = list(filter(None, (state.schedule.node_named(name, job.cluster) for name in job.nodes)))
    partitions = state.snapshots.first(roles.PARTITIONS, about=job).data or {}
    limits = state.snapshots.first(roles.LIMITS, about=job).data if job.user == state.me else None
    partition = partitions.get(job.partition or "")
    named = Submission(account=job.account, qos=job.qos)
    ways = routes(partition, limits or Limits(), len(job.nodes), named) if partition else []
    return Allowance(
        min((node.mem_total_bytes or math.inf for node in nodes), default=math.inf),
        min((node.cpus_total or math.inf for node in nodes), default=math.inf),
        max((route.longest_s for route in ways), default=math.inf),
    )
