"""What a source's opener is given."""

from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

from gpuview.model.settings import Settings

T = TypeVar("T")


class SourceContext:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._shared: dict[Callable[[Settings], Any], Any] = {}
        self._lock = Lock()

    def shared(self, create: Callable[[Settings], T]) -> T:
        """One client for all the readers that need it, so that it learns about the site once."""
        with self._lock:
            if create not in self._shared:
                self._shared[create] = create(self.settings)
            return cast(T, self._shared[create])
