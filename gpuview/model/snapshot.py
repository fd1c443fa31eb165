"""A source's latest answer, with its status and its errors."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from gpuview.model.text import plural

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Status = Literal["loading", "ok", "stale", "failed", "absent"]

_WORST_FIRST = ("failed", "stale", "loading", "ok", "absent")


class SourceError(Exception):
    """A source could not answer. Both texts are one clean line, meant for a person."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


class Absent(SourceError):
    """This machine has no such source. The message says what was looked for."""


@dataclass(frozen=True)
class Snapshot(Generic[T_co]):
    """A source's latest data, and its status."""

    status: Status = "loading"
    data: T_co | None = None
    taken_at: float | None = None
    error: str | None = None
    fix: str | None = None
    took_s: float | None = None
    cost_s: float = 0  # a shared service's time, or for a local source, this host's CPU time
    query: Hashable = None

    def age_s(self, now: float) -> float | None:
        return None if self.taken_at is None else max(0.0, now - self.taken_at)

    def repeats(self, earlier: "Snapshot[object] | None") -> bool:
        """Returns whether both snapshots have the status 'ok' and hold the same data."""
        if earlier is None or not self.status == earlier.status == "ok":
            return False
        return self.data == earlier.data

    @property
    def progress(self) -> float | None:
        return self.data.progress if isinstance(self.data, Listing) else None

    @property
    def warning(self) -> str | None:
        return self.data.warning if isinstance(self.data, Listing) else None

    @property
    def hidden(self) -> str | None:
        return self.data.hidden if isinstance(self.data, Listing) else None

    @property
    def remarks(self) -> list[str]:
        """Returns the messages that explain why the answer is incomplete."""
        return list(filter(None, (self.error, self.warning, self.hidden)))


@dataclass(frozen=True)
class Listing(Generic[T_co]):
    """The rows of one answer, with a warning if a part of it could not be used."""

    rows: tuple[T_co, ...] = ()
    warning: str | None = None
    progress: float | None = None  # the fraction loaded so far, while more is still to come
    hidden: str | None = None  # what the site's settings keep from this user, in words

    @staticmethod
    def of(rows: Iterable[T], unreadable: int) -> "Listing[T]":
        warning = f"{plural(unreadable, 'record')} could not be read" if unreadable else None
        return Listing(tuple(rows), warning)


def worst(snapshots: Iterable[Snapshot[T]]) -> Snapshot[T]:
    """Returns the snapshot with the worst status, and the oldest one if several have it."""
    return min(snapshots, key=lambda each: (_WORST_FIRST.index(each.status), each.taken_at or 0))
