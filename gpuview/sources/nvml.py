"""This node's GPUs. NVML has no timeout, so they are read in threads that can be abandoned."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace

import pynvml as nv

from gpuview.model.gpu import Gpu, NodeReading
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.sources.nvml_device import Device
from gpuview.sources.nvml_library import CHECK_DRIVER, require_library

WAIT_S, FIRST_WAIT_S = 1, 3
# Without persistence mode, attaching is slow: above all for the first GPU.
ATTACH_WAIT_S, FIRST_ATTACH_WAIT_S = 8, 30
ATTACH_CHECK_S = 0.1
NEXT_THREAD_AFTER_S = 0.02


class _DeviceReader:
    """Keeps at most one read of its GPU in flight."""

    def __init__(self, index: int) -> None:
        self._device = Device(index)
        self._answer: Gpu | Exception | None = None
        self.busy = False

    @property
    def is_attaching(self) -> bool:
        return self.busy and not self._device.is_attached

    def begin(self) -> None:
        self._answer, self.busy = None, True

    def read(self, now: float, details_of: Collection[str]) -> None:
        try:
            self._answer = self._device.read(now, self._device.identity.key in details_of)
        except Exception as error:
            self._answer = error
        self.busy = False

    def result(self) -> Gpu:
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer or self._device.identity._replace(fault="hung")


class Nvml:
    def __init__(self, quiet_below_pct: float) -> None:
        self._quiet_below_pct = quiet_below_pct
        self._readers: list[_DeviceReader] = []
        self._last = NodeReading(())

    def read(self, details_of: Collection[str] = ()) -> NodeReading:
        """`details_of` holds the keys of the GPUs whose costly readings are wanted."""
        is_first = not self._readers
        if is_first:
            self._start()
        now = time.time()
        threads = _read_all([each for each in self._readers if not each.busy], now, details_of)
        if is_first:
            self._await_attachment(threads)
        _join(threads, FIRST_WAIT_S if is_first else WAIT_S)
        reading = replace(self._last, gpus=tuple(reader.result() for reader in self._readers))
        self._last = reading.with_history(self._last, now, self._quiet_below_pct)
        if any(gpu.health.awaits_reset for gpu in reading.gpus):
            self.release()
        return self._last

    __call__ = read

    def release(self) -> None:
        """An attached client blocks a GPU's reset. The driver is kept while a call hangs in it."""
        if self._readers and not any(reader.busy for reader in self._readers):
            self._readers = []
            with contextlib.suppress(nv.NVMLError):
                nv.nvmlShutdown()

    def _await_attachment(self, threads: list[threading.Thread]) -> None:
        """For as long as one GPU after another gets attached."""
        left, deadline = len(self._readers), time.monotonic() + FIRST_ATTACH_WAIT_S
        while left and time.monotonic() < deadline:
            _join(threads, ATTACH_CHECK_S)
            if (attaching := sum(reader.is_attaching for reader in self._readers)) < left:
                left, deadline = attaching, time.monotonic() + ATTACH_WAIT_S

    def _start(self) -> None:
        require_library()
        try:
            nv.nvmlInit()
            count = nv.nvmlDeviceGetCount()
        except nv.NVMLError as error:
            raise _explain(error) from None
        if not count:
            nv.nvmlShutdown()
            raise Absent("the NVIDIA driver shows no GPU", "Inside a job, ask for one.")
        self._last = NodeReading(self._last.gpus, _driver_version(), _cuda_version())
        self._readers = [_DeviceReader(index) for index in range(count)]


def _read_all(
    readers: list[_DeviceReader], now: float, details_of: Collection[str]
) -> list[threading.Thread]:
    """One thread reads them in turn. While it is held up, more threads take on the rest."""
    waiting, threads = deque(readers), list[threading.Thread]()
    for reader in readers:
        reader.begin()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                waiting.popleft().read(now, details_of)

    while waiting:
        threads.append(threading.Thread(target=work, daemon=True))
        threads[-1].start()
        threads[-1].join(NEXT_THREAD_AFTER_S)
    return threads


def _join(threads: list[threading.Thread], wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def _explain(error: nv.NVMLError) -> SourceError:
    if error.value == nv.NVML_ERROR_DRIVER_NOT_LOADED:
        return Absent("the NVIDIA driver is not loaded", CHECK_DRIVER)
    if error.value == nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return SourceError(
            "driver and library version mismatch",
            "The driver was upgraded while running: reboot the node, or reload its NVIDIA modules.",
        )
    return SourceError(clean(f"NVML did not start: {error}"), CHECK_DRIVER)


def _driver_version() -> str | None:
    try:
        return clean(nv.nvmlSystemGetDriverVersion())
    except (nv.NVMLError, UnicodeDecodeError):
        return None


def _cuda_version() -> str | None:
    try:
        version = nv.nvmlSystemGetCudaDriverVersion()
    except nv.NVMLError:
        return None
    return f"{version // 1000}.{version % 1000 // 10}"
