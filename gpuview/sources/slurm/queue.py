"""Reads Slurm's current jobs from squeue."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, Literal, NamedTuple

from gpuview.model.job import (
    ENDED_STATES,
    NOTHING,
    RESIZING,
    UNKNOWN_TYPE,
    GpuFraction,
    Job,
    JobId,
    Queue,
    with_throttles,
)
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.schedulers.slurm.dialect import OWN_STEP, SLURM
from gpuview.sources.command import Runner
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import (
    Columns,
    Text,
    ask,
    from_columns,
    long_format,
    new_separator,
    parse_batches,
)
from gpuview.sources.slurm.site import Site, site_of

# An older squeue complains of a field that it does not know, and leaves it empty.
FIELDS = (
    "JobID", "JobArrayID", "UserName", "Account", "Partition", "QOS", "State", "Reason",
    "NodeList", "ReqNodes", "SchedNodes", "OverSubscribe", "Exclusive", "BatchHost",
    "NumNodes", "NumCPUs", "NumTasks",
    "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket",
    "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "PriorityLong",
    "RestartCnt", "SLUID", "exit_code",
    "Dependency", "Reservation", "Feature", "Name", "WorkDir", "Command", "STDOUT", "STDERR",
)  # fmt: skip

_RESOURCES = (
    "tres-alloc", "NumCPUs", "NumNodes", "NumTasks",
    "tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket",
)  # fmt: skip

_EXCLUSIVE: Mapping[str, Literal["user", "job"]] = {
    "USER": "user", "MCS": "user", "NODE": "job", "TOPO": "job",
}  # fmt: skip
# squeue prints these marks in place of the state that the job is in.
_MARKED_STATES = {
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"), "PENDING"),
    "EXPEDITING": "PENDING",
    RESIZING: "RUNNING",
    "SIGNALING": "RUNNING",
}


def open_my_jobs(context: SourceContext) -> Reader[None, Queue]:
    return lambda _: read_queue(site_of(context), "--me")


def read_queue(site: Site, *selection: str, earlier: Sequence[Job] = ()) -> Queue:
    """Runs squeue with the `selection` options, and returns the jobs that it lists.

    With '-t all', it also lists how jobs ended in the last minutes, at no cost to the controller.
    """
    separator = new_separator()
    layout = long_format(FIELDS, separator)
    options = "-a", "-h", "-t", "all", *selection, "-O", layout

    def parser(text: Text) -> Queue:
        # The first time, the site's settings are read while squeue is already running.
        hidden = None if selection else site.hidden("jobs")
        return parse_queue(text, separator, site.name, hidden, earlier, site.me)

    try:
        return ask(site.commands, parser, "squeue", *options)
    except SourceError as error:
        if "Invalid job id" not in str(error):
            raise
        return Queue()


def has_steps(commands: Runner, job: Job) -> bool:
    """Returns whether srun has started a step of the job's own.

    Where slurmstepd manages a job's steps, squeue does not list them, and scontrol does.
    """
    text = commands.run("scontrol", "-o", "show", "step", job.raw_id).stdout
    steps = (values.settings(line) for line in text.splitlines() if line.startswith("StepId="))
    return any(
        step["StepId"].rpartition(".")[2].partition("+")[0].isdecimal()
        and step.get("Name") != OWN_STEP
        for step in steps
    )


def parse_queue(
    text: Text,
    separator: str,
    cluster: str | None = None,
    hidden: str | None = None,
    earlier: Sequence[Job] = (),
    me: str | None = None,
) -> Queue:
    """Parses squeue's output into the current jobs and those that have just ended.

    The `earlier` jobs are still in memory, so the new ones reuse their path strings.
    """
    paths = {path: path for job in earlier for path in (job.workdir, job.stdout)}
    listing = parse_batches(text, FIELDS, separator, partial(_jobs, cluster, me, paths))
    jobs = with_throttles(listing.rows, _throttles(listing.rows))
    return Queue(
        SLURM.in_queue_order(job for job in jobs if job.state not in ENDED_STATES),
        listing.warning,
        hidden=hidden,
        ended=tuple(job for job in listing.rows if job.state in ENDED_STATES),
    )


def _throttles(jobs: Sequence[Job]) -> dict[str, int]:
    """Returns each job array's limit on running tasks, or 0 if Slurm says that it is reached.

    Slurm's reason, JobArrayTaskLimit, also counts running tasks that a selection has left out.
    """
    throttles = {}
    for job in jobs:
        if job.reason == "JobArrayTaskLimit":
            throttles[job.array or ""] = 0
        elif "%" in job.id and (throttle := JobId.parse(job.id).throttle):
            throttles.setdefault(job.array or "", throttle)
    return throttles


def _jobs(
    cluster: str | None,
    me: str | None,
    known_paths: Mapping[str | None, str | None],
    columns: Columns,
) -> list[Job]:
    def each(parse: Callable[..., Any], *fields: str) -> Iterator[Any]:
        return map(parse, *(columns[field] for field in fields))

    def shared(paths: Iterator[str | None]) -> Iterator[str | None]:
        return (known_paths.get(path, path) for path in paths) if known_paths else paths

    raw_ids = list(map(str, each(int, "JobID")))
    ids = list(map(_shown_id, raw_ids, columns["JobArrayID"]))
    node_count, cpus, mem_bytes, gpus, gpus_by_type, gpu_fraction = zip(
        *each(_resources, *_RESOURCES), strict=True
    )
    states, flags, exit_codes, signals = zip(
        *each(_state_and_ending, "State", "exit_code"), strict=True
    )
    return from_columns(
        Job,
        id=ids,
        raw_id=raw_ids,
        name=each(values.name, "Name"),
        user=(name or "?" for name in each(values.text, "UserName")),
        state=states,
        flags=flags,
        scheduler=repeat(SLURM.name),
        cluster=repeat(cluster),
        account=each(values.text, "Account"),
        partition=each(values.text, "Partition"),
        qos=each(values.text, "QOS"),
        reason=each(values.text, "Reason"),
        priority=each(values.integer, "PriorityLong"),
        dependency=each(values.text, "Dependency"),
        reservation=each(values.text, "Reservation"),
        requests=each(values.text, "Feature"),
        submit=each(values.epoch, "SubmitTime"),
        start=each(values.epoch, "StartTime"),
        end=each(values.epoch, "EndTime"),
        elapsed_s=each(values.elapsed, "TimeUsed"),
        limit_s=each(values.duration, "TimeLimit"),
        restarts=each(values.integer, "RestartCnt"),
        run_id=(run_id or None for run_id in columns["SLUID"]),
        tasks=map(_task_count, ids),
        nodes=each(values.nodes, "NodeList"),
        required_nodes=each(values.nodes, "ReqNodes"),
        planned_nodes=each(values.nodes, "SchedNodes"),
        exclusive=each(_exclusive, "Exclusive", "OverSubscribe"),
        node_count=node_count,
        cpus=cpus,
        mem_bytes=mem_bytes,
        gpus=gpus,
        gpus_by_type=gpus_by_type,
        gpu_fraction=gpu_fraction,
        batch_host=each(values.text, "BatchHost"),
        workdir=shared(each(values.text, "WorkDir")),
        command=each(partial(_command, me), "UserName", "Command"),
        stdout=shared(each(_log_pattern, "STDOUT", "WorkDir", "JobID", "JobArrayID")),
        stderr=each(_log_pattern, "STDERR", "WorkDir", "JobID", "JobArrayID"),
        exit_code=exit_codes,
        signal=signals,
    )


def _command(me: str | None, user: str, command: str) -> str | None:
    """Returns the job's script, and only for a job of mine the arguments that Slurm 22.05 adds."""
    return values.text(command if user == me else command.partition(" ")[0])


