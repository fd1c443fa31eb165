"""The one join: from snapshots to a ClusterState. It is pure, and runs in a worker thread."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ParamSpec, TypeVar, cast

from gpuview.analysis.failing_nodes import failing_nodes
from gpuview.analysis.gpu_marks import marked, marks_by_node
from gpuview.analysis.gpus.cluster import GpuNodes, NodeUse, join_allocations
from gpuview.analysis.gpus.frames import append_samples
from gpuview.analysis.gpus.local import LocalNode, join_local
from gpuview.analysis.gpus.readings import GpusByNode, freshest, join_reports, silent_nodes
from gpuview.analysis.gpus.recorded import current_reports, my_running_jobs, recordable_jobs
from gpuview.analysis.gpus.timeline import (
    Past,
    join_past,
    kept_readings,
    past_jobs,
    recorded_windows,
)
from gpuview.analysis.history.occupancy import capacity_rows
from gpuview.analysis.history.usage import join_runs, with_recent_ends
from gpuview.analysis.jobs import (
    JobTables,
    gather_running,
    jobs_with_evidence,
    join_queues,
    with_local_cpus,
)
from gpuview.analysis.log_paths import my_log_places, my_queues
from gpuview.analysis.news import News, my_latest_queues, troubles_of
from gpuview.analysis.placement.availability import join_offers
from gpuview.analysis.placement.over_limit import over_limits
from gpuview.analysis.placement.plan import PlanRow, join_plan
from gpuview.analysis.placement.site_rules import RulesByCluster, rules_by_cluster
from gpuview.analysis.placement.stranded import stranded_gpus
from gpuview.analysis.placement.waiting import Waiting, jobs_at_limits, join_waiting, offered_gpus
from gpuview.analysis.schedule import Schedule, join_schedule, scheduler_answers
from gpuview.analysis.state import ClusterState, JoinStep, MyLogs
from gpuview.analysis.verdicts import gather
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.gather import Collected
from gpuview.analysis.verdicts.hung_time import with_hung_time
from gpuview.analysis.verdicts.logs import MOST_RUNNING, scans_of_failed, scans_of_running
from gpuview.analysis.verdicts.runs import with_verdicts
from gpuview.model import roles
from gpuview.model.failures import describe_failure
from gpuview.model.finding import Finding
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, JobKey, JobRow
from gpuview.model.node import NodeId
from gpuview.model.plan import PlanQuery
from gpuview.model.readings import Frame, NodeReport, WatchQuery
from gpuview.model.recording import OwnedId
from gpuview.model.snapshot import Listing
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Source

CHECK_AGES_EVERY_S = 10

T = TypeVar("T")
P = ParamSpec("P")
Runs = Mapping[HistoryQuery, Sequence[JobRow]]


class _Steps:
    """Runs a step of the join only if its inputs have changed since the previous join."""

    def __init__(self, previous: Mapping[Hashable, JoinStep]) -> None:
        self._previous = previous
        self.done: dict[Hashable, JoinStep] = {}

    def run(
        self, key: Hashable, empty: T, build: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns the step's result, or `empty` if it has a bug."""
        inputs = args, kwargs
        step = self._previous.get(key)
        if step is None or step.inputs != inputs:
            try:
                step = JoinStep(inputs, build(*args, **kwargs))
            except Exception as error:  # a bug in one step must leave the others running
                step = JoinStep(inputs, empty, describe_failure(error))
        # Equal inputs are replaced too. Comparing a large queue with an equal copy holds the
        # interpreter lock for long, and the next join can tell the same object at once.
        step.inputs = inputs
        self.done[key] = step
        return cast(T, step.result)


def _histories_by_query(snapshots: Snapshots) -> dict[HistoryQuery, list["History"]]:
    found = defaultdict(list)
    for _, query, history in snapshots.with_data(roles.HISTORY):
        found[query].append(history)
    return found


