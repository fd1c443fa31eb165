"""The part of a queue that a question needs."""

from typing import NamedTuple


class QueueQuery(NamedTuple):
    """Selects jobs by user, number or node. With none of these set, it selects all jobs."""

    users: frozenset[str] = frozenset()
    jobs: frozenset[str] = frozenset()  # job numbers; an array's number stands for all its tasks
    node: str | None = None  # this host, by the scheduler's name for it
    with_indices: bool = True

    @classmethod
    def of_user(cls, name: str) -> "QueueQuery":
        return cls(users=frozenset([name]))

    @property
    def is_whole(self) -> bool:
        return not (self.users or self.jobs or self.node)

    def merged(self, other: "QueueQuery") -> "QueueQuery":
        with_indices = self.with_indices or other.with_indices
        if self.is_whole or other.is_whole:
            return QueueQuery(with_indices=with_indices)
        users = self.users | other.users
        jobs = self.jobs | other.jobs
        return QueueQuery(users, jobs, self.node or other.node, with_indices)

    def covers(self, other: "QueueQuery") -> bool:
        return self.merged(other) == self
