"""A stand-in for nvidia-smi's two CSV queries. It answers from the stand-in library.

The scenario's `driver` decides which fields exist and how a lost GPU is told. The oldest and the
newest field lists follow real output; the versions at which they change are guesses.
"""

import sys

import pynvml as nv

ERRORS = {
    nv.NVML_ERROR_NOT_SUPPORTED: "[N/A]",
    nv.NVML_ERROR_NO_PERMISSION: "[Insufficient Permissions]",
    nv.NVML_ERROR_GPU_IS_LOST: "[GPU is lost]",
    nv.NVML_ERROR_RESET_REQUIRED: "[GPU requires reset]",
}
ACTIONS = ("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset")
REASONS = {
    "hw_slowdown": 0x08,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}


def recovery_action(gpu):
    (field,) = nv.nvmlDeviceGetFieldValues(gpu, [230])
    if field.nvmlReturn:
        raise nv.NVMLError(field.nvmlReturn)
    return ACTIONS[field.value.uiVal]


def reason(bit):
    return lambda gpu: (
        "Active" if nv.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) & bit else "Not Active"
    )


def gpu_fields(driver):
    def memory(gpu):
        return nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2 if driver >= 510 else None)

    fields = {
        "index": nv.nvmlDeviceGetIndex,
        "uuid": nv.nvmlDeviceGetUUID,
        "name": nv.nvmlDeviceGetName,
        "pci.bus_id": lambda gpu: nv.nvmlDeviceGetPciInfo(gpu).busId,
        "driver_version": lambda _: nv.nvmlSystemGetDriverVersion(),
        "utilization.gpu": lambda gpu: nv.nvmlDeviceGetUtilizationRates(gpu).gpu,
        "utilization.memory": lambda gpu: nv.nvmlDeviceGetUtilizationRates(gpu).memory,
        "memory.used": lambda gpu: memory(gpu).used >> 20,
        "memory.total": lambda gpu: memory(gpu).total >> 20,
        "temperature.gpu": lambda gpu: nv.nvmlDeviceGetTemperature(gpu, 0),
        "fan.speed": nv.nvmlDeviceGetFanSpeed,
        "power.draw": lambda gpu: f"{nv.nvmlDeviceGetPowerUsage(gpu) / 1000:.2f}",
        "enforced.power.limit": lambda gpu: f"{nv.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000:.2f}",
        "mig.mode.current": lambda gpu: ("Disabled", "Enabled")[nv.nvmlDeviceGetMigMode(gpu)[0]],
        "ecc.errors.uncorrected.volatile.total": lambda gpu: nv.nvmlDeviceGetTotalEccErrors(
            gpu, 1, 0
        ),
        "clocks.sm": lambda gpu: nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_SM),
        "pcie.link.gen.current": nv.nvmlDeviceGetCurrPcieLinkGeneration,
        "pcie.link.width.current": nv.nvmlDeviceGetCurrPcieLinkWidth,
        "pcie.link.gen.max": nv.nvmlDeviceGetMaxPcieLinkGeneration,
        "pcie.link.width.max": nv.nvmlDeviceGetMaxPcieLinkWidth,
        **{f"clocks_throttle_reasons.{name}": reason(bit) for name, bit in REASONS.items()},
    }
    if driver >= 570:
        fields["gpu_recovery_action"] = recovery_action
    if driver >= 580:
        for at, name in ((2, "pending"), (3, "failure")):
            fields[f"remapped_rows.{name}"] = lambda gpu, at=at: (
                "Yes" if nv.nvmlDeviceGetRemappedRows(gpu)[at] else "No"
            )
    return fields


def value(read, gpu):
    try:
        return str(read(gpu))
    except nv.NVMLError as error:
        return ERRORS.get(error.value, "[Unknown Error]")


def apps(gpu):
    for each in nv.nvmlDeviceGetComputeRunningProcesses(gpu):
        yield {
            "pid": each.pid,
            "used_gpu_memory": "[N/A]" if each.usedGpuMemory is None else each.usedGpuMemory >> 20,
            "gpu_uuid": nv.nvmlDeviceGetUUID(gpu),
        }


def fail(text, status):
    print(text)
    sys.exit(status)


def handles(driver):
    """An old driver lists no GPU at all if one is lost."""
    found = []
    for index in range(nv.nvmlDeviceGetCount()):
        try:
            found.append(nv.nvmlDeviceGetHandleByIndex(index))
        except nv.NVMLError:
            lost, bus = "Unable to determine the device handle for GPU", f"0000:{index:02X}:00.0"
            if driver < 565:
                fail(f"{lost}{' ' if driver < 520 else ''}{bus}: Unknown Error", 255)
            print(f"{lost}{index}: {bus}: Unknown Error")
    return found


def main(query, form):
    assert form == "--format=csv,noheader,nounits"
    try:
        nv.nvmlInit()
    except nv.NVMLError:
        fail("Failed to initialize NVML: Driver/library version mismatch", 18)
    driver = int(nv.nvmlSystemGetDriverVersion().partition(".")[0])
    kind, _, listed = query.partition("=")
    names, fields = listed.split(","), gpu_fields(driver)
    if kind == "--query-compute-apps":
        for gpu in handles(driver):
            try:
                for app in apps(gpu):
                    print(*(app[name] for name in names), sep=", ")
            except nv.NVMLError:
                continue
        return
    if unknown := [name for name in names if name not in fields]:
        fail(f'Field "{unknown[0]}" is not a valid field to query.\n', 2)
    for gpu in handles(driver):
        print(*(value(fields[name], gpu) for name in names), sep=", ")


main(*sys.argv[1:])
