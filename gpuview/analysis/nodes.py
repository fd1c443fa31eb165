"""The nodes of both schedulers as one list, and this machine's place in it."""

from collections.abc import Sequence
from functools import lru_cache

from gpuview.analysis.grid import as_node, host_uses
from gpuview.model.hostlist import short_name
from gpuview.model.job import Job
from gpuview.model.node import Grid, Node
from gpuview.model.snapshot import Listing
from gpuview.model.world import World


def all_nodes(world: World) -> tuple[Node, ...]:
    return _all_nodes(world.slurm_nodes.data, world.sge.data)


@lru_cache(maxsize=1)
def _all_nodes(slurm: Listing[Node] | None, grid: Grid | None) -> tuple[Node, ...]:
    return (*(slurm.rows if slurm else ()), *map(as_node, host_uses(grid) if grid else ()))


def this_node(world: World) -> Node | None:
    return _find(world.slurm_nodes.data, world.sge.data, world.hostname.lower())


@lru_cache(maxsize=1)
def _find(slurm: Listing[Node] | None, grid: Grid | None, hostname: str) -> Node | None:
    """A node's Slurm name may differ from its hostname."""
    nodes = _all_nodes(slurm, grid)
    by_hostname = (node for node in nodes if short_name(node.hostname).lower() == hostname)
    by_name = (node for node in nodes if short_name(node.name).lower() == hostname)
    return next(by_hostname, None) or next(by_name, None)


def jobs_on(world: World, node: Node) -> Sequence[Job]:
    queue = world.slurm.data if node.scheduler == "slurm" else world.sge.data
    return queue.by_node.get(node.name, ()) if queue else ()
