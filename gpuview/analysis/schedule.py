"""Joins the nodes, jobs and reservations of all schedulers, before GPU readings are added."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, NamedTuple

from gpuview.analysis.labels import Inventory, inventory_of, labelled_node, type_spellings
from gpuview.analysis.reservations import ReservationsByNode, by_node, reserved_for_others
from gpuview.model import roles
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, Queue
from gpuview.model.node import HasNodes, Node
from gpuview.model.partition import Reservation
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Snapshot, Status
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Scheduled, Source


class SchedulerAnswers(NamedTuple):
    """One cluster's latest queue, nodes and reservations.

    It compares equal until one of the cluster's sources brings new data or changes its status.
    """

    name: str
    cluster: str | None  # as named with -M
    queue: Queue | None
    queue_status: Status
    queue_read_at: float | None
    nodes: HasNodes | None
    nodes_status: Status
    nodes_read_at: float | None
    reservations: tuple[Reservation, ...]

    @property
    def is_current(self) -> bool:
        return self.queue_status == self.nodes_status == "ok"


def scheduler_answers(snapshots: Snapshots) -> tuple[SchedulerAnswers, ...]:
    def answers(queue_source: Source[Any, Any], queue: Snapshot[Queue]) -> SchedulerAnswers:
        nodes = snapshots.first(roles.NODES, about=queue_source)
        reservations = snapshots.first(roles.RESERVATIONS, about=queue_source).data
        return SchedulerAnswers(
            name=queue_source.scheduler or "",
            cluster=queue_source.cluster,
            queue=queue.data,
            queue_status=queue.status,
            queue_read_at=queue.taken_at,
            nodes=nodes.data,
            nodes_status=nodes.status,
            nodes_read_at=nodes.taken_at,
            reservations=reservations.rows if reservations else (),
        )

    return tuple(starmap(answers, snapshots.of(roles.QUEUE).items()))


@dataclass(frozen=True, eq=False)
class Schedule:
    """What the schedulers have answered, indexed by node."""

    schedulers: Sequence[SchedulerAnswers] = ()
    nodes: tuple[Node, ...] = ()  # with the site's labels for their GPUs
    nodes_by_key: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    # By scheduler and the name given with -M, and then by the node's name.
    reservations: Mapping[tuple[str, str | None], ReservationsByNode] = field(default_factory=dict)
    inventory: Inventory = Inventory()
    has_reserved_nodes: bool = False  # from the node list, which does not say for whom
    has_no_scheduler: bool = False
    knows_all_nodes: bool = False  # every scheduler that may run this host has listed its nodes

    def of(self, subject: Scheduled) -> SchedulerAnswers | None:
        """Returns the answers of the scheduler and cluster that a job or node belongs to."""
        for each in self.schedulers:
            if each.name == subject.scheduler and each.cluster in (None, subject.cluster):
                return each
        return None

    def queues(self) -> list[tuple[str, Queue]]:
        """Returns each queue that has been read, with the name of its scheduler."""
        return [(each.name, each.queue) for each in self.schedulers if each.queue]

    def node_named(self, name: str, cluster: str | None = None) -> Node | None:
        """Returns the node of this name, or None if there is none or the name is ambiguous.

        A name is ambiguous if no cluster is given and several clusters have such a node.
        """
        alike = self.nodes_by_key.get(node_key(name), ())
        found = [node for node in alike if cluster in (None, node.cluster)]
        return found[0] if len({node.cluster for node in found} - {None}) <= 1 and found else None

    def local_node(self, hostname: str) -> Node | None:
        alike = self.nodes_by_key.get(node_key(hostname), ())
        return next((node for node in alike if node.in_my_cluster), None)

    def node_of(self, report: NodeReport) -> Node | None:
        name = report.node if report.node in self.nodes_by_key else report.alias or ""
        return self.node_named(name, report.cluster)

    def jobs_on(self, node: Node) -> Sequence[Job]:
        answers = self.of(node)
        return answers.queue.by_node.get(node.name, ()) if answers and answers.queue else ()


def join_schedule(answers: Sequence[SchedulerAnswers], settings: Settings) -> Schedule:
    reservations = {
        (each.name, each.cluster): by_node(each.reservations, each.nodes) for each in answers
    }
    nodes = tuple(
        node
        for each in answers
        for node in _with_reservations(each, reservations[each.name, each.cluster])
    )
    spellings = type_spellings(slot for slots in {node.gpus for node in nodes} for slot in slots)
    if settings.gpu_labels or spellings:
        nodes = tuple(labelled_node(node, settings.gpu_labels, spellings) for node in nodes)
    listed = (node for each in answers if each.nodes for node in each.nodes.nodes)
    # A node's name may differ from its hostname, which counts first.
    by_key = defaultdict(list)
    for node in nodes:
        by_key[node_key(node.hostname)].append(node)
    for node in nodes:
        if node.name != node.hostname:
            by_key[node_key(node.name)].append(node)
    statuses = {each.nodes_status for each in answers}
    has_my_cluster = not settings.clusters or any(n.cluster and n.in_my_cluster for n in nodes)
    return Schedule(
        schedulers=answers,
        nodes=nodes,
        nodes_by_key=dict(by_key),
        reservations=reservations,
        inventory=inventory_of(nodes),
        has_reserved_nodes=any(node.reserved and node.gpus for node in listed),
        has_no_scheduler=statuses == {"absent"},
        knows_all_nodes=has_my_cluster and statuses.isdisjoint({"loading", "failed"}),
    )


def _with_reservations(answers: SchedulerAnswers, on_node: ReservationsByNode) -> Iterator[Node]:
    if not answers.nodes:
        return
    jobs = answers.queue.by_node if answers.queue else {}
    for node in answers.nodes.nodes:
        if here := on_node.get(node.name):
            node = reserved_for_others(
                node, here, jobs.get(node.name, ()), answers.nodes_read_at or 0
            )
        yield node
