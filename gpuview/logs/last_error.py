"""Finds the message with which any program gave up: the last that reads like an error.

This serves where no known cause explains a log's end. It rests on what all programs share: a word
such as ERROR, a launcher's banner, and whether the program went on afterwards.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile

from gpuview.logs.causes import ERROR_MESSAGE, UNEXPLAINED, cause_of
from gpuview.logs.events import IGNORED
from gpuview.logs.lines import TRACEBACK, Block
from gpuview.logs.patterns import bounded
from gpuview.logs.places import place_in
from gpuview.logs.progress import reports_progress
from gpuview.logs.refinements import refined
from gpuview.model.log_scan import Cause, LogEvent

LINES_READ = 300
LONGEST_MESSAGE = 600  # characters of a line that are looked at
MOST_APART = 25  # lines between two of one error's messages
# A program has gone on if so many ordinary lines follow an error, or a vague complaint.
AFTER_A_FATAL_ERROR = 60
AFTER_AN_ERROR = 12
AFTER_A_COMPLAINT = 5
AFTER_A_SLIP = 2  # such as a command that a script did not find
INDENTED_SHARE = 0.25  # of an ordinary line, since such lines are mostly an error's details

_FATAL = bounded(
    r"\bFATAL\b|(?i:(?<!non-)\bfatal( \w+)? error|\bfatal ?[:!]|unrecoverable error)|forrtl: severe"
    r"|Fortran runtime error|^\W*ABORT\b|ERROR STOP|Exception in thread \"main\"|panicked at"
    r"|^panic:|LoadError: |Error in routine|ERROR on proc|^Error using |: error( #?\w+)?: "
)
_ERROR = bounded(
    r"\b(ERROR|CRITICAL|SEVERE)\b|(?i:\berror\b ?(#?\d+|\([^)]*\))? ?[:!~])|^[\W\d]*Error\b"
    r"|\w(Error|Exception)(:| in | *$|\()|\[(E::|Exception\b|(?i:error)\])|^\W*(?i:usage): "
    r"|(?i:\"(level|levelname|severity)\": ?\"(error|fatal|critical)\")"
    r"|\berror (\d+ )?(in|on|at|during|while) "
    r"|\b(?i:assert(ion)?).* failed|\b(syntax|run-?time) error\b|\w at \S+\.p[lm] line \d+[.,]"
)
_BY_THE_SHELL = bounded(r"\S: line \d+: (?!.*(Terminated|Killed|Done|kill: ))")
_COMPLAINT = bounded(
    r"\b(cannot|can't|could ?not|couldn't|unable to|failed|failure|invalid|not found|no such|denied"
    r"|does ?n[o']t exist|already exists|must (be|have)|illegal|unrecogni[sz]ed|not enough|error"
    r"|unknown (option|arg)|insufficient|exceed(s|ed)|exception|missing|undefined|unsupported"
    r"|abort\w*)\b",
    re.IGNORECASE,
)
# The word 'error' as a figure, a setting or a file's name, and lines that are no errors at all.
_HARMLESS = bounded(
    r"(?i:errors?\w*\W{0,4}(?: *[-+]?(\d*\.\d|\d+e-|0\b(?!x)|nan\b|none\b|false\b|\d+%|\d+ *$))"
    r"|error (\S+ ){0,5}(=|is|of|:)? *[-+]?\d*\.\d+(e[-+]?\d+)?\W*(\w+\W*)?$"
    r"|error[ _](rate|norm|est|bar|tol|file|path|log|out|analysis|corr|mess|hand|check|func)"
    r"|\b(no|0|zero|without|mean|max|maximum|relative|absolute|rms|l2|squared?|standard|std|test"
    r"|train(ing)?|valid\w*|total|average|avg)\.? (errors?|fail\w*)\b|fail\w*\W+0\b|non-?fatal"
    r"|\b(ignor(ed|ing)|retrying|skipping|falling back)\b)"
    r"|^\++ |^\W*(?i:note|warning|hint|tip)\b|Warning: |^.{0,60}\b(WARN(ING)?|INFO|DEBUG)\b"
    r"|^Use of uninit|^(rm|rmdir): "
    r"|Unable to register cu|^(srun|slurmstepd\S*): |^Traceback |^\s+(at |File \"|raise )"
)
_BANNER = bounded(
    r"MPI_ABORT was invoked|called MPI_Abort|BAD TERMINATION|^Execution halted|^Error termination"
    r"|non-zero (exit|status)|Exited with exit code|(?i:exit[ _](code|status))\W+[1-9]|^STOP [1-9]"
    r"|^g?make\S*: \*\*\* |^Exiting because|^KeyboardInterrupt|exiting improperly"
)
_FINISHED = bounded(
    r"\b(success\w*|completed?|finished|done|normal termination|total (wall|run) ?time|thank you)\b"
    r"|exit (code|status)\W+0\b",
    re.IGNORECASE,
)
# A share of the work is no finish, and a script says such things however its program has ended.
_NO_FINISH = bounded(
    r"\b(job|script)\b(?! done)|complete (log|doc)|not |unsuccess|(?<!10)\d ?%", re.IGNORECASE
)
_EPILOG = bounded(
    r"epilog|\bjob (stat(s|istics)|summary|efficiency)|resources? (used|usage)|command being timed",
    re.IGNORECASE,
)
_HEADING = bounded(r"^[^:]*(:|(?i:error)\W*)\s*(\(\S+\))?$")
_WORD = bounded(r"[^\W_]{2}")


def tells_of_finishing(message: str) -> bool:
    is_told = _FINISHED.search(message) and not _NO_FINISH.search(message)
    return bool(is_told) and not _complains(message)


def went_on(block: Block, at: int, most_lines: int = AFTER_AN_ERROR) -> bool:
    """Returns whether the program finished after that line, or wrote more than so many others."""
    after = [_message(block, each) for each in range(at + 1, min(at + LINES_READ, len(block)))]
    return any(map(tells_of_finishing, after)) or ordinary_lines(after) > most_lines


def last_error(block: Block, start: int, has_failed: bool) -> LogEvent | None:
    """Returns the likeliest line from `start` on. A log that has failed always has one."""
    start = max(start, len(block) - LINES_READ)
    messages = {at: _message(block, at) for at in range(start, len(block))}
    banners = [at for at, text in messages.items() if _BANNER.search(text)]
    if banners and not has_failed and _is_outlived(block, banners[-1]):
        messages = {at: text for at, text in messages.items() if at > banners[-1]}
        banners = []
    has_failed = has_failed or bool(banners)
    own = {at: text for at, text in _not_ignored(messages) if at not in banners}

    errors = _last_run_of([at for at, text in own.items() if _is_error(text)])
    is_fatal = any(_FATAL.search(own[at]) for at in errors)
    if errors and (is_fatal or has_failed):
        if not _is_outlived(block, errors[-1]):
            return _event(block, errors[0], is_guess=False)
    elif errors:
        event = _event(block, errors[0], is_guess=True)
        is_often_harmless = event.cause.is_minor or _BY_THE_SHELL.search(own[errors[-1]])
        if not went_on(block, errors[-1], AFTER_A_SLIP if is_often_harmless else AFTER_AN_ERROR):
            return event

    until = banners[0] if banners else len(block)
    if complaints := [at for at, text in own.items() if at < until and _complains(text)]:
        after = [own[at] for at in own if complaints[-1] < at < until]
        if ordinary_lines(after) <= (AFTER_A_COMPLAINT if has_failed else 0):
            return _event(block, complaints[-1], is_guess=True)
    if not has_failed:
        return None
    if errors:
        return _event(block, errors[0], is_guess=True)
    if banners and (cause := refined(UNEXPLAINED, messages[banners[0]])) is not UNEXPLAINED:
        return _event(block, banners[0], is_guess=False, cause=cause)
    said = [at for at, text in own.items() if at < until and not _HARMLESS.search(text)]
    if said and not reports_progress(own[said[-1]]):
        return _event(block, said[-1], is_guess=True, cause=UNEXPLAINED)
    return None


def _not_ignored(messages: Mapping[int, str]) -> Iterator[tuple[int, str]]:
    """Yields the lines that have words, but no launcher's error and none that Python ignored."""
    is_ignored = False
    for at, text in messages.items():
        if IGNORED.search(text):
            is_ignored = True
        elif is_ignored:
            is_ignored = text.startswith((" ", TRACEBACK))
        elif _WORD.search(text) and "ChildFailedError" not in text:
            yield at, text


