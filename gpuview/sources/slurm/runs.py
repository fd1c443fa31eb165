"""sacct's records: a run of a job, followed by its steps where they were asked for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter

from gpuview.model.history import RunFacts, Step
from gpuview.model.job import GpuFraction, Job, JobId, Usage
from gpuview.model.snapshot import Listing
from gpuview.model.text import clean
from gpuview.model.units import DAY, known_total
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import Record, Text, as_record, build_each, split_records
from gpuview.sources.slurm.jobstats import parse_summary
from gpuview.sources.users import user_name

NO_LIMIT_IN_OLD_VERSIONS = 365 * DAY
MOST_CPUS_A_NODE = 4096

FIELDS = (
    "JobIDRaw", "JobID", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "AllocTRES", "ReqTRES",
    "ConsumedEnergyRaw", "TotalCPU", "TRESUsageInTot", "AdminComment", "JobName", "WorkDir",
)  # fmt: skip
NEWER_FIELDS = ("StdOut", "StdErr")


UNKNOWN_AMOUNT = GpuFraction()  # of a run that had GPUs, but an impossible number of them

Values = list[str]
StepUse = tuple[str, str, str, str]  # its id, start, end and usage


def parse_runs(
    text: Text,
    fields: Sequence[str],
    separator: str,
    keep_steps: bool = False,
    cluster: str | None = None,
) -> Listing[RunFacts]:
    use_of = itemgetter(*map(fields.index, ("JobIDRaw", "Start", "End", "TRESUsageInTot")))

    def build(run_records: list[Values]) -> RunFacts:
        own, *steps = run_records
        run = _run(as_record(fields, own), list(map(use_of, steps)), cluster)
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
    return values.integer(text, below=2**63) or None


def _is_placeholder(record: Record) -> bool:
    """When a job starts at once, the database may hear of its step seconds before the job itself.
    Until then it calls the job 'allocation' and puts it in group 0."""
    return record["JobName"] == "allocation" and not record["Partition"] and not record["WorkDir"]


def _run(record: Record, steps: Sequence[StepUse], cluster: str | None) -> Job:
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
    gpu_util_peak_pct, fullest_bytes = _gpu_peaks(steps, tres.gpus or 0)
    start, elapsed_s = (
        values.epoch(record["Start"]) if nodes else None,
        values.count(record["ElapsedRaw"]),
    )
    if start and end and start > end:
        start = None
    usage = Usage(
        gpu_util_pct=gpu_util_pct,
        gpu_mem_pct=gpu_mem_pct,
        gpu_util_peak_pct=gpu_util_peak_pct,
        gpu_mem_bytes=gpu_mem_bytes or fullest_bytes,
        mem_peak_bytes=_peak(steps, "mem") or None,
        energy_j=_energy(record["ConsumedEnergyRaw"]),
        cpu_s=_cpu_s(record["TotalCPU"], steps, elapsed_s, len(nodes)) if end else None,
    )
    return Job(
        id=clean(record["JobID"]),
        raw_id=str(int(record["JobIDRaw"])),
        name=values.name(record["JobName"]),
        user=values.text(record["User"]) or "?",
        state=values.job_state(record["State"]),
        scheduler=SLURM.name,
        cluster=cluster,
        group=values.text(record["Group"]),
        account=values.text(record["Account"]),
        partition=values.text(record["Partition"]),
        qos=values.text(record["QOS"]),
        submit=values.epoch(record["Submit"]),
        start=start,
        end=end,
        elapsed_s=elapsed_s,
        limit_s=math.inf if limit_s == NO_LIMIT_IN_OLD_VERSIONS else limit_s,
        nodes=nodes,
        node_count=tres.nodes,
        cpus=tres.cpus,
        mem_bytes=tres.mem_bytes,
        gpus=tres.gpus,
        gpu_fraction=UNKNOWN_AMOUNT if tres.has_gpus and tres.gpus is None else tres.gpu_fraction,
        gpus_by_type=tres.gpus_by_type,
        workdir=values.text(record["WorkDir"]),
        stdout=values.text(record.get("StdOut", "")),
        stderr=values.text(record.get("StdErr", "")),
        exit_code=exit_code,
        signal=signal,
        ended_by=user_name(int(by)) if by.isdecimal() else None,
        usage=usage,
    )


def _entry(usage: str, name: str) -> str:
    """Of TRESUsageInTot, which adds up a step's tasks."""
    return f",{usage}".partition(f",{name}=")[2].partition(",")[0]


def _used(usage: str, name: str) -> int | None:
    value = _entry(usage, name)
    if value.isdecimal():
        return int(value) if len(value) < 16 else None
    return values.memory(value) if value else None


def _cpu_s(total: str, steps: Sequence[StepUse], elapsed_s: int | None, nodes: int) -> float | None:
    """TotalCPU is 0 where the steps were not asked for. In Slurm 25.05 it always is."""
    cpu_s = values.duration(total)
    cpu_s = cpu_s or known_total(values.duration(_entry(step[-1], "cpu")) for step in steps)
    most_s = math.inf if elapsed_s is None else (elapsed_s + 1) * nodes * MOST_CPUS_A_NODE
    return cpu_s if cpu_s and cpu_s < most_s else None


def _step(record: Record) -> Step:
    state, elapsed_s = values.job_state(record["State"]), values.count(record["ElapsedRaw"])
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
        if values.epoch(start) and values.epoch(end):
            amount = _used(usage, name) or 0
            changes += (int(start), amount), (int(end), -amount)
    return max([alone, *accumulate(change for _, change in sorted(changes))])


def _gpu_peaks(steps: Sequence[StepUse], gpus: int) -> tuple[float | None, int | None]:
    """The utilisation and the memory of one GPU. Of a task that has ended, Slurm keeps only its
    highest sample. With no memory either, 0 means that nothing was measured."""
    on_gpus = [step for step in steps if "gres/gpuutil=" in step[-1]]
    if not gpus or not on_gpus:
        return None, None
    busiest, fullest = _peak(on_gpus, "gres/gpuutil"), _peak(on_gpus, "gres/gpumem")
    is_read = all(_used(step[-1], "gres/gpuutil") is not None for step in on_gpus)
    is_possible = is_read and busiest <= 100 * gpus and bool(busiest or fullest)
    return busiest / gpus if is_possible else None, fullest // gpus or None
