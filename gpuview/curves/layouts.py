"""Finds the named numbers in one line of a log, by its shape and not by its program.

Lines that differ only in their digits have the same layout, so it is worked out once.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from types import MappingProxyType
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
LONGEST_NAME = 60

_TOKEN = re.compile(r"[0-9.eE+-]+")
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:nan|inf(?:inity)?)(?:\.0)?"
_UNIT = r"(?P<unit>%|m?s|s/it|it/s|[KMGT]i?B|[kKMGx])?"
_PAIR = bounded(
    r"(?<![\w/@.])(?P<name>[A-Za-z_][\w/@.]*(?:-[A-Za-z]\w*)?)(?: ?\([\w/%]+\))?['\"]?"
    r"(?P<sign> *[:=|] *| +|\t *)(?:['\"\[] *)?(?:(?:tensor|Array|np\.float\d\d)\(\[?)?"
    rf"(?P<value>{_NUMBER})(?:\]?(?: ?/ *| of )(?P<total>\d+))?{_UNIT}(?!\w|[:/.-]\d|%\||(?<=%)\|)"
)
_LEADING_COUNTER = bounded(r"(?:^|[\[|━█ ]|\] ?\[) *(?P<value>\d+) ?/ ?(?P<total>\d+)(?=[\] ,)]|$)")
_EPOCH_BEFORE_A_COUNTER = bounded(r"(?:\[|: ) *(?P<value>\d+)(?:/\d+)?\]? ?(?=\[ *\d+ ?/ ?\d)")
_BAR_END = bounded(r"\d<[^\]]*(?:/s|s/\w+)\]")
_RATE = bounded(
    r"(?<![\d.])(?P<value>\d+(?:\.\d+)?) ?(?:(?P<period>s/(?:it|step|batch))|(?:it|step|batch)/s)\b"
)
_BAR = bounded(r"\d%\||\d% [━╸─]| ━━")
_WORDS_BEFORE = bounded(r"(?:^|[^\w ]|\d |  ) ?((?:[A-Za-z]+ ){1,9})$")
_CELL = re.compile(rf"({_NUMBER})(?:/(\d+)|[A-Za-z%]{{1,3}})?:?")
_HEADING = re.compile(r"[A-Za-z][^\s:=]*(?: [^\s:=]+){0,2}")
_STOP = bounded(r"CANCELLED AT .* DUE TO (JOB REQUEUE|PREEMPTION|NODE FAILURE|TIME LIMIT)")

_COUNTERS = re.compile(
    r"(.*[_/])?(global_?step|step|iter|iteration|itr|it|batch|batch_idx|num_updates|update|"
    r"total_timesteps|timestep|episode|round|generation|cycle)|(total_)?(steps|iters|updates)"
)
_EPOCHS = re.compile(r"(.*[_/])?(epoch|ep)")
_TIMES = re.compile(r"_?(timestamp|ts|wall_?time|unix_?time)")
_IDS = re.compile(
    r"(^|[_/])(rank|pid|tid|id|uid|job|jobid|port|gpu|cuda|device|node|version|v_num|line|lineno"
    r"|world_size|worker|process|task|eta|date|level|signal|python|torch|seed|fold|trial)$|code$"
    r"|\.(py|cc?|cpp|cu|h|hpp|f90|go|rs|java|sh)$"
)
_QUALIFIERS = re.compile(
    r"(?i)train(ing)?|val(id?|idation)?|test|eval|dev|avg|average|mean|best|total|learning|grad"
)
_VALIDATING = bounded(r"(?i)\b(val|valid?|validation|validating|eval|evaluation|test)\b")
_PREFIXES = frozenset(("info", "debug", "warning", "am", "pm"))  # that end a logger's prefix
_FILLERS = _PREFIXES | frozenset(
    """a after and are at by for from has in is of on over took than the to
    use used using was with found loaded saved""".split()  # noqa: SIM905
)


class Field(NamedTuple):
    token: int | None  # among the line's runs of NUMBER_BYTES; None for a NaN or infinity
    is_assigned: bool = True  # by ':' or '=', and not only by a blank
    is_whole_number: bool = False
    scale: float = 1  # of a counter such as 12K


class Layout(NamedTuple):
    fields: Mapping[str, Field] = MappingProxyType({})
    naming_tokens: tuple[int, ...] = ()  # the digits in its names, which tell lines apart
    cells: tuple[Field, ...] = ()  # of a table's row, which have no names of their own
    is_bar: bool = False  # its numbers are drawn again and again
    is_side_task: bool = False  # its counter is not the run's
    is_stop: bool = False

    def named(self, names: Sequence[str]) -> "Layout":
        """Returns the layout of a table's row under these names, if its step is a whole number."""
        cells = zip(names, self.cells, strict=True)
        fields = {name: cell for name, cell in cells if not _IDS.search(name)}
        fits = COUNTER not in fields or fields[COUNTER].is_whole_number
        return self._replace(fields=fields) if fits else self


