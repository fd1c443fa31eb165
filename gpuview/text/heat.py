"""A row of a heat map: a bar for each step of time, as high as the GPU was busy."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from gpuview.text.cells import Cell, Segment, merged

UNUSED: Segment = ("!", "warn-badge")
HUNG: Segment = ("H", "bad-badge")
UNMEASURED: Segment = ("■", "held")
BANDS: tuple[Segment, ...] = (
    ("▁", "heat1"), ("▂", "heat2"), ("▃", "heat3"), ("▅", "heat4"),
)  # fmt: skip
CURSOR = "│"


def band(util_pct: float) -> Segment:
    """Returns the heat-map cell for a utilisation under 25, under 50, under 75 or up to 100%."""
    return BANDS[min(int(util_pct // 25), 3)]


def shade(util_pct: float | None, unused_below_pct: float) -> Segment:
    """Returns the heat-map cell for a GPU that a job holds."""
    if util_pct is None:
        return UNMEASURED
    return UNUSED if util_pct < unused_below_pct else band(util_pct)


def hung_from(first: int, shades: Sequence[Segment]) -> list[Segment]:
    """Returns the cells with the busy ones from that index on drawn as a hang."""
    return [HUNG if at >= first and each in BANDS else each for at, each in enumerate(shades)]


def heat_row(
    shades: Sequence[Segment], labels: Mapping[int, str], cursor: int | None = None
) -> Cell:
    """Draws a row of cells, with each label written over them from its position on."""
    written = {} if cursor is None else {cursor: CURSOR}
    for start, label in labels.items():
        written.update(enumerate((char if cell_len(char) == 1 else "?" for char in label), start))
    return merged(
        (written[at], _for_text(tone)) if at in written else (symbol, tone)
        for at, (symbol, tone) in enumerate(shades)
    )


def _for_text(tone: str) -> str:
    return "dim" if tone == "track" else tone if tone.endswith("badge") else ""
