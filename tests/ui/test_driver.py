import pyte
from hypothesis import given
from hypothesis import strategies as st

from gpuview.ui.driver import with_short_styles

STYLES = "38;5;1;48;5;16", "38;5;73;48;5;16", "1;38;5;73;48;5;16", "38;5;73;48;5;38", "38;2;1;2;3;48;5;16", "38;5;9", "48;5;38", "7", "1;31"  # fmt: skip
PIECES = [*(f"\x1b[{style}mab\x1b[0m" for style in STYLES), "plain", "\x1b[2;3H", "\r\n"]


def drawn(output):
    screen = pyte.Screen(60, 12)
    pyte.Stream(screen).feed(output)
    return [[screen.buffer[y][x] for x in range(60)] for y in range(12)], screen.cursor.attrs


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_shorter_styles_draw_the_same_screen(output):
    assert drawn(with_short_styles(output)) == drawn(output)


def test_only_the_colour_that_changes_is_sent():
    sent = with_short_styles(PIECES[0] + PIECES[1])
    assert sent == "\x1b[38;5;1;48;5;16mab\x1b[38;5;73mab\x1b[0m"
