"""Opens this node's GPUs. A login node has none, and is spared the 20 ms that pynvml takes."""

from gpuview.model.gpu import NodeReading
from gpuview.model.source import Reader
from gpuview.sources.context import SourceContext
from gpuview.sources.nvml.library import require_library


def open_reader(context: SourceContext) -> Reader[frozenset[str], NodeReading]:
    require_library()
    from gpuview.sources.nvml.node import Nvml

    return Nvml(context.settings.idle_below_pct)
