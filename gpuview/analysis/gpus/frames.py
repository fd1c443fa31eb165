"""Keeps gpuview's own samples of each GPU, for nodes whose history no source keeps."""

from collections.abc import Sequence

from gpuview.analysis.gpus.cluster import GpuNodes
from gpuview.analysis.gpus.timeline import FRAME_EVERY_S, Past, current_sample
from gpuview.analysis.schedule import Schedule
from gpuview.model.gpu import Sample
from gpuview.model.readings import Frame
from gpuview.model.units import HOUR, MINUTE, WEEK

MAX_FRAMES = 400
MAX_SAMPLES = 200_000
MAX_QUEUE_AGE_S = 6 * MINUTE


def append_samples(
    frames: tuple[Frame, ...], schedule: Schedule, nodes: GpuNodes, past: Past, now: float
) -> tuple[Frame, ...]:
    """Returns the frames, with a new one if it is due.

    Old frames are thinned out to bound memory.
    """
    if frames and 0 <= now - frames[-1].time < FRAME_EVERY_S:
        return frames
    # An allocation that is no longer polled says nothing about the present.
    read_times = (each.queue_read_at for each in schedule.schedulers)
    is_polled = all(now - read_at < MAX_QUEUE_AGE_S for read_at in read_times if read_at)
    is_polled &= all(queue.query.is_whole for _, queue in schedule.queues())
    kept_elsewhere = past.reports.get(HOUR, {})
    distinct: dict[Sample, Sample] = {}  # equal samples share one object
    samples = {}
    for gpu in (gpu for use in nodes.rows if use.node.id not in kept_elsewhere for gpu in use.gpus):
        if is_polled or gpu.report:
            sample = current_sample(gpu, now)
            samples[gpu.node_id, gpu.reading.label] = distinct.setdefault(sample, sample)
    if not samples:
        return frames
    kept = [*(frame for frame in frames if frame.time > now - WEEK), Frame(now, samples)]
    if len(kept) > max(8, min(MAX_FRAMES, MAX_SAMPLES // len(samples))):
        del kept[_least_needed(kept, now)]
    return tuple(kept)


def _least_needed(frames: Sequence[Frame], now: float) -> int:
    """Returns the index of the frame whose removal leaves the smallest gap for its age."""

    def gap(at: int) -> float:
        return (frames[at + 1].time - frames[at - 1].time) / (now - frames[at].time + HOUR)

    return min(range(1, len(frames) - 1), key=gap)
