"""Finds NVIDIA's library before its binding is imported, which takes 20 ms of every start."""

import ctypes

from gpuview.model.gpu import NodeReading
from gpuview.model.snapshot import Absent
from gpuview.model.source import Reader
from gpuview.sources.context import SourceContext

LIBRARY = "libnvidia-ml.so.1"
CHECK_DRIVER = "On a node with NVIDIA GPUs, check that nvidia-smi works."


def library_is_missing() -> Absent:
    return Absent(f"no NVIDIA library ({LIBRARY})", CHECK_DRIVER)


def open_reader(context: SourceContext) -> Reader[frozenset[str], NodeReading]:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        raise library_is_missing() from None
    from gpuview.sources.nvml import Nvml

    return Nvml(context.settings.idle_below_pct)
