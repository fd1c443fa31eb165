"""This node's GPUs, with their processes beneath."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from gpuview.analysis.gpus import HeldGpu, ProcessRow
from gpuview.model.units import format_percent, format_size_pair, known_total, mean, percent
from gpuview.tables import column_types
from gpuview.tables.gpus import NODE_GPUS, STATE_TONES, model_name, node_summary, util_gauge
from gpuview.tables.layout import render
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.text.cells import DASH, Cell, cell, join, wrap
from gpuview.text.charts import gauge
from gpuview.ui.text import Fact, Series, facts, graphs, heading
from gpuview.ui.views.view import Scene, View

Combine = Callable[[Iterable[float | None]], float | None]

TALL_GRAPH = 8
INFERRED = "its job is inferred: the scheduler may number this node's GPUs in another order"


def host_line(_rows: Sequence[object], scene: Scene) -> list[Cell]:
    world = scene.world
    if not (host := world.processes.data):
        return [()]
    used, total = host.mem_used_bytes, host.mem_total_bytes
    memory = format_size_pair(used, total) if used is not None and total else DASH
    bar = max(0, min(24, (scene.width - 56) // 2))
    parts = (
        cell(world.hostname, "bold"),
        cell("CPU ", "dim") + util_gauge(host.cpu_pct, bar + 5),
        cell("RAM ", "dim") + gauge(percent(used, total), memory, bar + 1 + len(memory), 0),
        cell("load ", "dim") + cell(DASH if host.load is None else f"{host.load:.1f}"),
    )
    return [join(parts, "   ")]


def _processes_on(gpus: Sequence[HeldGpu]) -> list[ProcessRow]:
    def size(row: ProcessRow) -> int:
        return (row.use and row.use.mem_bytes) or 0

    return [row for gpu in gpus for row in sorted(gpu.processes, key=size, reverse=True)]


def _top_processes(gpus: Sequence[HeldGpu], scene: Scene) -> list[Cell]:
    """Where not all fit, each GPU's largest process comes before any GPU's second."""
    on_them = _processes_on(gpus)
    rows = scene.filter.only("user", "job").apply(GPU_PROCESSES.columns, on_them)
    if not rows:
        return [(), cell("No process is using these GPUs.", "dim")] if gpus else []
    seen: Counter[str | None] = Counter()
    ranks = []
    for row in rows:
        key = row.gpu.key if row.gpu else None
        ranks.append(seen[key])
        seen[key] += 1
    kept = sorted(sorted(range(len(rows)), key=ranks.__getitem__)[: max(0, scene.height - 2)])
    hidden = len(rows) - len(kept)
    title = f"{len(kept)} of {len(rows)} processes; all are on tab 2" if hidden else "Processes"
    table = render(GPU_PROCESSES, [rows[at] for at in kept], scene.width, scene.world.me)
    lines = [heading(title, scene.width)[1], *table]
    spare = scene.height - len(lines) - 2
    return [*lines, (), *_overall(gpus, scene.width, spare)] if spare >= 4 else lines


def _overall(gpus: Sequence[HeldGpu], width: int, height: int) -> list[Cell]:
    """In lines that would otherwise stay empty."""
    cards = [
        gpu.reading for gpu in gpus if gpu.reading.slice_index is None and not gpu.reading.fault
    ]
    moments = list(zip(*(reversed(card.trace.samples) for card in cards), strict=False))[::-1]

    def series(
        title: str, field: str, combine: Combine, top: float | None, kind: column_types.ColumnType
    ) -> Series:
        points = [(each[0].time, combine(getattr(s, field) for s in each)) for each in moments]
        return Series(title, points, top, kind.format)

    memory = known_total(card.mem_total_bytes for card in cards)
    power = known_total(card.power_limit_w for card in cards)
    shown = [
        series("Mean utilisation", "util_pct", mean, 100, column_types.PERCENT),
        series("All GPU memory", "mem_used_bytes", known_total, memory, column_types.SIZE),
    ]
    if height < 2 * TALL_GRAPH:
        return graphs(shown, width, height)
    shown += [
        series("All GPU power", "power_w", known_total, power, column_types.WATTS),
        series("Mean temperature", "temp_c", mean, 100, column_types.CELSIUS),
    ]
    return graphs(shown, width, (height - 1) // 2)


def gpu_in_words(gpu: HeldGpu) -> Cell:
    jobs = [cell(f"job {job.id} ") + cell(job.name, "bold") for job in gpu.jobs]
    alerts = [cell(alert.text, alert.tone) for alert in gpu.alerts]
    if gpu.state is None:
        alerts.append(cell("whether it is free cannot be told", "dim"))
    elif not jobs and not alerts:
        alerts.append(cell(gpu.state, STATE_TONES.get(gpu.state, "")))
    return join([*jobs, *alerts, cell(INFERRED * gpu.inferred, "dim")])


def _details(gpu: HeldGpu, scene: Scene) -> list[Cell]:
    reading, width = gpu.reading, scene.width

    def series(title: str, field: str, top: float | None, kind: column_types.ColumnType) -> Series:
        points = [(sample.time, getattr(sample, field)) for sample in reading.trace.samples]
        return Series(title, points, top, kind.format)

    health = reading.health
    known: list[Fact] = [
        ("Model", model_name(reading.name)),
        ("Bus id", reading.bus_id),
        ("Device", None if reading.minor is None else f"/dev/nvidia{reading.minor}"),
        ("Fan", None if reading.fan_pct is None else format_percent(reading.fan_pct)),
        *reading.facts,
        (
            "ECC errors",
            None if health.ecc_uncorrected is None else f"{health.ecc_uncorrected} uncorrected",
        ),
        ("Remapped rows", None if health.remapped_rows is None else str(health.remapped_rows)),
        ("UUID", reading.uuid),
    ]
    four = [
        series("Utilisation", "util_pct", 100, column_types.PERCENT),
        series("Memory", "mem_used_bytes", reading.mem_total_bytes, column_types.SIZE),
        series("Power", "power_w", reading.power_limit_w, column_types.WATTS),
        series("Temperature", "temp_c", 100, column_types.CELSIUS),
    ]
    lines = [*wrap(gpu_in_words(gpu), width), *graphs(four, width, max(3, scene.height // 7)), ()]
    lines += facts(known, width)
    if rows := _processes_on([gpu]):
        lines += [(), *render(GPU_PROCESSES, rows, width, scene.world.me)]
    return lines


NODE = View(
    "node",
    NODE_GPUS,
    empty="The driver shows no GPU.",
    label=lambda gpu: f"GPU {gpu.reading.label}",
    details=_details,
    details_need=lambda gpu, _: {"nvml": gpu.reading.key},
    summary=lambda _, scene: node_summary(scene.world, brief=scene.width < 100),
    above=host_line,
    below=_top_processes,
    preview=lambda gpu, _: [gpu_in_words(gpu)],
    copy=lambda gpu: gpu.reading.uuid or gpu.reading.label,
    job=lambda gpu, _: next(iter(gpu.jobs), None),
)
