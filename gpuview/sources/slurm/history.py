"""Runs of jobs, from Slurm's accounting."""

import time
from datetime import datetime

from gpuview.model.job import HistoryRequest, Job
from gpuview.model.snapshot import Absent, Listing
from gpuview.model.text import clean
from gpuview.model.units import WEEK
from gpuview.sources.command import failure
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import SLURM, Record, new_separator, parse_records

TIMEOUT_S = 120
NO_LIMIT_IN_OLD_VERSIONS = 365 * 86400

FIELDS = (
    "JobIDRaw", "JobID", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "AllocTRES", "ReqTRES",
    "ConsumedEnergyRaw", "JobName", "WorkDir",
)  # fmt: skip


def read_history(request: HistoryRequest) -> Listing[Job]:
    separator = new_separator()
    # -p ends the last field too; -D keeps a requeued job's earlier runs.
    layout = "-D", "-X", "-n", "-p", "--noconvert", f"--delimiter={separator}"
    result = SLURM.run(
        "sacct", *layout, *_selection(request), "-o", ",".join(FIELDS), timeout_s=TIMEOUT_S
    )
    if "accounting storage is disabled" in result.stderr:
        raise Absent("Slurm's accounting is off", "The site's admins can turn it on (slurmdbd).")
    if "Invalid user id" in result.stderr:
        return Listing(warning=result.complaint)
    if result.exit_code:
        raise failure("sacct", result)
    return parse_history(result.stdout, separator)


def _selection(request: HistoryRequest) -> list[str]:
    options = [f"--user={','.join(request.users)}"] if request.users else ["-a"]
    if request.accounts:
        options.append(f"--accounts={','.join(request.accounts)}")
    if request.jobs:
        options.append(f"--jobs={','.join(request.jobs)}")
        if request.start is None and request.end is None:
            return options  # a job that is named is found however old it is
    end = request.end or time.time()
    return [*options, "-S", _local(request.start or end - WEEK), "-E", _local(end + 1)]


def _local(epoch: float) -> str:
    return datetime.fromtimestamp(epoch).strftime("%Y-%m-%dT%H:%M:%S")


def parse_history(text: str, separator: str) -> Listing[Job]:
    listing = parse_records(text, FIELDS, separator, _run)
    if not any(job.gpus for job in listing.rows):
        return listing  # no job had GPUs, or the site does not track them: unknown
    rows = (job._replace(gpus=0) if job.gpus is None else job for job in listing.rows)
    return Listing(tuple(rows), listing.warning)


def _run(record: Record) -> Job:
    tres = values.tres(record["AllocTRES"] or record["ReqTRES"])
    nodes, end = values.nodes(record["NodeList"]), values.epoch(record["End"])
    code, _, signal = record["ExitCode"].partition(":")
    limit_s = values.duration(record["Timelimit"])
    return Job(
        id=clean(record["JobID"]),
        raw_id=str(int(record["JobIDRaw"])),
        name=clean(record["JobName"]),
        user=values.text(record["User"]) or "?",
        state=values.job_state(record["State"]),
        group=values.text(record["Group"]),
        account=values.text(record["Account"]),
        partition=values.text(record["Partition"]),
        qos=values.text(record["QOS"]),
        submit=values.epoch(record["Submit"]),
        start=values.epoch(record["Start"]) if nodes else None,
        end=end,
        elapsed_s=values.integer(record["ElapsedRaw"]),
        limit_s=float("inf") if limit_s == NO_LIMIT_IN_OLD_VERSIONS else limit_s,
        nodes=nodes,
        node_count=tres.nodes,
        cpus=tres.cpus,
        mem_bytes=tres.mem_bytes,
        gpus=tres.gpus,
        gpus_by_type=tres.gpus_by_type,
        workdir=values.text(record["WorkDir"]),
        energy_j=values.integer(record["ConsumedEnergyRaw"]) or None,  # 0 without a plugin
        exit_code=values.integer(code) if end else None,
        signal=(values.integer(signal) or None) if end else None,
    )
