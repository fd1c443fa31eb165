"""Plans where a job would start soonest, with a row for each partition and GPU type."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.placement.changes import Change, changes
from gpuview.analysis.placement.doubts import PLUGIN, PREEMPTION, TOPOLOGY, doubts
from gpuview.analysis.placement.fit import NO_MEMORY
from gpuview.analysis.placement.node_forecast import NodeForecast
from gpuview.analysis.placement.plan_option import PlanOption, Start
from gpuview.analysis.placement.site_rules import RulesByCluster
from gpuview.analysis.placement.submit_options import SubmitOption, routes
from gpuview.analysis.schedule import Schedule
from gpuview.model.job import UNKNOWN_TYPE
from gpuview.model.limits import CLOSED
from gpuview.model.node import Node
from gpuview.model.partition import Submission
from gpuview.model.plan import PlanRequest, Resources
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.schedulers.dialects import DIALECTS

MOST_NODES = 64  # the most that a job is given if it names no node count

_ON_AN_EMPTY_NODE = {
    "reserved": "no node has so many GPUs",
    "no CPU left": "no node has so many CPUs",
    NO_MEMORY: "no node has so much memory",
}


class PlanRow(NamedTuple):
    cluster: str | None
    partition: str
    request: PlanRequest  # with this row's type of GPU, and its number of nodes
    submission: Submission
    reason: str | None  # why it does not start now
    start: Start | None = None
    starts_now: bool = False
    can_start: bool = True
    changes: Sequence[Change] = ()
    is_in_my_cluster: bool = True
    doubts: tuple[str, ...] = ()  # why it may turn out otherwise

    @property
    def rank(self) -> tuple[bool, bool, float, float]:
        kept = self.changes[0].kept if self.changes else 0
        return (
            not self.starts_now,
            not self.can_start,
            self.start.time if self.start else math.inf,
            -kept,
        )


def join_plan(
    request: PlanRequest, schedule: Schedule, rules_by_cluster: RulesByCluster, me: str
) -> list[PlanRow] | None:
    """Returns the plan's rows, the soonest start first.

    Returns None until everything that decides whether a job can start has been read.
    """
    waiting = request.waiting_job
    rows = list[PlanRow]()
    for answers in schedule.schedulers:
        is_elsewhere = waiting and answers.cluster not in (None, waiting.key.cluster)
        if is_elsewhere or not DIALECTS[answers.name].can_plan or answers.nodes_status == "absent":
            continue
        site_rules = rules_by_cluster[answers.name, answers.cluster]
        if not site_rules.are_known or not answers.nodes:
            return None
        forecast = NodeForecast(schedule, answers, site_rules, me, waiting and waiting.key)
        for partition, nodes in _candidates(forecast, request).items():
            rows += _rows_of_partition(forecast, request, partition, nodes)
    is_listed = (row for row in rows if row.reason != CLOSED or request.partitions)
    return sorted(is_listed, key=lambda row: row.rank)


def _candidates(forecast: NodeForecast, request: PlanRequest) -> dict[str, list[Node]]:
    """Returns, by partition, the nodes that the request's placement allows."""
    found = defaultdict(list)
    is_all_named = len(request.required_nodes) >= (request.resources.nodes or 1)
    reserved = forecast.my_reserved_nodes(request.submission.reservation)
    for node in forecast.nodes:
        is_barred = (
            node.name in request.excluded_nodes
            or (is_all_named and node.name not in request.required_nodes)
            or (reserved and node.name not in reserved)
        )
        dialect = DIALECTS[node.scheduler or ""]
        if not is_barred and dialect.meets_constraint(node, request.constraint):
            for partition in node.partitions:
                if partition in (request.partitions or [partition]):
                    found[partition].append(node)
    return found


def _rows_of_partition(
    forecast: NodeForecast, request: PlanRequest, partition: str, nodes: Sequence[Node]
) -> list[PlanRow]:
    """Returns a row for each type of GPU, or one for a mix if no single type could ever do."""
    asked = request.resources
    if not asked.gpus:
        return [_row(forecast, request, partition, nodes)]
    by_type = defaultdict(list)
    for node in nodes:
        for gpu_type in dict.fromkeys(slot.type for slot in node.gpus):
            if asked.gpu_type.lower() in (UNKNOWN_TYPE, gpu_type.lower()):
                by_type[gpu_type].append(node)
    rows = [
        _row(forecast, request._replace(resources=asked._replace(gpu_type=name)), partition, alike)
        for name, alike in by_type.items()
    ]
    if len(rows) > 1 and not any(row.can_start for row in rows):
        mixed = _row(forecast, request, partition, [node for node in nodes if node.gpus])
        return [mixed] if mixed.can_start else rows
    return rows


def _least_nodes(request: PlanRequest, nodes: Sequence[Node]) -> int:
    """Returns the fewest nodes that hold the job's GPUs and tasks, if it names no node count."""
    asked = request.resources
    most_gpus = max(
        sum(asked.gpu_type in (slot.type, UNKNOWN_TYPE) for slot in node.gpus) for node in nodes
    )
    by_gpus = asked.all_gpus / most_gpus if asked.gpus and asked.gpus_per in ("job", "task") else 1
    cpus = (asked.tasks or 1) * (asked.cpus_per_task or 1)
    by_cpus = min(asked.tasks or 1, cpus / max(node.cpus_total or cpus for node in nodes))
    wanted = math.ceil(max(by_gpus, by_cpus, len(request.required_nodes), 1))
    return min(MOST_NODES, wanted, asked.tasks or wanted)  # sbatch gives no node without a task


