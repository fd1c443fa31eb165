"""How much GPU time was measured in a long window, and how it was used."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class GpuTime(NamedTuple):
    """Each is added up over GPUs."""

    measured_s: float = 0
    busy_s: float = 0  # the measured time, weighted by utilisation
    idle_s: float = 0


class NodeTotals(NamedTuple):
    """The fields of GpuTime as running totals: the first is 0, and each step adds one."""

    measured_s: Sequence[float]
    busy_s: Sequence[float]
    idle_s: Sequence[float]


class Period(NamedTuple):
    """A part of the window. Its steps end on the multiples of their length."""

    start: float
    end: float
    step_s: int
    # By raw id, each with the names of a node. By node, where the readings name no job.
    by_job: Mapping[str, Sequence[tuple[Sequence[str], GpuTime]]]
    by_node: Mapping[str, NodeTotals]
