"""This node's GPUs. Each is read in a thread of its own, because an NVML call has no timeout."""

import threading
import time
from dataclasses import replace

import pynvml as nv

from gpuview.model.gpu import Gpu, NodeReading
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.sources.nvml_device import Device

FIRST_WAIT_S = 3  # without persistence mode, attaching a GPU can take 1.5 s
WAIT_S = 1


class _Reader:
    """Keeps at most one read of its GPU in flight."""

    def __init__(self, index: int) -> None:
        self._device = Device(index)
        self._thread: threading.Thread | None = None
        self._answer: Gpu | Exception | None = None

    def start(self, now: float, details_of: str | None) -> bool:
        """False when the last read has not come back."""
        if self._thread and self._thread.is_alive():
            return False
        self._answer = None
        with_facts = details_of == self._device.identity.key
        self._thread = threading.Thread(target=self._read, args=(now, with_facts), daemon=True)
        self._thread.start()
        return True

    def _read(self, now: float, with_facts: bool) -> None:
        try:
            self._answer = self._device.read(now, with_facts)
        except Exception as error:
            self._answer = error

    def wait(self, deadline: float) -> None:
        if self._thread:
            self._thread.join(max(0, deadline - time.monotonic()))

    def result(self) -> Gpu:
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer or self._device.identity._replace(fault="hung")


class Nvml:
    def __init__(self, quiet_below_pct: float) -> None:
        self._quiet_below_pct = quiet_below_pct
        self._readers: list[_Reader] = []
        self._last = NodeReading(())

    def read(self, details_of: str | None = None) -> NodeReading:
        """`details_of` is the key of the GPU whose costly readings are wanted."""
        wait_s = WAIT_S if self._readers else FIRST_WAIT_S
        if not self._readers:
            self._start()
        now, deadline = time.time(), time.monotonic() + wait_s
        for reader in [reader for reader in self._readers if reader.start(now, details_of)]:
            reader.wait(deadline)
        reading = replace(self._last, gpus=tuple(reader.result() for reader in self._readers))
        self._last = reading.after(self._last, now, self._quiet_below_pct)
        return self._last

    def _start(self) -> None:
        try:
            nv.nvmlInit()
            count = nv.nvmlDeviceGetCount()
        except nv.NVMLError as error:
            raise _explain(error) from None
        if not count:
            raise Absent("the NVIDIA driver shows no GPU", "Inside a job, ask for one.")
        self._last = NodeReading((), _driver_version(), _cuda_version())
        self._readers = [_Reader(index) for index in range(count)]


def _explain(error: nv.NVMLError) -> SourceError:
    elsewhere = "On a node with NVIDIA GPUs, check that nvidia-smi works."
    if error.value == nv.NVML_ERROR_LIBRARY_NOT_FOUND:
        return Absent("no NVIDIA library (libnvidia-ml.so.1)", elsewhere)
    if error.value == nv.NVML_ERROR_DRIVER_NOT_LOADED:
        return Absent("the NVIDIA driver is not loaded", elsewhere)
    if error.value == nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return SourceError(
            "driver and library version mismatch",
            "The driver was upgraded while running: reboot the node, or reload its NVIDIA modules.",
        )
    return SourceError(clean(f"NVML did not start: {error}"), elsewhere)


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
