"""Parses the stacks that py-spy and Python's faulthandler write."""

import json
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

RawFrame = tuple[str, str, int]  # function, file and line
RawStack = tuple[RawFrame, ...]  # the innermost frame first

_PROFILE = re.compile(r'Process (\d+) Thread (\S+) "(.*)"', re.DOTALL)
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Threads(NamedTuple):
    """How often each stack of one process was seen."""

    main: Counter[RawStack]
    others: list[Counter[RawStack]]


def parse_speedscope(text: bytes) -> dict[int, Threads]:
    """Returns the threads of each pid in a profile of `py-spy record --subprocesses`.

    Raises ValueError if it is none.
    """
    by_pid: dict[int, list[tuple[bool, Counter[RawStack]]]] = defaultdict(list)
    try:
        document = json.loads(text)
        frames = list(map(_frame, document["shared"]["frames"]))
        for profile in document["profiles"]:
            if match := _PROFILE.fullmatch(profile["name"]):
                pid, thread_id, name = match.groups()
                # The frames without a file stand for processes, and hold their command lines.
                stacks = Counter(
                    tuple(frames[at] for at in reversed(sample) if frames[at][1])
                    for sample in profile["samples"]
                )
                by_pid[int(pid)].append((thread_id == pid or name == "MainThread", stacks))
    except (LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError("not a profile") from None
    return {pid: _main_first(threads) for pid, threads in by_pid.items()}


def _frame(entry: dict[str, Any]) -> RawFrame:
    return str(entry["name"]), str(entry["file"] or ""), int(entry["line"] or 0)


def _main_first(threads: list[tuple[bool, Counter[RawStack]]]) -> Threads:
    def likeness(thread: tuple[bool, Counter[RawStack]]) -> tuple[bool, bool]:
        is_named_so, stacks = thread
        return is_named_so, any(stack and stack[-1][0] == "<module>" for stack in stacks)

    main, *others = (stacks for _, stacks in sorted(threads, key=likeness, reverse=True))
    return Threads(main, others)


def parse_faulthandler(text: str) -> Threads | None:
    """Returns the threads in one dump, which has the main thread last."""
    blocks = (_DUMPED_FRAME.findall(block) for block in text.split("\n\n"))
    stacks = [
        Counter([tuple((function, file, int(line)) for file, line, function in block)])
        for block in blocks
        if block
    ]
    return Threads(stacks[-1], stacks[:-1]) if stacks else None
