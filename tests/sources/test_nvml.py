"""Through the real binding, on the stand-in library."""

import os
import time
from types import SimpleNamespace

import pynvml
import pytest

from gpuview.analysis.gpus.findings import findings_of, hardware_findings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.units import MIB
from gpuview.sources.nvml.node import Nvml
from tests.support.commands import eventually, rows

ME = os.getpid()


def read(nvml, *scenario, details_of=()):
    nvml.write(*scenario)
    return Nvml(5).read(details_of)


@pytest.fixture
def clock(monkeypatch):
    """The time that readings get. It stands still until a test moves it."""
    made = SimpleNamespace(now=time.time(), monotonic=time.monotonic)
    made.time = lambda: made.now
    monkeypatch.setattr("gpuview.sources.nvml.node.time", made)
    return made


def briefs(gpu, held_since=0):
    return [each.brief for each in findings_of(gpu, gpu.trace.samples[-1].time, held_since)]


def test_a_healthy_node(nvml):
    node = read(nvml, "h100x8", "0.util = 96", "0.power = 371000", f"0.proc = {ME} mem=600 sm=7")
    gpu = node.gpus[0]
    assert (len(node.gpus), node.driver, node.cuda) == (8, "580.105.08", "13.0")
    assert (gpu.util_pct, gpu.power_w, gpu.power_limit_w, gpu.minor, gpu.fan_pct) == (
        96,
        371,
        700,
        2,
        None,
    )
    assert (gpu.mem_used_bytes, gpu.mem_total_bytes) == (600 * MIB, 81559 * MIB)
    assert [(p.pid, p.kind, p.mem_bytes, p.sm_pct) for p in gpu.processes] == [
        (ME, "C", 600 * MIB, 7)
    ]
    assert not list(hardware_findings(gpu))


def test_a_real_h200_at_its_power_cap_is_healthy(nvml):
    uses = f"0.proc = {ME} mem=21354 sm=96", f"0.proc = {ME + 1} mem=4970"
    (gpu,) = read(nvml, "h200", *uses).gpus
    assert (gpu.util_pct, gpu.mem_used_bytes, gpu.fan_pct) == (96, 26339 * MIB, None)
    assert [process.sm_pct for process in gpu.processes] == [96, 0]
    assert not list(hardware_findings(gpu))


def test_the_calls_that_a_real_driver_makes_costly_are_spared(nvml, clock, tmp_path, monkeypatch):
    nvml.write("h100x8", f"2.proc = {ME} mem=600")
    source = Nvml(5)
    source.read()
    monkeypatch.setenv("FAKE_NVML_CALLS", str(log := tmp_path / "calls"))
    clock.now += 2
    assert source.read().gpus[2].processes[0].sm_pct == 0
    calls = [line.split()[2:] for line in log.read_text().splitlines()]
    assert {gpu for name, gpu in calls if "ProcessUtilization" in name} == {"2"}
    assert not [name for name, _ in calls if "Mig" in name]


def test_no_driver_is_absent(nvml):
    with pytest.raises(Absent, match="not loaded"):
        Nvml(5).read()


def test_a_mismatch_is_named_with_its_cure(nvml):
    with pytest.raises(SourceError, match="mismatch") as caught:
        read(nvml, "mismatch")
    assert not isinstance(caught.value, Absent) and "reboot" in caught.value.fix


@pytest.mark.parametrize("status", ["NOT_SUPPORTED", "NO_PERMISSION", "UNKNOWN"])
@pytest.mark.parametrize(
    ("key", "field"),
    [
        ("util", "util_pct"), ("temp", "temp_c"), ("power", "power_w"), ("name", "name"),
        ("power_limit", "power_limit_w"), ("mem_total", "mem_total_bytes"), ("uuid", "uuid"),
        ("minor", "minor"), ("pci", "bus_id"), ("fan", "fan_pct"),
    ],
)  # fmt: skip
def test_a_refused_field_is_unknown_and_costs_nothing_else(nvml, key, field, status):
    healthy, gpu = read(nvml, "h100x8", "fan = 40", f"1.{key} = {status}").gpus[:2]
    assert getattr(gpu, field) is None and getattr(healthy, field) is not None
    assert (gpu.fault, gpu.processes) == (None, ())
    assert gpu.health._replace(failed_readings=None) == healthy.health
    is_shown_as_err = status == "UNKNOWN" and key in ("util", "temp", "power", "fan")
    assert briefs(gpu) == (["reading failed"] if is_shown_as_err else [])