_Pairs = list[tuple[str, re.Match[str]]]


def layout_of(line: str) -> Layout:
    """Returns where the line has which number."""
    if _STOP.search(line):
        return Layout(is_stop=True)
    is_a_summary = "train_runtime" in line  # its loss is the mean of the whole run
    if is_a_summary or (is_not_progress(line) and not re.search(r"Error\W{1,4}\d", line)):
        return Layout()
    tokens = {match.start(): at for at, match in enumerate(_TOKEN.finditer(line))}
    if cells := _cells(line, tokens):
        return Layout(cells=cells, is_bar=bool(_bar_at(line)))
    line = _without_a_stray_bar(line)
    pairs = list(_pairs(line))
    has_bar = bool(_bar_at(line))
    is_side = is_side_task(line[: pairs[0][1].start() if pairs and not has_bar else _bar_at(line)])
    fields = _fields_of_line(line, pairs, tokens)
    if has_bar and not is_side and (rate := _RATE.search(line)):
        fields[PERIOD if rate["period"] else SPEED] = Field(tokens.get(rate.start()))
    if pairs and _VALIDATING.search(line[: _first_metric_at(pairs)]):
        fields = {_as_validation(name): field for name, field in fields.items()}
        is_side = is_side or has_bar or TOTAL in fields
    naming = tuple(
        tokens[token.start()]
        for _, match in pairs
        for token in _TOKEN.finditer(line, *match.span("name"))
        if token.start() in tokens and re.search(r"\d", token[0])
    )
    is_bar = has_bar and not _printed_after_a_bar(line)
    return Layout(fields, naming, is_bar=is_bar, is_side_task=is_side)


def _printed_after_a_bar(line: str) -> str:
    return line[end.end() :].rstrip() if (end := _BAR_END.search(line)) else ""


def _without_a_stray_bar(line: str) -> str:
    """Blanks out a bar that a report was printed after, unless it gives that report's step."""
    report = _printed_after_a_bar(line)
    has_a_counter = any(_special_name(name) == COUNTER for name, _ in _pairs(report))
    is_stray = report and (has_a_counter or is_side_task(line[: _bar_at(line)]))
    return report.rjust(len(line.rstrip())) if is_stray else line


def _fields_of_line(line: str, pairs: _Pairs, tokens: dict[int, int]) -> dict[str, Field]:
    """Returns the first field of each name, but no numbers that merely stand in a sentence."""
    found = [field for name, match in pairs for field in _fields(name, match, tokens)]
    if epoch := _EPOCH_BEFORE_A_COUNTER.search(line):
        field = Field(tokens.get(epoch.start("value")))
        found = [
            *(x for x in found if x[0] == COUNTER or x[1].token != field.token),
            (EPOCH, field),
        ]
    if COUNTER not in dict(found) and (counter := _unnamed_counter(line, pairs, epoch)):
        found += _fields("step", counter, tokens)
    has_counter = is_numbered([name for name, _ in found])
    is_terse = len(re.findall(r"\b[A-Za-z]{2,}\b", line)) - 2 * len(pairs) <= MOST_WORDS
    fields: dict[str, Field] = {}
    for name, field in found:
        if field.is_assigned or (is_terse and (has_counter or not field.is_whole_number)):
            fields.setdefault(name, field)
    return fields


def is_numbered(names: Sequence[str]) -> bool:
    """Returns whether a step or an epoch is among the names."""
    return COUNTER in names or EPOCH in names


def _bar_at(line: str) -> int:
    return bar.start() + 1 if (bar := _BAR.search(line)) else 0


def _first_metric_at(pairs: _Pairs) -> int:
    """Returns where the first metric's name begins, so that a word before it can qualify all."""
    for name, match in pairs:
        if not (_special_name(name) or match["total"]):
            is_qualified = bool(_VALIDATING.search(name.replace("_", " ")))
            return 0 if is_qualified else match.start()
    return 0


def _as_validation(name: str) -> str:
    is_named_so = name.startswith(("#", "train")) or _VALIDATING.search(name.replace("_", " "))
    return name if is_named_so or name == SPEED else f"val_{name}"


