"""The `doctor` report: it asks every source once and shows what each one answered."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.gpu import NodeReading
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.hostlist import compress
from gpuview.model.job import Queue
from gpuview.model.limits import Limits
from gpuview.model.node import NodeListing
from gpuview.model.process import HostReading, ProcessQuery
from gpuview.model.queue_query import QueueQuery
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.source import Source
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.schedulers.grid_engine.hosts import Grid
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.layout import UNLIMITED, render
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, width_of
from gpuview.text.page import labelled
from gpuview.views.cluster_column import cluster_column
from gpuview.views.needs import ALL_NODES, LOCAL_GPUS, READINGS, Needs
from gpuview.views.view import Printed, RenderContext, Scope, View

NEWEST_TESTED_SLURM = (26, 5)

_SECONDS = column_types.DURATION._replace(format="{:.2f}s".format)
_TONES = {"ok": "good", "absent": "dim"}


class Check(NamedTuple):
    source: str
    cluster: str | None
    snapshot: Snapshot[object]
    found: str | None
    version: str | None

    @property
    def detail(self) -> str:
        snapshot = self.snapshot
        text = "; ".join(filter(None, (self.found, *snapshot.remarks)))
        return f"{text}. {snapshot.fix}" if snapshot.fix else text


def _needs(state: ClusterState, _scope: Scope) -> Needs:
    checked = [
        LOCAL_GPUS,
        roles.PROCESSES.request(ProcessQuery(state.gpu_pids, everything=True)),
        roles.QUEUE.request(QueueQuery.of_user(state.me)._replace(with_indices=False)),
        ALL_NODES,
        roles.RESERVATIONS.request(),
        roles.LIMITS.request(),
        roles.HISTORY.request(HistoryQuery(users=(state.me,))),
        roles.PRIVACY.request(),
        READINGS,
        roles.RECORDED_TOTALS.request(HistoryQuery(users=(state.me,))),
    ]
    return Needs(optional=checked, unlisted=[roles.VERSIONS.request(), roles.EXPORTERS.request()])


def _describe(data: object, source: Source[Any, Any], state: ClusterState) -> str | None:
    match data:
        case NodeReading(gpus=gpus):
            broken = (gpu for gpu in gpus if gpu.fault or gpu.health.is_faulty)
            faults = "".join(f"; GPU {gpu.index} is {gpu.fault or 'faulty'}" for gpu in broken)
            return f"{plural(len(gpus), 'GPU')}{faults}"
        case HostReading(processes=processes):
            return f"{plural(len(processes), 'process')} visible"
        case Grid(hosts=hosts, rows=jobs):
            return f"{plural(len(hosts), 'host')}, {plural(len(jobs), 'job')}"
        case Queue(rows=jobs, query=query):
            return plural(len(jobs), "job") + ("" if query.is_whole else " of yours")
        case NodeListing(rows=nodes):
            gpu_count = sum(len(node.gpus) for node in nodes)
            return f"{plural(len(nodes), 'node')}, {plural(gpu_count, 'GPU')}"
        case History(rows=runs):
            return f"{plural(len(runs), 'run')} of yours in the last 7 days"
        case Limits(rows=associations):
            return f"{plural(len({each.account for each in associations}), 'account')} of yours"
        case Listing(rows=reservations) if source.serves(roles.RESERVATIONS):
            return plural(len(reservations), "reservation")
        case Listing(rows=hidden) if source.serves(roles.PRIVACY):
            return f"PrivateData hides {', '.join(hidden) or 'nothing'} from you"
        case Listing(rows=recordings) if source.serves(roles.RECORDED_TOTALS):
            found = f"{plural(len(recordings), 'recording')} in the last 7 days"
            return found if recordings else f"{found}; 'gpuview record' in a job script makes one"
        case Listing(rows=[NodeReport(), *_] as reports):
            age = format_duration(state.now - max(report.taken_at for report in reports))
            count = plural(len({report.node for report in reports}), "node")
            parts = *_exporters(source, state), *_coverage(reports, state)
            return "; ".join((f"{count}, the newest reading {age} old", *parts))
    return None


def _exporters(source: Source[Any, Any], state: ClusterState) -> Iterator[str]:
    for other, snapshot in state.snapshots.of(roles.EXPORTERS).items():
        if not snapshot.data or other.label != source.label:
            continue
        for exporter in snapshot.data.rows:
            jobs = "names jobs" if exporter.names_jobs else "names no job"
            found = sorted(round(each, 1) for each in exporter.scrape_intervals_s.values())
            span = " to ".join(f"{each:g}" for each in dict.fromkeys(found[:1] + found[-1:]))
            scraped = f" and is scraped every {span} s" if span else ""
            yield f"{exporter.name} {jobs}{scraped}"


def _coverage(reports: Sequence[NodeReport], state: ClusterState) -> Iterator[str]:
    """Yields notes on the GPU nodes without readings, and the read nodes that no scheduler knows.

    It yields nothing for ssh hosts, since those are the user's own choice.
    """
    schedule = state.schedule
    if not schedule.nodes or any(report.named_by_user for report in reports):
        return
    fresh = (schedule.node_of(report) for report in reports if report.is_fresh(state.now))
    covered = {node.id for node in fresh if node}
    of_jobs = all(each.of_jobs for each in reports)
    missing = [
        node.name
        for node in schedule.nodes
        if node.id not in covered and any(slot.taken or not of_jobs for slot in node.gpus)
    ]
    unknown = sorted({report.node for report in reports if not schedule.node_of(report)})
    if missing:
        yield f"no readings of {plural(len(missing), 'GPU node')}: {compress(missing)}"
    if unknown and schedule.knows_all_nodes:
        yield f"{plural(len(unknown), 'node')} unknown to the scheduler: {compress(unknown)}"


def _untested(source: str, version: str | None) -> str | None:
    numbers = tuple(map(int, re.findall(r"\d+", version or "")[:2]))
    if source != "slurm" or numbers <= NEWEST_TESTED_SLURM:
        return None
    newest = "{}.{:02}".format(*NEWEST_TESTED_SLURM)
    return (
        f"this Slurm is newer than any that this gpuview was tested on ({newest}), "
        "so check its answers against Slurm's own, and look for a newer gpuview"
    )


def _checks(state: ClusterState, scope: Scope) -> list[Check]:
    answers = _needs(state, scope).look_up(state.snapshots).listed
    versions = state.snapshots.first(roles.VERSIONS).data or {}

    def check(source: Source[Any, Any], snapshot: Snapshot[object]) -> Check:
        name = source.name
        data = snapshot.data
        version = f"driver {data.driver}" if isinstance(data, NodeReading) else versions.get(name)
        found = "; ".join(filter(None, (_describe(data, source, state), _untested(name, version))))
        return Check(name, source.cluster, snapshot, found or None, version)

    return [check(each, answers[each]) for each in state.snapshots.sources if each in answers]


DOCTOR = Table(
    "source",
    (
        Column[Check](
            "source",
            "Source",
            help="The source's name, as it appears in JSON",
            value=lambda check: check.source,
            priority=ALWAYS,
        ),
        cluster_column(lambda check: check.cluster),
        Column[Check](
            "status",
            "Status",
            help="ok, failed or absent",
            value=lambda check: check.snapshot.status,
            priority=ALWAYS,
            tone=lambda check: _TONES.get(check.snapshot.status, "bad"),
        ),
        Column[Check](
            "version",
            "Version",
            help="The version of the source's software",
            value=lambda check: check.version,
            priority=ALWAYS,
        ),
        Column[Check](
            "took_s",
            "Took",
            help="How long it took to answer",
            value=lambda check: check.snapshot.took_s,
            type=_SECONDS,
            priority=ALWAYS,
        ),
        Column[Check](
            "detail",
            "Detail",
            help="What was found, or what to do",
            value=lambda check: check.detail,
            type=column_types.TEXT,
            priority=ALWAYS,
            min_width=20,
        ),
    ),
    key=lambda check: (check.source, check.cluster),
    csv_last=("cluster",),
)


def _wrapped_table(checks: Sequence[Check], context: RenderContext) -> list[Cell]:
    """Draws the checks with the detail column wrapped, since a fix that is cut off is useless."""
    table = DOCTOR.without("detail").for_settings(context.state.settings)
    head, *rows = render(table, checks, UNLIMITED)
    indent = width_of(head) + 2
    lines = [head + cell("  Detail", "head")]
    for row, check in zip(rows, checks, strict=True):
        lines += labelled(row, cell(check.detail), indent, max(indent + 24, context.width))
    return lines


DOCTOR_VIEW = View(
    name="doctor",
    table=DOCTOR,
    rows=_checks,
    needs=_needs,
    printed=Printed(table=_wrapped_table, alarming=lambda check: check.snapshot.status == "failed"),
)
