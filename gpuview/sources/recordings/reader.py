"""Reads my recordings: the end of each, or samples from all of it."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from gpuview.model.gpu import Gpu, Health, Sample, Trace
from gpuview.model.history_query import HistoryQuery
from gpuview.model.recording import HostSample, RecordedGpu, Recording, RecordingName, SeriesQuery
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, plural
from gpuview.model.units import KIB, MIB
from gpuview.model.xid import Xid
from gpuview.sources.context import SourceContext
from gpuview.sources.recordings import lines
from gpuview.sources.recordings.folder import STACKS, beside, file_name, folder_of, recordings_in
from gpuview.sources.recordings.lines import GpuLine, Line, LogLine, PidLine, SampleLine, XidLine

LONGEST_LINE = 64 * KIB
RECENT_LINES, BYTES_A_GPU = 20, 160
THINNING = 1.15  # each earlier sample lies so many times as far back
SERIES_POINTS = 400
EDGE_SHARE = 0.2  # near a run's start and end, a gap is at most this share of the way there
XIDS_KEPT = 100

ReadLines = Callable[[BinaryIO, RecordingName, int], Iterable[Line]]  # also takes the GPUs' number
Wanted = Callable[[RecordingName, "os.DirEntry[str]"], bool]


def open_recent(context: SourceContext) -> Reader[frozenset[str], Listing[Recording]]:
    """Returns a reader of the last minutes of jobs, given by raw id, and a few earlier samples."""

    def read(raw_ids: frozenset[str]) -> Listing[Recording]:
        folder = folder_of(context.settings)
        found = read_folder(folder, lambda name, _: name.raw_id in raw_ids, _thinning_lines)
        found = _with_stacks(found, folder)
        return replace(found, rows=tuple(map(_with_earlier_apart, found.rows)))

    return read


def _with_earlier_apart(recording: Recording) -> Recording:
    def parted(gpu: RecordedGpu) -> RecordedGpu:
        samples, quiet_since, _ = gpu.reading.trace
        trace = Trace(samples[-RECENT_LINES:], quiet_since, earlier=samples[:-RECENT_LINES])
        return gpu._replace(reading=gpu.reading._replace(trace=trace))

    return recording._replace(gpus=tuple(map(parted, recording.gpus)))


def open_totals(context: SourceContext) -> Reader[HistoryQuery, Listing[Recording]]:
    def read(query: HistoryQuery) -> Listing[Recording]:
        start, end, _ = query.window(time.time())
        return read_folder(
            folder_of(context.settings), partial(_overlaps, start, end), partial(_last_lines, 1)
        )

    return read


def open_series(context: SourceContext) -> Reader[SeriesQuery, Listing[Recording]]:
    def read(query: SeriesQuery) -> Listing[Recording]:
        now = time.time()
        since = now - query.window_s if query.window_s else 0

        def is_wanted(name: RecordingName, entry: os.DirEntry[str]) -> bool:
            return query.raw_id in (None, name.raw_id) and _overlaps(since, now, name, entry)

        folder = folder_of(context.settings)
        found = read_folder(folder, is_wanted, partial(_spaced_lines, since))
        return _with_stacks(found, folder) if query.raw_id else found

    return read


def _with_stacks(found: Listing[Recording], folder: str) -> Listing[Recording]:
    """Adds the stacks that lie beside each recording. A damaged file costs only those stacks."""
    rows = []
    warning = found.warning
    for recording in found.rows:
        path = os.path.join(folder, beside(file_name(recording.name), STACKS))
        try:
            status = os.lstat(path)
            from gpuview.sources.stacks.files import read_kept  # its library is slow to import

            if stat.S_ISREG(status.st_mode):
                version = status.st_ino, status.st_mtime_ns
                recording = recording._replace(stacks=read_kept(path, version))
        except OSError:
            pass  # most jobs have none
        except ValueError as error:
            warning = clean(f"{os.path.basename(path)}: {error}")
        rows.append(recording)
    return replace(found, rows=tuple(rows), warning=warning)


def _overlaps(start: float, end: float, name: RecordingName, entry: os.DirEntry[str]) -> bool:
    return name.started <= end and (name.started >= start or entry.stat().st_mtime >= start)


def read_folder(folder: str, is_wanted: Wanted, read_lines: ReadLines) -> Listing[Recording]:
    found, problems = [], []
    try:
        for name, entry in recordings_in(folder):
            try:
                if is_wanted(name, entry) and (recording := _read(name, entry.path, read_lines)):
                    found.append(recording)
            except (FileNotFoundError, PermissionError):
                pass  # it was pruned just now, or is somebody else's
            except (OSError, ValueError, SourceError) as error:
                cause = (
                    error
                    if isinstance(error, SourceError)
                    else getattr(error, "strerror", "damaged")
                )
                problems.append(f"{entry.name}: {cause}")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return Listing()  # a home that is missing or closed holds none
    except OSError as error:
        raise SourceError(clean(f"{folder}: {error.strerror}")) from None
    warning = (
        f"{plural(len(problems), 'recording')} could not be read ({min(problems)})"
        if problems
        else None
    )
    return Listing(tuple(sorted(found, key=lambda each: each.name)), warning)


def _read(name: RecordingName, path: str, read_lines: ReadLines) -> Recording | None:
    """Reads one recording. Returns None if it has no sample yet."""
    with open(path, "rb") as file:
        header = file.readline(LONGEST_LINE)
        if not header.endswith(b"\n") and len(header) < LONGEST_LINE:
            return None
        gpus = lines.decode_header(header)
        read = list(read_lines(file, name, len(gpus)))
    samples = [line for line in read if isinstance(line, SampleLine)]
    xids = [line for line in read if isinstance(line, XidLine)][-XIDS_KEPT:]
    logs = tuple(line.log for line in read if isinstance(line, LogLine))
    pids = tuple(line.pid for line in read if isinstance(line, PidLine))
    if not samples:
        return None
    return _recording(name, gpus, samples, xids)._replace(open_logs=logs, pids=pids)


def _last_lines(count: int, file: BinaryIO, _name: RecordingName, gpus: int) -> Iterable[Line]:
    """Returns the last `count` samples, with the Xids among them."""
    size = max(4 * KIB, (count + 1) * (gpus + 1) * BYTES_A_GPU)
    file.seek(max(file.tell(), os.fstat(file.fileno()).st_size - size))
    found: deque[Line] = deque()
    for line in filter(None, map(lines.decode, reversed(file.read(size).split(b"\n")))):
        if isinstance(line, SampleLine) and (count := count - 1) < 0:
            break
        found.appendleft(line)
    return found


def _thinning_lines(file: BinaryIO, name: RecordingName, gpus: int) -> Iterable[Line]:
    """Returns the last samples, and earlier ones at ever wider gaps back to the start."""
    first_at, size = file.tell(), os.fstat(file.fileno()).st_size
    found = deque(_last_lines(RECENT_LINES, file, name, gpus))
    back = float(sum(len(lines.encode(line)) for line in found))
    while found and back < size - first_at:
        back *= THINNING
        file.seek(max(first_at, size - int(back)) - 1)
        file.readline(LONGEST_LINE)  # the rest of the line before
        line = lines.decode(file.readline(LONGEST_LINE))
        if isinstance(line, SampleLine) and line.time_s < found[0].time_s:
            found.appendleft(line)
    return found


def _spaced_lines(since: float, file: BinaryIO, name: RecordingName, gpus: int) -> Iterator[Line]:
    """Yields all Xids, and some hundreds of samples from `since` on. It parses no others."""
    first_at = file.tell()
    end_s = max((line.time_s for line in _last_lines(1, file, name, gpus)), default=0)
    file.seek(first_at)
    due_s = max(0, since - name.started)
    step_s = max(0, end_s - due_s) / SERIES_POINTS
    passed: deque[bytes] = deque(maxlen=2)  # the very last may be cut off
    for text in iter(partial(file.readline, LONGEST_LINE), b""):
        time_s = text[1:12].partition(b",")[0]
        if text.startswith(b"[") and time_s.isdigit() and int(time_s) < due_s:
            passed.append(text)
        elif line := lines.decode(text):
            if isinstance(line, SampleLine):
                to_an_edge_s = min(line.time_s, end_s - line.time_s)
                due_s = line.time_s + min(step_s, to_an_edge_s * EDGE_SHARE)
                passed.clear()
            yield line
    yield from list(filter(None, map(lines.decode, passed)))[-1:]


def _bytes(mib: float | None) -> int | None:
    return None if mib is None else int(mib * MIB)


def _recording(
    name: RecordingName, gpus: Sequence[Gpu], samples: Sequence[SampleLine], xids: Sequence[XidLine]
) -> Recording:
    by_place: dict[int, list[tuple[float, GpuLine]]] = {}
    for sample in samples:
        for line in sample.gpus:
            by_place.setdefault(line.place, []).append((name.started + sample.time_s, line))
    recorded = (
        _recorded_gpu(
            gpu._replace(
                xids=tuple(Xid(name.started + x.time_s, x.xid) for x in xids if x.place == place)
            ),
            by_place[place],
            name.started,
        )
        for place, gpu in enumerate(gpus)
        if place in by_place
    )
    host = (
        HostSample(name.started + each.time_s, each.cpu_s, int(each.mem_mib * MIB))
        for each in samples
    )
    peaks = int(samples[-1].mem_peak_mib * MIB), _bytes(samples[-1].cgroup_peak_mib)
    return Recording(name, tuple(recorded), tuple(host), *peaks)


def _reading(gpu: Gpu, line: GpuLine) -> Gpu:
    return gpu._replace(
        mem_used_bytes=_bytes(line.mem_mib),
        nvlink_bytes_per_s=_bytes(line.nvlink_mib_per_s),
        health=Health(
            thermal_slowdown=bool(line.thermal_slowdown),
            hardware_slowdown=bool(line.hardware_slowdown),
            recovery_action=line.recovery_action,
            nvlinks_up=line.nvlinks_up,
            nvlinks_down=line.nvlinks_down,
            nvlink_new_errors=line.nvlink_new_errors,
        ),
        **{name: getattr(line, name) for name in lines.GPU_FIGURES},
    ).without_impossible_figures()


def _recorded_gpu(gpu: Gpu, timed: Sequence[tuple[float, GpuLine]], started: float) -> RecordedGpu:
    samples: list[Sample] = []
    reading, last = gpu, timed[0][1]
    for moment, line in timed:
        reading = _reading(gpu, line)
        sample = reading.sample(moment)
        # Where samples were passed over, the totals give their mean.
        if (measured_s := line.measured_s - last.measured_s) > 2.5 * lines.INTERVAL_S:
            sample = sample._replace(
                util_pct=min(100, max(0, (line.busy_pct_s - last.busy_pct_s) / measured_s))
            )
        samples.append(sample)
        last = line
    quiet_since = None if last.quiet_since_s is None else started + last.quiet_since_s
    reading = reading._replace(trace=Trace(tuple(samples), quiet_since))
    return RecordedGpu(
        reading,
        last.measured_s,
        min(last.busy_pct_s / 100, last.measured_s),
        _bytes(last.mem_peak_mib),
    )
