"""What is wrong with a GPU, in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuview.model.gpu import Gpu
from gpuview.model.text import plural
from gpuview.model.units import format_duration, percent

NEARLY_FULL_PCT = 95


class Alert(NamedTuple):
    brief: str  # fits on a narrow row
    text: str
    tone: Literal["bad", "warn"] = "warn"


_FAULTS = {
    "lost": Alert("lost", "lost: fell off the bus; the node needs a reset", "bad"),
    "hung": Alert("not answering", "not answering: the driver hangs on this GPU", "bad"),
    "forbidden": Alert("no access", "no access: this GPU is closed to you"),
}
NO_PROCESS = Alert("no process", "allocated, but no process uses it")
UNSEEN = Alert("unseen process", "in use by a process that the driver does not show here")
NO_JOB = Alert("outside any job", "a process uses it, though the scheduler gave it to no job")


def idle(seconds: float) -> Alert:
    return Alert(
        f"idle {format_duration(seconds)}", f"held, but idle for {format_duration(seconds)}"
    )


def trespass(owner: str) -> Alert:
    return Alert(
        "foreign process", f"a process uses it that is not part of job {owner}, which holds it"
    )


def hardware_alerts(gpu: Gpu) -> Iterator[Alert]:
    health = gpu.health
    if gpu.fault:
        yield _FAULTS[gpu.fault]
    if health.remap_failed:
        yield Alert("remap failed", "a memory row remap failed: the card needs service", "bad")
    if health.ecc_uncorrected:
        errors = plural(health.ecc_uncorrected, "uncorrected ECC error")
        yield Alert("ECC errors", f"{errors}: results may be wrong", "bad")
    if health.thermal_slowdown:
        yield Alert("hot: throttled", "thermal slowdown: too hot, so it runs slower", "bad")
    elif health.hardware_slowdown:
        yield Alert("hw slowdown", "hardware slowdown: check its power supply and cooling", "bad")
    if health.remap_pending:
        yield Alert("remap pending", "a memory row remap is pending: the GPU needs a reset")
    if (percent(gpu.mem_used_bytes, gpu.mem_total_bytes) or 0) >= NEARLY_FULL_PCT:
        yield Alert("memory full", "memory nearly full")
