"""Joins one node's readings, wherever they were taken, with its processes and its jobs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuview.analysis import alerts
from gpuview.analysis.alerts import Alert
from gpuview.analysis.gpus import GpuState, HeldGpu, ProcessRow, idle_seconds
from gpuview.analysis.labels import type_of
from gpuview.analysis.nodes import jobs_on
from gpuview.analysis.slots import Slot, match_slots
from gpuview.model.gpu import Gpu, GpuProcess, Holder
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.process import JobRef
from gpuview.model.readings import NodeReport
from gpuview.model.units import GIB, MIB
from gpuview.model.world import World

DRIVERS_OWN_MEMORY = 600 * MIB
SURELY_SOMEBODYS_MEMORY, SURELY_SOMEBODYS_PCT = 2 * GIB, 10


class Holding:
    def __init__(self, world: World, node: Node | None, report: NodeReport, fresh: bool) -> None:
        self._world, self._node, self._report, self._fresh = world, node, report, fresh
        self._jobs_here = jobs_on(world, node) if node else ()
        self._by_ref = {JobRef(job.scheduler, job.raw_id): job for job in self._jobs_here}
        for job in self._jobs_here:
            if job.scheduler == "sge" and not job.array:  # its spool calls a plain job task 1
                self._by_ref[JobRef("sge", f"{job.raw_id}.1")] = job
        self._rows = {
            gpu.key: [
                self.row(use.pid, gpu, use, 0 if use.pid else at)
                for at, use in enumerate(gpu.processes or ())
            ]
            for gpu in report.reading.devices()
        }

    def row(
        self,
        pid: int | None,
        gpu: Gpu | None = None,
        use: GpuProcess | None = None,
        serial: int = 0,
    ) -> ProcessRow:
        process = self._report.host.processes.get(pid or 0) if self._report.host else None
        ref = process.job if process else None
        job = self._by_ref.get(ref) if ref else None
        job_id = job.id if job else ref.raw_id if ref else None
        return ProcessRow(pid, process, job, job_id, gpu, use, serial)

    def gpus(self) -> tuple[HeldGpu, ...]:
        """Each card, followed by its MIG slices."""
        node, slots = self._node, self._slots()
        # A scheduler that only counts may have given out GPUs on which nothing runs yet.
        taken = sum(slot.taken for slot in node.gpus) if node else 0
        unplaced = not slots and taken > sum(map(self._is_in_use, self._report.reading.devices()))
        rows: list[HeldGpu] = []
        for card in self._report.reading.gpus:
            held, *slices = (
                self._hold(g, slots.get(g.key), unplaced) for g in (card, *card.slices)
            )
            rows += [_over(held, slices) if slices else held, *slices]
        return tuple(rows)

    def _slots_of(self, job: Job | None) -> tuple[int, ...]:
        return job.gpu_indices.get(self._node.name, ()) if job and self._node else ()

    def _named(self, gpu: Gpu) -> list[Job]:
        """The jobs that the source itself names, of those that still run."""
        scheduler = (self._node and self._node.scheduler) or "slurm"
        found = (self._by_ref.get(JobRef(scheduler, each.job or "")) for each in gpu.holders or ())
        return [job for job in found if job]

    def _slots(self) -> dict[str, Slot]:
        if not self._node or not self._node.indexed:
            return {}
        report = self._report
        own = self._by_ref.get(report.host.own_job) if report.host and report.host.own_job else None
        evidence = {
            gpu.key: {
                slot
                for job in (*self._named(gpu), *(row.job for row in self._rows[gpu.key]))
                for slot in self._slots_of(job)
            }
            for gpu in report.reading.devices()
        }
        # A source that names jobs has named every one that it saw; an index adds only a guess.
        doubtful = not report.pci_order or any(
            g.holders is not None for g in report.reading.devices()
        )
        count = len(self._node.gpus)
        return match_slots(report.reading.gpus, count, self._slots_of(own), evidence, doubtful)

    def _is_in_use(self, gpu: Gpu) -> bool:
        """Load counts even where nobody is listed: a container hides others' processes."""
        if gpu.processes or gpu.holders or gpu.slices:
            return not gpu.slices
        if gpu.processes is None and gpu.holders is None:
            return bool(gpu.util_pct) or (gpu.mem_used_bytes or 0) > DRIVERS_OWN_MEMORY
        busy = (gpu.util_pct or 0) >= SURELY_SOMEBODYS_PCT
        return busy or (gpu.mem_used_bytes or 0) > SURELY_SOMEBODYS_MEMORY

    def _hold(self, gpu: Gpu, slot: Slot | None, unplaced: bool) -> HeldGpu:
        world, node, rows = self._world, self._node, self._rows[gpu.key]
        granted = (
            [job for job in self._jobs_here if slot.number in self._slots_of(job)] if slot else []
        )
        taken = bool(granted or (node and slot and node.gpus[slot.number].taken))
        guessed = bool(slot and slot.inferred and taken and not self._has_them_all(granted, gpu))
        seen = [*self._named(gpu), *(row.job for row in rows if row.job)]
        if guessed and (seen or any(row.job_id for row in rows)):
            granted, guessed = [], False  # what was seen is better evidence than an index
        holders = list({job.id: job for job in (*granted, *seen)}.values())
        # A desktop that only draws is named where nobody else is there.
        working = [row for row in rows if _computes(row)]
        named = working if holders or working else rows
        strangers = [Holder(row.job_id, row.user) for row in named]
        strangers += () if node else gpu.holders or ()

        found = list(alerts.hardware_alerts(gpu))
        state: GpuState | None = "used"
        idle_s = None
        if gpu.fault == "lost":
            state = "lost"
        elif not (taken or self._is_in_use(gpu)):
            state = None if unplaced else self._unheld_state(gpu)
        elif self._fresh and not guessed and self._surely_run(holders, seen):
            idle_s = idle_seconds(gpu.trace, self._held_since(gpu, holders), world.settings)
        if gpu.processes == () and self._is_in_use(gpu):
            found.append(alerts.UNSEEN)
        if idle_s is not None:
            state = "idle"
            found.append(alerts.idle(idle_s))
        if slot and not slot.inferred and world.slurm.status == world.slurm_nodes.status == "ok":
            found += self._allocation_alerts(gpu, granted, taken)
        return HeldGpu(
            node=node.name if node else self._report.node,
            reading=gpu,
            state=state,
            type=type_of(gpu, node, slot.number if slot else None),
            jobs=tuple(holders),
            job_ids=_distinct(*(job.id for job in holders), *(each.job for each in strangers)),
            users=_distinct(*(job.user for job in holders), *(each.user for each in strangers)),
            slot=slot.number if slot else None,
            inferred=guessed,
            idle_s=idle_s,
            alerts=tuple(found),
            processes=tuple(rows),
            report=self._report,
        )

    def _has_them_all(self, jobs: Sequence[Job], gpu: Gpu) -> bool:
        """Then the order of the node's GPUs does not matter, unless the source names holders."""
        count = len(self._node.gpus) if self._node else 0
        return gpu.holders is None and {len(self._slots_of(job)) for job in jobs} == {count}

    def _surely_run(self, jobs: Sequence[Job], seen: Sequence[Job]) -> bool:
        """A job that is suspended cannot work, and one that a stale queue shows may have ended."""
        return all(
            job.state == "RUNNING"
            and (job in seen or self._world.snapshot(job.scheduler).status == "ok")
            for job in jobs
        )

    def _unheld_state(self, gpu: Gpu) -> GpuState | None:
        world, node = self._world, self._node
        silent = {world.slurm_nodes.status, world.sge.status} & {"loading", "failed"}
        if self._report.origin in ("nvml", "ssh", "probe"):
            would_show = gpu.processes is not None
        else:
            would_show = gpu.holders is not None or gpu.mem_used_bytes is not None
        if not would_show or (silent and not node):
            return None
        if node and not node.in_service:
            return "down"
        return "reserved" if node and node.reserved else "free"

    def _held_since(self, gpu: Gpu, jobs: Sequence[Job]) -> float | None:
        """When its newest holder came. A desktop that only draws is not holding a GPU idle."""
        loose = [row.process for row in self._rows[gpu.key] if not row.job and _computes(row)]
        starts = [*(job.start for job in jobs), *(p.started if p else None for p in loose)]
        if gpu.holders and self._world.has_no_scheduler:
            samples = gpu.trace.samples
            changes = (b.time for a, b in pairwise(samples) if a.holder != b.holder)
            starts.append(max(changes, default=samples[0].time) if samples else None)
        return max(start or 0 for start in starts) if starts and all(starts) else None

    def _allocation_alerts(self, gpu: Gpu, granted: Sequence[Job], taken: bool) -> Iterator[Alert]:
        if taken and gpu.processes == () and not self._is_in_use(gpu):
            yield alerts.NO_PROCESS
        # A process younger than Slurm's last word may belong to a job that we have not seen.
        asked_at = min(self._world.slurm.taken_at or 0, self._world.slurm_nodes.taken_at or 0)
        suspects = [
            row
            for row in self._rows[gpu.key]
            if _computes(row)
            and row.process
            and not row.process.unseen
            and row.job not in granted
            and (row.job or not row.job_id)
            and (row.process.started or asked_at) < asked_at
        ]
        if suspects and granted:
            yield alerts.trespass(granted[0].id)
        elif suspects and not taken:
            yield alerts.NO_JOB


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _computes(row: ProcessRow) -> bool:
    return row.use is not None and row.use.kind != "G"


def _over(card: HeldGpu, slices: Sequence[HeldGpu]) -> HeldGpu:
    """A partitioned card is free only when all its slices are. Jobs count on the slices."""
    states = {part.state for part in slices}
    return card._replace(
        state="used" if states & {"used", "idle"} else states.pop() if len(states) == 1 else None,
        job_ids=_distinct(*(job for part in slices for job in part.job_ids)),
        users=_distinct(*(user for part in slices for user in part.users)),
    )
