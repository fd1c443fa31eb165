"""Works out how many of a node's free GPUs of one type a single job of mine could get."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuview.model.limits import Limit
from gpuview.model.partition import Submission
from gpuview.model.plan import Resources


class JobRequest(NamedTuple):
    """What a job asks for on one node. The partition's defaults fill in whatever it omits."""

    gpu_type: str
    gpus: int
    whole: Resources = Resources()


class Fit(NamedTuple):
    """Whether a request could start on a node now with one submit option, and for how long."""

    request: JobRequest
    submission: Submission = Submission()
    obstacle: str | None = None  # None: it can start now
    lasts_s: float = math.inf  # the longest time limit with which it can start now
    ends_with: str | None = None  # what bounds lasts_s; None if it is the partition's limit
    charges: tuple[tuple["Limit", float], ...] = ()  # what it takes of limits that other jobs share
    limit: "Limit | None" = None  # set if the obstacle is a limit


class Offer(NamedTuple):
    """A node's free GPUs of one type, and the best fit that a job of mine has among them."""

    type: str  # as it is shown
    free: int
    fits: Sequence[Fit]  # for each number of GPUs, the most first and then the longest lasting
    best: Fit | None
    obstacle: str | None  # why I could not get more of the free GPUs

    @property
    def available(self) -> int:
        return self.best.request.gpus if self.best else 0


def offer(
    gpu_type: str,
    free: int,
    fits: Sequence[Fit],
    time_s: float = 0,
    charged: Mapping["Limit", float] | None = None,
) -> Offer:
    """Returns the offer of the most GPUs that a job of `time_s` seconds could get.

    `charged` is what my jobs on other nodes would already take of my limits.
    """
    obstacles: dict[int, str] = {}
    for each in fits:
        if (count := each.request.gpus) <= free:
            if not (obstacle := _obstacle(each, time_s, charged or {})):
                return Offer(gpu_type, free, fits, each, obstacles.get(count + 1))
            obstacles.setdefault(count, obstacle)
    return Offer(gpu_type, free, fits, None, obstacles.get(1))


def unconditional_offer(gpu_type: str, free: int) -> Offer:
    """Returns an offer of all the free GPUs, for a node that has no scheduler."""
    return offer(gpu_type, free, [Fit(JobRequest(gpu_type, free))])


def _obstacle(fit: Fit, time_s: float, charged: Mapping["Limit", float]) -> str | None:
    if fit.obstacle or fit.lasts_s < time_s:
        return fit.obstacle or fit.ends_with or "time limit"
    for limit, amount in fit.charges:
        if limit.used + charged.get(limit, 0) + amount > limit.limit:
            return limit.in_words
    return None
