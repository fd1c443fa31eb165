"""The one filter language: `user:alice,bob gpus>=4 !state:pending word`."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count
from typing import Any, NamedTuple, TypeVar

from gpuview.tables.column import Column
from gpuview.tables.column_types import JOB, NAME, PERCENTS, TEXT, WORD, ColumnType, Predicate

R = TypeVar("R")

SEARCH_BATCH = 4096  # rows, which stay in the processor's cache from one column to the next

_COMPARE = {
    ":": operator.eq, "=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge,
}  # fmt: skip


class FilterError(ValueError):
    """An invalid filter. The message is a hint for whoever typed it."""


class Term(NamedTuple):
    text: str  # as typed
    field: str | None  # None for a bare word
    operator: str
    values: tuple[str, ...]
    negated: bool
    reading: str | None = None  # a note on how the term was read, if it is ambiguous

    def mistake(self, column_type: ColumnType) -> str | None:
        """Returns why the term is invalid for a field of this type, or None if it is valid."""
        try:
            self.predicate(column_type)
        except ValueError as error:
            return str(error)
        return None

    def predicate(self, column_type: ColumnType) -> Predicate:
        if column_type.parse:
            compare = _COMPARE[self.operator]
            numbers = [column_type.parse(each) for each in self.values]
            return lambda value: any(compare(value, number) for number in numbers)
        if self.operator not in ":=":
            raise ValueError(f"'{self.field}' is not a number: write {self.field}:…")
        matcher = (
            WORD.matcher
            if self.operator == "=" and column_type in (TEXT, NAME)
            else column_type.matcher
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


class Filter(NamedTuple):
    """A list of terms. A row is kept if it matches every term."""

    terms: tuple[Term, ...] = ()

    def __str__(self) -> str:
        return " ".join(term.text for term in self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def readings(self) -> list[str]:
        return [term.reading for term in self.terms if term.reading]

    def wanted(self, field: str) -> tuple[str, ...]:
        """Returns the values that the first positive term on this field asks for."""
        terms = (term for term in self.terms if term.field == field and not term.negated)
        return next((term.values for term in terms), ())

    def admits(self, field: str, column_type: ColumnType, value: object) -> bool:
        """Returns whether the value passes all the terms on this field."""
        return all(
            term.predicate(column_type)(value) != term.negated for term in self.only(field).terms
        )

    def only(self, *fields: str) -> "Filter":
        return Filter(tuple(term for term in self.terms if term.field in fields))

    def without(self, *fields: str) -> "Filter":
        return Filter(tuple(term for term in self.terms if term.field not in fields))

    def with_term(self, field: str, *values: str, sign: str = ":") -> "Filter":
        """Returns the filter with its terms on this field replaced, or removed if no values."""
        kept = tuple(term for term in self.terms if term.field != field)
        quoted = (f'"{value}"' if " " in value else value for value in values)
        term = Term(f"{field}{sign}{','.join(quoted)}", field, sign, values, False)
        return Filter((*kept, term) if values else kept)

    def _columns(self, columns: Iterable[Column[R]]) -> dict[Term, Column[R]]:
        """Returns the column of each term that is valid for these columns.

        A field may be a list in one table and a count in another, as 'jobs' is.
        """
        known = fields_of(columns)
        named = (
            (term, known[term.field]) for term in self.terms if term.field and term.field in known
        )
        return {term: column for term, column in named if not term.mistake(column.type)}

    def ignored(self, columns: Iterable[Column[R]]) -> list[Term]:
        known = self._columns(columns)
        return [term for term in self.terms if term.field and term not in known]

    def apply(self, columns: Sequence[Column[R]], rows: Sequence[R]) -> Sequence[R]:
        known = self._columns(columns)
        # Bare words are applied last, since they cost the most.
        for term in sorted(self.terms, key=lambda term: term.field is None):
            if term.field is None:
                found = _search(columns, rows, term.values[0].lower())
            elif column := known.get(term):
                found = _test_each(
                    column.filter_value or column.value, rows, term.predicate(column.type)
                )
            else:
                continue
            rows = list(compress(rows, map(operator.not_, found) if term.negated else found))
        return rows

    def unjudged(self, columns: Sequence[Column[R]], rows: Sequence[R]) -> int:
        """Counts the rows that no term rules out, but that lack the data for at least one term."""
        doubtful = {term: c for term, c in self._columns(columns).items() if c.may_be_unread}
        if not doubtful:
            return 0
        rows = Filter(tuple(term for term in self.terms if term not in doubtful)).apply(
            columns, rows
        )
        unread: set[int] = set()
        for term, column in doubtful.items():
            here = {id(row) for row in rows if column.is_unread(row, term.values)}
            kept = here.union(map(id, Filter((term,)).apply(columns, rows)))
            rows = [row for row in rows if id(row) in kept]
            unread |= here
        return sum(id(row) in unread for row in rows)


def _test_each(value_of: Callable[[R], Any], rows: Sequence[R], predicate: Predicate) -> list[bool]:
    """Returns, for each row, whether its value passes the predicate.

    Each distinct value is tested only once, since 100,000 jobs have only a few hundred users.
    """
    values = list(map(value_of, rows))
    try:
        passed = {value for value in set(values) if value is not None and predicate(value)}
    except TypeError:  # mappings and lists
        return [value is not None and predicate(value) for value in values]
    return list(map(passed.__contains__, values)) if passed else [False] * len(values)


def _search(columns: Sequence[Column[R]], rows: Sequence[R], word: str) -> list[bool]:
    searched = [column for column in columns if _is_text(column) and _could_hold(column, word)]
    found = [False] * len(rows)
    for start in range(0, len(rows), SEARCH_BATCH):
        batch = rows[start : start + SEARCH_BATCH]
        for column in searched:
            for at in compress(count(start), _holds_word(column, batch, word)):
                found[at] = True
    return found


def _is_text(column: Column[R]) -> bool:
    is_figure = column.is_number or column.type is PERCENTS
    is_text = not (column.max_width or column.live or is_figure) or column.key == "pid"
    return is_text and column.priority is not None


def _holds_word(column: Column[R], rows: Sequence[R], word: str) -> Iterable[bool]:
    """Returns, for each row, whether the column's text contains the word; empty if none does.

    The distinct values are checked first: they are few, and most columns lack the word altogether.
    """
    format = column.type.format
    try:
        distinct = set(map(column.value, rows)) - {None}
    except TypeError:  # mappings and lists
        return (word in (column.text(row) or "").lower() for row in rows)
    having = {value for value in distinct if word in format(value).lower()}
    return map(having.__contains__, map(column.value, rows)) if having else ()


def _could_hold(column: Column[R], word: str) -> bool:
    """Returns False for a column of job ids if the word has a letter, which no id has.

    Job ids are all different, so they cost the most to search.
    """
    return column.type is not JOB or not any(map(str.isalpha, word))
