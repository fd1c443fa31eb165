"""Jobs are changed, rerun and waited for, as an ordinary user."""

import json
import re
import signal
import subprocess
import time

import pytest

from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm.queue import has_steps, read_queue
from gpuview.sources.slurm.site import Site as SlurmSite
from tests.lab.site import slurm_version
from tests.lab.support import (
    GPUVIEW,
    app,
    as_user,
    environment,
    run,
    sge_job,
    slurm_job,
    squeue,
    stopped_slurm_daemon,
)
from tests.support.commands import eventually

pytestmark = pytest.mark.lab


def choose(terminal, title, choice):
    terminal.sees(title, "choose")
    terminal.send(f"{choice}\r")


def confirm(terminal, *shown):
    terminal.sees(*shown)
    terminal.send("y")


def waiting_for(*arguments, user="alice"):
    return subprocess.Popen(
        [GPUVIEW, "wait", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
        env=environment(user), **as_user(user),
    )  # fmt: skip


def test_a_job_that_would_wait_is_planned_changed_and_starts(site):
    assert site.reserve("works", "Nodes=gpu04 Users=root Flags=MAINT StartTime=now+30minutes")
    job_id = site.submit("alice", "--gres=gpu:L40S:2 --mem=1G -t 120")
    assert not site.started(job_id)
    with app("--tab", "jobs") as terminal:
        terminal.sees(job_id)
        terminal.send("vc")
        choose(terminal, "pending", job_id)
        terminal.sees("maintenance", "2 × L40S start now for up to 2")
        terminal.send("vv")
        terminal.sees("pending")
        terminal.send("\r")
        terminal.sees("2 × L40S start now for up to 2", "x changes it.", "Priority from")
        terminal.send("x")
        choose(terminal, "start now", "start now")
        confirm(terminal, f"$ scontrol update JobId={job_id} TimeLimit=0:2")
        terminal.sees(f"{job_id} changed")
        eventually(lambda: squeue(job_id) == "RUNNING")
        terminal.send("r")
        terminal.sees("running", "started")


def test_the_failed_tasks_are_requeued_and_a_new_failure_rings(site, public, user_config):
    public.chmod(0o777)
    (hook := public / "hook").write_text(f"#!/bin/sh\ncat >> {public}/events\n")
    hook.chmod(0o755)
    (config := public / "c.toml").write_text(f'notify_command = "{hook}"')
    script = f"""cd {public}; echo run >> runs.$SLURM_ARRAY_TASK_ID
        case $SLURM_ARRAY_TASK_ID.$SLURM_RESTART_COUNT in 1.|3.|4.) exit 1;; 3.1) sleep 3; exit 1;; esac"""
    options = "--array=0-5", "--mem=10M", "-J", "flaky", "-o", f"{public}/%a.out"
    with slurm_job("alice", *options, script=script, state="FAILED") as array:
        eventually(lambda: set(squeue(array).split()) == {"FAILED", "COMPLETED"})
        eventually(lambda: run("alice", "sacct", "-nXj", array).stdout.count("FAILED") == 3)
        mine = "-u", "alice", "-j", array  # Grid Engine may have a job with that id too
        with app("--tab", "history", *mine, "--config", config) as terminal:
            terminal.sees("flaky")
            terminal.send("x")
            choose(terminal, "requeue", "requeue")
            choose(terminal, "3 tasks", "failed")
            confirm(terminal, "Requeue 3 jobs?", "overwrites the log", "$ scontrol requeue")
            terminal.sees("requeued")
            eventually(lambda: (public / "runs.3").read_text().count("run") == 2, timeout=60)
            eventually(lambda: squeue(f"{array}_3") == "FAILED")
            terminal.send("r")
            terminal.until(lambda: re.search(rb"\]2;gpuview: \d+_3 flaky: failed", terminal.output))
            assert b"\x07" in terminal.output
            eventually(lambda: (public / "events").exists() and "FAILED" in (public / "events").read_text())  # fmt: skip
    assert [(public / f"runs.{task}").read_text().count("run") for task in range(6)] == [1, 2, 1, 2, 2, 1]  # fmt: skip
    events = map(json.loads, (public / "events").read_text().splitlines())
    assert [each["id"] for each in events if each["state"] == "FAILED"] == [f"{array}_3"]


def test_each_setting_of_a_waiting_array_is_changed(site):
    other = site.submit("alice", "-H")
    array = site.submit("alice", "--array=0-9 --begin=tomorrow -t 60")
    with app("--tab", "jobs", "-j", array) as terminal:
        for setting, typed, field, wanted in [
            ("time limit", "1:30:00", "%l", "1:30:00"),
            ("throttle", "3", "%K", "0-9%3"),
            ("dependency", f"afterok:{other}", "%E", f"afterok:{other}(unfulfilled)"),
            ("dependency", "none", "%E", "(null)"),
        ]:
            terminal.sees("pending", without="changed")
            terminal.send("x")
            choose(terminal, setting, setting)
            choose(terminal, f"New {setting}", typed)
            confirm(terminal, "$ scontrol update")
            terminal.sees("changed", without="not changed")
            assert squeue(array, field) == wanted


def test_a_signal_a_script_and_a_shell(site, public):
    public.chmod(0o777)
    script = f"trap 'echo saved > {public}/got' USR1\nwhile :; do sleep 0.2; done"
    with slurm_job("alice", "--comment=two words", "-o", "/dev/null", script=script) as job_id:
        with app(job_id) as terminal:
            for receiver, outcome in [("steps", "has no step"), ("script", "it still runs")]:
                terminal.sees("running")
                terminal.send("x")
                choose(terminal, "signal", "signal")
                choose(terminal, "USR1", "USR1")
                choose(terminal, "Send USR1 to", receiver)
                confirm(terminal, "dies of USR1", "$ scancel --signal=USR1")
                terminal.sees(outcome)
            assert (public / "got").read_text() == "saved\n"
            terminal.send("b")
            terminal.sees("trap 'echo saved", "Comment      two words")
            terminal.send("\x1b")
            terminal.sees("running", without="trap")
            terminal.send("!")
            confirm(terminal, "$ srun --overlap")
            terminal.sees("exit comes back")
            terminal.send("echo in-$SLURM_JOB_ID; exit 7\r")
            terminal.sees(f"left job {job_id}", "running")
            assert f"in-{job_id}".encode() in terminal.output
            terminal.send("?")
            terminal.sees("Get around")
        assert "FAILED" not in run("alice", "sacct", "-j", job_id).stdout


def test_wait_rides_out_an_outage_and_tells_how_each_job_ended(public, calls):
    options = "-p", "cpu", "--mem=10M", "-o", "/dev/null"
    until_told = f"until [ -e {public}/go ]; do sleep 0.2; done"
    with (
        slurm_job("alice", *options, script=until_told) as good,
        slurm_job("alice", *options, script=f"{until_told}; exit 5") as bad,
    ):
        assert run("alice", GPUVIEW, "wait", good, "--until", "start").returncode == 0
        waiters = waiting_for(good), waiting_for(good, bad, "--json"), waiting_for(good)
        time.sleep(5)
        waiters[2].send_signal(signal.SIGINT)
        assert waiters[2].wait(30) == 130 and squeue(good) == "RUNNING"
        before = len(calls())
        with stopped_slurm_daemon("slurmctld"):
            assert all("still waiting" in each.stderr.readline() for each in waiters[:2])
            assert len(calls()) - before <= 3  # one for each job of each
        (public / "go").touch()
        (said, _), (document, _) = (each.communicate(timeout=120) for each in waiters[:2])
    assert [each.returncode for each in waiters[:2]] == [0, 3] and "completed" in said
    assert {row["id"]: row["exit_code"] for row in json.loads(document)["rows"]} == {good: 0, bad: 5}  # fmt: skip


@pytest.mark.host
def test_wait_in_grid_engine():
    with sge_job(
        "gvann", "-N", "short", "-o", "/dev/null", "-j", "y", command="sleep 8; exit 4"
    ) as job_id:
        waiter = waiting_for(f"{job_id}", "--filter", "scheduler:sge", user="gvann")
        said, remarks = waiter.communicate(timeout=200)
    assert waiter.returncode == 3 and "exit code 4" in said, remarks


def test_wait_fails_for_an_array_whose_waiting_tasks_are_cancelled(site):
    array = run("alice", "sbatch", "--parsable", "-a1-6%1", "-o/dev/null", "--wrap=sleep 4").stdout.strip()  # fmt: skip
    waiter = waiting_for(array)
    time.sleep(3)
    run("alice", "scancel", f"{array}_[4-6]")
    said, remarks = waiter.communicate(timeout=100)
    assert waiter.returncode == 3 and "3 completed" in said and f"{array}_[4-6] left" in remarks


def test_a_job_that_completes_while_the_dialog_is_open_is_not_run_again(site, public):
    public.chmod(0o777)
    script = f"until [ -e {public}/go ]; do sleep 0.2; done; echo result"
    with slurm_job("alice", "-o", public / "log", script=script) as job_id:
        with app(job_id) as terminal:
            terminal.sees("running")
            terminal.send("x")
            terminal.sees("requeue", without="hold")
            choose(terminal, "requeue", "requeue")
            terminal.sees(f"$ scontrol requeue Incomplete {job_id}")
            (public / "go").touch()
            eventually(lambda: squeue(job_id) == "COMPLETED")
            terminal.send("y")
            terminal.sees("has ended meanwhile")
        assert (squeue(job_id), (public / "log").read_text()) == ("COMPLETED", "result\n")


def test_a_running_job_is_requeued_and_its_log_is_followed_into_the_rerun(site, public):
    public.chmod(0o777)
    script = 'if [ -z "$SLURM_RESTART_COUNT" ]; then seq 200; sleep 600; else echo SECOND RUN; fi'
    with slurm_job("alice", "-o", public / "log", script=script) as job_id:
        argv = GPUVIEW, "log", "-f", job_id
        options = {"stdout": subprocess.PIPE, "text": True, "env": environment("alice")}
        with subprocess.Popen(argv, **options, **as_user("alice")) as follower:
            assert follower.stdout.readline() == "1\n"
            with app(job_id) as terminal:
                terminal.sees("running")
                terminal.send("x")
                choose(terminal, "requeue", "requeue")
                confirm(terminal, "What runs now is killed first")
                terminal.sees(f"{job_id} requeued")
            followed = follower.stdout.read()
            assert "\n200\n" in followed and followed.endswith("SECOND RUN\n")


def test_steps_are_found_where_the_controller_does_not_manage_them(site):
    if slurm_version() < (24, 5):
        pytest.skip("this Slurm has no step manager")
    site.configure("SlurmctldParameters=enable_stepmgr", "PrologFlags=Contain")
    with slurm_job("alice", script="sleep 3; srun sleep 600") as job_id:
        job = read_queue(SlurmSite(), f"--jobs={job_id}").rows[0]
        assert not has_steps(SLURM_COMMANDS, job)
        eventually(lambda: has_steps(SLURM_COMMANDS, job))
