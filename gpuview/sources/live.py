"""The real sources and actions, wired together."""

import os
import socket
import time
from functools import partial

from gpuview.model.backend import Actions, Backend, Reader
from gpuview.model.hostlist import short_name
from gpuview.model.settings import Settings
from gpuview.model.text import clean
from gpuview.model.world import World
from gpuview.sources.control import control
from gpuview.sources.logs import LogTail
from gpuview.sources.nvml import Nvml
from gpuview.sources.process_jobs import JobFinder
from gpuview.sources.processes import Processes, send_signal
from gpuview.sources.sge import history as sge_history
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.slurm.history import read_history
from gpuview.sources.slurm.indices import IndexedQueue
from gpuview.sources.slurm.nodes import read_nodes
from gpuview.sources.slurm.partitions import read_partitions
from gpuview.sources.slurm.queue import read_queue
from gpuview.sources.slurm.waiting import read_wait_facts
from gpuview.sources.users import user_name


def live_backend(settings: Settings) -> Backend:
    cell = GridEngine(settings)
    readers: dict[str, Reader] = {
        "nvml": Nvml(settings.idle_below_pct).read,
        "processes": Processes(JobFinder()).read,
        "slurm": IndexedQueue().read,
        "slurm_mine": lambda _: read_queue("--me"),
        "slurm_nodes": read_nodes,
        "slurm_partitions": read_partitions,
        "slurm_wait": read_wait_facts,
        "slurm_history": read_history,
        "sge": cell.read,
        "sge_history": partial(sge_history.read_history, cell),
        "log": LogTail().read,
    }
    world = World(
        me=user_name(os.getuid()),
        hostname=clean(short_name(socket.gethostname())),
        now=time.time(),
        settings=settings,
    )
    return Backend(world, readers, None if settings.read_only else Actions(send_signal, control))
