"""Manages the folder in which gpuview keeps its state. Only its owner may access what is in it."""

import contextlib
import fcntl
import json
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import MIB
from gpuview.sources.files import save

T = TypeVar("T")

MAX_FILE_BYTES = 64 * MIB
_FOR_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def state_folder() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "gpuview")


def make_state_folder() -> None:
    os.makedirs(state_folder(), 0o700, exist_ok=True)
    keep_state_private()


def keep_state_private() -> None:
    """Takes from other users any access that they have to the state folder and its files."""
    with contextlib.suppress(OSError):  # it may not exist yet, or lie on a read-only file system
        _close_to_others(state_folder())
        _close_entries(state_folder())


def _close_entries(folder: str) -> None:
    """Removes other users' access to everything in the folder, recursively.

    A subfolder that is already private is not searched, as it may hold 10,000 recordings.
    """
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_symlink() and _close_to_others(entry.path) and entry.is_dir():
                _close_entries(entry.path)


def _close_to_others(path: str) -> bool:
    """Removes other users' access to the path, and returns whether they had any.

    A path that another user owns is left as it is.
    """
    status = os.stat(path)
    if was_open := status.st_uid == os.getuid() and bool(status.st_mode & _FOR_OTHERS):
        os.chmod(path, stat.S_IMODE(status.st_mode) & ~_FOR_OTHERS)
    return was_open


class StateFile(NamedTuple):
    """A JSON file in the state folder: `{mark: version, list_name: [entry, ...]}`."""

    name: str
    mark: str
    version: int
    list_name: str

    @property
    def path(self) -> str:
        return os.path.join(state_folder(), self.name)

    def read(self, parse: Callable[[Any], T]) -> list[T]:
        """Returns the file's entries, each passed through `parse`, or none if there is no file.

        It raises SourceError for a file that cannot be read or understood, which must not be
        overwritten.
        """
        try:
            with open(self.path, "rb") as file:
                document = json.loads(file.read(MAX_FILE_BYTES))
            if document[self.mark] == self.version:
                return list(map(parse, document[self.list_name]))
        except OSError as error:
            if not os.path.lexists(self.path):
                return []
            raise SourceError(clean(f"{self.path} cannot be read ({error.strerror})")) from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            pass
        raise SourceError(clean(f"{self.path} is damaged, too large or from a newer gpuview"))

    def write(self, entries: Sequence[object]) -> None:
        document = {self.mark: self.version, self.list_name: entries}
        save(self.path, json.dumps(document) + "\n", overwrite=True, mode=0o600)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps the user's other gpuviews from changing the file between a read and a write."""
        make_state_folder()
        with open(os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
            with contextlib.suppress(OSError):  # Lustre may be mounted without locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
