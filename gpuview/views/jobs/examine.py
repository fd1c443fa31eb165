"""Asks for all that can be known of some jobs, and puts it together."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from gpuview.analysis.arrays import job_row
from gpuview.analysis.gpus.recorded import ORIGIN, with_recorded_usage
from gpuview.analysis.log_paths import with_remembered_logs
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import ended_findings
from gpuview.analysis.verdicts.logs import own_logs, scan_query
from gpuview.analysis.verdicts.rules.node_blame import NodeRecords, node_past_query
from gpuview.analysis.verdicts.rules.waiting import with_holder
from gpuview.model import roles
from gpuview.model.gpu import XIDS_KEPT_S
from gpuview.model.history import RunFacts, Step, UtilisationQuery
from gpuview.model.hostlist import node_key
from gpuview.model.job import FAILED_STATES, LEFT_THE_QUEUE, UNKNOWN_NAME, Job, JobRow, WaitQuery
from gpuview.model.process import ProcessQuery
from gpuview.model.source import Request
from gpuview.schedulers.dialects import why_waiting
from gpuview.views.jobs.advice import advice_requests, with_fitting_advice
from gpuview.views.jobs.follow import run_query
from gpuview.views.jobs.use import recordings_of, use_requests
from gpuview.views.needs import LOCAL_GPUS, READINGS, gpu_processes, my_recordings

MOST_LOGS = 500  # of runs, for one question


class Examined(NamedTuple):
    row: JobRow
    steps: Sequence[Step] = ()


def may_read_log(job: Job, state: ClusterState) -> bool:
    has_run = job.start is not None and job.state != "PENDING"
    return has_run and (job.user == state.me or state.settings.read_logs)


def wait_query(job: Job) -> WaitQuery:
    return WaitQuery(job.raw_id, job.reason or "", job.user, job.account, job.qos)


def log_request(
    jobs: Sequence[Job], state: ClusterState, most: int | None = MOST_LOGS
) -> list[Request]:
    """Those of failed runs come first."""
    readable = [job for job in jobs if may_read_log(job, state) and job.state != LEFT_THE_QUEUE]
    readable.sort(key=lambda job: (job.state not in FAILED_STATES, job.has_ended))
    queries = frozenset(scan_query(job, state.my_logs.places) for job in readable[:most])
    return [roles.LOG_SCANS.request(queries)] if queries else []


def common_requests(
    jobs: Sequence[Job], state: ClusterState, most_logs: int | None = MOST_LOGS
) -> list[Request]:
    """What it takes to judge any number of jobs, in a few commands."""
    requests = [
        roles.LOG_PLACES.request(state.my_logs.paths_from_queue),
        *log_request(jobs, state, most_logs),
    ]
    where = attrgetter("scheduler", "cluster")
    for _, group in groupby(sorted(jobs, key=lambda job: str(where(job))), where):
        together = list(group)
        requests.append(roles.NODES.about(together[0])._replace(once=together[0].has_ended))
        if query := node_past_query(together):
            requests.append(roles.NODE_PAST.about(together[0], query))
            requests += (
                [READINGS._replace(once=True)] if query.end > state.now - XIDS_KEPT_S else []
            )
    if any(job.nodes and job.gpu_amount != 0 and not job.has_ended for job in jobs):
        requests += [READINGS, LOCAL_GPUS, *my_recordings(state)]
        requests += [gpu_processes(state)] if state.local.reading else []
    return requests


def accounting_requests(run: Job, state: ClusterState) -> Iterator[Request]:
    if run.state == LEFT_THE_QUEUE:
        yield roles.RUN_ENDING.about(run, run_query(run))
    elif run.has_ended and run.start is not None:
        yield roles.RUN_STEPS.about(run, run_query(run))
        if run.gpus and run.usage.gpu_util_pct is None:
            yield roles.RUN_UTILISATION.request(_utilisation_query(run, state))


def own_requests(row: JobRow, state: ClusterState) -> list[Request]:
    """Returns the requests that take commands for this job alone."""
    job = row.job
    if job.state == "PENDING":  # its place in the queue takes everybody's jobs
        return [roles.WAIT_FACTS.about(job, wait_query(job)), roles.QUEUE.about(job)]
    requests = [*accounting_requests(job, state), *use_requests(job, state)]
    requests += advice_requests(examined(row, state).row, state)
    if not job.has_ended and any(job in gpu.jobs for gpu in state.local.gpus):
        requests.append(roles.PROCESSES.request(ProcessQuery(state.gpu_pids, everything=True)))
    return requests


def best_record(row: JobRow, state: ClusterState) -> Job:
    """Once a run's page has been opened, more may be known of it. An array gives its first task."""
    job = row.members[0].job if row.members else row.job
    return _with_steps(job, state).run if job.has_ended else job


