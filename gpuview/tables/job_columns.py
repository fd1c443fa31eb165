"""The columns that the queues of both schedulers and the history share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter

from gpuview.analysis.jobs import task_states
from gpuview.analysis.reasons import why
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import FAILED_STATES, STATE_CODES, UNKNOWN_TYPE, Job
from gpuview.model.units import HOUR, format_duration, known_total
from gpuview.tables import kinds
from gpuview.tables.cells import UNKNOWN, Cell, cell, join
from gpuview.tables.charts import ramp, sparkline
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group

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
    return cell(kinds.STATE.format(job.state), state_tone(job.state))


def gpus_in_words(count: int | None, by_type: Mapping[str, int], width: int) -> Cell:
    if not count:
        return UNKNOWN
    if set(by_type) <= {UNKNOWN_TYPE}:
        return cell(str(count))
    if len(by_type) > 1 and len(kinds.BY_TYPE.format(by_type)) > width:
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
    return coverage + cell(kinds.format_percent(job.gpu_util_pct), ramp(job.gpu_util_pct))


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


# fmt: off
ID = C("id", "Job", "The id; ▸ is a folded array", attrgetter("id"), kinds.JOB, ALWAYS, ("job",), matched=_ids, draw=_id, least=18)
NAME = C("name", "Name", "The job's name", attrgetter("name"), kinds.TEXT, ALWAYS, least=23)
USER = C("user", "User", "Its owner", attrgetter("user"), kinds.USER, ALWAYS, least=10)
GROUP = C("group", "Group", "Its owner's group", attrgetter("group"))
ACCOUNT = C("account", "Account", "The account or project that is charged", attrgetter("account"), least=12)
PARTITION = C("partition", "Partition", "Its partition or queue", attrgetter("partition"), kinds.LISTED, terms=("queue",), least=12)
QOS = C("qos", "QoS", "Its quality of service", attrgetter("qos"), least=10)
STATE = C("state", "State", "For a folded array, its tasks: R running, PD pending, CD completed, F failed", attrgetter("state"), kinds.STATE, ALWAYS, matched=lambda j: (j.state, *j.flags) if j.flags else j.state, draw=_state)
GPUS = C("gpus", "GPUs", "The GPUs that it holds, or asks for", attrgetter("gpus"), kinds.COUNT, ALWAYS, draw=lambda j, width: gpus_in_words(j.gpus, j.gpus_by_type, width), least=7)
GPUS_BY_TYPE = C("gpus_by_type", "GPU types", "Those GPUs by type", attrgetter("gpus_by_type"), kinds.BY_TYPE, terms=("type",), label="GPUs")
GPU_INDICES = C("gpu_indices", "GPU indices", "The scheduler's indices on each node", attrgetter("gpu_indices"), kinds.INDICES)
GPU_UTIL = C("gpu_util_pct", "Util", "Mean over its GPUs that have a reading; (2/4) says how many do", attrgetter("gpu_util_pct"), kinds.PERCENT, terms=("util",), draw=_util, label="GPU util")
GPU_RECENT = C("gpu_recent", "Recent", "Its GPUs' mean utilisation, a reading to a character", lambda j: None, draw=lambda j, width: sparkline(j.gpu_recent[-width:]) or UNKNOWN, least=6, exported=False, live=True)
GPU_MEMORY = C("gpu_mem_pct", "GPU mem", "Mean share of those GPUs' memory in use", attrgetter("gpu_mem_pct"), kinds.PERCENT)
GPUS_MEASURED = C("gpus_measured", "GPUs measured", "How many of its GPUs have a reading", attrgetter("gpus_measured"), kinds.COUNT)
CPUS = C("cpus", "CPUs", "Its CPUs or slots", attrgetter("cpus"), kinds.COUNT, terms=("slots",))
MEMORY = C("mem_bytes", "Mem", "The host memory that it holds, or asks for", attrgetter("mem_bytes"), kinds.SIZE, terms=("mem",), label="Memory")
PEAK_MEMORY = C("mem_peak_bytes", "Peak", "The most host memory that it was seen to use", attrgetter("mem_peak_bytes"), kinds.SIZE, label="Memory peak")
TIME = C("elapsed_s", "Time", "Time used, of its limit", attrgetter("elapsed_s"), kinds.DURATION, ALWAYS, ("time",), draw=_time)
LIMIT = C("limit_s", "Limit", "Its time limit", attrgetter("limit_s"), kinds.DURATION, label="Time limit")
NODES = C("nodes", "Nodes", "Where it runs", attrgetter("nodes"), kinds.NODES, terms=("node", "host"), least=12)
WHERE = C("where", "Where / why", "Its nodes, or why it waits", lambda j: why(j).brief if j.state == "PENDING" else _node_list(j.nodes), kinds.LABEL, ALWAYS, draw=_where, least=17, exported=False)
REASON = C("reason", "Reason", "The scheduler's own words", attrgetter("reason"), kinds.TEXT, tone=lambda _: "dim", least=18)
PRIORITY = C("priority", "Priority", "The higher goes first", attrgetter("priority"), kinds.COUNT)
DEPENDENCY = C("dependency", "Depends on", "The jobs that it waits for", attrgetter("dependency"), kinds.TEXT)
RESERVATION = C("reservation", "Reservation", "The reservation that it runs in", attrgetter("reservation"))
TASKS = C("tasks", "Tasks", "How many array tasks this record stands for", attrgetter("tasks"), kinds.COUNT)
SUBMIT = C("submit", "Submitted", "When it was submitted", attrgetter("submit"), kinds.TIME)
START = C("start", "Start", "When it started", lambda j: None if j.state == "PENDING" else j.start, kinds.TIME)
ESTIMATE = C("start_estimate", "Start estimate", "When the scheduler expects it to start", lambda j: j.start if j.state == "PENDING" else None, kinds.TIME)
WORKDIR = C("workdir", "Folder", "Its working folder", attrgetter("workdir"), kinds.TEXT)
COMMAND = C("command", "Command", "Its script", attrgetter("command"), kinds.TEXT)
SCHEDULER = C("scheduler", "Scheduler", "slurm or sge", attrgetter("scheduler"))

QUEUE_TOTALS = (
    Total("gpus", "GPUs", "GPUs held", lambda g: _held(g, "gpus"), kinds.COUNT, ALWAYS),
    Total("gpus_pending", "Wanted", "GPUs that pending jobs ask for", _wanted, kinds.COUNT, ALWAYS),
    Total("jobs", "Jobs", "Jobs and array tasks", lambda g: sum(j.tasks for j in g.rows), kinds.COUNT, ALWAYS),
    Total("running", "Running", "Those that run", lambda g: count_tasks(g.rows, "RUNNING"), kinds.COUNT, 1),
    Total("pending", "Pending", "Those that wait", lambda g: count_tasks(g.rows, "PENDING"), kinds.COUNT, 1),
    Total("cpus", "CPUs", "CPUs or slots held", lambda g: _held(g, "cpus"), kinds.COUNT, 1),
    Total("mem_bytes", "Mem", "Host memory held", lambda g: _held(g, "mem_bytes"), kinds.SIZE, 2),
    Total("gpus_by_type", "GPU types", "GPUs held, by type", _held_by_type, kinds.BY_TYPE, 3, least=12),
)
# fmt: on
