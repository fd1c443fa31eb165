"""How much a job is to ask for."""

from typing import NamedTuple


class JobSize(NamedTuple):
    """On all its nodes together. None means as before."""

    mem_bytes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    time_s: float | None = None
