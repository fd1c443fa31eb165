"""Parses Grid Engine's field values. A value that is missing or unusable gives None."""

import math
import re
from datetime import datetime
from functools import lru_cache

from gpuview.model.hostlist import split_list
from gpuview.model.units import parse_duration

_AMOUNT = re.compile(r"(-?\d{1,20}(?:\.\d*)?(?:e[+-]?\d{1,2})?)([kmgtKMGT]?)[Bs]?(?:\(.*\))?")
_TIME_FORMATS = (
    "%Y-%m-%dT%H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%Y-%m-%d %H:%M:%S",
    "%m/%d/%Y %H:%M:%S",
)
_STATE_FLAGS = {"E": "error", "h": "held", "d": "deleting", "R": "restarted", "t": "starting"}


@lru_cache(maxsize=4096)
def amount(value: str | None) -> float | None:
    """Parses a count, size or time. 'k m g t' are powers of 1000 and 'K M G T' of 1024."""
    value = (value or "").strip()
    if value.lower() == "infinity":
        return math.inf
    if re.fullmatch("0[xX][0-9a-fA-F]{1,16}", value):
        return int(value, 16)
    if match := _AMOUNT.fullmatch(value):
        base = 1000 if match[2].islower() else 1024
        unit: int = base ** ("kmgt".index(match[2].lower()) + 1) if match[2] else 1
        return float(match[1]) * unit
    try:
        return parse_duration(value)
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def whole(value: str | None) -> int | None:
    number = amount(value)
    return None if number is None or number == math.inf else round(number)


def resources(value: str) -> dict[str, str]:
    """Parses a resource list such as 'gpu=2(gpu0 gpu1), h_rt=600' into a dict.

    'NONE' gives an empty dict.
    """
    pairs = (entry.strip().partition("=") for entry in split_list(value))
    return {name.rpartition(":")[2]: given for name, found, given in pairs if found}


@lru_cache(maxsize=4096)
def epoch(value: str | None) -> float | None:
    """Parses a timestamp into seconds since the epoch.

    Each flavour and command has a format of its own. A timestamp without a zone is in local time.
    """
    seconds, _, fraction = (value or "").strip().partition(".")
    part = float(f"0.{fraction}") if fraction.isdecimal() else 0
    if seconds.isdecimal() and len(seconds) < 18:
        number = int(seconds) + part
        while number > 1e11:  # milliseconds or microseconds
            number /= 1000
        return number or None
    for layout in _TIME_FORMATS:
        try:
            return datetime.strptime(seconds, layout).timestamp() + part
        except (ValueError, OverflowError):
            continue
    return None


@lru_cache(maxsize=64)
def job_state(code: str) -> tuple[str, tuple[str, ...]]:
    flags = tuple(flag for letter, flag in _STATE_FLAGS.items() if letter in code)
    if "q" in code or "w" in code:
        return "PENDING", flags
    return "SUSPENDED" if set(code) & set("sSTN") else "RUNNING", flags
