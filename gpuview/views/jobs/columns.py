"""The columns that the queues of all schedulers and the history share."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter

from gpuview.analysis.arrays import task_states
from gpuview.analysis.gpus.recorded import is_partly_measured
from gpuview.analysis.verdicts.arrays import array_findings
from gpuview.analysis.verdicts.judge import findings_of, verdict_of
from gpuview.model.finding import Finding, most_serious_first
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import STATE_CODES, UNKNOWN_TYPE, JobRow
from gpuview.model.secrets import masked
from gpuview.model.units import HOUR, format_duration, format_percent
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.text.cells import UNKNOWN, Cell, cell, join, width_of, without_middle
from gpuview.text.charts import sparkline, util_tone
from gpuview.views.cluster_column import cluster_column
from gpuview.views.findings import badge, findings_column
from gpuview.views.jobs.states import state_tone

SHORTEST_CUT_NODES = 7

_CODES = {state: code for code, state in STATE_CODES.items()}


def row_key(row: JobRow) -> tuple[object, ...]:
    """Returns a row's key. A pending array row keeps its key while its range of tasks shrinks."""
    job = row.job
    if row.members:
        return job.key, "array"
    if job.state == "PENDING" and job.tasks > 1 and job.array:
        return job.key._replace(id=job.raw_id.partition(".")[0]), job.flags, "waiting tasks"
    return job.key


def _ids(row: JobRow) -> str | tuple[str, str]:
    """Returns the ids that the filter matches: the shown id, and an array task's raw id.

    The raw id is left out where it is the array's own number.
    """
    job = row.job
    return job.id if job.id.startswith(job.raw_id) else (job.id, job.raw_id)


def _id(row: JobRow, _width: int) -> Cell:
    if not row.members:
        return cell(row.job.id)
    return cell(row.job.id) + cell(" ▾" if row.unfolded else " ▸", "accent")


def _state(row: JobRow, _width: int) -> Cell:
    if row.members:
        counts = task_states(row.members).items()
        return join((cell(f"{n}{_CODES.get(s, s)}", state_tone(s)) for s, n in counts), " ")
    if "error" in row.job.flags:
        return cell("error", "bad")
    return cell(column_types.STATE.format(row.job.state), state_tone(row.job.state))


def _gpus(row: JobRow, width: int) -> Cell:
    job, number = row.job, column_types.SHARE.format
    if (part := job.gpu_fraction) and part.gpus is None and part.units:
        return cell(str(part.units)) + cell(f" {part.unit}", "dim")
    if not job.gpu_amount:
        return UNKNOWN
    count, by_type = number(job.gpu_amount), job.gpu_amounts
    if set(by_type) <= {UNKNOWN_TYPE}:
        return cell(count)
    if len(by_type) > 1 and len(column_types.BY_TYPE.format(by_type)) > width:
        return cell(count) + cell(" mixed", "dim")
    return join((cell(number(n)) + cell(f" {kind}", "dim") for kind, n in by_type.items()), " + ")


def _brief(seconds: float) -> str:
    """Formats a duration, in whole hours from 10 to 99 hours.

    '34h' is narrower than '1d10h', and easier to compare with a limit.
    """
    return (
        f"{seconds // HOUR:.0f}h" if 10 * HOUR <= seconds < 100 * HOUR else format_duration(seconds)
    )


def _time(row: JobRow, _width: int) -> Cell:
    job = row.job
    used = cell(_brief(job.elapsed_s)) if job.nodes and job.elapsed_s is not None else UNKNOWN
    return used + cell(f"/{_brief(job.limit_s)}" if job.limit_s else "", "dim")


@lru_cache(maxsize=8192)
def _node_list(nodes: tuple[str, ...]) -> str:
    return compress(map(short_name, nodes))


def _where_or_why(row: JobRow) -> str:
    reason = row.why_waiting
    return reason.brief if reason else _node_list(row.job.nodes)


def _first_of_tasks(row: JobRow) -> Finding | None:
    found = most_serious_first(task.findings[0] for task in row.members if task.findings)
    return found[0] if found else None


