"""The node table: a row for each node, with how many of its GPUs I could get."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from gpuview.analysis.failing_nodes import FAILING
from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.gpus.node_health import HARDWARE
from gpuview.analysis.gpus.offers import Fit
from gpuview.analysis.placement.stranded import STRANDED
from gpuview.model.finding import Severity, most_serious_first, worst_trouble
from gpuview.model.hostlist import short_name
from gpuview.model.units import HOUR, format_duration, mean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, Segment, cell, join, width_of
from gpuview.text.charts import spark, sparkline
from gpuview.text.heat import HUNG
from gpuview.views.cluster_column import cluster_column
from gpuview.views.findings import badge, findings_column
from gpuview.views.gpus.columns import lacks_holder, lacks_state

SYMBOLS: dict[str | None, Segment] = {
    "free": ("·", "good"), "used": ("■", "util"), "idle": ("!", "warn-badge"),
    "reserved": ("r", "dim"), "down": ("x", "bad"), "faulty": ("F", "bad-badge"),
    "lost": ("X", "bad-badge"), None: ("?", "dim"),
}  # fmt: skip
SHORT_S = 4 * HOUR
_KINDS_BY_SEVERITY = {"bad": [HARDWARE, FAILING], "warn": [HARDWARE, STRANDED], "info": [STRANDED]}
BLOCKED: Segment = ("∘", "low")
SICK: Segment = ("S", "bad-badge")
COMMON_MARKS = (
    (cell(*SYMBOLS["free"]), "free"),
    (cell(*BLOCKED), "not for you"),
    (cell(*SYMBOLS["used"]) + sparkline([None, 100]), "used"),
    (cell(*SYMBOLS["idle"]), "idle"),
    (cell(*HUNG), "hung"),
    (cell(*SICK), "sick"),
    (cell(*SYMBOLS["lost"]), "lost"),
    (cell(*SYMBOLS["down"]), "down"),
)
RARE_MARKS = (
    (cell(*SYMBOLS["reserved"]), "reserved"),
    (cell(*SYMBOLS["faulty"]), "faulty"),
    (cell(*SYMBOLS[None]), "unknown"),
)
NODES_LEGEND = (*COMMON_MARKS, *RARE_MARKS, (sparkline([5, 50, 100]), "how busy a used GPU is"))


def gpu_marks(use: NodeUse, width: int) -> Cell:
    """Draws a symbol for each of the node's GPUs."""
    available = Counter[str]()
    for each in use.offers:
        available[each.type] += each.available
    symbols = []
    for gpu in use.gpus:
        symbol = SYMBOLS[gpu.state]
        if gpu.is_held and gpu.trouble == "bad" and (gpu.is_sick or gpu.is_hung):
            symbol = SICK if gpu.is_sick else HUNG
        elif gpu.state == "used" and gpu.reading.util_pct is not None:
            symbol = spark(gpu.reading.util_pct, zero_tone="warn")
        elif gpu.state == "free":
            available[gpu.type] -= 1
            symbol = BLOCKED if available[gpu.type] < 0 else symbol
        symbols.append((symbol,))
    return join(symbols, " " if 2 * len(symbols) - 1 <= width else "")


def available_in_words(available: int | None, free: int) -> Cell:
    if available is None:
        return UNKNOWN
    return cell(str(available), "good bold" if available else "warn" if free else "dim")


def lasting_in_words(seconds: float | None) -> Cell:
    if not seconds:
        return UNKNOWN
    if seconds == math.inf:
        return cell("any", "dim")
    return cell(format_duration(seconds), "warn" if seconds < SHORT_S else "")


def _available(use: NodeUse, _width: int) -> Cell:
    return available_in_words(use.available if use.node.in_service and use.gpus else None, use.free)


def _shortest_fit(use: NodeUse) -> Fit | None:
    fits = (each.best for each in use.offers if each.best)
    return min(fits, key=lambda fit: fit.lasts_s, default=None)


def _lasts_s(use: NodeUse) -> float | None:
    if use.available is None:
        return None
    return fit.lasts_s if (fit := _shortest_fit(use)) else 0


