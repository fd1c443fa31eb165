"""Every table, and so every field that the one filter knows."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from gpuview.model.settings import Settings
from gpuview.tables.cluster import NODES
from gpuview.tables.column import Column
from gpuview.tables.filter import Filter
from gpuview.tables.gpus import NODE_GPUS
from gpuview.tables.history import HISTORY
from gpuview.tables.idle import IDLE
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.tables.sge import HOSTS, SGE_JOBS
from gpuview.tables.slurm import SLURM_JOBS
from gpuview.tables.table import Table
from gpuview.tables.timeline import TIMELINE

# Under the names that the config file knows them by.
TABLES: dict[str, Table[Any]] = {
    "gpus": NODE_GPUS,
    "cluster": NODES,
    "timeline": TIMELINE,
    "idle": IDLE,
    "procs": GPU_PROCESSES,
    "jobs": SLURM_JOBS,
    "hosts": HOSTS,
    "sge_jobs": SGE_JOBS,
    "history": HISTORY,
}
VOCABULARY: dict[str, Column[Any]] = {
    name: column for table in TABLES.values() for name, column in table.fields.items()
}


@lru_cache(maxsize=16)
def as_configured(table: Table[Any], settings: Settings) -> Table[Any]:
    """With the user's choice of columns on screen. The others are still exported."""
    for name, keys in settings.columns:
        if TABLES[name].columns is table.columns:
            shown = table.with_columns(keys).columns
            hidden = (
                c.with_priority(None)
                for c in table.columns
                if c.key not in {each.key for each in shown}
            )
            return replace(table, columns=(*shown, *hidden))
    return table


def parse_filter(text: str) -> Filter:
    return Filter.parse(text, VOCABULARY)
