"""A row for each node with GPUs."""

from gpuview.analysis.cluster import NodeUse
from gpuview.analysis.gpus import HeldGpu
from gpuview.model.hostlist import short_name
from gpuview.model.units import mean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, Segment, cell, join
from gpuview.text.charts import sparkline

SYMBOLS: dict[str | None, Segment] = {
    "free": ("·", "good"), "used": ("■", "ramp2"), "idle": ("!", "warn"),
    "reserved": ("r", "dim"), "down": ("x", "bad"), "lost": ("X", "bad"), None: ("?", "dim"),
}  # fmt: skip
BLOCKED: Segment = ("∘", "warn")
NODES_LEGEND = (
    (cell(*SYMBOLS["free"]), "free"),
    (cell(*BLOCKED), "free, but out of reach"),
    (cell(*SYMBOLS["used"]), "used"),
    (sparkline([5, 50, 100]), "used, and how much"),
    (cell(*SYMBOLS["idle"]), "idle"),
    (cell(*SYMBOLS["reserved"]), "reserved"),
    (cell(*SYMBOLS["down"]), "down"),
    (cell(*SYMBOLS["lost"]), "lost"),
)


def _symbol(gpu: HeldGpu, blocked: bool) -> Segment:
    if gpu.state == "used" and gpu.reading.util_pct is not None:
        return sparkline([gpu.reading.util_pct])[0]
    return BLOCKED if gpu.state == "free" and blocked else SYMBOLS[gpu.state]


def _cells(use: NodeUse, width: int) -> Cell:
    symbols = [(_symbol(gpu, use.obstacle is not None),) for gpu in use.gpus]
    return join(symbols, " " if 2 * len(symbols) - 1 <= width else "")


def _free(use: NodeUse, _width: int) -> Cell:
    if not use.node.in_service:
        return UNKNOWN
    return cell(str(use.free), "dim" if not use.free else "warn" if use.obstacle else "good bold")


def _cpus(use: NodeUse, _width: int) -> Cell:
    node = use.node
    if not node.in_service or node.cpus_free is None:
        return UNKNOWN
    return cell(str(node.cpus_free)) + cell(f"/{node.cpus_total}" if node.cpus_total else "", "dim")


def node_state(use: NodeUse, _width: int = 0) -> Cell:
    node = use.node
    if not node.in_service:
        return cell(": ".join(filter(None, (node.state, node.reason))), "bad")
    if use.free and use.obstacle:
        return cell(use.obstacle, "warn")
    # Here 'idle' means a GPU that is held for nothing, so Slurm's word is not used.
    return cell("reserved" if node.reserved else node.state.replace("idle", "empty"), "dim")


def _states(use: NodeUse) -> tuple[str, ...]:
    """Slurm's 'idle' is left out: here that word means a GPU that is held for nothing."""
    words = (word for word in use.node.state.split(", ") if word != "idle")
    return (*words, *(gpu.state for gpu in use.gpus if gpu.state))


def only_wanted_types(use: NodeUse, wanted: Filter) -> NodeUse:
    """Under type:a100, a node that also has V100s counts only its A100s."""
    kept = [
        gpu_type for gpu_type in use.types if wanted.admits("type", column_types.GPU_TYPE, gpu_type)
    ]
    gpus = tuple(gpu for gpu in use.gpus if gpu.type in kept)
    return use._replace(gpus=gpus) if 0 < len(gpus) < len(use.gpus) else use


NODES = Table(
    "node",
    (
        Column[NodeUse](
            "node",
            "Node",
            help="The scheduler's name for the node",
            value=lambda n: n.node.name,
            type=column_types.NODE,
            priority=ALWAYS,
            aliases=("host",),
            draw=lambda n, _: cell(short_name(n.node.name), "bold"),
            min_width=14,
        ),
        Column[NodeUse](
            "type",
            "Type",
            help="Its GPUs' types",
            value=lambda n: n.types,
            type=column_types.GPU_TYPES,
            priority=ALWAYS,
            min_width=9,
        ),
        Column[NodeUse](
            "gpus",
            "GPUs",
            help="A symbol for each GPU",
            value=lambda n: len(n.gpus),
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=_cells,
            min_width=15,
        ),
        Column[NodeUse](
            "free",
            "Free",
            help="GPUs that a job could get now",
            value=lambda n: n.free,
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=_free,
            label="GPUs free",
        ),
        Column[NodeUse](
            "util_pct",
            "Util",
            help="Mean over its GPUs that have a reading",
            value=lambda n: mean(g.reading.util_pct for g in n.gpus),
            type=column_types.PERCENT,
            priority=4,
            aliases=("util",),
        ),
        Column[NodeUse](
            "cpus_free",
            "CPU free",
            help="CPUs that no job has been given, of all",
            value=lambda n: n.node.cpus_free,
            type=column_types.COUNT,
            priority=1,
            aliases=("cpus",),
            draw=_cpus,
        ),
        Column[NodeUse](
            "mem_free_bytes",
            "Mem free",
            help="Memory that no job has been given",
            value=lambda n: n.node.mem_free_bytes if n.node.in_service else None,
            type=column_types.SIZE,
            priority=1,
            aliases=("mem",),
        ),
        Column[NodeUse](
            "partitions",
            "Partitions",
            help="Its partitions or queues",
            value=lambda n: n.node.partitions,
            type=column_types.WORDS,
            priority=3,
            aliases=("partition", "queue"),
            min_width=14,
        ),
        Column[NodeUse](
            "features",
            "Features",
            help="For --constraint",
            value=lambda n: n.node.features,
            type=column_types.WORDS,
            priority=5,
            aliases=("feature",),
            min_width=16,
        ),
        Column[NodeUse](
            "jobs",
            "Jobs",
            help="The jobs that hold its GPUs",
            value=lambda n: tuple(job.id for job in n.jobs),
            type=column_types.JOBS,
            aliases=("job",),
        ),
        Column[NodeUse](
            "users",
            "Users",
            help="Who holds its GPUs",
            value=lambda n: n.users,
            type=column_types.USERS,
            priority=ALWAYS,
            aliases=("user",),
            min_width=9,
        ),
        Column[NodeUse](
            "state",
            "State",
            help="Its state and the reason, or why its free GPUs are out of reach",
            value=lambda n: n.node.state,
            type=column_types.STATE,
            priority=ALWAYS,
            filter_value=_states,
            draw=node_state,
            min_width=14,
        ),
        Column[NodeUse](
            "reason",
            "Reason",
            help="Why it is out of service",
            value=lambda n: n.node.reason,
            type=column_types.TEXT,
        ),
        Column[NodeUse](
            "obstacle",
            "Obstacle",
            help="Why its free GPUs are out of reach",
            value=lambda n: n.obstacle if n.free else None,
            type=column_types.TEXT,
        ),
    ),
    key=lambda use: (use.node.scheduler, use.node.name),
    narrow=only_wanted_types,
)
