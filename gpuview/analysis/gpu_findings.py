"""What can be wrong with a GPU, or with the way that it is used."""

from collections.abc import Iterator
from functools import partial

from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.text import plural
from gpuview.model.units import format_duration, percent

NEARLY_FULL_PCT = 95

_FAULTS = {
    "lost": Finding("hardware", "bad", "lost", "lost: fell off the bus; the node needs a reset"),
    "hung": Finding(
        "hardware", "bad", "not answering", "not answering: the driver hangs on this GPU"
    ),
    "forbidden": Finding("no-access", "warn", "no access", "no access: this GPU is closed to you"),
}
NO_PROCESS = Finding("unused-gpus", "warn", "no process", "allocated, but no process uses it")
UNSEEN_PROCESS = Finding(
    "unseen-process",
    "warn",
    "unseen process",
    "in use by a process that the driver does not show here",
)
OUTSIDE_ANY_JOB = Finding(
    "foreign-process",
    "warn",
    "outside any job",
    "a process uses it, though the scheduler gave it to no job",
)


def idle_for(seconds: float) -> Finding:
    duration = format_duration(seconds)
    return Finding("idle", "warn", f"idle {duration}", f"held, but idle for {duration}")


def foreign_process(job_id: str) -> Finding:
    message = f"a process uses it that is not part of job {job_id}, which holds it"
    return Finding("foreign-process", "warn", "foreign process", message)


def hardware_findings(gpu: Gpu) -> Iterator[Finding]:
    """The most serious first."""
    health, hardware = gpu.health, partial(Finding, "hardware")
    if gpu.fault:
        yield _FAULTS[gpu.fault]
    if health.needs_reset:
        yield hardware("bad", "needs a reset", "the driver refuses it until it has been reset")
    if health.fatal_xid:
        yield hardware(
            "bad", f"Xid {health.fatal_xid}", f"Xid {health.fatal_xid}: it needs a reset"
        )
    if health.underpowered:
        yield hardware("bad", "too little power", "too little power: check its power cables")
    if health.remap_failed:
        yield hardware("bad", "remap failed", "a memory row remap failed: the card needs service")
    if health.ecc_uncorrected:
        errors = plural(health.ecc_uncorrected, "uncorrected ECC error")
        yield hardware("bad", "ECC errors", f"{errors}: results may be wrong")
    if health.thermal_slowdown:
        yield hardware("bad", "hot: throttled", "thermal slowdown: too hot, so it runs slower")
    elif health.hardware_slowdown:
        yield hardware(
            "bad", "hw slowdown", "hardware slowdown: check its power supply and cooling"
        )
    if health.remap_pending:
        yield hardware(
            "warn", "remap pending", "a memory row remap is pending: the GPU needs a reset"
        )
    if health.mig_is_empty:
        yield Finding(
            "mig", "warn", "no MIG slices", "MIG is on with no instances: it runs nothing"
        )
    if health.mig_pending:
        yield Finding("mig", "warn", "MIG pending", "a change of its MIG mode waits for a reset")
    if (percent(gpu.mem_used_bytes, gpu.mem_total_bytes) or 0) >= NEARLY_FULL_PCT:
        yield Finding("memory-pressure", "warn", "memory full", "memory nearly full")