def _row(
    forecast: NodeForecast, request: PlanRequest, partition: str, nodes: Sequence[Node]
) -> PlanRow:
    """Returns the partition's row for my best submit option. In a tie, the default option wins."""
    asked = request.resources._replace(
        nodes=request.resources.nodes or _least_nodes(request, nodes)
    )
    request = request._replace(resources=asked)
    site_rules = forecast.site_rules
    best = None
    for submit_option in routes(
        site_rules.partition(partition),
        site_rules.limits,
        asked.nodes or 1,
        request.submission,
        site_rules.reserved_qos,
    ):
        row = _judged(PlanOption(forecast, request, nodes, submit_option), request, forecast)
        row = row._replace(doubts=tuple(_doubts(row, submit_option, nodes, forecast)))
        best = row if best is None or row.rank < best.rank else best
        if best.starts_now:
            break
    assert best  # a partition has at least one submit option
    return _in_doubt(best) if request.not_understood else best


def _doubts(
    row: PlanRow, option: SubmitOption, nodes: Sequence[Node], forecast: NodeForecast
) -> Iterator[str]:
    """Yields what the site has, and a plan leaves out, that may overrule this row."""
    site_rules = forecast.site_rules
    if not row.can_start and not row.changes:  # only a plugin could make such a job possible
        yield from [PLUGIN] if site_rules.has_submit_plugin else ()
        return
    yield from doubts(site_rules, nodes)
    sizes = row.request.resources, *(change.resources for change in row.changes)
    if site_rules.limits.has_topology and any((each.nodes or 1) > 1 for each in sizes):
        yield TOPOLOGY
    if row.can_start and not row.starts_now and forecast.may_preempt(option, nodes):
        yield PREEMPTION


def _in_doubt(row: PlanRow) -> PlanRow:
    """Returns the row without the promises that an unrecognised sbatch option might break."""
    if not row.can_start:
        return row._replace(changes=())
    unknown = f"not understood: {' '.join(row.request.not_understood)}"
    reason = f"{row.reason}; {unknown}" if row.reason else f"the rest fits, but {unknown}"
    return row._replace(reason=reason, start=None, starts_now=False, changes=())


def _judged(plan_option: PlanOption, request: PlanRequest, forecast: NodeForecast) -> PlanRow:
    asked = request.resources
    submit_option = plan_option.submit_option
    node = plan_option.nodes[0]
    reservation = request.submission.reservation
    row = PlanRow(
        node.cluster,
        submit_option.partition.name,
        request,
        submit_option.submission._replace(reservation=reservation),
        submit_option.obstacle,
        is_in_my_cluster=node.in_my_cluster,
    )
    if submit_option.obstacle:
        return row._replace(can_start=False)
    if reservation and not forecast.my_reserved_nodes(reservation):
        return row._replace(reason=f"you have no reservation {reservation}", can_start=False)
    if start := plan_option.start_now(asked):
        return row._replace(start=start, starts_now=True, submission=start.submission)
    row = row._replace(changes=changes(plan_option, asked, request.needs))
    if never := _why_never(plan_option, asked):
        return row._replace(reason=never, can_start=False)
    start = plan_option.start_later(asked) if forecast.sees_all_jobs else None
    reason = ", ".join(_why_not_now(plan_option, asked))
    return row._replace(
        reason=reason, start=start, submission=start.submission if start else row.submission
    )


def _why_never(plan_option: PlanOption, asked: Resources) -> str | None:
    """Returns why the job could not start even on an empty cluster, or None if it could."""
    rooms = plan_option.rooms_when_empty(asked)
    if plan_option.start_among(rooms, asked, 0):
        return None
    fits = [room.fit for _, room in rooms]
    if not (fitting := [each for each in fits if not each.obstacle]):
        # Obstacles are checked in order, so the node with the latest one comes closest to fitting.
        order = list(_ON_AN_EMPTY_NODE)
        closest = max(
            fits,
            key=lambda each: order.index(each.obstacle) if each.obstacle in order else len(order),
        )
        if limit := closest.limit:
            return f"{closest.obstacle} is {limit.figure(limit.limit)}"
        return _ON_AN_EMPTY_NODE.get(closest.obstacle or "", closest.obstacle)
    longest = max(fitting, key=lambda each: each.lasts_s)
    if longest.lasts_s < plan_option.time_s(asked):
        return f"{longest.ends_with or 'its time limit'} allows {format_duration(longest.lasts_s)}"
    return f"too few nodes fit: {len(fitting)}"


def _why_not_now(plan_option: PlanOption, asked: Resources) -> Iterator[str]:
    in_service = [
        (node, room) for node, room in plan_option.rooms_when_empty(asked) if node.in_service
    ]
    if not plan_option.start_among(in_service, asked, 0):
        yield "the nodes that fit are down"
        return
    obstacles = Counter[str]()
    for _, room in plan_option.rooms_now(asked):
        found = room.fit
        if limit := found.limit:
            taken = f"{limit.figure(limit.used)} of {limit.figure(limit.limit)} taken"
            obstacles[f"{found.obstacle}: {taken}"] += 1
        elif found.obstacle not in (None, "reserved"):
            obstacles[found.obstacle or ""] += 1
        elif not found.obstacle and found.ends_with and found.lasts_s < plan_option.time_s(asked):
            obstacles[found.ends_with] += 1
    too_few = "too few GPUs are free" if asked.gpus else "too few nodes are free"
    yield obstacles.most_common(1)[0][0] if obstacles else too_few
    if ahead := sum(job.unthrottled_tasks for job in plan_option.jobs_ahead):
        yield f"{plural(ahead, 'job')} ahead"
