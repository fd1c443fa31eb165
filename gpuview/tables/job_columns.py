"""The columns that the queues of both schedulers and the history share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter

from gpuview.analysis.jobs import task_states
from gpuview.analysis.reasons import why
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import FAILED_STATES, STATE_CODES, UNKNOWN_TYPE, Job
from gpuview.model.units import HOUR, format_duration, format_percent, known_total
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group
from gpuview.text.cells import UNKNOWN, Cell, cell, join
from gpuview.text.charts import ramp, sparkline

C = Column[Job]
Total = Column[Group[Job]]

_CODES = {state: code for code, state in STATE_CODES.items()}


def job_key(job: Job) -> tuple[object, ...]:
    """A waiting array row keeps its identity while its range of tasks shrinks."""
    if job.members:
        return job.scheduler, job.id, "array"
    if job.array and job.state == "PENDING" and job.tasks > 1:
        return job.scheduler, job.raw_id.partition(".")[0], job.flags, "waiting tasks"
    return job.scheduler, job.id


def state_tone(state: str) -> str:
    if state in FAILED_STATES:
        return "bad"
    return {"RUNNING": "good", "COMPLETED": "", "SUSPENDED": "warn"}.get(state, "dim")


def _ids(job: Job) -> str | tuple[str, str]:
    """An array task also answers to its raw number, unless that is the array's own."""
    return job.id if job.id.startswith(job.raw_id) else (job.id, job.raw_id)


def _id(job: Job, _width: int) -> Cell:
    return cell(job.id) + cell((" ▾" if job.unfolded else " ▸") * bool(job.members), "accent")


def _state(job: Job, _width: int) -> Cell:
    if job.members:
        counts = task_states(job.members).items()
        return join((cell(f"{n}{_CODES.get(s, s)}", state_tone(s)) for s, n in counts), " ")
    if "error" in job.flags:
        return cell("error", "bad")
    return cell(column_types.STATE.format(job.state), state_tone(job.state))


def gpus_in_words(count: int | None, by_type: Mapping[str, int], width: int) -> Cell:
    if not count:
        return UNKNOWN
    if set(by_type) <= {UNKNOWN_TYPE}:
        return cell(str(count))
    if len(by_type) > 1 and len(column_types.BY_TYPE.format(by_type)) > width:
        return cell(str(count)) + cell(" mixed", "dim")
    return join((cell(str(n)) + cell(f" {kind}", "dim") for kind, n in by_type.items()), " + ")


def _brief(seconds: float) -> str:
    """'34h' is narrower than '1d10h', and easier to hold against a limit."""
    return (
        f"{seconds // HOUR:.0f}h" if 10 * HOUR <= seconds < 100 * HOUR else format_duration(seconds)
    )


def _time(job: Job, _width: int) -> Cell:
    used = cell(_brief(job.elapsed_s)) if job.nodes and job.elapsed_s is not None else UNKNOWN
    return used + cell(f"/{_brief(job.limit_s)}" if job.limit_s else "", "dim")


@lru_cache(maxsize=8192)
def _node_list(nodes: tuple[str, ...]) -> str:
    return compress(map(short_name, nodes))


def _where(job: Job, _width: int) -> Cell:
    if job.state != "PENDING":
        return cell(_node_list(job.nodes)) if job.nodes else UNKNOWN
    reason = why(job)
    return cell(reason.brief, "bad" if reason.never else "dim")


def _util(job: Job, _width: int) -> Cell:
    if job.gpu_util_pct is None:
        return UNKNOWN
    partly = 0 < job.gpus_measured < (job.gpus or 0)
    coverage = cell(f"({job.gpus_measured}/{job.gpus}) " if partly else "", "dim")
    return coverage + cell(format_percent(job.gpu_util_pct), ramp(job.gpu_util_pct))


def count_tasks(jobs: Iterable[Job], *states: str) -> int:
    return sum(job.tasks for job in jobs if job.state in states)


def holding(group: Group[Job]) -> list[Job]:
    return [job for job in group.rows if job.nodes]


