"""What each source says when it is asked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.analysis.measured import reports_of
from gpuview.model.history import HistoryQuery
from gpuview.model.snapshot import Snapshot
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.model.world import TELEMETRY, World
from gpuview.reports.report import Report, Request
from gpuview.reports.text import width
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.layout import UNLIMITED, render
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, fit, width_of, wrap

SOURCES = (
    "nvml",
    "processes",
    "slurm",
    "slurm_nodes",
    "slurm_history",
    "sge",
    "sge_history",
    *TELEMETRY,
)
_SECONDS = column_types.DURATION._replace(format="{:.2f}s".format)
_TONES = {"ok": "good", "absent": "dim"}


class Finding(NamedTuple):
    source: str
    snapshot: Snapshot[object]
    found: str | None
    version: str | None

    @property
    def detail(self) -> str:
        snapshot = self.snapshot
        said = "; ".join(filter(None, (self.found, snapshot.warning, snapshot.error)))
        return f"{said}. {snapshot.fix}" if snapshot.fix else said


def _found(world: World) -> Iterator[tuple[str, str]]:
    if gpus := world.nvml.data:
        faults = "".join(f"; GPU {gpu.index} is {gpu.fault}" for gpu in gpus.gpus if gpu.fault)
        yield "nvml", f"{plural(len(gpus.gpus), 'GPU')}{faults}"
    if host := world.processes.data:
        yield "processes", plural(len(host.processes), "process") + " visible"
    if queue := world.slurm.data:
        yield "slurm", plural(len(queue.rows), "job")
    if nodes := world.slurm_nodes.data:
        count = sum(len(node.gpus) for node in nodes.rows)
        yield "slurm_nodes", f"{plural(len(nodes.rows), 'node')}, {plural(count, 'GPU')}"
    if grid := world.sge.data:
        yield "sge", f"{plural(len(grid.hosts), 'host')}, {plural(len(grid.rows), 'job')}"
    for name in TELEMETRY:
        if reports := reports_of(world, name):
            age = format_duration(world.now - max(report.taken_at for report in reports))
            yield name, f"{plural(len(reports), 'node')}, the newest reading {age} old"
    for name, runs in (("slurm_history", world.slurm_history), ("sge_history", world.sge_history)):
        if runs.data:
            yield name, f"{plural(len(runs.data.rows), 'run')} of yours in the last 7 days"


def _findings(world: World) -> list[Finding]:
    found = dict(_found(world))
    versions = dict(world.versions.data or {})
    if gpus := world.nvml.data:
        versions["nvml"] = f"driver {gpus.driver}"
    return [
        Finding(name, world.snapshot(name), found.get(name), versions.get(name)) for name in SOURCES
    ]


C = Column[Finding]

DOCTOR = Table(
    "source",
    (
        C("source", "Source", help="Its name in JSON", value=lambda f: f.source, priority=ALWAYS),
        C(
            "status",
            "Status",
            help="ok, failed or absent",
            value=lambda f: f.snapshot.status,
            priority=ALWAYS,
            tone=lambda f: _TONES.get(f.snapshot.status, "bad"),
        ),
        C("version", "Version", help="Of its software", value=lambda f: f.version, priority=ALWAYS),
        C(
            "took_s",
            "Took",
            help="How long it took to answer",
            value=lambda f: f.snapshot.took_s,
            type=_SECONDS,
            priority=ALWAYS,
        ),
        C(
            "detail",
            "Detail",
            help="What was found, or what to do",
            value=lambda f: f.detail,
            type=column_types.TEXT,
            priority=ALWAYS,
            min_width=20,
        ),
    ),
    _findings,
    key=lambda finding: finding.source,
    needs=(),
    uses=SOURCES,
    once=("versions",),
    every_process=True,
)


def report(request: Request) -> Report:
    mine = HistoryQuery(users=(request.me,))
    return Report(DOCTOR, history=mine, draw=lambda findings, _: _lines(findings, request.header))


def _lines(findings: Sequence[Finding], header: bool) -> Iterator[Cell]:
    """The detail wraps, since a fix that is cut off is of no use."""
    brief = replace(DOCTOR, columns=DOCTOR.columns[:-1])
    head, *lines = render(brief, findings, UNLIMITED)
    indent = width_of(head) + 2
    yield from [head + cell("  Detail", "head")] * header
    for line, finding in zip(lines, findings, strict=True):
        first, *rest = wrap(cell(finding.detail), max(24, width() - indent))
        yield fit(line, indent) + first
        yield from (cell(" " * indent) + more for more in rest)
