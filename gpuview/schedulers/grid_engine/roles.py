"""The role that only Grid Engine's source has."""

from typing import TYPE_CHECKING

from gpuview.model import roles
from gpuview.model.source import Role

if TYPE_CHECKING:
    from gpuview.schedulers.grid_engine.hosts import Grid

# One reading gives a cell's jobs and its hosts.
CELL: "Role[None, Grid]" = Role("Grid Engine cell", includes=(roles.QUEUE, roles.NODES))