def _where(row: JobRow, width: int) -> Cell:
    if reason := row.why_waiting:
        return badge(reason)
    nodes = cell(_node_list(row.job.nodes))
    if first := next(iter(row.findings), None) or _first_of_tasks(row):
        finding = badge(first)
        room = width - width_of(finding) - 1
        is_legible = room >= min(width_of(nodes), SHORTEST_CUT_NODES)
        return join([without_middle(nodes, room), finding], " ") if is_legible else finding
    return without_middle(nodes, width) if row.job.nodes else UNKNOWN


def _util(row: JobRow, _width: int) -> Cell:
    usage, gpus = row.job.usage, row.job.gpus
    if usage.gpu_util_pct is None:
        return UNKNOWN
    partly = 0 < usage.gpus_measured < (gpus or 0)
    measured = cell(f"({usage.gpus_measured}/{gpus}) " if partly else "", "dim")
    if not partly and is_partly_measured(row.job):
        measured = cell("~", "dim")
    return measured + cell(format_percent(usage.gpu_util_pct), util_tone(usage.gpu_util_pct))


def _lacks_type(row: JobRow, _wanted: Sequence[str]) -> bool:
    """Returns whether the job's GPU types are unknown. A pending job may simply have named none."""
    job = row.job
    return job.gpu_amount is None or bool(job.nodes and UNKNOWN_TYPE in job.gpu_amounts)


def unread_on_gpus(figure: str) -> Callable[[JobRow, Sequence[str]], bool]:
    """Returns a test for rows whose job has held GPUs but lacks this figure of its usage."""

    def is_unread(row: JobRow, _wanted: Sequence[str]) -> bool:
        job = row.job
        return getattr(job.usage, figure) is None and bool(job.nodes) and job.gpu_amount != 0

    return is_unread


def _all_findings(row: JobRow) -> tuple[Finding, ...]:
    return array_findings(row.members) if row.members else findings_of(row)


def _may_hide_a_finding(row: JobRow, wanted: Sequence[str]) -> bool:
    findings, not_checked = verdict_of(row)
    kinds = {kind.lower() for kind in wanted}
    return kinds.isdisjoint(each.kind for each in findings) and not kinds.isdisjoint(not_checked)


