"""Every setting, with its default and its meaning. A new key is one line here."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

TABS = ("gpus", "procs", "jobs", "hosts", "history")


# A pattern, and what it asks for in words.
_URL = r"https?://[^\s/?#]+[^\s?#]*", "a URL such as http://prometheus:9090"
_SELECTOR = (
    r'\{?(\s*[A-Za-z_]\w*\s*(=~?|![=~])\s*"([^"\\]|\\.)*"\s*,?)+\s*\}?',
    'label matchers such as cluster="della"',
)
_HOSTS = r"\w[\w.@\[\]-]*(,\s*\w[\w.@\[\]-]*)*", "a host list such as gpu[01-08]"
_COMMAND = (
    r"""\s*(?=\S)(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""",
    "a command whose quotes are closed",
)
_CLUSTERS = r"\w[\w.-]*(,\s*\w[\w.-]*)*", "names of clusters, separated by commas, or all"


class GpuLabel(NamedTuple):
    """The site's name for the GPUs that meet all the conditions that are given."""

    label: str
    type: str | None = None
    partition: str | None = None
    feature: str | None = None
    nodes: frozenset[str] | None = None


def _key(default: object, meaning: str, **rules: object) -> Any:
    return field(default=default, metadata={"meaning": meaning, **rules})


@dataclass(frozen=True)
class Settings:
    """Each field is a key of the config file."""

    tab: str = _key("gpus", "The tab that the app opens on", choices=TABS)
    theme: str = _key("dark", "The colours", choices=("dark", "light"))
    charset: str = _key(
        "auto", "What to draw with; auto follows the locale", choices=("auto", "unicode", "ascii")
    )
    refresh_s: float = _key(1.0, "Seconds between readings of this node's GPUs", least=0.1, most=60)
    scheduler_interval_s: float = _key(
        30.0, "Seconds between polls of a scheduler; the site's value is a floor", least=30
    )
    clusters: str = _key("", "The Slurm clusters to show, or all; empty: this one", form=_CLUSTERS)
    read_only: bool = _key(False, "No signals and no job control; once on, it stays on")
    read_logs: bool = _key(False, "Judge others' jobs by their logs too, where you may read them")
    notify_command: str = _key(
        "", "A program to run for each event, with JSON on its input", form=_COMMAND
    )
    idle_below_pct: float = _key(5.0, "A GPU is quiet under this utilisation", least=0, most=100)
    idle_after_s: float = _key(600.0, "A held GPU is idle once it has been quiet so long", least=1)
    idle_min_samples: int = _key(3, "... in at least so many samples", least=2, most=500)
    idle_cancel_after_s: float = _key(
        0.0, "The site cancels a job whose GPUs are idle so long; 0: never", least=0
    )
    idle_cancel_if: str = _key("all", "... all of them, or any one", choices=("all", "any"))
    prometheus: str = _key("", "The URL of a Prometheus that scrapes the GPUs", form=_URL)
    prometheus_selector: str = _key("", "Labels that every series must have", form=_SELECTOR)
    prometheus_token_file: str = _key("", "A file that holds a bearer token")
    prometheus_basic_auth_file: str = _key("", "A file that holds user:password")
    prometheus_ca_file: str = _key("", "The certificates to trust, in place of the system's")
    prometheus_timeout_s: float = _key(30.0, "Seconds to wait for one query", least=0.1, most=600)
    gpudash: str = _key("", "The folder of gpudash's column files")
    ssh: str = _key("", "Hosts to read over ssh, as a host list", form=_HOSTS)
    remote_path: str = _key("", "Where gpuview is on other nodes, for ssh and for watching a job")
    recordings_dir: str = _key("", "Where `gpuview record` writes; empty: under ~/.local/state")
    recordings_days: float = _key(90.0, "Older recordings are removed", least=1)
    recordings_mb: float = _key(500.0, "... and the oldest, once all take more MB", least=1)
    sge_memory_resource: str = _key("", "Grid Engine's consumable for memory; empty: find it")
    sge_priority_baseline: int = _key(
        0, "The -p that is normal at this site", least=-1023, most=1024
    )
    sge_gpu_resource: str = _key("", "Grid Engine's consumable for GPUs; empty: find it")
    columns: tuple[tuple[str, tuple[str, ...]], ...] = _key((), "The columns of the app's tables")
    gpu_rates: tuple[tuple[str, float], ...] = _key((), "The cost of a GPU-hour, by type or label")
    gpu_labels: tuple[GpuLabel, ...] = _key((), "Names for GPUs; the first rule that fits counts")

    @property
    def cluster_names(self) -> tuple[str, ...]:
        names = self.clusters.lower().replace(",", " ").split()  # as Slurm stores them
        return tuple(dict.fromkeys(names))

    @property
    def has_several_clusters(self) -> bool:
        return len(self.cluster_names) > 1
