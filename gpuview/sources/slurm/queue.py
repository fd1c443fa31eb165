"""Slurm's current jobs, from squeue."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter

from gpuview.model.job import ENDED_STATES, NOTHING, UNKNOWN_TYPE, Job, JobId, Queue
from gpuview.model.source import Reader
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import (
    Record,
    Text,
    ask,
    long_format,
    new_separator,
    parse_records,
)

FIELDS = (
    "JobID", "JobArrayID", "UserName", "Account", "Partition", "QOS", "State", "Reason",
    "NodeList", "ReqNodes", "BatchHost", "NumNodes", "NumCPUs", "NumTasks",
    "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket",
    "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "PriorityLong",
    "Dependency", "Reservation", "Feature", "Name", "WorkDir", "Command", "STDOUT", "STDERR",
)  # fmt: skip

_REQUEST = itemgetter(
    "tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket", "NumNodes", "NumTasks"
)


def open_my_jobs(_context: SourceContext) -> Reader[None, Queue]:
    return lambda _: read_queue("--me")


def read_queue(*selection: str) -> Queue:
    """With '-t all', jobs that ended in the last minutes say how, at no cost to the controller."""
    separator = new_separator()
    layout = long_format(FIELDS, separator)
    options = "-a", "-h", "-t", "all", *selection, "-O", layout
    return ask(lambda text: parse_queue(text, separator), "squeue", *options)


def parse_queue(text: Text, separator: str) -> Queue:
    listing = parse_records(text, FIELDS, separator, _job)
    return Queue(
        SLURM.in_queue_order(job for job in listing.rows if job.state not in ENDED_STATES),
        listing.warning,
        ended=tuple(job for job in listing.rows if job.state in ENDED_STATES),
    )


def _job(record: Record) -> Job:
    shown_id = raw_id = str(int(record["JobID"]))
    tasks = 1
    if record["JobArrayID"] not in ("", raw_id):
        shown_id = record["JobArrayID"]
        tasks = sum(map(len, JobId.parse(shown_id).tasks))
    tres = values.tres(record["tres-alloc"])
    by_type = _gpus(record["tres-alloc"], *_REQUEST(record))
    state = values.job_state(record["State"])
    return Job(
        id=shown_id,
        raw_id=raw_id,
        name=values.name(record["Name"]),
        user=values.text(record["UserName"]) or "?",
        state=state,
        scheduler=SLURM.name,
        account=values.text(record["Account"]),
        partition=values.text(record["Partition"]),
        qos=values.text(record["QOS"]),
        reason=values.text(record["Reason"]),
        priority=values.integer(record["PriorityLong"]),
        dependency=values.text(record["Dependency"]),
        reservation=values.text(record["Reservation"]),
        requests=values.text(record["Feature"]),
        submit=values.epoch(record["SubmitTime"]),
        start=values.epoch(record["StartTime"]),
        end=values.epoch(record["EndTime"]),
        elapsed_s=values.duration(record["TimeUsed"]),
        limit_s=values.duration(record["TimeLimit"]),
        tasks=tasks or 1,
        nodes=values.nodes(record["NodeList"]),
        required_nodes=values.nodes(record["ReqNodes"]),
        node_count=tres.nodes or _least(record["NumNodes"]),
        cpus=tres.cpus or _least(record["NumCPUs"]),
        mem_bytes=tres.mem_bytes,
        gpus=None if by_type is None else sum(by_type.values()),
        gpus_by_type=by_type or NOTHING,
        batch_host=values.text(record["BatchHost"]),
        workdir=values.text(record["WorkDir"]),
        command=values.text(record["Command"]),
        stdout=values.text(record["STDOUT"]),
        stderr=values.text(record["STDERR"]),
    )


@lru_cache(maxsize=1024)
def _least(count: str) -> int | None:
    """A waiting job may ask for a range, such as '2-4'."""
    return values.tres(f"cpu={count.partition('-')[0]}").cpus


@lru_cache(maxsize=4096)
def _gpus(
    allocated: str, job: str, node: str, task: str, socket: str, nodes: str, tasks: str
) -> Mapping[str, int] | None:
    """From TRES where the site tracks GPUs and their types, else from the request."""
    tres = values.tres(allocated)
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
    if not asked and values.gpus_by_type(socket):
        return None  # it depends on the nodes that it will get
    return asked
