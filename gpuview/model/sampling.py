"""Works out the span of time that a sample stands for."""

from collections.abc import Sequence
from itertools import pairwise

NEIGHBOURS = 3
LONGEST_GAP = 1.75  # as a multiple of the usual gap; a longer one means a missing sample


def covered_from(times: Sequence[float], at: int) -> float:
    """Returns the start of the time that the sample at index `at` stands for.

    A sample reaches back to the one before it, unless that is unusually long ago. The usual gap is
    judged from nearby samples, since a series may join sources with different periods.
    """
    before, after = times[max(0, at - NEIGHBOURS) : at], times[at : at + NEIGHBOURS]
    gaps = sorted(later - earlier for side in (before, after) for earlier, later in pairwise(side))
    usual = gaps[len(gaps) // 2] if gaps else 0
    is_unbroken = before and times[at] - before[-1] <= LONGEST_GAP * usual
    return before[-1] if is_unbroken else times[at] - usual
