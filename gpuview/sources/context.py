"""The context that is passed to the function that opens a source's reader."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, NamedTuple, TypeVar, cast

from gpuview.model.settings import Settings

T = TypeVar("T")


class SharedClients:
    """A cache that gives all readers the same client, so that it learns about the site once."""

    def __init__(self) -> None:
        self._clients: dict[Hashable, Any] = {}
        self._lock = Lock()

    def __call__(self, create: Callable[..., T], *arguments: Hashable) -> T:
        key = create, arguments
        with self._lock:
            if key not in self._clients:
                self._clients[key] = create(*arguments)
            return cast(T, self._clients[key])


class SourceContext(NamedTuple):
    settings: Settings
    shared: SharedClients
    cluster: str | None = None
    other_user: str | None = None  # whose limits and access are read, in place of the caller's
