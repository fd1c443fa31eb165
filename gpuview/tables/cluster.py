"""A row for each GPU node, and a row for each type of GPU."""

from gpuview.analysis.capacity import ANY_TYPE, TypeTotals, type_totals, waiting_gpus
from gpuview.analysis.cluster import NodeUse, gpu_nodes
from gpuview.analysis.gpus import HeldGpu
from gpuview.model.hostlist import short_name
from gpuview.model.units import mean
from gpuview.model.world import TELEMETRY, World
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, Segment, cell, join
from gpuview.text.charts import sparkline, stacked

SYMBOLS: dict[str | None, Segment] = {
    "free": ("·", "good"), "used": ("■", "ramp2"), "idle": ("!", "warn"),
    "reserved": ("r", "dim"), "down": ("x", "bad"), "lost": ("X", "bad"), None: ("?", "dim"),
}  # fmt: skip
BLOCKED: Segment = ("∘", "warn")
LEGEND = (
    (cell(*SYMBOLS["free"]), "free"),
    (cell(*BLOCKED), "free, but out of reach"),
    (cell(*SYMBOLS["used"]), "used"),
    (sparkline([5, 50, 100]), "used, and how much"),
    (cell(*SYMBOLS["idle"]), "idle"),
    (cell(*SYMBOLS["reserved"]), "reserved"),
    (cell(*SYMBOLS["down"]), "down"),
    (cell(*SYMBOLS["lost"]), "lost"),
)

N = Column[NodeUse]
T = Column[TypeTotals]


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


def _of_type(use: NodeUse, wanted: Filter) -> NodeUse:
    """Under type:a100, a node that also has V100s counts only its A100s."""
    kept = [kind for kind in use.types if wanted.admits("type", column_types.GPU_TYPE, kind)]
    gpus = tuple(gpu for gpu in use.gpus if gpu.type in kept)
    return use._replace(gpus=gpus) if 0 < len(gpus) < len(use.gpus) else use


