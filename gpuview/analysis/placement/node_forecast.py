"""Forecasts what each node has free: now, and as its jobs reach their time limits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpuview.analysis.placement.free_resources import Claims, FreeResources, vacancies
from gpuview.analysis.placement.site_rules import SiteRules
from gpuview.analysis.placement.submit_options import SubmitOption
from gpuview.analysis.schedule import Schedule, SchedulerAnswers
from gpuview.model.job import UNKNOWN_TYPE, Job, JobKey
from gpuview.model.node import Node, NodeDetails
from gpuview.schedulers.dialects import DIALECTS


class Moment(NamedTuple):
    """What a node will have free from a given time on."""

    time: float
    free_resources: Sequence[FreeResources]


def end_of(job: Job) -> float:
    """Returns the latest time at which the job can end."""
    return (job.start or 0) + (job.limit_s or math.inf)


class NodeForecast:
    """The free resources of one cluster's nodes over time.

    A pending job counts only on the nodes where the scheduler has planned it.
    """

    def __init__(
        self,
        schedule: Schedule,
        answers: SchedulerAnswers,
        site_rules: SiteRules,
        me: str,
        planned_for: JobKey | None = None,
    ) -> None:
        self.site_rules = site_rules
        self.me = me
        self.now = answers.nodes_read_at or 0
        self.nodes = answers.nodes.nodes if answers.nodes else ()
        self._queue = answers.queue
        self._planned_for = planned_for
        self._reservations = schedule.reservations[answers.name, answers.cluster]
        self._empty: dict[str, FreeResources] = {}
        self._limiting_cpus = {
            p.name for p in site_rules.partitions.values() if p.max_cpus_per_node
        }
        self.sees_all_jobs = bool(answers.queue and not answers.queue.hidden)

    @cached_property
    def eligible(self) -> dict[tuple[str, tuple[str, ...]], list[Job]]:
        """Returns the pending jobs that are eligible to start, by partitions and GPU types."""
        if not self._queue:
            return {}
        found = defaultdict(list)
        for job in self._queue.rows:
            is_waiting = job.state == "PENDING" and job.key != self._planned_for
            if is_waiting and DIALECTS[job.scheduler].is_eligible(job):
                found[job.partition or "", tuple(job.gpus_by_type)].append(job)
        return found

    @cached_property
    def running(self) -> list[Job]:
        jobs = self._queue.rows if self._queue else ()
        return sorted((job for job in jobs if job.nodes), key=end_of)

    def planned_on(self, node: Node) -> Sequence[Job]:
        """Returns the jobs planned on this node that have a start time, the soonest first."""
        jobs = self._queue.planned_by_node.get(node.name, ()) if self._queue else ()
        return [job for job in jobs if job.start and job.key != self._planned_for]

    def my_reserved_nodes(self, names: str | None) -> set[str]:
        """Returns the nodes of the named reservations (comma-separated) that I may use."""
        if not names:
            return set()
        wanted = names.split(",")
        return {
            node
            for node, reservations in self._reservations.items()
            if any(each.is_mine and each.name in wanted for each in reservations)
        }

    def may_preempt(self, option: SubmitOption, nodes: Sequence[Node]) -> bool:
        return option.may_preempt(job for node in nodes for job in self._jobs_on(node))

    def _jobs_on(self, node: Node) -> Sequence[Job]:
        return self._queue.by_node.get(node.name, ()) if self._queue else ()

    def _details(self, node: Node) -> NodeDetails:
        return self.site_rules.node_details.get(node.name, NodeDetails())

    def when_empty(self, node: Node) -> FreeResources:
        """Returns what the node would have free with no job and no reservation on it."""
        if node.name not in self._empty:
            claims = Claims(details=self._details(node)._replace(owner=None))
            self._empty[node.name] = next(vacancies(_emptied(node), claims, self.me, self.now))
        return self._empty[node.name]

    def at_present(self, node: Node, planned: Sequence[Job]) -> tuple[Node, Claims]:
        # A node stays marked as planned after the plan is gone, so the mark counts only if the
        # planned job may be hidden from me.
        node = node._replace(planned=node.planned and not self.sees_all_jobs)
        first = next(iter(planned), None)
        reserved = self._reservations.get(node.name, ())
        has_limit = not self._limiting_cpus.isdisjoint(node.partitions)
        return node, Claims(self._jobs_on(node), first, reserved, self._details(node), has_limit)

    def moments(self, node: Node, planned: Sequence[Job]) -> Iterator[Moment]:
        """Yields the node's free resources now, and then at each time when something comes free."""
        node, present = self.at_present(node, planned)
        yield Moment(self.now, tuple(vacancies(node, present, self.me, self.now)))
        running = present.jobs
        reserved = present.reservations
        ends = {*map(end_of, (*running, *planned)), *(each.end for each in reserved)}
        ends.update(each.start for each in reserved if each.is_mine)
        for time in sorted({max(end, self.now + 1) for end in ends} - {math.inf}):
            left = node._replace(powering_down=False)
            for job in running:
                left = _given_back(left, job) if end_of(job) <= time else left
            jobs = [job for job in running if end_of(job) > time]
            if self.sees_all_jobs and not jobs:
                left = _emptied(left)
            for job in (job for job in planned if (job.start or 0) <= time < end_of(job)):
                left = _taken(left, job)
                jobs.append(job)
            following = next((job for job in planned if (job.start or 0) > time), None)
            claims = present._replace(jobs=jobs, planned=following)
            yield Moment(time, tuple(vacancies(left, claims, self.me, time)))


def _emptied(node: Node) -> Node:
    return node._replace(
        gpus=tuple(slot._replace(taken=False) if slot.taken else slot for slot in node.gpus),
        cpus_free=node.cpus_total,
        mem_free_bytes=node.mem_total_bytes,
        powering_down=False,
        planned=False,
    )


def _given_back(node: Node, job: Job) -> Node:
    return _changed(node, job, len(job.nodes), is_taken=False)


def _taken(node: Node, job: Job) -> Node:
    return _changed(node, job, len(job.planned_nodes), is_taken=True)


def _changed(node: Node, job: Job, nodes: int, is_taken: bool) -> Node:
    """Returns the node after the job has taken or given back its resources.

    The job is assumed to be spread evenly over its `nodes` nodes.
    """

    def changed(free: int | None, total: int | None, amount: int | None) -> int | None:
        if free is None or total is None:
            return free
        share = math.ceil((amount or 0) / nodes)
        return max(0, free - share) if is_taken else min(total, free + share)

    left = Counter(
        {name.lower(): math.ceil(count / nodes) for name, count in job.gpus_by_type.items()}
    )
    slots = []
    for slot in node.gpus:
        name = slot.type.lower() if left[slot.type.lower()] else UNKNOWN_TYPE
        if slot.taken != is_taken and left[name]:
            left[name] -= 1
            slot = slot._replace(taken=is_taken)
        slots.append(slot)
    return node._replace(
        gpus=tuple(slots),
        cpus_free=changed(node.cpus_free, node.cpus_total, job.cpus),
        mem_free_bytes=changed(node.mem_free_bytes, node.mem_total_bytes, job.mem_bytes),
    )