FINDINGS = findings_column(_all_findings, _may_hide_a_finding)
NOT_CHECKED = Column[JobRow](
    "not_checked",
    "Not checked",
    help="The kinds of finding that it may have too: their evidence was not read",
    value=lambda row: verdict_of(row).not_checked,
    type=column_types.WORDS,
)
RESTARTS = Column[JobRow](
    "restarts",
    "Restarts",
    help="How often it was requeued and run again",
    value=attrgetter("job.restarts"),
    type=column_types.COUNT,
)
CLUSTER: Column[JobRow] = cluster_column(attrgetter("job.cluster"))
ID = Column[JobRow](
    "id",
    "Job",
    help="The id; ▸ is a folded array",
    value=attrgetter("job.id"),
    type=column_types.JOB,
    priority=ALWAYS,
    aliases=("job",),
    filter_value=_ids,
    draw=_id,
    min_width=18,
)
NAME = Column[JobRow](
    "name",
    "Name",
    help="The job's name",
    value=attrgetter("job.name"),
    type=column_types.NAME,
    priority=ALWAYS,
    min_width=23,
)
USER = Column[JobRow](
    "user",
    "User",
    help="Its owner",
    value=attrgetter("job.user"),
    type=column_types.USER,
    priority=ALWAYS,
    min_width=10,
    may_move_up=True,
)
GROUP = Column[JobRow]("group", "Group", help="Its owner's group", value=attrgetter("job.group"))
ACCOUNT = Column[JobRow](
    "account",
    "Account",
    help="The account or project that is charged",
    value=attrgetter("job.account"),
    may_move_up=True,
    min_width=12,
)
PARTITION = Column[JobRow](
    "partition",
    "Partition",
    help="Its partition or queue",
    value=attrgetter("job.partition"),
    type=column_types.LISTED,
    aliases=("queue",),
    may_move_up=True,
    min_width=12,
)
QOS = Column[JobRow](
    "qos",
    "QoS",
    help="Its quality of service",
    value=attrgetter("job.qos"),
    min_width=10,
    may_move_up=True,
)
STATE = Column[JobRow](
    "state",
    "State",
    help="For a folded array, its tasks: R running, PD pending, CD completed, F failed",
    value=attrgetter("job.state"),
    type=column_types.STATE,
    priority=ALWAYS,
    filter_value=lambda row: (row.job.state, *row.job.flags) if row.job.flags else row.job.state,
    draw=_state,
)
GPUS = Column[JobRow](
    "gpus",
    "GPUs",
    help="The GPUs that it holds, or asks for",
    value=attrgetter("job.gpus"),
    type=column_types.COUNT,
    priority=ALWAYS,
    filter_value=attrgetter("job.gpu_amount"),
    unread=lambda row, _: row.job.gpu_amount is None,
    draw=_gpus,
    min_width=9,
)
GPU_SHARE = Column[JobRow](
    "gpu_share",
    "GPU share",
    help="The part of a GPU that it holds or asks for besides, as shards or through MPS",
    value=attrgetter("job.gpu_share"),
    type=column_types.SHARE,
)
GPUS_BY_TYPE = Column[JobRow](
    "gpus_by_type",
    "GPU types",
    help="Those GPUs by type",
    value=attrgetter("job.gpus_by_type"),
    type=column_types.BY_TYPE,
    aliases=("type",),
    filter_value=attrgetter("job.gpu_amounts"),
    unread=_lacks_type,
    label="GPUs",
)
GPU_INDICES = Column[JobRow](
    "gpu_indices",
    "GPU indices",
    help="The scheduler's indices on each node",
    value=attrgetter("job.gpu_indices"),
    type=column_types.INDICES,
)
GPU_UTIL = Column[JobRow](
    "gpu_util_pct",
    "Util",
    help="Mean over its GPUs that have a reading; (2/4) says how many do",
    value=attrgetter("job.usage.gpu_util_pct"),
    type=column_types.PERCENT,
    priority=ALWAYS,
    aliases=("util",),
    unread=unread_on_gpus("gpu_util_pct"),
    draw=_util,
    label="GPU util",
)
GPU_RECENT = Column[JobRow](
    "gpu_recent",
    "Recent",
    help="Its GPUs' mean utilisation, a reading to a character",
    value=lambda row: None,
    draw=lambda row, width: (
        sparkline(row.job.usage.gpu_recent[-width:], zero_tone="warn") or UNKNOWN
    ),
    min_width=6,
    exported=False,
    live=True,
)
GPU_MEMORY = Column[JobRow](
    "gpu_mem_pct",
    "GPU mem",
    help="Mean share of those GPUs' memory in use",
    value=attrgetter("job.usage.gpu_mem_pct"),
    unread=unread_on_gpus("gpu_mem_pct"),
    type=column_types.PERCENT,
)
GPUS_MEASURED = Column[JobRow](
    "gpus_measured",
    "GPUs measured",
    help="How many of its GPUs have a reading",
    value=attrgetter("job.usage.gpus_measured"),
    type=column_types.COUNT,
)
GPU_ORIGIN = Column[JobRow](
    "gpu_util_from",
    "From",
    help="Where its GPU utilisation comes from",
    value=attrgetter("job.usage.gpu_origin"),
    tone=lambda _: "dim",
    label="GPU util from",
    may_move_up=True,
)
GPU_UTILS = Column[JobRow](
    "gpu_util_by_gpu",
    "Each GPU",
    help="The utilisation of each of its GPUs, by node and index",
    value=lambda row: {f"{node}:{label}": pct for node, label, pct in row.job.usage.gpu_utils},
    type=column_types.PERCENTS,
    min_width=12,
)
CPUS = Column[JobRow](
    "cpus",
    "CPUs",
    help="Its CPUs or slots",
    value=attrgetter("job.cpus"),
    type=column_types.COUNT,
    aliases=("slots",),
)
MEMORY = Column[JobRow](
    "mem_bytes",
    "Mem",
    help="The host memory that it holds, or asks for",
    value=attrgetter("job.mem_bytes"),
    type=column_types.SIZE,
    aliases=("mem",),
    label="Memory",
)


