"""The five tabs with their views, and so every field that the one filter knows."""

from dataclasses import replace
from typing import Any, NamedTuple

from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables.column_types import LABEL, ColumnType
from gpuview.tables.filter import Filter
from gpuview.tables.filter_parser import Vocabulary, parse
from gpuview.tables.table import Table
from gpuview.views.doctor import DOCTOR
from gpuview.views.gpus.idle import IDLE_VIEW
from gpuview.views.gpus.node import NODE_VIEW
from gpuview.views.gpus.timeline import TIMELINE_VIEW
from gpuview.views.history.view import RUNS_VIEW, USAGE_VIEW
from gpuview.views.jobs.queue import queue_view
from gpuview.views.nodes.cluster import CLUSTER_VIEW
from gpuview.views.nodes.hosts import HOSTS_VIEW
from gpuview.views.nodes.type_columns import FREE
from gpuview.views.processes.view import ALL_PROCESSES_VIEW, GPU_PROCESSES_VIEW
from gpuview.views.view import View


class Tab(NamedTuple):
    name: str  # for --tab
    title: str
    short_title: str
    views: tuple[View[Any], ...]


TABS = (
    Tab("gpus", "Node GPUs", "GPUs", (NODE_VIEW, CLUSTER_VIEW, TIMELINE_VIEW, IDLE_VIEW)),
    Tab("procs", "Processes", "Procs", (GPU_PROCESSES_VIEW, ALL_PROCESSES_VIEW)),
    Tab("jobs", "Slurm Jobs", "Slurm", (queue_view(SLURM.name),)),
    Tab(
        "hosts",
        "SGE Hosts",
        "SGE",
        (HOSTS_VIEW, replace(queue_view(GRID_ENGINE.name), name="jobs")),
    ),
    Tab("history", "Job History", "History", (RUNS_VIEW, USAGE_VIEW)),
)

# By their names under [columns]. Of the views that share a name, the first one is here.
VIEWS: dict[str, View[Any]] = {
    view.config_name: view for tab in TABS for view in reversed(tab.views) if view.config_name
}


def _vocabulary() -> Vocabulary:
    tables: list[Table[Any]] = [*(view.table for view in VIEWS.values()), FREE, DOCTOR]
    fields = [field for table in tables for field in table.fields.items()]
    fields += ((total.key, total) for table in tables for total in table.totals)
    found: dict[str, list[ColumnType]] = {"day": [LABEL]}
    for name, column in fields:
        found.setdefault(name, []).append(column.type)
    return found


VOCABULARY = _vocabulary()


def parse_filter(text: str, me: str = "me") -> Filter:
    return parse(text, VOCABULARY, me)
