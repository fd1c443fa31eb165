"""Listens for Xid errors. The driver keeps no history, and tells only clients that listen."""

import contextlib
import ctypes
from collections.abc import Iterator

import pynvml as nv

MOST_AT_ONCE = 64


def _address(handle: object) -> int | None:
    """Returns the address in a handle, because two handles to one GPU compare unequal."""
    return ctypes.cast(handle, ctypes.c_void_p).value  # type: ignore[arg-type]


class XidEvents:
    def __init__(self) -> None:
        self._set: object = None
        self._indices: dict[int | None, int] = {}
        with contextlib.suppress(nv.NVMLError):
            self._set = nv.nvmlEventSetCreate()

    def listen_to(self, handle: object, index: int) -> None:
        if self._set is not None:
            with contextlib.suppress(nv.NVMLError):
                nv.nvmlDeviceRegisterEvents(handle, nv.nvmlEventTypeXidCriticalError, self._set)
                self._indices[_address(handle)] = index

    def new(self) -> Iterator[tuple[int, int]]:
        """Yields the GPU's index and the Xid of each event since the last call."""
        with contextlib.suppress(nv.NVMLError):  # a timeout, once there are no more
            for _ in range(MOST_AT_ONCE if self._indices else 0):
                event = nv.nvmlEventSetWait_v2(self._set, 0)
                if (index := self._indices.get(_address(event.device))) is not None:
                    yield index, event.eventData

    def close(self) -> None:
        if self._set is not None:
            with contextlib.suppress(nv.NVMLError):
                nv.nvmlEventSetFree(self._set)
