"""The nodes of both schedulers as one list, and how to find one by any of its names."""

from collections.abc import Sequence

from gpuview.analysis.grid import as_node, host_uses
from gpuview.analysis.labels import labelled_node
from gpuview.analysis.memo import rests_on
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.world import World


@rests_on("slurm_nodes", "sge")
def all_nodes(world: World) -> tuple[Node, ...]:
    slurm, grid, rules = world.slurm_nodes.data, world.sge.data, world.settings.gpu_labels
    nodes = (*(slurm.rows if slurm else ()), *map(as_node, host_uses(grid) if grid else ()))
    return tuple(labelled_node(node, rules) for node in nodes) if rules else nodes


@rests_on("slurm_nodes", "sge")
def nodes_by_key(world: World) -> dict[str, Node]:
    """A node's Slurm name may differ from its hostname."""
    nodes = all_nodes(world)[::-1]
    return {node_key(n.name): n for n in nodes} | {node_key(n.hostname): n for n in nodes}


def this_node(world: World) -> Node | None:
    return nodes_by_key(world).get(node_key(world.hostname))


def jobs_on(world: World, node: Node) -> Sequence[Job]:
    queue = world.slurm.data if node.scheduler == "slurm" else world.sge.data
    return queue.by_node.get(node.name, ()) if queue else ()
