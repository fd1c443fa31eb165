"""Adds to each node how many of its free GPUs a job of mine could get."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.gpus.offers import Fit, JobRequest, offer
from gpuview.analysis.placement.fit import fit
from gpuview.analysis.placement.free_resources import FreeResources, vacancies
from gpuview.analysis.placement.node_forecast import NodeForecast
from gpuview.analysis.placement.site_rules import RulesByCluster, SiteRules
from gpuview.analysis.placement.submit_options import SubmitOption, queue_option, routes
from gpuview.analysis.schedule import Schedule, SchedulerAnswers
from gpuview.model.job import Job
from gpuview.model.limits import QueueRules

# A node's partition, with its rules on that node if it has any of its own there.
Entrance = tuple[str, QueueRules | None]


def join_offers(
    allocations: Sequence[NodeUse], schedule: Schedule, rules_by_cluster: RulesByCluster, me: str
) -> list[NodeUse]:
    by_cluster = {
        (each.name, each.cluster): _ClusterOffers(
            schedule, each, rules_by_cluster[each.name, each.cluster], me
        )
        for each in schedule.schedulers
    }
    return [
        by_cluster[answers.name, answers.cluster].added_to(use)
        for use in allocations
        if (answers := schedule.of(use.node))
    ]


class _ClusterOffers:
    def __init__(
        self, schedule: Schedule, answers: SchedulerAnswers, site_rules: SiteRules, me: str
    ) -> None:
        self._site_rules = site_rules
        self._forecast = NodeForecast(schedule, answers, site_rules, me)
        jobs = answers.queue.rows if answers.queue else ()
        self._on_hosts = site_rules.on_hosts(answers.queue)
        self._options_for = cache(partial(_options_for, site_rules, jobs))
        self._fits = cache(partial(_all_fits, self._options_for))

    def added_to(self, use: NodeUse) -> NodeUse:
        node = use.node
        partitions = tuple(
            (name, self._on_hosts.get((name, node.name))) for name in node.partitions or ("",)
        )
        options = [
            option
            for entrance in partitions
            for option in self._options_for(entrance)
            if not option.obstacle
        ]
        may_preempt = node.in_service and any(option.may_preempt(use.jobs) for option in options)
        is_in_doubt = any(rules and rules.doubt for _, rules in partitions)
        is_known = self._site_rules.are_known and not is_in_doubt
        use = use._replace(knows_offers=is_known, may_preempt=may_preempt)
        free = Counter(node.gpus[gpu.slot or 0] for gpu in use.gpus if gpu.state == "free")
        if not free:
            return use
        forecast = self._forecast
        node, claims = forecast.at_present(node, forecast.planned_on(node))
        remaining = tuple(vacancies(node, claims, forecast.me, forecast.now))
        offers = (
            offer(
                slot.shown, count, self._fits(JobRequest(slot.type, count), remaining, partitions)
            )
            for slot, count in free.items()
        )
        return use._replace(offers=tuple(offers))


def _options_for(
    site_rules: SiteRules, jobs: Sequence[Job], entrance: Entrance
) -> list[SubmitOption]:
    """Returns my submit options for a partition.

    Without backfill, all are blocked while another job waits there for resources.
    """
    name, rules = entrance
    if rules:
        return [queue_option(name, rules)]
    partition = site_rules.partition(name)
    found = routes(partition, site_rules.limits, reserved_qos=site_rules.reserved_qos)
    if not partition.backfills and any(_blocks_queue(job, name) for job in jobs):
        return [
            option._replace(obstacle=option.obstacle or "others wait first") for option in found
        ]
    return found


def _all_fits(
    options_for: Callable[[Entrance], list[SubmitOption]],
    largest: JobRequest,
    remaining: Sequence[FreeResources],
    partitions: Sequence[Entrance],
) -> list[Fit]:
    """Returns a fit for each GPU count and submit option: most GPUs first, then longest lasting."""
    options = [option for entrance in partitions for option in options_for(entrance)]
    options.sort(key=lambda option: (option.obstacle is not None, -option.limit_s))
    fits = (
        fit(largest._replace(gpus=count), free_resources, option)
        for count in range(1, largest.gpus + 1)
        for free_resources in remaining
        for option in options
    )
    return sorted(fits, key=lambda each: (-each.request.gpus, bool(each.obstacle), -each.lasts_s))


def _blocks_queue(job: Job, partition: str) -> bool:
    is_next = job.state == "PENDING" and job.reason == "Resources"
    return is_next and partition in (job.partition or "").split(",")
