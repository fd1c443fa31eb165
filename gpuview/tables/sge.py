"""Grid Engine's hosts and jobs."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.grid import HostUse, all_hosts, host_uses
from gpuview.analysis.jobs import sge_jobs, with_gpu_use
from gpuview.model.hostlist import short_name
from gpuview.model.job import Job
from gpuview.model.text import suggest
from gpuview.model.units import format_size, known_total
from gpuview.model.world import TELEMETRY, World
from gpuview.tables import column_types
from gpuview.tables import job_columns as job
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.filter import Filter
from gpuview.tables.table import Group, Table
from gpuview.text.cells import DASH, UNKNOWN, Cell, cell, fit, plain
from gpuview.text.charts import stacked

GOOD_EFFICIENCY_PCT, MIDDLING_EFFICIENCY_PCT = 66, 33
USED, SET_ASIDE, CLOSED = ("━", "ramp3"), ("═", "ramp1"), ("x", "dim")
LEGEND = (
    (cell(*USED), "used"),
    (cell(*SET_ASIDE), "reserved, or requested but unused"),
    (cell("─", "track"), "free"),
    (cell(*CLOSED), "not on offer"),
)

C = Column[HostUse]


def missing_note(world: World) -> Cell:
    missing = world.sge.data.missing if world.sge.data else ()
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
    return (
        "good" if pct > GOOD_EFFICIENCY_PCT else "warn" if pct > MIDDLING_EFFICIENCY_PCT else "bad"
    )


def _host(use: HostUse, width: int) -> Cell:
    name = use.host.name
    return cell(name if len(name) <= width else short_name(name), "bold")


def _only_their_jobs(use: HostUse, wanted: Filter) -> HostUse:
    """With a user, job or queue filter, a host's used figures count only those jobs."""
    terms = wanted.only("user", "job", "queue", "partition")
    if not terms:
        return use
    theirs = tuple(
        (held, share)
        for held, share in use.holdings
        if terms.apply(SGE_JOBS.columns, [held._replace(partition=share.queue)])
    )
    others = use.slots_used - sum(share.slots for _, share in theirs)
    return use._replace(holdings=theirs, slots_of_others=others)


def _unknown_name(wanted: Filter, world: World) -> str | None:
    hosts = world.sge.data.hosts if world.sge.data else ()
    queues = {queue.name for host in hosts for queue in host.queues}
    names = {name for host in hosts for name in (host.name, short_name(host.name))}
    for field, kind, known in (
        ("queue", column_types.WORD, queues),
        ("host", column_types.NODE, names),
    ):
        for name in wanted.wanted(field) if hosts else ():
            if not any(map(kind.matcher(name), known)):
                return f"no {field} '{name}'{suggest(name, known)}"
    return None


