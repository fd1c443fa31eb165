"""Types of value: how each is shown, sorted, exported and matched by the filter."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Any, NamedTuple

from gpuview.model import hostlist, units
from gpuview.model.dates import date_reading, parse_date
from gpuview.model.finding import SEVERITIES, Finding
from gpuview.model.job import STATE_CODES, JobId, id_order
from gpuview.model.units import format_amount, format_percent

Predicate = Callable[[Any], bool]

_FINDING_KEYS = (
    "kind",
    "severity",
    "message",
    "advice",
    "node",
    "gpu",
    "evidence",
    "place",
    "rank",
)


def _identity(value: Any) -> Any:
    return value


@lru_cache(maxsize=8192)
def natural(text: str) -> list[Any]:
    """Returns a sort key that orders 'gpu9' before 'gpu10'."""
    parts: list[Any] = re.split(r"(\d{1,18})", text.lower())
    parts[1::2] = map(int, parts[1::2])
    return parts


def _glob(wanted: str) -> str:
    return translate(wanted.replace("[", "[[]"))  # only * and ? are special


def _match_whole(wanted: str) -> Predicate:
    match = re.compile(_glob(wanted), re.IGNORECASE).match
    return lambda value: match(value) is not None


def _match_part(wanted: str) -> Predicate:
    return _match_whole(wanted if "*" in wanted else f"*{wanted}*")


def _match_user(wanted: str) -> Predicate:
    match = re.compile(_glob(wanted)).match
    return lambda value: match(value) is not None


def _match_listed(wanted: str) -> Predicate:
    whole = _match_whole(wanted)
    return lambda value: any(map(whole, value.split(",")))


def _match_state(wanted: str) -> Predicate:
    whole = _match_whole(STATE_CODES.get(wanted.upper(), wanted).replace("_", " "))
    return lambda value: any(map(whole, value.replace("_", " ").split(", ")))


def _match_gpu_type(wanted: str) -> Predicate:
    """Matches a GPU type or a word of it: 'a100' matches 'nvidia_a100_80gb', but 'a10' does not."""
    whole = _match_whole(wanted)
    return lambda value: whole(value) or any(map(whole, re.split("[-_ ]", value)))


def _match_job(wanted: str) -> Predicate:
    if "*" in wanted:
        return _match_whole(wanted)
    job = JobId.parse(wanted)
    number = str(job.number)

    def test(value: str) -> bool:
        try:
            return value.startswith(number) and job.covers(JobId.parse(value))
        except ValueError:
            return False

    return test


def _match_node(wanted: str) -> Predicate:
    names = set(hostlist.expand(wanted.lower()))
    whole = _match_whole(wanted) if "*" in wanted or "?" in wanted else names.__contains__
    return lambda value: whole(value.lower()) or whole(hostlist.short_name(value).lower())


def _match_flag(wanted: str) -> Predicate:
    if wanted not in ("yes", "no"):
        raise ValueError(f"'{wanted}' is neither yes nor no")
    return lambda value: bool(value) == (wanted == "yes")


def _parse_number(text: str) -> float:
    if not re.fullmatch(r"-?\d{1,20}(\.\d+)?%?", text):
        raise ValueError(f"'{text}' is not a number")
    return float(text.rstrip("%"))


def _parse_size(text: str) -> float:
    if text.isdecimal() and int(text) and int(text) < units.KIB:
        raise ValueError(f"'{text}' needs a unit, such as {text}G")
    return units.parse_size(text)


def _no_reading(_typed: str) -> None:
    return None


def _size_reading(typed: str) -> str | None:
    is_bare = typed.isdecimal() and int(typed)
    return f"{typed} is read as bytes; for megabytes, write {typed}M" if is_bare else None


def _duration_reading(typed: str) -> str | None:
    if re.fullmatch(r"[\d.]+", typed) and float(typed):
        return f"{typed} is read as seconds; for minutes, write {typed}m"
    if re.fullmatch(r"\d+:\d+", typed):
        return f"{typed} is read as minutes and seconds; for hours, write {typed}:00"
    return None


def _node_reading(typed: str) -> str | None:
    other = f"for a number of nodes, write node_count={typed}; for a name's end, node:*{typed}"
    return f"{typed} is read as a node's whole name; {other}" if typed.isdecimal() else None


def _order_findings(findings: Sequence[Finding]) -> tuple[int, str]:
    """Returns a sort key that puts the rows with the most serious findings first."""
    return min(
        ((SEVERITIES.index(f.severity), f.kind) for f in findings), default=(len(SEVERITIES), "")
    )


def _format_counts(counts: Mapping[str, Any]) -> str:
    return " + ".join(f"{round(count, 1):g} {name}" for name, count in counts.items())


def _format_percents(levels: Mapping[str, float | None]) -> str:
    return "  ".join(
        f"{name} {'-' if pct is None else format_percent(pct)}" for name, pct in levels.items()
    )


def _format_indices(indices: Mapping[str, Sequence[int]]) -> str:
    return " ".join(f"{node}:{hostlist.compress_numbers(held)}" for node, held in indices.items())


class ColumnType(NamedTuple):
    """How the values of one type are formatted, sorted, exported and matched by the filter.

    A list or a mapping matches if one of its items does.
    """

    format: Callable[[Any], str] = str
    order: Callable[[Any], Any] = str.lower
    export: Callable[[Any], Any] = _identity
    matcher: Callable[[str], Predicate] = _match_whole
    parse: Callable[[str], float] | None = None  # set for numbers, which compare with <, = or >
    is_name: bool = False  # a name that is too wide is cut in the middle
    is_measured: bool = False  # if so, a missing value is one that could not be read
    # Returns a note for an ambiguous typed value: how it is read, and how to write the alternative.
    reading: Callable[[str], str | None] = _no_reading
    export_flat: Callable[[Any], Any] | None = None  # for CSV, where `export` has too many levels


def _numeric(
    format: Callable[[Any], str],
    parse: Callable[[str], float] = _parse_number,
    export: Callable[[Any], Any] = _identity,
) -> ColumnType:
    return ColumnType(format, _identity, export, parse=parse)


def _measured(
    format: Callable[[Any], str], parse: Callable[[str], float] = _parse_number
) -> ColumnType:
    return _numeric(format, parse)._replace(is_measured=True)


def _list_of(one: ColumnType, format: Callable[[Any], str] = " ".join) -> ColumnType:
    return ColumnType(
        format, lambda values: list(map(one.order, values)), list, one.matcher, reading=one.reading
    )


WORD = ColumnType(is_name=True)
TEXT = ColumnType(matcher=_match_part)
NAME = TEXT._replace(is_name=True)
LABEL = ColumnType(order=natural, is_name=True)
LISTED = ColumnType(matcher=_match_listed, is_name=True)
STATE = ColumnType(lambda state: state.lower().replace("_", " "), matcher=_match_state)
USER = ColumnType(matcher=_match_user, is_name=True)
JOB = ColumnType(order=id_order, matcher=_match_job)
NODE = ColumnType(order=natural, matcher=_match_node, is_name=True, reading=_node_reading)
GPU_TYPE = ColumnType(matcher=_match_gpu_type, is_name=True)
FLAG = ColumnType(lambda on: "yes" if on else "no", _identity, matcher=_match_flag)

WORDS = _list_of(LISTED, ",".join)
TEXTS = _list_of(TEXT, "; ".join)
USERS = _list_of(USER)
JOBS = _list_of(JOB)
NODES = _list_of(NODE, hostlist.compress)._replace(is_name=True)
GPU_TYPES = _list_of(GPU_TYPE, "+".join)._replace(is_name=True)
BY_TYPE = ColumnType(_format_counts, sorted, dict, _match_gpu_type)
BY_NODE = ColumnType(
    lambda on: " ".join(f"{node}:{n}" for node, n in on.items()), len, dict, _match_node
)
BY_CAUSE = ColumnType(
    lambda by: ", ".join(f"{n}: {cause}" for cause, n in by.items()), len, dict, _match_part
)
SETTINGS = ColumnType(
    lambda by: " ".join(f"{name}={value}" for name, value in by.items()), str, dict, _match_part
)
PERCENTS = ColumnType(_format_percents, len, dict, _match_part)
FINDINGS = ColumnType(
    lambda findings: ", ".join(each.brief for each in findings),
    _order_findings,
    lambda findings: [{key: getattr(each, key) for key in _FINDING_KEYS} for each in findings],
    export_flat=lambda findings: [each.kind for each in findings],
)
INDICES = ColumnType(_format_indices, sorted, dict, _match_node)

COUNT = _numeric(str)
SHARE = _numeric(lambda share: f"{share:.3f}".rstrip("0").rstrip("."))
AMOUNT = _measured(format_amount)
MONEY = _measured("{:,.2f}".format)
PERCENT = _measured(format_percent)
PROGRESS = _measured(units.format_progress)
CELSIUS = _measured("{:.0f}°".format)
WATTS = _measured("{:.0f}W".format)
ENERGY = _measured(lambda joules: f"{format_amount(joules / 3.6e6)} kWh")
SIZE = _measured(units.format_size, _parse_size)._replace(reading=_size_reading)
GPU_MEMORY = SIZE._replace(format=units.format_gpu_memory)
RATE = SIZE._replace(format=lambda size: f"{units.format_size(size)}/s")
DURATION = _numeric(
    units.format_duration, units.parse_duration, lambda value: None if value == math.inf else value
)._replace(reading=_duration_reading)
TIME = _numeric(units.format_time, parse_date, units.iso_time)._replace(reading=date_reading)
