"""Finds what is wrong with a node, from its scheduler state and its GPU readings."""

import re
from collections.abc import Iterator, Sequence
from statistics import median

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.model.finding import Finding
from gpuview.model.node import Node
from gpuview.model.units import format_time

OUT_OF_SERVICE = "out-of-service"
HARDWARE = "hardware"
BUSY_PCT = 90
LEAST_PEERS = 2
HOTTER_BY_C = 15
HOT_C = 75
SLOWER_SHARE = 0.8
SAME_POWER = 1.05

_MIG_TYPE = re.compile(r"\dg\.\d+gb", re.IGNORECASE)
_TOO_FEW_REGISTERED = re.compile(r"gres/gpu\S* count (reported lower|too low)")


def out_of_service(node: Node) -> Iterator[Finding]:
    if node.in_service:
        return
    by = f" by {node.reason_by}" if node.reason_by else ""
    since = f" since {format_time(node.reason_at)}" if node.reason_at else ""
    message = f"{node.state.capitalize()}{by}{since}" + (f": {node.reason}" if node.reason else ".")
    yield Finding(OUT_OF_SERVICE, "bad", node.state, message, node=node.name)
    if _TOO_FEW_REGISTERED.search(node.reason or ""):
        message = "The scheduler finds fewer GPUs than it should have."
        yield Finding(HARDWARE, "bad", "GPU missing", message, node=node.name)


def gpu_health(node: Node, gpus: Sequence[HeldGpu]) -> Iterator[Finding]:
    """Yields the hardware findings of the node's cards, and one more if a GPU looks missing.

    `gpus` are the GPUs that were read, which need not match the scheduler's list.
    """
    cards = [gpu for gpu in gpus if gpu.reading.slice_index is None]
    busy = list(filter(_is_busy, cards))
    for gpu in cards:
        own = [each for each in gpu.findings if each.kind == HARDWARE]
        for each in own or (_outlier_findings(gpu, busy) if _is_busy(gpu) else ()):
            label = gpu.reading.label
            yield each._replace(message=f"GPU {label}: {each.message}.", node=node.name, gpu=label)
    yield from _missing(node, gpus)


def _missing(node: Node, gpus: Sequence[HeldGpu]) -> Iterator[Finding]:
    """Yields a finding if the readings show fewer GPUs than the scheduler has."""
    if not gpus or not all(map(_sees_whole_node, gpus)):
        return
    if any(gpu.reading.slices for gpu in gpus) or any(_MIG_TYPE.search(s.type) for s in node.gpus):
        return
    readings = (gpu.reading for gpu in gpus)
    found = sum(
        bool(each.fault) or (each.util_pct, each.mem_used_bytes) != (None, None)
        for each in readings
    )
    # With far fewer, the scheduler may be counting MIG slices that the source does not show.
    if len(node.gpus) / 2 <= found < len(node.gpus) and (report := gpus[0].report):
        evidence = (f"the scheduler has {len(node.gpus)}, and {report.origin} shows {found}",)
        yield Finding(
            HARDWARE, "bad", "GPU missing", "A GPU looks missing.", "", evidence, node.name
        )


def _sees_whole_node(gpu: HeldGpu) -> bool:
    """Returns whether the source of this reading sees all of the node's GPUs.

    Inside a job, the driver shows only that job's GPUs.
    """
    report = gpu.report
    if not report or report.of_jobs:
        return False
    host = report.host
    return not report.from_driver or bool(host and host.names_every_job and not host.own_job)


def _is_busy(gpu: HeldGpu) -> bool:
    return (gpu.reading.util_pct or 0) >= BUSY_PCT and bool(gpu.reading.power_w)


def _outlier_findings(gpu: HeldGpu, busy: Sequence[HeldGpu]) -> Iterator[Finding]:
    """Yields a finding if the GPU is hotter or slower than its peers under the same load.

    The load counts as the same if all are busy and this GPU draws no more power than its peers.
    """
    own = gpu.reading
    peers = [each for each in busy if each is not gpu and each.reading.name == own.name]
    if len(peers) < LEAST_PEERS:
        return
    if (own.power_w or 0) > SAME_POWER * median(each.reading.power_w or 0 for each in peers):
        return
    temps = [each.reading.temp_c for each in peers if each.reading.temp_c]
    if len(temps) >= LEAST_PEERS and (own.temp_c or 0) >= max(HOT_C, median(temps) + HOTTER_BY_C):
        evidence = f"{own.temp_c:.0f}° against {median(temps):.0f}°, at no more power"
        yield Finding(
            HARDWARE, "warn", "hotter GPU", "it looks hotter than its neighbours", "", (evidence,)
        )
    same_job = (each.reading for each in peers if each.job_ids == gpu.job_ids and not each.inferred)
    clocks = [each.sm_clock_mhz for each in same_job if each.sm_clock_mhz]
    if len(clocks) >= LEAST_PEERS and 0 < (own.sm_clock_mhz or 0) <= SLOWER_SHARE * median(clocks):
        evidence = f"{own.sm_clock_mhz:.0f} MHz against {median(clocks):.0f}, in the same job"
        yield Finding(
            HARDWARE, "warn", "slower GPU", "it looks slower than its neighbours", "", (evidence,)
        )
