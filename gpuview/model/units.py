"""Parses and formats sizes, durations and times, and sums up values that may be unknown."""

import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

Number = TypeVar("Number", int, float)

KIB = 2**10
MIB = 2**20
GIB = 2**30
TIB = 2**40
MINUTE = 60
HOUR = 3600
DAY = 86400
WEEK = 604800

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)(?:([kmgtp])(?:i?b)?)?", re.IGNORECASE)
_SPAN_PART = re.compile(
    r"(\d{1,12}(?:\.\d+)?) ?(?=([smhdw]))(?:(?:second|sec|minute|min|hour|hr|day|week)s?|\2) ?"
)
_SPAN_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
_WITH_DAYS = re.compile(r"(\d{1,9})-(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,2}(?:\.\d+)?))?")
_CLOCK = re.compile(r"(?:(\d{1,9}):)??(?:(\d{1,9}):)?(\d{1,9}):(\d{1,2}(?:\.\d+)?)")


def parse_size(text: str, bare_unit: int = 1) -> int:
    """Parses a size such as '16G' into bytes. Unit letters are powers of 1024."""
    if not (match := _SIZE.fullmatch(text)):
        raise ValueError(f"'{text}' is not a size such as 16G")
    unit: int = 1024 ** ("kmgtp".index(match[2].lower()) + 1) if match[2] else bare_unit
    return round(float(match[1]) * unit)


def parse_duration(text: str) -> float:
    """Parses '1h30m', '90', '4:59', '17:22:49', '13-06:37:11' or '1-12' into seconds."""
    text = text.lower()
    if match := _CLOCK.fullmatch(text) or _WITH_DAYS.fullmatch(text):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return days * DAY + hours * HOUR + minutes * MINUTE + seconds
    if re.fullmatch(r"\d{1,12}(\.\d+)?", text):
        return float(text)
    if not text or _SPAN_PART.sub("", text):
        raise ValueError(f"'{text}' is not a duration such as 90m or 2d")
    return sum(float(count) * _SPAN_UNITS[unit] for count, unit in _SPAN_PART.findall(text))


def parse_time_limit(text: str) -> float:
    """Parses a time limit into seconds as sbatch does, and also accepts forms such as '8h'.

    '120' is minutes, '2:00:00' is two hours, and '1-12' is a day and twelve hours.
    """
    if text.lower() in ("0", "unlimited", "infinite"):
        return float("inf")
    try:
        return parse_duration(text) * (MINUTE if re.fullmatch(r"[\d.]+", text) else 1)
    except ValueError:
        raise ValueError(f"'{text}' is not a time limit such as 120, 8:00:00, 1-12 or 8h") from None


def format_size(size: float) -> str:
    for letter in "BKMGTP":
        if size < 999.5 or letter == "P":
            break
        size /= 1024
    digits = 1 if size < 9.95 and round(size, 1) % 1 else 0
    return f"{size:.{digits}f}{letter}" if size else "0"


def format_gpu_memory(size: float) -> str:
    """Formats GPU memory as '412M' or '39.4G', which is fine enough to see it grow."""
    return f"{size / GIB:.1f}G" if GIB <= size < 999 * GIB else format_size(size)


def format_gpu_memory_pair(part: float, whole: float) -> str:
    """Formats used and total GPU memory as '39.4/80G' or '412M/80G'.

    Rounding never puts the part above the whole.
    """
    used, size = format_gpu_memory(part), format_size(whole)
    if round(part / GIB, 1) > round(whole / GIB):
        size = format_gpu_memory(whole)
    return f"{used.removesuffix(size[-1])}/{size}"


def format_size_pair(part: float, whole: float) -> str:
    """Formats two sizes as '61/80G', both in the unit of the whole."""
    unit, letter = (TIB, "T") if whole >= 10 * TIB else (GIB, "G")
    if whole >= 10 * unit:
        return f"{part / unit:.0f}/{whole / unit:.0f}{letter}"
    return f"{part / unit:.1f}/{round(whole / unit, 1):g}{letter}"


def format_duration(seconds: float) -> str:
    """Formats seconds as '42s', '17m', '3h05m' or '2d4h', rounding down as a stopwatch does."""
    if seconds == float("inf"):
        return "∞"
    days, rest = divmod(max(0, int(seconds)), DAY)
    hours, rest = divmod(rest, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    if days:
        return f"{days}d{hours}h" if hours else f"{days}d"
    if hours:
        return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
    return f"{minutes}m" if minutes else f"{rest}s"


def format_clock(seconds: float) -> str:
    """Formats seconds as '36:00:00', which every scheduler accepts."""
    hours, minutes = divmod(max(1, round(seconds / MINUTE)), 60)  # 0 would mean no limit
    return f"{hours}:{minutes:02}:00"


def format_percent(value: float) -> str:
    return f"{value:.0f}%" if not 0 < value < 1 else "<1%"


def format_progress(percent: float) -> str:
    """Formats how much is done. It rounds down, so that only finished work reads 100%."""
    return f"{int(round(percent, 6))}%"


def format_figure(value: float) -> str:
    """Formats a metric in about three digits, as 2.03, 1,250 or 9.2e4."""
    if 1000 <= abs(value) < 10_000:
        return f"{value:,.0f}"
    if value == 0 or 0.001 <= abs(value) < 1000:
        return f"{value:.3g}".replace("1e+03", "1,000")
    digits, exponent = f"{value:.1e}".split("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}"


def format_amount(value: float) -> str:
    if 0 < value < 0.05:
        return "<0.1"
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:.1f}"


def format_time(epoch: float) -> str:
    return time.strftime("%b %d %H:%M", time.localtime(epoch))


def iso_time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch).astimezone().isoformat(timespec="seconds")


def percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else 100 * part / whole


def total(amounts: Iterable[Number | None]) -> Number | None:
    """Returns the sum of the amounts, or None if any of them is unknown."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed))


def known_total(amounts: Iterable[float | None]) -> float | None:
    """Returns the sum of the known amounts, or None if none is known."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def mean(values: Iterable[float | None]) -> float | None:
    """Returns the mean of the known values, or None if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
