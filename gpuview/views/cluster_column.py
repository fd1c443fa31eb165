"""The column that tells clusters apart. It is drawn only where there are several."""

from collections.abc import Callable
from typing import TypeVar

from gpuview.model.settings import Settings
from gpuview.tables.column import Column

R = TypeVar("R")


def cluster_column(value: Callable[[R], str | None]) -> Column[R]:
    return Column(
        "cluster",
        "Cluster",
        help="Its Slurm cluster",
        value=value,
        shown_if=lambda settings: settings.has_several_clusters,
        min_width=8,
    )


def hidden_page_fields(settings: Settings) -> list[str]:
    """Returns the fields that a page leaves out: the cluster, unless the user named clusters."""
    return [] if settings.clusters else ["cluster"]
