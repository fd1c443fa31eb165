"""Reads the costly figures that only a GPU's page shows."""

from typing import Any

import pynvml as nv

from gpuview.model.units import KIB, format_size
from gpuview.sources.nvml.calls import call

_COMPUTE_MODES = {0: "shared", 1: "exclusive thread", 2: "prohibited", 3: "exclusive process"}


def costly_facts(handle: object) -> tuple[tuple[str, str | None], ...]:
    def formatted(template: str, *values: object) -> str | None:
        return None if None in values else template.format(*values)

    def clock(kind: int) -> str | None:
        now = call("GetClockInfo", handle, kind)
        top = call("GetMaxClockInfo", handle, kind)
        return formatted("{} of {} MHz", now, top) or formatted("{} MHz", now)

    def rate(direction: int) -> str | None:
        kilobytes = call("GetPcieThroughput", handle, direction)  # blocks for 20 ms
        return None if kilobytes is None else format_size(kilobytes * KIB)

    def first(name: str) -> Any:
        return (call(name, handle) or [None])[0]

    link = call("GetCurrPcieLinkGeneration", handle), call("GetCurrPcieLinkWidth", handle)
    rates = rate(nv.NVML_PCIE_UTIL_RX_BYTES), rate(nv.NVML_PCIE_UTIL_TX_BYTES)
    return (
        ("SM clock", clock(nv.NVML_CLOCK_SM)),
        ("Memory clock", clock(nv.NVML_CLOCK_MEM)),
        ("P-state", formatted("P{}", call("GetPerformanceState", handle))),
        ("Compute mode", _COMPUTE_MODES.get(call("GetComputeMode", handle))),
        ("ECC", {0: "off", 1: "on"}.get(first("GetEccMode"))),
        ("PCIe link", formatted("gen {} ×{}", *link)),
        ("PCIe traffic", formatted("{}/s in, {}/s out", *rates)),
        ("Encoder", formatted("{}%", first("GetEncoderUtilization"))),
        ("Decoder", formatted("{}%", first("GetDecoderUtilization"))),
    )
