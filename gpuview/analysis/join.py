"""The one join: from snapshots to a ClusterState. It is pure, and runs in a worker thread."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

from gpuview.analysis.availability import join_offers
from gpuview.analysis.cluster import GpuNodes, NodeUse, join_allocations
from gpuview.analysis.diagnosis.ended import with_findings
from gpuview.analysis.diagnosis.evidence import (
    Evidence,
    evidence_answers,
    join_evidence,
    join_places,
)
from gpuview.analysis.diagnosis.logs import MyLogs, scans_of_failed, scans_of_running
from gpuview.analysis.diagnosis.running import Observed
from gpuview.analysis.frames import append_samples
from gpuview.analysis.gpu_marks import marked, marks_by_node
from gpuview.analysis.jobs import JobTables, join_queues
from gpuview.analysis.labels import Inventory
from gpuview.analysis.local import LocalNode, join_local
from gpuview.analysis.log_paths import LogPlaces, my_log_places, my_queues
from gpuview.analysis.news import my_latest_queues, troubles_of
from gpuview.analysis.observed import CHECK_AGES_EVERY_S, jobs_of_interest, observations
from gpuview.analysis.over_limit import jobs_at_limits, over_limits
from gpuview.analysis.readings import GpusByNode, freshest, join_reports, silent_nodes
from gpuview.analysis.recorded import current_reports, my_running_jobs
from gpuview.analysis.rules import rules_by_cluster
from gpuview.analysis.schedule import Schedule, join_schedule, scheduler_answers
from gpuview.analysis.state import ClusterState, Step
from gpuview.analysis.timeline import Past, join_past, kept_readings, past_jobs, recorded_windows
from gpuview.analysis.usage import histories_by_query, join_runs, with_recent_ends
from gpuview.analysis.waiting import Waiting, join_waiting, offered_gpus
from gpuview.model import roles
from gpuview.model.failures import describe_failure
from gpuview.model.finding import Finding
from gpuview.model.history import History, HistoryQuery
from gpuview.model.job import Job, JobKey, JobRow
from gpuview.model.node import NodeId
from gpuview.model.readings import NodeReport, WatchQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source

T = TypeVar("T")


class _Steps:
    """Runs a step of the join only if its inputs have changed since the previous join."""

    def __init__(self, previous: Mapping[Hashable, Step]) -> None:
        self._previous = previous
        self.done: dict[Hashable, Step] = {}

    def run(self, key: Hashable, empty: T, build: Callable[..., T], *inputs: object) -> T:
        step = self._previous.get(key)
        if step is None or step.inputs != inputs:
            try:
                step = Step(inputs, build(*inputs))
            except Exception as error:  # a bug in one step must leave the others running
                step = Step(inputs, empty, describe_failure(error))
        self.done[key] = step
        return cast(T, step.result)


def _lazy(module: str, function: str) -> Callable[..., Any]:
    """For a step that few starts need, and whose module they need not import."""
    return lambda *inputs: getattr(import_module(f"gpuview.analysis.{module}"), function)(*inputs)


def _join_history(
    steps: _Steps,
    query: HistoryQuery,
    histories: Sequence[History],
    snapshots: Snapshots,
    ended: Sequence[Job],
    inventory: Inventory,
    settings: Settings,
) -> Sequence[JobRow]:
    recordings = snapshots.first(roles.RECORDED_TOTALS, query).data
    sums = snapshots.first(roles.GPU_TIME, query.only_window).data
    periods = sums.rows if sums else ()
    rows: Sequence[JobRow] = steps.run(
        query, (), join_runs, histories, inventory, settings, recordings, periods
    )
    if not ended:
        return rows
    return steps.run(
        ("ends", query), rows, with_recent_ends, rows, ended, query, histories, inventory, settings
    )


def _join_capacity(
    steps: _Steps, query: HistoryQuery, snapshots: Snapshots, schedule: Schedule
) -> Sequence[JobRow]:
    """Only where everybody's runs are seen."""
    rows: list[JobRow] = []
    for source, past in snapshots.of(roles.CLUSTER_PAST, query.only_window).items():
        history = snapshots.first(roles.HISTORY, query, about=source).data
        nodes = snapshots.first(roles.NODES, about=source).data
        if not (past.data and history and nodes and nodes.nodes) or history.hidden:
            return ()
        inputs = source.scheduler, nodes.nodes[0].cluster, past.data, history.window
        build = _lazy("occupancy", "capacity_rows")
        rows += steps.run((source, query), [], build, *inputs, schedule.inventory)
    return steps.run(("capacity", query), (), tuple, rows)