def test_a_gpu_lost_before_the_start_keeps_its_row(nvml):
    gpus = read(nvml, "lost-gpu").gpus
    assert [gpu.fault for gpu in gpus] == [None] * 3 + ["lost"] + [None] * 4
    assert "fell off the bus; the node needs a reset" in next(hardware_findings(gpus[3])).message


@pytest.mark.parametrize("status", ["GPU_IS_LOST", "UNKNOWN"])
def test_a_gpu_lost_while_running_keeps_its_name_and_no_reading(nvml, status):
    nvml.write("h100x8")
    source = Nvml(5)
    before = source.read().gpus[3]
    nvml.write("h100x8", f"3.fail = {status}")
    gpus = source.read().gpus
    assert (gpus[3].fault, gpus[3].uuid, gpus[3].util_pct) == ("lost", before.uuid, None)
    assert gpus[4].util_pct


def test_a_hung_gpu_is_marked_while_the_others_go_on_and_it_recovers(nvml):
    nvml.write("h100x8")
    source = Nvml(5)
    source.read()
    for util in (11, 22):
        nvml.write("h100x8", "4.delay = hang", f"5.util = {util}")
        gpus = source.read().gpus
        assert (gpus[4].fault, gpus[4].util_pct, gpus[5].util_pct) == ("hung", None, util)
    nvml.write("h100x8")
    eventually(lambda: source.read().gpus[4].fault is None)


def test_a_forbidden_gpu_is_not_called_lost(nvml):
    assert read(nvml, "h100x8", "2.fail = NO_PERMISSION").gpus[2].fault == "forbidden"


def test_an_old_driver(nvml):
    missing = [
        f"fail = FUNCTION_NOT_FOUND {name}"
        for name in ("*Processes_v3", "*Info_v2", "*TemperatureV", "*Event*")
    ]
    gpu = read(nvml, "h100x8", *missing, "0.reasons = 0x40", f"0.proc = {ME} mem=20").gpus[0]
    assert (gpu.processes[0].pid, gpu.mem_used_bytes) == (ME, 500 * MIB)
    assert gpu.temp_c and gpu.health.thermal_slowdown


def test_an_old_binding(nvml, monkeypatch):
    for name in ("GetTemperatureV", "GetCurrentClocksEventReasons", "GetRemappedRows"):
        monkeypatch.delattr(pynvml, f"nvmlDevice{name}", raising=False)
    gpu = read(nvml, "h100x8", "0.reasons = 0x20").gpus[0]
    assert gpu.temp_c and gpu.health.thermal_slowdown and gpu.health.remapped_rows is None


def test_unified_memory_has_no_totals_but_its_processes_have_sizes(nvml):
    (gpu,) = read(nvml, "gb10", f"0.proc = {ME} mem=63931").gpus
    assert (gpu.mem_used_bytes, gpu.mem_total_bytes, gpu.processes[0].mem_bytes) == (
        None,
        None,
        63931 * MIB,
    )


def test_a_process_in_two_lists_is_one_and_its_memory_may_be_unknown(nvml):
    (process,) = read(nvml, "rtx4090", f"0.proc = {ME} type=CG mem=NA").gpus[0].processes
    assert (process.kind, process.mem_bytes, process.sm_pct) == ("C+G", None, 0)


@pytest.mark.parametrize(
    ("lacking", "found"),
    [("none", [(ME + n, 100 * MIB) for n in range(3)]), ("*Processes_v2", [(ME, 100 * MIB), (None, None), (None, None)])],
)  # fmt: skip
def test_the_longer_process_records_of_early_535_drivers(nvml, lacking, found):
    lines = [
        f"fail = FUNCTION_NOT_FOUND {lacking}",
        *(f"0.proc = {ME + n} mem=100" for n in range(3)),
    ]
    processes = read(nvml, "h100x8", "proc_struct = 32", *lines).gpus[0].processes
    assert [(p.pid, p.mem_bytes) for p in processes] == found


def test_a_name_that_is_not_utf8(nvml):
    gpu = read(nvml, "h100x8", r"0.name = \xf8\x95").gpus[0]
    assert gpu.name is None and gpu.util_pct


