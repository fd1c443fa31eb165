"""What a view asks of the sources, and what they have answered."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.process import ProcessQuery
from gpuview.model.snapshot import Status
from gpuview.model.snapshots import Answers, Snapshots
from gpuview.model.source import Request


class ViewSources(NamedTuple):
    required: Answers[object]  # with the fallback, where that is in use
    listed: Answers[object]  # the required ones, the fallback and the optional ones
    polled: Answers[object]  # those and the unlisted ones
    lacks_dependency: bool

    @property
    def statuses(self) -> set[Status]:
        return {snapshot.status for snapshot in self.required.values()}

    @property
    def are_absent(self) -> bool:
        return self.statuses == {"absent"}


class Needs(NamedTuple):
    required: Sequence[Request] = ()  # the rows come from these; one answer is enough
    fallback: Sequence[Request] = ()  # these take their place where they are all absent
    optional: Sequence[Request] = ()  # these add to the rows
    depends_on: Sequence[Request] = ()  # of those, the ones whose failure makes a report wrong
    unlisted: Sequence[Request] = ()  # these add to the rows too, but their status is not shown

    @property
    def requests(self) -> list[Request]:
        return [*self.required, *self.fallback, *self.optional, *self.unlisted]

    def look_up(self, snapshots: Snapshots) -> ViewSources:
        required, fallback = snapshots.answering(self.required), snapshots.answering(self.fallback)
        are_absent = all(snapshot.status == "absent" for snapshot in required.values())
        dependencies = snapshots.answering(self.depends_on).values()
        listed = required | fallback | snapshots.answering(self.optional)
        return ViewSources(
            required=required | fallback if are_absent else required,
            listed=listed,
            polled=listed | snapshots.answering(self.unlisted),
            lacks_dependency=any(snapshot.status == "failed" for snapshot in dependencies),
        )


QUEUES = roles.QUEUE.request()
ALL_NODES = roles.NODES.request()
READINGS = roles.READINGS.request()
LOCAL_GPUS = roles.LOCAL_GPUS.request(frozenset())


def gpu_processes(state: ClusterState) -> Request:
    return roles.PROCESSES.request(ProcessQuery(state.gpu_pids))


def reservations(state: ClusterState) -> list[Request]:
    """Only they tell how much of a reserved node is taken, and for whom."""
    return [roles.RESERVATIONS.request()] if state.schedule.has_reserved_nodes else []
