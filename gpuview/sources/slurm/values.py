"""Parses Slurm's field values. A value that is missing or impossible gives None."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from gpuview.model import hostlist
from gpuview.model.job import NOTHING, STATE_CODES, UNKNOWN_TYPE, GpuFraction
from gpuview.model.node import MAX_GPUS_A_NODE
from gpuview.model.text import clean
from gpuview.model.units import MIB, parse_duration, parse_size

# Slurm's marks for no value, and its counters that ran below 0, lie just under 2**32 or 2**64.
LAST_EPOCH = 2**32 - 2
LARGEST_COUNT = 2**31
LARGEST_BYTES = 2**52 - 2**21
LONGEST_S = 2**40
UNKNOWN_STATE = "UNKNOWN"
SHARE_UNITS: tuple[Literal["shard", "mps"], ...] = ("shard", "mps")

_NO_VALUE = frozenset(
    {"", "N/A", "n/a", "(null)", "None", "NONE", "none", "Unknown", "None assigned"}
    | {"INVALID", "NOT_SET", "Partition_Limit"}
)


# The caches also let 100,000 jobs share their repeated values.
name = lru_cache(maxsize=8192)(clean)


@lru_cache(maxsize=4096)
def text(value: str) -> str | None:
    return None if value in _NO_VALUE else clean(value)


@lru_cache(maxsize=4096)
def integer(value: str, below: int = 2**32) -> int | None:
    return int(value) if len(value) < 21 and value.isdecimal() and int(value) < below else None


@lru_cache(maxsize=4096)
def count(value: str) -> int | None:
    """Parses a count, which Slurm may print with a suffix: 2K for 2048."""
    with contextlib.suppress(ValueError):
        return number if (number := parse_size(value)) < LARGEST_COUNT else None
    return None


@lru_cache(maxsize=4096)
def epoch(value: str) -> int | None:
    return integer(value, below=LAST_EPOCH) or None


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    if value in ("UNLIMITED", "INFINITE", "infinite"):
        return math.inf
    with contextlib.suppress(ValueError):
        return seconds if (seconds := parse_duration(value)) < LONGEST_S else None
    return None


@lru_cache(maxsize=4096)
def elapsed(value: str) -> float | None:
    seconds = duration(value)
    return seconds if seconds is not None and seconds < LARGEST_COUNT else None


def memory(value: str) -> int | None:
    """Parses a memory size into bytes.

    A bare number is in MiB. Old versions append 'c' or 'n', meaning per CPU or per node.
    """
    with contextlib.suppress(ValueError):
        size = parse_size(value.rstrip("cn"), bare_unit=MIB)
        return size if size < LARGEST_BYTES else None
    return None


@lru_cache(maxsize=4096)
def nodes(value: str) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):
        return () if value in _NO_VALUE else hostlist.expand(clean(value))
    return ()


def settings(line: str) -> dict[str, str]:
    """Parses the 'Key=value' words of a line of scontrol. If a key repeats, the first counts."""
    pairs = re.findall(r"(?<!\S)(\w+)=(\S*)", clean(line))
    return dict(reversed(pairs))


def pairs(value: str) -> dict[str, str]:
    """Parses a list such as 'cpu=2,gres/gpu=4' into a dict."""
    return dict(entry.partition("=")[::2] for entry in clean(value).split(",") if "=" in entry)


def version(config: Mapping[str, str]) -> tuple[int, ...]:
    """Returns Slurm's version as a tuple, which is empty if the controller did not report it."""
    return tuple(map(int, re.findall(r"\d{1,4}", config.get("SLURM_VERSION", ""))))


def weighted(config: Mapping[str, str], factor: str, value: float, largest: float = 1) -> float:
    """Returns the points that one factor adds to a job's priority."""
    weight = integer(config.get(f"PriorityWeight{factor}", "")) or 0
    flags = config.get("PriorityFlags", "")
    is_raw = "NO_NORMAL_ALL" in flags or f"NO_NORMAL_{factor[:4].upper()}" in flags
    return weight * value / (1 if is_raw else largest or 1)


def resource(tres_name: str) -> str:
    """Returns a TRES name as limits and requests spell it: 'gpu:h100' for 'GRES/gpu:H100'."""
    return tres_name.lower().removeprefix("gres/")


@lru_cache(maxsize=256)
def job_state(value: str) -> str:
    word = value.partition(" ")[0].rstrip("+")
    return STATE_CODES.get(word, word) if re.fullmatch("[A-Z_]+", word) else UNKNOWN_STATE


@lru_cache(maxsize=256)
def ending(value: str) -> tuple[int | None, int | None]:
    """Returns the exit code and the signal, from '3:0' or from the wait status of an old squeue."""
    code, colon, signal = value.partition(":")
    number, by_signal = integer(code), integer(signal)
    if number is not None and not colon:
        number, by_signal = (0, status) if (status := number & 0x7F) else (number >> 8, None)
    is_signal = by_signal and by_signal <= 64  # 125 marks a kill for memory
    return number, by_signal if is_signal else None


class Tres(NamedTuple):
    cpus: int | None
    mem_bytes: int | None
    nodes: int | None
    gpus: int | None  # None: no GPUs, or a site that does not track them
    gpus_by_type: Mapping[str, int]
    gpu_fraction: GpuFraction | None
    has_gpus: bool  # True even if the GPU count is impossible


