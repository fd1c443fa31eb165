"""Divides one GPU's history into stretches of time, from its samples and its allocation."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.gpus.timeline import NodeTimeline, current_holder, state_since
from gpuview.model.gpu import Holder, Sample
from gpuview.model.sampling import covered_from
from gpuview.model.units import mean


class Stretch(NamedTuple):
    """A span of time in which a GPU had one holder, with its utilisation in that span."""

    start: float
    end: float
    holder: Holder | None
    util_pct: float | None


class Lane(NamedTuple):
    """One GPU's row in the timeline."""

    past: NodeTimeline
    at: int  # its position among the node's GPUs
    unused_below_pct: float
    cursor: float | None = None  # the time that the user points at
    hung_s: float = 0  # for how long it has spun in a hang, up to now

    @property
    def gpu(self) -> HeldGpu:
        return self.past.gpus[self.at]

    @property
    def samples(self) -> list[Sample]:
        return self.past.samples[self.at]

    def stretches(self) -> list[Stretch]:
        """Returns the stretches in order, up to the present.

        Nothing is known of the gaps between them.
        """
        holder = current_holder(self.gpu)
        since = state_since(self.gpu, self.past.node)
        found: list[Stretch] = []
        for stretch in self._sampled():
            if since is not None and stretch.end >= since:
                if stretch.holder is None and stretch.util_pct is None:
                    stretch = stretch._replace(holder=holder)  # taken before the queue was read
                covered = max(since, found[-1].end if found else self.past.start)
                if covered < stretch.start:
                    found.append(Stretch(covered, stretch.start, holder, None))
                elif stretch.holder == holder:
                    if found and found[-1].end == stretch.start:
                        found[-1] = found[-1]._replace(end=covered)
                    stretch = stretch._replace(start=covered)
            found.append(stretch)
        return found

    def runs(self) -> Iterator[Stretch]:
        """Yields a stretch for each successive holder, with the mean utilisation of its samples."""
        for holder, group in groupby(self.stretches(), attrgetter("holder")):
            parts = list(group)
            util_pct = mean(part.util_pct for part in parts)
            yield Stretch(parts[0].start, parts[-1].end, holder, util_pct)

    def _sampled(self) -> Iterator[Stretch]:
        samples = self.samples
        now = self.past.end
        if not samples or samples[-1].time < now:
            present = Sample(now, self.gpu.reading.util_pct, holder=current_holder(self.gpu))
            samples = [*samples, present]
        times = [sample.time for sample in samples]
        for at, sample in enumerate(samples):
            start = max(self.past.start, covered_from(times, at))
            yield Stretch(start, sample.time, sample.holder, sample.util_pct)
