"""The real sources and actions, wired together."""

import contextlib
import os
import socket
import time
from functools import cache, partial
from typing import TYPE_CHECKING

import psutil

from gpuview.model.backend import Actions, Backend, Reader
from gpuview.model.hostlist import short_name
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.model.world import World
from gpuview.sources.control import control
from gpuview.sources.files import save
from gpuview.sources.logs import LogTail
from gpuview.sources.nvml import Nvml
from gpuview.sources.process_jobs import JobFinder
from gpuview.sources.processes import Processes, send_signal
from gpuview.sources.sge import history as sge_history
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.slurm.client import SLURM
from gpuview.sources.slurm.history import Accounting
from gpuview.sources.slurm.indices import IndexedQueue
from gpuview.sources.slurm.nodes import read_nodes
from gpuview.sources.slurm.partitions import read_partitions
from gpuview.sources.slurm.queue import read_queue
from gpuview.sources.slurm.waiting import read_wait_facts
from gpuview.sources.telemetry.gpudash import read_gpudash
from gpuview.sources.telemetry.ssh import Ssh
from gpuview.sources.telemetry.watch import Watch
from gpuview.sources.users import user_name

if TYPE_CHECKING:
    from gpuview.sources.telemetry.prometheus import Prometheus


def _my_name() -> str:
    """The first frame must not wait for a slow directory."""
    name = user_name(os.getuid(), wait_s=0.3)
    return clean(os.environ.get("USER") or name) if name.isdecimal() else name


def _versions(cell: GridEngine) -> dict[str, str]:
    found = {"processes": f"psutil {psutil.__version__}"}
    with contextlib.suppress(SourceError):
        found["slurm"] = clean(SLURM.output("sinfo", "-V").strip()[:60])
    with contextlib.suppress(SourceError):
        found["sge"] = cell.flavour
    return found


def live_backend(settings: Settings) -> Backend:
    @cache
    def prometheus() -> "Prometheus":
        if not settings.prometheus:
            raise Absent(
                "no Prometheus is named", "Use --prometheus URL, --gpudash DIR or --ssh HOSTS."
            )
        from gpuview.sources.telemetry.prometheus import Prometheus  # http and ssl are heavy

        return Prometheus(settings)

    cell, accounting = GridEngine(settings), Accounting()
    readers: dict[str, Reader] = {
        "nvml": Nvml(settings.idle_below_pct).read,
        "processes": Processes(JobFinder()).read,
        "slurm": IndexedQueue().read,
        "slurm_mine": lambda _: read_queue("--me"),
        "slurm_nodes": read_nodes,
        "slurm_partitions": read_partitions,
        "slurm_wait": read_wait_facts,
        "slurm_history": accounting.read,
        "slurm_run": accounting.read_run,
        "sge": cell.read,
        "sge_history": partial(sge_history.read_history, cell),
        "slurm_past": accounting.read_recent,
        "prometheus": lambda _: prometheus().read(),
        "prometheus_past": lambda window_s: prometheus().read_past(window_s),
        "prometheus_run": lambda run: prometheus().mean_util_of(run),
        "gpudash": partial(read_gpudash, settings),
        "ssh": Ssh(settings).read,
        "watch": Watch(settings).read,
        "versions": lambda _: _versions(cell),
        "log": LogTail().read,
    }
    world = World(
        me=_my_name(),
        hostname=clean(short_name(socket.gethostname())),
        now=time.time(),
        settings=settings,
    )
    return Backend(
        world, readers, None if settings.read_only else Actions(send_signal, control), save
    )
