"""Collects a job's evidence from whatever the sources have answered so far."""

import glob
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast, get_args

from gpuview.analysis.gpus.readings import GpusByNode
from gpuview.analysis.gpus.recorded import MAX_AGE_S, ORIGIN, by_raw_id, of_run, with_recorded_usage
from gpuview.analysis.log_paths import LogPlaces, with_remembered_logs
from gpuview.analysis.placement.submit_options import routes
from gpuview.analysis.schedule import Schedule
from gpuview.analysis.script_logs import logs_named_in
from gpuview.analysis.verdicts.evidence import (
    Allowance,
    HostTrace,
    HostUse,
    IdleRule,
    JobEvidence,
    NodeRecords,
    NodeXid,
    OtherFailure,
)
from gpuview.analysis.verdicts.kept_stacks import kept_stacks
from gpuview.analysis.verdicts.logs import own_logs
from gpuview.analysis.verdicts.rules.node_blame import BEFORE_S, is_near_its_end
from gpuview.analysis.verdicts.whole_run import exported_gpus, recorded_gpus, with_usage_of
from gpuview.model import roles
from gpuview.model.curves import CurveQuery, Detail, RunCurves, RunPlace
from gpuview.model.history import NodeEvent, NodePast, NodePastQuery, RunFacts
from gpuview.model.hostlist import node_key
from gpuview.model.job import NOTHING, UNKNOWN_NAME, Job, LogPlace
from gpuview.model.limits import Limits
from gpuview.model.log_scan import LogScan, RunLogs
from gpuview.model.node import Node, NodeId
from gpuview.model.partition import Submission
from gpuview.model.recording import Recording
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import AnswerKey, Data, Role, Source
from gpuview.model.text import original

Logs = Mapping[Hashable, tuple[LogScan, ...]]  # by the key of a run, or the path of a file
XidsByNode = Mapping[NodeId, tuple[NodeXid, ...]]

_NONE: Mapping[Any, Any] = NOTHING
# The roles whose queries name one job by its `raw_id`, and those that are about its surroundings.
_ABOUT_ONE_JOB: tuple[Role[Any, Any], ...] = (
    roles.RUN_STEPS, roles.RUN_READINGS, roles.RECORDED_SERIES, roles.LIVE_USAGE, roles.JOB_SCRIPT,
)  # fmt: skip
_ABOUT_THE_SITE: tuple[Role[Any, Any], ...] = (roles.NODE_PAST, roles.PARTITIONS, roles.LIMITS)


class Answer(NamedTuple):
    source: Source[Any, Any]
    query: Any
    snapshot: Snapshot[Any]


class Collected(NamedTuple):
    """The answers that tell of jobs, indexed so that a job of which none tells costs little."""

    me: str = ""
    other_user: str | None = None  # whose view I have asked for
    idle_rule: IdleRule = IdleRule()
    schedule: Schedule = Schedule()
    site: Snapshots = Snapshots()
    by_raw_id: Mapping[str, Sequence[Answer]] = _NONE
    log_places: LogPlaces = _NONE
    ended_logs: Logs = _NONE
    running_logs: Logs = _NONE
    ended_curves: Mapping[Hashable, RunCurves] = _NONE
    running_curves: Mapping[Hashable, RunCurves] = _NONE
    recent_recordings: Mapping[str, Sequence[Recording]] = _NONE  # by raw id
    xids: XidsByNode = _NONE

    @property
    def of_ended_runs(self) -> "Collected":
        """Returns it without what changes every few seconds while jobs run."""
        return self._replace(running_logs=_NONE, running_curves=_NONE, recent_recordings=_NONE)

    def answer(self, role: Role[Any, Data], job: Job, **asked: object) -> Snapshot[Data]:
        """Returns the role's answer about this job, to a query that has those fields."""
        for source, query, snapshot in self.by_raw_id.get(job.raw_id, ()):
            is_for_it = source.scheduler in (None, job.scheduler) and source.serves(
                role, None, job.cluster
            )
            if is_for_it and all(getattr(query, name) == value for name, value in asked.items()):
                return cast(Snapshot[Data], snapshot)
        return Snapshot()


def answers_about_jobs(snapshots: Snapshots) -> dict[AnswerKey, Snapshot[Any]]:
    wanted = (*_ABOUT_ONE_JOB, *_ABOUT_THE_SITE)
    return {key: each for key, each in snapshots.by_key.items() if key[0].role in wanted}


def index_answers(
    sources: tuple[Source[Any, Any], ...], answers: Mapping[AnswerKey, Snapshot[Any]]
) -> tuple[Snapshots, Mapping[str, Sequence[Answer]]]:
    """Returns the answers about the site, and by raw id those about single jobs."""
    by_job = defaultdict(list)
    for (source, query), snapshot in answers.items():
        if raw_id := getattr(query, "raw_id", None):
            by_job[raw_id].append(Answer(source, query, snapshot))
    of_site = {key: each for key, each in answers.items() if key[0].role in _ABOUT_THE_SITE}
    return Snapshots(sources, of_site), dict(by_job)


