"""Finds the smallest changes to a request with which the job would start now."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from gpuview.analysis.placement.plan_option import PlanOption, Start
from gpuview.model.job import UNKNOWN_TYPE
from gpuview.model.job_size import JobSize
from gpuview.model.plan import Resources
from gpuview.model.text import plural
from gpuview.model.units import GIB, MINUTE, format_duration, format_size

LEAST_TIME_S = 8 * MINUTE
TIME_TO_ACCEPT_S = 3 * MINUTE
MOST_NODES = 8  # the most that a job is spread over
SPREADING_KEEPS = 0.4  # the `kept` of spreading over more nodes, to rank it against cuts

Field = Literal["time", "gpus", "memory", "cpus", "nodes"]


class Change(NamedTuple):
    """A change to one field of a request, with which the job would start now."""

    field: Field
    resources: Resources
    start: Start
    kept: float  # the share of the original request that is left
    text: str


def gpus_in_words(resources: Resources) -> str:
    if resources.gpu_type == UNKNOWN_TYPE:
        return plural(resources.all_gpus, "GPU")
    return f"{resources.all_gpus} × {resources.gpu_type}"


def memory_in_words(resources: Resources) -> str:
    each = "" if resources.mem_per == "node" else f" a {resources.mem_per.upper()}"
    return format_size(resources.mem_bytes or 0) + each


def _starts(resources: Resources) -> str:
    if not resources.gpus:
        return "it starts now"
    return f"{gpus_in_words(resources)} {'starts' if resources.all_gpus == 1 else 'start'} now"


def _largest(
    plan_option: PlanOption, least: int, asked: int, with_value: Callable[[int], Resources]
) -> tuple[int, Start] | None:
    """Returns the largest value from `least` to below `asked` that starts now, with its start."""
    if least >= asked or not plan_option.start_now(with_value(least)):
        return None
    value = least + bisect_left(
        range(least + 1, asked), True, key=lambda each: not plan_option.start_now(with_value(each))
    )
    start = plan_option.start_now(with_value(value))
    return (value, start) if start else None


def _shorter(plan_option: PlanOption, asked: Resources) -> Iterator[Change]:
    if start := plan_option.start_now(asked._replace(time_s=LEAST_TIME_S)):
        # A gap in the schedule shrinks while the user reads the offer.
        is_a_gap = start.lasts_s < plan_option.submit_option.longest_s
        time_s = (start.lasts_s - (TIME_TO_ACCEPT_S if is_a_gap else 0)) // MINUTE * MINUTE
        if start.lasts_s < plan_option.time_s(asked):
            text = f"{_starts(asked)} for up to {format_duration(time_s)}"
            yield Change(
                "time",
                asked._replace(time_s=time_s),
                start,
                time_s / plan_option.time_s(asked),
                text,
            )


def _smaller(plan_option: PlanOption, asked: Resources) -> Iterator[Change]:
    least_gpus = (asked.nodes or 1) if asked.gpus_per == "job" else 1
    if found := _largest(
        plan_option, least_gpus, asked.gpus, lambda count: asked._replace(gpus=count)
    ):
        changed = asked._replace(gpus=found[0])
        yield Change("gpus", changed, found[1], found[0] / asked.gpus, _starts(changed))
    gib = math.ceil((asked.mem_bytes or 0) / GIB)
    if found := _largest(plan_option, 1, gib, lambda size: asked._replace(mem_bytes=size * GIB)):
        changed = asked._replace(mem_bytes=found[0] * GIB)
        text = f"{_starts(asked)} with up to {memory_in_words(changed)}"
        yield Change("memory", changed, found[1], found[0] / gib, text)
    cpus = asked.cpus_per_task or 0
    if found := _largest(plan_option, 1, cpus, lambda count: asked._replace(cpus_per_task=count)):
        text = f"{_starts(asked)} with up to {plural(found[0], 'CPU')} a task"
        yield Change(
            "cpus", asked._replace(cpus_per_task=found[0]), found[1], found[0] / cpus, text
        )


def _spread(plan_option: PlanOption, asked: Resources) -> Iterator[Change]:
    """Yields the change to the fewest additional nodes with which the job would start now.

    Only GPUs requested per job can be spread over more nodes without their number growing.
    """
    if asked.gpus_per == "job" and not (asked.tasks or asked.tasks_per_node):
        for nodes in range((asked.nodes or 1) + 1, min(asked.gpus, MOST_NODES) + 1):
            if start := plan_option.start_now(changed := asked._replace(nodes=nodes)):
                yield Change(
                    "nodes", changed, start, SPREADING_KEEPS, f"{_starts(asked)} on {nodes} nodes"
                )
                return


def changes(plan_option: PlanOption, asked: Resources, needs: JobSize) -> list[Change]:
    """Returns the changes that start the job now and still meet its `needs`, the mildest first."""
    found = (
        *_shorter(plan_option, asked),
        *_smaller(plan_option, asked),
        *_spread(plan_option, asked),
    )
    safe = (change for change in found if _is_enough(change.resources, asked, needs))
    return sorted(safe, key=lambda change: -change.kept)


def _is_enough(changed: Resources, asked: Resources, needs: JobSize) -> bool:
    has_time = changed.time_s == asked.time_s or (changed.time_s or 0) >= (needs.time_s or 0)
    memory = changed.mem_on_a_node
    return has_time and (memory == asked.mem_on_a_node or (memory or 0) >= (needs.mem_bytes or 0))