def _pairs(line: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each name, with the words before it that belong to it, and its match."""
    end = 0
    for match in _PAIR.finditer(line):
        name = match["name"].strip(".").lower()[:LONGEST_NAME]
        before = _WORDS_BEFORE.search(line[max(end, match.start() - 80) : match.start()])
        words = before[1].lower().split() if before else []
        end = match.end()
        if name in _FILLERS:
            continue
        words = list(takewhile(lambda word: word not in _PREFIXES, words[::-1]))[::-1]
        is_whole_phrase = match["sign"].strip() and _FILLERS.isdisjoint(words)
        if not is_whole_phrase or len(words) >= MOST_WORDS:
            words = [word for word in words[-1:] if _QUALIFIERS.fullmatch(word)]
        yield name if _special_name(name) and not words[1:] else "_".join([*words, name]), match


@lru_cache(maxsize=1000)
def _special_name(name: str) -> str | None:
    kinds = (COUNTER, _COUNTERS), (EPOCH, _EPOCHS), (TIME, _TIMES)
    is_a_rate = re.search(
        r"(per_|s/|time[_/](?!total_timesteps))\w+$|^(loss|acc)|_(loss|acc)_", name
    )
    return None if is_a_rate else next((k for k, names in kinds if names.fullmatch(name)), None)


def _fields(name: str, match: re.Match[str], tokens: dict[int, int]) -> Iterator[tuple[str, Field]]:
    value = match["value"]
    token = tokens.get(match.start("value"))
    is_finite = _is_finite(value)
    if (is_finite and token is None) or _IDS.search(name):
        return
    special = _special_name(name)
    scale = {"k": 1e3, "K": 1e3, "M": 1e6}.get(match.groupdict().get("unit", ""), 1)
    if special == COUNTER and (value.isdecimal() or scale > 1):
        yield COUNTER, Field(token, scale=scale)
        if match["total"]:
            yield TOTAL, Field(tokens.get(match.start("total")))
    elif special in (EPOCH, TIME) and is_finite:
        yield special, Field(token)
    # The count of episodes is kept, since it may be the only sign of reinforcement learning.
    if name == "episode" or not (special or match["total"]):
        is_assigned = bool(match["sign"].strip())
        yield name, Field(token if is_finite else None, is_assigned, value.isdecimal())


def _is_finite(number: str) -> bool:
    return "n" not in number.lower()


def _unnamed_counter(line: str, pairs: _Pairs, epoch: re.Match[str] | None) -> re.Match[str] | None:
    """Returns a count such as '[120/500]' that no name claims, in a bar or beside metrics."""
    claimed = {match.start("value") for _, match in pairs}
    counts = _LEADING_COUNTER.finditer(line, epoch.end() if epoch else 0)
    found = (each for each in counts if each.start("value") not in claimed)
    return next(found, None) if pairs or _bar_at(line) else None


def _cells(line: str, tokens: dict[int, int]) -> tuple[Field, ...]:
    """Returns the numbers of a line that has nothing else, but perhaps a bar after them."""
    end = line.rfind(" ", 0, _bar_at(line)) if _bar_at(line) else len(line)
    cells = []
    for word in re.finditer(r"[^\s|,;]+", line[: max(0, end)]):
        if not (cell := _CELL.fullmatch(word[0])):
            return ()
        token = tokens.get(word.start()) if _is_finite(cell[1]) else None
        cells.append(Field(token, is_whole_number=cell[1].isdecimal()))
    return tuple(cells) if len(cells) > 1 else ()


def under_header(header: str, row: str, width: int) -> tuple[str, ...]:
    """Returns the names that a line gives to the cells of a row, or none if it is no header."""
    text = header.strip(" \t#|")
    ends = [0, *(cell.end() for cell in re.finditer(r"\S+", row))]
    is_aligned = len(header.rstrip()) == ends[-1] and all(
        header[at : at + 1] < "!" for at in ends[1:]
    )
    for names in (
        re.split(r"[|,;\t]|  ", text),
        text.replace("|", " ").split(),
        [header[start:end] for start, end in pairwise(ends) if is_aligned],
    ):
        headings = [name.strip().lower() for name in names if name.strip()]
        if len(headings) == width and all(map(_HEADING.fullmatch, headings)):
            joined = (name.replace(" ", "_")[:LONGEST_NAME] for name in headings)
            return tuple(_special_name(name) or name for name in joined)
    return ()
