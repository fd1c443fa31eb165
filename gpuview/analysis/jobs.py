"""Keeps the rows of each scheduler's queue, with the verdict on each job that runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from gpuview.analysis.arrays import job_row
from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.local import LocalNode
from gpuview.analysis.gpus.readings import GpusByNode, changed_nodes, gpus_of
from gpuview.analysis.labels import Inventory, typed_job
from gpuview.analysis.verdicts.evidence import HostUse, IdleRule, JobEvidence
from gpuview.analysis.verdicts.gather import Collected, gather
from gpuview.analysis.verdicts.judge import Verdict, judged
from gpuview.analysis.verdicts.whole_run import with_current_readings
from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobKey, JobRow, Queue
from gpuview.model.settings import Settings
from gpuview.model.units import mean, percent

RECENT_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class JobTables:
    """Each scheduler's current jobs, as rows."""

    rows: Mapping[str, Sequence[JobRow]] = field(default_factory=dict)  # by scheduler
    positions: Mapping[JobKey, int] = field(default_factory=dict)  # of the jobs that have nodes
    readings: GpusByNode = field(default_factory=dict)
    without_readings: "JobTables | None" = None
    gathered: Mapping[JobKey, JobEvidence] = field(default_factory=dict)  # besides those readings
    with_findings: frozenset[JobKey] = frozenset()
    # For the history, by the key of a run. They lack the figures, which change all the time.
    verdicts: Mapping[Hashable, Verdict] = field(default_factory=dict)

    def find(self, key: JobKey) -> JobRow | None:
        if key in self.positions:
            return self.rows[key.scheduler][self.positions[key]]
        return (self.without_readings or self)._without_nodes.get(key)

    @cached_property
    def _without_nodes(self) -> Mapping[JobKey, JobRow]:
        """Indexes the rows that no reading changes, once for each poll of the queue."""
        rows = (row for listed in self.rows.values() for row in listed if not row.job.nodes)
        return {row.job.key: row for row in rows}

    def troubled(self) -> Iterator[JobRow]:
        return (self.rows[key.scheduler][self.positions[key]] for key in self.with_findings)

    def evidence_of(self, job: Job, collected: Collected) -> JobEvidence:
        """Returns the evidence by which the row of a job that has not ended was judged."""
        gathered = self.gathered.get(job.key) or gather(job, collected)
        return _with_readings(gathered, self.readings)

    def updated(
        self,
        queues: "JobTables",
        readings: GpusByNode,
        gathered: Mapping[JobKey, JobEvidence],
        idle_rule: IdleRule,
    ) -> "JobTables":
        """Returns the tables with a new verdict for each job whose evidence has changed."""
        before = self if queues is self.without_readings else queues
        changed = {
            job.key
            for name in changed_nodes(before.readings, readings)
            for gpu in (*before.readings.get(name, ()), *readings.get(name, ()))
            for job in gpu.jobs
        }
        changed.update(
            key
            for key in {*before.gathered, *gathered}
            if before.gathered.get(key) != gathered.get(key)
        )
        copies = {name: list(before.rows[name]) for name in {key.scheduler for key in changed}}
        with_findings = set(before.with_findings - changed)
        verdicts = dict(before.verdicts)
        for key in changed:
            at = queues.positions[key]
            row = queues.rows[key.scheduler][at]
            evidence = gathered.get(key) or JobEvidence(row.job, idle_rule=idle_rule)
            row = copies[key.scheduler][at] = judged(row, _with_readings(evidence, readings))
            plain = tuple(finding._replace(evidence=()) for finding in row.findings)
            verdicts[row.job.run_key] = Verdict(plain, row.not_checked or ())
            if row.findings:
                with_findings.add(key)
        rows = {**before.rows, **copies}
        troubled = frozenset(with_findings)
        return JobTables(rows, queues.positions, readings, queues, gathered, troubled, verdicts)


def jobs_with_evidence(queues: JobTables, mine: Sequence[Job], collected: Collected) -> list[Job]:
    """Returns the running jobs of which more than readings may be known: mine, and those opened."""
    keys = {job.key for job in mine}
    keys.update(run[0] for run in collected.running_logs if isinstance(run, tuple))
    if collected.by_raw_id:
        rows = (queues.rows[key.scheduler][at] for key, at in queues.positions.items())
        keys.update(row.job.key for row in rows if row.job.raw_id in collected.by_raw_id)
    return [
        queues.rows[key.scheduler][queues.positions[key]].job
        for key in keys & queues.positions.keys()
    ]


def gather_running(
    jobs: Sequence[Job], collected: Collected, now: float
) -> Mapping[JobKey, JobEvidence]:
    return {job.key: gather(job, collected, now) for job in jobs}


def with_local_cpus(
    gathered: Mapping[JobKey, JobEvidence], local: LocalNode
) -> Mapping[JobKey, JobEvidence]:
    """Adds the CPUs that each job keeps busy here, once all of this node's processes are listed."""
    if not local.other_processes:
        return gathered
    pct_by_job: dict[JobKey, dict[int | None, float]] = defaultdict(dict)
    for row in (*local.gpu_processes, *local.other_processes):
        if row.job and row.job.key in gathered and row.process and row.process.cpu_pct:
            pct_by_job[row.job.key][row.pid] = row.process.cpu_pct
    found = dict(gathered)
    for key, by_pid in pct_by_job.items():
        host = (found[key].host or HostUse())._replace(busy_cpus_here=sum(by_pid.values()) / 100)
        found[key] = found[key]._replace(host=host)
    return found


def join_queues(
    queues: Sequence[tuple[str, Queue]],
    inventory: Inventory,
    settings: Settings,
    over_limits: Mapping[JobKey, Finding],
) -> JobTables:
    rows: dict[str, list[JobRow]] = {scheduler: [] for scheduler, _ in queues}
    for scheduler, queue in queues:
        rows[scheduler] += (
            job_row(typed_job(job, inventory, settings.gpu_labels)) for job in queue.rows
        )
    for listed in rows.values() if over_limits else ():
        for at, row in enumerate(listed):
            if row.why_waiting and (finding := over_limits.get(row.job.key)):
                listed[at] = row._replace(why_waiting=finding)
    positions = {
        row.job.key: at for queue in rows.values() for at, row in enumerate(queue) if row.job.nodes
    }
    return JobTables(rows, positions)


def _with_readings(evidence: JobEvidence, readings: GpusByNode) -> JobEvidence:
    gpus = gpus_of(evidence.job, readings)
    return with_current_readings(evidence._replace(job=_with_gpu_use(evidence.job, gpus)), gpus)


def _with_gpu_use(job: Job, gpus: Sequence[HeldGpu]) -> Job:
    if not gpus:
        return job
    readings, start = [gpu.reading for gpu in gpus], job.start or 0
    start += max(gpu.report.step_s if gpu.report else 0 for gpu in gpus)
    utils = [reading.util_pct for reading in readings]
    newest_first = (
        [
            each.util_pct
            for each in reversed(gpu.trace.samples[-RECENT_SAMPLES:])
            if each.time >= start
        ]
        for gpu in readings
    )
    return job.with_usage(
        gpu_util_pct=mean(utils),
        gpu_mem_pct=mean(percent(gpu.mem_used_bytes, gpu.mem_total_bytes) for gpu in readings),
        gpu_recent=tuple(map(mean, zip_longest(*newest_first)))[::-1],
        gpus_measured=len(utils) - utils.count(None),
        gpu_origin=gpus[0].report.origin if gpus[0].report else None,
        gpu_utils=tuple((gpu.node, gpu.reading.label, gpu.reading.util_pct) for gpu in gpus),
    )
