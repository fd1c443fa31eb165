"""One way to run a job: on one type of GPU, by one route into one partition."""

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

PRIORITY_MARGIN = 0.02  # the scheduler tells a fair share in two digits


class Room(NamedTuple):
    """What a job could have on one node."""

    gpus: int
    fit: Fit


class Start(NamedTuple):
    time: float
    submission: Submission
    lasts_s: float  # the longest time limit with which it starts then
    nodes: tuple[str, ...]


class PlanOption:
    def __init__(
        self,
        outlook: NodeForecast,
        request: PlanRequest,
        nodes: Sequence[Node],
        route: SubmitOption,
    ) -> None:
        self.route, self.nodes = route, nodes
        self._outlook, self._request = outlook, request
        self._room = cache(self._find_room)

    @cached_property
    def _priority(self) -> float | None:
        waiting = self._request.waiting_job
        if waiting:
            return waiting.priority
        return self.route.priority and self.route.priority * (1 - PRIORITY_MARGIN)

    def _least_priority_ahead(self, partitions: str) -> float:
        """From which a job that waits in these would go before mine. In doubt, any would."""
        rules, own_tier = self._outlook.rules, self.route.partition.tier
        tier = max(rules.partition(name).tier for name in partitions.split(","))
        if tier != own_tier:
            return 0 if tier > own_tier else math.inf
        return self._priority or 0

    def _goes_before(self, job: Job) -> bool:
        return (job.priority or 0) >= self._least_priority_ahead(job.partition or "")

    def _moments(self, node: Node) -> Iterator[Moment]:
        planned = list(filter(self._goes_before, self._outlook.planned_on(node)))
        return self._outlook.moments(node, planned)

    @cached_property
    def _present(self) -> list[tuple[Node, Sequence[FreeResources]]]:
        """Of the nodes that have anything left."""
        usable = (
            node
            for node in self.nodes
            if node.in_service
            and (not self._request.resources.gpus or not all(slot.taken for slot in node.gpus))
        )
        return [(node, next(self._moments(node)).vacancies) for node in usable]

    def time_s(self, resources: Resources) -> float:
        """A job that names no time limit gets the default one, or else the longest."""
        default_s = self.route.partition.defaults.time_s or math.inf
        return resources.time_s or min(default_s, self.route.longest_s)

    def _find_room(
        self, resources: Resources, vacancy: FreeResources, memory: int | None, route: SubmitOption
    ) -> Room:
        """With the most GPUs that fit, or else with the obstacle to the fewest."""
        defaults, wanted = route.partition.defaults, resources.gpus_on_a_node
        per_gpu = defaults.mem_per_gpu_bytes if resources.gpus else None
        has_default = per_gpu or defaults.mem_per_cpu_bytes or defaults.mem_per_node_bytes
        takes_all = resources.mem_bytes is None and defaults.takes_all_memory and not has_default
        if resources.mem_bytes == 0 or takes_all:
            resources = resources._replace(mem_bytes=memory, mem_per="node")
        free = vacancy.free_gpus(resources.gpu_type)
        for count in range(max(wanted[0], min(wanted[-1], free)), wanted[0] - 1, -1):
            found = fit(JobRequest(resources.gpu_type, count, resources), vacancy, route)
            if not found.obstacle:
                break
        return Room(count, found)

    def _rooms(
        self,
        resources: Resources,
        node: Node,
        vacancies: Sequence[FreeResources],
        route: SubmitOption,
    ) -> list[Room]:
        named = self._request.submission.reservation
        memory = self._outlook.when_empty(node).mem_bytes if not resources.mem_bytes else None
        return [
            self._room(resources, each, memory, route)
            for each in vacancies
            if not named or each.reservation in named.split(",")
        ]

    def rooms_when_empty(self, resources: Resources) -> list[tuple[Node, Room]]:
        """As if no other job ran. Only a budget stays used."""
        limits = tuple(
            each._replace(used=each.used - each.promised if each.measure == "budget seconds" else 0)
            for each in self.route.limits
        )
        route = self.route._replace(limits=limits, needs_reservation=False)
        empty = ((node, self._outlook.when_empty(node)) for node in self.nodes)
        return [(node, self._room(resources, each, each.mem_bytes, route)) for node, each in empty]

    def rooms_now(self, resources: Resources) -> list[tuple[Node, Room]]:
        return [
            (node, room)
            for node, vacancies in self._present
            for room in self._rooms(resources, node, vacancies, self.route)
        ]

    def start_among(
        self, rooms: Sequence[tuple[Node, Room]], resources: Resources, time: float
    ) -> Start | None:
        """On the nodes with the most room: all outside a reservation, or all in the same."""
        count, time_s = resources.nodes or 1, self.time_s(resources)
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
        if not self.route.partition.backfills and self.jobs_ahead:
            return None
        return self.start_among(self.rooms_now(resources), resources, self._outlook.now)

    @cached_property
    def jobs_ahead(self) -> list[Job]:
        """That wait only for their turn at what mine needs."""
        partition, asked, found = self.route.partition, self._request.resources, list[Job]()
        for (partitions, types), jobs in self._outlook.eligible.items():
            is_alike = asked.gpu_type == UNKNOWN_TYPE or any(
                each.lower() in (asked.gpu_type.lower(), UNKNOWN_TYPE) for each in types
            )
            if partition.name in partitions.split(",") and (is_alike or not partition.backfills):
                least = self._least_priority_ahead(partitions)
                found += (job for job in jobs if (job.priority or 0) >= least)
        return found

    def start_later(self, resources: Resources) -> Start | None:
        """If every job ran to its limit. None where the end of what holds it back is unknown."""
        freed = self._limits_freed(resources)
        if not freed:
            return None
        earliest, route = freed
        timelines = [
            zip(self._moments(node), repeat(node)) for node in self.nodes if node.in_service
        ]
        changes = heapq.merge(*timelines, key=lambda each: each[0].time)
        latest: dict[str, tuple[Node, float, list[Room]]] = {}
        for time, group in groupby(changes, key=lambda each: max(each[0].time, earliest)):
            for moment, node in group:
                rooms = self._rooms(resources, node, moment.vacancies, route)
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
                        time=max(time, self._outlook.now + self._backlog_s(resources))
                    )
        return None

    def _backlog_s(self, resources: Resources) -> float:
        """How long the jobs ahead that are not planned yet would keep all these GPUs busy."""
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
        """When enough of the jobs that count against my limits have ended, and the limits then."""
        route, time, outlook = self.route, self._outlook.now, self._outlook
        node = next(
            node for node, room in self.rooms_when_empty(resources) if not room.fit.obstacle
        )
        vacancy, ending = outlook.when_empty(node), iter(outlook.running)
        while limit := self._room(resources, vacancy, vacancy.mem_bytes, route).fit.limit:
            job = next((each for each in ending if self._counts_against(limit, each)), None)
            if not job or end_of(job) == math.inf or limit.resource == SUBMITTED_JOBS:
                return None
            amounts = amounts_of_job(job, outlook.rules.partition(job.partition or ""))
            time = max(time, end_of(job))
            limits = (
                each._replace(used=max(0, each.used - amounts.get(each.resource, 0)))
                if each.measure == "amount" and self._counts_against(each, job)
                else each
                for each in route.limits
            )
            route = route._replace(limits=tuple(limits))
        return time, route

    def _counts_against(self, limit: Limit, job: Job) -> bool:
        rules, account = self._outlook.rules, next(iter(self.route.lineage), None)
        if limit.scope == "account":
            return limit.name in rules.limits.lineage(job.account or "")
        if limit.scope == "user":
            return (job.user, job.account) == (self._outlook.me, account)
        is_in_qos = limit.name in (job.qos, rules.partition(job.partition or "").qos)
        whose = {"user": job.user == self._outlook.me, "account": job.account == account}
        return is_in_qos and whose.get(limit.over, True)


def _aged(room: Room, seconds: float) -> Room:
    """Only a time that something else ends draws nearer."""
    if not seconds or not room.fit.ends_with:
        return room
    return room._replace(fit=room.fit._replace(lasts_s=room.fit.lasts_s - seconds))