def join(
    previous: ClusterState, snapshots: Snapshots, now: float, record_samples: bool = True
) -> ClusterState:
    parts = _Parts(previous, snapshots, now)
    allocations, at_limits, mine = parts.allocations(), parts.jobs_at_limits(), parts.my_jobs()

    # Each source's readings, tied to the jobs that hold the GPUs.
    remote, probes, recorded = parts.remote(), parts.probes(), parts.recorded()
    local = parts.local([recorded, *remote.values()])
    readings = freshest([*remote.values(), *probes.values(), local.current_readings, recorded], now)

    # The jobs with their findings, which then mark the GPUs in the table of nodes.
    collected = parts.collected(readings)
    jobs = parts.jobs(parts.queues(at_limits), mine, collected, local, readings)
    local, readings = parts.marked(jobs, local, readings)
    nodes = parts.nodes(allocations, remote, readings)
    news = parts.news(jobs)

    # The past.
    histories = _histories_by_query(snapshots)
    runs = {query: parts.runs(query, answers, news.ended) for query, answers in histories.items()}
    past = parts.past()

    return replace(
        previous,
        now=now,
        snapshots=snapshots,
        schedule=parts.schedule,
        local=local,
        nodes=nodes,
        jobs=jobs,
        waiting=parts.waiting(),
        has_jobs_at_limits=bool(at_limits),
        runs=parts.runs_with_verdicts(runs, jobs, collected),
        capacity={query: parts.capacity(query) for query in histories if query.is_of_everybody},
        failing_nodes=parts.failing_nodes(),
        stranded_gpus=parts.stranded_gpus(),
        plans=parts.plans(),
        news=news,
        collected=collected,
        my_logs=parts.my_logs(mine, runs, collected),
        probes=probes,
        recordable=frozenset(OwnedId(job.user, job.raw_id) for job in parts.recordable_jobs()),
        remote=remote,
        past=past,
        frames=parts.frames(nodes, past) if record_samples else previous.frames,
        steps=parts.steps.done,
    )


def _itself(value: T) -> T:
    return value


