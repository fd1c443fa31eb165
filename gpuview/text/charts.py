"""Draws bars, sparklines and stacked graphs with block characters."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from gpuview.model.units import format_percent
from gpuview.text.cells import UNKNOWN, Cell, Segment, cell, fit, merged, width_of

EIGHTHS = " ▁▂▃▄▅▆▇█"
PATTERNS = "█░▚═▒+"  # tell the parts of a bar apart with no colour, and in ASCII
LOW_PCT = 25


def util_tone(pct: float | None, is_held: bool = True) -> str:
    """Returns the tone for a utilisation figure: plain if healthy, a warning at 0% if held."""
    if pct is None or (pct < 1 and not is_held):
        return "dim"
    return "warn" if pct < 1 else "low" if pct < LOW_PCT else ""


def gauge(pct: float | None, figure: Cell, width: int, figure_width: int, tone: str) -> Cell:
    """Draws a bar with its figure at the right, or only the figure if the level is unknown."""
    length = width - max(figure_width, width_of(figure)) - 1
    if pct is None or length < 3:
        return fit(figure, width, right=True)
    return stacked([(pct, "━", tone)], 100, length) + fit(figure, width - length, right=True)


def percent_gauge(pct: float | None, width: int, tone: str, figure_tone: str = "") -> Cell:
    figure = UNKNOWN if pct is None else cell(format_percent(pct), figure_tone)
    return gauge(pct, figure, width, 4, tone)


def stacked(parts: Sequence[tuple[float, str, str]], whole: float, width: int) -> Cell:
    """Draws a bar of the parts of a whole, each given as (amount, character, tone).

    Every part above zero gets at least one character.
    """
    spans: list[Segment] = []
    drawn = 0
    so_far = 0.0
    for at, (amount, character, tone) in enumerate(parts, 1):
        so_far += amount
        to_come = sum(part[0] > 0 for part in parts[at:]) + (
            sum(p[0] for p in parts) < 0.99 * whole
        )
        end = max(round(width * so_far / (whole or 1)), drawn + (amount > 0))
        end = max(drawn, min(end, width - to_come))
        spans.append((character * (end - drawn), tone))
        drawn = end
    return (*spans, ("─" * (width - drawn), "track"))


def sparkline(levels: Sequence[float | None], tone: str = "util", zero_tone: str = "dim") -> Cell:
    """Draws percentages as a sparkline. It avoids the full block, so that rows stay apart."""
    return merged(spark(level, tone, zero_tone) for level in levels)


@lru_cache(maxsize=1024)
def spark(level: float | None, tone: str = "util", zero_tone: str = "dim") -> Segment:
    if level is None:
        return " ", ""
    return EIGHTHS[1 + round(5 * min(level, 100) / 100)], f"{tone}-area" if level else zero_tone


def stacked_graph(
    bars: Sequence[Sequence[float]], top: float, height: int, has_patterns: bool = False
) -> list[list[Segment]]:
    """Draws stacked vertical bars as lines from the top down, with one block for each bar.

    A block in which two parts meet has both their tones, or else the larger one's pattern.
    """
    block = _patterned_block if has_patterns else _block

    def blocks(parts: Sequence[float]) -> list[Segment]:
        if not any(parts):
            return [("·", "track"), *[(" ", "")] * (height - 1)]
        eighths: list[int] = []  # the part that each eighth of a line belongs to, from the bottom
        for at, upto in enumerate(accumulate(parts)):
            eighths += [at] * (round(8 * height * upto / top) - len(eighths))
        eighths = eighths or [parts.index(max(parts))]
        return [block(eighths[8 * row : 8 * row + 8]) for row in range(height)]

    return [list(line) for line in zip(*map(blocks, bars), strict=True)][::-1]


def _block(eighths: Sequence[int]) -> Segment:
    if not eighths:
        return " ", ""
    largest = [part for part, _ in Counter(eighths).most_common(2)]
    if len(eighths) < 8 or len(largest) == 1:
        return EIGHTHS[len(eighths)], category(largest[0])
    lower, upper = sorted(largest)
    return EIGHTHS[
        sum(part <= lower for part in eighths)
    ], f"{category(lower)} on-{category(upper)}"


def _patterned_block(eighths: Sequence[int]) -> Segment:
    if not eighths:
        return " ", ""
    part = max(eighths, key=eighths.count)
    return PATTERNS[part] if len(eighths) >= 4 else EIGHTHS[1], category(part)


def category(at: int) -> str:
    return f"cat{at % 6}"
