"""What the driver says about the GPUs of one node. A reading that is missing is None."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

from gpuview.model.xid import Xid

TRACE_LENGTH = 600
EARLIER_STEP_S = 20
UNDER_LOAD_PCT = 50  # at rest, a healthy PCIe link slows down to save power
XIDS_KEPT_S = 3600
MOST_POWER_W = 10_000
LONGEST_GAP_S = 120  # across a longer silence, nobody knows whether the GPU was quiet

Fault = Literal["lost", "hung", "forbidden"]

# A figure's annotation is the most that it can really be. Drivers and exporters report "no value"
# as a number far above that.
Percent = Annotated[float | None, 100]
Bytes = Annotated[int | None, 2**44]
Watts = Annotated[float | None, MOST_POWER_W]

# The recovery action that the driver asks for, by NVML's code for it.
RECOVERY_ACTIONS = {
    1: "a reset of the GPU", 2: "a reboot of the node", 3: "an end to traffic between GPUs",
    4: "no new work, and then a reset", 5: "a recovery of its NVLink domain",
    6: "a reset of its PCI bus", 7: "a reboot of the system",
}  # fmt: skip
_ACTIONS_THAT_LEAVE_GPU_USABLE = (None, 0, 3, 5)
_SUPERCHIP = re.compile(r"\bG[HB]\d")


def is_possible(field: str, value: float) -> bool:
    """Returns whether a GPU can have that value of one of its figures."""
    return 0 <= value <= _CEILINGS[field]


class Holder(NamedTuple):
    """The job and user that held a GPU at some time, as far as the source can tell.

    `job` is a raw job id.
    """

    job: str | None = None
    user: str | None = None
    offline: bool = False
    reserved: bool = False
    inferred: bool = False  # if so, the job may really have held another of the node's GPUs


NOBODY = Holder()
OFFLINE = Holder(offline=True)
RESERVED = Holder(reserved=True)


class Sample(NamedTuple):
    time: float
    util_pct: float | None
    mem_used_bytes: int | None = None
    power_w: float | None = None
    temp_c: float | None = None
    holder: Holder | None = None  # None where the source does not say
    mem_active_pct: float | None = None
    sm_active_pct: float | None = None


class Trace(NamedTuple):
    """A GPU's recent samples, and the time since which all of its samples have been quiet."""

    samples: tuple[Sample, ...] = ()
    quiet_since: float | None = None
    earlier: tuple[Sample, ...] = ()  # older samples, thinned to one per EARLIER_STEP_S

    def appended(
        self, sample: Sample, quiet_below_pct: float, gap_s: float = LONGEST_GAP_S
    ) -> "Trace":
        quiet_since = None
        if sample.util_pct is not None and sample.util_pct < quiet_below_pct:
            unbroken = self.samples and 0 <= sample.time - self.samples[-1].time <= gap_s
            quiet_since = self.quiet_since if unbroken else None
            if quiet_since is None:
                quiet_since = sample.time
        earlier = self.earlier
        for dropped in self.samples[: 1 - TRACE_LENGTH]:
            if not earlier or dropped.time - earlier[-1].time >= EARLIER_STEP_S:
                earlier = (*earlier[1 - TRACE_LENGTH :], dropped)
        return Trace((*self.samples[1 - TRACE_LENGTH :], sample), quiet_since, earlier)

    def preceded_by(self, other: "Trace") -> "Trace":
        """Returns this trace, extended backwards with the older samples of another source."""
        own = self.earlier + self.samples
        before = tuple(each for each in other.since(0) if own and each.time < own[0].time)
        if not before:
            return self
        quiet_since = self.quiet_since
        is_unbroken = own[0].time - before[-1].time <= LONGEST_GAP_S
        if is_unbroken and quiet_since == own[0].time and other.quiet_since is not None:
            quiet_since = min(own[0].time, other.quiet_since)
        return Trace(self.samples, quiet_since, before + self.earlier)

    def latest(self, count: int) -> tuple[Sample, ...]:
        return (self.earlier[-count:] + self.samples[-count:])[-count:]

    def since(self, time: float) -> tuple[Sample, ...]:
        """Returns the samples from `time` on, including those in `earlier`."""
        samples = self.earlier + self.samples
        return samples[bisect_left(samples, time, key=attrgetter("time")) :]


class ProcessSample(NamedTuple):
    time: float
    mem_bytes: int | None
    load_pct: float | None


class GpuProcess(NamedTuple):
    pid: int | None  # None where the driver's answer cannot be a pid
    kind: str  # C compute, G graphics, M MPS; joined by '+'
    mem_bytes: int | None = None
    sm_pct: float | None = None
    samples: tuple[ProcessSample, ...] = ()


class Health(NamedTuple):
    thermal_slowdown: bool = False
    hardware_slowdown: bool = False
    ecc_uncorrected: int | None = None
    remapped_rows: int | None = None
    remap_pending: bool = False
    remap_failed: bool = False
    needs_reset: bool = False
    fatal_xid: int | None = None
    underpowered: bool = False
    mig_is_empty: bool = False  # MIG is on with no instances, so it runs nothing
    mig_pending: bool = False  # a change of its MIG mode waits for a reset
    recovery_action: int | None = None
    nvlinks_up: int | None = None
    nvlinks_down: int | None = None  # links that were up before, or are up on the other GPUs
    nvlink_new_errors: int | None = None  # in the last ten minutes
    failed_readings: str | None = None  # the readings that nvidia-smi shows as ERR!, in words
    old_fatal_xid: int | None = None  # the GPU has not worked since, but may have been reset

    @property
    def is_faulty(self) -> bool:
        """Returns whether the GPU is unfit for new work. A pending row remap does no harm."""
        errors = self.remap_failed, self.ecc_uncorrected, self.fatal_xid
        must_recover = self.recovery_action not in _ACTIONS_THAT_LEAVE_GPU_USABLE
        return any(errors) or self.needs_reset or self.underpowered or must_recover

    @property
    def awaits_reset(self) -> bool:
        return self.is_faulty or self.remap_pending or self.mig_pending