@lru_cache(maxsize=1024)
def _state_and_ending(
    shown: str, exit_code: str
) -> tuple[str, tuple[str, ...], int | None, int | None]:
    """Returns a job's state and flags, and its last run's exit code and signal where known."""
    state = values.job_state(shown)
    flags = (state.lower(),) if state in _MARKED_STATES else ()
    state = _MARKED_STATES.get(state, state)
    has_an_ending = state in ENDED_STATES or (state == "PENDING" and flags)
    return state, flags, *(values.ending(exit_code) if has_an_ending else (None, None))


def _exclusive(kind: str, oversubscribe: str) -> Literal["user", "job"] | None:
    """Returns whether a job's nodes are exclusive to the job or to its user, or None if shared.

    Before Slurm 26.05, only the OverSubscribe field showed this.
    """
    return _EXCLUSIVE.get(kind or ("NODE" if oversubscribe == "NO" else oversubscribe))


def _shown_id(raw_id: str, array_id: str) -> str:
    return raw_id if array_id in ("", raw_id) else array_id


def _log_pattern(path: str, workdir: str, raw_id: str, array_id: str) -> str | None:
    """Returns the path pattern of a job's log, corrected for array tasks.

    For an array task, Slurm 22.05 reports a plain job's default path, but the task writes
    elsewhere.
    """
    if "_" in array_id and path == f"{workdir}/slurm-{raw_id}.out":
        return "slurm-%A_%a.out"
    return values.text(path)


