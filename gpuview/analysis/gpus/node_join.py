"""Joins one node's readings, wherever they were taken, with its processes and its jobs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuview.analysis.gpus.findings import (
    NO_PROCESS,
    OUTSIDE_ANY_JOB,
    UNSEEN_PROCESS,
    findings_of,
    foreign_process,
    idle_for,
)
from gpuview.analysis.gpus.held_gpu import GpuState, HeldGpu, ProcessRow, idle_seconds
from gpuview.analysis.gpus.slots import Slot, match_slots
from gpuview.analysis.labels import type_of
from gpuview.analysis.schedule import Schedule, SchedulerAnswers
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu, GpuProcess, Holder
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.process import JobRef
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.units import GIB, MIB
from gpuview.schedulers.dialects import DIALECTS

DRIVER_RESERVE_BYTES = 768 * MIB  # an exporter may count it as used; an H200's is 614 MiB
SMALLEST_CONTEXT_BYTES = 16 * MIB  # with less in use, load is only the driver's scrubbing of memory
IN_USE_MEMORY_BYTES = 2 * GIB
IN_USE_UTIL_PCT = 10


class NodeJoin:
    """Works out the holders, state and findings of each GPU in one node's report.

    `fresh` is false for readings that were kept from before an error.
    """

    def __init__(
        self,
        schedule: Schedule,
        settings: Settings,
        node: Node | None,
        report: NodeReport,
        fresh: bool,
    ) -> None:
        self._schedule = schedule
        self._settings = settings
        self._node = node
        self._report = report
        self._fresh = fresh
        self._node_name = node.name if node else report.node
        self._scheduler = schedule.of(node) if node else None
        self._jobs_here = schedule.jobs_on(node) if node else ()
        self._by_ref = {
            JobRef(job.scheduler, raw_id): job
            for job in self._jobs_here
            for raw_id in DIALECTS[job.scheduler].process_ids(job)
        }
        self._rows = {
            gpu.key: [
                self.process_row(use.pid, gpu, use, 0 if use.pid else at)
                for at, use in enumerate(gpu.processes or ())
            ]
            for gpu in report.reading.devices()
        }

    def process_row(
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
        return ProcessRow(pid, process, job, job_id, gpu, use, serial, self._node_name)

    def gpus(self) -> tuple[HeldGpu, ...]:
        """Returns the node's GPUs: each card, followed by its MIG slices."""
        node = self._node
        slots = self._slots()
        # A scheduler that only counts may have given out GPUs on which nothing runs yet.
        taken = sum(slot.taken for slot in node.gpus) if node else 0
        unplaced = not slots and taken > sum(map(_is_in_use, self._report.reading.devices()))
        rows: list[HeldGpu] = []
        for card in self._report.reading.gpus:
            held = self._held_gpu(card, slots.get(card.key), unplaced)
            if not card.slices:
                rows.append(held)
                continue
            slices = [self._held_gpu(gpu, slots.get(gpu.key), unplaced) for gpu in _slices(card)]
            rows += _card_with_slices(held, slices), *slices
        return tuple(rows)

    def _slots_of(self, job: Job | None) -> tuple[int, ...]:
        return job.gpu_indices.get(self._node.name, ()) if job and self._node else ()

    def _named_jobs(self, gpu: Gpu) -> list[Job]:
        """Returns the jobs that the source names as this GPU's holders, if they still run here."""
        if not self._scheduler:
            return []
        scheduler = self._scheduler.name
        found = (self._by_ref.get(JobRef(scheduler, each.job or "")) for each in gpu.holders or ())
        return [job for job in found if job]

    def _slots(self) -> dict[str, Slot]:
        """Returns the scheduler's slot for each GPU key; nothing if the scheduler only counts."""
        if not self._node or not self._node.indexed:
            return {}
        report = self._report
        own = self._by_ref.get(report.host.own_job) if report.host and report.host.own_job else None
        evidence = {
            gpu.key: {
                slot
                for job in (*self._named_jobs(gpu), *(row.job for row in self._rows[gpu.key]))
                for slot in self._slots_of(job)
            }
            for gpu in report.reading.devices()
        }
        # A source that names jobs has named every one that it saw; an index adds only a guess.
        names_jobs = any(gpu.holders is not None for gpu in report.reading.devices())
        cards = report.reading.gpus
        lacks_minors = all(card.minor is None for card in cards)
        doubtful = names_jobs or (lacks_minors and len(cards) > 1) or not report.pci_order
        may_be_renumbered = lacks_minors and report.from_driver
        if may_be_renumbered and not own:
            own = self._only_job_of_reader(len(cards))
        count = len(self._node.gpus)
        own_slots = self._slots_of(own)
        return match_slots(cards, count, own_slots, evidence, doubtful, may_be_renumbered)

    def _only_job_of_reader(self, gpus: int) -> Job | None:
        """Returns the reading user's only job here that has this many GPUs, if there is one.

        A login that sees only that many GPUs must have been adopted into that job.
        """
        user = self._report.host.own_user if self._report.host else None
        jobs = [j for j in self._jobs_here if j.user == user and len(self._slots_of(j)) == gpus]
        return jobs[0] if len(jobs) == 1 else None

    def _held_gpu(self, gpu: Gpu, slot: Slot | None, unplaced: bool) -> HeldGpu:
        node = self._node
        rows = self._rows[gpu.key]
        granted = (
            [job for job in self._jobs_here if slot.number in self._slots_of(job)] if slot else []
        )
        taken = bool(granted or (node and slot and node.gpus[slot.number].taken))
        guessed = bool(slot and slot.inferred and taken and self._order_matters(granted, gpu, slot))
        seen = [*self._named_jobs(gpu), *(row.job for row in rows if row.job)]
        if guessed and (seen or any(row.job_id for row in rows)):
            granted = []  # what was seen is better evidence than an index
            guessed = False
        holders = list({job.id: job for job in (*granted, *seen)}.values())
        process_owners = self._process_owners(gpu, has_jobs=bool(holders))

        newest_start = max([job.start or 0 for job in holders], default=0)
        found = findings_of(gpu, self._report.taken_at, newest_start)
        state = self._state(gpu, slot, taken, unplaced)
        idle_s = None
        may_be_idle = state == "used" and gpu.trace.quiet_since is not None
        if may_be_idle and self._fresh and not guessed and self._are_running(holders, seen):
            idle_s = idle_seconds(gpu.trace, self._held_since(gpu, holders), self._settings)
        if gpu.processes == () and _is_in_use(gpu):
            found.append(UNSEEN_PROCESS)
        if idle_s is not None:
            state = "idle"
            found.append(idle_for(idle_s))
        if slot and not slot.inferred and self._scheduler and self._scheduler.is_current:
            found += self._allocation_findings(gpu, granted, taken, self._scheduler)
        findings = tuple([each._replace(node=self._node_name, gpu=gpu.label) for each in found])
        return HeldGpu(
            node=self._node_name,
            reading=gpu,
            state=state,
            type=type_of(gpu, node, slot.number if slot else None),
            jobs=tuple(holders),
            job_ids=_distinct(*[job.id for job in holders], *[each.job for each in process_owners]),
            users=_distinct(
                *[job.user for job in holders], *[each.user for each in process_owners]
            ),
            slot=slot.number if slot else None,
            inferred=guessed,
            idle_s=idle_s,
            findings=findings,
            processes=tuple(row._replace(findings=findings) for row in rows)
            if found
            else tuple(rows),
            report=self._report,
            cluster=node.cluster if node else None,
        )

    def _process_owners(self, gpu: Gpu, has_jobs: bool) -> list[Holder]:
        """Returns the jobs and users of the GPU's processes.

        A graphics-only process, such as a desktop, is named only if it is what keeps the GPU in
        use.
        """
        rows = self._rows[gpu.key]
        working = [row for row in rows if _computes(row)]
        named = working if has_jobs or working or not _is_in_use(gpu) else rows
        owners = [Holder(row.job_id, row.user) for row in named]
        return owners if self._node else [*owners, *(gpu.holders or ())]

    def _state(self, gpu: Gpu, slot: Slot | None, taken: bool, unplaced: bool) -> GpuState | None:
        """Returns the GPU's state, or None if it is unknown.

        The caller may change 'used' to 'idle'.
        """
        if gpu.fault == "lost":
            return "lost"
        if gpu.health.is_faulty:
            return "faulty"
        if gpu.health.old_fatal_xid:
            return None
        if gpu.health.mig_is_empty and not taken:
            return "down"
        if taken or _is_in_use(gpu):
            return "used"
        return None if unplaced else self._unheld_state(gpu, slot)

    def _order_matters(self, jobs: Sequence[Job], gpu: Gpu, slot: Slot) -> bool:
        """Returns whether a wrong guess at the GPU order could blame these jobs wrongly.

        It could not if they hold this GPU in any order, or if all GPUs are idle. With a source that
        names jobs, the order always matters.
        """
        count = len(self._node.gpus) if self._node else 0
        cards = self._report.reading.gpus
        candidates = slot.candidates or frozenset(range(count))
        hold_all = jobs and all(candidates.issubset(self._slots_of(job)) for job in jobs)
        are_all_idle = len(cards) == count and all(
            idle_seconds(card.trace, 0, self._settings) for card in cards
        )
        return gpu.holders is not None or not (hold_all or are_all_idle)

    def _are_running(self, jobs: Sequence[Job], seen: Sequence[Job]) -> bool:
        """Returns whether all these jobs are known to be running.

        A suspended job cannot work, and a job that only a stale queue shows may have ended.
        """
        queue_is_current = self._scheduler is not None and self._scheduler.queue_status == "ok"
        return all(job.state == "RUNNING" and (queue_is_current or job in seen) for job in jobs)

    def _unheld_state(self, gpu: Gpu, slot: Slot | None) -> GpuState | None:
        node = self._node
        if self._report.from_driver:
            would_show = gpu.processes is not None
        else:
            would_show = gpu.holders is not None or gpu.mem_used_bytes is not None
        if not would_show or not (node or self._schedule.knows_all_nodes):
            return None
        if node and not node.in_service:
            return "down"
        is_reserved = node and (node.reserved or (slot and node.gpus[slot.number].reserved))
        return "reserved" if is_reserved else "free"

    def _held_since(self, gpu: Gpu, jobs: Sequence[Job]) -> float | None:
        """Returns when the GPU's newest holder started, or None if that is unknown.

        A graphics-only process, such as a desktop, does not count as holding a GPU idle.
        """
        outside_jobs = [
            row.process for row in self._rows[gpu.key] if not row.job and _computes(row)
        ]
        starts = [*(job.start for job in jobs), *(p.started if p else None for p in outside_jobs)]
        if gpu.holders and self._schedule.has_no_scheduler:
            samples = gpu.trace.samples
            changes = (b.time for a, b in pairwise(samples) if a.holder != b.holder)
            starts.append(max(changes, default=samples[0].time) if samples else None)
        return max(start or 0 for start in starts) if starts and all(starts) else None

    def _allocation_findings(
        self, gpu: Gpu, granted: Sequence[Job], taken: bool, scheduler: SchedulerAnswers
    ) -> Iterator[Finding]:
        if taken and gpu.processes == () and not _is_in_use(gpu):
            yield NO_PROCESS
        # A process younger than the scheduler's last answer may belong to a job not seen yet.
        asked_at = min(scheduler.queue_read_at or 0, scheduler.nodes_read_at or 0)
        names_every_job = self._report.host and self._report.host.names_every_job
        suspects = [
            row
            for row in self._rows[gpu.key]
            if _computes(row)
            and row.process
            and not row.process.unseen
            and row.job not in granted
            and (row.job or (names_every_job and not row.job_id))
            and (row.process.started or asked_at) < asked_at
        ]
        if suspects and granted:
            yield foreign_process(granted[0].id)
        elif suspects and not taken:
            yield OUTSIDE_ANY_JOB


