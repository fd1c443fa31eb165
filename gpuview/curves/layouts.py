"""Finds the named numbers in one line of a log, by its shape and not by its program.

Lines that differ only in their digits have the same layout, so it is worked out once.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuview.logs.patterns import bounded
from gpuview.logs.progress import is_not_progress, is_side_task
from gpuview.model.curves import SPEED

# The names under which a layout has what is no metric.
COUNTER = "#counter"
TOTAL = "#total"
EPOCH = "#epoch"
TIME = "#time"
PERIOD = "#period"  # seconds for each step

NUMBER_BYTES = b"0123456789.eE+-"
MOST_WORDS = 3  # in a name

_TOKEN = re.compile(r"[0-9.eE+-]+")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf(?:inity)?)(?:\.0)?"
_UNIT = r"(?:%|m?s|s/it|it/s|[KMGT]i?B|[kKMGx])?"
_PAIR = bounded(
    r"(?<![\w/@.])(?P<name>[A-Za-z_][\w/@.]*(?:-[A-Za-z]\w*)?)(?: ?\([\w/%]+\))?['\"]?"
    r"(?P<sign> *[:=|] *| +|\t)['\"\[]? *(?:(?:tensor|Array|np\.float\d\d)\(\[?)?"
    rf"(?P<value>{_NUMBER})(?:\]?(?: ?/ *| of )(?P<total>\d+))?{_UNIT}(?!\w|[:/.-]\d|%\||(?<=%)\|)"
)
_LEADING_COUNTER = bounded(r"(?:^|[\[|━█ ]|\] ?\[) *(?P<value>\d+) ?/ ?(?P<total>\d+)(?=[\] ,)]|$)")
_RATE = bounded(r"(?P<value>\d+\.?\d*) ?(?:(?P<period>s/(?:it|step|batch))|(?:it|step|batch)/s)\b")
_BAR = bounded(r"\d%\||\d% [━╸─]| ━━")
_WORDS_BEFORE = bounded(r"(?:^|[^\w ]|\d |  )\s*((?:[A-Za-z]+ ){1,9})$")
_CELL = re.compile(rf"({_NUMBER})(?:/(\d+)|[A-Za-z%]{{1,3}})?:?")
_HEADING = re.compile(r"[A-Za-z][^\s:=]*(?: [^\s:=]+){0,2}")
_STOP = bounded(r"CANCELLED AT .* DUE TO (JOB REQUEUE|PREEMPTION|NODE FAILURE|TIME LIMIT)")

_COUNTERS = re.compile(
    r"(.*[_/])?(global_?step|step|iter|iteration|itr|it|batch|batch_idx|num_updates|update|"
    r"total_timesteps|timestep|episode|round|generation|cycle)|_step|steps|iters|updates"
)
_EPOCHS = re.compile(r"(.*[_/])?(epoch|ep)")
_TIMES = re.compile(r"_?(timestamp|ts|wall_?time|unix_?time)")
_IDS = re.compile(
    r"(^|[_/])(rank|pid|tid|id|uid|job|jobid|port|gpu|cuda|device|node|version|v_num|line|lineno"
    r"|world_size|worker|process|task|eta|date|level|signal|python|torch)$|code$"
    r"|\.(py|cc?|cpp|cu|h|hpp|f90|go|rs|java|sh)$"
)
_QUALIFIERS = re.compile(
    r"(?i)train(ing)?|val(id(ation)?)?|test|eval|dev|avg|average|mean|best|total|learning|grad"
)
_VALIDATING = bounded(r"(?i)\b(val|valid|validation|validating|eval|evaluation|test)\b")
_FILLERS = frozenset(
    """a after and are at by for from has in info debug warning is of on over took than the to
    use used using was with found loaded saved""".split()  # noqa: SIM905
)


class Field(NamedTuple):
    name: str
    token: int | None  # among the line's runs of NUMBER_BYTES; None for a NaN or infinity
    is_assigned: bool = True  # by ':' or '=', and not only by a blank
    is_whole_number: bool = False


class Layout(NamedTuple):
    fields: tuple[Field, ...] = ()
    naming_tokens: tuple[int, ...] = ()  # the digits in its names, which tell lines apart
    cells: tuple[Field, ...] = ()  # of a table's row, which have no names of their own
    is_side_bar: bool = False  # its counter is not the run's
    is_stop: bool = False


def layout_of(line: str) -> Layout:
    """Returns where the line has which number. It must have one character for each byte."""
    if _STOP.search(line):
        return Layout(is_stop=True)
    is_a_summary = "train_runtime" in line  # its loss is the mean of the whole run
    if is_a_summary or (is_not_progress(line) and not re.search(r"Error\W{1,4}\d", line)):
        return Layout()
    tokens = {match.start(): at for at, match in enumerate(_TOKEN.finditer(line))}
    if cells := _cells(line, tokens):
        return Layout(cells=cells)
    pairs = list(_pairs(line))
    fields = [field for name, match in pairs for field in _fields(name, match, tokens)]
    names = {field.name for field in fields}
    has_bar = bool(_BAR.search(line))
    is_side = is_side_task(line[: pairs[0][1].start() if pairs and not has_bar else _bar_at(line)])
    if COUNTER not in names and (counter := _unnamed_counter(line, pairs, has_bar)):
        fields += _fields("step", counter, tokens)
    if has_bar and not is_side and (rate := _RATE.search(line)):
        fields.append(Field(PERIOD if rate["period"] else SPEED, tokens.get(rate.start())))
    has_counter = any(field.name in (COUNTER, EPOCH) for field in fields)
    spare_words = len(re.findall(r"\b[A-Za-z]{2,}\b", line)) - 2 * len(pairs)
    fields = [
        field
        for field in fields
        if field.is_assigned or (spare_words <= 3 and (has_counter or not field.is_whole_number))
    ]
    if pairs and _VALIDATING.search(line[: _first_metric_at(pairs)]):
        fields = [_as_validation(field) for field in fields]
        is_side = is_side or has_bar or TOTAL in {field.name for field in fields}
    naming = (
        at
        for start, at in tokens.items()
        for _, match in pairs
        if match.start() <= start < match.end("name") and re.search(r"\d", match["name"])
    )
    unique = {field.name: field for field in reversed(fields)}
    return Layout(tuple(reversed(unique.values())), tuple(naming), is_side_bar=is_side)


def _bar_at(line: str) -> int:
    return bar.start() if (bar := _BAR.search(line)) else 0


def _first_metric_at(pairs: list[tuple[str, re.Match[str]]]) -> int:
    """Returns where the first metric's name begins, so that a word before it can qualify all."""
    for name, match in pairs:
        if not _special_name(name):
            is_qualified = bool(_VALIDATING.search(name.replace("_", " ")))
            return 0 if is_qualified else match.start()
    return 0


