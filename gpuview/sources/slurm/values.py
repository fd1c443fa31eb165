"""Slurm's field values. Each parser gives None for no value, and ValueError for a bad one."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from gpuview.model import hostlist
from gpuview.model.job import NOTHING, STATE_CODES, UNKNOWN_TYPE
from gpuview.model.text import clean
from gpuview.model.units import MIB, parse_duration, parse_size

MAX_GPUS_A_NODE = 4096
LAST_EPOCH = 2**33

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
def integer(value: str) -> int | None:
    return None if value in _NO_VALUE else int(value)


@lru_cache(maxsize=4096)
def epoch(value: str) -> int | None:
    seconds = integer(value)
    return seconds if seconds and 0 < seconds < LAST_EPOCH else None


@lru_cache(maxsize=4096)
def duration(value: str) -> float | None:
    if value in ("UNLIMITED", "INFINITE", "infinite"):
        return math.inf
    return None if value in _NO_VALUE else parse_duration(value)


def memory(value: str) -> int | None:
    """A bare number is MiB. Old versions end in 'c' or 'n', for each CPU or node."""
    return None if value in _NO_VALUE else parse_size(value.rstrip("cn"), bare_unit=MIB)


@lru_cache(maxsize=4096)
def nodes(value: str) -> tuple[str, ...]:
    return () if value in _NO_VALUE else hostlist.expand(clean(value))


@lru_cache(maxsize=256)
def job_state(value: str) -> str:
    word = value.partition(" ")[0].rstrip("+")
    if not re.fullmatch("[A-Z_]+", word):
        raise ValueError("not a job state")
    return STATE_CODES.get(word, word)


class Tres(NamedTuple):
    cpus: int | None
    mem_bytes: int | None
    nodes: int | None
    gpus: int | None  # None: no GPUs, or a site that does not track them
    gpus_by_type: Mapping[str, int]


@lru_cache(maxsize=4096)
def tres(value: str) -> Tres:
    """'cpu=2,mem=2000M,gres/gpu=4,gres/gpu:a100=2'. The untyped count is the total."""
    counts = dict(entry.partition("=")[::2] for entry in clean(value).split(","))
    by_type = {
        name.removeprefix("gres/gpu:"): int(count)
        for name, count in counts.items()
        if name.startswith("gres/gpu:")
    }
    total = integer(counts.get("gres/gpu", ""))
    if by_type:
        total = max(total or 0, sum(by_type.values()))
    if untyped := (total or 0) - sum(by_type.values()):
        by_type[UNKNOWN_TYPE] = untyped
    cpus, node_count = _count(counts.get("cpu", "")), _count(counts.get("node", ""))
    return Tres(cpus, memory(counts.get("mem", "")), node_count, total, by_type or NOTHING)


def _count(value: str) -> int | None:
    return None if value in _NO_VALUE else parse_size(value)  # 2048 may be printed as 2K


class Gres(NamedTuple):
    """One entry of a GRES list."""

    name: str
    type: str
    amount: int
    indices: tuple[int, ...] | None  # None where the devices are not named


@lru_cache(maxsize=4096)
def gres(value: str) -> tuple[Gres, ...]:
    """The entries for GPUs and their shares, in any version's spelling."""
    found = []
    for entry in hostlist.split_list(clean(value).replace(":(null)", "")):
        head, _, detail = re.sub(r"^gres[:/]", "", entry).partition("(")
        resource, *parts = re.split("[:=]", head)
        if resource not in ("gpu", "shard", "mps"):
            continue
        counted = parts and re.fullmatch(r"\d+[KM]?", parts[-1])
        amount = parse_size(parts.pop()) if counted else None
        indices = _devices(detail.rstrip(")"))
        if amount is None:
            amount = 1 if indices is None else len(indices)
        kind = parts[0] if parts and parts[0] != "no_consume" else UNKNOWN_TYPE
        found.append(Gres(resource, kind, amount, indices if amount else ()))
    return tuple(found)


def _devices(detail: str) -> tuple[int, ...] | None:
    if detail.startswith("IDX:"):
        listed = detail.removeprefix("IDX:")
        spans = [] if listed in _NO_VALUE else hostlist.ranges(listed)
        if any(span.stop > MAX_GPUS_A_NODE for span in spans):
            raise ValueError("no node has so many GPUs")
        return tuple(index for span in spans for index in span)
    if "/" in detail:  # shares in use on each card: '3/8,0/8', or '-/8' for one taken whole
        used = (card.partition("/")[0] for card in detail.split(","))
        return tuple(index for index, count in enumerate(used) if count not in ("0", "-"))
    return None


def gpus_by_type(value: str, times: int = 1) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for entry in gres(value):
        if entry.name == "gpu" and entry.amount:
            counts[entry.type] += entry.amount * times
    return dict(counts)


class NodeState(NamedTuple):
    base: str
    flags: tuple[str, ...]

    @property
    def in_service(self) -> bool:
        """Whether a job could start there. A node that is powered down starts on demand."""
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
    """'mixed+drain', or the older 'drained*'."""
    signs = [flag for sign, flag in _STATE_SIGNS.items() if sign in value]
    words = re.findall("[a-z_]+", value.lower())
    if not words:
        raise ValueError("not a node state")
    flags = tuple(dict.fromkeys(words[1:] + signs))
    return NodeState(_SHORT_STATES.get(words[0], words[0]), flags)
