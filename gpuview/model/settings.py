"""Every setting, with its default and its meaning. A new key is one field here."""

from typing import Annotated, NamedTuple, get_args

TABS = ("gpus", "procs", "jobs", "hosts", "history", "mine", "auto")


# Each form is a regular expression, and its description for error messages.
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


class Key(NamedTuple):
    """What a setting means, and which values it takes."""

    meaning: str
    choices: tuple[str, ...] = ()
    form: tuple[str, str] | None = None
    least: float | None = None
    most: float | None = None


class Settings(NamedTuple):
    """Each field is a key of the config file."""

    tab: Annotated[
        str, Key("Where the app opens; auto: on gpus, or with no GPU on mine", choices=TABS)
    ] = "auto"
    theme: Annotated[str, Key("The colours", choices=("dark", "light"))] = "dark"
    charset: Annotated[
        str, Key("What to draw with; auto follows the locale", choices=("auto", "unicode", "ascii"))
    ] = "auto"
    refresh_s: Annotated[
        float, Key("Seconds between readings of this node's GPUs", least=0.1, most=60)
    ] = 1.0
    scheduler_interval_s: Annotated[
        float, Key("Seconds between polls of a scheduler; the site's value is a floor", least=30)
    ] = 30.0
    clusters: Annotated[
        str, Key("The Slurm clusters to show, or all; empty: this one", form=_CLUSTERS)
    ] = ""
    read_only: Annotated[bool, Key("No signals and no job control; once on, it stays on")] = False
    read_logs: Annotated[
        bool, Key("Judge others' jobs by their logs too, where you may read them")
    ] = False
    notify_command: Annotated[
        str, Key("A program to run for each event, with JSON on its input", form=_COMMAND)
    ] = ""
    idle_below_pct: Annotated[
        float, Key("A GPU is quiet under this utilisation", least=0, most=100)
    ] = 5.0
    idle_after_s: Annotated[
        float, Key("A held GPU is idle once it has been quiet so long", least=1)
    ] = 600.0
    idle_min_samples: Annotated[int, Key("... in at least so many samples", least=2, most=500)] = 3
    low_use_below_pct: Annotated[
        float, Key("A held GPU is in low use under this mean utilisation", least=0, most=100)
    ] = 25.0
    idle_cancel_after_s: Annotated[
        float, Key("The site cancels a job whose GPUs are idle so long; 0: never", least=0)
    ] = 0.0
    idle_cancel_if: Annotated[str, Key("... all of them, or any one", choices=("all", "any"))] = (
        "all"
    )
    prometheus: Annotated[str, Key("The URL of a Prometheus that scrapes the GPUs", form=_URL)] = ""
    prometheus_selector: Annotated[
        str, Key("Labels that every series must have", form=_SELECTOR)
    ] = ""
    prometheus_token_file: Annotated[str, Key("A file that holds a bearer token")] = ""
    prometheus_basic_auth_file: Annotated[str, Key("A file that holds user:password")] = ""
    prometheus_ca_file: Annotated[
        str, Key("The certificates to trust, in place of the system's")
    ] = ""
    prometheus_timeout_s: Annotated[
        float, Key("Seconds to wait for one query", least=0.1, most=600)
    ] = 30.0
    gpudash: Annotated[str, Key("The folder of gpudash's column files")] = ""
    ssh: Annotated[str, Key("Hosts to read over ssh, as a host list", form=_HOSTS)] = ""
    remote_path: Annotated[
        str, Key("Where gpuview is on other nodes, for ssh and for watching a job")
    ] = ""
    recordings_dir: Annotated[
        str, Key("Where `gpuview record` writes; empty: under ~/.local/state")
    ] = ""
    recordings_days: Annotated[float, Key("Older recordings are removed", least=1)] = 90.0
    recordings_mb: Annotated[float, Key("... and the oldest, once all take more MB", least=1)] = (
        500.0
    )
    sge_memory_resource: Annotated[
        str, Key("Grid Engine's consumable for memory; empty: find it")
    ] = ""
    sge_priority_baseline: Annotated[
        int, Key("The -p that is normal at this site", least=-1023, most=1024)
    ] = 0
    sge_gpu_resource: Annotated[str, Key("Grid Engine's consumable for GPUs; empty: find it")] = ""
    columns: Annotated[
        tuple[tuple[str, tuple[str, ...]], ...], Key("The columns of the app's tables")
    ] = ()
    gpu_rates: Annotated[
        tuple[tuple[str, float], ...], Key("The cost of a GPU-hour, by type or label")
    ] = ()
    gpu_labels: Annotated[
        tuple[GpuLabel, ...], Key("Names for GPUs; the first rule that fits counts")
    ] = ()

    @property
    def cluster_names(self) -> tuple[str, ...]:
        names = self.clusters.lower().replace(",", " ").split()  # as Slurm stores them
        return tuple(dict.fromkeys(names))

    @property
    def has_several_clusters(self) -> bool:
        return len(self.cluster_names) > 1


KEYS: dict[str, Key] = {name: get_args(hint)[1] for name, hint in Settings.__annotations__.items()}
DEFAULTS = Settings._field_defaults