def _held_by_type(group: Group[Job]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for job in holding(group):
        counts.update(job.gpus_by_type)
    return dict(counts)


def _wanted(group: Group[Job]) -> int:
    return sum((job.gpus or 0) * job.tasks for job in group.rows if job.state == "PENDING")


def _held(group: Group[Job], field: str) -> float | None:
    jobs = holding(group)
    return known_total(getattr(job, field) for job in jobs) if jobs else 0


ID = C(
    "id",
    "Job",
    help="The id; ▸ is a folded array",
    value=attrgetter("id"),
    type=column_types.JOB,
    priority=ALWAYS,
    aliases=("job",),
    filter_value=_ids,
    draw=_id,
    min_width=18,
)
NAME = C(
    "name",
    "Name",
    help="The job's name",
    value=attrgetter("name"),
    type=column_types.TEXT,
    priority=ALWAYS,
    min_width=23,
)
USER = C(
    "user",
    "User",
    help="Its owner",
    value=attrgetter("user"),
    type=column_types.USER,
    priority=ALWAYS,
    min_width=10,
)
GROUP = C("group", "Group", help="Its owner's group", value=attrgetter("group"))
ACCOUNT = C(
    "account",
    "Account",
    help="The account or project that is charged",
    value=attrgetter("account"),
    min_width=12,
)
PARTITION = C(
    "partition",
    "Partition",
    help="Its partition or queue",
    value=attrgetter("partition"),
    type=column_types.LISTED,
    aliases=("queue",),
    min_width=12,
)
QOS = C("qos", "QoS", help="Its quality of service", value=attrgetter("qos"), min_width=10)
STATE = C(
    "state",
    "State",
    help="For a folded array, its tasks: R running, PD pending, CD completed, F failed",
    value=attrgetter("state"),
    type=column_types.STATE,
    priority=ALWAYS,
    filter_value=lambda j: (j.state, *j.flags) if j.flags else j.state,
    draw=_state,
)
GPUS = C(
    "gpus",
    "GPUs",
    help="The GPUs that it holds, or asks for",
    value=attrgetter("gpus"),
    type=column_types.COUNT,
    priority=ALWAYS,
    draw=lambda j, width: gpus_in_words(j.gpus, j.gpus_by_type, width),
    min_width=7,
)
GPUS_BY_TYPE = C(
    "gpus_by_type",
    "GPU types",
    help="Those GPUs by type",
    value=attrgetter("gpus_by_type"),
    type=column_types.BY_TYPE,
    aliases=("type",),
    label="GPUs",
)
GPU_INDICES = C(
    "gpu_indices",
    "GPU indices",
    help="The scheduler's indices on each node",
    value=attrgetter("gpu_indices"),
    type=column_types.INDICES,
)
GPU_UTIL = C(
    "gpu_util_pct",
    "Util",
    help="Mean over its GPUs that have a reading; (2/4) says how many do",
    value=attrgetter("gpu_util_pct"),
    type=column_types.PERCENT,
    aliases=("util",),
    draw=_util,
    label="GPU util",
)
GPU_RECENT = C(
    "gpu_recent",
    "Recent",
    help="Its GPUs' mean utilisation, a reading to a character",
    value=lambda j: None,
    draw=lambda j, width: sparkline(j.gpu_recent[-width:]) or UNKNOWN,
    min_width=6,
    exported=False,
    live=True,
)
GPU_MEMORY = C(
    "gpu_mem_pct",
    "GPU mem",
    help="Mean share of those GPUs' memory in use",
    value=attrgetter("gpu_mem_pct"),
    type=column_types.PERCENT,
)
GPUS_MEASURED = C(
    "gpus_measured",
    "GPUs measured",
    help="How many of its GPUs have a reading",
    value=attrgetter("gpus_measured"),
    type=column_types.COUNT,
)
CPUS = C(
    "cpus",
    "CPUs",
    help="Its CPUs or slots",
    value=attrgetter("cpus"),
    type=column_types.COUNT,
    aliases=("slots",),
)
MEMORY = C(
    "mem_bytes",
    "Mem",
    help="The host memory that it holds, or asks for",
    value=attrgetter("mem_bytes"),
    type=column_types.SIZE,
    aliases=("mem",),
    label="Memory",
)
PEAK_MEMORY = C(
    "mem_peak_bytes",
    "Peak",
    help="The most host memory that it was seen to use",
    value=attrgetter("mem_peak_bytes"),
    type=column_types.SIZE,
    label="Memory peak",
)
TIME = C(
    "elapsed_s",
    "Time",
    help="Time used, of its limit",
    value=attrgetter("elapsed_s"),
    type=column_types.DURATION,
    priority=ALWAYS,
    aliases=("time",),
    draw=_time,
)
LIMIT = C(
    "limit_s",
    "Limit",
    help="Its time limit",
    value=attrgetter("limit_s"),
    type=column_types.DURATION,
    label="Time limit",
)
NODES = C(
    "nodes",
    "Nodes",
    help="Where it runs",
    value=attrgetter("nodes"),
    type=column_types.NODES,
    aliases=("node", "host"),
    min_width=12,
)
WHERE = C(
    "where",
    "Where / why",
    help="Its nodes, or why it waits",
    value=lambda j: why(j).brief if j.state == "PENDING" else _node_list(j.nodes),
    type=column_types.LABEL,
    priority=ALWAYS,
    draw=_where,
    min_width=17,
    exported=False,
)
REASON = C(
    "reason",
    "Reason",
    help="The scheduler's own words",
    value=attrgetter("reason"),
    type=column_types.TEXT,
    tone=lambda _: "dim",
    min_width=18,
)
PRIORITY = C(
    "priority",
    "Priority",
    help="The higher goes first",
    value=attrgetter("priority"),
    type=column_types.COUNT,
)
DEPENDENCY = C(
    "dependency",
    "Depends on",
    help="The jobs that it waits for",
    value=attrgetter("dependency"),
    type=column_types.TEXT,
)
RESERVATION = C(
    "reservation",
    "Reservation",
    help="The reservation that it runs in",
    value=attrgetter("reservation"),
)
TASKS = C(
    "tasks",
    "Tasks",
    help="How many array tasks this record stands for",
    value=attrgetter("tasks"),
    type=column_types.COUNT,
)
SUBMIT = C(
    "submit",
    "Submitted",
    help="When it was submitted",
    value=attrgetter("submit"),
    type=column_types.TIME,
)
START = C(
    "start",
    "Start",
    help="When it started",
    value=lambda j: None if j.state == "PENDING" else j.start,
    type=column_types.TIME,
)
ESTIMATE = C(
    "start_estimate",
    "Start estimate",
    help="When the scheduler expects it to start",
    value=lambda j: j.start if j.state == "PENDING" else None,
    type=column_types.TIME,
)
WORKDIR = C(
    "workdir",
    "Folder",
    help="Its working folder",
    value=attrgetter("workdir"),
    type=column_types.TEXT,
)
COMMAND = C(
    "command", "Command", help="Its script", value=attrgetter("command"), type=column_types.TEXT
)
SCHEDULER = C("scheduler", "Scheduler", help="slurm or sge", value=attrgetter("scheduler"))

QUEUE_TOTALS = (
    Total(
        "gpus",
        "GPUs",
        help="GPUs held",
        value=lambda g: _held(g, "gpus"),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Total(
        "gpus_pending",
        "Wanted",
        help="GPUs that pending jobs ask for",
        value=_wanted,
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Total(
        "jobs",
        "Jobs",
        help="Jobs and array tasks",
        value=lambda g: sum(j.tasks for j in g.rows),
        type=column_types.COUNT,
        priority=ALWAYS,
    ),
    Total(
        "running",
        "Running",
        help="Those that run",
        value=lambda g: count_tasks(g.rows, "RUNNING"),
        type=column_types.COUNT,
        priority=1,
    ),
    Total(
        "pending",
        "Pending",
        help="Those that wait",
        value=lambda g: count_tasks(g.rows, "PENDING"),
        type=column_types.COUNT,
        priority=1,
    ),
    Total(
        "cpus",
        "CPUs",
        help="CPUs or slots held",
        value=lambda g: _held(g, "cpus"),
        type=column_types.COUNT,
        priority=1,
    ),
    Total(
        "mem_bytes",
        "Mem",
        help="Host memory held",
        value=lambda g: _held(g, "mem_bytes"),
        type=column_types.SIZE,
        priority=2,
    ),
    Total(
        "gpus_by_type",
        "GPU types",
        help="GPUs held, by type",
        value=_held_by_type,
        type=column_types.BY_TYPE,
        priority=3,
        min_width=12,
    ),
)
