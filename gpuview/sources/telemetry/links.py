"""One long-lived connection to one node's probe, and the listing of several."""

import time
from collections.abc import Collection, Sequence

from gpuview.model.hostlist import compress, node_key
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.text import clean
from gpuview.sources.children import Stream, close_streams
from gpuview.sources.command import Runner
from gpuview.sources.telemetry import wire

SILENCE_S = 20
NOT_FOUND = 127
NOT_INSTALLED = "gpuview is not installed there, or not on the PATH (set remote_path)"


class Link:
    def __init__(self, host: str, origin: str, quiet_below_pct: float) -> None:
        self.host, self._origin, self._quiet_below_pct = host, origin, quiet_below_pct
        self.report: NodeReport | None = None
        self.trouble: str | None = None
        self.stream: Stream | None = None
        self._last_words: list[str] = []
        self._heard_at = 0.0

    def open(self, runner: Runner, command: Sequence[str]) -> None:
        self._last_words, self._heard_at = [], time.monotonic()
        self.stream = runner.stream(*command, on_line=self._hear)

    def _hear(self, line: str) -> None:
        now = time.time()
        try:
            heard = wire.decode(line, now)
        except SourceError as error:
            self.trouble, self._heard_at = str(error), time.monotonic()
            return
        if heard:
            earlier = self.report.reading if self.report else None
            reading = heard[0].after(earlier, now, self._quiet_below_pct)
            name = node_key(self.host.rpartition("@")[2])
            self.report = NodeReport(name, self._origin, now, reading, heard[1])
            self.trouble, self._last_words, self._heard_at = None, [], time.monotonic()
        elif line.strip():
            self._last_words = [*self._last_words[-4:], clean(line.strip()[:200])]

    def has_just_ended(self) -> bool:
        """Notes why. A link that has fallen silent is ended here."""
        if not (stream := self.stream):
            return False
        if stream.exit_code is not None:
            said = " ".join(self._last_words)
            missing = stream.exit_code == NOT_FOUND or "execve()" in said
            last = self._last_words[-1] if self._last_words else "its probe has ended"
            self.trouble = NOT_INSTALLED if missing else last
        elif time.monotonic() - self._heard_at > SILENCE_S:
            self.trouble = f"no answer for {SILENCE_S} s"
        else:
            return False
        close_streams([stream])
        self.stream = None
        return True


def listing(links: Collection[Link], remark: str | None = None) -> Listing[NodeReport]:
    troubles: dict[str, list[str]] = {}
    for link in links:
        if link.trouble:
            troubles.setdefault(link.trouble, []).append(link.host)
    said = "; ".join(f"{compress(hosts)}: {trouble}" for trouble, hosts in troubles.items())
    answered = sum(bool(link.report or link.trouble) for link in links)
    progress = answered / len(links) if answered < len(links) else None
    return Listing(tuple(link.report for link in links if link.report), said or remark, progress)
