"""Probes inside real jobs, and over a real sshd."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from gpuview.sources.telemetry import smi
from tests.lab.support import GPUVIEW, app, pid_in_job, rows, run, slurm_job
from tests.support.commands import by, eventually
from tests.support.nvml import STAND_IN
from tests.support.prometheus import free_port

pytestmark = pytest.mark.lab


def probe_steps(job_id):
    """Once every one has ended: its state, and the GPUs that it was given."""

    def ended():
        text = run("root", "sacct", "-nP", "-j", job_id, "-o", "JobName,State,AllocTRES").stdout
        steps = [line.split("|") for line in text.splitlines() if line.startswith("gpuview|")]
        return all(state != "RUNNING" for _, state, _ in steps) and steps

    return sorted(
        (state, int(tres.partition("gres/gpu=")[2].partition(",")[0]))
        for _, state, tres in eventually(ended)
    )


@pytest.mark.parametrize(
    ("options", "gpus_of_steps"),
    [
        ("-w gpu03 --gres=gpu:2", [2]),
        ("-w gpu03 --gpus=v100:2", [2]),
        ("-w gpu03 -n2 --gpus-per-task=1", [2]),
        ("-w gpu03 --gres=gpu:2 -a 5", [2]),
        ("-w gpu06 --gres=gpu:a100:1,gpu:v100:1", [2]),
        ("-w gpu01,gpu03 -N2 --gpus-per-node=1", [1, 1]),
        ("-w gpu01,gpu03 -N2 --gpus=3", None),
    ],
)
def test_a_probe_gets_all_the_jobs_gpus_and_adds_one_completed_step(
    gpu01, monkeypatch, options, gpus_of_steps
):
    gpu01("util = 77")
    with slurm_job("alice", "-t", "5", *options.split(), script="srun sleep 600") as job_id:
        (job,) = rows("jobs", "-j", job_id)
        monkeypatch.setenv("SLURM_GPUS", "7")  # as if gpuview ran inside another job
        with app("--tab", "jobs", "-j", job_id, size=(100, 40)) as terminal:
            terminal.sees("running")
            terminal.send("w")
            terminal.sees("accounting")
            terminal.send("y")
            held = job["gpu_indices"]
            each_gpu = [f"{node} +{at} .*─ +77%" for node in held for at in held[node]]
            awaited = *each_gpu, "▅╌* 77%"  # and a lane, into which alike GPUs fold
            terminal.until(lambda: all(re.search(each, terminal.text) for each in awaited))
            terminal.send("q")
            assert terminal.wait() == 0
        steps = probe_steps(job_id)
    assert [state for state, _ in steps] == ["COMPLETED"] * len(job["nodes"])
    assert [gpus for _, gpus in steps] == gpus_of_steps or sum(gpus for _, gpus in steps) >= job[
        "gpus"
    ] == 3


@pytest.mark.parametrize("way_out", ["escape", "sigterm", "hang up"])
def test_every_way_out_leaves_a_completed_step(gpu01, way_out):
    with slurm_job("alice", "-t", "5", "-w", "gpu01", "--gres=gpu:1") as job_id:
        gpu01(f"3.proc = {pid_in_job(job_id)} mem=5120")
        with app("--tab", "jobs", "-j", job_id) as terminal:
            terminal.sees("running")
            terminal.send("wy")
            terminal.sees("1 probe", "sleep 600", "5.0G")
            ways = {
                "escape": lambda: terminal.send("\x1b"),
                "sigterm": terminal.process.terminate,
                "hang up": terminal.hang_up,
            }
            ways[way_out]()
            assert probe_steps(job_id) == [("COMPLETED", 1)]


def test_a_het_component_is_watched_and_only_my_own_jobs_can_be(gpu01):
    with app("--tab", "jobs", "--filter", "job:19+1,12", size=(160, 30)) as terminal:
        assert "w watch" not in terminal.sees("het", "q quit")
        terminal.send("j")
        terminal.sees("w watch")
        terminal.send("wy")
        terminal.until(lambda: re.search(r"gpu03 +1 .* 19\+1 ", terminal.text))


def test_a_probe_that_dies_is_reported_and_not_started_again(gpu01):
    with (
        slurm_job("alice", "-t", "5", "-w", "gpu03", "--gres=gpu:1") as job_id,
        app("--tab", "jobs", "-j", job_id) as terminal,
    ):
        terminal.sees("running")
        terminal.send("wy")
        terminal.sees("1 probe")
        marked = (
            p
            for p in psutil.process_iter(["cmdline", "environ"])
            if (p.info["environ"] or {}).get("SLURM_JOB_ID") == job_id
        )
        probe = next(p for p in marked if (p.info["cmdline"] or [])[-1:] == ["probe"])
        probe.send_signal(signal.SIGKILL)
        terminal.sees("! gpu03: ", "stale")
        assert len(probe_steps(job_id)) == 1


@pytest.fixture
def ssh(public, gpu01, monkeypatch):
    """alice's ssh reaches 'lab1' and 'lab2'. 'dead' refuses, and the key of 'stranger' is unknown."""
    alice, port = pwd.getpwnam("alice"), free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", public / name], check=True)
    os.chown(public / "user", alice.pw_uid, alice.pw_gid)
    (public / "banner").write_text("Welcome to the lab {\n")
    (public / "known").write_text(f"lab {(public / 'host.pub').read_text()}")
    stand_in = f"PATH={public}/remote:/usr/bin " + " ".join(
        f"{name}={os.environ[name]}" for name in ("LD_LIBRARY_PATH", "FAKE_NVML_SCENARIO")
    )
    (public / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {public}/host\nAuthorizedKeysFile {public}/user.pub\n"
        f"StrictModes no\nUsePAM yes\nPidFile none\nBanner {public}/banner\nSetEnv {stand_in}\n"
    )
    (public / "ssh.conf").write_text(
        f"Host dead\n Port {free_port()}\nHost lab*\n HostKeyAlias lab\n"
        f"Host *\n HostName 127.0.0.1\n Port {port}\n IdentityFile {public}/user\n UserKnownHostsFile {public}/known\n"
    )
    (public / "bin").mkdir()
    (public / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {public}/ssh.conf "$@"\n'
    )
    (public / "bin/ssh").chmod(0o755)
    (public / "c.toml").write_text(f'remote_path = "{GPUVIEW}"')
    monkeypatch.setenv("PATH", f"{public}/bin:{os.environ['PATH']}")
    os.makedirs("/run/sshd", exist_ok=True)
    with ExitStack() as stack:
        sshd = subprocess.Popen(
            ["/usr/sbin/sshd", "-D", "-E", public / "log", "-f", public / "sshd.conf"]
        )
        stack.callback(sshd.wait)
        stack.callback(sshd.terminate)
        eventually(
            lambda: (public / "log").exists() and "listening" in (public / "log").read_text()
        )
        yield "--config", str(public / "c.toml")