def _message(block: Block, at: int) -> str:
    return block.line(at).message[:LONGEST_MESSAGE]


def _is_error(message: str) -> bool:
    is_labelled = any(each.search(message) for each in (_FATAL, _ERROR, _BY_THE_SHELL))
    return is_labelled and not _HARMLESS.search(message)


def _complains(message: str) -> bool:
    return bool(_COMPLAINT.search(message)) and not _HARMLESS.search(message)


def ordinary_lines(messages: Sequence[str]) -> float:
    """Counts the lines that a program which went on might have written, up to the site's epilog."""
    own = takewhile(lambda text: not _EPILOG.search(text), messages)
    worded = (text for text in own if _WORD.search(text) and not text.startswith("Warning"))
    ordinary = (text for text in worded if not _complains(text))
    return sum(INDENTED_SHARE if text[0] == " " else 1 for text in ordinary)


def _is_outlived(block: Block, at: int) -> bool:
    """Returns whether more follows than the epilog of a script or a site would explain."""
    after = [_message(block, each) for each in range(at + 1, len(block))]
    return ordinary_lines(after) > AFTER_A_FATAL_ERROR


def _last_run_of(places: Sequence[int]) -> Sequence[int]:
    """Returns the last lines that lie close together, and so belong to one error."""
    gaps = (later for earlier, later in pairwise(places) if later - earlier > MOST_APART)
    first = max(gaps, default=0)
    return [at for at in places if at >= first]


def _event(block: Block, at: int, is_guess: bool, cause: Cause | None = None) -> LogEvent:
    """Returns the event for that line, or for the next one where it is only a heading."""
    following = range(at + 1, min(at + 5, len(block)))
    details = [each for each in following if _WORD.search(_message(block, each))]
    is_heading = not cause and details and _HEADING.search(_message(block, at))
    shown = details[0] if is_heading else at
    texts = [_message(block, each) for each in (at, *details[:1])]
    known = (each for each in map(cause_of, texts) if each and each.part in ("cause", "symptom"))
    line = block.line(shown)
    return LogEvent(
        cause or next(known, None) or refined(ERROR_MESSAGE, "\n".join(texts)),
        line.text,
        "minor" if is_guess or cause else "error",
        lines_after=len(block) - 1 - shown,
        traceback=tuple(map(block.text, range(max(0, at - 2), shown))),
        rank=int(line.rank) if line.rank else None,
        node=line.host,
        is_guess=is_guess,
        place=place_in(_message(block, each) for each in range(at, len(block))),
    )
