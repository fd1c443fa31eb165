"""Asks the sources for the parts of jobs' evidence."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import get_args

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.advice import depends_on_script
from gpuview.analysis.verdicts.evidence import Part
from gpuview.analysis.verdicts.gather import curve_query, other_log_patterns
from gpuview.analysis.verdicts.logs import scan_query
from gpuview.analysis.verdicts.rules.node_blame import node_past_query
from gpuview.model import roles
from gpuview.model.curves import Detail
from gpuview.model.gpu import XIDS_KEPT_S
from gpuview.model.history import RunReadingsQuery
from gpuview.model.history_query import ACCOUNTING_LAG_S
from gpuview.model.hostlist import node_key
from gpuview.model.job import (
    COMPLETING,
    FAILED_STATES,
    LEFT_THE_QUEUE,
    Job,
    JobRow,
    JobScript,
    ScriptQuery,
)
from gpuview.model.process import ProcessQuery
from gpuview.model.recording import LiveUsageQuery, SeriesQuery, can_read_recordings
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import Request
from gpuview.schedulers.dialects import DIALECTS
from gpuview.views.jobs.examine import best_record, examined, wait_query
from gpuview.views.jobs.follow import run_query
from gpuview.views.needs import LOCAL_GPUS, READINGS, gpu_processes, my_recordings

ALL_PARTS: frozenset[Part] = frozenset(get_args(Part))
# For one question about many jobs. The others' kinds are then `not_checked`.
MOST_LOGS = 500
MOST_WHOLE_RUNS = 25
MOST_ASKED_FOR_USAGE = 8


def may_read_log(job: Job, state: ClusterState) -> bool:
    has_run = job.start is not None and job.state != "PENDING"
    return has_run and (job.user in (state.me, state.for_user) or state.settings.read_logs)


def requests_for_many(
    jobs: Sequence[Job],
    state: ClusterState,
    parts: Collection[Part] = ALL_PARTS,
    most_logs: int | None = MOST_LOGS,
    wholes: int = MOST_WHOLE_RUNS,
) -> list[Request]:
    """Returns the requests for these parts of the jobs' evidence, within the bounds above."""
    requests = []
    if "curves" in parts:
        requests += curve_requests(jobs, state, "row")
    if "logs" in parts or "curves" in parts:
        requests.append(roles.LOG_PLACES.request(state.my_logs.paths_from_queue))
        requests += _log_requests(jobs, state, most_logs)
    if "nodes" in parts:
        requests += _node_requests(jobs, state)
    if "gpus" in parts:
        requests += _reading_requests(jobs, state, wholes)
    if "host" in parts:
        # sstat answers only a job's owner, and root.
        running = [x for x in jobs if x.state == "RUNNING" and state.me in (x.user, "root")]
        requests += my_recordings(state) if running else ()
        for job in running[:MOST_ASKED_FOR_USAGE]:
            requests.append(roles.LIVE_USAGE.about(job, LiveUsageQuery(job.raw_id, job.gpus or 0)))
    return requests


def _log_requests(jobs: Sequence[Job], state: ClusterState, most: int | None) -> list[Request]:
    """The logs of failed runs come first."""
    readable = [job for job in jobs if may_read_log(job, state) and job.state != LEFT_THE_QUEUE]
    readable.sort(key=lambda job: (job.state not in FAILED_STATES, job.has_ended))
    collected = state.collected
    queries = frozenset(
        scan_query(job, collected.log_places, other_log_patterns(job, collected))
        for job in readable[:most]
    )
    return [roles.LOG_SCANS.request(queries)] if queries else []


def curve_requests(jobs: Sequence[Job], state: ClusterState, detail: Detail) -> list[Request]:
    readable = (job for job in jobs if may_read_log(job, state))
    queries = frozenset(
        filter(None, (curve_query(job, state.collected, detail) for job in readable))
    )
    return [roles.CURVES.request(queries)] if queries else []


def _node_requests(jobs: Sequence[Job], state: ClusterState) -> Iterator[Request]:
    where = attrgetter("scheduler", "cluster")
    for _, group in groupby(sorted(jobs, key=lambda job: str(where(job))), where):
        together = list(group)
        yield roles.NODES.about(together[0])._replace(once=together[0].has_ended)
        if query := node_past_query(together):
            yield roles.NODE_PAST.about(together[0], query)
            if query.end > state.now - XIDS_KEPT_S:
                yield READINGS._replace(once=True)


