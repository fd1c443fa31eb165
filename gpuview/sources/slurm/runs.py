"""sacct's records: a run of a job, followed by its steps where they were asked for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter

from gpuview.model.history import RunFacts, Step
from gpuview.model.job import Job, JobId, Usage
from gpuview.model.snapshot import Listing
from gpuview.model.text import clean
from gpuview.model.units import DAY, parse_size
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import Record, Text, as_record, build_each, split_records
from gpuview.sources.slurm.jobstats import parse_summary
from gpuview.sources.users import user_name

NO_LIMIT_IN_OLD_VERSIONS = 365 * DAY

FIELDS = (
    "JobIDRaw", "JobID", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "AllocTRES", "ReqTRES",
    "ConsumedEnergyRaw", "TotalCPU", "TRESUsageInTot", "AdminComment", "JobName", "WorkDir",
)  # fmt: skip
NEWER_FIELDS = ("StdOut", "StdErr")


Values = list[str]
StepUse = tuple[str, str, str, str]  # its id, start, end and usage


def parse_runs(
    text: Text, fields: Sequence[str], separator: str, keep_steps: bool = False
) -> Listing[RunFacts]:
    use_of = itemgetter(*map(fields.index, ("JobIDRaw", "Start", "End", "TRESUsageInTot")))

    def build(run_records: list[Values]) -> RunFacts:
        own, *steps = run_records
        run = _run(as_record(fields, own), list(map(use_of, steps)))
        if not keep_steps:  # of most steps, only the usage is ever looked at
            return RunFacts(run)
        return RunFacts(run, tuple(_step(as_record(fields, step)) for step in steps))

    return build_each(
        _runs_with_steps(split_records(text, separator, len(fields)), len(fields)), build
    )


def _runs_with_steps(records: Iterable[Values], width: int) -> Iterator[list[Values]]:
    """Each run with the steps that follow it. A record that is cut short stands alone."""
    run_records: list[Values] = []
    for record in records:
        if len(record) != width + 1:
            yield [record]
        elif "." not in record[0]:
            yield from [run_records] if run_records else ()
            run_records = [record]
        elif run_records and record[0].partition(".")[0] == run_records[0][0]:
            run_records.append(record)
    yield from [run_records] if run_records else ()


@lru_cache(maxsize=256)
def _exit(text: str) -> tuple[int | None, int | None]:
    code, _, signal = text.partition(":")
    number = values.integer(signal)
    return values.integer(code), number if number and number <= 64 else None  # 125 marks an OOM


def _energy(text: str) -> int | None:
    """Without a plugin it is 0, and where a sensor failed, Slurm's 64-bit mark for no value."""
    joules = values.integer(text)
    return joules if joules and joules < 2**63 else None


def _is_placeholder(record: Record) -> bool:
    """When a job starts at once, the database may hear of its step seconds before the job itself.
    Until then it calls the job 'allocation' and puts it in group 0."""
    return record["JobName"] == "allocation" and not record["Partition"] and not record["WorkDir"]


def _run(record: Record, steps: Sequence[StepUse]) -> Job:
    if _is_placeholder(record):
        record = record | {"JobName": "?", "Group": ""}
    tres = values.tres(record["AllocTRES"] or record["ReqTRES"])
    nodes, end = values.nodes(record["NodeList"]), values.epoch(record["End"])
    exit_code, signal = _exit(record["ExitCode"]) if end else (None, None)
    limit_s, by = values.duration(record["Timelimit"]), record["State"].partition(" by ")[2]
    if not record["JobID"].isdecimal():
        JobId.parse(record["JobID"])
    summary, steps = parse_summary(record["AdminComment"]), steps if end else ()
    gpu_util_pct, gpu_mem_pct, gpu_mem_bytes = summary or (None, None, None)
    if gpu_util_pct is None and tres.gpus and (measured := _gpu_use(steps, tres.gpus)):
        gpu_util_pct, gpu_mem_bytes = measured
    usage = Usage(
        gpu_util_pct=gpu_util_pct,
        gpu_mem_pct=gpu_mem_pct,
        gpu_mem_bytes=gpu_mem_bytes,
        mem_peak_bytes=_peak(steps, "mem") or None,
        energy_j=_energy(record["ConsumedEnergyRaw"]),
        # It is 0 without steps, and while the job runs.
        cpu_s=(values.duration(record["TotalCPU"]) or None) if end else None,
    )
    return Job(
        id=clean(record["JobID"]),
        raw_id=str(int(record["JobIDRaw"])),
        name=values.name(record["JobName"]),
        user=values.text(record["User"]) or "?",
        state=values.job_state(record["State"]),
        scheduler=SLURM.name,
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
        exit_code=exit_code,
        signal=signal,
        ended_by=user_name(int(by)) if by.isdecimal() else None,
        usage=usage,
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


def _peak(steps: Sequence[StepUse], name: str) -> int:
    """Of one step, or of the sruns that ran side by side."""
    alone = max([_used(usage, name) or 0 for _, _, _, usage in steps], default=0)
    sruns = [step for step in steps if step[0][-1].isdecimal()]
    if len(sruns) < 2:
        return alone
    changes: list[tuple[int, int]] = []
    for _, start, end, usage in sruns:
        if start.isdecimal() and end.isdecimal():
            amount = _used(usage, name) or 0
            changes += (int(start), amount), (int(end), -amount)
    return max([alone, *accumulate(change for _, change in sorted(changes))])


def _gpu_use(steps: Sequence[StepUse], gpus: int) -> tuple[float, int | None] | None:
    """Utilisation and memory of one GPU. With no memory either, 0 means that none was measured."""
    if not (on_gpus := [step for step in steps if "gres/gpuutil=" in step[-1]]):
        return None
    busiest, fullest = _peak(on_gpus, "gres/gpuutil"), _peak(on_gpus, "gres/gpumem")
    return (min(100, busiest / gpus), fullest // gpus or None) if busiest or fullest else None
