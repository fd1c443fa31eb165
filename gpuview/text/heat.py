"""A row of a heat map: a filled cell for each step of time, shaded by how busy a GPU was."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from gpuview.text.cells import Cell, Segment, merged

UNUSED: Segment = ("!", "warn-badge")
UNMEASURED: Segment = ("■", "held-fill")
BANDS: tuple[Segment, ...] = (
    ("▁", "heat1-fill"), ("▂", "heat2-fill"), ("▃", "heat3-fill"), ("▅", "heat4-fill"),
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
    return "dim" if tone == "track" else tone.removesuffix("-fill")
