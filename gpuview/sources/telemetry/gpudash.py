"""Reads gpudash's column files, which have one JSON line for each GPU every ten minutes."""

import json
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from gpuview.model.gpu import NOBODY, OFFLINE, Gpu, Holder, NodeReading, Sample, Trace
from gpuview.model.hostlist import node_key
from gpuview.model.readings import NodeReport, too_old
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, decode, plural
from gpuview.model.units import MIB, MINUTE
from gpuview.sources.context import SourceContext
from gpuview.sources.users import user_name

LONGEST_GAP_S = 15 * MINUTE
MAX_AGE_S = 25 * MINUTE
MAX_FILE_BYTES = 64 * MIB
FILES_TIMEOUT_S = 2
_FILE_THREAD = ThreadPoolExecutor(1)  # a file system may hang, and has no timeout

Line = tuple[str, int, Sample]


def open_reader(context: SourceContext) -> Reader[None, Listing[NodeReport]]:
    return partial(read_gpudash, context.settings)


def read_gpudash(settings: Settings, _query: None = None) -> Listing[NodeReport]:
    folder = Path(os.path.expanduser(settings.gpudash))
    reading = _FILE_THREAD.submit(_read_columns, folder)
    if not wait([reading], FILES_TIMEOUT_S).done:
        reading.cancel()
        raise SourceError(clean(f"{folder}: no answer in {FILES_TIMEOUT_S:g} s"))
    try:
        lines = [line for text in reading.result() for line in parse_column(text)]
    except OSError as error:
        raise SourceError(clean(f"{error.filename}: {error.strerror}")) from None
    reports = assemble(list(filter(None, lines)), settings.idle_below_pct)
    if not reports:
        raise SourceError(clean(f"{folder} has no column file that can be read"))
    bad = lines.count(None)
    damage = f"{plural(bad, 'line')} of gpudash could not be read" if bad else None
    warnings = filter(None, (too_old(reports, time.time()), damage))
    return Listing(reports, "; ".join(warnings) or None)


def _read_columns(folder: Path) -> list[str]:
    names = (name for name in os.listdir(folder) if re.fullmatch(r"column\.\d+", name))
    return [_read(folder / name) for name in sorted(names)]


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise SourceError(clean(f"{path} is too large, or not a regular file"))
        return decode(path.read_bytes())
    except FileNotFoundError:  # it is being renamed
        return ""


def parse_column(text: str) -> Iterator[Line | None]:
    """Yields the node, GPU minor number and sample of each line, or None for a bad line.

    A bad last line is skipped, because it is normal for it to be half-written.
    """
    lines = text.split("\n")
    for at, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield _line(json.loads(line))
        except (ValueError, KeyError, TypeError, RecursionError):
            if at < len(lines):
                yield None


def _line(record: dict[str, object]) -> Line:
    time, host, index, user, util, job = (
        str(record[key]).strip() for key in ("timestamp", "host", "index", "user", "util", "jobid")
    )
    pct = float(util) if re.fullmatch(r"\d+(\.\d*)?(e[+-]?\d+)?", util) else math.nan
    if not 0 < float(time) < 2**33 or not 0 <= int(index) < 4096:
        raise ValueError("no time, or no GPU")
    holder: Holder | None
    if user == "OFFLINE":
        holder = OFFLINE
    elif job.isdecimal() and int(job):
        holder = Holder(job, user_name(int(user)) if user.isdecimal() else clean(user))
    elif user == "root":
        holder = None if math.isnan(pct) else NOBODY
    else:
        holder = Holder(None, clean(user))
    sample = Sample(float(time), pct if 0 <= pct <= 100 else None, holder=holder)
    return clean(node_key(host)), int(index), sample


def assemble(lines: list[Line], quiet_below_pct: float) -> tuple[NodeReport, ...]:
    """Groups the lines of all column files into one report for each node.

    Files are renamed while we read, so a sample may come twice, and in any order.
    """
    nodes: dict[str, dict[int, dict[float, Sample]]] = defaultdict(lambda: defaultdict(dict))
    for node, minor, sample in lines:
        nodes[node][minor][sample.time] = sample
    reports = []
    for node, gpus in nodes.items():
        latest = max(time for samples in gpus.values() for time in samples)
        cards = (_gpu(minor, gpus[minor], latest, quiet_below_pct) for minor in sorted(gpus))
        reports.append(
            NodeReport(
                node,
                "gpudash",
                latest,
                NodeReading(tuple(cards)),
                pci_order=False,
                max_age_s=MAX_AGE_S,
            )
        )
    return tuple(reports)


def _gpu(minor: int, samples: dict[float, Sample], latest: float, quiet_below_pct: float) -> Gpu:
    trace = Trace()
    for moment in sorted(samples):
        trace = trace.appended(samples[moment], quiet_below_pct, LONGEST_GAP_S)
    now = samples.get(latest)
    if now is None or now.holder is None or now.holder.offline:
        return Gpu(minor, minor=minor, trace=Trace(trace.samples))
    holders = () if now.holder is NOBODY else (now.holder,)
    return Gpu(minor, minor=minor, util_pct=now.util_pct, holders=holders, trace=trace)
