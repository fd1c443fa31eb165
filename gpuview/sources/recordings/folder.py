"""Where recordings are kept, what they are called, and when they are removed."""

import contextlib
import os
import re
from collections.abc import Iterator

from gpuview.model.recording import RecordingName
from gpuview.model.settings import Settings
from gpuview.model.units import DAY, HOUR, MIB, MINUTE
from gpuview.sources.files import state_folder

PRUNE_EVERY_S = HOUR  # or an array's tasks would each look at every file
IN_USE_S = 10 * MINUTE

_NAME = re.compile(r"(\w+)@([\w.-]*)@([\d.]+)@([\w.-]+)@(\d{1,11})\.jsonl", re.ASCII)


def folder_of(settings: Settings) -> str:
    if settings.recordings_dir:
        return os.path.expanduser(os.path.expandvars(settings.recordings_dir))
    return os.path.join(state_folder(), "recordings")


def file_name(name: RecordingName) -> str:
    return "@".join(re.sub(r"[^\w.-]", "_", str(part), flags=re.ASCII) for part in name) + ".jsonl"


def recordings_in(folder: str) -> Iterator[tuple[RecordingName, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if (match := _NAME.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                scheduler, cluster, raw_id, node, started = match.groups()
                yield RecordingName(scheduler, cluster, raw_id, node, int(started)), entry


def prune(folder: str, settings: Settings, now: float) -> None:
    """Removes recordings past the age or the total size, the oldest first."""
    stamp = os.path.join(folder, ".pruned")
    if os.path.exists(stamp) and 0 <= now - os.path.getmtime(stamp) < PRUNE_EVERY_S:
        return
    os.close(os.open(stamp, os.O_WRONLY | os.O_CREAT, 0o600))
    os.utime(stamp)
    files = []
    for _, entry in recordings_in(folder):
        with contextlib.suppress(FileNotFoundError):  # another recorder may prune too
            files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    room = settings.recordings_mb * MIB
    for written, size, path in sorted(files, reverse=True):
        room -= size
        if now - written > IN_USE_S and (
            room < 0 or now - written > settings.recordings_days * DAY
        ):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
