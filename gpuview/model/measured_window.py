"""What Prometheus tells of a long window: sums of GPU time, and the readings of possible hangs."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuview.model.gpu_time import Period
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing


class Spin(NamedTuple):
    """A time in which a GPU stayed fully busy on low power."""

    start: float
    end: float
    raw_id: str  # empty where the readings name no job
    nodes: frozenset[str]
    reports: tuple[NodeReport, ...] = ()  # of those nodes, from before its start to after its end


@dataclass(frozen=True)
class MeasuredWindow(Listing[Period]):
    """The periods of a window, oldest first, and the spins that reach into it."""

    spins: tuple[Spin, ...] = ()  # after a fall of the power by half, with their readings
    unjudged_spins: tuple[Spin, ...] = ()  # one for each GPU, with or without a fall
