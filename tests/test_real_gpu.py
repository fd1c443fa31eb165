"""gpuview against nvidia-smi, on a real GPU under a CUDA load. Needs only the driver."""

import re
import shutil
import subprocess
import sys
import time

import pytest

from gpuview.sources.nvml.node import Nvml
from gpuview.sources.telemetry import smi as fallback
from tests.support.commands import GPUVIEW, eventually, rows
from tests.support.recordings import job_script, record, recordings
from tests.support.terminal import Terminal

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
]

MIB = 2**20
# Holds 512 MiB, and runs a kernel that writes to it without end, through the driver's own API.
LOAD = r"""
import ctypes as c, os
os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
cuda = c.CDLL("libcuda.so.1")
def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name
context, module, kernel, memory = c.c_void_p(), c.c_void_p(), c.c_void_p(), c.c_uint64()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", c.byref(memory), c.c_size_t(512 << 20))
call("cuModuleLoadData", c.byref(module), b'''
.version 7.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 target) {
    .reg .pred %more;
    .reg .u32 %n;
    .reg .u64 %to;
    ld.param.u64 %to, [target];
    mov.u32 %n, 0;
again:
    st.volatile.u32 [%to], %n;
    add.u32 %n, %n, 1;
    setp.lt.u32 %more, %n, 1000000;
    @%more bra again;
    ret;
}''')
call("cuModuleGetFunction", c.byref(kernel), module, b"spin")
while True:
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, (c.c_void_p * 1)(c.addressof(memory)), None)
    call("cuCtxSynchronize")
"""
# The same kernel, aimed at an address that nobody has mapped.
BAD_ADDRESS = LOAD.replace("while True:", "memory.value = 8\nwhile True:")


def smi(query, fields):
    command = ["nvidia-smi", f"--query-{query}={fields}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.fixture
def load(spawn):
    process = spawn(sys.executable, "-c", LOAD)
    eventually(
        lambda: (
            process.poll() is not None
            or any(u.isdigit() and int(u) > 80 for (u,) in smi("gpu", "utilization.gpu"))
        )
    )
    assert process.poll() is None
    return process


def test_each_gpus_readings(load):
    ours = {row["uuid"]: row for row in rows("gpus")}
    fields = "uuid,index,name,memory.total,memory.used,utilization.gpu,temperature.gpu,enforced.power.limit,power.draw,fan.speed,utilization.memory"
    for uuid, index, name, *figures in smi("gpu", fields):
        row = ours[uuid]
        assert (row["index"], row["name"]) == (int(index), name)
        scales = {
            "mem_total_bytes": (MIB, 1),
            "mem_used_bytes": (MIB, 64),
            "util_pct": (1, 20),
            "temp_c": (1, 5),
            "power_limit_w": (1, 1),
            "power_w": (1, 30),
            "fan_pct": (1, 10),
            "mem_active_pct": (1, 10),
        }
        for figure, (key, (unit, slack)) in zip(figures, scales.items(), strict=True):
            expected = (
                None
                if figure.startswith("[")
                else pytest.approx(float(figure) * unit, abs=slack * unit)
            )
            assert row[key] == expected, key


def test_the_loads_process(load):
    theirs = {int(pid): int(used) for pid, used in smi("compute-apps", "pid,used_memory")}
    ours = {
        row["pid"]: round(row["gpu_mem_bytes"] / MIB) for row in rows("procs") if "C" in row["kind"]
    }
    assert ours == pytest.approx(theirs, abs=64) and max(ours.values()) >= 512


def test_the_load_is_attributed_to_its_process(load):
    def busy():
        return [row["pid"] for row in rows("procs") if (row["sm_pct"] or 0) > 80]

    assert eventually(busy) == [load.pid]


def output_of(*arguments):
    return subprocess.check_output(["nvidia-smi", *arguments], text=True)


@pytest.fixture
def read_first_gpu():
    """Activity is a difference between two readings."""
    driver = Nvml(5)
    driver.read()
    time.sleep(3)
    yield lambda: driver.read().gpus[0]
    driver.release()


def test_one_busy_thread_is_full_utilisation_with_little_activity(load, read_first_gpu):
    gpu = read_first_gpu()
    ((capability,),) = smi("gpu", "compute_cap")[:1]
    # Its first two lines have no figures of activity yet.
    monitored = output_of(
        "dmon", "-i", "0", "-c", "5", "-s", "u", "--gpm-metrics", "2,5,10"
    ).splitlines()
    theirs = monitored[-1].split()[-3:] if float(capability) >= 9 else ["-"] * 3
    for ours, figure in zip(
        (gpu.sm_active_pct, gpu.tensor_active_pct, gpu.dram_active_pct), theirs, strict=True
    ):
        assert ours == (None if figure == "-" else pytest.approx(float(figure), abs=2))
    assert gpu.util_pct > 80 and (gpu.sm_active_pct or 0) < 5


def test_links_and_the_recovery_action(load, read_first_gpu):
    gpu = read_first_gpu()
    fields = "pcie.link.gen.current,pcie.link.width.current,pcie.link.gen.max,pcie.link.width.max"
    theirs = [int(figure) if figure.isdigit() else None for figure in smi("gpu", fields)[0]]
    assert [gpu.pcie_gen, gpu.pcie_width, gpu.pcie_best_gen, gpu.pcie_best_width] == theirs
    links_up = len(re.findall(r"Link \d+: [\d.]+ GB/s", output_of("nvlink", "-s", "-i", "0")))
    assert (gpu.health.nvlinks_up or 0, gpu.health.nvlinks_down or 0) == (links_up, 0)
    action = re.search(r"GPU Recovery Action +: (\w+)", output_of("-q", "-i", "0"))
    assert gpu.health.recovery_action == (0 if action and action[1] == "None" else None)


def test_a_programs_bad_address_is_an_xid_that_blames_the_program(read_first_gpu):
    assert subprocess.run([sys.executable, "-c", BAD_ADDRESS], capture_output=True).returncode
    xids = eventually(lambda: read_first_gpu().xids)
    assert {xid.meaning.blame for xid in xids} == {"program"}


def test_a_recording_of_the_load(load):
    with job_script(f"{record()} & read line", CUDA_VISIBLE_DEVICES=smi("gpu", "uuid")[0][0]):
        (gpu,) = eventually(
            lambda: [gpu for each in recordings() for gpu in each.gpus if gpu.measured_s > 2]
        )
    assert gpu.busy_s > 0.8 * gpu.measured_s and gpu.mem_peak_bytes > 512 * MIB


def test_the_loop_for_hosts_without_gpuview(load):
    with job_script(fallback.LOOP) as loop:
        rounds = fallback.Rounds()
        node, _ = next(filter(None, (rounds.add(line, time.time()) for line in loop.stdout)))
    for gpu, row in zip(node.gpus, rows("gpus"), strict=True):
        assert (gpu.uuid, gpu.mem_total_bytes) == (
            row["uuid"],
            pytest.approx(row["mem_total_bytes"], abs=MIB),
        )
    assert node.gpus[0].util_pct > 80 and node.gpus[0].processes


def test_the_app_shows_the_load_and_the_gpus_details(load):
    with Terminal([GPUVIEW], size=(120, 40)) as terminal:
        terminal.sees(str(load.pid), "used")
        terminal.send("\r")
        terminal.sees("SM clock", smi("gpu", "uuid")[0][0])
        terminal.send("q")
        assert terminal.wait() == 0
