"""ASCII replacements of the same width for each symbol, for terminals without UTF-8."""

import locale
import os
import sys

SYMBOLS = str.maketrans(
    "━═─▐■·∘•✓▸▾▲▼…↵→←↑↓⏎×°∞≤�▁▂▃▄▅▆▇█│╭╮╰╯▌▎▊▔✖┬┤└╌├┊░▚▒",
    "#=-|#.o*+>v^v~$><^v>x'~<?_,:-=+*#|++++|||-X+|+-+:.%o",
) | {
    0x2800 + dots: "'" if dots < 0x20 and not dots & 4 else "." if not dots & 0x1B else "*"
    for dots in range(1, 256)
}


def is_wanted(setting: str) -> bool:
    """Returns whether to draw in ASCII, going by the `charset` setting and the locale."""
    if setting != "auto":
        return setting == "ascii"
    # In the C locale Python sets LC_CTYPE itself, which says nothing of the terminal.
    coerced = sys.flags.utf8_mode and os.environ.get("LC_CTYPE") == "C.UTF-8"
    if coerced and not os.environ.get("LC_ALL"):
        return "utf" not in os.environ.get("LANG", "").lower()
    named = (os.environ.get(name, "") for name in ("LC_ALL", "LC_CTYPE", "LANG"))
    return "utf" not in (next(filter(None, named), "") + locale.nl_langinfo(locale.CODESET)).lower()