class _Parts:
    """The parts of one join. Each is made in steps, which are skipped where nothing has changed."""

    def __init__(self, previous: ClusterState, snapshots: Snapshots, now: float) -> None:
        self._previous, self._snapshots, self._now = previous, snapshots, now
        self._me, self._settings = previous.me, previous.settings
        self._for_user = previous.for_user
        self.steps = _Steps(previous.steps)
        self.schedule = self.steps.run(
            "schedule", Schedule(), join_schedule, scheduler_answers(snapshots), self._settings
        )

    @cached_property
    def _rules(self) -> "RulesByCluster":
        return rules_by_cluster(self._snapshots)

    def allocations(self) -> list[NodeUse]:
        run, schedule = self.steps.run, self.schedule
        uses: list[NodeUse] = run("allocations", [], join_allocations, schedule)
        if not uses:
            return uses
        return run("offers", uses, join_offers, uses, schedule, self._rules, self._for_user)

    def jobs_at_limits(self) -> list[Job]:
        return self.steps.run("at limits", [], jobs_at_limits, self.schedule.queues())

    def my_jobs(self) -> list[Job]:
        """Returns my running jobs."""
        return self.steps.run("mine", [], my_running_jobs, self.schedule, self._me)

    def queues(self, at_limits: Sequence[Job]) -> JobTables:
        over: Mapping[JobKey, Finding] = {}
        if at_limits:
            over = self.steps.run(
                "over limits", over, over_limits, at_limits, self._rules, self._for_user
            )
        inputs = self.schedule.queues(), self.schedule.inventory, self._settings, over
        return self.steps.run("queues", JobTables(), join_queues, *inputs)

    def waiting(self) -> Waiting:
        offered = self.steps.run("offered", None, offered_gpus, self.schedule)
        inputs = self.schedule.queues(), offered, self.schedule.inventory
        return self.steps.run("waiting", Waiting(), join_waiting, *inputs)

    def plans(self) -> Mapping[PlanQuery, "Sequence[PlanRow] | None"]:
        return {
            query: self.steps.run(
                query, None, join_plan, request, self.schedule, self._rules, self._for_user
            )
            for _, query, request in self._snapshots.with_data(roles.PLAN_REQUEST)
        }

    def local(self, other_sources: Sequence[GpusByNode]) -> LocalNode:
        gpus = self._snapshots.first(roles.LOCAL_GPUS)
        processes = self._snapshots.first(roles.PROCESSES).data
        hostname = self._previous.hostname
        node = self.schedule.local_node(hostname)
        here = node.id if node else (None, node_key(hostname))
        seen = [gpu for by_node in other_sources for gpu in by_node.get(here, ())]
        inputs = self.schedule, self._settings, hostname, gpus, processes, seen
        return self.steps.run("local", LocalNode(), join_local, *inputs)

    def _gpus_in(self, key: Hashable, reports: Listing[NodeReport]) -> GpusByNode:
        return self.steps.run(key, {}, join_reports, self.schedule, self._settings, reports)

    def remote(self) -> Mapping[Source[Any, Any], GpusByNode]:
        return {
            source: self._gpus_in(source, snapshot.data)
            for source, snapshot in self._snapshots.of(roles.READINGS).items()
            if snapshot.data
        }

    def probes(self) -> Mapping[WatchQuery, GpusByNode]:
        return {
            query: self._gpus_in((source, query), reports)
            for source, query, reports in self._snapshots.with_data(roles.PROBES)
        }

    def recordable_jobs(self) -> list[Job]:
        return self.steps.run("recordable", [], recordable_jobs, self.schedule, self._me)

    def recorded(self) -> GpusByNode:
        jobs = self.recordable_jobs()
        lately = self._snapshots.first(roles.RECORDED_LATELY).data
        reports = self.steps.run("recordings", Listing[NodeReport](), current_reports, jobs, lately)
        return self._gpus_in("recorded", reports)

    def _kept_while_equal(self, name: Hashable, value: T) -> T:
        """Returns the earlier object of this name if it equals the value, so later steps rest."""
        return self.steps.run(name, value, _itself, value)

    def collected(self, readings: GpusByNode) -> Collected:
        """Indexes the sources' answers about individual jobs."""
        run, snapshots = self.steps.run, self._snapshots
        answers = gather.answers_about_jobs(snapshots)
        site, by_raw_id = run(
            "answers", (Snapshots(), {}), gather.index_answers, snapshots.sources, answers
        )
        ended_logs, running_logs = run(
            "logs", ({}, {}), gather.index_logs, snapshots.first(roles.LOG_SCANS).data
        )
        ended_curves, running_curves = run(
            "curves", ({}, {}), gather.index_curves, snapshots.first(roles.CURVES).data
        )
        lately = snapshots.first(roles.RECORDED_LATELY).data
        return Collected(
            me=self._me,
            other_user=self._previous.other_user,
            idle_rule=gather.idle_rule_of(self._settings),
            schedule=self.schedule,
            site=site,
            by_raw_id=by_raw_id,
            log_places=run(
                "places", {}, gather.index_places, snapshots.first(roles.LOG_PLACES).data
            ),
            ended_logs=self._kept_while_equal("ended logs", ended_logs),
            running_logs=running_logs,
            ended_curves=self._kept_while_equal("ended curves", ended_curves),
            running_curves=running_curves,
            recent_recordings=run("recent recordings", {}, gather.index_recordings, lately),
            xids=run("xids", {}, gather.index_xids, readings),
        )

    def jobs(
        self,
        queues: JobTables,
        mine: Sequence[Job],
        collected: Collected,
        local: LocalNode,
        readings: GpusByNode,
    ) -> JobTables:
        """Returns the job tables with findings.

        Only rows whose evidence has changed are rebuilt.
        """
        run = self.steps.run
        checked_at = self._now - self._now % CHECK_AGES_EVERY_S
        known: list[Job] = run("with evidence", [], jobs_with_evidence, queues, mine, collected)
        gathered: Mapping[JobKey, JobEvidence] = run(
            "gathered", {}, gather_running, known, collected, checked_at
        )
        gathered = run("local CPUs", gathered, with_local_cpus, gathered, local)
        update = self._previous.jobs.updated
        return run("jobs", JobTables(), update, queues, readings, gathered, collected.idle_rule)

    def marked(
        self, jobs: JobTables, local: LocalNode, readings: GpusByNode
    ) -> tuple[LocalNode, GpusByNode]:
        run, readings = self.steps.run, dict(readings)
        for name, marks in marks_by_node(jobs).items():
            if name in readings:
                readings[name] = run(("marks", name), readings[name], marked, readings[name], marks)
            if name in local.current_readings:
                local = local._replace(gpus=run("marks", local.gpus, marked, local.gpus, marks))
        return local, readings

    def nodes(
        self,
        allocations: Sequence[NodeUse],
        remote: Mapping[Source[Any, Any], GpusByNode],
        readings: GpusByNode,
    ) -> GpuNodes:
        """Returns the tables of nodes and GPUs. Only nodes with changed readings are rebuilt."""
        inputs = self.schedule, allocations, readings, silent_nodes(remote.values(), readings)
        return self.steps.run("nodes", GpuNodes(), self._previous.nodes.updated, *inputs)

    def failing_nodes(self) -> Mapping[NodeId, Finding]:
        if not (recent := past_jobs(self._snapshots)):
            return {}
        return self.steps.run("failing", {}, failing_nodes, recent)

    def stranded_gpus(self) -> Mapping[NodeId, Finding]:
        if not self._snapshots.with_data(roles.RESERVATIONS):
            return {}
        return self.steps.run("stranded", {}, stranded_gpus, self.schedule)

    def news(self, jobs: JobTables) -> News:
        before, me = self._previous.news, self._me
        inputs = my_latest_queues(self._snapshots, me), list(troubles_of(jobs, me)), me
        return self.steps.run("news", before, before.updated, *inputs)

    def runs(
        self, query: HistoryQuery, histories: Sequence["History"], ended: Sequence[Job]
    ) -> Sequence[JobRow]:
        recordings = self._snapshots.first(roles.RECORDED_TOTALS, query).data
        sums = self._snapshots.first(roles.GPU_TIME, query.only_window).data
        inputs = histories, self.schedule.inventory, self._settings
        rows: Sequence[JobRow] = self.steps.run(
            query, (), join_runs, *inputs, recordings, sums.rows if sums else ()
        )
        if sums and any(spins := (sums.spins, sums.unjudged_spins)):
            rows = self.steps.run(
                ("hangs", query), rows, with_hung_time, rows, *spins, self.schedule
            )
        if not ended:
            return rows
        return self.steps.run(("ends", query), rows, with_recent_ends, rows, ended, query, *inputs)

    def runs_with_verdicts(self, runs: Runs, jobs: JobTables, collected: Collected) -> Runs:
        inputs = collected.of_ended_runs, jobs.verdicts
        return {
            query: self.steps.run(("verdicts", query), rows, with_verdicts, rows, *inputs)
            for query, rows in runs.items()
        }

    def capacity(self, query: HistoryQuery) -> Sequence[JobRow]:
        """Returns rows for the GPUs that the clusters had during the query's window.

        There are none unless everybody's runs are visible on every cluster.
        """
        rows: list[JobRow] = []
        for source, past in self._snapshots.of(roles.CLUSTER_PAST, query.only_window).items():
            history = self._snapshots.first(roles.HISTORY, query, about=source).data
            nodes = self._snapshots.first(roles.NODES, about=source).data
            if not (past.data and history and nodes and nodes.nodes) or history.hidden:
                return ()
            inputs = source.scheduler or "", nodes.nodes[0].cluster, past.data, history.window
            rows += self.steps.run(
                (source, query), [], capacity_rows, *inputs, self.schedule.inventory
            )
        return self._kept_while_equal(("capacity", query), rows)

    def my_logs(self, mine: Sequence[Job], runs: Runs, collected: Collected) -> MyLogs:
        places = collected.log_places
        run, snapshots, me = self.steps.run, self._snapshots, self._for_user
        return MyLogs(
            paths_from_queue=run("paths", frozenset(), my_log_places, my_queues(snapshots), me),
            running=run("running logs", frozenset(), scans_of_running, mine)
            if mine
            else frozenset(),
            curves=frozenset(
                filter(None, (gather.curve_query(job, collected) for job in mine[:MOST_RUNNING]))
            ),
            failed={
                query: run(("failed logs", query), frozenset(), scans_of_failed, rows, me, places)
                for query, rows in runs.items()
            },
        )

    def past(self) -> Past:
        snapshots = self._snapshots
        answers = kept_readings(snapshots), past_jobs(snapshots), recorded_windows(snapshots)
        return self.steps.run("past", Past(), join_past, self.schedule, *answers, self._me)

    def frames(self, nodes: GpuNodes, past: Past) -> tuple[Frame, ...]:
        before = self._previous.frames
        inputs = self.schedule, nodes, past, self._now
        return self.steps.run("frames", before, partial(append_samples, before), *inputs)
