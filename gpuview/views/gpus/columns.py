"""The columns of the GPU tables, for this node and for the whole cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from gpuview.analysis.gpus.findings import NEARLY_FULL_PCT
from gpuview.analysis.gpus.held_gpu import BROKEN, HeldGpu
from gpuview.analysis.gpus.idle import is_judged
from gpuview.model.gpu import Gpu
from gpuview.model.units import (
    format_gpu_memory,
    format_gpu_memory_pair,
    percent,
)
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import DASH, UNKNOWN, Cell, cell, fit, join, width_of
from gpuview.text.charts import gauge, percent_gauge, sparkline, util_tone
from gpuview.views.cluster_column import cluster_column
from gpuview.views.findings import badge, findings_column
from gpuview.views.gpus.activity_columns import ACTIVITY_COLUMNS
from gpuview.views.gpus.states import state_cell
from gpuview.views.gpus.totals import TOTALS

HOT_C = 85
GROUPINGS = ("user", "job", "type", "state", "node", "cluster")


def model_name(name: str | None) -> str | None:
    return name and name.rpartition(" MIG ")[2].removeprefix("NVIDIA ").removeprefix("GeForce ")


def _util(gpu: HeldGpu, width: int) -> Cell:
    if gpu.reading.slice_index is not None:  # it has no utilisation, so its profile stands here
        name = cell(f"{model_name(gpu.reading.name) or 'MIG'}"[: width - 2].ljust(width - 1), "dim")
        return name + UNKNOWN
    pct = gpu.reading.util_pct
    return percent_gauge(pct, width, "util", util_tone(pct, gpu.is_held))


def _recent(gpu: HeldGpu, width: int) -> Cell:
    levels = [sample.util_pct for sample in gpu.reading.trace.samples[-width:]]
    zero_tone = "warn" if gpu.is_held else "track"
    return sparkline([None] * (width - len(levels)) + levels, "util", zero_tone)


def _recent_memory(gpu: HeldGpu, width: int) -> Cell:
    samples = gpu.reading.trace.samples[-width:]
    total = gpu.reading.mem_total_bytes
    levels = [percent(sample.mem_used_bytes, total) for sample in samples]
    return sparkline([None] * (width - len(levels)) + levels, "memory", "track")


def _memory(gpu: HeldGpu, width: int) -> Cell:
    used, total = gpu.reading.mem_used_bytes, gpu.reading.mem_total_bytes
    if used is None or not total:
        return fit(UNKNOWN if used is None else cell(format_gpu_memory(used)), width, right=True)
    pct = 100 * used / total
    tone = "warn" if pct >= NEARLY_FULL_PCT else ""
    part, _, whole = format_gpu_memory_pair(used, total).partition("/")
    return gauge(
        pct, cell(part, tone) + cell(f"/{whole}", "dim"), width, 5 + len(whole), tone or "memory"
    )


def _power(gpu: HeldGpu, _width: int) -> Cell:
    watts, limit = gpu.reading.power_w, gpu.reading.power_limit_w
    if watts is None or not limit:
        return UNKNOWN if watts is None else cell(f"{watts:.0f}W")
    return cell(f"{watts:.0f}") + cell(f"/{limit:.0f}W", "dim")


def _temperature_tone(gpu: HeldGpu) -> str:
    if gpu.reading.health.thermal_slowdown:
        return "bad"
    return "warn" if (gpu.reading.temp_c or 0) >= HOT_C else ""


def _jobs(gpu: HeldGpu, _width: int) -> Cell:
    if not gpu.job_ids:
        return UNKNOWN
    doubt = "?" if gpu.inferred else ""
    more = f" +{len(gpu.job_ids) - 1}" if len(gpu.job_ids) > 1 else ""
    return cell(gpu.job_ids[0]) + cell(doubt + more, "dim")


def _status(gpu: HeldGpu, width: int) -> Cell:
    """Draws the GPU's findings in as much detail as fits, or its state if it has none."""
    if not gpu.findings:
        return state_cell(gpu.state)
    first = gpu.findings[0]
    more = len(gpu.findings) - 1
    forms = (
        join((badge(finding, finding.message) for finding in gpu.findings), "; "),
        join((badge(finding) for finding in gpu.findings), ", "),
        badge(first) + cell(f" +{more}", "dim"),
    )
    return next((form for form in forms if width_of(form) <= width), badge(first))


