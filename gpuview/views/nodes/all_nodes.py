"""The report of every Slurm node: its state, its use and its findings."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.node import Node
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.column_types import ColumnType
from gpuview.text.cells import UNKNOWN, Cell, cell, wrap
from gpuview.views.findings import verdict_lines
from gpuview.views.needs import LOCAL_GPUS, READINGS, Needs, processes_and_recordings
from gpuview.views.nodes.cluster import RECENT_JOBS, node_rows, reservation_lines, stranded_in_words
from gpuview.views.nodes.columns import NODES
from gpuview.views.view import Printed, RenderContext, Scope, View

Amount = Callable[[Node], int | None]


def _used_of(
    keys: tuple[str, str],
    heading: str,
    used: Amount,
    total: Amount,
    kind: ColumnType,
    priority: int,
) -> tuple[Column[NodeUse], ...]:
    """Returns two columns for a resource: its total, drawn as used/total, and the amount used."""

    def draw(use: NodeUse, _width: int) -> Cell:
        part, whole = used(use.node), total(use.node)
        if not whole:
            return UNKNOWN
        return cell("?" if part is None else kind.format(part)) + cell(
            f"/{kind.format(whole)}", "dim"
        )

    return (
        Column[NodeUse](
            keys[0],
            heading,
            help="The amount allocated to jobs / the node's total",
            value=lambda use: total(use.node),
            type=kind,
            priority=priority,
            draw=draw,
        ),
        Column[NodeUse](
            keys[1],
            f"{heading} used",
            help="The amount allocated to jobs",
            value=lambda use: used(use.node),
            type=kind,
        ),
    )


def _memory_used(node: Node) -> int | None:
    whole, free = node.mem_total_bytes, node.mem_free_bytes
    return None if whole is None or free is None else whole - free


def _shared(key: str, priority: int | None) -> Column[NodeUse]:
    return replace(NODES.fields[key], priority=priority)


ALL_NODES = replace(
    NODES,
    narrow=None,
    banner=None,
    columns=(
        NODES.fields["cluster"],
        _shared("node", ALWAYS),
        replace(
            _shared("state", ALWAYS),
            help="The node's state in the scheduler",
            draw=None,
            tone=lambda use: "" if use.node.in_service else "bad",
            filter_value=None,
            unread=None,
        ),
        _shared("partitions", 3),
        _shared("type", 2),
        *_used_of(
            ("gpus", "gpus_used"),
            "GPUs",
            lambda node: sum(slot.taken for slot in node.gpus),
            lambda node: len(node.gpus),
            column_types.COUNT,
            ALWAYS,
        ),
        *_used_of(
            ("cpus", "cpus_used"),
            "CPUs",
            lambda node: node.cpus_used,
            lambda node: node.cpus_total,
            column_types.COUNT,
            1,
        ),
        *_used_of(
            ("mem_bytes", "mem_used_bytes"),
            "Memory",
            _memory_used,
            lambda node: node.mem_total_bytes,
            column_types.SIZE,
            1,
        ),
        *(
            _shared(key, None)
            for key in ("reason", "reason_by", "reason_at", "features", "jobs", "users")
        ),
        _shared("findings", ALWAYS),
    ),
    csv_last=("cluster",),
)


def _needs(state: ClusterState, _scope: Scope) -> Needs:
    nodes, *others = (
        role.request(scheduler=SLURM.name)
        for role in (roles.NODES, roles.QUEUE, roles.RESERVATIONS)
    )
    readings = READINGS, LOCAL_GPUS, *processes_and_recordings(state, is_live=False)
    return Needs(required=[nodes], optional=[*others, RECENT_JOBS, *readings])


def _below(uses: Sequence[NodeUse], context: RenderContext) -> list[Cell]:
    """Draws the nodes' warnings in full, and notes on stranded GPUs and reservations."""
    findings = (
        each._replace(message=f"{use.node.name}: {each.message}")
        for use in uses
        for each in use.findings
        if each.severity != "info"
    )
    notes = stranded_in_words(uses), *reservation_lines(uses, context)
    lines = verdict_lines(findings, context.width)
    lines += (line for note in filter(None, notes) for line in wrap(note, context.width))
    return [(), *lines] if lines else []


ALL_NODES_VIEW = View(
    name="nodes",
    table=ALL_NODES,
    rows=lambda state, scope: [
        use for use in node_rows(state, scope) if use.node.scheduler == SLURM.name
    ],
    needs=_needs,
    printed=Printed(below=_below),
)
