"""The shell loop for hosts without gpuview, run by real shells on the stand-in nvidia-smi."""

import os
import shutil
import sys

import psutil
import pytest

from gpuview.model.gpu import NodeReading
from gpuview.model.job import Queue
from gpuview.model.process import HostReading
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.units import MIB
from gpuview.sources import children
from gpuview.sources.telemetry import smi
from gpuview.sources.telemetry.ssh import Ssh
from gpuview.sources.users import user_name
from tests.support.commands import by, eventually, gpuview, rows
from tests.support.nvml import STAND_IN
from tests.support.states import NOW, gpu, job, node, nodes_of, state_of

DRIVERS = ("470.256.02", "515.65.01", "535.216.01", "550.144.03", "570.86.15", "590.48.01")


@pytest.fixture
def remote(nvml, commands):
    """Any host can be reached, and has nvidia-smi but no gpuview. Takes the login shell."""
    commands.add("nvidia-smi", f'exec {sys.executable} {STAND_IN / "nvidia_smi.py"} "$@"')

    def with_shell(shell="/bin/sh"):
        login = f'PATH={commands.folder}:$PATH exec {shell} -c "$last"'
        commands.add("ssh", f'printf "No newline"; for last; do :; done; {login}')

    with_shell()
    yield with_shell
    children.close_streams(tuple(children._streams))


def first_report():
    source = Ssh(Settings(ssh="ws1"))
    return eventually(lambda: source.read().rows)[0]


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_driver_gives_the_same_figures(remote, nvml, spawn, driver):
    child = spawn()
    nvml.write(
        "h100x8",
        *(f"driver = {driver}", "count = 2", "util = 93", "mem_util = 41", "temp = 64"),
        *("power = 612340", "mem_reserved = 0", f"1.proc = {child.pid} mem=4000"),
        *("1.reasons = 0x40", "1.pcie_link = 3 8", "1.recovery_action = 2"),
    )
    report = first_report()
    healthy, gpu = report.reading.gpus
    assert (report.reading.driver, gpu.name) == (driver, "NVIDIA H100 80GB HBM3")
    assert (gpu.util_pct, gpu.mem_active_pct, gpu.temp_c, gpu.fan_pct) == (93, 41, 64, None)
    assert (gpu.mem_used_bytes, gpu.mem_total_bytes) == (4000 * MIB, 81559 * MIB)
    assert (gpu.power_w, gpu.power_limit_w) == (612.34, 700)
    assert (gpu.pcie_gen, gpu.pcie_width, gpu.pcie_best_gen, gpu.pcie_best_width) == (3, 8, 5, 16)
    assert gpu.health.thermal_slowdown and not healthy.health.thermal_slowdown
    assert gpu.health.recovery_action == (2 if driver >= "570" else None)
    assert (healthy.processes, gpu.processes[0][:3]) == ((), (child.pid, "C", 4000 * MIB))
    process = report.host.processes[child.pid]
    assert (process.user, process.command) == (user_name(os.getuid()), "/bin/sleep 600")
    assert process.rss_bytes == pytest.approx(psutil.Process(child.pid).memory_info().rss, rel=0.3)
    assert process.start_ticks is None  # so it can never be signalled


