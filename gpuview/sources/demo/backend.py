"""The demo answers with the same records as the real sources, and acts on nothing."""

import time
from collections.abc import Callable
from typing import Any

from gpuview.model.backend import Actions, Backend, Outcome
from gpuview.model.partition import Partition, Reservation
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, Listing
from gpuview.model.source import Reader
from gpuview.model.units import DAY, HOUR
from gpuview.sources.demo.cluster import HERE, ME, RESERVED, Cluster
from gpuview.sources.demo.grid import grid
from gpuview.sources.demo.logs import DemoLogs
from gpuview.sources.demo.node import DemoNode
from gpuview.sources.demo.stacks import look
from gpuview.sources.demo.telemetry import recordings, run_telemetry, telemetry
from gpuview.sources.files import save
from gpuview.sources.registry import declare_sources
from gpuview.sources.slurm.plan_requests import open_reader


def demo_backend(
    settings: Settings, clock: Callable[[], float] = time.time, other_user: str | None = None
) -> Backend:
    settings = settings._replace(clusters="")
    origin = clock()
    cluster = Cluster(origin)
    node, logs = DemoNode(cluster), DemoLogs(cluster)
    readers: dict[str, Reader[Any, object]] = {
        "nvml": lambda details_of: node.gpus(details_of, clock()),
        "processes": lambda query: node.host(query, clock()),
        "slurm": lambda _: cluster.queue(clock()),
        "slurm_mine": lambda _: cluster.queue(clock()),
        "slurm_nodes": lambda _: cluster.nodes(clock()),
        "slurm_partitions": lambda _: {"gpu": Partition("gpu", True, 2 * DAY)},
        "slurm_limits": lambda _: cluster.limits(clock(), other_user or ME),
        "slurm_script": lambda query: cluster.script(int(query.raw_id), clock()),
        "plan": open_reader(),
        "slurm_reservations": lambda _: Listing(
            (Reservation("course", origin - DAY, nodes=RESERVED, owners=("teaching",)),)
        ),
        "slurm_privacy": lambda _: Listing(),
        "slurm_wait": lambda query: cluster.wait_facts(int(query.raw_id)),
        "slurm_history": lambda query: cluster.history(query, clock()),
        "sge": lambda _: grid(origin, clock(), settings.sge_priority_baseline),
        "sge_mine": lambda _: grid(origin, clock(), settings.sge_priority_baseline),
        "slurm_run": lambda query: cluster.run_facts(int(query.raw_id), clock()),
        "slurm_events": lambda _: cluster.past(),
        "slurm_past": lambda _: Listing(),
        "slurm_ending": lambda query: cluster.run_facts(int(query.raw_id), clock()).run,
        "prometheus": lambda _: telemetry(cluster, clock(), HOUR),
        "prometheus_past": lambda window_s: telemetry(cluster, clock(), window_s),
        "prometheus_run": lambda query: run_telemetry(cluster, query, clock()),
        "watch": lambda query: node.watch(query, clock()),
        "stacks": lambda query: look(cluster, query, clock()),
        "slurm_stacks": lambda query: look(cluster, query, clock()),
        "versions": lambda _: {},
        "log": lambda query: logs.text(query, clock()),
        "log_part": lambda query: logs.part(query, clock()),
        "logs": lambda queries: logs.scans(queries, clock()),
        "curves": lambda queries: logs.curves(queries, clock()),
        "recordings": lambda _: recordings(cluster, clock()),
    }
    return Backend(
        me=ME,
        other_user=other_user,
        hostname=HERE,
        settings=settings,
        sources=declare_sources(settings),
        open_reader=lambda source: readers.get(source.name, _not_in_the_demo),
        actions=None if settings.read_only else Actions(_refuse, _refuse, _refuse, _refuse),
        save=save,
        clock=clock,
        demo=True,
    )


def _not_in_the_demo(_query: object) -> None:
    raise Absent("not part of the demo")


def _refuse(*_targets: object) -> list[Outcome]:
    return [Outcome(False, "DEMO: nothing was sent")]
