"""The details page of one of this node's GPUs."""

from collections.abc import Sequence

from gpuview.analysis.gpus.held_gpu import HeldGpu, ProcessRow
from gpuview.model import roles
from gpuview.model.units import format_percent, format_time
from gpuview.model.xid import xid_in_words
from gpuview.tables.layout import render
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.text.graphs import graphs_within
from gpuview.text.page import Fact, facts, heading
from gpuview.views.findings import badge
from gpuview.views.gpus.activity_columns import ACTIVITY_COLUMNS
from gpuview.views.gpus.columns import model_name
from gpuview.views.gpus.graphs import metrics
from gpuview.views.gpus.job_lanes import NamedGpu
from gpuview.views.gpus.states import state_cell
from gpuview.views.processes.columns import PROCESSES_OF_A_GPU
from gpuview.views.view import Page, RenderContext

XIDS_SHOWN = 10
INFERRED = "its job is inferred: the scheduler may number this node's GPUs in another order"


def processes_on(gpus: Sequence[HeldGpu]) -> list[ProcessRow]:
    def size(row: ProcessRow) -> int:
        return (row.use and row.use.mem_bytes) or 0

    return [row for gpu in gpus for row in sorted(gpu.processes, key=size, reverse=True)]


def gpu_in_words(gpu: HeldGpu) -> Cell:
    jobs = [cell(f"job {job.id} ") + cell(job.name, "bold") for job in gpu.jobs]
    findings = [badge(finding, finding.message) for finding in gpu.findings]
    if gpu.state is None:
        findings.append(cell("it is unknown whether it is free", "dim"))
    elif not jobs and not findings:
        findings.append(state_cell(gpu.state))
    if gpu.inferred:
        findings.append(cell(INFERRED, "dim"))
    return join([*jobs, *findings])


def xid_lines(gpus: Sequence[NamedGpu], width: int) -> list[Cell]:
    events = sorted((xid, node, gpu.label) for node, gpu in gpus for xid in gpu.xids)
    listed = [
        (format_time(xid.time), f"{node} GPU {label}, {xid_in_words(xid.code)}")
        for xid, node, label in events[-XIDS_SHOWN:]
    ]
    return [*heading("Xids", width), *facts(listed, width, across=1)] if listed else []


def _lines(gpu: HeldGpu, context: RenderContext) -> list[Cell]:
    reading = gpu.reading
    width = context.width
    health = reading.health
    known: list[Fact] = [
        ("Model", model_name(reading.name)),
        ("Bus id", reading.bus_id),
        ("Device", None if reading.minor is None else f"/dev/nvidia{reading.minor}"),
        ("Fan", None if reading.fan_pct is None else format_percent(reading.fan_pct)),
        *((column.heading, column.text(gpu)) for column in ACTIVITY_COLUMNS),
        *reading.facts,
        ("NVLinks up", None if health.nvlinks_up is None else str(health.nvlinks_up)),
        (
            "ECC errors",
            None if health.ecc_uncorrected is None else f"{health.ecc_uncorrected} uncorrected",
        ),
        ("Remapped rows", None if health.remapped_rows is None else str(health.remapped_rows)),
        ("UUID", reading.uuid),
    ]
    lines = wrap(gpu_in_words(gpu), width)
    if series := [each for each in metrics([reading], gpu.is_held) if each.has_values]:
        lines += [*graphs_within(series, width, context.height // 2 + 1), ()]
    lines += facts([fact for fact in known if fact[1]], width)
    lines += xid_lines([(gpu.node, reading)], width)
    if processes := processes_on([gpu]):
        lines += [(), *render(PROCESSES_OF_A_GPU, processes, width, context.state.me)]
    return lines


GPU_PAGE = Page[HeldGpu](
    title=lambda gpu: f"GPU {gpu.reading.label}",
    lines=_lines,
    requests=lambda gpu, _: [roles.LOCAL_GPUS.request(frozenset([gpu.reading.key]))],
)
