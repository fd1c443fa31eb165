"""Encodes and decodes the lines of a recording, as docs/recording.md describes them.

Every sample carries the totals so far. So the last line sums up a run, and any two lines give the
mean between them.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuview.model.gpu import Gpu
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB

MARK = "gpuview_recording"
VERSION = 2
INTERVAL_S = 10  # between samples
LARGEST = 2**40


class GpuLine(NamedTuple):
    """One GPU's figures in a sample. The fields are in the same order as in the file."""

    place: int  # in the header's list
    measured_s: float = 0
    busy_pct_s: float = 0  # utilisation times seconds
    quiet_since_s: float | None = None
    mem_peak_mib: float | None = None
    util_pct: float | None = None
    mem_mib: float | None = None
    power_w: float | None = None
    temp_c: float | None = None
    mem_active_pct: float | None = None
    sm_active_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    nvlink_mib_per_s: float | None = None
    recovery_action: int | None = None
    nvlinks_up: int | None = None
    nvlinks_down: int | None = None
    nvlink_new_errors: int | None = None
    pcie_gen: int | None = None
    pcie_width: int | None = None
    pcie_best_gen: int | None = None
    pcie_best_width: int | None = None
    thermal_slowdown: int | None = None  # 1 while it lasts
    hardware_slowdown: int | None = None


# These figures are stored as they are read, under the same names.
GPU_FIGURES = tuple(name for name in GpuLine._fields if name in Gpu._fields)


class SampleLine(NamedTuple):
    time_s: float  # since the recording started, like every time in a recording
    cpu_s: float
    mem_mib: float
    mem_peak_mib: float
    gpus: Sequence[GpuLine]
    cgroup_peak_mib: float | None = None  # with the page cache; version 1 lacks it


class XidLine(NamedTuple):
    time_s: float
    place: int
    xid: int


class LogLine(NamedTuple):
    time_s: float
    log: str  # the path of a log that one of the job's processes has open


class PidLine(NamedTuple):
    time_s: float
    pid: int  # of one of the job's processes; TensorBoard names its files so


Line = SampleLine | XidLine | LogLine | PidLine


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def encode_header(gpus: Sequence[Gpu]) -> bytes:
    listed = [
        {
            "index": gpu.index,
            "slice_index": gpu.slice_index,
            "uuid": gpu.uuid,
            "name": gpu.name,
            "mem_total_mib": gpu.mem_total_bytes and gpu.mem_total_bytes // MIB,
            "power_limit_w": gpu.power_limit_w,
        }
        for gpu in gpus
    ]
    return _dumps({MARK: VERSION, "gpus": listed})


def _rounded(values: Sequence[Any]) -> list[int | None]:
    """Rounds the figures to integers, and drops the unknown ones at the end."""
    rounded = [None if value is None else round(value) for value in values]
    while rounded[-1] is None:
        rounded.pop()
    return rounded


def encode(line: Line) -> bytes:
    if not isinstance(line, SampleLine):
        return _dumps(line._replace(time_s=round(line.time_s))._asdict())
    host = line.time_s, line.cpu_s, line.mem_mib, line.mem_peak_mib, line.cgroup_peak_mib
    return _dumps([*_rounded(host), *map(_rounded, line.gpus)])


def _number(value: object) -> Any:
    if not isinstance(value, int | float) or not 0 <= value < LARGEST:
        raise ValueError("not a figure")
    return value


def _optional(value: object) -> Any:
    return None if value is None else _number(value)


def decode_header(text: bytes) -> list[Gpu]:
    """Parses a recording's first line into its GPUs.

    It raises ValueError for a damaged header, and SourceError for a format that a later gpuview
    wrote.
    """
    try:
        header = json.loads(text)
        if header[MARK] not in range(1, VERSION + 1):
            raise SourceError("written by a newer gpuview")
        return [
            Gpu(
                int(_number(each["index"])),
                _optional(each["slice_index"]),
                uuid=each["uuid"] and clean(each["uuid"]),
                name=each["name"] and clean(each["name"]),
                mem_total_bytes=int(_optional(each["mem_total_mib"]) or 0) * MIB or None,
                power_limit_w=_optional(each["power_limit_w"]),
            )
            for each in header["gpus"]
        ]
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("not a recording") from None


def _gpu_line(values: Sequence[object]) -> GpuLine:
    """Parses one GPU's figures, ignoring any that later releases may add at the end."""
    place, measured_s, busy_pct_s = map(_number, values[:3])
    return GpuLine(
        int(place), measured_s, busy_pct_s, *map(_optional, values[3 : len(GpuLine._fields)])
    )


def decode(text: bytes) -> Line | None:
    """Parses a line after the header, or returns None if the line is cut off or damaged."""
    try:
        record = json.loads(text)
        if isinstance(record, dict) and "log" in record:
            return LogLine(_number(record["time_s"]), clean(record["log"]))
        if isinstance(record, dict) and "pid" in record:
            return PidLine(_number(record["time_s"]), int(_number(record["pid"])))
        if isinstance(record, dict):
            return XidLine(*(int(_number(record[name])) for name in XidLine._fields))
        time_s, cpu_s, mem_mib, mem_peak_mib = map(_number, record[:4])
        rest = record[4:]
        cgroup_peak_mib = _number(rest.pop(0)) if rest and not isinstance(rest[0], list) else None
        gpus = list(map(_gpu_line, rest))
        return SampleLine(time_s, cpu_s, mem_mib, mem_peak_mib, gpus, cgroup_peak_mib)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
