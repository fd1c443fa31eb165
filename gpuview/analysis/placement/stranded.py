"""Explains why a node's GPUs stand unused while jobs wait for GPUs of that type."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.labels import is_of_type
from gpuview.analysis.placement.waiting import suits
from gpuview.analysis.schedule import Schedule, SchedulerAnswers
from gpuview.model.finding import Finding, Severity
from gpuview.model.job import Job
from gpuview.model.node import Node, NodeId
from gpuview.model.text import plural
from gpuview.model.units import format_size, format_time
from gpuview.schedulers.dialects import DIALECTS

STRANDED = "stranded"


class Need(NamedTuple):
    """What a pending job needs on each of its nodes."""

    gpus: int
    cpus: float
    mem_bytes: float


class _Demand:
    """The needs of one cluster's pending GPU jobs that are eligible to start."""

    def __init__(self, answers: SchedulerAnswers) -> None:
        dialect = DIALECTS[answers.name]
        self.planned = answers.queue.planned_by_node if answers.queue else {}
        # One job stands for all that can go to the same places.
        self._examples: dict[object, Job] = {}
        self._needs: dict[object, set[Need]] = defaultdict(set)
        if not answers.queue:
            return
        for job in answers.queue.rows:
            if job.state == "PENDING" and job.gpus and dialect.is_eligible(job):
                nodes = job.node_count or 1
                kind = job.partition, job.requests, job.required_nodes, *job.gpus_by_type
                self._examples.setdefault(kind, job)
                self._needs[kind].add(
                    Need(job.gpus // nodes, (job.cpus or 0) / nodes, (job.mem_bytes or 0) / nodes)
                )

    def needs_on(self, node: Node) -> set[Need] | None:
        """Returns the needs of the pending jobs that could use this node's unused GPUs.

        Returns None if no job waits for those GPU types at all.
        """
        unused = {slot for slot in node.gpus if not slot.taken}
        kinds = [
            kind
            for kind, job in self._examples.items()
            if any(is_of_type(slot, name) for slot in unused for name in job.gpus_by_type)
        ]
        suited = (self._needs[kind] for kind in kinds if suits(node, self._examples[kind]))
        return set[Need]().union(*suited) if kinds else None


def stranded_gpus(schedule: Schedule) -> dict[NodeId, Finding]:
    demands = {
        (each.name, each.cluster): _Demand(each)
        for each in schedule.schedulers
        if each.queue and each.queue.has_everybody and DIALECTS[each.name].can_plan
    }
    found = {}
    for node in schedule.nodes:
        answers = schedule.of(node)
        demand = demands.get((answers.name, answers.cluster)) if answers else None
        if demand and node.in_service and (needs := demand.needs_on(node)) is not None:
            planned = next(iter(demand.planned.get(node.name, ())), None)
            causes = _causes(node, needs, planned, schedule.jobs_on(node))
            if finding := next(causes, None):
                found[node.id] = finding
    return found


def _causes(
    node: Node, needs: set[Need], planned: Job | None, jobs: Sequence[Job]
) -> Iterator[Finding]:
    """Yields the reasons why the node's GPUs are stranded; only the first one is meaningful.

    It yields nothing if a pending job fits, since that job is about to start.
    """
    free = 0 if node.reserved else sum(not (slot.taken or slot.reserved) for slot in node.gpus)

    def finding(severity: Severity, brief: str, why: str, *evidence: str) -> Finding:
        message = f"It has GPUs unused while jobs wait: {why}."
        return Finding(STRANDED, severity, brief, message, "", evidence, node.name)

    if not free:
        yield finding("info", "reserved", "reserved")
    if not needs:
        why = "their partitions, features or lists of nodes leave it out"
        yield finding("warn", "of use to no waiting job", why)
    # Where no job is small enough, their needs are scaled down to the GPUs that are free.
    fitting = [need for need in needs if need.gpus <= free]
    scaled = fitting or [
        Need(free, n.cpus * free / n.gpus, n.mem_bytes * free / n.gpus) for n in needs
    ]
    cpus = math.inf if node.cpus_free is None else node.cpus_free
    memory = math.inf if node.mem_free_bytes is None else node.mem_free_bytes
    with_cpus = [need for need in scaled if need.cpus <= cpus]
    if not with_cpus:
        taker = _taker(jobs, node, lambda job: job.cpus, node.cpus_total, "{:.0f} CPUs".format)
        yield finding("warn", "no CPUs left", "no CPUs are left", *taker)
    if not any(need.mem_bytes <= memory for need in with_cpus):
        taker = _taker(jobs, node, lambda job: job.mem_bytes, node.mem_total_bytes, format_size)
        yield finding("warn", "no memory left", "no memory is left", *taker)
    if planned:
        when = f" at {format_time(planned.start)}" if planned.start else ""
        evidence = f"job {planned.id} of {planned.user} is planned here{when}"
        yield finding("info", "held for a larger job", "held for a larger job", evidence)
    if not fitting:
        least = min(need.gpus for need in needs)
        yield finding("info", "scattered", f"the smallest needs {least} on one node")


def _taker(
    jobs: Sequence[Job],
    node: Node,
    amount_of: Callable[[Job], float | None],
    total: float | None,
    in_words: Callable[[float], str],
) -> Iterator[str]:
    """Yields a line that names the job that most exceeds its GPUs' share of the node's resource."""

    def here(job: Job) -> tuple[float, float]:
        return (amount_of(job) or 0) / len(job.nodes), (job.gpus or 0) / len(job.nodes)

    def excess(job: Job) -> float:
        amount, gpus = here(job)
        return amount - (total or 0) * gpus / len(node.gpus)

    if job := max(jobs, key=excess, default=None):
        amount, gpus = here(job)
        with_gpus = plural(round(gpus), "GPU") if gpus else "no GPU"
        about = "about " if len(job.nodes) > 1 else ""
        yield f"job {job.id} of {job.user} has {about}{in_words(amount)} here, with {with_gpus}"