def _peak_memory(row: JobRow, _width: int) -> Cell:
    if (peak := row.job.usage.mem_peak_bytes) is None:
        return UNKNOWN
    return cell(("≤" if row.job.usage.peak_has_page_cache else "") + column_types.SIZE.format(peak))


PEAK_MEMORY = Column[JobRow](
    "mem_peak_bytes",
    "Peak",
    help="The most host memory that it was seen to use",
    value=attrgetter("job.usage.mem_peak_bytes"),
    type=column_types.SIZE,
    draw=_peak_memory,
    label="Memory peak",
)
TIME = Column[JobRow](
    "elapsed_s",
    "Time",
    help="Time used, of its limit",
    value=attrgetter("job.elapsed_s"),
    type=column_types.DURATION,
    priority=ALWAYS,
    aliases=("time",),
    draw=_time,
)
LIMIT = Column[JobRow](
    "limit_s",
    "Limit",
    help="Its time limit",
    value=attrgetter("job.limit_s"),
    type=column_types.DURATION,
    label="Time limit",
)
NODES = Column[JobRow](
    "nodes",
    "Nodes",
    help="Where it runs",
    value=attrgetter("job.nodes"),
    type=column_types.NODES,
    aliases=("node", "host"),
    min_width=12,
)
WHERE = Column[JobRow](
    "where",
    "Where / why",
    help="Its nodes, or why it waits",
    value=_where_or_why,
    aliases=("where",),
    type=column_types.TEXT._replace(order=column_types.natural),
    priority=ALWAYS,
    draw=_where,
    min_width=17,
    exported=False,
)
REASON = Column[JobRow](
    "reason",
    "Reason",
    help="The scheduler's own words",
    value=attrgetter("job.reason"),
    type=column_types.TEXT,
    tone=lambda _: "dim",
    min_width=18,
)
PRIORITY = Column[JobRow](
    "priority",
    "Priority",
    help="The higher goes first",
    value=attrgetter("job.priority"),
    type=column_types.COUNT,
)
DEPENDENCY = Column[JobRow](
    "dependency",
    "Depends on",
    help="The jobs that it waits for",
    value=attrgetter("job.dependency"),
    type=column_types.TEXT,
)
RESERVATION = Column[JobRow](
    "reservation",
    "Reservation",
    help="The reservation that it runs in",
    value=attrgetter("job.reservation"),
)
TASKS = Column[JobRow](
    "tasks",
    "Tasks",
    help="How many array tasks this record stands for",
    value=attrgetter("job.tasks"),
    type=column_types.COUNT,
)
SUBMIT = Column[JobRow](
    "submit",
    "Submitted",
    help="When it was submitted",
    value=attrgetter("job.submit"),
    type=column_types.TIME,
)
START = Column[JobRow](
    "start",
    "Start",
    help="When it started",
    value=lambda row: None if row.job.state == "PENDING" else row.job.start,
    type=column_types.TIME,
)
ESTIMATE = Column[JobRow](
    "start_estimate",
    "Start estimate",
    help="When the scheduler expects it to start",
    value=lambda row: row.job.start if row.job.state == "PENDING" else None,
    type=column_types.TIME,
)
WORKDIR = Column[JobRow](
    "workdir",
    "Folder",
    help="Its working folder",
    value=attrgetter("job.workdir"),
    type=column_types.TEXT,
)
COMMAND = Column[JobRow](
    "command",
    "Command",
    help="Its script",
    value=lambda row: row.job.command and masked(row.job.command),
    type=column_types.TEXT,
)
SCHEDULER = Column[JobRow](
    "scheduler", "Scheduler", help="slurm or sge", value=attrgetter("job.scheduler")
)
