"""Finds the lines of a log that belong to a failure."""

import re
from collections.abc import Iterator, Sequence

from gpuview.logs.causes import EXCEPTION, KEYWORDS, cause_of
from gpuview.logs.lines import TRACEBACK, Block, Line
from gpuview.logs.patterns import bounded
from gpuview.logs.places import place_in
from gpuview.logs.refinements import refined
from gpuview.model.log_scan import Cause, LogEvent, Weight

LONGEST_TRACEBACK = 600  # lines, with those that other ranks wrote meanwhile
LINES_BEFORE = 3  # lines of context for an event that has no traceback
MOST_CANDIDATES = 400  # lines that are examined in one block

_EXCEPTION = bounded(r"(?:[A-Za-z_]\w*\.)*([A-Za-z_]\w*)(?:\(\w+\))?(?:: |:?$)")
_TOP_FRAME = bounded(r"in (<module>|_run_module_as_main|_bootstrap\w*|_wrap|_worker_loop)$")
_FRAME = bounded(r'\s*File "|.*:\d+: \w*Warning')
_FIGURE = bounded(r"[\w.]+: +[-+]?[\d.]+(e[-+]?\d+)?\b")  # such as 'MeanSquaredError: 0.01'
_CLEAN_UP = bounded(r"(rm|rmdir): |.*: kill: ")
_QUOTED = bounded(r'"[^"]*"|\[[^\]]*,[^\]]*\]')
_CHAINED = bounded("During handling of the above|The above exception was the direct")
IGNORED = bounded("Exception ignored|Logging error|Error in atexit")
_GOES_ON = bounded(
    r"\b(retry|retrying|skip(ping|ped)?|ignor(ing|ed)|continuing|going on|fall(ing|s)? back"
    r"|reducing|trying (again|with|batch)|recovered)\b",
    re.IGNORECASE,
)
_WARNING = bounded(r"\b(WARN(ING)?|INFO|DEBUG)\b|[Ww]arning\b|(^|\[)[WI]\d{3,4} |\d: [WI] ")
_DEATH = bounded(
    r"terminated with exception|what\(\): |Assertion .* failed|^(Syntax|Indentation|Tab)Error: "
)
_RANK = bounded(r"\bRank (\d{1,6})\]|\bprocess (\d{1,2}) terminated")
_SPAWNED_RANK = bounded(r"-- Process (\d{1,2}) terminated")


def events_in(block: Block, span: range, lines_after: int) -> Iterator[tuple[int, LogEvent]]:
    """Yields the failure events in a span of the block, each after its line's index.

    `lines_after` is the number of lines in the log that follow the block.
    """
    candidates = block.ends_of_shapes(KEYWORDS, span)
    half = MOST_CANDIDATES // 2
    places = {*candidates[:half], *candidates[-half:]}
    # An exception's name may have none of the keywords.
    places.update([_end_of_traceback(block, at) for at in places if TRACEBACK in block.text(at)])
    for at in sorted(places):
        if event := _event(block, at):
            yield at, event._replace(lines_after=lines_after + len(block) - 1 - at)


def _event(block: Block, at: int) -> LogEvent | None:
    line = block.line(at)
    name = _EXCEPTION.match(line.message)
    header = _start_of_traceback(block, at) if name else None
    is_exception = bool(name and (header is not None or name[1].endswith(("Error", "Exception"))))
    is_exception &= header is not None or not _FIGURE.match(line.message)
    cause = cause_of(line.message) or (EXCEPTION if is_exception else None)
    if not cause or _is_source_code(block, at) or _CLEAN_UP.match(line.message):
        return None
    if header is None:
        weight = _weight_of_line(line, cause, is_exception)
    else:
        weight = _weight_of_traceback(block, header, at, cause)
    if not weight:
        return None
    first = max(0, at - LINES_BEFORE) if header is None else header
    leading = [each for _, each in _same_writer(block, line, range(first, at))]
    introduction = "" if header is None else block.text(max(0, header - 1))
    in_text = _RANK.search(line.message) or _SPAWNED_RANK.search(introduction)
    rank = line.rank or (in_text and in_text[in_text.lastindex or 0])
    return LogEvent(
        refined(cause, line.message) if cause is EXCEPTION else cause,
        line.text,
        weight,
        lines_after=0,
        traceback=tuple(each.text for each in leading),
        exception=name[1] if name and is_exception else None,
        rank=int(rank) if rank else None,
        node=line.host,
        place=place_in(each.message for each in reversed(leading)) if is_exception else None,
    )