def test_mig_slices_have_memory_and_processes_and_no_utilisation(nvml):
    card, whole = read(nvml, "mig-a100", f"0/1.proc = {ME} mem=4000").gpus
    assert [part.label for part in card.slices] == ["0/0", "0/1", "0/3"]
    assert {part.util_pct for part in (card, *card.slices)} == {None} and whole.util_pct
    busy = card.slices[1]
    assert (busy.mem_used_bytes, busy.processes[0].pid, busy.processes[0].sm_pct) == (
        4000 * MIB,
        ME,
        None,
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("reasons = 0x5", []), ("reasons = 0x48", ["hot: throttled"]), ("reasons = 0x80", ["hw slowdown"]),
        ("ecc_volatile = 9 0", []), ("ecc_volatile = 0 2", ["ECC errors"]), ("mem_used = 80000", ["memory full"]),
        ("remapped_rows = 0 1 1 0", ["remap pending"]), ("remapped_rows = 0 1 0 1", ["remap failed"]),
        ("0.pcie_link = 3 16", ["slow PCIe link"]), ("0.pcie_link = 5 8", ["slow PCIe link"]),
        ("pcie_link = 1 8\nutil = 0", []), ("pcie_link = 1 1\nname = NVIDIA GH200 480GB", []),
        ("0.nvlinks_down = 2", ["NVLink down"]), ("nvlinks_down = 6", []), ("0.nvlinks_down = 18", ["NVLink down"]),
        ("0.nvlinks_down = 18\nname = NVIDIA B200", ["NVLink down"]), ("nvlinks_down = 18", []),
        ("0.nvlinks_down = 18\nname = NVIDIA H200 NVL", []), ("0.nvlinks_down = 18\nname = NVIDIA H100 PCIe", []),
        ("recovery_action = 1", ["needs recovery"]), ("recovery_action = 3", ["needs recovery"]),
    ],
)  # fmt: skip
def test_hardware_alerts(nvml, line, expected):
    assert briefs(read(nvml, "h100x8", line).gpus[0]) == expected


def test_slow_calls_run_only_for_the_gpu_that_is_shown(nvml, tmp_path, monkeypatch):
    nvml.write("h100x8")
    monkeypatch.setenv("FAKE_NVML_CALLS", str(calls := tmp_path / "calls"))
    source = Nvml(5)
    key = source.read().gpus[6].key
    assert "PcieThroughput" not in calls.read_text()
    calls.write_text("")
    assert dict(source.read({key}).gpus[6].facts)["PCIe link"] == "gen 5 ×16"
    assert {line.split()[-1] for line in calls.read_text().splitlines() if "Pcie" in line} == {"6"}


@pytest.mark.parametrize(
    ("line", "brief"),
    [
        ("0.util = RESET_REQUIRED", "needs a reset"), ("0.fail = RESET_REQUIRED", "needs a reset"),
        ("0.fail = INSUFFICIENT_POWER *GetHandleBy*", "too little power"), ("0.mig = 1", "no MIG slices"),
        ("0.mig = 0 1", "MIG pending"),
    ],
)  # fmt: skip
def test_a_gpu_that_cannot_work_is_named_for_what_it_is(nvml, line, brief):
    broken, healthy = read(nvml, "h100x8", line).gpus[:2]
    assert [each.brief for each in hardware_findings(broken)] == [brief]
    assert not list(hardware_findings(healthy))


def test_an_impossible_figure_is_unknown(nvml):
    gpu = read(nvml, "h100x8", "0.util = 4294967295", "0.power = 4294967295").gpus[0]
    assert (gpu.util_pct, gpu.power_w) == (None, None) and gpu.temp_c


@pytest.mark.parametrize(
    ("line", "is_held"),
    [("", True), ("3.util = RESET_REQUIRED", False), ("3.remapped_rows = 0 1 1 0", False), ("3.mig = 0 1", False)],
)  # fmt: skip
def test_the_driver_is_let_go_while_a_gpu_awaits_a_reset(nvml, holds_driver, line, is_held):
    nvml.write("h100x8", line)
    source = Nvml(5)
    assert [len(source.read().gpus[0].trace.samples) for _ in range(2)] == [1, 2]
    assert holds_driver() == is_held


def test_a_slow_first_handle_is_no_hang(nvml, monkeypatch):
    monkeypatch.setattr("gpuview.sources.nvml.node.FIRST_WAIT_S", 0.3)
    (gpu,) = read(nvml, "h200", "delay = 1000 *GetHandleBy*").gpus
    assert gpu.fault is None and gpu.temp_c


def test_at_rest_8_busy_gpus_take_at_most_50_calls_and_12_process_lists_a_second(
    nvml, clock, tmp_path, monkeypatch
):
    nvml.write("h100x8", "fan = 40", *(f"{n}.proc = {ME} mem=600 sm=7" for n in range(8)))
    source = Nvml(5)
    for second in range(-30, 120):
        if second == 0:
            monkeypatch.setenv("FAKE_NVML_CALLS", str(log := tmp_path / "calls"))
        clock.now += 1
        gpu = source.read().gpus[7]
    calls = log.read_text().splitlines()
    assert len(calls) / 120 <= 50 and sum("RunningProcesses" in each for each in calls) / 120 <= 12
    assert "GpmSampleGet" in log.read_text() and gpu.processes and gpu.health.nvlink_new_errors == 0


