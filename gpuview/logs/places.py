"""Finds the place in the user's own code at which a program failed."""

from collections.abc import Iterable

from gpuview.logs.patterns import bounded

_FRAME = bounded(
    r'^\s*File "([^"]{1,1000})", line (\d+)'  # Python
    r"|^│ (\S+\.py):(\d+) in "  # Rich
    r"|^\s*@ (?:\w+ )?(\S+\.jl):(\d+)"  # Julia
    r"|^At line (?P<fortran>\d+) of file (\S+)"
    r"|^(\S+\.(?:c|cc|cpp|cu|h|hpp|[fF]90))[:(](\d+)\S* .*(?:error|Assertion)"
)
_LIBRARY = bounded(
    r"(site|dist)-packages|/lib(64)?/python|^<|/bin/[\w-]+$|\.pyx$|\.julia/|/share/julia|^\./\w+\.jl$"
)


def is_library(path: str) -> bool:
    """Returns whether a source file belongs to an installed package or to the language."""
    return bool(_LIBRARY.search(path))


def place_in(innermost_first: Iterable[str]) -> str | None:
    """Returns the file and line of the first frame that is not a library's, as 'train.py:41'."""
    for frame in filter(None, map(_FRAME.search, innermost_first)):
        parts = list(filter(None, frame.groups()))
        path, number = reversed(parts) if frame["fortran"] else parts
        if not is_library(path):
            return f"{path}:{number}"
    return None
