"""The one filter language: `user:alice,bob gpus>=4 !state:pending word`."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any, NamedTuple, TypeVar

from gpuview.model.hostlist import split_list
from gpuview.model.text import clean, suggest
from gpuview.tables.column import Column
from gpuview.tables.column_types import JOB, TEXT, WORD, ColumnType, Predicate

R = TypeVar("R")

MAX_LENGTH = 2000
LANGUAGE = (
    ("user:alice,bob", "one of these; users and jobs match whole values"),
    ("job:4821", "a job, with its array's tasks; job:4821_3 is one task"),
    ("account:six*", "* stands for anything"),
    ("name:bert name=bert", "text that has this in it; text that is just this"),
    ("node:gpu[01-04]", "a host list"),
    ("gpus>=4 util<10", "numbers, with < <= = >= >; also mem>16G, time>2h"),
    ("!partition:debug", "! negates a term"),
    ('bert "lr=0.1"', "bare words search the row's text; quotes keep anything as a word"),
)

_TOKEN = re.compile(r'(?:"[^"]*"?|[^\s"])+')
_TERM = re.compile(r"([A-Za-z_]+)(>=|<=|!=|[:=<>])(.*)")
_COMPARE = {
    ":": operator.eq, "=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip


class FilterError(ValueError):
    """The message is a hint for whoever typed the filter."""


class Term(NamedTuple):
    text: str  # as typed
    field: str | None  # None for a bare word
    operator: str
    values: tuple[str, ...]
    negated: bool

    def predicate(self, column_type: ColumnType) -> Predicate:
        if column_type.parse:
            compare, numbers = (
                _COMPARE[self.operator],
                [column_type.parse(each) for each in self.values],
            )
            return lambda value: any(compare(value, number) for number in numbers)
        if self.operator not in ":=":
            raise ValueError(f"'{self.field}' is not a number: write {self.field}:…")
        matcher = (
            WORD.matcher if self.operator == "=" and column_type is TEXT else column_type.matcher
        )
        predicates = [matcher(wanted) for wanted in self.values]
        one: Predicate = (
            predicates[0]
            if len(predicates) == 1
            else lambda item: any(predicate(item) for predicate in predicates)
        )
        return lambda value: one(value) if isinstance(value, str | bool) else any(map(one, value))


def fields_of(columns: Iterable[Column[R]]) -> dict[str, Column[R]]:
    listed = list(columns)
    by_key = {column.key: column for column in listed if column.exported}
    return by_key | {term: column for column in listed for term in column.aliases}


@dataclass(frozen=True)
class Filter:
    """A row is kept if it matches every term."""

    terms: tuple[Term, ...] = ()

    @classmethod
    def parse(cls, text: str, vocabulary: Mapping[str, Column[Any]]) -> "Filter":
        """The vocabulary holds the fields of every table, as one filter serves them all."""
        if len(text) > MAX_LENGTH:
            raise FilterError(f"a filter may have {MAX_LENGTH:,} characters at most")
        parsed = cls(tuple(_term(token, vocabulary) for token in _TOKEN.findall(clean(text))))
        parsed.check(vocabulary)
        return parsed

    def check(self, vocabulary: Mapping[str, Column[Any]]) -> None:
        try:
            for term in self.terms:
                if term.field:
                    term.predicate(vocabulary[term.field].type)
        except ValueError as error:
            raise FilterError(str(error)) from None

    def __str__(self) -> str:
        return " ".join(term.text for term in self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def wanted(self, field: str) -> tuple[str, ...]:
        """The values that the first positive term on this field asks for."""
        terms = (term for term in self.terms if term.field == field and not term.negated)
        return next((term.values for term in terms), ())

    def admits(self, field: str, column_type: ColumnType, value: object) -> bool:
        """Whether this one value passes the terms on its field."""
        return all(
            term.predicate(column_type)(value) != term.negated for term in self.only(field).terms
        )

    def only(self, *fields: str) -> "Filter":
        return Filter(tuple(term for term in self.terms if term.field in fields))

    def with_term(self, field: str, *values: str, sign: str = ":") -> "Filter":
        """In place of the terms that it has on this field. With no values, they just go."""
        kept = tuple(term for term in self.terms if term.field != field)
        quoted = (f'"{value}"' if " " in value else value for value in values)
        term = Term(f"{field}{sign}{','.join(quoted)}", field, sign, values, False)
        return Filter((*kept, term) if values else kept)

    def ignored(self, columns: Iterable[Column[R]]) -> list[Term]:
        known = fields_of(columns)
        return [term for term in self.terms if term.field and term.field not in known]

    def apply(self, columns: Sequence[Column[R]], rows: Sequence[R]) -> Sequence[R]:
        known = fields_of(columns)
        # Words come last: they are the costly ones.
        for term in sorted(self.terms, key=lambda term: term.field is None):
            if term.field is None:
                found = _search(columns, rows, term.values[0].lower())
            elif column := known.get(term.field):
                found = _test_each(
                    column.filter_value or column.value, rows, term.predicate(column.type)
                )
            else:
                continue
            rows = list(compress(rows, map(operator.not_, found) if term.negated else found))
        return rows

    def unjudged(self, columns: Sequence[Column[R]], rows: Sequence[R]) -> int:
        """How many rows no term rules out, and at least one cannot tell about."""
        known = fields_of(columns)
        doubtful = {
            term: column
            for term in self.terms
            if (column := known.get(term.field or "")) and column.may_be_unread
        }
        if not doubtful:
            return 0
        rows = Filter(tuple(term for term in self.terms if term not in doubtful)).apply(
            columns, rows
        )
        unread: set[int] = set()
        for term, column in doubtful.items():
            here = {id(row) for row in rows if column.is_unread(row, term.values)}
            kept = here.union(map(id, Filter((term,)).apply(columns, rows)))
            rows, unread = [row for row in rows if id(row) in kept], unread | here
        return sum(id(row) in unread for row in rows)


def _term(token: str, vocabulary: Mapping[str, Column[Any]]) -> Term:
    negated, body = token.startswith("!"), token.removeprefix("!")
    if token.count('"') % 2:
        raise FilterError("a quote is not closed")
    if not (match := _TERM.fullmatch(body)):
        if not (word := body.replace('"', "")):
            raise FilterError(f"'{token}' needs a word or a term")
        return Term(token, None, "", (word,), negated)
    field, sign, values = match[1].lower(), match[2], split_list(match[3].replace('"', ""))
    if field not in vocabulary:
        hint = suggest(field, vocabulary) or "; to search for it, put it in quotes"
        raise FilterError(f"no field '{field}'{hint}")
    if not values:
        raise FilterError(f"'{token}' needs a value")
    if sign == "!=":
        sign, negated = "=", not negated
    return Term(token, field, sign, tuple(values), negated)


def _test_each(value_of: Callable[[R], Any], rows: Sequence[R], predicate: Predicate) -> list[bool]:
    """Each distinct value is tested once: 100,000 jobs have a few hundred users."""
    values = list(map(value_of, rows))
    try:
        passed = {value for value in set(values) if value is not None and predicate(value)}
    except TypeError:  # mappings and lists
        return [value is not None and predicate(value) for value in values]
    return list(map(passed.__contains__, values)) if passed else [False] * len(values)


def _search(columns: Sequence[Column[R]], rows: Sequence[R], word: str) -> list[bool]:
    found = [False] * len(rows)
    for column in columns:
        is_text = not (column.max_width or column.live or column.is_number) or column.key == "pid"
        if column.priority is not None and is_text and _could_hold(column, word):
            for at in compress(count(), _holds_word(column, rows, word)):
                found[at] = True
    return found


def _holds_word(column: Column[R], rows: Sequence[R], word: str) -> Iterable[bool]:
    """Most columns do not have the word at all, which their few distinct values tell."""
    format = column.type.format
    try:
        distinct = set(map(column.value, rows)) - {None}
    except TypeError:  # mappings and lists
        return (word in (column.text(row) or "").lower() for row in rows)
    having = {value for value in distinct if word in format(value).lower()}
    return map(having.__contains__, map(column.value, rows)) if having else ()


def _could_hold(column: Column[R], word: str) -> bool:
    """Job ids are all different, so they cost the most to search, and have no letters."""
    return column.type is not JOB or not any(map(str.isalpha, word))
