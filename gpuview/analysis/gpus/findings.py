"""Findings about a GPU: faults of its hardware, and problems with how it is used."""

from collections.abc import Iterator
from functools import partial

from gpuview.model.finding import Finding
from gpuview.model.gpu import RECOVERY_ACTIONS, UNDER_LOAD_PCT, XIDS_KEPT_S, Gpu
from gpuview.model.text import plural
from gpuview.model.units import MINUTE, format_duration, percent
from gpuview.model.xid import xid_in_words

NEARLY_FULL_PCT = 95
PROGRAM_XID_SHOWN_S = 10 * MINUTE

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
    """Yields the hardware problems that the reading shows, the most serious first."""
    health = gpu.health
    hardware = partial(Finding, "hardware")
    if gpu.fault:
        yield _FAULTS[gpu.fault]
    if health.needs_reset:
        yield hardware("bad", "needs a reset", "the driver refuses it until it has been reset")
    if code := health.fatal_xid:
        message = f"{xid_in_words(code)}, and it needs a reset, unless it has just had one"
        yield hardware("bad", f"Xid {code}", message)
    if action := health.recovery_action:
        wanted = RECOVERY_ACTIONS.get(action, f"recovery action {action}")
        yield hardware(
            "bad" if health.is_faulty else "warn", "needs recovery", f"the driver asks for {wanted}"
        )
    if down := health.nvlinks_down:
        links = plural(down + (health.nvlinks_up or 0), "NVLink")
        yield hardware(
            "bad", "NVLink down", f"{down} of its {links} {'is' if down == 1 else 'are'} down"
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
    if code := health.old_fatal_xid:
        message = f"{xid_in_words(code)} (over an hour ago); it is unknown whether it was reset"
        yield hardware("warn", f"old Xid {code}", message)
    if health.remap_pending:
        yield hardware(
            "warn", "remap pending", "a memory row remap is pending: the GPU needs a reset"
        )
    if health.failed_readings:
        message = f"the driver cannot read its {health.failed_readings}: it may need a reset"
        yield hardware("warn", "reading failed", message)
    if health.nvlink_new_errors:
        errors = plural(health.nvlink_new_errors, "new NVLink error")
        yield hardware("warn", "NVLink errors", f"{errors} in the last 10 minutes")
    if _has_slow_pcie_link(gpu):
        link = f"gen {gpu.pcie_gen} ×{gpu.pcie_width}"
        best = f"gen {gpu.pcie_best_gen} ×{gpu.pcie_best_width}"
        yield hardware(
            "warn", "slow PCIe link", f"under load its PCIe link is {link}, and could be {best}"
        )
    if health.mig_is_empty:
        yield Finding(
            "mig", "warn", "no MIG slices", "MIG is on with no instances: it runs nothing"
        )
    if health.mig_pending:
        yield Finding("mig", "warn", "MIG pending", "a change of its MIG mode waits for a reset")
    if (percent(gpu.mem_used_bytes, gpu.mem_total_bytes) or 0) >= NEARLY_FULL_PCT:
        yield Finding("memory-pressure", "warn", "memory full", "memory nearly full")


def _has_slow_pcie_link(gpu: Gpu) -> bool:
    """Returns whether the GPU is under load while its PCIe link runs below its best.

    Superchips are exempt: their PCIe link carries none of their data, so its figures mean nothing.
    """
    if not (gpu.pcie_gen and gpu.pcie_width and gpu.pcie_best_gen and gpu.pcie_best_width):
        return False
    is_slow = gpu.pcie_gen < gpu.pcie_best_gen or gpu.pcie_width < gpu.pcie_best_width
    return is_slow and (gpu.util_pct or 0) >= UNDER_LOAD_PCT and not gpu.is_superchip


def xid_findings(gpu: Gpu, now: float, held_since: float) -> Iterator[Finding]:
    """Yields a finding for each recent Xid error, the newest first.

    An Xid that a program caused is not shown against the GPU's next holder.
    """
    for xid in reversed(gpu.xids):
        blame = xid.meaning.blame
        brief = f"Xid {xid.code}"
        age_s = now - xid.time
        message = f"{xid_in_words(xid.code)} ({format_duration(age_s)} ago)"
        if blame == "program":
            if xid.time >= held_since and age_s < PROGRAM_XID_SHOWN_S:
                yield Finding("kernel-fault", "warn", brief, message)
        elif blame != "neither" and xid.code != gpu.health.fatal_xid and age_s < XIDS_KEPT_S:
            yield Finding("hardware", "warn" if blame == "unclear" else "bad", brief, message)


def findings_of(gpu: Gpu, now: float, held_since: float) -> list[Finding]:
    """Returns all the problems that the reading alone shows, the most serious first."""
    found = list(hardware_findings(gpu))
    if gpu.xids:
        found += xid_findings(gpu, now, held_since)
    return sorted(found, key=lambda finding: finding.severity != "bad" and not gpu.fault)