def _banner(gpu: HeldGpu) -> Cell | None:
    if not gpu.reading.fault:
        return None
    holders = cell(" ".join((*gpu.job_ids, *gpu.users)))
    return join([badge(gpu.findings[0], gpu.findings[0].message), holders])


def _label(gpu: HeldGpu, _width: int) -> Cell:
    return cell(gpu.reading.label, "bold" if gpu.reading.slice_index is None else "dim")


def _counted(field: str, gpu: HeldGpu) -> Iterator[tuple[str | None, HeldGpu]]:
    """Yields the GPU under each name that it has for the grouping `field`.

    A MIG card is counted through its slices. A user or job is not credited with a reading that may
    be another's.
    """
    if gpu.reading.slices:
        return
    if field in ("user", "job") and not gpu.shows_use_by(gpu.jobs):
        gpu = gpu._replace(reading=Gpu(gpu.reading.index))
    for name in NODE_GPUS.values(gpu, field) or (None,):
        yield name, gpu


def lacks_holder(gpu: HeldGpu, _wanted: Sequence[str] = ()) -> bool:
    return gpu.state == "used" and not gpu.users


def _may_be_idle(gpu: HeldGpu, _wanted: Sequence[str] = ()) -> bool:
    return gpu.state == "used" and not gpu.reading.slices and not is_judged(gpu)


def lacks_state(gpu: HeldGpu, wanted: Sequence[str]) -> bool:
    """Returns whether there is too little evidence to say if the GPU is in a `wanted` state.

    The scheduler alone cannot tell that a GPU is idle or broken.
    """
    states = {state.lower() for state in wanted}
    if gpu.state is None or gpu.state in states:
        return gpu.state is None
    return ("idle" in states and _may_be_idle(gpu)) or not (gpu.report or states.isdisjoint(BROKEN))


