"""sacct's records: a run of a job, followed by its steps where they were asked for."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any

from gpuview.model.history import RunFacts, Step
from gpuview.model.job import MOST_BELIEVED, RESIZING, UNKNOWN_NAME, GpuFraction, Job, JobId, Usage
from gpuview.model.secrets import masked
from gpuview.model.snapshot import Listing
from gpuview.model.text import clean
from gpuview.model.units import DAY, known_total, total
from gpuview.schedulers.slurm.dialect import OWN_STEP, SLURM
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import (
    Columns,
    Record,
    Text,
    as_columns,
    as_record,
    build_in_batches,
    from_columns,
    split_records,
)
from gpuview.sources.slurm.jobstats import parse_summary
from gpuview.sources.slurm.memory import SAMPLED, MemoryAccounting
from gpuview.sources.users import user_name

NO_LIMIT_IN_OLD_VERSIONS = 365 * DAY
LEAST_ACCOUNTED_SHARE = 0.1  # of a run's time; a short `srun hostname` accounts for no node
LONGEST_SUBMIT_LINE = 4096
FIRST_TO_MEASURE_ALL_GPUS = (24, 5, 1)  # before it, only a step's last GPU counted

FIELDS = (
    "JobIDRaw", "JobID", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "AllocTRES", "ReqTRES",
    "ConsumedEnergyRaw", "TotalCPU", "TRESUsageInTot", "AdminComment", "JobName", "WorkDir",
)  # fmt: skip
OPTIONAL_FIELDS = ("Eligible", "StdOut", "StdErr", "Restarts", "SLUID", "SubmitLine")

UNKNOWN_AMOUNT = GpuFraction()  # of a run that had GPUs, but an impossible number of them
_NOT_MEASURED = Usage()

Values = list[str]
StepUse = tuple[str, str, str, str, str]  # its id, start, end, nodes and usage


def parse_runs(
    text: Text,
    fields: Sequence[str],
    separator: str,
    keep_steps: bool = False,
    cluster: str | None = None,
    memory: MemoryAccounting = SAMPLED,
    me: str | None = None,
) -> Listing[RunFacts]:
    use_of = itemgetter(
        *map(fields.index, ("JobIDRaw", "Start", "End", "NodeList", "TRESUsageInTot"))
    )

    state_at, id_at = fields.index("State"), fields.index("JobID")

    def killed_for_memory(steps: Sequence[Values]) -> tuple[str, ...] | None:
        killed = (clean(step[id_at]) for step in steps if step[state_at] == "OUT_OF_MEMORY")
        return tuple(killed) if steps else None

    def build(batch: list[list[Values]]) -> list[RunFacts]:
        columns = as_columns(fields, [records[0] for records in batch])
        oom_steps = [killed_for_memory(records[1:]) for records in batch]
        runs = _runs(
            columns,
            [list(map(use_of, records[1:])) for records in batch],
            oom_steps,
            cluster,
            memory,
            me,
        )
        if not keep_steps:  # of most steps, only the usage is ever looked at
            return from_columns(RunFacts, run=runs)
        return [
            RunFacts(run, tuple(_step(as_record(fields, step)) for step in records[1:]))
            for run, records in zip(runs, batch, strict=True)
        ]

    records = split_records(text, separator, len(fields))
    return build_in_batches(_runs_with_steps(records, fields), build)


def _runs_with_steps(records: Iterable[Values], fields: Sequence[str]) -> Iterator[list[Values]]:
    """Yields each run with its steps, less gpuview's. A record that is cut short stands alone."""
    width, name_at = len(fields), fields.index("JobName")
    run_records: list[Values] = []
    for record in records:
        if len(record) != width + 1:
            yield [record]
        elif "." not in record[0]:
            if run_records:
                yield run_records
            run_records = [record]
        elif record[name_at] == OWN_STEP:
            continue
        elif run_records and record[0].partition(".")[0] == run_records[0][0]:
            run_records.append(record)
    yield from [run_records] if run_records else ()


def _energy(text: str) -> int | None:
    """Parses the energy in joules, or returns None if it was not measured.

    Slurm gives 0 without a plugin, and its 64-bit mark for no value where a sensor failed.
    """
    return values.integer(text, below=2**63) or None


def _without_placeholders(run: Job) -> Job:
    """Clears the name and group that accounting makes up for a job that it does not know yet.

    When a job starts at once, the database may hear of its step seconds before the job itself.
    Until then it calls the job 'allocation' and puts it in group 0.
    """
    return run if run.partition or run.workdir else run._replace(name=UNKNOWN_NAME, group=None)


