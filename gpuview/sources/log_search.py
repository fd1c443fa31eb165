"""Looks for the log of a job whose output path was not recorded."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice

from gpuview.model.log import CLOCK_SLACK_S, LogSearch

MOST_ENTRIES = 50_000  # the most to look at in one folder, which may hold a data set

_LOG_FOLDER = re.compile("log|out|slurm", re.IGNORECASE)
_LOG_FILE = re.compile(r"[._-](out|err|log|txt|stdout|stderr|[oe]\d+)$", re.IGNORECASE)
_STDERR = re.compile(r"(^|[._-])((std)?err(ors?)?|e\d+)([._-]|$)", re.IGNORECASE)
_NUMBER = re.compile(r"\d+")


def search(folder: str, search_for: LogSearch) -> str:
    return Folders().search(folder, search_for)


class Folders:
    """Lists each folder once, however many logs are looked for in it."""

    def __init__(self) -> None:
        self._by_number = cache(_logs_by_number)

    def search(self, folder: str, search_for: LogSearch) -> str:
        """Returns the newest log that is named after the job and was written while it ran.

        Files that are not empty are preferred. Raises FileNotFoundError if there is none.
        """
        named = re.compile(rf"(?<!\d)({'|'.join(map(re.escape, search_for.ids))})(?!\d)")
        earliest, latest = search_for.start - CLOCK_SLACK_S, search_for.end + CLOCK_SLACK_S
        by_number = self._by_number(folder)
        found = []
        for job_id in search_for.ids:
            having = (by_number.get(int(number), []) for number in _NUMBER.findall(job_id))
            for entry in min(having, key=len, default=[]):
                is_of_stream = bool(_STDERR.search(entry.name)) == search_for.is_stderr
                if is_of_stream and named.search(entry.name):
                    with contextlib.suppress(OSError):
                        status = entry.stat()
                        if earliest <= status.st_mtime <= latest:
                            found.append((status.st_size > 0, status.st_mtime, entry.path))
        if not found:
            raise FileNotFoundError(folder)
        return max(found)[-1]


def _logs_by_number(folder: str) -> Mapping[int, list[os.DirEntry[str]]]:
    found = defaultdict(list)
    for entry in _entries(folder, deeper=True):
        if _LOG_FILE.search(entry.name):
            for number in set(map(int, _NUMBER.findall(entry.name))):
                found[number].append(entry)
    return found


def _entries(folder: str, deeper: bool) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, MOST_ENTRIES):
            if not entry.is_dir():
                yield entry
            elif deeper and _LOG_FOLDER.search(entry.name):
                yield from _entries(entry.path, deeper=False)
