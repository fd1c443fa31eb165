"""sacct's records: a run of a job, followed by its steps where they were asked for."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuview.model.history import RunFacts, Step
from gpuview.model.job import Job, JobId
from gpuview.model.snapshot import Listing
from gpuview.model.text import clean
from gpuview.model.units import DAY, parse_size
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import Record, Text, parse_records
from gpuview.sources.slurm.jobstats import parse_summary
from gpuview.sources.users import user_name

NO_LIMIT_IN_OLD_VERSIONS = 365 * DAY

FIELDS = (
    "JobIDRaw", "JobID", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "AllocTRES", "ReqTRES",
    "ConsumedEnergyRaw", "TotalCPU", "TRESUsageInTot", "AdminComment", "JobName", "WorkDir",
)  # fmt: skip
NEWER_FIELDS = ("StdOut", "StdErr")


class _StepUse(NamedTuple):
    """Kept as text: of most steps, only the usage is ever looked at."""

    raw_id: str
    usage: str
    step: Step | None


def parse_runs(
    text: Text, fields: Sequence[str], separator: str, keep_steps: bool = False
) -> Listing[RunFacts]:
    def build(record: Record) -> Job | _StepUse:
        raw_id, is_step, _ = record["JobIDRaw"].partition(".")
        if not is_step:
            return _run(record)
        step = _step(record) if keep_steps else None
        return _StepUse(raw_id, record["TRESUsageInTot"], step)

    listing = parse_records(text, fields, separator, build)
    runs: list[tuple[Job, list[_StepUse]]] = []
    for row in listing.rows:
        if isinstance(row, Job):
            runs.append((row, []))
        elif runs and runs[-1][0].raw_id == row.raw_id:
            runs[-1][1].append(row)
    return Listing(tuple(_with_steps(run, steps) for run, steps in runs), listing.warning)


@lru_cache(maxsize=256)
def _exit(text: str) -> tuple[int | None, int | None]:
    code, _, signal = text.partition(":")
    number = values.integer(signal)
    return values.integer(code), number if number and number <= 64 else None  # 125 marks an OOM


def _run(record: Record) -> Job:
    tres = values.tres(record["AllocTRES"] or record["ReqTRES"])
    nodes, end = values.nodes(record["NodeList"]), values.epoch(record["End"])
    exit_code, signal = _exit(record["ExitCode"]) if end else (None, None)
    limit_s, by = values.duration(record["Timelimit"]), record["State"].partition(" by ")[2]
    if not record["JobID"].isdecimal():
        JobId.parse(record["JobID"])
    summary = parse_summary(record["AdminComment"])
    return Job(
        id=clean(record["JobID"]),
        raw_id=str(int(record["JobIDRaw"])),
        name=values.name(record["JobName"]),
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
        limit_s=math.inf if limit_s == NO_LIMIT_IN_OLD_VERSIONS else limit_s,
        nodes=nodes,
        node_count=tres.nodes,
        cpus=tres.cpus,
        mem_bytes=tres.mem_bytes,
        gpus=tres.gpus,
        gpus_by_type=tres.gpus_by_type,
        workdir=values.text(record["WorkDir"]),
        stdout=values.text(record.get("StdOut", "")),
        stderr=values.text(record.get("StdErr", "")),
        gpu_util_pct=summary.gpu_util_pct if summary else None,
        gpu_mem_pct=summary.gpu_mem_pct if summary else None,
        gpu_mem_bytes=summary.gpu_mem_bytes if summary else None,
        energy_j=values.integer(record["ConsumedEnergyRaw"]) or None,  # 0 without a plugin
        exit_code=exit_code,
        signal=signal,
        ended_by=user_name(int(by)) if by.isdecimal() else None,
        # It is 0 without steps, and while the job runs.
        cpu_s=(values.duration(record["TotalCPU"]) or None) if end else None,
    )


def _used(usage: str, name: str) -> int | None:
    """One entry of TRESUsageInTot, which adds up a step's tasks."""
    value = f",{usage}".partition(f",{name}=")[2].partition(",")[0]
    try:
        return int(value) if value.isdecimal() else parse_size(value) if value else None
    except ValueError:
        return None


def _step(record: Record) -> Step:
    state, elapsed_s = values.job_state(record["State"]), values.integer(record["ElapsedRaw"])
    ending = _exit(record["ExitCode"]) if values.epoch(record["End"]) else (None, None)
    peak = _used(record["TRESUsageInTot"], "mem")
    return Step(clean(record["JobID"]), clean(record["JobName"]), state, *ending, elapsed_s, peak)


def _with_steps(run: Job, steps: Sequence[_StepUse]) -> RunFacts:
    if not steps or not run.end:
        return RunFacts(run, tuple(each.step for each in steps if each.step))
    run = run._replace(mem_peak_bytes=max(_used(each.usage, "mem") or 0 for each in steps) or None)
    on_gpus = [each for each in steps if "gres/gpuutil=" in each.usage]
    if on_gpus and run.gpus and run.gpu_util_pct is None:
        # With no memory either, 0 means that nothing was measured.
        busiest = max(_used(each.usage, "gres/gpuutil") or 0 for each in on_gpus)
        fullest = max(_used(each.usage, "gres/gpumem") or 0 for each in on_gpus)
        if busiest or fullest:
            pct = min(100, busiest / run.gpus)
            run = run._replace(gpu_util_pct=pct, gpu_mem_bytes=fullest // run.gpus or None)
    return RunFacts(run, tuple(each.step for each in steps if each.step))
