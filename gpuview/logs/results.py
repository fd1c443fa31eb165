"""Reads the exception that Hydra has left in submitit's result, where the job exits with 0.

Unpickling would run whatever the file names, so only its opcodes are read.
"""

import pickletools
from collections.abc import Iterator
from itertools import dropwhile, takewhile

from gpuview.logs.causes import EXCEPTION, cause_of
from gpuview.logs.lines import LONGEST_LINE
from gpuview.logs.refinements import refined
from gpuview.model.log_scan import LogEvent
from gpuview.model.secrets import masked
from gpuview.model.text import clean

_FAILED = 2, "FAILED"  # Hydra's JobStatus, which early releases of Python 3.11 pickle by name


def _opcodes(data: bytes) -> Iterator[tuple[str, object]]:
    """Yields each opcode's name and value. A reference to an earlier string has that string."""
    memo: dict[object, object] = {}
    previous = None
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MEMOIZE":
            memo[len(memo)] = previous
        else:
            previous = memo.get(argument) if opcode.name.endswith("BINGET") else argument
            yield opcode.name, previous


def failure_in_result(data: bytes) -> LogEvent | None:
    try:
        opcodes = list(_opcodes(data))
    except ValueError:  # it is cut off, or no pickle
        return None
    from_status = list(dropwhile(lambda each: each[1] != "JobStatus", opcodes))
    if next((value for _, value in from_status[1:] if value is not None), None) not in _FAILED:
        return None
    returned = list(dropwhile(lambda each: each[1] != "_return_value", from_status))[1:]
    # The exception's module and class come before the first global, and its arguments after it.
    of_class = list(takewhile(lambda each: each[0] != "STACK_GLOBAL", returned))
    arguments = takewhile(lambda each: each[0] != "REDUCE", returned[len(of_class) :])
    names = [value for _, value in of_class if isinstance(value, str)]
    name = clean(names[-1][:LONGEST_LINE]) if names else "Exception"
    texts = [name, *(value for _, value in arguments if isinstance(value, str))]
    line = masked(clean(": ".join(texts)[:LONGEST_LINE]))
    cause = cause_of(line)
    cause = cause if cause and cause.kind else refined(EXCEPTION, line)
    return LogEvent(cause, line, "fatal", lines_after=0, exception=name)
