"""The table with a row for each of Grid Engine's hosts."""

from collections import Counter
from dataclasses import replace

from gpuview.analysis.state import ClusterState
from gpuview.model.hostlist import short_name
from gpuview.model.job import JobRow
from gpuview.model.units import format_size
from gpuview.schedulers.grid_engine.hosts import HostUse, all_hosts
from gpuview.schedulers.grid_engine.roles import CELL
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Table
from gpuview.text.cells import DASH, UNKNOWN, Cell, cell, fit, join
from gpuview.text.charts import stacked
from gpuview.views.jobs.sge_columns import SGE_JOBS

GOOD_EFFICIENCY_PCT = 66
MIDDLING_EFFICIENCY_PCT = 33
USED = ("━", "util")
SET_ASIDE = ("═", "low")
CLOSED = ("x", "dim")
HOSTS_LEGEND = (
    (cell(*USED), "used"),
    (cell(*SET_ASIDE), "reserved or unused"),
    (cell("─", "track"), "free"),
    (cell(*CLOSED), "not on offer"),
    (cell("8@0"), "slots@priority"),
)
_PRINTED_WIDTHS = {"host": 10, "slots_used": 9, "mem_used_bytes": 18}


def missing_note(state: ClusterState) -> Cell:
    grid = state.snapshots.first(CELL).data
    missing = grid.missing if grid else ()
    return (
        cell(f"Not a consumable on every host, so without a total: {', '.join(missing)}.", "dim")
        if missing
        else ()
    )


def _bar(use: HostUse, used: float, set_aside: float, whole: float | None, width: int) -> Cell:
    if not whole:
        return cell(" " * width)
    parts = [(used, *USED), (set_aside, *SET_ASIDE)]
    if not use.host.in_service:
        parts.append((max(0, whole - used - set_aside), *CLOSED))
    return stacked(parts, whole, width)


def _with_bar(
    use: HostUse, amounts: tuple[float, float, float | None], label: str, width: int, room: int
) -> Cell:
    length = max(0, width - max(room, len(label) + 1))
    length = length if length >= 3 else 0
    return _bar(use, *amounts, length) + fit(cell(label), width - length, right=True)


def _slots(use: HostUse, width: int) -> Cell:
    used, reserved, total = use.slots_used, use.slots_reserved, use.host.slots_total
    label = f"{used}{f'+{reserved}' if reserved else ''}/{DASH if total is None else total}"
    return _with_bar(use, (used, reserved, total), label, width, room=9)


def _memory(use: HostUse, width: int) -> Cell:
    used, asked, total = use.mem_used_bytes, use.mem_requested_bytes, use.host.mem_total_bytes
    label = "/".join(DASH if size is None else format_size(size) for size in (used, asked, total))
    unused = max(0, (asked or 0) - (used or 0))
    return _with_bar(use, (used or 0, unused, total), label, width, room=15)


def _gpus(use: HostUse, _width: int) -> Cell:
    if not use.host.gpus_total:
        return UNKNOWN
    used = DASH if use.gpus_used is None else use.gpus_used
    return cell(
        f"{used}{f'+{use.gpus_reserved}' if use.gpus_reserved else ''}/{use.host.gpus_total}"
    )


def _efficiency_tone(use: HostUse) -> str:
    pct = use.efficiency_pct or 0
    return "" if pct > GOOD_EFFICIENCY_PCT else "low" if pct > MIDDLING_EFFICIENCY_PCT else "warn"


def _host(use: HostUse, width: int) -> Cell:
    name = use.host.name
    return cell(name if len(name) <= width else short_name(name), "bold")


def jobs_by_user(use: HostUse, _width: int = 0) -> Cell:
    """Draws each job's slots on this host and its priority, by user: 'alice 16@0 3×4@-100'."""
    slots: Counter[str] = Counter()
    for job, share in use.holdings:
        slots[job.id] += share.slots if share.host == use.host.name else 0
    by_user: dict[str, Counter[tuple[int, int | None]]] = {}
    for job in sorted(use.jobs, key=lambda job: -slots[job.id]):
        if slots[job.id]:
            by_user.setdefault(job.user, Counter())[slots[job.id], job.priority] += 1

    def alike(count: int, each: int, priority: int | None) -> Cell:
        figure = f"{count}×{each}" if count > 1 else f"{each}"
        return cell(f" {figure}" if priority is None else f" {figure}@{priority}")

    users = (
        sum((alike(count, *kind) for kind, count in jobs.items()), cell(user, "bold"))
        for user, jobs in by_user.items()
    )
    return join(users, "  ")


def _only_their_jobs(use: HostUse, wanted: Filter) -> HostUse:
    """Returns the host's use by only the jobs that match the filter's user, job and queue terms."""
    terms = wanted.only("user", "job", "queue", "partition")
    if not terms:
        return use
    theirs = tuple(
        (held, share)
        for held, share in use.holdings
        if terms.apply(SGE_JOBS.columns, [JobRow(held._replace(partition=share.queue))])
    )
    others = use.slots_used - sum(share.slots for _, share in theirs)
    return use._replace(holdings=theirs, slots_of_others=others)


