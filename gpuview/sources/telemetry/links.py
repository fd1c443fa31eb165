"""Keeps a long-lived connection to a node's probe, and lists the reports of several."""

import time
from collections.abc import Collection, Sequence

from gpuview.model.hostlist import compress, node_key
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.text import clean
from gpuview.sources.children import Stream, close_streams
from gpuview.sources.command import Runner
from gpuview.sources.telemetry import smi, wire

MAX_AGE_S = 15
SILENCE_S = 20
NOT_FOUND = 127
NOT_INSTALLED = "gpuview is not installed there, or not on the PATH (set remote_path)"
NOTHING_TO_RUN = "neither gpuview nor nvidia-smi is on the PATH there (set remote_path)"


class Link:
    def __init__(
        self, host: str, origin: str, quiet_below_pct: float, cluster: str | None = None
    ) -> None:
        self._cluster = cluster
        self.host = host
        self._origin = origin
        self._quiet_below_pct = quiet_below_pct
        self.report: NodeReport | None = None
        self.error: str | None = None
        self.stream: Stream | None = None
        self._last_lines: list[str] = []
        self._last_line_at = 0.0
        self._rounds = smi.Rounds()

    def open(self, runner: Runner, command: Sequence[str]) -> None:
        self._last_lines = []
        self._last_line_at = time.monotonic()
        self.stream = runner.stream(*command, on_line=self._on_line)

    def _on_line(self, line: str) -> None:
        now = time.time()
        is_from_loop = line.startswith(smi.MARK)
        try:
            decoded = self._rounds.add(line, now) if is_from_loop else wire.decode(line, now)
        except SourceError as error:
            self.error = str(error)
            self._last_line_at = time.monotonic()
            return
        if decoded:
            earlier = self.report.reading if self.report else None
            reading = decoded[0].with_history(earlier, now, self._quiet_below_pct)
            name = node_key(self.host.rpartition("@")[2])
            self.report = NodeReport(
                name,
                self._origin,
                now,
                reading,
                decoded[1],
                cluster=self._cluster,
                max_age_s=MAX_AGE_S,
                from_driver=True,
                named_by_user=self._origin == "ssh",
            )
            self.error = None
            self._last_lines = []
            self._last_line_at = time.monotonic()
        elif line.strip() and not is_from_loop:
            self._last_lines = [*self._last_lines[-4:], clean(line.strip()[:200])]

    def has_just_ended(self) -> bool:
        """Returns whether the link has ended or timed out since the last call.

        If so, it closes the stream and sets `error` to the cause.
        """
        if not (stream := self.stream):
            return False
        if stream.exit_code is not None:
            text = " ".join(self._last_lines)
            missing = stream.exit_code == NOT_FOUND or "execve()" in text
            last = self._last_lines[-1] if self._last_lines else "its probe has ended"
            not_found = NOTHING_TO_RUN if self._origin == "ssh" else NOT_INSTALLED
            self.error = not_found if missing else last
        elif time.monotonic() - self._last_line_at > SILENCE_S:
            self.error = f"no answer for {SILENCE_S} s"
        else:
            return False
        close_streams([stream])
        self.stream = None
        return True


def listing(links: Collection[Link], warning: str | None = None) -> Listing[NodeReport]:
    hosts_by_error: dict[str, list[str]] = {}
    for link in links:
        if link.error:
            hosts_by_error.setdefault(link.error, []).append(link.host)
    text = "; ".join(f"{compress(hosts)}: {error}" for error, hosts in hosts_by_error.items())
    answered = sum(bool(link.report or link.error) for link in links)
    progress = answered / len(links) if answered < len(links) else None
    return Listing(tuple(link.report for link in links if link.report), text or warning, progress)
