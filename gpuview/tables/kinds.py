"""Kinds of value: how each is shown, sorted, exported and matched by the filter."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Any, NamedTuple

from gpuview.model import hostlist, units
from gpuview.model.dates import parse_date
from gpuview.model.job import STATE_CODES, JobId, id_order

Test = Callable[[Any], bool]


def _same(value: Any) -> Any:
    return value


@lru_cache(maxsize=8192)
def natural(text: str) -> list[Any]:
    """Orders 'gpu9' before 'gpu10'."""
    parts: list[Any] = re.split(r"(\d{1,18})", text.lower())
    parts[1::2] = map(int, parts[1::2])
    return parts


def _glob(wanted: str) -> str:
    return translate(wanted.replace("[", "[[]"))  # only * and ? are special


def _whole(wanted: str) -> Test:
    match = re.compile(_glob(wanted), re.IGNORECASE).match
    return lambda value: match(value) is not None


def _part(wanted: str) -> Test:
    return _whole(wanted if "*" in wanted else f"*{wanted}*")


def _user(wanted: str) -> Test:
    match = re.compile(_glob(wanted)).match
    return lambda value: match(value) is not None


def _listed(wanted: str) -> Test:
    whole = _whole(wanted)
    return lambda value: any(map(whole, value.split(",")))


def _state(wanted: str) -> Test:
    whole = _whole(STATE_CODES.get(wanted.upper(), wanted).replace("_", " "))
    return lambda value: any(map(whole, value.replace("_", " ").split(", ")))


def _gpu_type(wanted: str) -> Test:
    """'a100' is also a word of 'nvidia_a100_80gb'; 'a10' is not."""
    whole = _whole(wanted)
    return lambda value: whole(value) or any(map(whole, re.split("[-_ ]", value)))


def _job(wanted: str) -> Test:
    if "*" in wanted:
        return _whole(wanted)
    job = JobId.parse(wanted)
    number = str(job.number)

    def test(value: str) -> bool:
        try:
            return value.startswith(number) and job.covers(JobId.parse(value))
        except ValueError:
            return False

    return test


def _node(wanted: str) -> Test:
    names = set(hostlist.expand(wanted.lower()))
    whole = _whole(wanted) if "*" in wanted or "?" in wanted else names.__contains__
    return lambda value: whole(value.lower()) or whole(hostlist.short_name(value).lower())


def _flag(wanted: str) -> Test:
    if wanted not in ("yes", "no"):
        raise ValueError(f"'{wanted}' is neither yes nor no")
    return lambda value: bool(value) == (wanted == "yes")


def _number(text: str) -> float:
    if not re.fullmatch(r"-?\d{1,20}(\.\d+)?%?", text):
        raise ValueError(f"'{text}' is not a number")
    return float(text.rstrip("%"))


def _size(text: str) -> float:
    if text.isdecimal() and int(text) and int(text) < units.KIB:
        raise ValueError(f"'{text}' needs a unit, such as {text}G")
    return units.parse_size(text)


def _counts(counts: Mapping[str, Any]) -> str:
    return " + ".join(f"{round(count, 1):g} {name}" for name, count in counts.items())


def _indices(indices: Mapping[str, Sequence[int]]) -> str:
    return " ".join(f"{node}:{hostlist.compress_numbers(held)}" for node, held in indices.items())


def format_percent(value: float) -> str:
    return f"{value:.0f}%" if not 0 < value < 1 else "<1%"


def format_amount(value: float) -> str:
    if 0 < value < 0.05:
        return "<0.1"
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:.1f}"


class Kind(NamedTuple):
    """A list or a mapping matches where one of its items does."""

    format: Callable[[Any], str] = str
    order: Callable[[Any], Any] = str.lower
    export: Callable[[Any], Any] = _same
    matcher: Callable[[str], Test] = _whole
    parse: Callable[[str], float] | None = None  # numbers have it, and are compared with <, = or >


def _numeric(
    format: Callable[[Any], str],
    parse: Callable[[str], float] = _number,
    export: Callable[[Any], Any] = _same,
) -> Kind:
    return Kind(format, _same, export, parse=parse)


def _many(one: Kind, format: Callable[[Any], str] = " ".join) -> Kind:
    return Kind(format, lambda values: list(map(one.order, values)), list, one.matcher)


WORD = Kind()
TEXT = Kind(matcher=_part)
LABEL = Kind(order=natural)
LISTED = Kind(matcher=_listed)
STATE = Kind(lambda state: state.lower().replace("_", " "), matcher=_state)
USER = Kind(matcher=_user)
JOB = Kind(order=id_order, matcher=_job)
NODE = Kind(order=natural, matcher=_node)
GPU_TYPE = Kind(matcher=_gpu_type)
FLAG = Kind(lambda on: "yes" if on else "no", _same, matcher=_flag)

WORDS = _many(LISTED, ",".join)
TEXTS = _many(TEXT, "; ".join)
USERS = _many(USER)
JOBS = _many(JOB)
NODES = _many(NODE, hostlist.compress)
GPU_TYPES = _many(GPU_TYPE, "+".join)
BY_TYPE = Kind(_counts, sorted, dict, _gpu_type)
BY_NODE = Kind(lambda on: " ".join(f"{node}:{n}" for node, n in on.items()), len, dict, _node)
INDICES = Kind(_indices, sorted, dict, _node)

COUNT = _numeric(str)
AMOUNT = _numeric(format_amount)
PERCENT = _numeric(format_percent)
CELSIUS = _numeric("{:.0f}°".format)
WATTS = _numeric("{:.0f}W".format)
ENERGY = _numeric(lambda joules: f"{format_amount(joules / 3.6e6)} kWh")
SIZE = _numeric(units.format_size, _size)
DURATION = _numeric(
    units.format_duration, units.parse_duration, lambda value: None if value == math.inf else value
)
TIME = _numeric(units.format_time, parse_date, units.iso_time)
