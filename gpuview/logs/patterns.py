"""Compiles the patterns for a log's lines, so that a search takes time linear in the line."""

import re

LONGEST_REPEAT = 400

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|[*+]")
_BOUNDS = {"*": f"{{0,{LONGEST_REPEAT}}}", "+": f"{{1,{LONGEST_REPEAT}}}"}


def bounded(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiles the pattern with an upper bound on each `*` and `+`."""
    return re.compile(_TOKEN.sub(lambda token: _BOUNDS.get(token[0], token[0]), pattern), flags)
