"""Runs things as the labs' ordinary users."""

import json
import os
import pwd
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.commands import eventually, is_gone
from tests.support.terminal import Terminal

GPUVIEW = os.environ.get("GPUVIEW_LAB", "")
SLURM_DIR = Path(os.environ.get("SLURM_LAB_DIR", "/nowhere"))
SGE_DIR = Path(os.environ.get("SGE_ROOT", "/nowhere"))
SGE_GPU_HOST = "sge-gpu-a100-rack12-unit01"


def as_user(user):
    entry = pwd.getpwnam(user)
    home = SLURM_DIR / "home" / user
    return {
        "user": entry.pw_uid,
        "group": entry.pw_gid,
        "extra_groups": [],
        "cwd": home if home.exists() else "/",
    }


def environment(user):
    return os.environ | {"HOME": pwd.getpwnam(user).pw_dir, "USER": user, "LOGNAME": user}


def run(user, *argv, check=True, **options):
    done = subprocess.run(
        argv, capture_output=True, text=True, errors="replace", timeout=120,
        env=environment(user), **as_user(user), **options,
    )  # fmt: skip
    assert not check or done.returncode == 0, done.stderr
    return done


def rows(*arguments, user="alice", inside=()):
    """`inside` is a command that gpuview is run under, as root, before it becomes the user."""
    if inside:
        done = run("root", *inside, "runuser", "-u", user, "--", GPUVIEW, *arguments, "--json")
    else:
        done = run(user, GPUVIEW, *arguments, "--json")
    return json.loads(done.stdout)["rows"]


def app(*arguments, user="alice", size=(80, 24)):
    return Terminal([GPUVIEW, *arguments], size, env=environment(user), **as_user(user))


def squeue(job_id, field="%T"):
    return run("root", "squeue", "-h", "-t", "all", "-j", job_id, "-o", field).stdout.strip()


@contextmanager
def slurm_job(user, *options, script="sleep 600", state="RUNNING"):
    job_id = run(
        user, "sbatch", "--parsable", *options, input=f"#!/bin/sh\n{script}\n"
    ).stdout.strip()
    try:
        eventually(lambda: state in squeue(job_id), timeout=60)
        yield job_id
    finally:
        run("root", "scancel", job_id)
        eventually(
            lambda: not run("root", "squeue", "-h", "-j", job_id, check=False).stdout, timeout=60
        )


@contextmanager
def sge_job(user, *options, command="sleep 600"):
    job_id = (
        run(user, "qsub", "-terse", "-b", "y", *options, command).stdout.strip().partition(".")[0]
    )
    try:
        yield job_id
    finally:
        run(user, "qdel", job_id, check=False)
        eventually(lambda: run(user, "qstat", "-j", job_id, check=False).returncode, timeout=60)


def processes_named(name):
    """process_iter passes over those that end meanwhile."""
    return [p for p in psutil.process_iter(["name"]) if p.info["name"] == name]


def pid_in_job(job_id):
    def sleeper():
        lines = run("root", "scontrol", "listpids", job_id, check=False).stdout.splitlines()[1:]
        pids = {int(line.split()[0]) for line in lines}
        return next((p.pid for p in processes_named("sleep") if p.pid in pids), None)

    return eventually(sleeper)


def slurm_daemon(name):
    listed = (line.split() for line in (SLURM_DIR / "pids").read_text().splitlines())
    return next(int(pid) for pid, _, daemon in listed if daemon == name)


def sge_host_pid(host):
    return int((SGE_DIR / "pids" / host).read_text().split()[0])


def on_sge_host(host):
    pid = sge_host_pid(host)
    return [
        "nsenter",
        "-t",
        str(pid),
        "--net",
        "--uts",
        "--mount",
        f"--pid=/proc/{pid}/ns/pid_for_children",
    ]


def sge_processes(host, name):
    on_host = psutil.Process(sge_host_pid(host)).children(recursive=True)
    return [p for p in processes_named(name) if p in on_host]


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def stopped_slurm_daemon(name, **env):
    """Starts it again afterwards, and notes its new pid for the lab's `down`."""
    daemon = psutil.Process(slurm_daemon(name))
    daemon.terminate()
    eventually(lambda: is_gone(daemon.pid), timeout=60)
    try:
        yield
    finally:
        again = subprocess.Popen(
            [f"/usr/sbin/{name}", "-D"], env=os.environ | env, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        )  # fmt: skip
        started = Path(f"/proc/{again.pid}/stat").read_text().rpartition(")")[2].split()[19]
        lines = (SLURM_DIR / "pids").read_text().splitlines()
        renewed = (
            f"{again.pid} {started} {name}" if line.endswith(f" {name}") else line for line in lines
        )
        (SLURM_DIR / "pids").write_text("\n".join(renewed) + "\n")
        probe = ["sinfo"] if name == "slurmctld" else ["sacct"]
        eventually(lambda: run("root", *probe, check=False).returncode == 0, timeout=60)
