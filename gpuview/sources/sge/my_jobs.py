"""Reads the Grid Engine jobs of given users, in one command and without their details."""

import os
import time
from collections.abc import Collection

from gpuview.model.job import Queue
from gpuview.model.source import Reader
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.sge.jobs import parse_jobs
from gpuview.sources.sge.site import Consumables
from gpuview.sources.users import user_name


def open_reader(context: SourceContext) -> Reader[None, Queue]:
    grid = context.shared(GridEngine, context.settings)

    def read(_query: None) -> Queue:
        _ = grid.flavour  # raises if the qstat is another scheduler's
        return jobs_of([user_name(os.getuid())])

    return read


def jobs_of(users: Collection[str]) -> Queue:
    listed = SGE_COMMANDS.output(
        "qstat", "-xml", "-f", "-r", "-s", "a", "-u", ",".join(sorted(users))
    )
    found = parse_jobs(listed, Consumables(None, None), {}, {}, time.time())
    return Queue(found.rows, found.warning)
