"""Works out when a job could start with one GPU type, one partition and one submit option."""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby, repeat
from typing import NamedTuple

from gpuview.analysis.gpus.offers import Fit, JobRequest
from gpuview.analysis.placement.fit import amounts_of_job, fit
from gpuview.analysis.placement.free_resources import FreeResources
from gpuview.analysis.placement.node_forecast import Moment, NodeForecast, end_of
from gpuview.analysis.placement.submit_options import SubmitOption
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.limits import SUBMITTED_JOBS, Limit
from gpuview.model.node import Node
from gpuview.model.partition import Submission
from gpuview.model.plan import PlanRequest, Resources

PRIORITY_MARGIN = 0.02  # the scheduler reports a fair share to only two digits


class Room(NamedTuple):
    """The GPUs that a job could have on one node, and how it fits there."""

    gpus: int
    fit: Fit


class Start(NamedTuple):
    """When, where and with which submission a job would start."""

    time: float
    submission: Submission
    lasts_s: float  # the longest time limit with which it starts then
    nodes: tuple[str, ...]


class PlanOption:
    """A request on a given set of nodes, submitted with one submit option."""

    def __init__(
        self,
        forecast: NodeForecast,
        request: PlanRequest,
        nodes: Sequence[Node],
        submit_option: SubmitOption,
    ) -> None:
        self.submit_option = submit_option
        self.nodes = nodes
        self._forecast = forecast
        self._request = request
        self._room = cache(self._find_room)

    @cached_property
    def _priority(self) -> float | None:
        waiting = self._request.waiting_job
        if waiting:
            return waiting.priority
        return self.submit_option.priority and self.submit_option.priority * (1 - PRIORITY_MARGIN)

    def _least_priority_ahead(self, partitions: str) -> float:
        """Returns the lowest priority at which a job pending in these partitions goes before mine.

        If my own priority is unknown, any job of the same tier goes first.
        """
        site_rules = self._forecast.site_rules
        own_tier = self.submit_option.partition.tier
        tier = max(site_rules.partition(name).tier for name in partitions.split(","))
        if tier != own_tier:
            return 0 if tier > own_tier else math.inf
        return self._priority or 0

    def _goes_before(self, job: Job) -> bool:
        return (job.priority or 0) >= self._least_priority_ahead(job.partition or "")

    def _moments(self, node: Node) -> Iterator[Moment]:
        planned = list(filter(self._goes_before, self._forecast.planned_on(node)))
        return self._forecast.moments(node, planned)

    @cached_property
    def _present(self) -> list[tuple[Node, Sequence[FreeResources]]]:
        """Returns the current free resources of each node that is in service and not full."""
        usable = (
            node
            for node in self.nodes
            if node.in_service
            and (not self._request.resources.gpus or not all(slot.taken for slot in node.gpus))
        )
        return [(node, next(self._moments(node)).free_resources) for node in usable]

    def time_s(self, resources: Resources) -> float:
        """Returns the job's own time limit, or else the default, or else the longest allowed."""
        default_s = self.submit_option.partition.defaults.time_s or math.inf
        return resources.time_s or min(default_s, self.submit_option.longest_s)

    def _find_room(
        self,
        resources: Resources,
        free_resources: FreeResources,
        memory: int | None,
        submit_option: SubmitOption,
    ) -> Room:
        """Returns the room with the most GPUs that fit, or else the obstacle to the fewest GPUs."""
        defaults = submit_option.partition.defaults
        wanted = resources.gpus_on_a_node
        per_gpu = defaults.mem_per_gpu_bytes if resources.gpus else None
        has_default = per_gpu or defaults.mem_per_cpu_bytes or defaults.mem_per_node_bytes
        takes_all = resources.mem_bytes is None and defaults.takes_all_memory and not has_default
        if resources.mem_bytes == 0 or takes_all:
            resources = resources._replace(mem_bytes=memory, mem_per="node")
        free = free_resources.free_gpus(resources.gpu_type)
        for count in range(max(wanted[0], min(wanted[-1], free)), wanted[0] - 1, -1):
            found = fit(
                JobRequest(resources.gpu_type, count, resources), free_resources, submit_option
            )
            if not found.obstacle:
                break
        return Room(count, found)

    def _rooms(
        self,
        resources: Resources,
        node: Node,
        alternatives: Sequence[FreeResources],
        submit_option: SubmitOption,
    ) -> list[Room]:
        named = self._request.submission.reservation
        memory = self._forecast.when_empty(node).mem_bytes if not resources.mem_bytes else None
        return [
            self._room(resources, each, memory, submit_option)
            for each in alternatives
            if not named or each.reservation in named.split(",")
        ]

    def rooms_when_empty(self, resources: Resources) -> list[tuple[Node, Room]]:
        """Returns each node's room as if no other job ran.

        Only spent budgets still count as used.
        """
        limits = tuple(
            each._replace(used=each.used - each.promised if each.measure == "budget seconds" else 0)
            for each in self.submit_option.limits
        )
        submit_option = self.submit_option._replace(limits=limits, needs_reservation=False)
        empty = ((node, self._forecast.when_empty(node)) for node in self.nodes)
        return [
            (node, self._room(resources, each, each.mem_bytes, submit_option))
            for node, each in empty
        ]

    def rooms_now(self, resources: Resources) -> list[tuple[Node, Room]]:
        return [
            (node, room)
            for node, alternatives in self._present
            for room in self._rooms(resources, node, alternatives, self.submit_option)
        ]

    def start_among(
        self, rooms: Sequence[tuple[Node, Room]], resources: Resources, time: float
    ) -> Start | None:
        """Returns a start on the nodes with the most room, or None if too few nodes fit.

        The nodes are either all outside any reservation or all in the same one.
        """
        count = resources.nodes or 1
        time_s = self.time_s(resources)
        required = self._request.required_nodes
        usable = [
            (node, room)
            for node, room in rooms
            if not room.fit.obstacle and room.fit.lasts_s >= time_s
        ]
        usable.sort(
            key=lambda each: (each[0].name not in required, -each[1].gpus, -each[1].fit.lasts_s)
        )
        for reservation in sorted({room.fit.submission.reservation or "" for _, room in usable}):
            best: dict[str, Room] = {}
            for node, room in usable:
                if (room.fit.submission.reservation or "") == reservation and len(best) < count:
                    best.setdefault(node.name, room)
            has_gpus = sum(room.gpus for room in best.values()) >= resources.all_gpus
            if len(best) == count and has_gpus and best.keys() >= required:
                fits = [room.fit for room in best.values()]
                return Start(
                    time, fits[0].submission, min(each.lasts_s for each in fits), tuple(best)
                )
        return None

    def start_now(self, resources: Resources) -> Start | None:
        if not self.submit_option.partition.backfills and self.jobs_ahead:
            return None
        return self.start_among(self.rooms_now(resources), resources, self._forecast.now)

    @cached_property
    def jobs_ahead(self) -> list[Job]:
        """Returns the eligible pending jobs that outrank this request in its partition.

        With backfill, only the jobs that compete for the same GPU type count.
        """
        partition = self.submit_option.partition
        asked = self._request.resources
        found = list[Job]()
        for (partitions, types), jobs in self._forecast.eligible.items():
            is_alike = asked.gpu_type == UNKNOWN_TYPE or any(
                each.lower() in (asked.gpu_type.lower(), UNKNOWN_TYPE) for each in types
            )
            if partition.name in partitions.split(",") and (is_alike or not partition.backfills):
                least = self._least_priority_ahead(partitions)
                found += (job for job in jobs if (job.priority or 0) >= least)
        return found

    def start_later(self, resources: Resources) -> Start | None:
        """Returns the earliest start if every job runs to its time limit.

        Returns None if it is unknown when whatever holds the job back will end.
        """
        freed = self._limits_freed(resources)
        if not freed:
            return None
        earliest, submit_option = freed
        timelines = [
            zip(self._moments(node), repeat(node)) for node in self.nodes if node.in_service
        ]
        changes = heapq.merge(*timelines, key=lambda each: each[0].time)
        latest: dict[str, tuple[Node, float, list[Room]]] = {}
        for time, group in groupby(changes, key=lambda each: max(each[0].time, earliest)):
            for moment, node in group:
                rooms = self._rooms(resources, node, moment.free_resources, submit_option)
                latest.pop(node.name, None)
                if usable := [
                    room
                    for room in rooms
                    if not room.fit.obstacle and room.fit.lasts_s >= self.time_s(resources)
                ]:
                    latest[node.name] = node, moment.time, usable
            if len(latest) >= (resources.nodes or 1):
                current = [
                    (node, _aged(room, time - since))
                    for node, since, rooms in latest.values()
                    for room in rooms
                ]
                if start := self.start_among(current, resources, time):
                    return start._replace(
                        time=max(time, self._forecast.now + self._backlog_s(resources))
                    )
        return None

    def _backlog_s(self, resources: Resources) -> float:
        """Returns how long the jobs ahead that are not planned yet would keep these GPUs busy."""
        unplanned = (
            job for job in self.jobs_ahead if not job.planned_nodes and job.limit_s != math.inf
        )
        work = sum(
            (job.gpus or 0) * job.unthrottled_tasks * (job.limit_s or 0) for job in unplanned
        )
        gpus = bool(resources.gpus) and sum(
            resources.gpu_type in (slot.type, UNKNOWN_TYPE)
            for node in self.nodes
            if node.in_service
            for slot in node.gpus
        )
        return work / gpus if gpus else 0

    def _limits_freed(self, resources: Resources) -> tuple[float, SubmitOption] | None:
        """Returns when enough running jobs will have ended for this job to fit my limits.

        It also returns the submit option with the limits' usage at that time. Returns None if that
        time is unknown.
        """
        submit_option = self.submit_option
        time = self._forecast.now
        forecast = self._forecast
        node = next(
            node for node, room in self.rooms_when_empty(resources) if not room.fit.obstacle
        )
        free_resources = forecast.when_empty(node)
        ending = iter(forecast.running)
        while limit := self._room(
            resources, free_resources, free_resources.mem_bytes, submit_option
        ).fit.limit:
            job = next((each for each in ending if self._counts_against(limit, each)), None)
            if not job or end_of(job) == math.inf or limit.resource == SUBMITTED_JOBS:
                return None
            amounts = amounts_of_job(job, forecast.site_rules.partition(job.partition or ""))
            time = max(time, end_of(job))
            limits = (
                each._replace(used=max(0, each.used - amounts.get(each.resource, 0)))
                if each.measure == "amount" and self._counts_against(each, job)
                else each
                for each in submit_option.limits
            )
            submit_option = submit_option._replace(limits=tuple(limits))
        return time, submit_option

    def _counts_against(self, limit: Limit, job: Job) -> bool:
        site_rules = self._forecast.site_rules
        account = next(iter(self.submit_option.lineage), None)
        if limit.scope == "account":
            return limit.name in site_rules.limits.lineage(job.account or "")
        if limit.scope == "user":
            return (job.user, job.account) == (self._forecast.me, account)
        is_in_qos = limit.name in (job.qos, site_rules.partition(job.partition or "").qos)
        whose = {"user": job.user == self._forecast.me, "account": job.account == account}
        return is_in_qos and whose.get(limit.over, True)


def _aged(room: Room, seconds: float) -> Room:
    """Shortens the available run time by `seconds`, unless only the partition's limit bounds it."""
    if not seconds or not room.fit.ends_with:
        return room
    return room._replace(fit=room.fit._replace(lasts_s=room.fit.lasts_s - seconds))