HOSTS = Table(
    "host",
    (
        Column[HostUse](
            "host",
            "Host",
            help="The execution host",
            value=lambda h: h.host.name,
            type=column_types.NODE,
            priority=ALWAYS,
            aliases=("node",),
            draw=_host,
            min_width=16,
        ),
        Column[HostUse](
            "state",
            "State",
            help="ok, or why none of its queues takes jobs",
            value=lambda h: h.host.state,
            type=column_types.STATE,
            priority=ALWAYS,
            tone=lambda h: "dim" if h.host.in_service else "bad",
            min_width=11,
        ),
        Column[HostUse](
            "load",
            "Load",
            help="Its load average",
            value=lambda h: h.host.load,
            type=column_types.AMOUNT,
            priority=1,
        ),
        Column[HostUse](
            "slots_used",
            "Slots",
            help="Used + reserved in advance / total",
            value=lambda h: h.slots_used,
            type=column_types.COUNT,
            priority=ALWAYS,
            aliases=("slots",),
            draw=_slots,
            min_width=14,
            max_width=30,
            label="Slots used",
        ),
        Column[HostUse](
            "slots_reserved",
            "Slots reserved",
            help="Reserved in advance, and not in use",
            value=lambda h: h.slots_reserved,
            type=column_types.COUNT,
        ),
        Column[HostUse](
            "slots_total",
            "Slots total",
            help="The host's capacity",
            value=lambda h: h.host.slots_total,
            type=column_types.COUNT,
        ),
        Column[HostUse](
            "slots_free",
            "Slots free",
            help="What a new job could get",
            value=lambda h: h.slots_free,
            type=column_types.COUNT,
        ),
        Column[HostUse](
            "mem_used_bytes",
            "Mem used/asked/all",
            help="Used by its jobs / requested / total",
            value=lambda h: h.mem_used_bytes,
            type=column_types.SIZE,
            priority=ALWAYS,
            aliases=("mem",),
            draw=_memory,
            min_width=20,
            max_width=38,
            label="Memory used",
        ),
        Column[HostUse](
            "mem_requested_bytes",
            "Memory requested",
            help="What its jobs were granted",
            value=lambda h: h.mem_requested_bytes,
            type=column_types.SIZE,
        ),
        Column[HostUse](
            "mem_total_bytes",
            "Memory total",
            help="The host's capacity, which need not be its RAM",
            value=lambda h: h.host.mem_total_bytes,
            type=column_types.SIZE,
        ),
        Column[HostUse](
            "mem_efficiency_pct",
            "Eff",
            help="Memory used over requested: good above 66%, middling above 33%",
            value=lambda h: h.efficiency_pct,
            type=column_types.PERCENT,
            priority=1,
            tone=_efficiency_tone,
            label="Used/requested",
        ),
        Column[HostUse](
            "gpus_used",
            "GPUs",
            help="Used + reserved in advance / total",
            value=lambda h: h.gpus_used,
            type=column_types.COUNT,
            priority=ALWAYS,
            aliases=("gpus",),
            draw=_gpus,
            label="GPUs used",
        ),
        Column[HostUse](
            "gpus_total",
            "GPUs total",
            help="The host's capacity",
            value=lambda h: h.host.gpus_total,
            type=column_types.COUNT,
        ),
        Column[HostUse](
            "queues",
            "Queues",
            help="The queues that it serves",
            value=lambda h: tuple(q.name for q in h.host.queues),
            type=column_types.WORDS,
            priority=3,
            aliases=("queue", "partition"),
            may_move_up=True,
            min_width=12,
        ),
        Column[HostUse](
            "jobs",
            "Jobs",
            help="The jobs on it",
            value=lambda h: tuple(j.id for j in h.jobs),
            type=column_types.JOBS,
            aliases=("job",),
        ),
        Column[HostUse](
            "users",
            "Users",
            help="The owners of the jobs on it",
            value=lambda h: tuple(dict.fromkeys(j.user for j in h.jobs)),
            type=column_types.USERS,
            aliases=("user",),
            min_width=12,
        ),
        Column[HostUse](
            "slots_by_user",
            "Jobs by user",
            help="Each job's slots here and its priority; 3×4@0 is three jobs of 4 slots",
            value=lambda h: None,
            type=column_types.TEXT,
            priority=2,
            draw=jobs_by_user,
            min_width=14,
            wraps=True,
            exported=False,
        ),
    ),
    key=lambda use: use.host.name,
    narrow=_only_their_jobs,
    trouble=lambda use: None if use.host.in_service else "bad",
    footer=all_hosts,
)

# A report has no line about the row under the cursor, so here the bars give way to the jobs.
PRINTED_HOSTS = replace(
    HOSTS,
    columns=tuple(
        replace(column, min_width=_PRINTED_WIDTHS.get(column.key, column.min_width))
        for column in HOSTS.columns
    ),
).with_priorities({"slots_by_user": ALWAYS})
