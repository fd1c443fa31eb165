"""How a source is declared, and how a view asks for one without knowing its name."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from gpuview.model.settings import Settings

Query = TypeVar("Query", bound=Hashable)
Data = TypeVar("Data")

# A reader blocks, and returns immutable data or raises SourceError. Each open query has its own.
Reader = Callable[[Query], Data]


@runtime_checkable
class Closable(Protocol):
    """A reader that holds something open, such as probes on other nodes."""

    def close(self) -> None: ...


@runtime_checkable
class Releasable(Protocol):
    """A reader that holds a device open and can let go of it. Its next read reopens it."""

    def release(self) -> None: ...


class Scheduled(Protocol):
    """A job or a node."""

    @property
    def scheduler(self) -> str | None: ...

    @property
    def cluster(self) -> str | None: ...


@dataclass(frozen=True, eq=False)
class Role(Generic[Query, Data]):
    """What a source can be asked, and what it answers. Several sources may have one role."""

    name: str
    includes: tuple["Role[Any, Any]", ...] = ()  # other roles that its answer serves too
    # If set, one poll answers all open queries. Otherwise each query is polled on its own.
    merge: Callable[[Query, Query], Query] | None = None
    usual: Query | None = None  # the query of a request that gives none

    def request(
        self, query: Query | None = None, *, scheduler: str | None = None, once: bool = False
    ) -> "Request":
        return Request(self, self.usual if query is None else query, scheduler, None, once)

    def about(self, subject: Scheduled, query: Query | None = None) -> "Request":
        """Returns a request that goes only to the scheduler and cluster of this job or node."""
        return self.request(query, scheduler=subject.scheduler)._replace(cluster=subject.cluster)


class Request(NamedTuple):
    """A query for every source that has a role."""

    role: Role[Any, Any]
    query: Hashable = None
    scheduler: str | None = None  # if set, only for this scheduler's sources
    cluster: str | None = None  # if set, only for this cluster's sources
    once: bool = False  # any answer will do, however old


class Policy(NamedTuple):
    """The rules for when a source is polled, and for its timeouts and errors."""

    interval_s: float | None  # None: once for each query
    local: bool = False  # polling it puts no load on a shared service
    timeout_s: float = 15  # a longer poll is shown as not answering
    first_timeout_s: float = 0  # a longer timeout for the first answer
    retry_s: float | None = None  # with no interval: the first delay before an error is retried
    progress_gap_s: float = 0.2  # between the parts of an answer that loads in parts
    goes_on_while_away: bool = False  # keeps its pace while the user is away, for notifications
    keeps_last_good: bool = True  # after an error, the previous data is kept as stale


@dataclass(frozen=True, eq=False)
class Source(Generic[Query, Data]):
    """A source, as the registry declares it."""

    name: str  # in JSON and in `gpuview doctor`
    role: Role[Query, Data]
    open: Callable[[Any], Reader[Query, Data]]  # takes the sources' own context
    policy: Policy
    label: str  # in the status bar; sources that are one thing to a user share it
    scheduler: str | None = None
    cluster: str | None = None  # as named with -M; None for the scheduler's default one
    check: Callable[[Settings], object] | None = None  # raises Absent if the source is missing

    def serves(
        self, role: Role[Any, Any], scheduler: str | None = None, cluster: str | None = None
    ) -> bool:
        has_role = role is self.role or role in self.role.includes
        is_of_cluster = cluster is None or self.cluster in (None, cluster)
        return has_role and scheduler in (None, self.scheduler) and is_of_cluster

    def answers(self, request: Request) -> bool:
        return self.serves(request.role, request.scheduler, request.cluster)

    def attributed(self, message: str) -> str:
        return f"{self.cluster}: {message}" if self.cluster else message

    def query_for(self, role: Role[Any, Any], query: Hashable) -> Hashable:
        """Returns the query to send to this source for a request in this role.

        It is None for a role that the source's answer only includes, which cannot narrow it.
        """
        return query if role is self.role else None

    def key(self, role: Role[Any, Any], query: Hashable) -> "AnswerKey":
        return self, None if self.role.merge else self.query_for(role, query)


@lru_cache(maxsize=256)  # it is called dozens of times for each frame
def serving(
    sources: tuple[Source[Any, Any], ...],
    role: Role[Any, Any],
    scheduler: str | None,
    cluster: str | None,
) -> tuple[Source[Any, Any], ...]:
    return tuple(source for source in sources if source.serves(role, scheduler, cluster))


AnswerKey = tuple[Source[Any, Any], Hashable]
