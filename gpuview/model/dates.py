"""Dates as people type them. All are local."""

import re
import time
from datetime import date, datetime, timedelta
from functools import lru_cache

from gpuview.model.units import DAY, HOUR, MINUTE, WEEK

_UNITS = {"seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": WEEK}
_AGO = re.compile(r"(?:now\s*-\s*)?(\d{1,6})\s*([a-z]+?)(?:\s+ago)?")
_ISO = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[t ]+(\d\d?):(\d\d)(?::(\d\d))?)?(z|[+-]\d\d:\d\d)?"
)


@lru_cache(maxsize=1024)
def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()


def parse_date(text: str, now: float | None = None) -> float:
    now = time.time() if now is None else now
    today, typed = date.fromtimestamp(now), text.strip().lower()
    if typed == "now":
        return now
    if typed in ("today", "midnight", "yesterday"):
        return midnight(today - timedelta(days=typed == "yesterday"))
    if ago := _AGO.fullmatch(typed):
        for name, seconds in _UNITS.items():
            if name.startswith(ago[2]):
                return max(DAY, now - int(ago[1]) * seconds)
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", typed):
        typed = f"{today} {typed}"
    if iso := _ISO.fullmatch(typed):
        year, month, day, hour, minute, second = (int(part or 0) for part in iso.groups()[:6])
        zone = (iso[7] or "").replace("z", "+00:00")
        try:
            moment = datetime(year, month, day, hour, minute, second)
            if not 1971 <= year < 2200:
                raise ValueError("the year is out of range")
            return datetime.fromisoformat(moment.isoformat() + zone).timestamp()
        except ValueError as error:
            raise ValueError(f"'{text}' is not a date: {error}") from None
    if re.match(r"\d\d?[/.-]\d\d?\b", typed):
        raise ValueError(f"'{text}' could be day or month first: write it as YYYY-MM-DD")
    raise ValueError(f"'{text}' is not a date such as 2026-03-01, yesterday, 7d or now-2weeks")


NAMED_WINDOWS = ("today", "7 days", "30 days", "this month", "last month")


def parse_window(text: str, now: float) -> tuple[float, float | None]:
    """A named window, a start, or 'START..END'. An END that is a day takes that day in."""
    first = date.fromtimestamp(now).replace(day=1)
    if text == "this month":
        return midnight(first), None
    if text == "last month":
        return midnight((first - timedelta(days=1)).replace(day=1)), midnight(first)
    typed_start, typed_end = [*re.split(r"\s*\.\.\s*|\s+to\s+", text, maxsplit=1), ""][:2]
    start, end = parse_date(typed_start, now), parse_date(typed_end, now) if typed_end else None
    if end and ":" not in typed_end and end == midnight(day := date.fromtimestamp(end)):
        end = midnight(day + timedelta(days=1))
    if start > (end or now):
        raise ValueError("the start lies after the end")
    return start, end