class Gpu(NamedTuple):
    """A card, or a MIG slice of one."""

    index: int  # type: ignore[assignment]  # shadows tuple.index
    slice_index: int | None = None
    uuid: str | None = None
    name: str | None = None
    minor: int | None = None
    bus_id: str | None = None
    fault: Fault | None = None
    util_pct: Percent = None
    mem_used_bytes: Bytes = None
    mem_total_bytes: Bytes = None
    temp_c: Annotated[float | None, 200] = None
    fan_pct: Annotated[float | None, 250] = None
    power_w: Watts = None
    power_limit_w: Watts = None
    health: Health = Health()
    processes: tuple[GpuProcess, ...] | None = None
    holders: tuple[Holder, ...] | None = None  # where the source names jobs in place of processes
    slices: tuple["Gpu", ...] = ()
    trace: Trace = Trace()
    facts: tuple[tuple[str, str | None], ...] = ()  # the costly readings, only on request
    mem_active_pct: Percent = None  # the share of time in which memory was read or written
    sm_active_pct: Percent = None
    tensor_active_pct: Percent = None
    dram_active_pct: Percent = None  # the share of the memory bandwidth in use
    nvlink_bytes_per_s: Annotated[float | None, 2**44] = None  # in and out
    pcie_gen: Annotated[int | None, 16] = None
    pcie_width: Annotated[int | None, 64] = None
    pcie_best_gen: Annotated[int | None, 16] = None  # the most that card and slot allow
    pcie_best_width: Annotated[int | None, 64] = None
    sm_clock_mhz: Annotated[float | None, 20_000] = None  # meaningful only under load
    xids: tuple[Xid, ...] = ()  # the oldest first

    @property
    def label(self) -> str:
        return str(self.index) if self.slice_index is None else f"{self.index}/{self.slice_index}"

    @property
    def key(self) -> str:
        """Returns the UUID, or the label of a GPU that was lost before its UUID was read."""
        return self.uuid or self.label

    @property
    def is_superchip(self) -> bool:
        """Returns whether the GPU shares its host's memory, as a GH200 or a GB10 does."""
        return bool(_SUPERCHIP.search(self.name or ""))

    @property
    def awaits_reset(self) -> bool:
        return self.health.awaits_reset or any(xid.meaning.needs_reset for xid in self.xids)

    def without_impossible_figures(self) -> "Gpu":
        unknown: dict[str, Any] = {
            name: None
            for name, ceiling in _CEILINGS.items()
            if not 0 <= (getattr(self, name) or 0) <= ceiling
        }
        if (self.mem_used_bytes or 0) > (self.mem_total_bytes or math.inf):
            unknown["mem_used_bytes"] = None
        return self._replace(**unknown) if unknown else self

    def sample(self, time: float) -> Sample:
        return Sample(
            time,
            self.util_pct,
            self.mem_used_bytes,
            self.power_w,
            self.temp_c,
            mem_active_pct=self.mem_active_pct,
            sm_active_pct=self.sm_active_pct,
        )


_CEILINGS: dict[str, float] = {
    name: kind.__metadata__[0]
    for name, kind in Gpu.__annotations__.items()
    if hasattr(kind, "__metadata__")
}


@dataclass(frozen=True)
class NodeReading:
    """One reading of all of a node's GPUs."""

    gpus: tuple[Gpu, ...]
    driver: str | None = None
    cuda: str | None = None

    def devices(self) -> Iterator[Gpu]:
        """Yields each card, followed by its MIG slices."""
        for gpu in self.gpus:
            yield gpu
            yield from gpu.slices

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(
            use.pid for gpu in self.devices() for use in gpu.processes or () if use.pid
        )

    def with_history(
        self, earlier: "NodeReading | None", now: float, quiet_below_pct: float
    ) -> "NodeReading":
        """Returns this reading with the earlier one's traces, each extended by a new sample."""
        before = {gpu.key: gpu for gpu in earlier.devices()} if earlier else {}

        def traced(gpu: Gpu) -> Gpu:
            old = before.get(gpu.key, gpu)
            past = {process.pid: process.samples for process in old.processes or ()}
            processes = (_traced(each, past.get(each.pid, ()), now) for each in gpu.processes or ())
            return gpu._replace(
                trace=old.trace.appended(gpu.sample(now), quiet_below_pct),
                processes=gpu.processes and tuple(processes),
                slices=tuple(map(traced, gpu.slices)),
            )

        return replace(self, gpus=tuple(map(traced, self.gpus)))


def _traced(process: GpuProcess, past: tuple[ProcessSample, ...], now: float) -> GpuProcess:
    sample = ProcessSample(now, process.mem_bytes, process.sm_pct)
    return process._replace(samples=(*past[1 - TRACE_LENGTH :], sample))
