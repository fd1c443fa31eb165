"""How much GPU time was measured in a long window, and how it was used."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class GpuTime(NamedTuple):
    """Seconds of measured, busy and idle GPU time, each summed over GPUs."""

    measured_s: float = 0
    busy_s: float = 0  # the measured time, weighted by utilisation
    idle_s: float = 0


class NodeTotals(NamedTuple):
    """A node's GpuTime as running totals, which start at 0 and have one more entry per step."""

    measured_s: Sequence[float]
    busy_s: Sequence[float]
    idle_s: Sequence[float]


class Period(NamedTuple):
    """The GPU time in one part of the window. Steps end at multiples of `step_s`."""

    start: float
    end: float
    step_s: int
    # For each raw job id, its GPU time on each node, paired with that node's names.
    by_job: Mapping[str, Sequence[tuple[Sequence[str], GpuTime]]]
    by_node: Mapping[str, NodeTotals]  # used where the readings name no job