def examined(row: JobRow, state: ClusterState) -> Examined:
    """The join has judged the running jobs already."""
    job = row.job
    if job.state == "PENDING":
        return Examined(_with_holder(row, state))
    if not job.has_ended:
        return Examined(with_fitting_advice(state.jobs.find(job.key) or row, state))
    run, steps = _with_steps(job, state)
    logs = own_logs(run, state.evidence.logs_of(run))
    findings = ended_findings(run, logs, steps, _node_records(run, state))
    judged = row._replace(job=run, findings=findings, logs=logs)
    return Examined(with_fitting_advice(judged, state), steps)


def _with_holder(row: JobRow, state: ClusterState) -> JobRow:
    def row_of(job: Job) -> JobRow:
        return (state.jobs.find(job.key) if job.nodes else None) or job_row(job)

    reason, answers = row.why_waiting or why_waiting(row.job), state.schedule.of(row.job)
    if answers and answers.queue:
        reason = with_holder(reason, row.job, answers.queue, row_of)
    return row._replace(why_waiting=reason)


def _utilisation_query(run: Job, state: ClusterState) -> UtilisationQuery:
    known = filter(None, (state.schedule.node_named(name, run.cluster) for name in run.nodes))
    names = map(node_key, (*run.nodes, *(node.hostname for node in known)))
    return UtilisationQuery(run.raw_id, run.start, run.end, frozenset(names))


def _with_steps(run: Job, state: ClusterState) -> RunFacts:
    best, steps = run, tuple[Step, ...]()
    accounted = state.snapshots.first(roles.RUN_STEPS, run_query(run), run).data
    # Accounting may hear of a job's end later than the queue does, and later still of its name,
    # its array and its limits.
    is_incomplete = accounted and accounted.run.name == UNKNOWN_NAME and run.name != UNKNOWN_NAME
    if accounted and accounted.run.end is not None and not is_incomplete:
        best = accounted.run._replace(
            gpus=run.gpus,
            gpus_by_type=run.gpus_by_type,
            gpu_fraction=run.gpu_fraction,
            gpu_indices=run.gpu_indices,
            workdir=accounted.run.workdir or run.workdir,
        )
        if run.stdout is not None:
            best = best._replace(stdout=run.stdout, stderr=run.stderr)
        steps = accounted.steps
    best = with_recorded_usage(best, recordings_of(run, state))
    if best.usage.gpu_util_pct is None and run.usage.gpu_origin == ORIGIN:
        best = best._replace(usage=run.usage)  # from the list, until the recording has been read
    if best.usage.gpu_util_pct is None and run.gpus:
        mean_util = state.snapshots.first(roles.RUN_UTILISATION, _utilisation_query(run, state))
        best = best.with_usage(
            gpu_util_pct=mean_util.data, gpu_origin=None if mean_util.data is None else "prometheus"
        )
    return RunFacts(with_remembered_logs(best, state.my_logs.places), steps)


def _node_records(run: Job, state: ClusterState) -> NodeRecords:
    nodes = filter(None, (state.schedule.node_named(name, run.cluster) for name in run.nodes))
    recordings = recordings_of(run, state)
    recorded = [(each.name.node, gpu.reading) for each in recordings for gpu in each.gpus]
    current = [
        (name, gpu.reading)
        for name in run.nodes
        for gpu in state.jobs.readings.get((run.cluster, name), ())
    ]
    return NodeRecords(state.evidence.node_past_of(run), list(nodes), recorded, current)