def _runs(
    columns: Columns,
    steps: Sequence[Sequence[StepUse]],
    oom_steps: Sequence[tuple[str, ...] | None],
    cluster: str | None,
    memory: MemoryAccounting,
    me: str | None,
) -> list[Job]:
    def each(parse: Callable[..., Any], *fields: str) -> list[Any]:
        return list(map(parse, *(columns.get(field, [""] * len(steps)) for field in fields)))

    raw_ids = list(map(str, each(int, "JobIDRaw")))
    cpus, mem_bytes, node_count, gpus, by_type, fraction = zip(
        *each(_resources, "AllocTRES", "ReqTRES"), strict=True
    )
    nodes, ends = each(values.nodes, "NodeList"), each(values.epoch, "End")
    elapsed = each(values.count, "ElapsedRaw")
    exit_codes, signals = zip(*map(_ending, columns["ExitCode"], ends), strict=True)
    measured = (columns[field] for field in ("AdminComment", "ConsumedEnergyRaw", "TotalCPU"))
    runs = from_columns(
        Job,
        id=map(_shown_id, raw_ids, columns["JobID"]),
        raw_id=raw_ids,
        name=each(values.name, "JobName"),
        user=(name or "?" for name in each(values.text, "User")),
        state=each(values.job_state, "State"),
        scheduler=repeat(SLURM.name),
        cluster=repeat(cluster),
        group=each(values.text, "Group"),
        account=each(values.text, "Account"),
        partition=each(values.text, "Partition"),
        qos=each(values.text, "QOS"),
        submit=each(values.epoch, "Submit"),
        eligible=each(values.epoch, "Eligible"),
        start=map(_start, each(values.epoch, "Start"), ends, nodes),
        end=ends,
        elapsed_s=elapsed,
        limit_s=each(_limit_s, "Timelimit"),
        restarts=each(values.integer, "Restarts"),
        run_id=each(values.text, "SLUID"),
        nodes=nodes,
        node_count=node_count,
        cpus=cpus,
        mem_bytes=mem_bytes,
        gpus=gpus,
        gpus_by_type=by_type,
        gpu_fraction=fraction,
        workdir=each(values.text, "WorkDir"),
        stdout=each(values.text, "StdOut"),
        stderr=each(values.text, "StdErr"),
        submit_line=each(partial(_submit_line, me), "User", "SubmitLine"),
        exit_code=exit_codes,
        signal=signals,
        oom_steps=oom_steps,
        ended_by=each(_ended_by, "State"),
        usage=map(partial(_usage, memory), *measured, steps, ends, elapsed, nodes, gpus),
    )
    runs = [_without_placeholders(run) if run.name == "allocation" else run for run in runs]
    return [with_possible_cpu_time(run) if run.usage.cpu_s else run for run in runs]


def with_possible_cpu_time(run: Job) -> Job:
    """Returns the run without its CPU time if that is more than its CPUs could have used.

    The record of a resized job is exempt, since its steps may outlast it.
    """
    most_s = MOST_BELIEVED * (run.cpus or 0) * ((run.elapsed_s or 0) + 1)
    is_possible = run.state == RESIZING or (run.usage.cpu_s or 0) <= most_s
    return run if is_possible else run.with_usage(cpu_s=None)


@lru_cache(maxsize=256)  # an array's tasks share theirs
def _submit_line(me: str | None, user: str, line: str) -> str | None:
    return clean(masked(line[:LONGEST_SUBMIT_LINE])) if line and user == me else None


def _shown_id(raw_id: str, shown: str) -> str:
    if shown == raw_id:
        return raw_id
    JobId.parse(shown)  # raises ValueError
    return clean(shown)


@lru_cache(maxsize=4096)
def _resources(allocated: str, requested: str) -> tuple[Any, ...]:
    tres = values.tres(allocated or requested)
    fraction = UNKNOWN_AMOUNT if tres.has_gpus and tres.gpus is None else tres.gpu_fraction
    return tres.cpus, tres.mem_bytes, tres.nodes, tres.gpus, tres.gpus_by_type, fraction


def _start(start: int | None, end: int | None, nodes: Sequence[str]) -> int | None:
    return start if start and nodes and start <= (end or start) else None


def _ending(exit_code: str, end: int | None) -> tuple[int | None, int | None]:
    return values.ending(exit_code) if end else (None, None)


@lru_cache(maxsize=1024)
def _limit_s(text: str) -> float | None:
    limit_s = values.duration(text)
    return math.inf if limit_s == NO_LIMIT_IN_OLD_VERSIONS else limit_s


def _ended_by(state: str) -> str | None:
    uid = state.partition(" by ")[2]
    return user_name(int(uid)) if uid.isdecimal() else None


