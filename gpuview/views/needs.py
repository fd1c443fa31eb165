"""What a view asks of the sources, and what they have answered."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.process import ProcessQuery
from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshot import Status
from gpuview.model.snapshots import Answers, Snapshots
from gpuview.model.source import Request


class ViewSources(NamedTuple):
    required: Answers[object]  # with the fallback, where that is in use
    listed: Answers[object]  # the required ones, the fallback and the optional ones
    polled: Answers[object]  # those and the unlisted ones
    lacks_dependency: bool
    awaits_more_jobs: bool = False  # the queue was last read for a narrower question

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
    depends_on: Sequence[Request] = ()  # optional requests whose failure makes a report wrong
    unlisted: Sequence[Request] = ()  # these add to the rows too, but their status is not shown

    @property
    def first_requests(self) -> list[Request]:
        """The requests to start before the first paint.

        The unlisted ones wait, since starting each command delays the paint by some milliseconds.
        """
        return [*self.required, *self.fallback, *self.optional]

    @property
    def requests(self) -> list[Request]:
        return [*self.first_requests, *self.unlisted]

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
            awaits_more_jobs=any(_was_read_narrower(each, snapshots) for each in self.requests),
        )


def _was_read_narrower(request: Request, snapshots: Snapshots) -> bool:
    if not isinstance(query := request.query, QueueQuery):
        return False
    queues = (each.data for each in snapshots.of(roles.QUEUE, query, request.scheduler).values())
    return any(queue and not queue.query.covers(query._replace(node=None)) for queue in queues)


QUEUES = roles.QUEUE.request()
ALL_NODES = roles.NODES.request()
READINGS = roles.READINGS.request()
LOCAL_GPUS = roles.LOCAL_GPUS.request(frozenset())


def gpu_processes(state: ClusterState) -> Request:
    return roles.PROCESSES.request(ProcessQuery(state.gpu_pids))


def processes_and_recordings(state: ClusterState, is_live: bool) -> list[Request]:
    """Returns the requests for GPU processes and my recordings, for a view of the cluster.

    On a node without GPUs, such as a login node, the app asks for no processes.
    """
    processes = [gpu_processes(state)] if state.local.reading or not is_live else []
    return processes + my_recordings(state)


def my_recordings(state: ClusterState) -> list[Request]:
    return [roles.RECORDED_LATELY.request(state.recordable)] if state.recordable else []


def my_running_logs(state: ClusterState) -> list[Request]:
    """Returns the requests that scan my running jobs' logs and remember my logs' paths.

    The paths are needed once the scheduler has forgotten the jobs.
    """
    told, running = state.my_logs.paths_from_queue, state.my_logs.running
    requests = [roles.LOG_PLACES.request(told)] if told else []
    requests += [roles.CURVES.request(state.my_logs.curves)] if state.my_logs.curves else []
    return requests + ([roles.LOG_SCANS.request(running)] if running else [])


def my_jobs(state: ClusterState, shown: Sequence[Request], user_is_away: bool) -> list[Request]:
    """Returns the requests needed for news of my jobs, beyond the `shown` requests.

    The shown queue is polled seldom while the user is away, so my jobs then get their own poll.
    """
    mine, requests = QueueQuery.of_user(state.me), my_running_logs(state)
    queues = [each for each in shown if isinstance(each.query, QueueQuery)]
    queues += (
        each._replace(query=QueueQuery()) for each in shown if roles.QUEUE in each.role.includes
    )
    for source in state.snapshots.of(roles.MY_QUEUE):
        polled = [
            each.query
            for each in queues
            if each.scheduler in (None, source.scheduler)
            and each.cluster in (None, source.cluster or each.cluster)
        ]
        latest = state.news.queues.get(source)
        running = [job for job in latest.by_user.get(state.me, ()) if job.nodes] if latest else []
        if running and not polled:  # only the queue's jobs are judged
            requests += [
                roles.QUEUE.about(source, mine),
                roles.NODES.about(source)._replace(once=True),
            ]
            polled = [mine]
        requests += [READINGS] if any(job.gpus for job in running) else []
        requests += my_recordings(state) if running else []
        if user_is_away or not any(
            isinstance(query, QueueQuery) and query.covers(mine._replace(with_indices=False))
            for query in polled
        ):
            requests.append(roles.MY_QUEUE.about(source))
    return requests


def reservations(state: ClusterState) -> list[Request]:
    """Returns the request for reservations, if any node is reserved.

    Only reservations tell how much of a reserved node is taken, and for whom.
    """
    return [roles.RESERVATIONS.request()] if state.schedule.has_reserved_nodes else []


def queue_of(job: Job) -> Request:
    return roles.QUEUE.about(job, QueueQuery(jobs=frozenset([job.number])))


def jobs_here(state: ClusterState, scheduler: str | None = None) -> Request:
    """Returns the request for my jobs and the jobs that have processes on this node.

    It asks for the whole queue only if those jobs do not explain all that is taken on the node.
    """
    query = QueueQuery.of_user(state.me)
    node = state.schedule.local_node(state.hostname)
    if node and (answers := state.schedule.of(node)):
        query, queue = query._replace(node=node.name), answers.queue
        was_asked = queue and queue.query.covers(query) and not (queue.hidden or queue.warning)
        if was_asked and _has_unknown_jobs(node, state.schedule.jobs_on(node)):
            query = QueueQuery()
    return roles.QUEUE.request(query, scheduler=scheduler)


def jobs_on_local_gpus(state: ClusterState) -> Request:
    if state.local.reading:
        return jobs_here(state)
    return roles.QUEUE.request(QueueQuery.of_user(state.me))


def _has_unknown_jobs(node: Node, jobs: Sequence[Job]) -> bool:
    held = {index for job in jobs for index in job.gpu_indices.get(node.name, ())}
    has_gpus = any(slot.taken and at not in held for at, slot in enumerate(node.gpus))
    cpus = (node.cpus_total or 0) - (node.cpus_free or 0) if node.in_service else 0
    return (has_gpus and node.indexed) or cpus > sum(job.cpus or 0 for job in jobs)
