"""One Slurm cluster: how its commands are run, and the settings that change what they mean."""

import contextlib
import math
import os
import re
import time
from collections.abc import Mapping
from functools import cached_property
from threading import Lock

from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.command import Runner
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS, for_cluster
from gpuview.sources.slurm import values
from gpuview.sources.users import user_name

TIMEOUT_S = 5  # these commands only add to an answer, which must not wait long for them
RETRY_S = 60
FIRST_NOT_TO_TELL_ITS_PRIVACY = (26, 5)  # from this version, slurmdbd's is not shown

_SETTING = re.compile(r"^(\w+) *= (.*)", re.MULTILINE)
_HIDDEN = {
    "jobs": "other users' jobs",
    "nodes": "the nodes",
    "partitions": "the partitions",
    "reservations": "other users' reservations",
    "usage": "the limits of your accounts",
}


def site_of(context: SourceContext) -> "Site":
    default = context.shared(Site)
    return context.shared(Site, context.cluster, default) if context.cluster else default


def registered_clusters() -> list[str]:
    """Returns the names of the clusters in the accounting database that have a controller.

    A retired cluster stays in the database, with no controller.
    """
    rows = sacctmgr_rows("cluster", "format=cluster,controlhost")
    return [name for name, host in rows or () if host]


def sacctmgr_rows(*what: str) -> list[list[str]] | None:
    """Runs `sacctmgr show` and returns its rows, or None if accounting is off or does not answer.

    The last argument must be 'format=…'.
    """
    try:
        text = SLURM_COMMANDS.output("sacctmgr", "-nP", "show", *what, timeout_s=TIMEOUT_S)
    except SourceError:
        return None
    rows = (clean(line).split("|") for line in text.splitlines())
    return [row for row in rows if len(row) == what[-1].count(",") + 1]


class Config:
    """The settings of a Slurm daemon, from `show config`.

    The daemon is asked once, and again only if it gave no answer.
    """

    def __init__(self, commands: Runner, program: str) -> None:
        self._commands = commands
        self._program = program
        self._settings: Mapping[str, str] = {}
        self._retry_at = 0.0
        self._lock = Lock()

    @property
    def settings(self) -> Mapping[str, str]:
        with self._lock, contextlib.suppress(SourceError):
            if time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + RETRY_S
                text = self._commands.output(self._program, "show", "config", timeout_s=TIMEOUT_S)
                # sacctmgr prints slurm.conf's value first, and then slurmdbd's own.
                self._settings = {
                    key: clean(value.strip()) for key, value in _SETTING.findall(text)
                }
                self._retry_at = float("inf")
        return self._settings

    def get(self, name: str) -> str | None:
        return self.settings.get(name)

    def words(self, name: str) -> list[str] | None:
        value = self.get(name)
        return None if value is None else value.lower().split(",")


class Site:
    def __init__(self, cluster: str | None = None, default: "Site | None" = None) -> None:
        self._cluster = cluster
        self._default = default
        self.commands = for_cluster(SLURM_COMMANDS, cluster)
        self.controller = Config(self.commands, "scontrol")
        self.database: Config = default.database if default else Config(SLURM_COMMANDS, "sacctmgr")

    @cached_property
    def name(self) -> str | None:
        """Returns the cluster's name.

        It stays as first found, because it is part of each job's identity.
        """
        return self._cluster or self.controller.get("ClusterName")

    @property
    def is_my_cluster(self) -> bool:
        return self._default is None or self._default.name == self.name

    @property
    def me(self) -> str:
        return user_name(os.getuid())

    @property
    def in_database(self) -> list[str]:
        """Returns the sacctmgr arguments that select this cluster.

        sacctmgr takes the cluster as a condition, and not as an option.
        """
        return [f"cluster={self.name}"] if self.name else []

    @property
    def knows_databases_privacy(self) -> bool:
        """Returns whether sacctmgr tells slurmdbd's own PrivateData, and not slurm.conf's."""
        return values.version(self.controller.settings) < FIRST_NOT_TO_TELL_ITS_PRIVACY

    def hidden(self, kind: str, by: Config | None = None) -> str | None:
        """Returns a message if PrivateData hides this kind of data from the user, or else None.

        `by` is the daemon whose setting counts, by default the controller. slurmdbd has a setting
        of its own.
        """
        is_private = kind in ((by or self.controller).words("PrivateData") or ())
        if not is_private or self.is_operator:
            return None
        return f"PrivateData hides {_HIDDEN[kind]} from you"

    @cached_property
    def is_operator(self) -> bool:
        if os.getuid() == 0 or (self.controller.get("SlurmUser") or "").startswith(f"{self.me}("):
            return True
        levels = sacctmgr_rows("user", f"name={self.me}", "format=adminlevel") or ()
        return any(level in ("Operator", "Administrator") for (level,) in levels)


def open_retention(context: SourceContext) -> Reader[None, float]:
    return lambda _: read_retention(site_of(context))


def read_retention(site: Site) -> float:
    """Returns for how long the controller lists a job after its end. MinJobAge=0 is for ever."""
    seconds = values.integer((site.controller.get("MinJobAge") or "").partition(" ")[0])
    if seconds is None:
        raise SourceError("scontrol: the controller did not tell its MinJobAge")
    return seconds or math.inf


def open_privacy(context: SourceContext) -> Reader[None, Listing[str]]:
    return lambda _: read_privacy(site_of(context))


def read_privacy(site: Site) -> Listing[str]:
    if not site.controller.settings:
        raise SourceError("scontrol: the controller did not tell its settings")
    hidden = [what for kind, what in _HIDDEN.items() if site.hidden(kind)]
    if not site.knows_databases_privacy and not site.is_operator:
        hidden.append("perhaps other users' history (slurmdbd does not tell)")
    elif site.hidden("jobs", by=site.database):
        hidden.append("other users' history")
    return Listing(tuple(hidden))