@pytest.mark.parametrize("shell", ["bash", "dash", "tcsh", "zsh", "fish"])
def test_any_login_shell_serves_and_the_loop_ends_with_the_connection(remote, nvml, shell):
    if not (path := shutil.which(shell, path="/usr/bin")):
        pytest.skip(f"{shell} is not installed")
    remote(path)
    nvml.write("rtx4090")
    assert first_report().reading.gpus[0].name == "NVIDIA GeForce RTX 4090"
    (stream,) = children._streams
    loop = [p for p in psutil.Process().children(recursive=True) if smi.MARK in str(p.cmdline())]
    assert loop
    stream.ask_to_end()
    eventually(lambda: stream.exit_code is not None)
    assert not [p for p in loop if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_cpu_use_is_measured_between_two_rounds(remote, nvml, spawn):
    busy, asleep = spawn("/bin/sh", "-c", "while :; do :; done"), spawn()
    nvml.write("h200", f"0.proc = {busy.pid} mem=1", f"0.proc = {asleep.pid} mem=1")
    source = Ssh(Settings(ssh="ws1"))

    def measured():
        reports = source.read().rows
        return reports and reports[0].host.processes[busy.pid].cpu_pct and reports[0].host

    host = eventually(measured)
    assert 5 < host.processes[busy.pid].cpu_pct < 150 and host.processes[asleep.pid].cpu_pct == 0


def test_a_lost_gpu_and_one_that_needs_a_reset(remote, nvml):
    nvml.write("h100x8", "count = 3", "1.fail = UNKNOWN", "2.temp = RESET_REQUIRED")
    gpus = first_report().reading.gpus
    assert [(gpu.fault, gpu.health.is_faulty) for gpu in gpus] == [
        (None, False),
        ("lost", False),
        (None, True),
    ]


@pytest.mark.parametrize(
    ("scenario", "said"),
    [
        (("h100x8", "driver = 470.57.02", "1.fail = UNKNOWN"), "Unable to determine the device"),
        (("mismatch",), "Failed to initialize NVML"),
    ],
)
def test_its_failure_is_told_in_its_own_words(remote, nvml, scenario, said):
    nvml.write(*scenario)
    with pytest.raises(SourceError, match=f"ws1: nvidia-smi: {said}"):
        first_report()


def test_procs_lists_each_hosts_processes(remote, nvml, spawn):
    child = spawn("/bin/sh", "-c", 'while :; do /bin/sleep 1; done # {"gpuview_probe": 2}')
    nvml.write("h200", f"0.proc = {child.pid} mem=100")
    listed = by("node", rows("procs", "--ssh", "ws[1-2]", "--filter", "node:ws*"))
    assert [(name, row["pid"], row["gpu_mem_bytes"]) for name, row in listed.items()] == [
        ("ws1", child.pid, 100 * MIB),
        ("ws2", child.pid, 100 * MIB),
    ]
    assert gpuview("procs", "--ssh", "ws1").stdout.split()[:3] == ["Node", "GPU", "PID"]
    assert gpuview("procs").stdout.split()[:2] == ["GPU", "PID"]
    (total,) = rows("procs", "--ssh", "ws[1-2]", "--filter", "node:ws*", "--by", "user")
    assert (total["processes"], total["gpus"]) == (2, 2)


def test_a_reading_that_fails_is_a_warning(remote, nvml):
    nvml.write("h100x8", "count = 2", "util = 0", "1.power = UNKNOWN")
    first, second = (row["alerts"] for row in rows("gpus", "--cluster", "--ssh", "ws1") if row["node"] == "ws1")  # fmt: skip
    assert (first, second) == ([], ["the driver cannot read its power: it may need a reset"])


def one_round(*lines, fields="fields index,uuid,mig.mode.current"):
    rounds = smi.Rounds()
    return [rounds.add(f"{smi.MARK} {line}\n", NOW) for line in (fields, *lines, "end")][-1]


def test_a_process_list_that_failed_or_may_be_hidden_is_not_an_empty_one():
    assert one_round("gpu 0, GPU-a, Disabled", "app ")[0].gpus[0].processes == ()
    assert one_round("gpu 0, GPU-a, Disabled")[0].gpus[0].processes is None
    assert one_round("gpu 0, GPU-a, Enabled", "app ")[0].gpus[0].processes is None


def test_a_process_is_tied_to_its_job_by_its_cgroup():
    _, host = one_round(
        "gpu 0, GPU-a, [N/A]",
        "app 7, [N/A], GPU-a",
        "app 8, 10, GPU-a",
        "ps      7  90 2048 carol    python a, b \x1b[2J",
        "file /proc/7/cgroup:0::/system.slice/slurmstepd.scope/job_4821/step_0/user/task_0",
    )
    seen, hidden = host.processes[7], host.processes[8]
    assert (seen.job.raw_id, seen.started, seen.command) == ("4821", NOW - 90, "python a, b �[2J")
    assert hidden.unseen and hidden.user is None


def test_a_login_in_a_job_knows_its_job_and_the_minors_of_its_gpus():
    node, host = one_round(
        "gpu 0, GPU-a, 00000000:3B:00.0",
        "minor /proc/driver/nvidia/gpus/0000:3b:00.0/information:Device Minor: \t 2",
        "own 9",
        "ps      9  90 2048 alice    sh -c loop",
        "file /proc/9/cgroup:0::/system.slice/slurmstepd.scope/s8FM/step_extern/user/task_0",
        "listed 9        4821     extern 0       0",
        fields="fields index,uuid,pci.bus_id",
    )
    assert (node.gpus[0].minor, host.own_job, host.processes) == (2, ("slurm", "4821"), {})


@pytest.mark.parametrize(("login", "holders"), [("alice", [("2",)] * 2), ("root", [])])
def test_renumbered_gpus_are_never_drawn_as_another_users(login, holders):
    reading = NodeReading((gpu(0, minor=None), gpu(1, minor=None)))
    host = HostReading({}, own_user=login)
    state = state_of(
        Settings(ssh="gpu01"),
        slurm=Queue((job(1, on=[0, 1]), job(2, "alice", on=[2, 3]))),
        slurm_nodes=nodes_of(node(range(4), hostname="gpu01")),
        ssh=Listing((NodeReport("gpu01", "ssh", NOW, reading, host, from_driver=True),)),
    )
    assert [each.job_ids for each in state.nodes.gpus if each.report] == holders
