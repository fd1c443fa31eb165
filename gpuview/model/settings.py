"""Every setting, with its default and its meaning. A new key is one line here."""

from dataclasses import dataclass, field
from typing import Any

TABS = ("gpus", "procs", "jobs", "hosts", "history")


def _key(default: object, meaning: str, **rules: object) -> Any:
    return field(default=default, metadata={"meaning": meaning, **rules})


@dataclass(frozen=True)
class Settings:
    tab: str = _key("gpus", "The tab that the app opens on", choices=TABS)
    refresh_s: float = _key(1.0, "Seconds between readings of this node's GPUs", least=0.1, most=60)
    scheduler_interval_s: float = _key(
        30.0, "Seconds between polls of a scheduler; the site's value is a floor", least=30
    )
    read_only: bool = _key(False, "No signals and no job control; once on, it stays on")
    idle_below_pct: float = _key(5.0, "A GPU is quiet under this utilisation", least=0, most=100)
    idle_after_s: float = _key(600.0, "A held GPU is idle once it has been quiet so long", least=1)
    idle_min_samples: int = _key(3, "... in at least so many samples", least=2, most=500)
    sge_memory_resource: str = _key("", "Grid Engine's consumable for memory; empty: find it")
    sge_priority_baseline: int = _key(
        0, "The -p that is normal at this site", least=-1023, most=1024
    )
    sge_gpu_resource: str = _key("", "Grid Engine's consumable for GPUs; empty: find it")