@lru_cache(maxsize=4096)
def tres(value: str) -> Tres:
    """Parses a TRES list such as 'cpu=2,mem=2000M,gres/gpu=4,gres/gpu:a100=2'.

    The GPU count without a type is the total, which includes the typed ones.
    """
    counts = pairs(value)
    by_type = {
        name.removeprefix("gres/gpu:"): number
        for name, text in counts.items()
        if name.startswith("gres/gpu:") and (number := count(text)) is not None
    }
    total = count(counts.get("gres/gpu", ""))
    if by_type:
        total = max(total or 0, sum(by_type.values()))
    if untyped := (total or 0) - sum(by_type.values()):
        by_type[UNKNOWN_TYPE] = untyped
    return Tres(
        cpus=count(counts.get("cpu", "")),
        mem_bytes=memory(counts.get("mem", "")),
        nodes=count(counts.get("node", "")),
        gpus=total,
        gpus_by_type=by_type or NOTHING,
        gpu_fraction=gpu_fraction(value),
        has_gpus=any(name.partition(":")[0] == "gres/gpu" for name in counts),
    )


class Gres(NamedTuple):
    """One entry of a GRES list."""

    name: str
    type: str
    amount: int
    indices: tuple[int, ...] | None  # None where the devices are not named


@lru_cache(maxsize=4096)
def gres(value: str) -> tuple[Gres, ...]:
    """Parses a GRES list, in any version's spelling, into its entries for GPUs, shards and MPS."""
    found = []
    for entry in hostlist.split_list(clean(value).replace(":(null)", "")):
        head, _, detail = re.sub(r"^gres[:/]", "", entry).partition("(")
        name, *parts = re.split("[:=]", head)
        if name not in ("gpu", *SHARE_UNITS):
            continue
        counted = parts and re.fullmatch(r"\d{1,20}[KM]?", parts[-1])
        amount = parse_size(parts.pop()) if counted else None
        indices = _devices(detail.rstrip(")"))
        if amount is None:
            amount = 1 if indices is None else len(indices)
        kind = parts[0] if parts and parts[0] != "no_consume" else UNKNOWN_TYPE
        found.append(Gres(name, kind, amount, indices if amount else ()))
    return tuple(found)


def _devices(detail: str) -> tuple[int, ...] | None:
    if detail.startswith("IDX:"):
        listed = detail.removeprefix("IDX:")
        try:
            spans = [] if listed in _NO_VALUE else hostlist.ranges(listed)
        except ValueError:
            return None
        if any(span.stop > MAX_GPUS_A_NODE for span in spans):
            return None
        return tuple(index for span in spans for index in span)
    if "/" in detail:  # shares in use on each card: '3/8,0/8', or '-/8' for one taken whole
        used = (card.partition("/")[0] for card in detail.split(","))
        return tuple(index for index, shares in enumerate(used) if shares not in ("0", "-"))
    return None


def gpus_by_type(value: str, times: int = 1) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for entry in gres(value):
        if entry.name == "gpu" and entry.amount:
            counts[entry.type] += entry.amount * times
    return dict(counts)


def gpu_fraction(value: str, times: int = 1) -> GpuFraction | None:
    """Returns the shards or MPS units in a GRES or TRES list, or None if it has none.

    In a TRES list, the count without a type is the total.
    """
    if "shard" not in value and "mps" not in value:
        return None
    for unit in SHARE_UNITS:
        if entries := [entry for entry in gres(value) if entry.name == unit and entry.amount]:
            types = {entry.type for entry in entries} - {UNKNOWN_TYPE}
            units = max(entry.amount for entry in entries) * times
            gpu_type = types.pop() if len(types) == 1 else UNKNOWN_TYPE
            return GpuFraction(gpu_type, None, unit, units if units < LARGEST_COUNT else 0)
    return None


class NodeState(NamedTuple):
    base: str
    flags: tuple[str, ...]

    @property
    def in_service(self) -> bool:
        """Returns whether a job could start on the node.

        A node that is powered down counts, because it starts on demand.
        """
        return self.base in _WORKING and not _OUT_OF_SERVICE.intersection(self.flags)


_SHORT_STATES = {
    "alloc": "allocated", "mix": "mixed", "comp": "completing", "drain": "drained",
    "drng": "draining", "resv": "reserved", "plnd": "planned",
}  # fmt: skip
_STATE_SIGNS = {
    "*": "not_responding", "~": "powered_down", "#": "powering_up", "%": "powering_down",
    "!": "power_down", "$": "maintenance", "@": "reboot_requested", "^": "reboot_issued",
    "-": "planned",
}  # fmt: skip
_WORKING = {"idle", "mixed", "allocated", "completing", "reserved", "planned"}
_OUT_OF_SERVICE = {
    "drain", "fail", "not_responding", "maintenance", "maint", "invalid_reg", "reboot_issued",
    "blocked",
}  # fmt: skip


def node_state(value: str) -> NodeState:
    """Parses a node's state, such as 'mixed+drain' or the older 'drained*'."""
    signs = [flag for sign, flag in _STATE_SIGNS.items() if sign in value]
    words = re.findall("[a-z_]+", value.lower()) or ["unknown"]
    flags = tuple(dict.fromkeys(words[1:] + signs))
    # A node that is off, or powering up or down, is not expected to respond.
    if {"powering_up", "powered_down", "powering_down"}.intersection(flags):
        flags = tuple(flag for flag in flags if flag != "not_responding")
    return NodeState(_SHORT_STATES.get(words[0], words[0]), flags)
