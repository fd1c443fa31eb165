"""Slurm's current jobs, from squeue."""

from collections import Counter
from collections.abc import Mapping

from gpuview.model.job import ENDED_STATES, NOTHING, UNKNOWN_TYPE, Job, JobId, Queue
from gpuview.model.text import clean
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import SLURM, Record, long_format, new_separator, parse_records

FIELDS = (
    "JobID", "JobArrayID", "UserName", "Account", "Partition", "QOS", "State", "Reason",
    "NodeList", "ReqNodes", "BatchHost", "NumNodes", "NumCPUs", "NumTasks",
    "tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket",
    "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "PriorityLong",
    "Dependency", "Reservation", "Feature", "Name", "WorkDir", "Command", "STDOUT", "STDERR",
)  # fmt: skip


def read_queue(*selection: str) -> Queue:
    """With '-t all', jobs that ended in the last minutes say how, at no cost to the controller."""
    separator = new_separator()
    layout = long_format(FIELDS, separator)
    text = SLURM.output("squeue", "-a", "-h", "-t", "all", *selection, "-O", layout)
    return parse_queue(text, separator)


def parse_queue(text: str, separator: str) -> Queue:
    listing = parse_records(text, FIELDS, separator, _job)
    return Queue(
        tuple(job for job in listing.rows if job.state not in ENDED_STATES),
        listing.warning,
        ended=tuple(job for job in listing.rows if job.state in ENDED_STATES),
    )


def _job(record: Record) -> Job:
    raw_id = str(int(record["JobID"]))
    shown_id = record["JobArrayID"] or raw_id
    tasks = sum(map(len, JobId.parse(shown_id).tasks))
    tres = values.tres(record["tres-alloc"])
    by_type = _gpus(record, tres)
    state = values.job_state(record["State"])
    return Job(
        id=shown_id,
        raw_id=raw_id,
        name=clean(record["Name"]),
        user=values.text(record["UserName"]) or "?",
        state=state,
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


def _least(count: str) -> int | None:
    """A waiting job may ask for a range, such as '2-4'."""
    return values.tres(f"cpu={count.partition('-')[0]}").cpus


def _gpus(record: Record, tres: values.Tres) -> Mapping[str, int] | None:
    """From TRES where the site tracks GPUs and their types, else from the request."""
    if tres.gpus and UNKNOWN_TYPE not in tres.gpus_by_type:
        return tres.gpus_by_type
    asked = values.gpus_by_type(record["tres-per-job"])
    if not asked:
        per_node = values.gpus_by_type(record["tres-per-node"], _least(record["NumNodes"]) or 1)
        per_task = values.gpus_by_type(record["tres-per-task"], _least(record["NumTasks"]) or 1)
        asked = dict(Counter(per_node) | Counter(per_task))
    if tres.gpus:
        better = sum(asked.values()) == tres.gpus and UNKNOWN_TYPE not in asked
        return asked if better else tres.gpus_by_type
    if not asked and values.gpus_by_type(record["tres-per-socket"]):
        return None  # it depends on the nodes that it will get
    return asked
