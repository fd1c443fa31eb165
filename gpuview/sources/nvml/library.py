"""Checks whether NVIDIA's library is installed, without importing its Python binding."""

import ctypes

from gpuview.model.snapshot import Absent

LIBRARY = "libnvidia-ml.so.1"
CHECK_DRIVER = "On a node with NVIDIA GPUs, check that nvidia-smi works."


def no_library() -> Absent:
    return Absent(f"no NVIDIA library ({LIBRARY})", CHECK_DRIVER)


def require_library() -> None:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        raise no_library() from None
