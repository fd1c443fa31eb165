"""The nodes and jobs of all schedulers, before any reading is added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuview.analysis.labels import SlotsByNode, labelled_node
from gpuview.model import roles
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, Queue
from gpuview.model.node import GpuSlot, HasNodes, Node, Partitions
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Status
from gpuview.model.snapshots import Snapshots
from gpuview.schedulers.dialects import DIALECTS


class SchedulerAnswers(NamedTuple):
    """Equal as long as no source of this scheduler has brought new data or changed its status."""

    name: str
    queue: Queue | None
    queue_status: Status
    queue_read_at: float | None
    nodes: HasNodes | None
    nodes_status: Status
    nodes_read_at: float | None
    partitions: Partitions

    @property
    def is_current(self) -> bool:
        return self.queue_status == self.nodes_status == "ok"


def scheduler_answers(snapshots: Snapshots) -> tuple[SchedulerAnswers, ...]:
    def answers(name: str) -> SchedulerAnswers:
        queue = snapshots.first(roles.QUEUE, scheduler=name)
        nodes = snapshots.first(roles.NODES, scheduler=name)
        return SchedulerAnswers(
            name=name,
            queue=queue.data,
            queue_status=queue.status,
            queue_read_at=queue.taken_at,
            nodes=nodes.data,
            nodes_status=nodes.status,
            nodes_read_at=nodes.taken_at,
            partitions=snapshots.first(roles.PARTITIONS, scheduler=name).data or {},
        )

    return tuple(map(answers, DIALECTS))


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """What the schedulers have answered, indexed by node."""

    schedulers: Mapping[str, SchedulerAnswers] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()  # with the site's labels for their GPUs
    nodes_by_key: Mapping[str, Node] = field(default_factory=dict)
    # Without what is taken, so that this stays equal from one poll to the next.
    gpu_slots: SlotsByNode = field(default_factory=dict)
    has_no_scheduler: bool = False
    knows_all_nodes: bool = False  # every scheduler that there is has listed its nodes

    def queues(self) -> dict[str, Queue]:
        return {name: each.queue for name, each in self.schedulers.items() if each.queue}

    def node_named(self, hostname: str) -> Node | None:
        return self.nodes_by_key.get(node_key(hostname))

    def node_of(self, report: NodeReport) -> Node | None:
        return self.nodes_by_key.get(report.node) or self.nodes_by_key.get(report.alias or "")

    def jobs_on(self, node: Node) -> Sequence[Job]:
        queue = self.schedulers[node.scheduler].queue if node.scheduler else None
        return queue.by_node.get(node.name, ()) if queue else ()


def join_schedule(answers: Sequence[SchedulerAnswers], settings: Settings) -> Schedule:
    nodes = tuple(node for each in answers if each.nodes for node in each.nodes.nodes)
    if settings.gpu_labels:
        nodes = tuple(labelled_node(node, settings.gpu_labels) for node in nodes)
    # A node's name may differ from its hostname. Where two nodes share a key, the first one wins.
    by_name = {node_key(node.name): node for node in reversed(nodes)}
    by_hostname = {node_key(node.hostname): node for node in reversed(nodes)}
    statuses = {each.nodes_status for each in answers}
    return Schedule(
        schedulers={each.name: each for each in answers},
        nodes=nodes,
        nodes_by_key=by_name | by_hostname,
        gpu_slots={node.name: _untaken(node.gpus) for node in nodes},
        has_no_scheduler=statuses == {"absent"},
        knows_all_nodes=statuses.isdisjoint({"loading", "failed"}),
    )


def _untaken(slots: Sequence[GpuSlot]) -> tuple[GpuSlot, ...]:
    return tuple(GpuSlot(slot.type, False, slot.label) if slot.taken else slot for slot in slots)
