"""Decides whether a request of mine fits on a node, and for how long. Preemption is ignored."""

import math
from collections.abc import Iterator, Mapping

from gpuview.analysis.gpus.offers import Fit, JobRequest
from gpuview.analysis.placement.free_resources import FreeResources
from gpuview.analysis.placement.submit_options import SubmitOption
from gpuview.model.job import Job
from gpuview.model.limits import CLOSED, RUNNING_JOBS, SUBMITTED_JOBS, Limit, resource_in_words
from gpuview.model.partition import Partition
from gpuview.model.units import MINUTE

Amounts = Mapping[str, float]  # keyed by the resource names that limits use

NO_MEMORY = "no memory left"


def fit(request: JobRequest, free_resources: FreeResources, option: SubmitOption) -> Fit:
    """Returns whether the request could start in these free resources, and how long it may run."""
    on_node = _amounts(request, free_resources, option.partition)
    amounts = _in_all(request, on_node, option.partition)
    submission = option.submission._replace(reservation=free_resources.reservation)
    if obstacle := next(_obstacles(request, on_node, free_resources, option), None):
        return Fit(request, submission, obstacle)
    for limit in option.limits:
        if obstacle := _limit_obstacle(limit, on_node if limit.over == "node" else amounts):
            return Fit(request, submission, obstacle, limit=limit)
    lasts_s, ends_with = min(
        _time_limits(amounts, free_resources, option), key=lambda each: each[0]
    )
    if lasts_s < MINUTE:
        return Fit(request, submission, ends_with or "time limit")
    charges = tuple(
        (limit, amounts[limit.resource])
        for limit in option.limits
        if limit.is_shared and limit.measure == "amount" and limit.resource in amounts
        if limit.resource not in (RUNNING_JOBS, SUBMITTED_JOBS)  # one job may span the nodes
    )
    return Fit(request, submission, None, lasts_s, ends_with, charges)


def _cpus_and_memory(
    request: JobRequest, free_resources: FreeResources, partition: Partition
) -> tuple[int, int]:
    asked = request.whole
    defaults = partition.defaults
    threads = free_resources.threads_per_core
    per_gpu = asked.cpus_per_gpu or (None if asked.cpus_per_task else defaults.cpus_per_gpu)
    for_tasks = asked.tasks_on_a_node * (asked.cpus_per_task or 1)
    cpus = max((per_gpu or 0) * request.gpus, for_tasks, asked.least_cpus or 0)
    cpus = math.ceil(cpus / threads) * threads
    if partition.gives_whole_nodes or asked.is_exclusive:
        cpus = max(cpus, free_resources.cpus or 0)
    if asked.mem_bytes:
        memory = asked.mem_bytes * {"node": 1, "cpu": cpus, "gpu": request.gpus}[asked.mem_per]
        return max(cpus, math.ceil(memory / (partition.max_mem_per_cpu_bytes or math.inf))), memory
    return cpus, (
        (defaults.mem_per_gpu_bytes or 0) * request.gpus
        or (defaults.mem_per_cpu_bytes or 0) * cpus
        or defaults.mem_per_node_bytes
        or 1  # with no default, a job has to name its own
    )


def _amounts(request: JobRequest, free_resources: FreeResources, partition: Partition) -> Amounts:
    cpus, memory = _cpus_and_memory(request, free_resources, partition)
    takes_all = partition.gives_whole_nodes or request.whole.is_exclusive
    gpus = dict(free_resources.gpus) if takes_all else {request.gpu_type: request.gpus}
    return amounts_of(gpus, cpus, memory, 1, partition)


def _in_all(request: JobRequest, amounts: Amounts, partition: Partition) -> Amounts:
    """Returns the amounts of the whole job, given its amounts on one node."""
    if (nodes := request.whole.nodes or 1) == 1:
        return amounts
    gpus = request.whole.all_gpus if amounts["gpu"] == request.gpus else amounts["gpu"] * nodes
    return amounts_of(
        {request.gpu_type: gpus}, amounts["cpu"] * nodes, amounts["mem"] * nodes, nodes, partition
    )


