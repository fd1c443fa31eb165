"""The totals of a group of GPUs."""

from collections.abc import Callable

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.idle import is_judged
from gpuview.model.units import HOUR, known_total, mean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group


def _idle(group: Group[HeldGpu], amount: Callable[[HeldGpu], float]) -> float | None:
    """Returns the sum of `amount` over the group, or None if no GPU in it can be judged idle."""
    return known_total(amount(gpu) for gpu in group.rows if is_judged(gpu))


TOTALS = (
    Column[Group[HeldGpu]](
        "idle_gpu_hours",
        "Idle GPU-h",
        help="Idle time, added up over the GPUs",
        value=lambda g: _idle(g, lambda gpu: (gpu.idle_s or 0) / HOUR),
        type=column_types.AMOUNT,
        priority=1,
    ),
    Column[Group[HeldGpu]](
        "gpus",
        "GPUs",
        help="GPUs in the group",
        value=lambda g: len(g.rows),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Column[Group[HeldGpu]](
        "util_pct",
        "Util",
        help="Mean over the GPUs that have a reading",
        value=lambda g: mean(gpu.reading.util_pct for gpu in g.rows),
        type=column_types.PERCENT,
        priority=1,
    ),
    Column[Group[HeldGpu]](
        "mem_used_bytes",
        "Memory",
        help="GPU memory in use",
        value=lambda g: known_total(gpu.reading.mem_used_bytes for gpu in g.rows),
        type=column_types.GPU_MEMORY,
        priority=2,
    ),
    Column[Group[HeldGpu]](
        "idle",
        "Idle",
        help="GPUs that are held and idle",
        value=lambda g: _idle(g, lambda gpu: gpu.state == "idle"),
        type=column_types.COUNT,
        priority=1,
    ),
)