def join(
    previous: ClusterState, snapshots: Snapshots, now: float, record_samples: bool = True
) -> ClusterState:
    steps, settings = _Steps(previous.steps), previous.settings

    # What the schedulers say.
    schedule = steps.run(
        "schedule", Schedule(), join_schedule, scheduler_answers(snapshots), settings
    )
    rules, inventory, me = rules_by_cluster(snapshots), schedule.inventory, previous.me
    allocations: list[NodeUse] = steps.run("allocations", [], join_allocations, schedule)
    allocations = steps.run("offers", allocations, join_offers, allocations, schedule, rules, me)
    at_limits: list[Job] = steps.run("at limits", [], jobs_at_limits, schedule.queues())
    never: Mapping[JobKey, Finding] = steps.run(
        "over limits", {}, over_limits, at_limits, rules, me
    )
    queues = steps.run(
        "queues", JobTables(), join_queues, schedule.queues(), inventory, settings, never
    )
    offered = steps.run("offered", None, offered_gpus, schedule)
    waiting = steps.run("waiting", Waiting(), join_waiting, schedule.queues(), offered, inventory)
    plans = {
        query: steps.run(
            query, None, _lazy("planning.plan", "join_plan"), request, schedule, rules, me
        )
        for _, query, request in snapshots.with_data(roles.PLAN_REQUEST)
    }

    # Each source's readings, tied to the jobs that hold the GPUs.
    gpus, processes = snapshots.first(roles.LOCAL_GPUS), snapshots.first(roles.PROCESSES)
    local = steps.run(
        "local",
        LocalNode(),
        join_local,
        schedule,
        settings,
        previous.hostname,
        gpus,
        processes.data,
    )
    remote: dict[Source[Any, Any], GpusByNode] = {
        source: steps.run(source, {}, join_reports, schedule, settings, snapshot.data)
        for source, snapshot in snapshots.of(roles.READINGS).items()
        if snapshot.data
    }
    probes: dict[WatchQuery, GpusByNode] = {
        query: steps.run((source, query), {}, join_reports, schedule, settings, reports)
        for source, query, reports in snapshots.with_data(roles.PROBES)
    }
    mine: list[Job] = steps.run("mine", [], my_running_jobs, schedule, me)
    lately = snapshots.first(roles.RECORDED_LATELY).data
    reports = steps.run("recordings", Listing[NodeReport](), current_reports, mine, lately)
    recorded: GpusByNode = steps.run("recorded", {}, join_reports, schedule, settings, reports)
    readings = freshest([*remote.values(), *probes.values(), local.current_readings, recorded], now)

    # The jobs, with their findings. Only the rows whose evidence has changed are made again.
    evidence = steps.run("evidence", Evidence(), join_evidence, *evidence_answers(snapshots))
    examined: list[Job] = steps.run("examined", [], jobs_of_interest, queues, mine, evidence)
    observed: Mapping[JobKey, Observed] = steps.run(
        "observed", {}, observations, examined, evidence, local, now - now % CHECK_AGES_EVERY_S
    )
    jobs = steps.run(
        "jobs", JobTables(), previous.jobs.updated, queues, readings, observed, settings
    )
    readings = dict(readings)
    for name, marks in marks_by_node(jobs).items():
        if name in readings:
            readings[name] = steps.run(
                ("marks", name), readings[name], marked, readings[name], marks
            )
        if name in local.current_readings:
            local = local._replace(gpus=steps.run("marks", local.gpus, marked, local.gpus, marks))

    # The cluster's table. Only the rows of nodes whose readings have changed are made again.
    silent = silent_nodes(remote.values(), readings)
    nodes = steps.run(
        "nodes", GpuNodes(), previous.nodes.updated, schedule, allocations, readings, silent
    )

    failing: Mapping[NodeId, Finding] = {}
    if recent := past_jobs(snapshots):
        failing = steps.run("failing", failing, _lazy("failing_nodes", "failing_nodes"), recent)
    stranded: Mapping[NodeId, Finding] = {}
    if snapshots.with_data(roles.RESERVATIONS):
        stranded = steps.run("stranded", stranded, _lazy("stranded", "stranded_gpus"), schedule)

    latest, news = my_latest_queues(snapshots, me), previous.news
    news = steps.run("news", news, news.updated, latest, list(troubles_of(jobs, me)), me)

    # The past.
    histories = histories_by_query(snapshots)
    runs = {
        query: _join_history(steps, query, answers, snapshots, news.ended, inventory, settings)
        for query, answers in histories.items()
    }
    capacity = {
        query: _join_capacity(steps, query, snapshots, schedule)
        for query in histories
        if query.is_of_everybody
    }
    places: LogPlaces = steps.run("places", {}, join_places, snapshots.first(roles.LOG_PLACES).data)
    my_logs = MyLogs(
        places=places,
        told=steps.run("told", frozenset(), my_log_places, my_queues(snapshots), me),
        running=steps.run("running logs", frozenset(), scans_of_running, mine),
        failed={
            query: steps.run(("failed logs", query), frozenset(), scans_of_failed, rows, me, places)
            for query, rows in runs.items()
        },
    )
    troubles: Mapping[Hashable, tuple[Finding, ...]] = {}
    if runs:
        troubles = steps.run("troubles", troubles, JobTables.troubles, jobs)
    runs = {
        query: steps.run(
            ("findings", query), rows, with_findings, rows, evidence.ended_logs, troubles
        )
        for query, rows in runs.items()
    }
    past = steps.run(
        "past",
        Past(),
        join_past,
        schedule,
        kept_readings(snapshots),
        past_jobs(snapshots),
        recorded_windows(snapshots),
        me,
    )
    frames = previous.frames
    if record_samples:
        frames = steps.run(
            "frames", frames, partial(append_samples, frames), schedule, nodes, past, now
        )

    return replace(
        previous,
        now=now,
        snapshots=snapshots,
        schedule=schedule,
        local=local,
        nodes=nodes,
        jobs=jobs,
        waiting=waiting,
        has_jobs_at_limits=bool(at_limits),
        runs=runs,
        capacity=capacity,
        failing_nodes=failing,
        stranded_gpus=stranded,
        plans=plans,
        news=news,
        evidence=evidence,
        my_logs=my_logs,
        probes=probes,
        my_raw_ids=frozenset(job.raw_id for job in mine),
        remote=remote,
        past=past,
        frames=frames,
        steps=steps.done,
    )