def test_a_process_that_takes_memory_is_listed_at_once(nvml, clock):
    nvml.write("h100x8")
    source = Nvml(5)
    source.read()
    nvml.write("h100x8", f"0.proc = {ME} mem=300 type=G")
    assert source.read().gpus[0].processes[0].pid == ME


def activity(gpu):
    return gpu.sm_active_pct, gpu.tensor_active_pct, gpu.dram_active_pct, gpu.nvlink_bytes_per_s


def test_activity_takes_two_samples_and_is_unknown_where_it_is_not_offered(nvml):
    lines = "mem_util = 7", "gpm = 31 12 9 100 50", "1.gpm = 31 NOT_SUPPORTED 9 NOT_SUPPORTED 1"
    nvml.write("h100x8", *lines)
    source = Nvml(5)

    def later():
        time.sleep(0.12)
        return source.read({"GPU-9e3779b1-fa4e-4000-8000-000000000000"}).gpus

    assert [activity(later()[0]) for _ in range(2)] == [(None,) * 4] * 2
    whole, partly = later()[:2]
    assert (whole.mem_active_pct, *activity(whole)) == (7, 31, 12, 9, 150 * MIB)
    assert activity(partly) == (31, None, 9, None)
    nvml.write("h100x8", *lines, "0.gpm = NO_PERMISSION")
    assert activity(later()[0]) == (None,) * 4
    nvml.write("rtx4090")
    source = Nvml(5)
    assert [activity(later()[0]) for _ in range(3)] == [(None,) * 4] * 3


def test_a_report_samples_activity_only_when_it_is_asked_for(nvml):
    nvml.write("h100x8", "gpm = 31 12 9 100 50", "mem_util = 7")
    first = rows("gpus")[0]
    assert (first["sm_active_pct"], first["mem_active_pct"]) == (None, 7)
    assert rows("gpus", "--columns", "sm_active_pct,tensor")[0] == {
        "sm_active_pct": 31,
        "tensor_active_pct": 12,
    }
    assert len(rows("gpus", "--filter", "sm_active>30")) == 8


def test_xids_are_told_in_words_with_whom_they_point_to(nvml, clock, holds_driver):
    nvml.write("h100x8", "2.xids = 48")  # before anybody listened
    source = Nvml(5)
    assert not source.read().gpus[2].xids
    nvml.write("h100x8", "2.xids = 48 31 31 45", "5.xids = 74")
    gpus = source.read().gpus
    assert [[xid.code for xid in gpu.xids] for gpu in gpus if gpu.xids] == [[31, 45], [74]]
    (program,), (hardware,) = (findings_of(gpus[n], clock.now, 0) for n in (2, 5))
    assert (program.severity, hardware.severity) == ("warn", "bad")
    assert "bad address; this points to the program" in program.message
    assert "NVLink fault; this points to the hardware" in hardware.message
    assert (briefs(gpus[2], clock.now + 1), briefs(gpus[5], clock.now + 1)) == ([], ["Xid 74"])
    nvml.write("h100x8", "2.xids = 48 31 31 45 119", "5.xids = 74")
    assert holds_driver() and briefs(source.read().gpus[2])[0] == "Xid 119" and not holds_driver()
    clock.now += 3600
    assert not any(gpu.xids for gpu in source.read().gpus) and holds_driver()


def test_nvlink_errors_count_only_as_they_grow_and_a_link_that_drops_is_down(nvml, clock):
    source = Nvml(5)

    def after(seconds, *lines):
        nvml.write("h100x8", "count = 1", *lines)
        clock.now += seconds
        return source.read().gpus[0]

    assert [briefs(after(30, "nvlink_errors = 900 0 5")) for _ in range(3)] == [[]] * 3
    assert after(30, "nvlink_errors = 903 0 6").health.nvlink_new_errors == 4
    assert briefs(after(30, "nvlink_errors = 903 0 6")) == ["NVLink errors"]
    assert briefs(after(590, "nvlink_errors = 903 0 6")) == []
    assert after(30, "nvlinks_down = 18").health.nvlinks_down == 18


@pytest.mark.parametrize(
    ("action", "is_faulty"), [(0, False), (1, True), (2, True), (3, False), (4, True)]
)
def test_the_drivers_recovery_action(nvml, action, is_faulty):
    assert read(nvml, "h100x8", f"recovery_action = {action}").gpus[0].health.is_faulty == is_faulty
