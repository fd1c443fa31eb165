"""Reads this node's GPUs, in threads that can be abandoned because NVML has no timeout."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import pynvml as nv

from gpuview.model.gpu import XIDS_KEPT_S, Gpu, NodeReading
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.model.xid import Xid
from gpuview.sources.context import SourceContext
from gpuview.sources.nvml.device import Device
from gpuview.sources.nvml.events import XidEvents
from gpuview.sources.nvml.library import CHECK_DRIVER, no_library
from gpuview.sources.nvml.links import with_links_compared

WAIT_S = 1
FIRST_WAIT_S = 3
# Without persistence mode, attaching is slow, above all for the first GPU.
ATTACH_WAIT_S = 8
FIRST_ATTACH_WAIT_S = 30
ATTACH_CHECK_S = 0.1
NEXT_THREAD_AFTER_S = 0.02


def open_reader(context: SourceContext) -> Reader[frozenset[str], NodeReading]:
    return Nvml(context.settings.idle_below_pct)


class _DeviceReader:
    """Runs the reads of one GPU, with at most one in flight."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._answer: Gpu | Exception | None = None
        self.busy = False

    @property
    def is_attaching(self) -> bool:
        return self.busy and not self.device.is_attached

    def begin(self) -> None:
        self._answer = None
        self.busy = True

    def read(self, now: float, details_of: Collection[str], with_new_xids: Collection[int]) -> None:
        gpu = self.device.identity
        try:
            self._answer = self.device.read(now, gpu.key in details_of, gpu.index in with_new_xids)
        except Exception as error:
            self._answer = error
        self.busy = False

    def result(self) -> Gpu:
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer or self.device.identity._replace(fault="hung")


class Nvml:
    def __init__(self, quiet_below_pct: float, lists_processes: bool = True) -> None:
        self._quiet_below_pct = quiet_below_pct
        self._lists_processes = lists_processes
        self._events: XidEvents | None = None
        self._xids: dict[int, tuple[Xid, ...]] = {}  # by the GPU's index
        self._readers: list[_DeviceReader] = []
        self._last = NodeReading(())

    def read(self, details_of: Collection[str] = ()) -> NodeReading:
        """Returns a reading of all GPUs, in which one that does not answer in time is 'hung'.

        `details_of` holds the keys of the GPUs whose costly readings are wanted.
        """
        is_first = not self._readers
        if is_first:
            self._start()
        now = time.time()
        read = partial(
            _DeviceReader.read, now=now, details_of=details_of, with_new_xids=self._note_xids(now)
        )
        threads = _read_all([each for each in self._readers if not each.busy], read)
        if is_first:
            self._await_attachment(threads)
        _join(threads, FIRST_WAIT_S if is_first else WAIT_S)
        gpus = with_links_compared([reader.result() for reader in self._readers])
        if self._xids:
            gpus = tuple(gpu._replace(xids=self._xids.get(gpu.index, ())) for gpu in gpus)
        reading = replace(self._last, gpus=gpus)
        self._last = reading.with_history(self._last, now, self._quiet_below_pct)
        if any(gpu.awaits_reset for gpu in reading.gpus):
            self.release()
        return self._last

    __call__ = read

    def release(self) -> None:
        """Shuts NVML down until the next read, because an attached client blocks a GPU's reset.

        It does nothing while a call hangs in the driver.
        """
        if self._readers and not any(reader.busy for reader in self._readers):
            while self._readers:
                self._readers.pop().device.close()
            if self._events:
                self._events.close()
            with contextlib.suppress(nv.NVMLError):
                nv.nvmlShutdown()

    def _note_xids(self, now: float) -> set[int]:
        """Records new Xids, drops old ones, and returns the indices of the GPUs with new ones.

        A code that repeats counts once.
        """
        is_stuck = any(reader.busy for reader in self._readers)
        new = dict.fromkeys(self._events.new() if self._events and not is_stuck else ())
        for index, code in new:
            others = (xid for xid in self._xids.get(index, ()) if xid.code != code)
            self._xids[index] = (*others, Xid(now, code))
        self._xids = {
            index: recent
            for index, xids in self._xids.items()
            if (recent := tuple(xid for xid in xids if now - xid.time < XIDS_KEPT_S))
        }
        return {index for index, _ in new}

    def _await_attachment(self, threads: list[threading.Thread]) -> None:
        """Waits for the GPUs to be attached, for as long as the driver keeps making progress."""
        left = len(self._readers)
        deadline = time.monotonic() + FIRST_ATTACH_WAIT_S
        while left and time.monotonic() < deadline:
            _join(threads, ATTACH_CHECK_S)
            if (attaching := sum(reader.is_attaching for reader in self._readers)) < left:
                left = attaching
                deadline = time.monotonic() + ATTACH_WAIT_S

    def _start(self) -> None:
        try:
            nv.nvmlInit()
            count = nv.nvmlDeviceGetCount()
        except nv.NVMLError as error:
            raise _explain(error) from None
        if not count:
            nv.nvmlShutdown()
            raise Absent("the NVIDIA driver shows no GPU", "Inside a job, ask for one.")
        self._last = NodeReading(self._last.gpus, _driver_version(), _cuda_version())
        self._events = events = XidEvents()
        devices = (Device(index, events, self._lists_processes) for index in range(count))
        self._readers = list(map(_DeviceReader, devices))


def _read_all(
    readers: list[_DeviceReader], read: Callable[[_DeviceReader], None]
) -> list[threading.Thread]:
    """Starts reading the GPUs, and returns the threads that do it.

    One thread reads them in turn. While it is held up, more threads take on the rest.
    """
    waiting = deque(readers)
    threads = list[threading.Thread]()
    for reader in readers:
        reader.begin()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                read(waiting.popleft())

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
    if error.value == nv.NVML_ERROR_LIBRARY_NOT_FOUND:
        return no_library()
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
