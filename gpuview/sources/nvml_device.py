"""Reads one GPU through NVML. If a call fails, only its own field is unknown."""

import contextlib
from typing import Any

import pynvml as nv

from gpuview.model.gpu import Gpu, GpuProcess, Health
from gpuview.model.text import clean
from gpuview.model.units import KIB, format_size

MAX_PID = 2**22
SLOW_FIELDS_EVERY_S = 5
PROCESS_SAMPLE_WINDOW_S = 2

_PROCESS_LISTS = {"C": "Compute", "G": "Graphics", "M": "MPSCompute"}
_NO_INSTANCE = False
_THERMAL_SLOWDOWN = 0x20 | 0x40
_HARDWARE_SLOWDOWN = 0x08 | 0x80
_COMPUTE_MODES = {0: "shared", 1: "exclusive thread", 2: "prohibited", 3: "exclusive process"}


class _Lost(Exception):
    """The GPU has fallen off the bus."""


class _Unusable(Exception):
    """The GPU is there, but can do no work."""


_UNUSABLE = {
    nv.NVML_ERROR_RESET_REQUIRED: Health(needs_reset=True),
    nv.NVML_ERROR_INSUFFICIENT_POWER: Health(underpowered=True),
}


def _call(names: str, *arguments: object, if_not_found: object = None) -> Any:
    """The answer of the first nvmlDevice function, of these names, that gives one."""
    for name in names.split():
        try:
            return getattr(nv, f"nvmlDevice{name}")(*arguments)
        except nv.NVMLError as error:
            if error.value == nv.NVML_ERROR_GPU_IS_LOST:
                raise _Lost from None
            if error.value in _UNUSABLE:
                raise _Unusable(_UNUSABLE[error.value]) from None
            if error.value == nv.NVML_ERROR_NOT_FOUND:
                return if_not_found
        except (AttributeError, UnicodeDecodeError, nv.NVMLLibraryMismatchError):
            pass  # an old binding, a garbled name, an old driver
    return None


def _text(name: str, handle: object) -> str | None:
    text = _call(name, handle)
    return clean(text) if text else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


class Device:
    """One card. It keeps its handle, and what seldom changes."""

    def __init__(self, index: int) -> None:
        self._handle: object = None
        self._identity = Gpu(index)
        self._slow = self._identity
        self._slow_read_at = 0.0
        self._is_partitioned = False

    @property
    def identity(self) -> Gpu:
        return self._identity

    @property
    def is_attached(self) -> bool:
        return self._handle is not None

    def read(self, now: float, with_facts: bool) -> Gpu:
        try:
            if self._handle is None:
                self._attach()
            return self._read(now, with_facts)
        except _Lost:
            return self._identity._replace(fault="lost")
        except _Unusable as unusable:
            return self._unusable(*unusable.args)
        except nv.NVMLError as error:
            if error.value in _UNUSABLE:
                return self._unusable(_UNUSABLE[error.value])
            forbidden = error.value == nv.NVML_ERROR_NO_PERMISSION
            return self._identity._replace(fault="forbidden" if forbidden else "lost")

    def _unusable(self, health: Health) -> Gpu:
        """Its processes are still wanted: they must end before it can be reset."""
        gpu = self._identity._replace(health=health)
        with contextlib.suppress(_Lost, _Unusable):
            return gpu._replace(processes=_processes(self._handle)) if self._handle else gpu
        return gpu

    def _attach(self) -> None:
        handle = nv.nvmlDeviceGetHandleByIndex(self._identity.index)
        try:
            bus_id = clean(_call("GetPciInfo", handle).busId)
        except AttributeError:
            bus_id = None
        self._identity = Gpu(
            self._identity.index,
            uuid=_text("GetUUID", handle),
            name=_text("GetName", handle),
            minor=_call("GetMinorNumber", handle),
            bus_id=bus_id,
        )
        self._handle = handle

    def _read(self, now: float, with_facts: bool) -> Gpu:
        handle = self._handle
        if not 0 <= now - self._slow_read_at < SLOW_FIELDS_EVERY_S:
            mig_mode, pending_mode = _call("GetMigMode", handle) or (None, None)
            self._is_partitioned = mig_mode == nv.NVML_DEVICE_MIG_ENABLE
            self._slow = self._identity._replace(
                fan_pct=_call("GetFanSpeed", handle),
                power_limit_w=_watts(
                    _call("GetEnforcedPowerLimit GetPowerManagementLimit", handle)
                ),
                health=_health(handle)._replace(mig_pending=mig_mode != pending_mode),
            )
            self._slow_read_at = now
        rates = _call("GetUtilizationRates", handle)
        used, total = _memory(handle)
        instances = self._instances() if self._is_partitioned else []
        slices = tuple(self._slice(at, each) for at, each in enumerate(instances) if each)
        gpu = self._slow._replace(
            util_pct=rates.gpu if rates and not slices else None,
            mem_used_bytes=used,
            mem_total_bytes=total,
            temp_c=_call("GetTemperatureV GetTemperature", handle, nv.NVML_TEMPERATURE_GPU),
            power_w=_watts(_call("GetPowerUsage", handle)),
            processes=() if slices else _with_loads(handle, _processes(handle), now),
            slices=slices,
            facts=_facts(handle) if with_facts else (),
        )
        if instances and all(each is _NO_INSTANCE for each in instances):
            gpu = gpu._replace(health=gpu.health._replace(mig_is_empty=True))
        if rates is None and gpu.temp_c is None and total is None:
            _raise_if_lost(handle)
        return gpu.without_impossible_figures()

    def _instances(self) -> list[object]:
        """For each place: a handle, _NO_INSTANCE, or None where the driver does not tell."""
        places = range(_call("GetMaxMigDeviceCount", self._handle) or 0)
        return [
            _call("GetMigDeviceHandleByIndex", self._handle, at, if_not_found=_NO_INSTANCE)
            for at in places
        ]

    def _slice(self, place: int, handle: object) -> Gpu:
        used, total = _memory(handle)
        return Gpu(
            self._identity.index,
            place,
            uuid=_text("GetUUID", handle),
            name=_text("GetName", handle),
            mem_used_bytes=used,
            mem_total_bytes=total,
            processes=_processes(handle),
        ).without_impossible_figures()


