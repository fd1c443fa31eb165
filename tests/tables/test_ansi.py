from itertools import product

from rich.color import ColorSystem
from rich.style import Style
from rich.text import Text

from gpuview.text.ansi import coloured
from gpuview.text.palette import TONES


def look(printed):
    (span,) = Text.from_ansi(printed).spans or [None]
    return span and span.style


def test_every_pair_of_tones_looks_as_rich_would_print_it():
    for pair in product(TONES, repeat=2):
        style = Style.combine(Style.parse(TONES[tone].printed) for tone in pair)
        expected = style.render("x", color_system=ColorSystem.EIGHT_BIT)
        assert look(coloured([("x", " ".join(pair))])) == look(expected), pair


def test_a_colour_ends_with_its_text():
    line = ("a", "bad"), ("", "bold"), ("b", ""), ("c", "cursor")
    assert coloured(line) == "\x1b[31ma\x1b[0mbc"