def probes():
    return [
        p
        for p in psutil.process_iter(["cmdline"])
        if (p.info["cmdline"] or [])[-2:] == [GPUVIEW, "probe"]
    ]


@pytest.mark.host
def test_hosts_over_ssh_and_a_bad_one_holds_up_no_other(ssh, gpu01, public):
    gpu01("2.util = 64", f"2.proc = {pid_in_job('12')} mem=100")
    done = run(
        "alice",
        GPUVIEW,
        "gpus",
        "--cluster",
        "--json",
        "--ssh",
        "lab[1-2],dead,stranger",
        *ssh,
        "--filter",
        "node:lab*",
    )
    gpus = json.loads(done.stdout)["rows"]
    assert [(g["node"], g["state"]) for g in gpus if g["state"] != "free"] == [
        ("lab1", "used"),
        ("lab2", "used"),
    ]
    assert (len(gpus), gpus[2]["util_pct"], gpus[2]["users"], gpus[2]["origin"]) == (
        8,
        64,
        ["bob"],
        "ssh",
    )
    assert (
        "dead: ssh: connect to host" in done.stderr
        and "stranger: Host key verification failed" in done.stderr
    )
    assert (public / "known").read_text().count("\n") == 1
    eventually(lambda: not probes())


@pytest.mark.host
def test_where_nothing_is_installed_it_says_so(ssh):
    assert (
        "lab1: neither gpuview nor nvidia-smi"
        in by("source", rows("doctor", "--ssh", "lab1"))["ssh"]["detail"]
    )


@pytest.mark.host
@pytest.mark.parametrize("driver", ["470.256.02", "590.48.01"])
def test_where_only_nvidia_smi_is_installed_one_connection_serves(ssh, gpu01, public, driver):
    (public / "remote").mkdir()
    script = shutil.copy(STAND_IN / "nvidia_smi.py", public)
    python = Path(GPUVIEW).with_name("python")
    (public / "remote/nvidia-smi").write_text(f'#!/bin/sh\nexec {python} {script} "$@"\n')
    (public / "remote/nvidia-smi").chmod(0o755)
    pid = pid_in_job("12")
    gpu01(f"driver = {driver}", "2.util = 64", f"2.proc = {pid} mem=100")
    with app("--ssh", "lab1", "--tab", "procs", "--filter", "node:lab1") as terminal:
        terminal.sees("lab1", str(pid), "bob", "100M", "ssh live")
        gpu01(f"driver = {driver}", f"2.proc = {pid} mem=300")
        terminal.sees("300M")
        terminal.send("x")
        terminal.sees("another host")
        terminal.send("q")
        assert terminal.wait() == 0
    assert (public / "log").read_text().count("Accepted publickey") == 1
    eventually(
        lambda: (
            not any(smi.MARK in str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]))
        )
    )


@pytest.mark.host
def test_a_lost_connection_is_marked_and_comes_back(ssh, gpu01):
    with app("--ssh", "lab1", *ssh, "--filter", "node:lab1", size=(120, 24)) as terminal:
        terminal.send("v")
        terminal.sees("lab1", "ssh live")
        eventually(probes)[0].kill()
        terminal.sees("ssh stale", "lab1: ")
        terminal.sees("ssh live")