def _slices(card: Gpu) -> Iterator[Gpu]:
    for part in card.slices:
        yield part._replace(health=card.health) if card.health.is_faulty else part


def _is_in_use(gpu: Gpu) -> bool:
    """Returns whether the reading shows that something is using the GPU.

    A graphics-only process does not count. Load or memory without a process does count, since a
    container hides other users' processes.
    """
    if gpu.slices:
        return False
    if gpu.holders or any(use.kind != "G" for use in gpu.processes or ()):
        return True
    memory = gpu.mem_used_bytes
    util = (gpu.util_pct or 0) if memory is None or memory >= SMALLEST_CONTEXT_BYTES else 0
    # A superchip's memory is a NUMA node, in which the kernel keeps pages after a process ends.
    if memory is None or gpu.is_superchip:
        memory = 0
    if gpu.processes is None and gpu.holders is None:
        return util > 0 or memory > DRIVER_RESERVE_BYTES
    return util >= IN_USE_UTIL_PCT or memory > IN_USE_MEMORY_BYTES


def _distinct(*names: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _computes(row: ProcessRow) -> bool:
    return row.use is not None and row.use.kind != "G"


def _card_with_slices(card: HeldGpu, slices: Sequence[HeldGpu]) -> HeldGpu:
    """Returns a MIG card with the state, job ids and users of its slices.

    It is free only when all its slices are. Its `jobs` stay on the slices, where they are counted.
    """
    states = {part.state for part in slices}
    return card._replace(
        state="used" if states & {"used", "idle"} else states.pop() if len(states) == 1 else None,
        job_ids=_distinct(*(job for part in slices for job in part.job_ids)),
        users=_distinct(*(user for part in slices for user in part.users)),
    )
