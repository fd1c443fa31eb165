"""Reads GPUs on other hosts over ssh, with the user's own ssh settings.

It never prompts, and never weakens a security check.
"""

import shlex
import time

from gpuview.model.hostlist import expand
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Reader
from gpuview.sources.command import Runner
from gpuview.sources.context import SourceContext
from gpuview.sources.telemetry.links import Link, listing
from gpuview.sources.telemetry.smi import LOOP

FIRST_RETRY_S = 5
LONGEST_RETRY_S = 300
HEALTHY_FOR_S = 60

SSH = Runner(fix="Install an ssh client.", extra={"SSH_ASKPASS_REQUIRE": "never"})
# ssh must not become a ControlMaster: as our child, it would take other connections down with us.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ClearAllForwardings=yes", "ControlMaster=no")
_PROBE_IF_INSTALLED = '[ -x "$(command -v "$1")" ] && exec "$1" probe;'


def open_reader(context: SourceContext) -> Reader[None, Listing[NodeReport]]:
    return Ssh(context.settings).read


class Ssh:
    def __init__(self, settings: Settings) -> None:
        hosts = dict.fromkeys(host.strip() for host in expand(settings.ssh))
        self._links = [Link(host, "ssh", settings.idle_below_pct) for host in hosts]
        self._retry_s = dict.fromkeys(self._links, float(FIRST_RETRY_S))
        self._opens_at = dict.fromkeys(self._links, 0.0)
        program = _for_the_remote_shell(settings.remote_path or "gpuview")
        self._command = f"exec sh -c '{_PROBE_IF_INSTALLED} {LOOP}' sh {program}"

    def read(self, _query: None = None) -> Listing[NodeReport]:
        for link in self._links:
            self._keep_connected(link, time.monotonic())
        found = listing(self._links)
        if all(link.error for link in self._links):
            raise SourceError(found.warning or "")
        return found

    def _keep_connected(self, link: Link, now: float) -> None:
        if link.has_just_ended():
            if now - self._opens_at[link] > HEALTHY_FOR_S:
                self._retry_s[link] = FIRST_RETRY_S
            self._opens_at[link] = now + self._retry_s[link]
            self._retry_s[link] = min(2 * self._retry_s[link], LONGEST_RETRY_S)
        elif not link.stream and now >= self._opens_at[link]:
            self._opens_at[link] = now
            options = (word for option in _OPTIONS for word in ("-o", option))
            try:
                link.open(SSH, ["ssh", "-T", "-x", *options, "--", link.host, self._command])
            except Absent as error:  # hosts were named, so this is a failure
                raise SourceError(str(error), error.fix) from None


def _for_the_remote_shell(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
