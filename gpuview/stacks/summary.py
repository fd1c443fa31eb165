"""Sums up the samples of one process, so that they take bounded room."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from gpuview.logs.places import is_library
from gpuview.model.secrets import masked
from gpuview.model.stacks import ProcessLook, Spot, Stack, StackFrame
from gpuview.model.text import clean
from gpuview.stacks.formats import RawFrame, RawStack, Threads
from gpuview.stacks.meaning import spot_of, without_parents_frames

MOST_FRAMES = 100
MOST_SPOTS = 12
MOST_THREADS = 4
LONGEST_TEXT = 200

ReadLine = Callable[[str, int], str | None]  # takes a file and a line's number


def with_stacks(process: ProcessLook, threads: Threads, read_line: ReadLine) -> ProcessLook:
    """Returns the process with its spots, and with the stacks that were seen most often."""

    @cache
    def frame_of(raw: RawFrame) -> StackFrame:
        function, file, line = raw
        is_own = not is_library(file)
        source = read_line(file, line) if is_own else None
        shown = clean(masked(source.strip()))[:LONGEST_TEXT] if source else None
        return StackFrame(clean(function[:LONGEST_TEXT]), clean(file[-1000:]), line, is_own, shown)

    def stack_of(raw: RawStack) -> Stack:
        return without_parents_frames(tuple(map(frame_of, raw)))

    stacks = [(stack_of(raw), count) for raw, count in threads.main.most_common() if raw]
    counts = Counter[Spot]()
    for stack, count in stacks:
        counts[spot_of(stack)] += count
    if not counts:
        return process
    usual = max(counts, key=counts.__getitem__)
    others = (stack_of(each.most_common(1)[0][0]) for each in threads.others if each)
    in_own_code = dict.fromkeys(each for each in others if any(frame.is_own for frame in each))
    return process._replace(
        frames=next(stack for stack, _ in stacks if spot_of(stack) == usual)[:MOST_FRAMES],
        spots=_most_frequent(counts),
        threads=tuple(stack[:MOST_FRAMES] for stack in in_own_code)[:MOST_THREADS],
        stack_error=None,
    )


def _most_frequent(counts: Counter[Spot]) -> tuple[Spot, ...]:
    """Returns the spots with their counts. The rare ones lose their places, and so merge."""
    ranked = counts.most_common()
    rare = Counter[Spot]()
    for spot, count in ranked[MOST_SPOTS:]:
        rare[spot._replace(frame=None, call=None)] += count
    kept = (*ranked[:MOST_SPOTS], *rare.items())
    return tuple(spot._replace(samples=count) for spot, count in kept)
