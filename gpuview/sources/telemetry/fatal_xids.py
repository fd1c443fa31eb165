"""Judges whether an Xid has left a GPU unusable, where an exporter reports only the last code.

That code remains after a reset, and is replaced by any later one, however harmless.
"""

from gpuview.model.xid import Xid, meaning_of
from gpuview.sources.telemetry.series import Device, Devices

WORKING_PCT = 10


def mark_unrecovered(devices: Devices) -> None:
    """Marks the GPUs that have had a fatal Xid, and have shown no sign of recovery this hour.

    An Xid from before this hour is marked as old, since the GPU may well have been reset by now.
    """
    exporter = devices.exporter
    for device in devices.by_place.values():
        last_code = device.values.get(exporter.last_xid or "", 0)
        of_any_age = [Xid(0, int(last_code))] if 0 < last_code < 2**16 else []
        fatal = [xid for xid in (*of_any_age, *device.xids) if _is_fatal(xid.code)]
        is_cleared = any(device.values.get(name) == 0 for name in exporter.recovery_series)
        if (
            fatal
            and not is_cleared
            and not _has_worked_after(device, fatal[-1].time + devices.step_s)
        ):
            time, code = fatal[-1]
            if time:
                device.health = device.health._replace(fatal_xid=code)
            else:
                device.health = device.health._replace(old_fatal_xid=code)


def in_doubt(devices: Devices) -> list[Device]:
    """Returns the marked GPUs whose Xid is over an hour old. They may have worked since."""
    return [device for device in devices.by_place.values() if device.health.old_fatal_xid]


def _is_fatal(code: int) -> bool:
    meaning = meaning_of(code)
    return meaning.needs_reset and meaning.blame != "unclear"


def _has_worked_after(device: Device, time: float) -> bool:
    later = (step for at, step in device.steps.items() if at > time)
    return any((step.util_pct or 0) >= WORKING_PCT for step in later)