COLUMNS: tuple[Column[HeldGpu], ...] = (
    cluster_column(lambda g: g.cluster),
    Column[HeldGpu](
        "node",
        "Node",
        help="The scheduler's name for the node",
        value=lambda g: g.node,
        type=column_types.NODE,
        aliases=("host",),
    ),
    Column[HeldGpu](
        "label",
        "#",
        help="The driver's index; 0/1 is MIG slice 1 of card 0",
        value=lambda g: g.reading.label,
        type=column_types.LABEL,
        priority=ALWAYS,
        aliases=("gpu",),
        draw=_label,
        exported=False,
    ),
    Column[HeldGpu](
        "index",
        "Index",
        help="The card's index",
        value=lambda g: g.reading.index,
        type=column_types.COUNT,
    ),
    Column[HeldGpu](
        "mig_index",
        "MIG slice",
        help="The slice's index on its card",
        value=lambda g: g.reading.slice_index,
        type=column_types.COUNT,
    ),
    Column[HeldGpu](
        "uuid",
        "UUID",
        help="The GPU's permanent identifier",
        value=lambda g: g.reading.uuid,
        type=column_types.TEXT,
    ),
    Column[HeldGpu](
        "name",
        "Model",
        help="The card's model, or the slice's profile",
        value=lambda g: g.reading.name,
        type=column_types.NAME,
        priority=4,
        may_move_up=True,
        draw=lambda g, _: cell(model_name(g.reading.name) or DASH),
        min_width=16,
    ),
    Column[HeldGpu](
        "type",
        "Type",
        help="The scheduler's type, or else the model in short",
        value=lambda g: g.type,
        type=column_types.GPU_TYPE,
    ),
    Column[HeldGpu](
        "util_pct",
        "Util",
        help="Share of the time in which any kernel ran",
        value=lambda g: g.reading.util_pct,
        type=column_types.PERCENT,
        priority=ALWAYS,
        aliases=("util",),
        draw=_util,
        min_width=11,
        max_width=26,
    ),
    Column[HeldGpu](
        "recent",
        "Recent",
        help="Recent utilisation, one character for each reading",
        value=lambda g: None,
        priority=3,
        draw=_recent,
        min_width=6,
        max_width=30,
        exported=False,
        live=True,
    ),
    *ACTIVITY_COLUMNS,
    Column[HeldGpu](
        "mem_used_bytes",
        "Memory",
        help="GPU memory in use, of the total",
        value=lambda g: g.reading.mem_used_bytes,
        type=column_types.GPU_MEMORY,
        priority=ALWAYS,
        aliases=("mem",),
        draw=_memory,
        min_width=13,
        max_width=26,
    ),
    Column[HeldGpu](
        "recent_memory",
        "Recent",
        help="Recent memory use, one character for each reading",
        value=lambda g: None,
        priority=6,
        draw=_recent_memory,
        min_width=8,
        max_width=16,
        exported=False,
        live=True,
    ),
    Column[HeldGpu](
        "mem_total_bytes",
        "Memory total",
        help="All of the GPU's memory",
        value=lambda g: g.reading.mem_total_bytes,
        type=column_types.SIZE,
    ),
    Column[HeldGpu](
        "temp_c",
        "Temp",
        help="Temperature in Celsius",
        value=lambda g: g.reading.temp_c,
        type=column_types.CELSIUS,
        priority=1,
        aliases=("temp",),
        tone=_temperature_tone,
    ),
    Column[HeldGpu](
        "fan_pct",
        "Fan",
        help="The fan's target speed",
        value=lambda g: g.reading.fan_pct,
        type=column_types.PERCENT,
        priority=3,
        aliases=("fan",),
    ),
    Column[HeldGpu](
        "power_w",
        "Power",
        help="Power drawn, and the power limit",
        value=lambda g: g.reading.power_w,
        type=column_types.WATTS,
        priority=2,
        aliases=("power",),
        draw=_power,
    ),
    Column[HeldGpu](
        "power_limit_w",
        "Power limit",
        help="The power limit in force",
        value=lambda g: g.reading.power_limit_w,
        type=column_types.WATTS,
    ),
    Column[HeldGpu](
        "jobs",
        "Job",
        help="The job that holds it; ? means inferred from the scheduler's index",
        value=lambda g: g.job_ids,
        type=column_types.JOBS,
        priority=ALWAYS,
        aliases=("job",),
        unread=lacks_holder,
        draw=_jobs,
    ),
    Column[HeldGpu](
        "jobs_inferred",
        "Job inferred",
        help="Whether its job is only inferred from the scheduler's GPU index",
        value=lambda g: g.inferred,
        type=column_types.FLAG,
    ),
    Column[HeldGpu](
        "users",
        "User",
        help="Owners of its jobs and processes",
        value=lambda g: g.users,
        type=column_types.USERS,
        priority=ALWAYS,
        aliases=("user",),
        unread=lacks_holder,
        min_width=9,
    ),
    Column[HeldGpu](
        "state",
        "State",
        help="free, used, idle, reserved, down, faulty or lost; an alert is shown instead",
        value=lambda g: g.state,
        type=column_types.STATE,
        priority=ALWAYS,
        unread=lacks_state,
        draw=_status,
        min_width=15,
    ),
    Column[HeldGpu](
        "idle_s",
        "Idle for",
        help="How long it has been held and quiet",
        value=lambda g: g.idle_s,
        unread=_may_be_idle,
        type=column_types.DURATION,
    ),
    Column[HeldGpu](
        "origin",
        "From",
        help="Where its reading comes from",
        value=lambda g: g.report and g.report.origin,
    ),
    Column[HeldGpu](
        "read_at",
        "Read at",
        help="When its reading was taken",
        value=lambda g: g.report and g.report.taken_at,
        type=column_types.TIME,
    ),
    Column[HeldGpu](
        "alerts",
        "Alerts",
        help="What is wrong",
        value=lambda g: tuple(finding.message for finding in g.findings),
        type=column_types.TEXTS,
        unread=lambda g, _: g.report is None,
    ),
    findings_column(attrgetter("findings"), unread=lambda g, _: g.report is None),
)

NODE_GPUS = Table(
    "GPU",
    COLUMNS,
    key=lambda gpu: (gpu.node_id, gpu.reading.key),
    banner=_banner,
    trouble=lambda gpu: gpu.trouble,
    groupings=GROUPINGS,
    pieces={field: partial(_counted, field) for field in GROUPINGS},
    totals=TOTALS,
    within={"node": "cluster", "job": "cluster"},
    csv_last=(
        "cluster",
        "sm_active_pct",
        "tensor_active_pct",
        "mem_active_pct",
        "dram_active_pct",
        "nvlink_bytes_per_s",
        "findings",
    ),
)

_PRIORITIES_IN_THE_CLUSTER = {
    "node": ALWAYS,
    "type": 2,
    "name": None,
    "fan_pct": None,
    "origin": 5,
    "recent_memory": None,
}

CLUSTER_GPUS = replace(NODE_GPUS.with_priorities(_PRIORITIES_IN_THE_CLUSTER), banner=None)
