"""Finds the files of TensorBoard, wandb, Lightning and Hydra that belong to a run for certain."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice

from gpuview.curves.in_loggers import wandb_job_id
from gpuview.model.curves import CurveQuery, RunPlace, RunSettings
from gpuview.model.hostlist import node_key
from gpuview.model.log import LogQuery
from gpuview.model.secrets import masked
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean, original
from gpuview.model.units import KIB
from gpuview.sources.logs import opened

MOST_FILES = 8
MOST_ENTRIES = 20_000  # that are looked at, in a search below the job's folder
DEEPEST = 5
HEAD_BYTES = 64 * KIB
SLACK_S = 30

_EVENTS = re.compile(r"events\.out\.tfevents\.(\d{1,11})\.(.+?)\.(\d{1,9})\.\d+(\..*)?")
_VERSION_IN_A_BAR = re.compile(rb"\bv_num[=:] ?(\d{1,10})(?:\.0+)?[,\]\s]")
_OF_HYDRA = re.compile(r"(.*)/\.submitit/(\d+(?:_(\d+))?)/[^/]+")
_NOT_SEARCHED = re.compile(
    r"\..*|.*env|site-packages|node_modules|__pycache__|wandb|checkpoint-\d+"
)


def _head(path: str) -> bytes:
    with contextlib.suppress(SourceError), opened(LogQuery(path)) as log:
        return os.pread(log.descriptor, HEAD_BYTES, 0)
    return b""


@lru_cache(maxsize=4096)
def _job_of_wandb_file(path: str, _size_of_head: int) -> str | None:
    return wandb_job_id(_head(path))


class LoggerFiles:
    """Lists each folder once, however many runs are looked for in it."""

    def __init__(self) -> None:
        self._wandb_files = cache(_wandb_files)
        self._event_files = cache(_event_files)

    def of(self, query: CurveQuery) -> list[str]:
        """Returns the run's files. For a table's row, event files are not searched for."""
        if not (run := query.place):
            return []
        folder = original(run.workdir)
        found = [
            path
            for pattern in _lightning_folders(run, query.paths)
            for name in ("events.out.tfevents.*", "metrics.csv")
            for path in glob.glob(f"{pattern}/{name}")
        ]
        found += (
            path
            for path, status in self._wandb_files(folder)
            if status.st_mtime >= run.start
            and _job_of_wandb_file(path, min(status.st_size, HEAD_BYTES)) == run.ids[0]
        )
        if query.detail != "row":
            found += (path for path in self._event_files(folder) if _is_of(run, folder, path))
        written_then = (path for path in dict.fromkeys(found) if _was_written_by(run, path))
        return list(islice(written_then, MOST_FILES))


def _lightning_folders(run: RunPlace, log_paths: Sequence[str]) -> Iterator[str]:
    """Yields glob patterns for the folders in which Lightning logs this run.

    It numbers a folder of event files by the job's id. Its CSV logger takes the next free number,
    which only its bar tells, as v_num. In the folder of a Hydra task, any number is the task's.
    """
    shown = (_VERSION_IN_A_BAR.search(_head(path)) for path in log_paths[:MOST_FILES])
    for version in (run.ids[0], *(match[1].decode() for match in shown if match)):
        yield f"{glob.escape(original(run.workdir))}/lightning_logs/version_{version}"
    if folder := _hydra_folder(log_paths):
        yield f"{glob.escape(folder)}/*/version_*"


def _was_written_by(run: RunPlace, path: str) -> bool:
    with contextlib.suppress(OSError):
        return run.start - SLACK_S <= os.path.getmtime(path) <= run.end + SLACK_S
    return False


def _wandb_files(folder: str) -> list[tuple[str, os.stat_result]]:
    found = []
    pattern = os.path.join(glob.escape(folder), "wandb", "*run-2*", "run-*.wandb")
    for path in islice(glob.iglob(pattern), MOST_ENTRIES):
        with contextlib.suppress(OSError):
            found.append((path, os.stat(path)))
    return found


def _event_files(top: str) -> list[str]:
    def entries() -> Iterator[os.DirEntry[str]]:
        folders = [(top, 0)]
        for folder, depth in folders:
            with contextlib.suppress(OSError), os.scandir(folder) as listed:
                for entry in islice(listed, MOST_ENTRIES // 20):  # a larger one holds data
                    is_searched = depth < DEEPEST and not _NOT_SEARCHED.fullmatch(entry.name)
                    if is_searched and entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, depth + 1))
                    yield entry

    return sorted(x.path for x in islice(entries(), MOST_ENTRIES) if _EVENTS.fullmatch(x.name))


def _is_of(run: RunPlace, folder: str, path: str) -> bool:
    """Returns whether the event file was begun during the run, by its process or under its id.

    A short number in a path may well be no id.
    """
    match = _EVENTS.fullmatch(os.path.basename(path))
    if not match or not run.start - SLACK_S <= int(match[1]) <= run.end + SLACK_S:
        return False
    below = os.path.relpath(os.path.dirname(path), folder)
    ids = (re.escape(each) for each in run.ids if len(each) >= 5)
    is_named = any(re.search(rf"(?<![\d.]){each}(?![\d.]|_\d)", below) for each in ids)
    return is_named or (node_key(match[2]), int(match[3])) in run.pids


def _hydra_folder(log_paths: Sequence[str]) -> str | None:
    """Returns the output folder of a task that Hydra has launched through submitit."""
    if not (match := next(filter(None, map(_OF_HYDRA.fullmatch, log_paths)), None)):
        return None
    folder = os.path.join(original(match[1]), match[3] or "0")
    is_its = re.search(rf"\n +id: '?{match[2]}'?\n".encode(), _head(f"{folder}/.hydra/hydra.yaml"))
    return folder if is_its else None


def hydra_overrides(log_paths: Sequence[str]) -> RunSettings:
    """Returns the overrides of a task that Hydra has launched through submitit."""
    if not (folder := _hydra_folder(log_paths)):
        return ()
    listed = _head(f"{folder}/.hydra/overrides.yaml").decode(errors="replace")
    entries = (clean(masked(each.strip("'\""))) for each in re.findall(r"(?m)^- (.+)$", listed))
    return tuple(
        (name.lstrip("+"), value) for name, _, value in (x.partition("=") for x in entries)
    )
