"""What a scheduler's accounting tells of runs and nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpuview.model.job import Job, Span
from gpuview.model.snapshot import Listing


@dataclass(frozen=True, kw_only=True)
class History(Listing[Job]):
    """The runs of one query. A long history arrives in parts."""

    window: Span


class RunQuery(NamedTuple):
    raw_id: str
    submit: float | None
    start: float | None
    end: float | None


class RunReadingsQuery(NamedTuple):
    """Asks for the readings of a run's nodes, from its start to its end or to now."""

    raw_id: str
    start: float | None
    end: float | None
    nodes: frozenset[str]  # by all their names


class Step(NamedTuple):
    id: str
    name: str
    state: str
    exit_code: int | None
    signal: int | None
    elapsed_s: float | None
    mem_peak_bytes: int | None


class RunFacts(NamedTuple):
    """One run with what only its steps can tell."""

    run: Job
    steps: tuple[Step, ...] = ()
    other_runs: tuple[Job, ...] = ()  # of a job that was requeued, the oldest first


class NodeEvent(NamedTuple):
    """A node was taken out of service."""

    node: str
    time: float
    state: str
    reason: str
    end: float = math.inf
    gpus: int = 0


class ClusterSize(NamedTuple):
    """The GPUs that a cluster had for a time."""

    start: float
    end: float
    gpus: int
    by_type: Mapping[str, int]  # of the types that accounting tracks


class ClusterPast(NamedTuple):
    events: tuple[NodeEvent, ...] | None = None  # None where they are private
    sizes: tuple[ClusterSize, ...] = ()


class NodePastQuery(NamedTuple):
    nodes: frozenset[str]
    start: float
    end: float


@dataclass(frozen=True)
class NodePast:
    events: tuple[NodeEvent, ...] | None  # None where they are private
    failed_runs: tuple[Job, ...]
    hides_others: bool = False

    @cached_property
    def failures_by_user(self) -> Mapping[str, Sequence[Job]]:
        """Returns each user's failed runs, in the order in which they ended."""
        found: dict[str, list[Job]] = {}
        for run in sorted(self.failed_runs, key=lambda run: run.end or 0):
            found.setdefault(run.user, []).append(run)
        return found
