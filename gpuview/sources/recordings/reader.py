"""Reads recordings: the end of each, or samples from all of it.

Root reads other users' too, so no file is trusted.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from gpuview.model.gpu import Gpu, Health, Sample, Trace
from gpuview.model.history_query import HistoryQuery
from gpuview.model.recording import (
    HostSample,
    OwnedId,
    RecordedGpu,
    Recording,
    RecordingName,
    SeriesQuery,
)
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, plural
from gpuview.model.units import GIB, KIB, MIB
from gpuview.model.xid import Xid
from gpuview.sources.context import SourceContext
from gpuview.sources.files import open_owned
from gpuview.sources.recordings import lines
from gpuview.sources.recordings.folder import STACKS, beside, folders_of, recordings_in
from gpuview.sources.recordings.lines import GpuLine, Line, LogLine, PidLine, SampleLine, XidLine
from gpuview.sources.users import user_name

LARGEST_FILE = GIB
MOST_LINES = 5000  # that are kept of one file; only a flood of Xids comes near it
LONGEST_LINE = 64 * KIB
RECENT_LINES, BYTES_A_GPU = 20, 160
THINNING = 1.15  # each earlier sample lies so many times as far back
SERIES_POINTS = 400
EDGE_SHARE = 0.2  # near a run's start and end, a gap is at most this share of the way there
XIDS_KEPT = 100

ReadLines = Callable[[BinaryIO, RecordingName, int], Iterable[Line]]  # also takes the GPUs' number
Wanted = Callable[[RecordingName, "os.DirEntry[str]"], bool]


def open_recent(context: SourceContext) -> Reader[frozenset[OwnedId], Listing[Recording]]:
    """Returns a reader of the last minutes of jobs, and a few earlier samples."""

    def read(jobs: frozenset[OwnedId]) -> Listing[Recording]:
        raw_ids = {job.raw_id for job in jobs}
        found = read_folders(
            folders_of(context.settings, {job.user for job in jobs}),
            lambda name, _: name.raw_id in raw_ids,
            _thinning_lines,
            with_stacks=True,
        )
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
        folders = folders_of(context.settings, query.users or None)
        return read_folders(folders, partial(_overlaps, start, end), partial(_last_lines, 1))

    return read


def open_series(context: SourceContext) -> Reader[SeriesQuery, Listing[Recording]]:
    def read(query: SeriesQuery) -> Listing[Recording]:
        now = time.time()
        since = now - query.window_s if query.window_s else 0

        def is_wanted(name: RecordingName, entry: os.DirEntry[str]) -> bool:
            return query.raw_id in (None, name.raw_id) and _overlaps(since, now, name, entry)

        folders = folders_of(context.settings, [query.user] if query.user else [])
        return read_folders(folders, is_wanted, partial(_spaced_lines, since), bool(query.raw_id))

    return read


def _overlaps(start: float, end: float, name: RecordingName, entry: os.DirEntry[str]) -> bool:
    return name.started <= end and (name.started >= start or entry.stat().st_mtime >= start)


def read_folders(
    folders: Sequence[str], is_wanted: Wanted, read_lines: ReadLines, with_stacks: bool = False
) -> Listing[Recording]:
    """Reads the wanted recordings. The first folder is the caller's, and only it can fail."""
    found = []
    problems = []
    stacks_warning = None
    for name, entry in _entries(folders):
        try:
            if not is_wanted(name, entry):
                continue
            uid = entry.stat(follow_symlinks=False).st_uid
            if not (recording := _read(name, entry.path, uid, read_lines)):
                continue
        except (FileNotFoundError, PermissionError):
            continue  # it was pruned just now, or is somebody else's
        except (OSError, ValueError, SourceError) as error:
            is_told = isinstance(error, SourceError)
            cause = error if is_told else getattr(error, "strerror", "damaged")
            problems.append(f"{entry.name}: {cause}")
            continue
        if with_stacks:
            try:
                recording = _with_stacks(recording, beside(entry.path, STACKS), uid)
            except ValueError as error:  # a damaged file costs only those stacks
                stacks_warning = clean(f"{beside(entry.name, STACKS)}: {error}")
        found.append(recording)
    warning = (
        f"{plural(len(problems), 'recording')} could not be read ({min(problems)})"
        if problems
        else None
    )
    return Listing(tuple(sorted(found, key=lambda each: each.name)), stacks_warning or warning)


def _entries(folders: Sequence[str]) -> Iterator[tuple[RecordingName, os.DirEntry[str]]]:
    """Yields each recording once, even if a link makes two of the folders one."""
    seen = set()
    for folder in folders:
        try:
            status = os.stat(folder)
            if (identity := (status.st_dev, status.st_ino)) not in seen:
                seen.add(identity)
                yield from recordings_in(folder)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # a home that is missing or closed holds none
        except OSError as error:
            if folder == folders[0]:
                raise SourceError(clean(f"{folder}: {error.strerror}")) from None


def _with_stacks(recording: Recording, path: str, uid: int) -> Recording:
    """Adds the stacks in that file, if there is one. Raises ValueError if it is damaged."""
    try:
        status = os.lstat(path)
        from gpuview.sources.stacks.files import read_kept  # its library is slow to import

        return recording._replace(stacks=read_kept(path, uid, (status.st_ino, status.st_mtime_ns)))
    except OSError:
        return recording  # most jobs have none


def _read(name: RecordingName, path: str, uid: int, read_lines: ReadLines) -> Recording | None:
    """Reads one recording of that user. Returns None if it has no sample yet."""
    with open_owned(path, uid) as file:
        if os.fstat(file.fileno()).st_size > LARGEST_FILE:
            raise SourceError("too large")
        header = file.readline(LONGEST_LINE)
        if not header.endswith(b"\n") and len(header) < LONGEST_LINE:
            return None
        gpus = lines.decode_header(header)
        read = deque(read_lines(file, name, len(gpus)), MOST_LINES)
    samples = [line for line in read if isinstance(line, SampleLine)]
    xids = [line for line in read if isinstance(line, XidLine)][-XIDS_KEPT:]
    logs = tuple(line.log for line in read if isinstance(line, LogLine))
    pids = tuple(line.pid for line in read if isinstance(line, PidLine))
    if not samples:
        return None
    recording = _recording(name, gpus, samples, xids)
    if os.getuid() == 0:
        recording = recording._replace(owner=user_name(uid))
        if uid:  # root opens no path that another user wrote
            return recording
    return recording._replace(open_logs=logs, pids=pids)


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