def amounts_of(
    gpus: Mapping[str, float], cpus: float, memory: float, nodes: int, partition: Partition
) -> Amounts:
    amounts = {"cpu": cpus, "mem": memory, "node": nodes, "gpu": sum(gpus.values())}
    amounts |= {f"gpu:{gpu_type.lower()}": count for gpu_type, count in gpus.items()}
    return amounts | {"billing": _billing(amounts, partition), RUNNING_JOBS: 1, SUBMITTED_JOBS: 1}


def _billing(amounts: Amounts, partition: Partition) -> int:
    billed = {name: weight * amounts.get(name, 0) for name, weight in partition.billing_weights}
    if not partition.bills_largest or not billed:
        return math.floor(sum(billed.values()) if billed else amounts["cpu"])
    added = {name for name in billed if partition.adds_gpus_to_largest and name.startswith("gpu")}
    largest = max((cost for name, cost in billed.items() if name not in added), default=0)
    return math.floor(largest + sum(billed[name] for name in added))


def amounts_of_job(job: Job, partition: Partition) -> Amounts:
    return amounts_of(
        job.gpus_by_type, job.cpus or 0, job.mem_bytes or 0, job.node_count or 0, partition
    )


def _obstacles(
    request: JobRequest, amounts: Amounts, free_resources: FreeResources, option: SubmitOption
) -> Iterator[str]:
    partition = option.partition
    yield from filter(None, (option.obstacle, free_resources.obstacle))
    is_admitted = free_resources.admission.admits(option.lineage, option.qos, partition.name)
    if not is_admitted or (option.needs_reservation and not free_resources.reservation):
        yield CLOSED
    if (partition.gives_whole_nodes or request.whole.is_exclusive) and not free_resources.is_empty:
        yield "whole nodes only"
    if partition.one_user_a_node and free_resources.has_other_users:
        yield "another user's node"
    if request.gpus > free_resources.free_gpus(request.gpu_type):
        yield "reserved"
    if (
        free_resources.cpus is not None
        and amounts["cpu"] > free_resources.cpus
        and not partition.shares_cpus
    ):
        yield "no CPU left"
    if cap := partition.max_cpus_per_node:
        in_others = sum(
            cpus for name, cpus in free_resources.cpus_by_partition if name != partition.name
        )
        if amounts["cpu"] + max(0, free_resources.cpus_taken - in_others) > cap:
            yield "the partition's CPU limit"
    # Slurm needs the default memory per GPU to be free, even if the job asks for less per node.
    by_default = 0 if request.whole.mem_per == "gpu" else partition.defaults.mem_per_gpu_bytes or 0
    needed = max(amounts["mem"], by_default * request.gpus)
    if free_resources.mem_bytes is not None and needed > free_resources.mem_bytes:
        yield NO_MEMORY
    if amounts["mem"] > (partition.max_mem_per_node_bytes or math.inf):
        yield "the partition's memory limit"


def _limit_obstacle(limit: Limit, amounts: Amounts) -> str | None:
    amount = amounts.get(limit.resource, 0)
    if limit.measure == "amount" and amount and limit.used + amount > limit.limit:
        return limit.in_words
    # A job can always ask for more CPUs or memory than the default.
    if limit.measure == "minimum" and limit.resource not in ("cpu", "mem") and amount < limit.limit:
        return f"{limit.name}'s {resource_in_words(limit.resource)} minimum"
    return None


def _time_limits(
    amounts: Amounts, free_resources: FreeResources, option: SubmitOption
) -> Iterator[tuple[float, str | None]]:
    yield option.limit_s, None
    yield free_resources.lasts_s, free_resources.ends_with
    for limit in option.limits:
        if limit.measure.endswith("seconds") and (amount := amounts.get(limit.resource)):
            yield (limit.limit - limit.used) / amount // MINUTE * MINUTE, limit.in_words
