"""This node's GPUs and processes."""

from gpuview.analysis.gpus import HeldGpu, ProcessRow
from gpuview.analysis.holding import Holding
from gpuview.analysis.memo import LOCAL, SCHEDULERS, rests_on
from gpuview.analysis.nodes import this_node
from gpuview.model.gpu import NodeReading
from gpuview.model.hostlist import node_key
from gpuview.model.readings import NodeReport
from gpuview.model.world import World


@rests_on(*LOCAL, *SCHEDULERS)
def _holding(world: World) -> Holding:
    nvml, name = world.nvml, node_key(world.hostname)
    report = NodeReport(
        name, "nvml", nvml.taken_at or 0, nvml.data or NodeReading(()), world.processes.data
    )
    return Holding(world, this_node(world), report, fresh=nvml.status == "ok")


@rests_on(*LOCAL, *SCHEDULERS)
def local_gpus(world: World) -> tuple[HeldGpu, ...]:
    return _holding(world).gpus()


def gpu_processes(world: World) -> list[ProcessRow]:
    return [row for gpu in local_gpus(world) for row in gpu.processes]


def all_processes(world: World) -> list[ProcessRow]:
    on_gpus, holding = gpu_processes(world), _holding(world)
    listed = {row.pid for row in on_gpus}
    known = world.processes.data.processes if world.processes.data else {}
    return [*on_gpus, *(holding.row(pid) for pid in known if pid not in listed)]
