"""What a GPU may draw, and when a busy one draws suspiciously little."""

import re
from functools import lru_cache

from gpuview.model.gpu import Gpu

WORKING_PCT = 5  # a GPU above this is doing something
PINNED_PCT = 95
LOW_POWER_SHARE = 0.3  # of its limit; a GPU that spins in a collective draws about a fifth
FALLEN_POWER_SHARE = 0.5  # of its limit, and of what it drew before

# Most exporters do not tell the limit. The first that fits counts; in doubt, the lower figure.
_RATED_W = (
    (r"\bG?B[23]00", 1000),
    (r"H[12]00 NVL", 400),
    (r"H100 PCIe", 350),
    (r"H100.*HBM|H100.SXM|\bH200", 700),
    (r"A100.SXM", 400),
    (r"V100.SXM|\bA40\b|\bL40S?\b|RTX A6000|RTX 6000 Ada", 300),
    (r"\b[AVP]100", 250),
)


@lru_cache(maxsize=64)
def rated_w(model: str) -> float | None:
    return next((watts for pattern, watts in _RATED_W if re.search(pattern, model)), None)


def most_power_w(gpu: Gpu) -> float | None:
    return gpu.power_limit_w or rated_w(gpu.name or "")


def may_be_spinning(gpu: Gpu) -> bool:
    """Returns whether the GPU is fully busy at a power so low that it may only be waiting.

    It judges by the latest reading alone; only the GPU's past can tell more. If the power limit is
    unknown, any power counts as low.
    """
    if gpu.power_w is None or (gpu.util_pct or 0) < PINNED_PCT:
        return False
    limit_w = most_power_w(gpu)
    return limit_w is None or gpu.power_w <= FALLEN_POWER_SHARE * limit_w


def does_work(gpu: Gpu) -> bool:
    """Returns whether the GPU's latest reading is more than that of one that rests or waits."""
    return (gpu.util_pct or 0) > WORKING_PCT and not may_be_spinning(gpu)
