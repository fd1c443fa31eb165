"""Reads a filter as people type it."""

import re
from collections.abc import Mapping, Sequence

from gpuview.model.hostlist import split_list
from gpuview.model.text import clean, suggest
from gpuview.tables.column_types import USER, ColumnType
from gpuview.tables.filter import Filter, FilterError, Term

Vocabulary = Mapping[str, Sequence[ColumnType]]  # each field's types, in all tables

MAX_LENGTH = 2000
LANGUAGE = (
    ("user:alice,bob", "one of these; users and jobs match whole values; me is you"),
    ("job:4821", "a job, with its array's tasks; job:4821_3 is one task"),
    ("account:six*", "* stands for anything"),
    ("name:bert name=bert", "text that has this in it; text that is just this"),
    ("node:gpu[01-04]", "a host list"),
    ("gpus>=4 util<10", "numbers, with < <= = >= >; also mem>16G, time>2h"),
    ("!partition:debug", "! negates a term"),
    ('bert "lr=0.1"', "bare words search the row's text; quotes keep anything as a word"),
)
_TOKEN = re.compile(r'(?:"[^"]*"?|[^\s"])+')
_SIGN = re.compile(r">=|<=|!=|==|[:=<>]")
_TERM = re.compile(rf"([A-Za-z_]+)({_SIGN.pattern})(.*)")
_UNIT = re.compile(
    r"%|[kmgtp](i?b)?|[sdhw]|(sec|second|min|minute|hr|hour|day|week)s?", re.IGNORECASE
)


def parse(text: str, vocabulary: Vocabulary, me: str) -> Filter:
    if len(text) > MAX_LENGTH:
        raise FilterError(f"a filter may have {MAX_LENGTH:,} characters at most")
    tokens = _joined(_TOKEN.findall(clean(text)), vocabulary)
    return checked(Filter(tuple(_term(token, vocabulary) for token in tokens)), vocabulary, me)


def checked(wanted: Filter, vocabulary: Vocabulary, me: str) -> Filter:
    """Validates a filter, replaces the user 'me', and notes how ambiguous terms were read.

    Raises FilterError for a term that suits no table.
    """
    terms = []
    for term in wanted.terms:
        if term.field:
            types = vocabulary[term.field]
            suited = next((each for each in types if not term.mistake(each)), None)
            if suited is None:
                raise FilterError(term.mistake(types[0]))
            if suited.matcher is USER.matcher:
                term = term._replace(values=tuple(me if v == "me" else v for v in term.values))
            if doubt := next(filter(None, map(suited.reading, term.values)), None):
                term = term._replace(reading=f"{term.field} {doubt}")
        terms.append(term)
    return Filter(tuple(terms))


def _joined(tokens: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    """Joins the tokens of terms typed with spaces, such as 'util < 10' or 'user:alice, bob'.

    An 'and' between terms is dropped, since all terms must hold anyway.
    """
    joined: list[str] = []
    for at, token in enumerate(tokens):
        if joined and _continues(joined[-1].removeprefix("!"), token, vocabulary):
            joined[-1] += token
        elif token.lower() not in ("and", "&&") or at in (0, len(tokens) - 1):
            joined.append(token)
    return joined


def _continues(last: str, token: str, vocabulary: Vocabulary) -> bool:
    if last.lower() in vocabulary:
        return bool(_SIGN.match(token))
    if not (term := _TERM.fullmatch(last)) or _TERM.fullmatch(token.removeprefix("!")):
        return False
    if not term[3] or term[3].endswith(",") or token.startswith(","):
        return True
    is_number = any(each.parse for each in vocabulary.get(term[1].lower(), ()))
    return is_number and term[3][-1].isdecimal() and bool(_UNIT.fullmatch(token))


def _term(token: str, vocabulary: Vocabulary) -> Term:
    negated = token.startswith("!")
    body = token.removeprefix("!")
    if token.count('"') % 2:
        raise FilterError("a quote is not closed")
    if not (match := _TERM.fullmatch(body)):
        if not (word := body.replace('"', "")):
            raise FilterError(f"'{token}' needs a word or a term")
        is_or = body.lower() in ("or", "||")
        reading = f"'{body}' is searched for as a word; for one of several, write user:a,b"
        return Term(token, None, "", (word,), negated, reading if is_or else None)
    field = match[1].lower()
    sign = match[2]
    values = split_list(match[3].replace('"', ""))
    if field not in vocabulary:
        hint = suggest(field, vocabulary) or "; to search for it, put it in quotes"
        raise FilterError(f"no field '{field}'{hint}")
    if not (values := list(filter(None, map(str.strip, values)))):
        raise FilterError(f"'{token}' needs a value")
    if sign in ("!=", "=="):
        negated = negated != (sign == "!=")
        sign = "="
    return Term(token, field, sign, tuple(values), negated)
