"""Reads one GPU through NVML. Figures that change slowly are read less often."""

import contextlib
from collections import defaultdict
from typing import Any

import pynvml as nv

from gpuview.model.gpu import UNDER_LOAD_PCT, Gpu, Health
from gpuview.model.text import clean
from gpuview.sources.nvml.activity import Activity
from gpuview.sources.nvml.calls import UNUSABLE, Every, Lost, Unusable, call
from gpuview.sources.nvml.events import XidEvents
from gpuview.sources.nvml.facts import costly_facts
from gpuview.sources.nvml.links import Links
from gpuview.sources.nvml.processes import Processes, ProcessLists

# Utilisation and memory are read at every poll.
POWER_EVERY_S = 2
HEAT_EVERY_S = 5
HEALTH_EVERY_S = 30

_NO_INSTANCE = False
_ERROR = object()
_THERMAL_SLOWDOWN = 0x20 | 0x40
_HARDWARE_SLOWDOWN = 0x08 | 0x80


def _text(name: str, handle: object) -> str | None:
    text = call(name, handle)
    return clean(text) if text else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


class Device:
    """The reader of one card.

    It keeps the card's handle, and the last value of each figure that is not yet due again.
    """

    def __init__(self, index: int, events: XidEvents, lists_processes: bool) -> None:
        self.identity = self._cached = Gpu(index)
        self._events = events
        self._lists_processes = lists_processes
        self._handle: object = None
        self._power = Every(POWER_EVERY_S)
        self._heat = Every(HEAT_EVERY_S)
        self._health = Every(HEALTH_EVERY_S)
        self._processes: dict[int | None, ProcessLists] = defaultdict(ProcessLists)  # by slice
        self._links: Links | None = None
        self._activity: Activity | None = None
        self._is_partitioned = False
        self._was_read = False
        self._failing: set[str] = set()

    @property
    def is_attached(self) -> bool:
        return self._handle is not None

    def read(self, now: float, with_facts: bool, at_once: bool) -> Gpu:
        """Returns the card's current readings.

        With `at_once`, its health, temperature and power are read even if they are not due.
        """
        try:
            if self._handle is None:
                self._attach()
            return self._read(now, with_facts, at_once or with_facts)
        except Lost:
            return self.identity._replace(fault="lost")
        except Unusable as unusable:
            return self._unusable(now, *unusable.args)
        except nv.NVMLError as error:
            if error.value in UNUSABLE:
                return self._unusable(now, UNUSABLE[error.value])
            forbidden = error.value == nv.NVML_ERROR_NO_PERMISSION
            return self.identity._replace(fault="forbidden" if forbidden else "lost")

    def close(self) -> None:
        if self._activity:
            self._activity.close()

    def _unusable(self, now: float, health: Health) -> Gpu:
        """Returns the reading of a card that can do no work.

        Its processes are still listed, because they must end before it can be reset.
        """
        gpu = self.identity._replace(health=health)
        if self._handle and self._lists_processes:
            with contextlib.suppress(Lost, Unusable):
                return gpu._replace(processes=ProcessLists().read(self._handle, now, None, False))
        return gpu

    def _attach(self) -> None:
        handle = nv.nvmlDeviceGetHandleByIndex(self.identity.index)
        try:
            bus_id = clean(call("GetPciInfo", handle).busId)
        except AttributeError:
            bus_id = None
        self.identity = self._cached = Gpu(
            self.identity.index,
            uuid=_text("GetUUID", handle),
            name=_text("GetName", handle),
            minor=call("GetMinorNumber", handle),
            bus_id=bus_id,
        )
        self._events.listen_to(handle, self.identity.index)
        self._handle = handle

    def _read(self, now: float, with_facts: bool, at_once: bool) -> Gpu:
        handle = self._handle
        rates = self._measure("utilisation", "GetUtilizationRates")
        used, total = _memory(handle)
        if rates is None and total is None:
            _raise_if_lost(handle)
        if self._health.is_due(now, at_once):
            self._read_health(now, is_under_load=bool(rates and rates.gpu >= UNDER_LOAD_PCT))
        if self._heat.is_due(now, at_once):
            self._read_heat()
        if self._power.is_due(now, at_once):
            self._cache(power_w=_watts(self._measure("power", "GetPowerUsage")))
        instances = self._instances() if self._is_partitioned else []
        slices = tuple(self._slice(at, each, now) for at, each in enumerate(instances) if each)
        gpu = self._cached._replace(
            util_pct=rates.gpu if rates and not slices else None,
            mem_active_pct=rates.memory if rates and not slices else None,
            mem_used_bytes=used,
            mem_total_bytes=total,
            processes=() if slices else self._processes_on(handle, None, now, used),
            slices=slices,
            facts=costly_facts(handle) if with_facts else (),
            **self._read_activity(now, with_facts),
        )
        if instances and all(each is _NO_INSTANCE for each in instances):
            gpu = gpu._replace(health=gpu.health._replace(mig_is_empty=True))
        if self._failing:
            failing = ", ".join(sorted(self._failing))
            gpu = gpu._replace(health=gpu.health._replace(failed_readings=failing))
        self._was_read = True
        return gpu.without_impossible_figures()

    def _measure(self, what: str, names: str, *arguments: object) -> Any:
        """Returns a reading or None, and notes whether the driver answered with an error."""
        answer = call(names, self._handle, *arguments, if_error=_ERROR)
        if answer is _ERROR:
            self._failing.add(what)
            return None
        self._failing.discard(what)
        return answer

    def _cache(self, **figures: Any) -> None:
        self._cached = self._cached._replace(**figures)

    def _read_health(self, now: float, is_under_load: bool) -> None:
        handle = self._handle
        mig_mode, pending_mode = call("GetMigMode", handle) or (None, None)
        self._is_partitioned = mig_mode == nv.NVML_DEVICE_MIG_ENABLE
        rows = call("GetRemappedRows", handle)
        uncorrected = nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        health = self._cached.health._replace(
            ecc_uncorrected=call("GetTotalEccErrors", handle, uncorrected, nv.NVML_VOLATILE_ECC),
            remapped_rows=rows[0] + rows[1] if rows else None,
            remap_pending=bool(rows and rows[2]),
            remap_failed=bool(rows and rows[3]),
            mig_pending=mig_mode != pending_mode,
        )
        self._links = self._links or Links(handle)
        self._cache(
            health=self._links.added_to(health, now, with_errors=self._was_read),
            power_limit_w=_watts(call("GetEnforcedPowerLimit GetPowerManagementLimit", handle)),
            sm_clock_mhz=call("GetClockInfo", handle, nv.NVML_CLOCK_SM) if is_under_load else None,
            pcie_gen=call("GetCurrPcieLinkGeneration", handle) if is_under_load else None,
            pcie_width=call("GetCurrPcieLinkWidth", handle) if is_under_load else None,
        )
        if is_under_load and not self._cached.pcie_best_gen:
            self._cache(
                pcie_best_gen=call("GetMaxPcieLinkGeneration", handle),
                pcie_best_width=call("GetMaxPcieLinkWidth", handle),
            )

    def _read_heat(self) -> None:
        handle = self._handle
        events = call("GetCurrentClocksEventReasons GetCurrentClocksThrottleReasons", handle) or 0
        self._cache(
            temp_c=self._measure(
                "temperature", "GetTemperatureV GetTemperature", nv.NVML_TEMPERATURE_GPU
            ),
            fan_pct=self._measure("fan", "GetFanSpeed"),
            health=self._cached.health._replace(
                thermal_slowdown=bool(events & _THERMAL_SLOWDOWN),
                hardware_slowdown=bool(events & _HARDWARE_SLOWDOWN),
            ),
        )

    def _read_activity(self, now: float, at_once: bool) -> dict[str, Any]:
        """Returns the card's GPM activity figures, or none at the first reading or in MIG mode.

        A single sample is of no use to a report that reads only once.
        """
        if not self._was_read or self._is_partitioned:
            return {}
        self._activity = self._activity or Activity(self._handle)
        return self._activity.read(now, at_once)

    def _processes_on(
        self, handle: object, place: int | None, now: float, used_bytes: int | None
    ) -> Processes:
        if not self._lists_processes:
            return None
        return self._processes[place].read(handle, now, used_bytes, with_loads=place is None)

    def _instances(self) -> list[object]:
        """Returns each MIG slot's handle, _NO_INSTANCE if it is empty, or None if unknown."""
        places = range(call("GetMaxMigDeviceCount", self._handle) or 0)
        return [
            call("GetMigDeviceHandleByIndex", self._handle, at, if_not_found=_NO_INSTANCE)
            for at in places
        ]

    def _slice(self, place: int, handle: object, now: float) -> Gpu:
        used, total = _memory(handle)
        return Gpu(
            self.identity.index,
            place,
            uuid=_text("GetUUID", handle),
            name=_text("GetName", handle),
            mem_used_bytes=used,
            mem_total_bytes=total,
            processes=self._processes_on(handle, place, now, used),
        ).without_impossible_figures()


def _raise_if_lost(handle: object) -> None:
    """Raises Lost if the driver answers a memory query with NVML_ERROR_UNKNOWN.

    Some drivers give that answer to every call about a lost GPU, where others say that it is lost.
    """
    try:
        nv.nvmlDeviceGetMemoryInfo(handle)
    except nv.NVMLError as error:
        if error.value == nv.NVML_ERROR_UNKNOWN:
            raise Lost from None


def _memory(handle: object) -> tuple[int | None, int | None]:
    # Version 2 leaves out the driver's reserve, as nvidia-smi does.
    memory = call("GetMemoryInfo", handle, nv.nvmlMemory_v2) or call("GetMemoryInfo", handle)
    return (memory.used, memory.total) if memory and memory.total else (None, None)