def _raise_if_lost(handle: object) -> None:
    """Some drivers answer UNKNOWN to everything about a lost GPU, where others say that it is."""
    try:
        nv.nvmlDeviceGetMemoryInfo(handle)
    except nv.NVMLError as error:
        if error.value == nv.NVML_ERROR_UNKNOWN:
            raise _Lost from None


def _memory(handle: object) -> tuple[int | None, int | None]:
    # Version 2 leaves out the driver's reserve, as nvidia-smi does.
    memory = _call("GetMemoryInfo", handle, nv.nvmlMemory_v2) or _call("GetMemoryInfo", handle)
    return (memory.used, memory.total) if memory and memory.total else (None, None)


def _health(handle: object) -> Health:
    events = _call("GetCurrentClocksEventReasons GetCurrentClocksThrottleReasons", handle) or 0
    rows = _call("GetRemappedRows", handle)
    uncorrected = nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return Health(
        thermal_slowdown=bool(events & _THERMAL_SLOWDOWN),
        hardware_slowdown=bool(events & _HARDWARE_SLOWDOWN),
        ecc_uncorrected=_call("GetTotalEccErrors", handle, uncorrected, nv.NVML_VOLATILE_ECC),
        remapped_rows=rows[0] + rows[1] if rows else None,
        remap_pending=bool(rows and rows[2]),
        remap_failed=bool(rows and rows[3]),
    )


def _with_loads(
    handle: object, processes: tuple[GpuProcess, ...] | None, now: float
) -> tuple[GpuProcess, ...] | None:
    """Adds each process's SM utilisation. An idle process has a sample of 0, or no sample."""
    if not processes:
        return processes  # the call costs 1 to 3 ms of CPU, more than all the others together
    since_us = int((now - PROCESS_SAMPLE_WINDOW_S) * 1e6)
    samples = _call("GetProcessUtilization", handle, since_us, if_not_found=[])
    if samples is None:
        return processes
    in_order = sorted(samples, key=lambda sample: sample.timeStamp)
    loads = {sample.pid: sample.smUtil for sample in in_order if sample.smUtil <= 100}
    return tuple(
        use._replace(sm_pct=loads.get(use.pid, 0)) if use.pid else use for use in processes
    )


def _processes(handle: object) -> tuple[GpuProcess, ...] | None:
    found: dict[int, GpuProcess] = {}
    garbled = []
    for kind, name in _PROCESS_LISTS.items():
        # Early 535 drivers write longer version 3 records than the binding reads.
        listed = _call(f"Get{name}RunningProcesses_v2 Get{name}RunningProcesses_v3", handle)
        if listed is None and kind == "C":
            return None
        for entry in listed or ():
            if not 0 < entry.pid <= MAX_PID:
                garbled.append(GpuProcess(None, kind))
            elif known := found.get(entry.pid):
                kinds = known.kind if kind in known.kind else f"{known.kind}+{kind}"
                found[entry.pid] = known._replace(kind=kinds)
            else:
                found[entry.pid] = GpuProcess(entry.pid, kind, entry.usedGpuMemory)
    return (*found.values(), *garbled)


def _facts(handle: object) -> tuple[tuple[str, str | None], ...]:
    def formatted(template: str, *values: object) -> str | None:
        return None if None in values else template.format(*values)

    def clock(kind: int) -> str | None:
        now, top = _call("GetClockInfo", handle, kind), _call("GetMaxClockInfo", handle, kind)
        return formatted("{} of {} MHz", now, top) or formatted("{} MHz", now)

    def rate(direction: int) -> str | None:
        kilobytes = _call("GetPcieThroughput", handle, direction)  # blocks for 20 ms
        return None if kilobytes is None else format_size(kilobytes * KIB)

    def first(name: str) -> Any:
        return (_call(name, handle) or [None])[0]

    link = _call("GetCurrPcieLinkGeneration", handle), _call("GetCurrPcieLinkWidth", handle)
    rates = rate(nv.NVML_PCIE_UTIL_RX_BYTES), rate(nv.NVML_PCIE_UTIL_TX_BYTES)
    return (
        ("SM clock", clock(nv.NVML_CLOCK_SM)),
        ("Memory clock", clock(nv.NVML_CLOCK_MEM)),
        ("P-state", formatted("P{}", _call("GetPerformanceState", handle))),
        ("Compute mode", _COMPUTE_MODES.get(_call("GetComputeMode", handle))),
        ("ECC", {0: "off", 1: "on"}.get(first("GetEccMode"))),
        ("PCIe link", formatted("gen {} ×{}", *link)),
        ("PCIe traffic", formatted("{}/s in, {}/s out", *rates)),
        ("Encoder", formatted("{}%", first("GetEncoderUtilization"))),
        ("Decoder", formatted("{}%", first("GetDecoderUtilization"))),
    )