def _cpus(use: NodeUse, _width: int) -> Cell:
    node = use.node
    if not node.in_service or node.cpus_free is None:
        return UNKNOWN
    return cell(str(node.cpus_free))


def _standings(use: NodeUse) -> Iterator[Cell]:
    """Yields what there is to say of a node, from what matters most to its bare state."""
    node = use.node
    if not node.in_service:
        yield cell(": ".join(filter(None, (node.state, node.reason))), "bad")
        yield cell(node.state, "bad")
        return
    if sick := [each for each in use.findings if each.kind in (HARDWARE, FAILING)]:
        yield badge(sick[0])
        yield badge(sick[0], "sick")
    if use.obstacle:
        yield cell(use.obstacle, "warn")
        yield cell("not for you", "warn")
    troubled = (gpu for gpu in use.gpus if gpu.is_held and gpu.trouble)
    if found := most_serious_first(each for gpu in troubled for each in gpu.findings):
        whose = "job " if found[0].kind in ("idle", "hung") else ""  # a node can be those too
        yield badge(found[0], whose + found[0].brief)
        yield badge(found[0], whose + found[0].kind)
    if (fit := _shortest_fit(use)) and (note := fit.ends_with):
        yield cell(note, "dim")
    # In gpuview 'idle' means a GPU that is held but unused, so Slurm's 'idle' becomes 'empty'.
    yield cell("reserved" if node.reserved else node.state.replace("idle", "empty"), "dim")


def node_state(use: NodeUse) -> Cell:
    """Draws what matters most about a node, in full."""
    return next(_standings(use))


def _state(use: NodeUse, width: int) -> Cell:
    """Draws the first thing to say of a node that fits whole, unless its banner says it."""
    forms = [cell(use.node.state, "bad")] if _banner(use) else list(_standings(use))
    return next((each for each in forms if width_of(each) <= width), forms[-1])


def _banner(use: NodeUse) -> Cell | None:
    """Gives the whole row to the reason, for an empty node that is out of service."""
    if use.node.in_service or not use.node.reason or any(gpu.is_held for gpu in use.gpus):
        return None
    types = column_types.GPU_TYPES.format(use.types)
    return join([cell(f"{len(use.gpus)} × {types}" if use.gpus else ""), node_state(use)])


def _states(use: NodeUse) -> tuple[str, ...]:
    """Returns the states of the node and its GPUs, for the filter to match.

    Slurm's 'idle' is left out, because in gpuview that word means a GPU that is held but unused.
    """
    words = (word for word in use.node.state.split(", ") if word != "idle")
    return (*words, *(gpu.state for gpu in use.gpus if gpu.state))


def _trouble(use: NodeUse) -> Severity | None:
    sick = worst_trouble(each for each in use.findings if each.kind != STRANDED)
    if "bad" in {sick, *(gpu.trouble for gpu in use.gpus)} or not use.node.in_service:
        return "bad"
    return "warn" if any(gpu.state == "idle" for gpu in use.gpus) else sick


def _lacks_evidence(use: NodeUse, wanted: Sequence[str]) -> bool:
    """Returns whether a `wanted` finding might apply to the node but could not be checked."""
    found = {word for each in use.findings for word in (each.kind, each.severity)}
    kinds = {
        kind for word in wanted for kind in _KINDS_BY_SEVERITY.get(word.lower(), [word.lower()])
    }
    return found.isdisjoint(wanted) and not kinds.isdisjoint(use.unjudged)


def only_wanted_types(use: NodeUse, wanted: Filter) -> NodeUse:
    """Returns the node with only the GPU types that the filter admits.

    Under type:a100, a node that also has V100s counts only its A100s.
    """
    kept = [
        gpu_type for gpu_type in use.types if wanted.admits("type", column_types.GPU_TYPE, gpu_type)
    ]
    gpus = tuple(gpu for gpu in use.gpus if gpu.type in kept)
    offers = tuple(each for each in use.offers if each.type in kept)
    return use._replace(gpus=gpus, offers=offers) if 0 < len(gpus) < len(use.gpus) else use


