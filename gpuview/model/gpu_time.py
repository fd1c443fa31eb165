"""How much GPU time was measured in a long window, and how it was used."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

NOTICE_OVER_GPU_HOURS = 24  # of waste, for a user to get a notice
UNUSED_PCT = 1  # a mean under this means that a GPU did next to nothing


class GpuTime(NamedTuple):
    """Seconds of GPU time, each summed over GPUs. No second is in two parts of the waste."""

    measured_s: float = 0
    busy_s: float = 0  # the measured time, weighted by utilisation
    idle_s: float = 0
    low_use_s: float = 0
    hung_s: float = 0
    maybe_hung_s: float = 0  # a hang or light work, which is no part of the waste

    @property
    def wasted_s(self) -> float:
        return self.idle_s + self.low_use_s + self.hung_s

    def times(self, factor: float) -> "GpuTime":
        return self if factor == 1 else GpuTime(*(seconds * factor for seconds in self))


def summed(times: Iterable[GpuTime]) -> GpuTime:
    return GpuTime(*map(sum, zip(*times, strict=True)))


class Portion(NamedTuple):
    """A run's GPU time between two moments, on one of its nodes or on all of them."""

    start: float
    end: float
    node: str | None
    time: GpuTime


class Measured(NamedTuple):
    """A run's measured GPU time, by where and when it was spent."""

    portions: tuple[Portion, ...]
    unknown: tuple[str, ...] = ()  # the fields of GpuTime that its source cannot tell

    @property
    def total(self) -> GpuTime:
        portions = self.portions
        return portions[0].time if len(portions) == 1 else summed(each.time for each in portions)

    def between(self, start: float, end: float) -> "Measured":
        """Returns the part between those times. Each portion is spread evenly over its own time."""
        kept = []
        for each in self.portions:
            first = max(start, each.start)
            last = min(end, each.end)
            if first < last:
                share = (last - first) / (each.end - each.start)
                kept.append(Portion(first, last, each.node, each.time.times(share)))
        return Measured(tuple(kept), self.unknown)


class NodeTotals(NamedTuple):
    """A node's GpuTime as running totals, which start at 0 and have one more entry per step."""

    measured_s: Sequence[float]
    busy_s: Sequence[float]
    idle_s: Sequence[float]
    low_use_s: Sequence[float]


class Period(NamedTuple):
    """The GPU time in a part of the window, a day at most. Steps end at multiples of `step_s`."""

    start: float
    end: float
    step_s: int
    # For each raw job id, its GPU time on each node, paired with that node's names.
    by_job: Mapping[str, Sequence[tuple[Sequence[str], GpuTime]]]
    by_node: Mapping[str, NodeTotals]  # used where the readings name no job
    has_power: bool = False  # without it, a hang cannot be told from work
