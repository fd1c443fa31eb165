"""The amounts of resources that a job should ask for."""

from typing import NamedTuple


class JobSize(NamedTuple):
    """A job's resources, summed over its nodes. A field that is None stays as it was."""

    mem_bytes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    time_s: float | None = None
