"""One call to NVML. If it fails, only its own field is unknown."""

from typing import Any

import pynvml as nv

from gpuview.model.gpu import Health

UNUSABLE = {
    nv.NVML_ERROR_RESET_REQUIRED: Health(needs_reset=True),
    nv.NVML_ERROR_INSUFFICIENT_POWER: Health(underpowered=True),
}


class Lost(Exception):
    """The GPU has fallen off the bus."""


class Unusable(Exception):
    """The GPU is there, but can do no work."""


def call(
    names: str, *arguments: object, if_not_found: object = None, prefix: str = "nvmlDevice"
) -> Any:
    """The answer of the first function, of these names, that gives one."""
    for name in names.split():
        try:
            return getattr(nv, prefix + name)(*arguments)
        except nv.NVMLError as error:
            if error.value == nv.NVML_ERROR_GPU_IS_LOST:
                raise Lost from None
            if error.value in UNUSABLE:
                raise Unusable(UNUSABLE[error.value]) from None
            if error.value == nv.NVML_ERROR_NOT_FOUND:
                return if_not_found
        except (AttributeError, UnicodeDecodeError, nv.NVMLLibraryMismatchError):
            pass  # an old binding, a garbled name, an old driver
    return None


class Every:
    """Says when a figure is to be read again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = 0.9 * seconds  # polls come a little early as often as late
        self._last: float | None = None

    def is_due(self, now: float, at_once: bool = False) -> bool:
        """If so, its time starts again."""
        if at_once or self._last is None or not 0 <= now - self._last < self._seconds:
            self._last = now
            return True
        return False