HOSTS = Table(
    "host",
    (
        C(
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
        C(
            "state",
            "State",
            help="ok, or why none of its queues takes jobs",
            value=lambda h: h.host.state,
            type=column_types.STATE,
            priority=ALWAYS,
            tone=lambda h: "dim" if h.host.in_service else "bad",
            min_width=11,
        ),
        C(
            "load",
            "Load",
            help="Its load average",
            value=lambda h: h.host.load,
            type=column_types.AMOUNT,
            priority=1,
        ),
        C(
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
        C(
            "slots_reserved",
            "Slots reserved",
            help="Reserved in advance, and not in use",
            value=lambda h: h.slots_reserved,
            type=column_types.COUNT,
        ),
        C(
            "slots_total",
            "Slots total",
            help="The host's capacity",
            value=lambda h: h.host.slots_total,
            type=column_types.COUNT,
        ),
        C(
            "slots_free",
            "Slots free",
            help="What a new job could get",
            value=lambda h: h.slots_free,
            type=column_types.COUNT,
        ),
        C(
            "mem_used_bytes",
            "Mem used/asked/total",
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
        C(
            "mem_requested_bytes",
            "Memory requested",
            help="What its jobs were granted",
            value=lambda h: h.mem_requested_bytes,
            type=column_types.SIZE,
        ),
        C(
            "mem_total_bytes",
            "Memory total",
            help="The host's capacity, which need not be its RAM",
            value=lambda h: h.host.mem_total_bytes,
            type=column_types.SIZE,
        ),
        C(
            "mem_efficiency_pct",
            "Eff",
            help="Memory used over requested: good above 66%, middling above 33%",
            value=lambda h: h.efficiency_pct,
            type=column_types.PERCENT,
            priority=1,
            tone=_efficiency_tone,
            label="Used/requested",
        ),
        C(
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
        C(
            "gpus_total",
            "GPUs total",
            help="The host's capacity",
            value=lambda h: h.host.gpus_total,
            type=column_types.COUNT,
        ),
        C(
            "queues",
            "Queues",
            help="The queues that it serves",
            value=lambda h: tuple(q.name for q in h.host.queues),
            type=column_types.WORDS,
            priority=3,
            aliases=("queue", "partition"),
            min_width=12,
        ),
        C(
            "jobs",
            "Jobs",
            help="The jobs on it",
            value=lambda h: tuple(j.id for j in h.jobs),
            type=column_types.JOBS,
            aliases=("job",),
        ),
        C(
            "users",
            "Users",
            help="Their owners",
            value=lambda h: tuple(dict.fromkeys(j.user for j in h.jobs)),
            type=column_types.USERS,
            priority=2,
            aliases=("user",),
            min_width=12,
        ),
    ),
    lambda world: host_uses(world.sge.data) if world.sge.data else (),
    key=lambda use: use.host.name,
    needs=("sge",),
    narrow=_only_their_jobs,
    mistake=_unknown_name,
    footer=all_hosts,
)


def _jobs(world: World) -> Sequence[Job]:
    jobs = with_gpu_use(world, sge_jobs(world))
    if not (baseline := world.settings.sge_priority_baseline):
        return jobs
    return [row._replace(priority_offset=(row.priority or 0) - baseline) for row in jobs]


def _priority(row: Job, _width: int) -> Cell:
    if row.priority is None:
        return UNKNOWN
    offset = "" if row.priority_offset is None else f" ({row.priority_offset:+})"
    return cell(str(row.priority)) + cell(offset, "dim")


def _priorities(group: Group[Job]) -> tuple[str, ...]:
    jobs = {row.priority: row for row in group.rows if row.priority is not None}
    return tuple(plain(_priority(jobs[p], 0)) for p in sorted(jobs, reverse=True))


SGE_JOBS = Table(
    "job",
    (
        job.ID,
        job.NAME,
        job.USER,
        job.ACCOUNT,
        replace(job.PARTITION, heading="Queue", priority=2),
        job.STATE,
        job.C(
            "flags",
            "Flags",
            help="held, error, deleting, restarted or starting",
            value=lambda j: j.flags,
            type=column_types.WORDS,
        ),
        replace(job.CPUS, heading="Slots", priority=ALWAYS),
        job.GPUS,
        job.GPUS_BY_TYPE,
        job.GPU_INDICES,
        job.GPU_UTIL.with_priority(4),
        job.GPU_MEMORY.with_priority(6),
        job.C(
            "mem_used_bytes",
            "Used",
            help="The host memory that it uses now",
            value=lambda j: j.mem_used_bytes,
            type=column_types.SIZE,
            priority=1,
            label="Memory used",
        ),
        job.PEAK_MEMORY.with_priority(3),
        replace(job.MEMORY, heading="Asked", priority=1),
        replace(
            job.PRIORITY,
            heading="Prio",
            help="Its -p, and in brackets the distance from the site's baseline",
            priority=2,
            draw=_priority,
        ),
        job.C(
            "priority_offset",
            "Over baseline",
            help="Its -p less the site's baseline",
            value=lambda j: j.priority_offset,
            type=column_types.COUNT,
        ),
        job.TIME.with_priority(3),
        job.LIMIT,
        job.NODES,
        job.WHERE,
        job.REASON,
        job.C(
            "requests",
            "Requests",
            help="Its -l, defaults included",
            value=lambda j: j.requests,
            type=column_types.TEXT,
            priority=5,
            tone=lambda _: "dim",
            min_width=20,
        ),
        job.DEPENDENCY,
        job.RESERVATION,
        job.TASKS,
        job.SUBMIT,
        job.START,
        job.WORKDIR,
        job.COMMAND,
    ),
    _jobs,
    key=job.job_key,
    needs=("sge",),
    uses=("nvml", "processes", *TELEMETRY),
    mistake=_unknown_name,
    groupings=("user", "queue", "state"),
    totals=(
        *(
            replace(total, heading="Slots") if total.key == "cpus" else total
            for total in job.QUEUE_TOTALS
            if total.key != "gpus_by_type"
        ),
        job.Total(
            "mem_used_bytes",
            "Used",
            help="Host memory in use",
            value=lambda g: known_total(j.mem_used_bytes for j in g.rows),
            type=column_types.SIZE,
            priority=2,
        ),
        job.Total(
            "priorities",
            "Priorities",
            help="The -p values of their jobs",
            value=_priorities,
            type=column_types.WORDS,
            priority=2,
            min_width=12,
        ),
    ),
)
