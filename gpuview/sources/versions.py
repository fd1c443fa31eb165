"""The versions of the software behind the sources, for `gpuview doctor`."""

import contextlib
from collections.abc import Mapping

from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.sge.client import flavour


def open_reader(_context: SourceContext) -> Reader[None, Mapping[str, str]]:
    return read_versions


def read_versions(_query: None = None) -> dict[str, str]:
    """Returns the versions by the name of their source."""
    from importlib.metadata import version  # it is slow to import

    found = {"processes": f"psutil {version('psutil')}"}
    with contextlib.suppress(SourceError):
        found["slurm"] = clean(SLURM_COMMANDS.output("sinfo", "-V").strip()[:60])
    with contextlib.suppress(SourceError):
        found["sge"] = flavour()
    return found
