"""The rows of each scheduler's queue, with the measured use of each job's GPUs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from gpuview.analysis.arrays import job_row
from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.readings import GpusByNode, changed_nodes, gpus_of
from gpuview.analysis.labels import Inventory, typed_job
from gpuview.analysis.verdicts.evidence import Observed
from gpuview.analysis.verdicts.rule import running_findings
from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobKey, JobRow, Queue
from gpuview.model.settings import Settings
from gpuview.model.units import mean, percent

RECENT_SAMPLES = 16

_NOTHING_OBSERVED = Observed()


@dataclass(frozen=True, eq=False)
class JobTables:
    """Each scheduler's current jobs, as rows."""

    rows: Mapping[str, Sequence[JobRow]] = field(default_factory=dict)  # by scheduler
    positions: Mapping[JobKey, int] = field(default_factory=dict)  # of the jobs that have nodes
    readings: GpusByNode = field(default_factory=dict)
    without_readings: "JobTables | None" = None
    observed: Mapping[JobKey, Observed] = field(default_factory=dict)  # besides those readings
    with_findings: frozenset[JobKey] = frozenset()

    def find(self, key: JobKey) -> JobRow | None:
        if key in self.positions:
            return self.rows[key.scheduler][self.positions[key]]
        return (self.without_readings or self)._without_nodes.get(key)

    @cached_property
    def _without_nodes(self) -> Mapping[JobKey, JobRow]:
        """No reading changes these rows, so they are indexed once for each poll of the queue."""
        rows = (row for listed in self.rows.values() for row in listed if not row.job.nodes)
        return {row.job.key: row for row in rows}

    def troubled(self) -> Iterator[JobRow]:
        return (self.rows[key.scheduler][self.positions[key]] for key in self.with_findings)

    def troubles(self) -> Mapping[Hashable, tuple[Finding, ...]]:
        """By run. Without the evidence, whose figures change all the time."""
        return {
            row.job.run_key: tuple(each._replace(evidence=()) for each in row.findings)
            for row in self.troubled()
        }

    def updated(
        self,
        queues: "JobTables",
        readings: GpusByNode,
        observed: Mapping[JobKey, Observed],
        settings: Settings,
    ) -> "JobTables":
        """A job's row is kept unless the queue or what was measured of it has changed."""
        before = self if queues is self.without_readings else queues
        changed = {
            job.key
            for name in changed_nodes(before.readings, readings)
            for gpu in (*before.readings.get(name, ()), *readings.get(name, ()))
            for job in gpu.jobs
        }
        changed.update(
            key
            for key in {*before.observed, *observed}
            if before.observed.get(key) != observed.get(key)
        )
        copies = {name: list(before.rows[name]) for name in {key.scheduler for key in changed}}
        with_findings = set(before.with_findings - changed)
        for key in changed:
            at = queues.positions[key]
            job = queues.rows[key.scheduler][at].job
            known = observed.get(key, _NOTHING_OBSERVED)._replace(gpus=gpus_of(job, readings))
            row = copies[key.scheduler][at] = _judged_row(job, known, settings)
            if row.findings:
                with_findings.add(key)
        rows = {**before.rows, **copies}
        return JobTables(
            rows, queues.positions, readings, queues, observed, frozenset(with_findings)
        )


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


def _judged_row(job: Job, known: Observed, settings: Settings) -> JobRow:
    row = job_row(_with_gpu_use(job, known.gpus))
    return row._replace(findings=running_findings(job, known, settings), logs=tuple(known.logs))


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