def _task_count(job_id: str) -> int:
    return 1 if job_id.isdecimal() else sum(map(len, JobId.parse(job_id).tasks)) or 1


class _Resources(NamedTuple):
    node_count: int | None
    cpus: int | None
    mem_bytes: int | None
    gpus: int | None
    gpus_by_type: Mapping[str, int]
    gpu_fraction: GpuFraction | None


@lru_cache(maxsize=4096)
def _resources(allocated: str, cpus: str, nodes: str, *request: str) -> _Resources:
    tres = values.tres(allocated)
    by_type = _gpus(tres, nodes, *request)
    return _Resources(
        node_count=tres.nodes or _least(nodes),
        cpus=tres.cpus or _least(cpus),
        mem_bytes=tres.mem_bytes,
        gpus=None if by_type is None else sum(by_type.values()),
        gpus_by_type=by_type or NOTHING,
        gpu_fraction=_gpu_fraction(tres, nodes, *request),
    )


def _least(count: str) -> int | None:
    """Parses a count, or the lower end of a waiting job's range such as '2-4'."""
    return values.count(count.partition("-")[0])


def _gpus(
    tres: values.Tres, nodes: str, tasks: str, job: str, node: str, task: str, socket: str
) -> Mapping[str, int] | None:
    """Returns a job's GPU counts by type, or None if they cannot be known.

    They come from TRES where the site tracks GPUs and their types, and otherwise from the job's
    request.
    """
    if tres.gpus and UNKNOWN_TYPE not in tres.gpus_by_type:
        return tres.gpus_by_type
    asked = values.gpus_by_type(job)
    if not asked:
        per_node = values.gpus_by_type(node, _least(nodes) or 1)
        per_task = values.gpus_by_type(task, _least(tasks) or 1)
        asked = dict(Counter(per_node) | Counter(per_task))
    if tres.gpus:
        better = sum(asked.values()) == tres.gpus and UNKNOWN_TYPE not in asked
        return asked if better else tres.gpus_by_type
    if not asked and ((tres.gpus is None and tres.has_gpus) or values.gpus_by_type(socket)):
        return None  # for each socket, it depends on the nodes that it will get
    return asked if sum(asked.values()) < values.LARGEST_COUNT else None


def _gpu_fraction(
    tres: values.Tres, nodes: str, tasks: str, job: str, node: str, task: str, _socket: str
) -> GpuFraction | None:
    asked = (
        values.gpu_fraction(job)
        or values.gpu_fraction(node, _least(nodes) or 1)
        or values.gpu_fraction(task, _least(tasks) or 1)
    )
    if asked and tres.gpu_fraction and tres.gpu_fraction.type == UNKNOWN_TYPE:
        return tres.gpu_fraction._replace(type=asked.type)
    return tres.gpu_fraction or asked
