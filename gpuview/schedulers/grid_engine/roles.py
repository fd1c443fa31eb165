"""The role that only Grid Engine's source has."""

from gpuview.model import roles
from gpuview.model.source import Role
from gpuview.schedulers.grid_engine.hosts import Grid

# One reading gives a cell's jobs and its hosts.
CELL: "Role[None, Grid]" = Role("Grid Engine cell", includes=(roles.QUEUE, roles.NODES))
