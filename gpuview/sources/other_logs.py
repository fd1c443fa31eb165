"""Finds the files that a run wrote besides its stdout and stderr."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from gpuview.model.log import OtherLogs

MOST_FILES = 200
# Many runs may write to one name in turn, so its time must fit closely.
SLACK_S = 30

_OF_SUBMITIT = re.compile(r"(.*)_(\d{1,5})_(log\.out|log\.err|result\.pkl)")
_OF_TORCHRUN = re.compile(r"(.*)/attempt_\d+/\d+/std(out|err)\.log")


def other_logs(own: Sequence[str], wanted: OtherLogs | None) -> list[str]:
    """Returns the files that match, or are submitit's for other ranks, and fit the run's time."""
    if not wanted:
        return []
    matching = (glob.iglob(os.path.expanduser(pattern)) for pattern in wanted.patterns)
    found = list(islice(chain.from_iterable(matching), MOST_FILES))
    for stem in {match[1] for match in map(_OF_SUBMITIT.fullmatch, (*own, *found)) if match}:
        found += islice(_files_of_ranks(stem), MOST_FILES)
    known = set(map(os.path.realpath, own)) if found else set()
    by_file = {os.path.realpath(path): path for path in found if _fits(path, wanted)}
    paths = [path for real, path in by_file.items() if real not in known]
    # torchrun gives each run a folder with a random name, so of several none is known to be ours.
    runs = {match[1] for match in map(_OF_TORCHRUN.fullmatch, paths) if match}
    return [path for path in paths if len(runs) == 1 or not _OF_TORCHRUN.fullmatch(path)]


def rank_of_file(path: str) -> int | None:
    match = _OF_SUBMITIT.fullmatch(path)
    return int(match[2]) if match else None


def _files_of_ranks(stem: str) -> Iterator[str]:
    for rank in range(MOST_FILES):
        if not os.path.exists(f"{stem}_{rank}_log.out"):
            return
        yield from (f"{stem}_{rank}_{name}" for name in ("log.out", "log.err", "result.pkl"))


def _fits(path: str, wanted: OtherLogs) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return wanted.start - SLACK_S <= os.stat(path).st_mtime <= wanted.end + SLACK_S
    return False