def _reading_requests(jobs: Sequence[Job], state: ClusterState, wholes: int) -> Iterator[Request]:
    """Asks for the current readings, and for the whole runs of the jobs that need them most."""
    have_run = [job for job in jobs if job.nodes and job.start]
    if any(not job.has_ended and job.gpu_amount != 0 for job in have_run):
        yield from (READINGS, LOCAL_GPUS)
        yield from [gpu_processes(state)] if state.local.reading else ()
    if any(not job.has_ended for job in have_run):
        yield from my_recordings(state)
    # A job with no GPUs has no readings, but its recording may have stacks.
    wanted = [job for job in have_run if job.gpu_amount != 0 or job.state != "COMPLETED"]
    wanted.sort(key=lambda job: (job.has_ended, job.state == "COMPLETED", -(job.elapsed_s or 0)))
    for job in wanted[:wholes]:
        yield from recording_requests(job, state)
        yield from [_whole_run_request(job, state)] if job.gpu_amount != 0 else ()


def recording_requests(job: Job, state: ClusterState) -> list[Request]:
    is_recordable = can_read_recordings(state.me, job.user) and job.nodes
    query = SeriesQuery(job.raw_id, user=job.user)
    request = roles.RECORDED_SERIES.request(query, once=job.state != "RUNNING")
    return [request] if is_recordable else []


def _whole_run_request(job: Job, state: ClusterState) -> Request:
    known = filter(None, (state.schedule.node_named(name, job.cluster) for name in job.nodes))
    names = frozenset(map(node_key, (*job.nodes, *(node.hostname for node in known))))
    query = RunReadingsQuery(job.raw_id, job.start, job.end if job.has_ended else None, names)
    return roles.RUN_READINGS.request(query, once=job.has_ended)


def accounting_requests(job: Job) -> list[Request]:
    """Returns the request for a run's ending, or for its steps and the job's other runs."""
    if job.state in (COMPLETING, LEFT_THE_QUEUE):
        return [roles.RUN_ENDING.about(job, run_query(job))]
    is_accounted = (job.has_ended and job.start is not None) or job.restarts
    return [roles.RUN_STEPS.about(job, run_query(job))] if is_accounted else []


def requests_for_one(row: JobRow, state: ClusterState) -> list[Request]:
    """Returns the further requests for a job's page, which take commands for this job alone."""
    job = row.job
    requests = accounting_requests(job)
    if job.state == "PENDING":  # its place in the queue takes everybody's jobs
        return [*requests, roles.WAIT_FACTS.about(job, wait_query(job)), roles.QUEUE.about(job)]
    requests += recording_requests(job, state)
    requests += curve_requests([best_record(row, state)], state, "page")
    requests += _advice_requests(examined(row, state).row, state)
    if not job.has_ended and any(
        job.key == its.key for gpu in state.local.gpus for its in gpu.jobs
    ):
        requests.append(roles.PROCESSES.request(ProcessQuery(state.gpu_pids, everything=True)))
    return requests


def _advice_requests(row: JobRow, state: ClusterState) -> Iterator[Request]:
    """Asks for the job's script, which may name other logs, and for what its advice must fit."""
    job = row.job
    if may_read_log(job, state) or any(map(depends_on_script, row.findings)):
        yield script_request(job, state)
    sizes = (each.next_size for each in row.findings if each.next_size)
    needs_longer = any((size.time_s or 0) > (job.limit_s or math.inf) for size in sizes)
    if needs_longer and DIALECTS[job.scheduler].can_plan:
        yield from (
            role.about(job)._replace(once=True) for role in (roles.PARTITIONS, roles.LIMITS)
        )


def _script_query(job: Job, state: ClusterState) -> ScriptQuery:
    is_new = state.now - (job.submit or 0) < ACCOUNTING_LAG_S
    return ScriptQuery(job.raw_id, job.workdir, job.user == state.me, is_new)


def script_request(job: Job, state: ClusterState) -> Request:
    return roles.JOB_SCRIPT.about(job, _script_query(job, state))


def script_of(job: Job, state: ClusterState) -> Snapshot[JobScript]:
    return state.snapshots.first(roles.JOB_SCRIPT, _script_query(job, state), job)
