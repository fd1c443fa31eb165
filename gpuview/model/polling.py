"""How often each source may be asked. The demo follows the same rules as the real ones."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from gpuview.model.settings import Settings


class Policy(NamedTuple):
    label: str  # sources that are one thing to a person share it
    interval_s: float | None  # None: read once for each new request
    local: bool = False  # asking burdens nobody else
    patience_s: float = 15  # a longer call is reported as not answering
    one_subject: bool = False  # the answer to another request is of no use meanwhile


@lru_cache(maxsize=4)
def policies(settings: Settings) -> Mapping[str, Policy]:
    refresh_s, scheduler_s = settings.refresh_s, settings.scheduler_interval_s
    return {
        "nvml": Policy("nvml", refresh_s, local=True, patience_s=5),
        "processes": Policy("procs", 2 * refresh_s, local=True, patience_s=5),
        "slurm": Policy("slurm", scheduler_s),
        "slurm_mine": Policy("slurm", max(60, scheduler_s)),
        "slurm_nodes": Policy("slurm", scheduler_s),
        "slurm_partitions": Policy("partitions", None),
        "slurm_wait": Policy("sprio", None, one_subject=True),
        "slurm_history": Policy("sacct", None, patience_s=20, one_subject=True),
        "sge": Policy("sge", scheduler_s),
        "sge_history": Policy("qacct", None, patience_s=20, one_subject=True),
        "slurm_run": Policy("sacct", None, one_subject=True),
        "prometheus_run": Policy("prom", None, one_subject=True),
        "slurm_past": Policy("sacct", 300, patience_s=60),
        "prometheus": Policy("prom", 60, patience_s=30),
        "prometheus_past": Policy("prom", 600, patience_s=60, one_subject=True),
        "gpudash": Policy("gpudash", 60),
        "ssh": Policy("ssh", 2, local=True),
        "watch": Policy("probe", 1, local=True),
        "versions": Policy("versions", None),
        "log": Policy("log", 0.5, local=True, patience_s=3, one_subject=True),
    }
