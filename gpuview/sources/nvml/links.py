"""Reads a GPU's NVLinks and the driver's recovery action, which NVML gives as field values."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from gpuview.model.gpu import Gpu, Health
from gpuview.model.units import MINUTE, known_total
from gpuview.sources.nvml.calls import call

ERRORS_WINDOW_S = 10 * MINUTE
MOST_LINKS = 64

_RECOVERY_ACTION = 230
_LINK_COUNT = 91
_LINK_STATE = 165
_LINK_ERRORS = (161, 162, 163, 215)  # replay, recovery and CRC; Blackwell has only the last
_UNSIGNED_INT, _SIGNED_INT = 1, 5
# The models whose links are wired on their board, and need no bridge.
_ON_A_BOARD = re.compile(r"SXM|HBM3|\b(H20|H200|H800|G?B[23]00)\b(?!.*(NVL|PCIe))")


def _field_values(handle: object, fields: Sequence[tuple[int, int]]) -> list[int | None]:
    """Returns the value, or None, of each field, given as a pair of field id and link number."""
    answers = call("GetFieldValues", handle, fields) if fields else None
    if answers is None:
        return [None] * len(fields)
    return [None if each.nvmlReturn else _number(each) for each in answers]


def _number(answer: Any) -> int:
    is_short = answer.valueType in (_UNSIGNED_INT, _SIGNED_INT)
    return int(answer.value.uiVal if is_short else answer.value.ullVal)


class Links:
    def __init__(self, handle: object) -> None:
        (count,) = _field_values(handle, [(_LINK_COUNT, 0)])
        self._handle = handle
        self._links = range(min(count or 0, MOST_LINKS))
        self._most_up = 0
        self._errors: deque[tuple[float, float]] = deque()

    def added_to(self, health: Health, now: float, with_errors: bool) -> Health:
        states = [(_LINK_STATE, link) for link in self._links]
        errors = [(field, link) for field in _LINK_ERRORS for link in self._links if with_errors]
        action, *values = _field_values(self._handle, [(_RECOVERY_ACTION, 0), *states, *errors])
        health = health._replace(recovery_action=action)
        if states and None not in values[: len(states)]:
            up = sum(map(bool, values[: len(states)]))  # a sleeping link counts as up
            self._most_up = max(self._most_up, up)
            health = health._replace(nvlinks_up=up, nvlinks_down=self._most_up - up)
        return health._replace(
            nvlink_new_errors=self._growth(known_total(values[len(states) :]), now)
        )

    def _growth(self, count: float | None, now: float) -> int | None:
        """Records the error count, and returns how much it has grown within ERRORS_WINDOW_S.

        The counters run from the driver's start, so only their growth means anything.
        """
        if count is None:
            return None
        self._errors.append((now, count))
        while now - self._errors[0][0] > ERRORS_WINDOW_S:
            self._errors.popleft()
        return max(0, int(count - self._errors[0][1])) if len(self._errors) > 1 else None


def with_links_compared(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """Returns the GPUs with NVLinks counted as down where a card of the same model has more up.

    Cards are compared because some models leave links unused. A card with no bridge, or in MIG
    mode, normally has no link up.
    """

    def compared(gpu: Gpu) -> Gpu:
        up = gpu.health.nvlinks_up
        is_partitioned = gpu.slices or gpu.health.mig_is_empty
        is_wired = _ON_A_BOARD.search(gpu.name or "") and not is_partitioned
        if up is None or not (up or is_wired):
            return gpu
        most = max(each.health.nvlinks_up or 0 for each in gpus if each.name == gpu.name)
        if most - up <= (gpu.health.nvlinks_down or 0):
            return gpu
        return gpu._replace(health=gpu.health._replace(nvlinks_down=most - up))

    return tuple(map(compared, gpus))