def index_logs(scans: Listing[RunLogs] | None) -> tuple[Logs, Logs]:
    """Returns the logs of ended runs and files, and those of running jobs."""
    # Two records of a run may disagree on where its log is. The one that found it counts.
    found = sorted(scans.rows if scans else (), key=lambda x: sum(s.size_bytes for s in x.scans))
    ended = {query.subject: logs for query, logs in found if not query.is_running}
    return ended, {query.subject: logs for query, logs in found if query.is_running}


def index_curves(
    listing: Listing[RunCurves] | None,
) -> tuple[Mapping[Hashable, RunCurves], Mapping[Hashable, RunCurves]]:
    """Returns the fullest curves of ended runs and files, and those of running jobs."""
    rows = listing.rows if listing else ()
    found = sorted(rows, key=lambda each: get_args(Detail).index(each.query.detail))
    ended = {each.query.subject: each for each in found if not each.query.is_running}
    return ended, {each.query.subject: each for each in found if each.query.is_running}


def index_recordings(listing: Listing[Recording] | None) -> Mapping[str, Sequence[Recording]]:
    return by_raw_id(listing.rows if listing else ())


def index_places(remembered: Listing[LogPlace] | None) -> LogPlaces:
    return {place.key: place for place in remembered.rows} if remembered else {}


def index_xids(readings: GpusByNode) -> XidsByNode:
    found = defaultdict[NodeId, tuple[NodeXid, ...]](tuple)
    for node, gpus in readings.items():
        for gpu in (gpu for gpu in gpus if gpu.reading.xids):
            found[node] += tuple(NodeXid(gpu.node, gpu.reading.label, x) for x in gpu.reading.xids)
    return dict(found)


def idle_rule_of(settings: Settings) -> IdleRule:
    return IdleRule(
        settings.idle_below_pct,
        settings.idle_after_s,
        settings.idle_cancel_after_s,
        settings.idle_cancel_if,
        settings.low_use_below_pct,
    )


def gather(job: Job, collected: Collected, now: float = 0) -> JobEvidence:
    """Returns all that has been read about the job, except its GPUs' current readings."""
    facts = collected.answer(
        roles.RUN_STEPS, job, submit=job.submit, end=job.end if job.has_ended else None
    ).data
    recordings = _whole_recordings(job, collected)
    reports = collected.answer(roles.RUN_READINGS, job, start=job.start).data
    gpus = recorded_gpus(job, recordings) or exported_gpus(job, reports, collected.schedule)
    if job.has_ended:
        job = with_usage_of(gpus, _fullest_record(job, facts, recordings, collected))
    scans = (collected.ended_logs if job.has_ended else collected.running_logs).get(job.run_key)
    script = collected.answer(roles.JOB_SCRIPT, job).data
    logs = None if scans is None else own_logs(job, scans)
    recent = of_run(job, collected.recent_recordings.get(job.raw_id, ()))
    latest = list({each.name: each for each in (*recordings, *recent)}.values())
    curves = (collected.ended_curves if job.has_ended else collected.running_curves).get(
        job.run_key
    )
    is_mine = job.user == collected.me
    return JobEvidence(
        job,
        gpus=gpus or None,
        logs=logs,
        curves=curves.curves if curves else None,
        host=_host_use(job, recordings, latest, collected, now),
        stacks=kept_stacks(job, latest, logs or (), now),
        steps=facts.steps if facts and job.has_ended else None,
        nodes=_node_records(job, collected) if job.has_ended and job.state != "COMPLETED" else None,
        other_runs=facts.other_runs if facts else (),
        submitted=script.options if script else None,
        allowance=_allowance(job, collected) if script else Allowance(),
        idle_rule=collected.idle_rule,
        is_mine=is_mine,
        printed=curves.printed if curves and is_mine else (),
        overrides=curves.overrides if curves and is_mine else (),
    )


def _whole_recordings(job: Job, collected: Collected) -> Sequence[Recording]:
    """Returns the run's recordings, if they have been read whole."""
    whole = collected.answer(roles.RECORDED_SERIES, job).data
    return of_run(job, whole.rows) if whole else []


def other_log_patterns(job: Job, collected: Collected) -> list[str]:
    """Returns patterns for the files that the job's script names, or that its recorder saw open."""
    script = collected.answer(roles.JOB_SCRIPT, job).data
    recordings = _whole_recordings(job, collected)
    seen = (glob.escape(original(path)) for each in recordings for path in each.open_logs)
    return [*(logs_named_in(script, job) if script else ()), *seen]


def curve_query(job: Job, collected: Collected, detail: Detail = "row") -> CurveQuery | None:
    """Returns the query for the job's curves, or None until its logs have been looked for."""
    scans = (collected.ended_logs if job.has_ended else collected.running_logs).get(job.run_key)
    if scans is None:
        return None
    logs = (log for log in own_logs(job, scans) if not log.error and not log.path.endswith(".pkl"))
    place = None
    if job.workdir and job.start and job.user in (collected.me, collected.other_user):
        recordings = _whole_recordings(job, collected) if detail != "row" else ()
        pids = frozenset(
            (node_key(each.name.node), pid) for each in recordings for pid in each.pids
        )
        end = job.end if job.has_ended and job.end else math.inf
        place = RunPlace(
            tuple(dict.fromkeys((job.raw_id, job.id))), job.workdir, job.start, end, pids
        )
    return CurveQuery(
        job.run_key, tuple(log.path for log in logs), detail, not job.has_ended, place
    )


