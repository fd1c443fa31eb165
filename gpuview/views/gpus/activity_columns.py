"""Columns for finer GPU activity. Utilisation alone says only that some kernel was running."""

from operator import attrgetter

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.tables import column_types
from gpuview.tables.column import Column


def _activity(
    key: str,
    heading: str,
    help: str,
    priority: int | None,
    alias: str,
    is_sampled: bool = True,
    type: column_types.ColumnType = column_types.PERCENT,
) -> Column[HeldGpu]:
    return Column[HeldGpu](
        key,
        heading,
        help=help,
        value=attrgetter(f"reading.{key}"),
        type=type,
        priority=priority,
        aliases=(alias,),
        is_sampled=is_sampled,
    )


ACTIVITY_COLUMNS = (
    _activity("sm_active_pct", "SM", "Share of its multiprocessors that had work", 4, "sm_active"),
    _activity(
        "tensor_active_pct",
        "Tensor",
        "Share of the time in which its tensor cores worked",
        5,
        "tensor",
    ),
    _activity(
        "mem_active_pct",
        "Mem busy",
        "Share of the time in which its memory was read or written",
        5,
        "mem_active",
        is_sampled=False,
    ),
    _activity("dram_active_pct", "DRAM", "Share of its memory bandwidth in use", None, "dram"),
    _activity(
        "nvlink_bytes_per_s",
        "NVLink",
        "NVLink traffic, in and out",
        7,
        "nvlink",
        type=column_types.RATE,
    ),
)
