"""Reads a GPU's SM, tensor, DRAM and NVLink activity from GPM, on Hopper and newer cards."""

import contextlib
import threading
from functools import partial
from typing import Any

import pynvml as nv

from gpuview.model.units import MIB, total
from gpuview.sources.nvml.calls import Every, Lost, Unusable, call

EVERY_S = 5
SHORTEST_WINDOW_S = 0.11  # the driver wants over 100 ms between two samples
LOCK_WAIT_S = 0.2

_PERCENTAGES = {"sm_active_pct": 2, "tensor_active_pct": 5, "dram_active_pct": 10}
_NVLINK_IN, _NVLINK_OUT = 60, 61  # in MiB/s
_METRICS = (*_PERCENTAGES.values(), _NVLINK_IN, _NVLINK_OUT)
_UNKNOWN: dict[str, Any] = dict.fromkeys((*_PERCENTAGES, "nvlink_bytes_per_s"))

_gpm = partial(call, prefix="nvmlGpm")
_sampling = threading.Lock()  # sampling several GPUs at once has crashed the library


class Activity:
    """Samples one GPU's GPM counters. Each figure is the mean between two samples."""

    def __init__(self, handle: object) -> None:
        support = _gpm("QueryDeviceSupport", handle)
        is_offered = support and support.isSupportedDevice
        self._handle = handle
        self._every = Every(EVERY_S)
        self._samples = [_gpm("SampleAlloc"), _gpm("SampleAlloc")] if is_offered else []
        self._sampled_at: float | None = None
        self._has_tried_to_compute = False
        self._figures = _UNKNOWN

    def read(self, now: float, at_once: bool) -> dict[str, Any]:
        """Returns the latest activity figures, keyed by the names of Gpu's fields."""
        if not self._samples or None in self._samples:
            return _UNKNOWN
        is_too_soon = (
            self._sampled_at is not None and 0 <= now - self._sampled_at < SHORTEST_WINDOW_S
        )
        if not is_too_soon and self._every.is_due(now, at_once or not self._has_tried_to_compute):
            self._figures = _UNKNOWN
            if _sampling.acquire(timeout=LOCK_WAIT_S):
                try:
                    self._sample(now)
                finally:
                    _sampling.release()
        return self._figures

    def _sample(self, now: float) -> None:
        self._samples.reverse()
        earlier, later = self._samples
        has_earlier = self._sampled_at is not None
        self._sampled_at = None
        if _gpm("SampleGet", self._handle, later) is None:  # permission can be lost midway
            self._has_tried_to_compute = True
            return
        self._sampled_at = now
        if has_earlier:
            self._figures = _figures_between(earlier, later)
            self._has_tried_to_compute = True

    def close(self) -> None:
        while self._samples:
            with contextlib.suppress(Lost, Unusable):
                _gpm("SampleFree", self._samples.pop())


def _figures_between(earlier: object, later: object) -> dict[str, Any]:
    asked = nv.c_nvmlGpmMetricsGet_t()
    asked.version = nv.NVML_GPM_METRICS_GET_VERSION
    asked.numMetrics = len(_METRICS)
    asked.sample1, asked.sample2 = earlier, later
    for at, metric in enumerate(_METRICS):
        asked.metrics[at].metricId = metric
    if _gpm("MetricsGet", asked) is None:
        return _UNKNOWN
    answered = asked.metrics[: len(_METRICS)]
    values = {each.metricId: each.value for each in answered if each.nvmlReturn == nv.NVML_SUCCESS}
    mib_per_s = total((values.get(_NVLINK_IN), values.get(_NVLINK_OUT)))
    figures = {name: values.get(metric) for name, metric in _PERCENTAGES.items()}
    return figures | {"nvlink_bytes_per_s": mib_per_s and mib_per_s * MIB}
