"""The column that tells clusters apart. It is drawn only where there are several."""

from collections.abc import Callable
from typing import TypeVar

from gpuview.model.settings import Settings
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table

R = TypeVar("R")

KEY = "cluster"


def cluster_column(value: Callable[[R], str | None]) -> Column[R]:
    return Column(KEY, "Cluster", help="Its Slurm cluster", value=value, min_width=8, since=2)


def with_cluster_shown(table: Table[R], settings: Settings) -> Table[R]:
    return table.with_priorities({KEY: ALWAYS}) if settings.has_several_clusters else table
