"""Makes single calls to NVML, so that a call that fails leaves only its own field unknown."""

from typing import Any

import pynvml as nv

from gpuview.model.gpu import Health

UNUSABLE = {
    nv.NVML_ERROR_RESET_REQUIRED: Health(needs_reset=True),
    nv.NVML_ERROR_INSUFFICIENT_POWER: Health(underpowered=True),
}
_FAILURES = (nv.NVML_ERROR_UNKNOWN, nv.NVML_ERROR_TIMEOUT, nv.NVML_ERROR_IRQ_ISSUE)


class Lost(Exception):
    """The GPU has fallen off the bus."""


class Unusable(Exception):
    """The GPU is there, but can do no work."""


def call(
    names: str,
    *arguments: object,
    if_not_found: object = None,
    if_error: object = None,
    prefix: str = "nvmlDevice",
) -> Any:
    """Tries the space-separated NVML functions in `names` in turn, and returns the first answer.

    If none answers, the result is `if_error` where the card failed, and None where it does not
    support the call.
    """
    answer = None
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
            if error.value in _FAILURES:
                answer = if_error
        except (AttributeError, UnicodeDecodeError, nv.NVMLLibraryMismatchError):
            pass  # an old binding, a garbled name, an old driver
    return answer


class Every:
    """A timer that says when a figure is due to be read again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = 0.9 * seconds  # polls come a little early as often as late
        self._last: float | None = None

    def is_due(self, now: float, at_once: bool = False) -> bool:
        """Returns whether the figure should be read now, and if so restarts the timer."""
        if at_once or self._last is None or not 0 <= now - self._last < self._seconds:
            self._last = now
            return True
        return False
