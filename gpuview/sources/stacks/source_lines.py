"""Reads the lines of the user's code that stacks point to."""

import contextlib
import os
import stat
import threading
import tokenize

import psutil

from gpuview.model.units import MIB

MAX_FILE_BYTES = 4 * MIB
TIMEOUT_S = 1


class SourceLines:
    """Reads each file once, and no more files after one has hung."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[float, list[str]]] = {}  # when it was changed, and its lines
        self._has_hung = False

    def line(self, pid: int, file: str, number: int) -> str | None:
        """Returns the line, unless the file has changed since the process may have read it."""
        with contextlib.suppress(OSError, psutil.Error):
            path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), file)
            if path not in self._files and not self._has_hung:
                self._files[path] = 0, []
                reader = threading.Thread(target=self._load, args=[pid, path], daemon=True)
                reader.start()
                reader.join(TIMEOUT_S)
                self._has_hung = reader.is_alive()
            changed_at, lines = self._files.get(path, (0, []))
            if 0 < number <= len(lines) and changed_at <= _first_started(pid) + 1:
                return lines[number - 1]
        return None

    def _load(self, pid: int, path: str) -> None:
        in_its_container = f"/proc/{pid}/root{path}"
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            status = os.stat(in_its_container)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
                with tokenize.open(in_its_container) as file:
                    self._files[path] = status.st_mtime, file.readlines()


def _first_started(pid: int) -> float:
    """Returns when the process started or, for a forked worker, the parent that read its code."""
    process = psutil.Process(pid)
    while (parent := process.parent()) and parent.cmdline() == process.cmdline():
        process = parent
    return process.create_time()