NODES = Table(
    "node",
    (
        N(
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
        N(
            "type",
            "Type",
            help="Its GPUs' types",
            value=lambda n: n.types,
            type=column_types.GPU_TYPES,
            priority=ALWAYS,
            min_width=9,
        ),
        N(
            "gpus",
            "GPUs",
            help="A symbol for each GPU",
            value=lambda n: len(n.gpus),
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=_cells,
            min_width=15,
        ),
        N(
            "free",
            "Free",
            help="GPUs that a job could get now",
            value=lambda n: n.free,
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=_free,
            label="GPUs free",
        ),
        N(
            "util_pct",
            "Util",
            help="Mean over its GPUs that have a reading",
            value=lambda n: mean(g.reading.util_pct for g in n.gpus),
            type=column_types.PERCENT,
            priority=4,
            aliases=("util",),
        ),
        N(
            "cpus_free",
            "CPU free",
            help="CPUs that no job has been given, of all",
            value=lambda n: n.node.cpus_free,
            type=column_types.COUNT,
            priority=1,
            aliases=("cpus",),
            draw=_cpus,
        ),
        N(
            "mem_free_bytes",
            "Mem free",
            help="Memory that no job has been given",
            value=lambda n: n.node.mem_free_bytes if n.node.in_service else None,
            type=column_types.SIZE,
            priority=1,
            aliases=("mem",),
        ),
        N(
            "partitions",
            "Partitions",
            help="Its partitions or queues",
            value=lambda n: n.node.partitions,
            type=column_types.WORDS,
            priority=3,
            aliases=("partition", "queue"),
            min_width=14,
        ),
        N(
            "features",
            "Features",
            help="For --constraint",
            value=lambda n: n.node.features,
            type=column_types.WORDS,
            priority=5,
            aliases=("feature",),
            min_width=16,
        ),
        N(
            "jobs",
            "Jobs",
            help="The jobs that hold its GPUs",
            value=lambda n: tuple(job.id for job in n.jobs),
            type=column_types.JOBS,
            aliases=("job",),
        ),
        N(
            "users",
            "Users",
            help="Who holds its GPUs",
            value=lambda n: n.users,
            type=column_types.USERS,
            priority=ALWAYS,
            aliases=("user",),
            min_width=9,
        ),
        N(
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
        N(
            "reason",
            "Reason",
            help="Why it is out of service",
            value=lambda n: n.node.reason,
            type=column_types.TEXT,
        ),
        N(
            "obstacle",
            "Obstacle",
            help="Why its free GPUs are out of reach",
            value=lambda n: n.obstacle if n.free else None,
            type=column_types.TEXT,
        ),
    ),
    gpu_nodes,
    key=lambda use: (use.node.scheduler, use.node.name),
    needs=("slurm_nodes", "sge"),
    fallback=(*TELEMETRY, "nvml"),
    uses=("slurm", "slurm_partitions", "processes"),
    origin=lambda use: {"sge": "sge", "slurm": "slurm_nodes", None: "ssh"}[use.node.scheduler],
    narrow=_of_type,
)


def free_by_type(world: World, wanted: Filter) -> list[TypeTotals]:
    """Totals over the nodes that the filter keeps."""
    uses = wanted.apply(NODES.columns, [_of_type(use, wanted) for use in gpu_nodes(world)])
    return type_totals(uses, waiting_gpus(world))


def untyped_demand(world: World) -> int:
    """GPUs that waiting jobs would take of more than one type."""
    waiting = waiting_gpus(world)
    return waiting[ANY_TYPE] if waiting else 0


def _share_bar(totals: TypeTotals, width: int) -> Cell:
    parts = [
        (totals.used - totals.idle, "━", "ramp2"),
        (totals.idle, "━", "warn"),
        (totals.reserved, "r", "dim"),
        (totals.down, "x", "bad"),
        (totals.free, "·", "good"),
    ]
    return stacked(parts, totals.total, width)


def _count(key: str, heading: str, meaning: str, priority: int | None, tone: str = "") -> T:
    return T(
        key,
        heading,
        help=meaning,
        value=lambda totals: getattr(totals, key),
        type=column_types.COUNT,
        priority=priority,
        tone=lambda totals: tone if getattr(totals, key) else "dim",
    )


FREE = Table(
    "type",
    (
        T(
            "type",
            "Type",
            help="The scheduler's type of GPU",
            value=lambda t: t.type,
            type=column_types.GPU_TYPE,
            priority=ALWAYS,
            tone=lambda _: "bold",
            min_width=20,
        ),
        T(
            "share",
            "",
            help="Used, reserved, down and free, side by side",
            value=lambda t: None,
            priority=2,
            draw=_share_bar,
            min_width=10,
            max_width=24,
            exported=False,
        ),
        _count("free", "Free", "GPUs that a job could get now", ALWAYS, "good bold"),
        _count("total", "Total", "Used, free, reserved and down together", ALWAYS),
        _count("used", "Used", "Held by a job, wholly or in shares", ALWAYS),
        _count("reserved", "Resv", "Unused, but inside a reservation", 1),
        _count("down", "Down", "Unused, on a node that takes no jobs; or lost", 1, "bad"),
        _count("pending", "Wanted", "Asked for by pending jobs", 1),
        _count(
            "blocked", "Blocked", "Of the free: no CPU or memory left, or closed to you", 3, "warn"
        ),
        T(
            "free_on",
            "Free on",
            help="Where the free ones are, the most first",
            value=lambda t: t.free_on,
            type=column_types.BY_NODE,
            priority=2,
            tone=lambda _: "dim",
            min_width=12,
        ),
    ),
    lambda world: free_by_type(world, Filter()),
    key=lambda totals: totals.type,
    needs=NODES.needs,
    fallback=NODES.fallback,
    uses=NODES.uses,
)
