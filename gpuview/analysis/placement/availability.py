"""Adds to each node what I could get of its free GPUs."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.gpus.offers import Fit, JobRequest, offer
from gpuview.analysis.placement.fit import fit
from gpuview.analysis.placement.free_resources import FreeResources, vacancies
from gpuview.analysis.placement.node_forecast import NodeForecast
from gpuview.analysis.placement.site_rules import RulesByCluster, SiteRules
from gpuview.analysis.placement.submit_options import SubmitOption, routes
from gpuview.analysis.schedule import Schedule, SchedulerAnswers
from gpuview.model.job import Job


def join_offers(
    allocations: Sequence[NodeUse], schedule: Schedule, rules: RulesByCluster, me: str
) -> list[NodeUse]:
    by_cluster = {
        (each.name, each.cluster): _ClusterOffers(
            schedule, each, rules[each.name, each.cluster], me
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
        self, schedule: Schedule, answers: SchedulerAnswers, rules: SiteRules, me: str
    ) -> None:
        self._rules, self._outlook = rules, NodeForecast(schedule, answers, rules, me)
        jobs = answers.queue.rows if answers.queue else ()
        self._routes = cache(partial(_routes_into, rules, jobs))
        self._fits = cache(partial(_all_fits, self._routes))

    def added_to(self, use: NodeUse) -> NodeUse:
        node = use.node
        partitions = node.partitions or ("",)
        ways = [route for name in partitions for route in self._routes(name) if not route.obstacle]
        may_preempt = node.in_service and any(
            job.partition in route.partition.preempts or job.qos in route.preempts
            for route in ways
            if route.preempts or route.partition.preempts
            for job in use.jobs
        )
        use = use._replace(knows_offers=self._rules.are_known, may_preempt=may_preempt)
        free = Counter(node.gpus[gpu.slot or 0] for gpu in use.gpus if gpu.state == "free")
        if not free:
            return use
        outlook = self._outlook
        node, claims = outlook.at_present(node, outlook.planned_on(node))
        left = tuple(vacancies(node, claims, outlook.me, outlook.now))
        offers = (
            offer(slot.shown, count, self._fits(JobRequest(slot.type, count), left, partitions))
            for slot, count in free.items()
        )
        return use._replace(offers=tuple(offers))


def _routes_into(rules: SiteRules, jobs: Sequence[Job], name: str) -> list[SubmitOption]:
    partition = rules.partition(name)
    found = routes(partition, rules.limits, reserved_qos=rules.reserved_qos)
    if not partition.backfills and any(_blocks_queue(job, name) for job in jobs):
        return [route._replace(obstacle=route.obstacle or "others wait first") for route in found]
    return found


def _all_fits(
    routes_into: Callable[[str], list[SubmitOption]],
    largest: JobRequest,
    left: Sequence[FreeResources],
    partitions: Sequence[str],
) -> list[Fit]:
    ways = [route for name in partitions for route in routes_into(name)]
    ways.sort(key=lambda route: (route.obstacle is not None, -route.limit_s))
    fits = (
        fit(largest._replace(gpus=count), vacancy, route)
        for count in range(1, largest.gpus + 1)
        for vacancy in left
        for route in ways
    )
    return sorted(fits, key=lambda each: (-each.request.gpus, bool(each.obstacle), -each.lasts_s))


def _blocks_queue(job: Job, partition: str) -> bool:
    is_next = job.state == "PENDING" and job.reason == "Resources"
    return is_next and partition in (job.partition or "").split(",")
