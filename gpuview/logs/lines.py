"""Splits a block of a log into lines, and finds the task, rank or host that wrote each."""

import json
import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from gpuview.logs.patterns import bounded
from gpuview.model.log import without_escapes
from gpuview.model.text import clean

LONGEST_LINE = 4096
TRACEBACK = "Traceback (most recent call last)"
MOST_PREFIXES = 4  # that are learnt from one block

_HEX_DIGITS = b"0123456789abcdef"
_JSON_RECORD = re.compile(rb'^\{".*\}', re.MULTILINE)
_JSON_TRACEBACK = re.compile(rb'^\{".*Traceback \(most', re.MULTILINE)
_JSON_TEXTS = (
    "message", "msg", "event", "log", "text", "exc_info", "exception", "traceback", "stack_trace",
)  # fmt: skip

# A progress bar that has not ended its line, so that the next message follows on the same line.
_OPEN_BAR = bounded(
    r"^.{0,999}\d/[\d?]+ \[[\d:]+<[^\]]{0,999}\] *(?=[^\s\]])|^.{1,999}?(?=\[rank\d+\]: Traceback)"
)
_PREFIX = bounded(
    r"(?: *(?P<task>\d{1,5}): "  # srun -l
    r"|\[rank(?P<rank>\d{1,6})\]: ?"  # PyTorch
    r"|\[(?:default\d+|\d+,\d+)\](?:<std\w+>)?:(?: (?! ))?"  # torchrun --tee, mpirun --tag-output
    r"|(?P<host>[a-z][a-z.-]{0,40}\d[a-z\d.-]{0,40}): "  # DeepSpeed
    r"|\(\w[^()]{0,60} pid=\d+[^()]{0,40}\) "  # Ray, vLLM
    r"|(?P<level>ERROR) \d\d-\d\d [\d:]{8} \[[^\]]{0,80}\] "  # vLLM
    r"|\[?\d{4}-\d\d-\d\d[ T][\d:.,]{8,18}Z?\]? "
    r")*"
)


class Line(NamedTuple):
    text: str  # as it is shown
    message: str  # without the prefixes of launchers
    task: str | None
    rank: str | None
    host: str | None
    level: str | None

    @property
    def writer(self) -> tuple[str | None, ...]:
        return self.task, self.rank, self.host

    @property
    def is_indented(self) -> bool:
        return self.message[:1] in (" ", "")


def parse_line(text: str, learnt: Sequence[re.Pattern[str]] = ()) -> Line:
    """Splits the launchers' prefixes from a line, and then one that was learnt from its log."""
    text = _OPEN_BAR.sub("", text, count=1) if "[" in text else text
    prefix = _PREFIX.match(text)
    assert prefix  # it may be empty
    message = text[prefix.end() :]
    own = next(filter(None, (pattern.match(f"{message} ") for pattern in learnt)), None)
    message = message[own.end() :] if own else message
    return Line(text, message, *prefix.group("task", "rank", "host", "level"))


def _from_json(line: re.Match[bytes]) -> bytes:
    """Returns the texts of a JSON record, each on lines of its own."""
    try:
        values = map(json.loads(line[0]).get, _JSON_TEXTS)
    except (ValueError, RecursionError):
        return line[0]
    texts = (value.rstrip("\n") for value in values if isinstance(value, str))
    return "\n".join(texts).encode(errors="replace") or line[0]


@cache
def _pattern(word: str) -> re.Pattern[bytes]:
    """Returns a pattern for the word and the rest of its line, so that a line matches once.

    It searches twice as fast as `in` does.
    """
    return re.compile(re.escape(word.encode()) + b".*")


class Block:
    """A run of a log's lines, which can be searched by shape.

    A line's shape is its text without hexadecimal digits. Most lines of a large log differ only in
    their numbers, so each shape is examined only once.
    """

    def __init__(self, data: bytes) -> None:
        # Each state of a progress bar is a line. A file system may leave zeros where writes met.
        data = data.replace(b"\0", b"")
        self._has_traceback = TRACEBACK.encode() in data
        if self._has_traceback and _JSON_TRACEBACK.search(data):
            data = _JSON_RECORD.sub(_from_json, data)
        self._lines = data.splitlines()
        self._parsed: dict[int, Line] = {}
        self._shapes = (data + b" ").translate(None, _HEX_DIGITS).splitlines()[: len(self._lines)]
        if len(self._shapes) != len(self._lines):  # a line of only digits stood between \r and \n
            self._shapes = [line.translate(None, _HEX_DIGITS) for line in self._lines]

    def __len__(self) -> int:
        return len(self._lines)

    def text(self, at: int) -> str:
        data = self._lines[at]
        text = data[:LONGEST_LINE].removeprefix(BOM_UTF8).decode(errors="replace")
        cut = "…" if len(data) > LONGEST_LINE else ""
        return (text if text.isprintable() else clean(without_escapes(text))).rstrip() + cut

    def line(self, at: int) -> Line:
        if at not in self._parsed:
            self._parsed[at] = parse_line(self.text(at), self._prefixes)
        return self._parsed[at]

    @cached_property
    def _prefixes(self) -> list[re.Pattern[str]]:
        """Returns patterns for whatever stands before a traceback's header and its first frame."""
        if not self._has_traceback:
            return []
        patterns = []
        for at in self.ends_of_shapes([TRACEBACK.lower()], range(len(self) - 1))[-MOST_PREFIXES:]:
            prefix, found, _ = parse_line(self.text(at)).message.partition(TRACEBACK)
            if found and prefix.strip():
                pattern = bounded(re.sub(r"(\\ )*\d+", r" *\\d+", re.escape(prefix)))
                following = (self.text(each) for each in range(at + 1, min(at + 9, len(self))))
                if any(pattern.match(parse_line(text).message) for text in following):
                    patterns.append(pattern)
        return patterns

    def ends_of_shapes(self, words: Sequence[str], span: range) -> list[int]:
        """Returns the indices of the first and last line of each shape with one of the words.

        The words must be in lower case.
        """
        shapes = self._shapes[span.start : span.stop]
        last = dict(zip(shapes, span, strict=True))
        found = self._having(words, list(last.values()))
        first = dict(zip(reversed(shapes), reversed(span), strict=True)) if found else {}
        return sorted({*found, *(first[self._shapes[at]] for at in found)})

    def like(self, examples: Iterable[int]) -> list[int]:
        """Returns the indices of all lines that have the same shape as one of the examples."""
        wanted = {self._shapes[at] for at in examples}
        return [at for at, shape in enumerate(self._shapes) if shape in wanted] if wanted else []

    def _having(self, words: Sequence[str], places: Sequence[int]) -> set[int]:
        lines = [self._lines[at] for at in places]
        joined = b"\n".join(lines).lower()
        found = [match.start() for word in words for match in _pattern(word).finditer(joined)]
        ends = list(accumulate(len(line) + 1 for line in lines)) if found else []
        return {places[bisect_right(ends, start)] for start in found}
