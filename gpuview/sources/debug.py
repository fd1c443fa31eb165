"""Writes the --debug file: each command, how long it took and how it ended, but not its output."""

import contextlib
import os
import shlex
import time
from collections.abc import Sequence
from typing import TextIO

from gpuview.model.secrets import masked
from gpuview.model.text import clean

_file: TextIO | None = None


def open_log(path: str) -> None:
    global _file
    descriptor = os.open(os.path.expanduser(path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    _file = os.fdopen(descriptor, "w", buffering=1, encoding="utf-8")


def note(words: Sequence[str], started: float, ending: str) -> None:
    if _file:
        took = f"{time.monotonic() - started:7.3f}s"
        with contextlib.suppress(OSError):
            command = clean(masked(shlex.join(words)))
            _file.write(f"{time.strftime('%F %T')} {took} {ending}: {command}\n")