def _usage(
    memory: MemoryAccounting, comment: str, energy: str, cpu: str, steps: Sequence[StepUse],
    end: int | None, elapsed_s: int | None, nodes: Sequence[str], gpus: int | None,
) -> Usage:  # fmt: skip
    if not (comment or steps) and energy in ("", "0") and cpu == "00:00:00":
        return _NOT_MEASURED
    steps = steps if end else ()
    gpu_util_pct, gpu_mem_pct, gpu_mem_bytes = parse_summary(comment) or (None, None, None)
    gpu_util_peak_pct, fullest_bytes = _gpu_peaks(steps, gpus or 0)
    usage = Usage(
        gpu_util_pct=gpu_util_pct,
        gpu_origin=None if gpu_util_pct is None else "jobstats",
        gpu_mem_pct=gpu_mem_pct,
        gpu_util_peak_pct=gpu_util_peak_pct,
        gpu_mem_bytes=gpu_mem_bytes or fullest_bytes,
        energy_j=_energy(energy),
    )
    if len(nodes) > 1 and steps and not _are_all_accounted(nodes, steps, elapsed_s or 0):
        return usage._replace(is_partly_accounted=True)
    peaks = [used(step[-1], "mem") for step in steps] if memory.has_true_peaks else []
    return usage._replace(
        mem_peak_bytes=(peak := _peak(steps, "mem") or None),
        peak_has_page_cache=bool(peak) and memory.has_page_cache,
        # One step's files in /dev/shm still count while a later one runs, so all are added up.
        mem_ceiling_bytes=total(peaks) or None,
        cpu_s=_cpu_s(cpu, steps) if end else None,
    )


def _are_all_accounted(nodes: Sequence[str], steps: Sequence[StepUse], elapsed_s: int) -> bool:
    """Returns whether steps ran on every node. Slurm does not see ranks that are started by ssh.

    Where it adopts those, they are in the step 'extern', which otherwise only sleeps.
    """
    seconds = Counter[str]()
    for step_id, start, end, node_list, usage in steps:
        step_s = (values.epoch(end) or 0) - (values.epoch(start) or 0)
        if step_id.endswith(".extern"):
            step_s = min(step_s, int(values.duration(usage_entry(usage, "cpu")) or 0))
        seconds[node_list] += step_s
    on_node = Counter[str]()
    for node_list, step_s in seconds.items():
        on_node.update(dict.fromkeys(values.nodes(node_list), step_s))
    least_s = int(LEAST_ACCOUNTED_SHARE * elapsed_s)
    return all(node in on_node and on_node[node] >= least_s for node in nodes)


def usage_entry(usage: str, name: str) -> str:
    """Returns the named entry of TRESUsageInTot, which adds up a step's tasks, or ''."""
    return f",{usage}".partition(f",{name}=")[2].partition(",")[0]


def used(usage: str, name: str) -> int | None:
    value = usage_entry(usage, name)
    if value.isdecimal():
        return int(value) if len(value) < 16 else None
    return values.memory(value) if value else None


def _cpu_s(total: str, steps: Sequence[StepUse]) -> float | None:
    """Returns the run's CPU time: TotalCPU, or else the sum over its steps.

    TotalCPU is 0 where the steps were not asked for. In Slurm 25.05 it always is.
    """
    of_steps = (values.duration(usage_entry(step[-1], "cpu")) for step in steps)
    return values.duration(total) or known_total(of_steps) or None


def _step(record: Record) -> Step:
    state, elapsed_s = values.job_state(record["State"]), values.count(record["ElapsedRaw"])
    ending = _ending(record["ExitCode"], values.epoch(record["End"]))
    peak = used(record["TRESUsageInTot"], "mem")
    return Step(clean(record["JobID"]), clean(record["JobName"]), state, *ending, elapsed_s, peak)


def _peak(steps: Sequence[StepUse], name: str) -> int:
    """Returns a resource's peak: the largest of one step, or of concurrent sruns added up."""
    alone = max([used(usage, name) or 0 for *_, usage in steps], default=0)
    sruns = [step for step in steps if step[0][-1].isdecimal()]
    if len(sruns) < 2:
        return alone
    changes: list[tuple[int, int]] = []
    for _, start, end, _, usage in sruns:
        if values.epoch(start) and values.epoch(end):
            amount = used(usage, name) or 0
            changes += (int(start), amount), (int(end), -amount)
    return max([alone, *accumulate(change for _, change in sorted(changes))])


def _gpu_peaks(steps: Sequence[StepUse], gpus: int) -> tuple[float | None, int | None]:
    """Returns the peak utilisation and the peak memory, each divided by the number of GPUs.

    Slurm keeps only the highest sample of a task that has ended. A utilisation of 0 with no memory
    either means that nothing was measured.
    """
    on_gpus = [step for step in steps if "gres/gpuutil=" in step[-1]]
    if not gpus or not on_gpus:
        return None, None
    busiest, fullest = _peak(on_gpus, "gres/gpuutil"), _peak(on_gpus, "gres/gpumem")
    is_read = all(used(step[-1], "gres/gpuutil") is not None for step in on_gpus)
    is_possible = is_read and busiest <= 100 * gpus and bool(busiest or fullest)
    return busiest / gpus if is_possible else None, fullest // gpus or None
