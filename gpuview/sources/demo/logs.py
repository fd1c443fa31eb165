"""The logs of the invented cluster's jobs. They are judged by the code that judges real ones."""

import contextlib
import math
from itertools import accumulate

from gpuview.curves.in_logs import LogCurves
from gpuview.logs.scan import scanned
from gpuview.model.curves import CurveQuery, RunCurves, most_telling_first
from gpuview.model.log import NO_SUCH_FILE, LogPartQuery, LogQuery, LogText
from gpuview.model.log_scan import LogScan, RunLogs, ScanQuery
from gpuview.model.snapshot import Listing, SourceError
from gpuview.sources.curves.files import BUCKETS
from gpuview.sources.demo.cluster import BROKEN_NODE, Cluster

LINE_EVERY_S, STEPS_A_LINE = 20, 50
TRACEBACK = (
    "Traceback (most recent call last):",
    '  File "train.py", line 260, in <module>',
    "    trainer.step(batch)",
    '  File "train.py", line 212, in step',
    "    loss.backward()",
)
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB."
FAULT = "RuntimeError: CUDA error: the GPU has fallen off the bus"


def _loss(line: int, lr: float | None) -> float:
    """Returns a loss that falls faster at a higher rate, and diverges at too high a one."""
    pace = 1 if lr is None else min(1, 1000 * lr) ** 1.3
    blow_up = math.exp(max(0, line - 260) / 22) if (lr or 0) > 0.01 else 1
    return (0.4 + 6 / math.sqrt(1 + (line - 1) * pace) + math.sin(line) / 50) * blow_up


class DemoLogs:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def _lines(self, path: str, now: float) -> tuple[list[str], float]:
        """Returns the log's lines, and the time at which the last one was written."""
        digits = path.removesuffix(".out").rpartition("-")[2]
        run = self._cluster.runs.get(int(digits)) if digits.isdecimal() else None
        if not run or run.start > now:
            raise SourceError(NO_SUCH_FILE)
        job = self._cluster.job(int(digits), now)
        written = int((min(now, run.end, run.hung_from) - run.start) / LINE_EVERY_S)
        whole = int((run.end - run.start) / LINE_EVERY_S)
        if job.state not in ("RUNNING", "COMPLETED"):
            whole = 100 * math.ceil(1.4 * whole / 100)
        losses = ((n, _loss(n, run.lr)) for n in range(1, written + 1))
        lines = [f"config: lr={run.lr:g} batch_size=256"] if run.lr else []
        lines += (
            f"step {STEPS_A_LINE * n}/{STEPS_A_LINE * whole}  loss \x1b[36m{loss:.4f}\x1b[0m"
            + (f"  val_loss {0.1 + 1.08 * loss:.4f}" if run.lr and n % 10 == 0 else "")
            for n, loss in losses
        )
        if job.state == "FAILED":
            lines += *TRACEBACK, FAULT if run.node == BROKEN_NODE else OUT_OF_MEMORY
        return lines, run.start + written * LINE_EVERY_S

    def _data(self, path: str, now: float) -> tuple[bytes, float]:
        lines, written_at = self._lines(path, now)
        return "".join(f"{line}\n" for line in lines).encode(), written_at

    def text(self, query: LogQuery, now: float) -> LogText:
        lines, _ = self._lines(query.path, now)
        starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
        return LogText(tuple(lines), starts, starts[-1])

    def part(self, query: LogPartQuery, now: float) -> bytes:
        return self._data(query.log.path, now)[0][query.from_byte :]

    def scans(self, queries: frozenset[ScanQuery], now: float) -> Listing[RunLogs]:
        def scan(query: ScanQuery, stream: str, file: LogQuery) -> LogScan:
            try:
                data, written_at = self._data(file.path, now)
            except SourceError:
                return LogScan(stream, file.path, "not part of the demo")
            log = LogScan(stream, file.path, None, len(data), written_at, now)
            return scanned(log, lambda start, end: data[start:end], query)

        found = (
            RunLogs(query, tuple(scan(query, *file) for file in query.files)) for query in queries
        )
        return Listing(tuple(found))

    def curves(self, queries: frozenset[CurveQuery], now: float) -> Listing[RunCurves]:
        def read(query: CurveQuery) -> RunCurves:
            parser = LogCurves(BUCKETS[query.detail])
            for path in query.paths:
                with contextlib.suppress(SourceError):
                    parser.feed(self._data(path, now)[0], 0, 1)
            return RunCurves(
                query, tuple(most_telling_first(parser.curves(now))), parser.settings()
            )

        return Listing(tuple(map(read, queries)))
