"""Parses dates and time windows as people type them. Times are local unless they name a zone."""

import re
import time
from datetime import date, datetime, timedelta
from functools import lru_cache

from gpuview.model.units import DAY, HOUR, MINUTE, WEEK

_UNITS = {
    "seconds": 1,
    "minutes": MINUTE,
    "hours": HOUR,
    "days": DAY,
    "weeks": WEEK,
    "mins": MINUTE,
    "hrs": HOUR,
}
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_YEAR_AND_TIME = r"(?:,? (?P<year>\d{4}))?(?P<time> \d\d?:\d\d(?::\d\d)?)?"
_MONTH_FIRST = f"{_MONTH}(?: ?{_DAY})?{_YEAR_AND_TIME}"
_DAY_FIRST = f"{_DAY} ?{_MONTH}{_YEAR_AND_TIME}"
_AGO = r"(?:now\s*-\s*)?(\d{1,6})\s*([a-z]+?)(?:\s+ago)?"
_ISO = r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[t ]+(\d\d?):(\d\d)(?::(\d\d))?)?(z|[+-]\d\d:\d\d)?"


@lru_cache(maxsize=1024)
def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()


def months_back(day: date, count: int) -> date:
    year, month = divmod(max(12 * day.year + day.month - 1 - count, 12 * 1971), 12)
    first = date(year, month + 1, 1)
    last = (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
    return first.replace(day=min(day.day, last.day))


def _named_day(typed: str, today: date) -> date | None:
    """Returns the day that a phrase such as 'yesterday' names, or None.

    A week, a month or a year stands for its first day.
    """
    monday = today - timedelta(days=today.weekday())
    first = today.replace(day=1)
    return {
        "today": today,
        "midnight": today,
        "yesterday": today - timedelta(days=1),
        "tomorrow": today + timedelta(days=1),
        "this week": monday,
        "last week": monday - timedelta(days=7),
        "this month": first,
        "last month": months_back(first, 1),
        "this year": date(today.year, 1, 1),
        "last year": date(today.year - 1, 1, 1),
    }.get(typed)


def _with_month_in_digits(typed: str, today: date, after: float | None) -> str:
    """Rewrites a date such as 'dec 1' as '2026-12-1', and returns other text unchanged.

    With no year, it picks the latest such day up to today, or the first one from `after` on.
    """
    match = re.fullmatch(_MONTH_FIRST, typed) or re.fullmatch(_DAY_FIRST, typed)
    if not match or not (
        months := [at for at, name in enumerate(_MONTHS, 1) if name.startswith(match["month"])]
    ):
        return typed
    month = months[0]
    day = int(match["day"] or 1)
    if after is None:
        year = today.year - ((month, day) > (today.month, today.day))
    else:
        start = date.fromtimestamp(after)
        year = start.year + ((month, day) < (start.month, start.day))
    return f"{match['year'] or year}-{month}-{day}{match['time'] or ''}"


def date_reading(text: str) -> str | None:
    """Returns a note on how an ambiguous date such as '3m' is read, or None if it is clear."""
    if (ago := re.fullmatch(_AGO, text.strip().lower())) and ago[2] == "m":
        return f"{text} is read as {ago[1]} minutes ago; for months, write {ago[1]}months"
    return None


def parse_date(text: str, now: float | None = None, after: float | None = None) -> float:
    """Parses a date or a relative time into epoch seconds. Raises ValueError.

    If the date ends a window, `after` is that window's start, which decides a missing year.
    """
    now = time.time() if now is None else now
    today = date.fromtimestamp(now)
    typed = " ".join(text.lower().split())
    if typed == "now":
        return now
    if named := _named_day(typed, today):
        return midnight(named)
    if ago := re.fullmatch(_AGO, typed):
        for name, seconds in _UNITS.items():
            if name.startswith(ago[2]):
                return max(DAY, now - int(ago[1]) * seconds)
        for name, months in (("months", 1), ("years", 12)):
            if name.startswith(ago[2]):
                return midnight(months_back(today, months * int(ago[1]))) + now - midnight(today)
    typed = _with_month_in_digits(typed, today, after)
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", typed):
        typed = f"{today} {typed}"
    if iso := re.fullmatch(_ISO, typed):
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
    """Parses a named window, a start date or 'START..END' into a start and an optional end.

    An END without a time of day includes that whole day. Raises ValueError.
    """
    first = date.fromtimestamp(now).replace(day=1)
    if text == "this month":
        return midnight(first), None
    if text == "last month":
        return midnight(months_back(first, 1)), midnight(first)
    typed_start, typed_end = [*re.split(r"\s*\.\.\s*|\s+to\s+", text, maxsplit=1), ""][:2]
    start = parse_date(typed_start, now)
    end = parse_date(typed_end, now, after=start) if typed_end else None
    if end and ":" not in typed_end and end == midnight(day := date.fromtimestamp(end)):
        end = midnight(day + timedelta(days=1))
    if start > (end or now):
        raise ValueError("the start lies after the end")
    return start, end
