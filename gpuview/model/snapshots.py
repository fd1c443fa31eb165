"""The latest snapshot of each source and query: the input of the join."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from gpuview.model.snapshot import Snapshot
from gpuview.model.source import AnswerKey, Data, Query, Request, Role, Scheduled, Source, serving

Answers = dict[Source[Any, Any], Snapshot[Data]]

_LOADING: Snapshot[Any] = Snapshot()
_NO_SOURCE: Snapshot[Any] = Snapshot("absent")


@dataclass(frozen=True, eq=False)
class Snapshots:
    """The latest snapshot of each source and query."""

    sources: tuple[Source[Any, Any], ...] = ()
    by_key: Mapping[AnswerKey, Snapshot[Any]] = field(default_factory=dict)

    def of(
        self,
        role: Role[Query, Data],
        query: Query | None = None,
        scheduler: str | None = None,
        cluster: str | None = None,
    ) -> Answers[Data]:
        """Returns the snapshot of each source with this role; 'loading' if it was never asked."""
        return {
            source: self.by_key.get(source.key(role, query), _LOADING)
            for source in serving(self.sources, role, scheduler, cluster)
        }

    def first(
        self, role: Role[Query, Data], query: Query | None = None, about: Scheduled | None = None
    ) -> Snapshot[Data]:
        """Returns the snapshot of the first source with this role that is not absent.

        If there is no such source, the snapshot has the status 'absent'.
        """
        where = (about.scheduler, about.cluster) if about else ()
        snapshots = self.of(role, query, *where).values()
        return min(snapshots, key=lambda each: each.status == "absent", default=_NO_SOURCE)

    def answering(self, requests: Iterable[Request]) -> Answers[object]:
        answers: Answers[object] = {}
        for request in requests:
            answers |= self.of(request.role, request.query, request.scheduler, request.cluster)
        return answers

    def with_data(self, role: Role[Query, Data]) -> list[tuple[Source[Any, Any], Query, Data]]:
        """Returns the source, query and data of every answer that has data for this role."""
        return [
            (source, cast(Query, query), snapshot.data)
            for (source, query), snapshot in self.by_key.items()
            if snapshot.data is not None and source.serves(role)
        ]

    def are_absent(self, *roles: Role[Any, Any]) -> bool:
        return all(self.first(role).status == "absent" for role in roles)