NODES = Table(
    "node",
    (
        cluster_column(lambda n: n.node.cluster),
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
            may_move_up=True,
        ),
        Column[NodeUse](
            "gpus",
            "GPUs",
            help="A symbol for each GPU",
            value=lambda n: len(n.gpus),
            type=column_types.COUNT,
            priority=ALWAYS,
            draw=gpu_marks,
            min_width=15,
        ),
        Column[NodeUse](
            "free",
            "Free",
            help="GPUs that no job holds, and that are neither reserved nor broken",
            value=lambda n: n.free,
            type=column_types.COUNT,
            priority=4,
            draw=lambda n, _: (
                cell(str(n.free), "" if n.free else "dim")
                if n.node.in_service and n.gpus
                else UNKNOWN
            ),
            label="GPUs free",
        ),
        Column[NodeUse](
            "available",
            "For you",
            help="The free GPUs that one job of yours could get here now",
            value=lambda n: n.available,
            type=column_types.COUNT,
            priority=ALWAYS,
            unread=lambda n, _: n.available is None,
            draw=_available,
            label="Free for you",
        ),
        Column[NodeUse](
            "available_for_s",
            "Max time",
            help="The longest time limit with which a job on those GPUs would start now",
            value=_lasts_s,
            type=column_types.DURATION,
            priority=ALWAYS,
            aliases=("for",),
            unread=lambda n, _: n.available is None,
            draw=lambda n, _: lasting_in_words(_lasts_s(n)),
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
            "CPUs free",
            help="CPUs that no job has been given",
            value=lambda n: n.node.cpus_free,
            type=column_types.COUNT,
            priority=2,
            aliases=("cpus",),
            draw=_cpus,
        ),
        Column[NodeUse](
            "mem_free_bytes",
            "Mem free",
            help="Memory that no job has been given",
            value=lambda n: n.node.mem_free_bytes if n.node.in_service else None,
            type=column_types.SIZE,
            priority=2,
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
            may_move_up=True,
            min_width=14,
        ),
        Column[NodeUse](
            "features",
            "Features",
            help="The node's features, which --constraint selects",
            value=lambda n: n.node.features,
            type=column_types.WORDS,
            priority=5,
            aliases=("feature",),
            may_move_up=True,
            min_width=16,
        ),
        Column[NodeUse](
            "jobs",
            "Jobs",
            help="The jobs that hold its GPUs",
            value=lambda n: tuple(job.id for job in n.jobs),
            type=column_types.JOBS,
            aliases=("job",),
            unread=lambda n, _: any(map(lacks_holder, n.gpus)),
        ),
        Column[NodeUse](
            "users",
            "Users",
            help="Who holds its GPUs",
            value=lambda n: n.users,
            type=column_types.USERS,
            priority=ALWAYS,
            aliases=("user",),
            unread=lambda n, _: any(map(lacks_holder, n.gpus)),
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
            unread=lambda n, wanted: any(lacks_state(gpu, wanted) for gpu in n.gpus),
            draw=_state,
            min_width=24,
        ),
        Column[NodeUse](
            "reason",
            "Reason",
            help="Why it is out of service",
            value=lambda n: n.node.reason,
            type=column_types.TEXT,
        ),
        Column[NodeUse](
            "reason_by",
            "By",
            help="Who took it out of service",
            value=lambda n: n.node.reason_by,
            type=column_types.USER,
            label="Taken out by",
        ),
        Column[NodeUse](
            "reason_at",
            "Since",
            help="When it was taken out of service",
            value=lambda n: n.node.reason_at if n.node.reason else None,
            type=column_types.TIME,
        ),
        findings_column(lambda n: n.findings, _lacks_evidence),
        Column[NodeUse](
            "obstacle",
            "Obstacle",
            help="Why its free GPUs are out of reach",
            value=lambda n: n.obstacle,
            type=column_types.TEXT,
        ),
    ),
    key=lambda use: (use.node.scheduler, use.node.id),
    narrow=only_wanted_types,
    banner=_banner,
    trouble=_trouble,
    csv_last=("cluster", "available", "available_for_s", "reason_by", "reason_at", "findings"),
)
