"""Expresses a cluster's capacity and down time as rows that are split and summed like runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from gpuview.analysis.labels import Inventory
from gpuview.model.history import ClusterPast, NodeEvent
from gpuview.model.job import UNKNOWN_TYPE, Job, JobRow, Span
from gpuview.model.node import GpuSlot

UP = "UP"
DOWN = "DOWN"
UNTOLD = "UNTOLD"  # capacity whose down time is private
# GPUs that may not have been there yet. The rows cancel out in a group whose capacity is known.
IN_DOUBT = "IN_DOUBT"
_SWITCHED_OFF = ("~", "powered_down", "future")


def capacity_rows(
    scheduler: str, cluster: str | None, past: ClusterPast, window: Span, inventory: Inventory
) -> list[JobRow]:
    """Returns rows for the cluster's GPU capacity and down time within the window.

    There is a row for each of today's nodes and for each time a node was down. For each period in
    which the cluster had another size, a row without a node corrects the total. If it was smaller,
    accounting does not say which nodes it lacked, and may not say which types.
    """

    def row(
        state: str,
        node: str | None,
        gpus: int,
        by_type: Mapping[str, int],
        start: float,
        end: float,
    ) -> JobRow:
        job = Job("", "", "", "", state, scheduler, cluster, nodes=(node,) if node else ())
        span = Span(max(start, window.start), min(end, window.end))
        return JobRow(job._replace(gpus=gpus, gpus_by_type=by_type), span)

    slots = {name: gpus for (of, name), gpus in inventory.by_node.items() if of == cluster and gpus}
    tracks_types = not past.sizes or any(size.by_type for size in past.sizes)
    types = {name: _types(gpus, tracks_types) for name, gpus in slots.items()}
    since = min((size.start for size in past.sizes), default=window.start)
    state = UNTOLD if past.events is None else UP
    rows = [row(state, name, len(slots[name]), types[name], since, window.end) for name in slots]
    everything = [slot for gpus in slots.values() for slot in gpus]
    lacked_until: dict[str | None, float] = {}
    for size in past.sizes:
        for gpu_type, count in _differences(size.gpus, size.by_type, everything, inventory):
            rows.append(
                row(state, None, count, {gpu_type: count} if gpu_type else {}, size.start, size.end)
            )
            if count < 0:
                lacked_until[gpu_type] = max(size.end, lacked_until.get(gpu_type, 0))
    for (gpu_type, until), (node, held) in product(lacked_until.items(), types.items()):
        if gpu_type is None or gpu_type in held:
            by_type = {gpu_type: held[gpu_type]} if gpu_type else held
            count = sum(by_type.values())
            opposite = {gpu_type: -count} if gpu_type else {}
            rows.append(row(IN_DOUBT, node, count, by_type, since, until))
            rows.append(row(IN_DOUBT, None, -count, opposite, since, until))
    for each in _down_times(past.events or ()):
        name = each.node if each.node in slots else None
        gpus = len(slots[name]) if name else each.gpus
        rows.append(row(DOWN, name, gpus, types.get(each.node, {}), each.time, each.end))
    return [each for each in rows if each.counted and each.counted.seconds and each.job.gpus]


def _types(slots: Sequence[GpuSlot], tracks_types: bool) -> Mapping[str, int]:
    """Returns a node's GPU counts by type, named as they are for the runs on that node."""
    counts = Counter(slot.shown for slot in slots)
    return counts if tracks_types or len(counts) == 1 else {UNKNOWN_TYPE: len(slots)}


def _differences(
    gpus: int, by_type: Mapping[str, int], today: Sequence[GpuSlot], inventory: Inventory
) -> Iterator[tuple[str | None, int]]:
    """Yields, for each type, how many more GPUs the cluster had then than it has today.

    The type is None for the GPUs whose type is unknown.
    """
    left = gpus - len(today)
    # GPUs of a type that is spelt with capitals are among the untyped ones.
    has_untyped = sum(by_type.values()) < gpus
    for gpu_type, count in by_type.items():
        if has_untyped and not count:
            continue
        alike = [slot for slot in today if slot.type.lower() == gpu_type.lower()]
        if len(names := {slot.shown for slot in alike}) <= 1:
            yield next(iter(names), inventory.spelt(gpu_type)), count - len(alike)
            left -= count - len(alike)
    yield None, left


def _down_times(events: Sequence[NodeEvent]) -> Iterator[NodeEvent]:
    """Yields the periods in which nodes were down, trimmed so that a node's periods do not overlap.

    A node that was switched off to save power does not count as down.
    """
    reached: dict[str, float] = {}
    for each in sorted(events, key=lambda each: each.time):
        if not any(sign in each.state for sign in _SWITCHED_OFF):
            yield each._replace(time=max(each.time, reached.get(each.node, 0)))
            reached[each.node] = max(each.end, reached.get(each.node, 0))
