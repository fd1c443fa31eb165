"""Joins are costly and most snapshots outlive many worlds, so a join says what it rests on."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from gpuview.model.world import World

A = TypeVar("A")
T = TypeVar("T")

SCHEDULERS = ("slurm", "slurm_nodes", "sge")
LOCAL = ("nvml", "processes")


def rests_on(*sources: str) -> Callable[[Callable[[World], T]], Callable[[World], T]]:
    """Keep the last result until one of these snapshots changes."""

    def decorate(join: Callable[[World], T]) -> Callable[[World], T]:
        last: list[tuple[object, T]] = []

        @wraps(join)
        def remembered(world: World) -> T:
            key = world.settings, world.hostname, *map(world.snapshot, sources)
            if not last or last[0][0] != key:
                last[:] = [(key, join(world))]
            return last[0][1]

        return remembered

    return decorate


def for_the_same(work: Callable[[A], T]) -> Callable[[A], T]:
    """Keep the last result for as long as the very same rows come. Hashing them would cost more."""
    last: list[tuple[A, T]] = []

    @wraps(work)
    def remembered(rows: A) -> T:
        if not last or last[0][0] is not rows:
            last[:] = [(rows, work(rows))]
        return last[0][1]

    return remembered