def with_accounting(run: Job, accounted: Job) -> Job:
    """Returns accounting's record of an ended run, with what only the queue has told of it."""
    # Accounting may hear of a job's end later than the queue does, and later still of its name.
    if accounted.end is None or (accounted.name == UNKNOWN_NAME and run.name != UNKNOWN_NAME):
        return run
    record = accounted._replace(
        gpus=run.gpus,
        gpus_by_type=run.gpus_by_type,
        gpu_fraction=run.gpu_fraction,
        gpu_indices=run.gpu_indices,
        restarts=run.restarts or accounted.restarts,
        workdir=accounted.workdir or run.workdir,
    )
    return record if run.stdout is None else record._replace(stdout=run.stdout, stderr=run.stderr)


def _fullest_record(
    run: Job, facts: RunFacts | None, recordings: Iterable[Recording], collected: Collected
) -> Job:
    record = with_recorded_usage(with_accounting(run, facts.run) if facts else run, recordings)
    if record.usage.gpu_util_pct is None and run.usage.gpu_origin == ORIGIN:
        record = record._replace(usage=run.usage)  # from the list, until the recording is read
    return with_remembered_logs(record, collected.log_places)


def _host_use(
    job: Job,
    whole: Sequence[Recording],
    latest: Sequence[Recording],
    collected: Collected,
    now: float,
) -> HostUse | None:
    earlier = {each.name: each.host for each in whole}
    traces = tuple(
        HostTrace(
            each.name.node,
            (*(s for s in earlier[each.name] if s.time < each.last.time), each.last)
            if each.name in earlier
            else each.host,
            each.mem_peak_bytes,
            is_outdated=not job.has_ended and now - each.last.time > MAX_AGE_S,
        )
        for each in latest
    )
    live = collected.answer(roles.LIVE_USAGE, job) if job.state == "RUNNING" else Snapshot()
    return HostUse(traces, live.data, live.taken_at or 0) if traces or live.data else None


def _nodes_of(job: Job, collected: Collected) -> list[Node]:
    return list(filter(None, (collected.schedule.node_named(n, job.cluster) for n in job.nodes)))


def _node_records(run: Job, collected: Collected) -> NodeRecords:
    past = node_past_of(run, collected)
    present = (
        NodeEvent(node.name, node.reason_at, node.state, node.reason)
        for node in _nodes_of(run, collected)
        if node.reason and node.reason_at
    )
    events = (*present, *((past and past.events) or ()))
    return NodeRecords(
        tuple(
            each for each in events if each.node in run.nodes and is_near_its_end(run, each.time)
        ),
        _other_failures(run, past) if past else (),
        tuple(xid for name in run.nodes for xid in collected.xids.get((run.cluster, name), ())),
        has_accounting=past is not None,
        is_complete=past is not None and past.events is not None and not past.hides_others,
    )


def node_past_of(run: Job, collected: Collected) -> NodePast | None:
    """Returns the answer that covers the run's nodes around its end, if there is one."""
    query: NodePastQuery
    for source, query, past in collected.site.with_data(roles.NODE_PAST):
        is_in_time = query.start <= (run.end or 0) <= query.end
        if source.cluster in (None, run.cluster) and is_in_time and query.nodes >= set(run.nodes):
            return past
    return None


def _other_failures(run: Job, past: NodePast) -> tuple[OtherFailure, ...]:
    def end_of(other: Job) -> float:
        return other.end or 0

    others: list[Job] = []
    for user, failed in past.failures_by_user.items():
        if user != run.user:
            first = bisect_left(failed, end_of(run) - BEFORE_S, key=end_of)
            others += failed[first : bisect_right(failed, end_of(run) + BEFORE_S, key=end_of)]
    numbers = {user: at for at, user in enumerate(dict.fromkeys(each.user for each in others))}
    return tuple(
        OtherFailure(node, numbers[other.user])
        for other in others
        for node in other.nodes
        if node in run.nodes
    )


def _allowance(job: Job, collected: Collected) -> Allowance:
    nodes = _nodes_of(job, collected)
    partitions = collected.site.first(roles.PARTITIONS, about=job).data or {}
    has_its_limits = job.user == (collected.other_user or collected.me)
    limits = collected.site.first(roles.LIMITS, about=job).data if has_its_limits else None
    partition = partitions.get(job.partition or "")
    named = Submission(account=job.account, qos=job.qos)
    options = routes(partition, limits or Limits(), len(job.nodes), named) if partition else []
    return Allowance(
        min((node.mem_total_bytes or math.inf for node in nodes), default=math.inf),
        min((node.cpus_total or math.inf for node in nodes), default=math.inf),
        max((option.longest_s for option in options), default=math.inf),
    )
