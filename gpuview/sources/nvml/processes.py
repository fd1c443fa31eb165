"""Lists the processes on a GPU. On a real driver these calls cost more than all others together."""

from gpuview.model.gpu import GpuProcess
from gpuview.model.units import MIB
from gpuview.sources.nvml.calls import Every, call

MAX_PID = 2**22
COMPUTE_EVERY_S = 2
OTHERS_EVERY_S = 10
SAMPLE_WINDOW_S = 2
SMALLEST_PROCESS_BYTES = 16 * MIB

_LISTS = {"C": "Compute", "G": "Graphics", "M": "MPSCompute"}

Processes = tuple[GpuProcess, ...] | None


class ProcessLists:
    """The cached process lists of a card or a MIG slice.

    When its memory use changes, all the lists are read again at once.
    """

    def __init__(self) -> None:
        self._compute = Every(COMPUTE_EVERY_S)
        self._others = Every(OTHERS_EVERY_S)
        self._by_kind: dict[str, Processes] = {}
        self._used_bytes = 0
        self._found: Processes = None

    def read(
        self, handle: object, now: float, used_bytes: int | None, with_loads: bool
    ) -> Processes:
        has_changed = abs((used_bytes or 0) - self._used_bytes) >= SMALLEST_PROCESS_BYTES
        if not self._compute.is_due(now, at_once=has_changed):
            return self._found
        kinds = _LISTS if self._others.is_due(now, at_once=has_changed) else "C"
        self._by_kind |= {kind: _listed(handle, kind) for kind in kinds}
        self._used_bytes = used_bytes or 0
        self._found = _merged(self._by_kind)
        if with_loads and self._found:
            self._found = _with_loads(handle, self._found, now)
        return self._found


def _listed(handle: object, kind: str) -> Processes:
    # Early 535 drivers write longer version 3 records than the binding reads.
    name = f"Get{_LISTS[kind]}RunningProcesses"
    if (entries := call(f"{name}_v2 {name}_v3", handle)) is None:
        return None
    return tuple(
        GpuProcess(each.pid, kind, each.usedGpuMemory)
        if 0 < each.pid <= MAX_PID
        else GpuProcess(None, kind)
        for each in entries
    )


def _merged(by_kind: dict[str, Processes]) -> Processes:
    if by_kind["C"] is None:
        return None
    found: dict[int, GpuProcess] = {}
    garbled = []
    for use in (use for listed in by_kind.values() for use in listed or ()):
        if use.pid is None:
            garbled.append(use)
        elif use.kind not in (known := found.setdefault(use.pid, use)).kind:
            found[use.pid] = known._replace(kind=f"{known.kind}+{use.kind}")
    return (*found.values(), *garbled)


def _with_loads(handle: object, processes: tuple[GpuProcess, ...], now: float) -> Processes:
    """Adds each process's SM utilisation. An idle process has a sample of 0, or no sample."""
    since_us = int((now - SAMPLE_WINDOW_S) * 1e6)
    samples = call("GetProcessUtilization", handle, since_us, if_not_found=[])
    if samples is None:
        return processes
    in_order = sorted(samples, key=lambda sample: sample.timeStamp)
    loads = {sample.pid: sample.smUtil for sample in in_order if sample.smUtil <= 100}
    return tuple(
        use._replace(sm_pct=loads.get(use.pid, 0)) if use.pid else use for use in processes
    )