def _same_writer(block: Block, line: Line, places: Sequence[int]) -> Iterator[tuple[int, Line]]:
    for at in places[:LONGEST_TRACEBACK]:
        if (other := block.line(at)).writer == line.writer and other.message:
            yield at, other


def _start_of_traceback(block: Block, end: int) -> int | None:
    """Returns the index of the header of the traceback that ends at `end`, or None.

    A few stray lines are allowed, as ranks without a prefix may write into each other's tracebacks.
    """
    strays = 0
    for at, line in _same_writer(block, block.line(end), range(end - 1, -1, -1)):
        if TRACEBACK in line.message:
            return at
        is_other_end = _EXCEPTION.match(line.message) or at == end - 1
        if not line.is_indented and (is_other_end or (strays := strays + 1) > 3):
            break
    return None


def _end_of_traceback(block: Block, header: int) -> int:
    following = _same_writer(block, block.line(header), range(header + 1, len(block)))
    return next((at for at, line in following if _EXCEPTION.match(line.message)), header)


def _is_source_code(block: Block, at: int) -> bool:
    line, before = block.line(at), block.line(max(0, at - 1))
    is_in_a_frame = line.is_indented and any(_FRAME.match(each.message) for each in (line, before))
    return is_in_a_frame or line.message.startswith("│")  # as Rich draws a traceback


def _weight_of_line(line: Line, cause: Cause, is_exception: bool) -> Weight | None:
    """Returns how serious a line outside a traceback is, or None if it only warns."""
    if cause.part in ("stop", "shutdown"):
        return "error"
    if "NCCL WARN" in line.message:  # NCCL has no higher level
        return "minor"
    if _DEATH.search(line.message) or cause.part == "symptom":
        return "fatal"
    if not is_exception and (_WARNING.search(line.text) or _GOES_ON.search(line.message)):
        return "minor" if re.search("stopping|exiting|abort", line.message, re.I) else None
    is_only_quoted = not is_exception and not cause_of(_QUOTED.sub("", line.message))
    return "minor" if cause.is_minor or cause is EXCEPTION or is_only_quoted else "error"


def _weight_of_traceback(block: Block, header: int, end: int, cause: Cause) -> Weight | None:
    """Returns how serious a traceback is, or None if Python ignored the exception.

    An uncaught exception's traceback starts in the outermost frame. A logged one has a preamble.
    """
    line = block.line(end)
    preamble = block.text(max(0, header - 1)) + block.text(header)
    following = _same_writer(block, line, range(end + 1, min(end + 12, len(block))))
    after = [each.message for _, each in following]
    if IGNORED.search(preamble):
        return None
    if cause is EXCEPTION and any(map(_CHAINED.search, after[:1])):
        return "minor"  # the program turned it into the chained exception that follows
    # PyTorch gives that prefix, and Hydra that footer, only to an uncaught exception.
    if line.rank or any("HYDRA_FULL_ERROR" in text for text in after):
        return "fatal"
    if line.level or "ERROR" in preamble or any(map(_GOES_ON.search, after[:1])):
        return "minor"
    if _TOP_FRAME.search(block.text(header + 1)):
        return "fatal"
    return "minor" if _GOES_ON.search(preamble) else "error"
