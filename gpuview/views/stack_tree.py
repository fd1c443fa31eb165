"""Draws the stacks of a job's ranks as one tree, with the frames of libraries folded."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from gpuview.analysis.where.ranks import Rank, numbers_of
from gpuview.analysis.where.standing import awaited_thread, culprit_of
from gpuview.model.stacks import ProcessLook, Stack, StackFrame
from gpuview.model.text import plural
from gpuview.stacks.meaning import is_in_standard_library, telling_frame
from gpuview.text.cells import Cell, cell, fit, join, width_of

MOST_BRANCHES = 4
MOST_IN_A_ROW = 3  # frames with no branch between them; the outer ones are left out
MOST_DEPTH = 4
WIDEST = 120
LONGEST_NUMBERS = 16

_PACKAGE = re.compile(r"(?:site|dist)-packages/([^/.]+)|([^/<>]+?)(?:\.py)?>?$")

Keys = Collection[tuple[str, int]]


class _Path(NamedTuple):
    rank: Rank
    steps: tuple[Cell, ...]  # the outermost first


def frame_line(frame: StackFrame) -> Cell:
    function = "" if frame.function == "<module>" else f" {frame.short_function}"
    source = cell(f"  {frame.source}", "dim") if frame.source else ()
    return cell(frame.place, "accent" if frame.is_own else "") + cell(function) + source


def _folded(frames: Stack) -> Cell:
    """Returns one line for the frames of libraries, given with the innermost first."""
    packaged = [frame for frame in frames if not is_in_standard_library(frame)] or frames
    match = _PACKAGE.search(packaged[-1].file)
    package = match[1] or match[2] if match else "a library"
    return cell(
        f"… {plural(len(frames), 'frame')} in {package}: {packaged[0].short_function}", "dim"
    )


def _steps(stack: Stack) -> list[Cell]:
    shown = [frame for frame in stack if frame.is_own] or list(filter(None, [telling_frame(stack)]))
    called = tuple(takewhile(lambda frame: frame not in shown, stack))
    return [*map(frame_line, reversed(shown)), *([_folded(called)] if called else [])]


def _process_steps(process: ProcessLook) -> list[Cell]:
    if process.frames:
        return _steps(process.frames)
    doing = f"waits on {process.waiting_on}" if process.waiting_on else process.state or ""
    return [cell(process.name) + cell(f"  {doing}", "dim")]


def _path(rank: Rank) -> _Path:
    steps = _process_steps(rank.process)
    inner, label = [], ""
    if (culprit := culprit_of(rank)) is not rank.process:
        inner, label = _process_steps(culprit), "worker " if culprit.frames else "child "
    elif thread := awaited_thread(rank):
        inner, label = _steps(thread), "thread "
    return _Path(rank, (*steps, *(cell(label, "head") + step for step in inner)))


def tree_lines(ranks: Sequence[Rank], odd: Keys, width: int) -> list[Cell]:
    """Returns the tree, in which the branches of the odd ranks come first."""
    lines = list(_branches(list(map(_path, ranks)), 0, odd, None, MOST_DEPTH))
    width = min(width, WIDEST)
    label_width = max((width_of(label) for _, label in lines), default=0)
    text_width = min(max((width_of(text) for text, _ in lines), default=0), width - label_width - 2)
    return [
        fit(text, text_width) + cell("  ") + label if label else _within(text, width)
        for text, label in lines
    ]


def _within(text: Cell, width: int) -> Cell:
    return fit(text, width) if width_of(text) > width else text


def _branches(
    paths: Sequence[_Path], at: int, odd: Keys, indent: str | None, depth: int
) -> Iterator[tuple[Cell, Cell]]:
    """Yields the text and the label of each line below the paths' first `at` steps."""
    by_step = defaultdict(list)
    for path in paths:
        by_step[path.steps[at : at + 1]].append(path)
    branches = sorted(by_step.values(), key=lambda x: (not _has_odd(x, odd), -len(x)))
    shown = branches if len(branches) <= MOST_BRANCHES + 1 else branches[:MOST_BRANCHES]
    for branch in shown:
        is_last = branch is branches[-1]
        lead = "" if indent is None else indent + ("└─ " if is_last else "├─ ")
        below = "" if indent is None else indent + ("   " if is_last else "│  ")
        shared = _shared_steps(branch, at)
        row = shared[-MOST_IN_A_ROW - 2 * (len(branch[0].steps) == at + len(shared)) :]
        first, *rest = row or [cell("on that line itself", "dim")]
        left_out = cell("… ", "dim") if len(row) < len(shared) else ()
        yield cell(lead, "track") + left_out + first, _label(branch, odd, indent is None)
        yield from ((cell(below, "track") + step, ()) for step in rest)
        if depth and any(len(path.steps) > at + len(shared) for path in branch):
            yield from _branches(branch, at + len(shared), odd, below, depth - 1)
    if hidden := branches[len(shown) :]:
        text = cell("" if indent is None else f"{indent}└─ ", "track")
        text += cell(f"… {len(hidden):,} more places", "dim")
        yield text, _label([path for branch in hidden for path in branch], odd, indent is None)


def _shared_steps(paths: Sequence[_Path], at: int) -> list[Cell]:
    columns = zip(*(path.steps[at:] for path in paths), strict=False)
    return [steps[0] for steps in takewhile(lambda steps: len(set(steps)) == 1, columns)]


def _has_odd(paths: Sequence[_Path], odd: Keys) -> bool:
    return any(path.rank.key in odd for path in paths)


def _label(paths: Sequence[_Path], odd: Keys, is_trunk: bool) -> Cell:
    ranks = [path.rank for path in paths]
    is_numbered = all(rank.number is not None for rank in ranks)
    numbers = numbers_of(ranks)
    if len(ranks) == 1:
        text = f"{'rank' if is_numbered else 'pid'} {numbers} on {ranks[0].node}"
    elif is_numbered and not is_trunk and len(numbers) <= LONGEST_NUMBERS:
        text = f"ranks {numbers}"
    else:
        text = plural(len(ranks), "rank" if is_numbered else "process")
    if all(rank.key in odd for rank in ranks):
        return join([cell(text, "bad bold"), cell("✖", "bad bold")], " ")
    return cell(text, "dim")