def _as_validation(field: Field) -> Field:
    is_named_so = field.name.startswith(("#", "train")) or _VALIDATING.search(
        field.name.replace("_", " ")
    )
    return field if is_named_so or field.name == SPEED else field._replace(name=f"val_{field.name}")


def _pairs(line: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each name, with the words before it that belong to it, and its match."""
    end = 0
    for match in _PAIR.finditer(line):
        name = match["name"].strip(".").lower()
        before = _WORDS_BEFORE.search(line[max(end - 1, match.start() - 80, 0) : match.start()])
        words = before[1].lower().split() if before else []
        end = match.end()
        if name in _FILLERS:
            continue
        is_whole_phrase = match["sign"].strip() and _FILLERS.isdisjoint(words)
        if not is_whole_phrase or len(words) >= MOST_WORDS:
            words = [word for word in words[-1:] if _QUALIFIERS.fullmatch(word)]
        yield name if _special_name(name) and not words[1:] else "_".join([*words, name]), match


def _special_name(name: str) -> str | None:
    kinds = (COUNTER, _COUNTERS), (EPOCH, _EPOCHS), (TIME, _TIMES)
    is_a_rate = re.search(
        r"(per_|s/|time[_/](?!total_timesteps))\w+$|^(loss|acc)|_(loss|acc)_", name
    )
    return None if is_a_rate else next((k for k, names in kinds if names.fullmatch(name)), None)


def _fields(name: str, match: re.Match[str], tokens: dict[int, int]) -> Iterator[Field]:
    value = match["value"]
    token = tokens.get(match.start("value"))
    is_finite = not value[-1].isalpha() and "inf" not in value.lower()
    if (is_finite and token is None) or _IDS.search(name):
        return
    special = _special_name(name)
    if special and is_finite:
        yield Field(special, token)
        if special == COUNTER and match["total"]:
            yield Field(TOTAL, tokens.get(match.start("total")))
    elif not special and not match["total"]:
        is_assigned = bool(match["sign"].strip())
        yield Field(name[:80], token if is_finite else None, is_assigned, value.isdecimal())


def _unnamed_counter(
    line: str, pairs: list[tuple[str, re.Match[str]]], has_bar: bool
) -> re.Match[str] | None:
    """Returns a count such as '[120/500]' that no name claims, in a bar or beside metrics."""
    claimed = {match.start("value") for _, match in pairs}
    found = (each for each in _LEADING_COUNTER.finditer(line) if each.start("value") not in claimed)
    return next(found, None) if has_bar or pairs else None


def _cells(line: str, tokens: dict[int, int]) -> tuple[Field, ...]:
    """Returns the numbers of a line that has nothing else, but perhaps a bar after them."""
    end = line.rfind(" ", 0, _bar_at(line)) if _BAR.search(line) else len(line)
    cells = []
    for word in re.finditer(r"[^\s|,;]+", line[: max(0, end)]):
        if not (cell := _CELL.fullmatch(word[0])):
            return ()
        is_finite = cell[1][-1].isdigit() or cell[1].endswith(".")
        cells.append(Field("", tokens.get(word.start()) if is_finite else None))
    return tuple(cells) if len(cells) > 1 else ()


def under_header(header: str, cells: tuple[Field, ...]) -> tuple[Field, ...] | None:
    """Returns the cells with the names that this line gives them, or None if it is no header."""
    text = header.strip(" \t#|")
    for separator in (r" *[|,;\t] *| {2,}", r"[\s|]+"):
        names = re.split(separator, text)
        if len(names) == len(cells) and all(map(_HEADING.fullmatch, names)):
            lowered = (name.lower().replace(" ", "_")[:80] for name in names)
            fields = (
                x._replace(name=_special_name(n) or n) for n, x in zip(lowered, cells, strict=True)
            )
            return tuple(field for field in fields if not _IDS.search(field.name))
    return None
