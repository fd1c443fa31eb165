"""The real sources and actions, wired together."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from signal import Signals
from threading import Lock

from gpuview.model.backend import Actions, Backend, Outcome, Reader, Verb
from gpuview.model.hostlist import short_name
from gpuview.model.job import Job
from gpuview.model.process import Process
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.model.world import World
from gpuview.sources.files import save
from gpuview.sources.schedulers import GRID_ENGINE, SLURM
from gpuview.sources.users import user_name

Readers = dict[str, Reader]


def _nvml(settings: Settings) -> Readers:
    from gpuview.sources.nvml import Nvml

    return {"nvml": Nvml(settings.idle_below_pct).read}


def _host(_settings: Settings) -> Readers:
    from gpuview.sources.logs import LogTail
    from gpuview.sources.process_jobs import JobFinder
    from gpuview.sources.processes import Processes

    return {"processes": Processes(JobFinder()).read, "log": LogTail().read}


def _slurm(_settings: Settings) -> Readers:
    SLURM.find("squeue", "sinfo", "sacct")
    from gpuview.sources.slurm import history, indices, nodes, partitions, queue, waiting

    accounting = history.Accounting()
    return {
        "slurm": indices.IndexedQueue().read,
        "slurm_mine": lambda _: queue.read_queue("--me"),
        "slurm_nodes": nodes.read_nodes,
        "slurm_partitions": partitions.read_partitions,
        "slurm_wait": waiting.read_wait_facts,
        "slurm_history": accounting.read,
        "slurm_run": accounting.read_run,
        "slurm_past": accounting.read_recent,
    }


def _sge(settings: Settings) -> Readers:
    GRID_ENGINE.find("qstat")
    from gpuview.sources.sge import grid, history

    cell = grid.GridEngine(settings)
    return {"sge": cell.read, "sge_history": partial(history.read_history, cell)}


def _prometheus(settings: Settings) -> Readers:
    if not settings.prometheus:
        raise Absent(
            "no Prometheus is named", "Use --prometheus URL, --gpudash DIR or --ssh HOSTS."
        )
    from gpuview.sources.telemetry.prometheus import Prometheus

    server = Prometheus(settings)
    return {
        "prometheus": server.read,
        "prometheus_past": server.read_past,
        "prometheus_run": server.mean_util_of,
    }


def _gpudash(settings: Settings) -> Readers:
    if not settings.gpudash:
        raise Absent("no gpudash folder is named", "Name one with --gpudash DIR.")
    from gpuview.sources.telemetry.gpudash import read_gpudash

    return {"gpudash": partial(read_gpudash, settings)}


def _ssh(settings: Settings) -> Readers:
    if not settings.ssh:
        raise Absent("no ssh hosts are named", "Name them with --ssh HOSTS.")
    from gpuview.sources.telemetry.ssh import Ssh

    return {"ssh": Ssh(settings).read}


def _watch(settings: Settings) -> Readers:
    from gpuview.sources.telemetry.watch import Watch

    return {"watch": Watch(settings).read}


def _versions(_request: None) -> dict[str, str]:
    from importlib.metadata import version

    from gpuview.sources.sge.client import flavour

    found = {"processes": f"psutil {version('psutil')}"}
    with contextlib.suppress(SourceError):
        found["slurm"] = clean(SLURM.output("sinfo", "-V").strip()[:60])
    with contextlib.suppress(SourceError):
        found["sge"] = flavour()
    return found


_FAMILIES: dict[Callable[[Settings], Readers], str] = {
    _nvml: "nvml",
    _host: "processes log",
    _slurm: "slurm slurm_mine slurm_nodes slurm_partitions slurm_wait "
    "slurm_history slurm_run slurm_past",
    _sge: "sge sge_history",
    _prometheus: "prometheus prometheus_past prometheus_run",
    _gpudash: "gpudash",
    _ssh: "ssh",
    _watch: "watch",
}


def _lazy(family: Callable[[Settings], Readers], settings: Settings) -> Readers:
    """A family is imported by the thread that first reads it, so the start waits for none."""
    made, making = cache(family), Lock()

    def read(name: str, request: object) -> object:
        with making:
            reader = made(settings)[name]
        return reader(request)

    return {name: partial(read, name) for name in _FAMILIES[family].split()}


def _signal(processes: Sequence[Process], signal: Signals) -> list[Outcome]:
    from gpuview.sources.processes import send_signal

    return send_signal(processes, signal)


def _control(jobs: Sequence[Job], verb: Verb) -> list[Outcome]:
    from gpuview.sources.control import control

    return control(jobs, verb)


def _my_name() -> str:
    """The first frame must not wait for a slow directory."""
    name = user_name(os.getuid(), wait_s=0.3)
    return clean(os.environ.get("USER") or name) if name.isdecimal() else name


def live_backend(settings: Settings) -> Backend:
    readers: Readers = {"versions": _versions}
    for family in _FAMILIES:
        readers |= _lazy(family, settings)
    world = World(_my_name(), clean(short_name(socket.gethostname())), time.time(), settings)
    return Backend(world, readers, None if settings.read_only else Actions(_signal, _control), save)
