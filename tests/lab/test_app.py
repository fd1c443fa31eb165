"""The installed app, as alice, on both labs."""

import re
import termios
import time

import psutil
import pytest

from tests.lab.support import (
    GPUVIEW,
    app,
    as_user,
    environment,
    frozen,
    pid_in_job,
    run,
    slurm_daemon,
    slurm_job,
    squeue,
    stopped_slurm_daemon,
)
from tests.support.commands import eventually
from tests.support.terminal import Terminal

pytestmark = pytest.mark.lab


def left_behind(mark):
    return [
        p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("MARK") == mark
    ]


@pytest.mark.host
@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_five_tabs_of_true_data_and_one_filter(gpu01, size, monkeypatch):
    gpu01(f"0.proc = {pid_in_job('11')} mem=30720 sm=80", "0.util = 93", "3.util = 0")
    monkeypatch.setenv("MARK", str(size))
    with app(size=size) as terminal:
        terminal.sees("30.0/80G", "sleep 12h", "free", "no process")
        terminal.until(lambda: re.search(r"93% .* 11 +alice ", terminal.text))
        terminal.send("2")
        terminal.sees("on GPUs", "sleep 12h", "30.0G")
        terminal.send("3")
        terminal.sees("llm|ft, v2 [bold]", "two↵line", "ve 日本語", "2R 18PD")
        terminal.send("4")
        terminal.sees("unreachable", "5/16", "6/8", "5+1/8", "3/4")
        terminal.send("5")
        terminal.sees("alice · ", "GPU-hours", without="bob")
        terminal.send("/user:bob job:2\r")
        terminal.sees("failed|a,b↵[bold]日本語")
        terminal.send("\x1b")
        terminal.sees("alice · ", without="bob")
        terminal.send("/user:carol\r")
        terminal.sees("ddp-2node", "out of memory", without="alice")
        for key, shown in [
            ("4", "0 of 4"),
            ("3", "over-qos"),
            ("2", "0 of 1"),
            ("1", "0 of 4"),
            ("v", "gpu07"),
        ]:
            terminal.send(key)
            assert "train-1gpu" not in terminal.sees(shown, "user:carol")
        assert left_behind(str(size))
        terminal.send("q")
        assert terminal.wait() == 0
    eventually(lambda: not left_behind(str(size)), timeout=1)


@pytest.mark.parametrize(
    ("outage", "cause"),
    [
        (lambda: frozen(slurm_daemon("slurmctld")), "Socket timed out"),
        (lambda: stopped_slurm_daemon("slurmctld"), "Unable to contact"),
    ],
    ids=["frozen", "stopped"],
)
def test_rows_stay_through_an_outage_of_the_controller(outage, cause):
    with app("--tab", "jobs", size=(120, 30)) as terminal:
        terminal.sees("train-1gpu")
        with outage():
            terminal.send("r")
            screen = terminal.sees("stale", cause, "train-1gpu")
            assert "Your job" not in screen
        terminal.send("r")
        terminal.sees("train-1gpu", without="stale", timeout=120)


@pytest.mark.host
def test_at_rest_each_scheduler_gets_six_commands_a_minute_at_most_and_none_for_keys(calls):
    with app("--tab", "gpus") as terminal:
        terminal.sees("gpu07", "sge-dead")
        end, at_start = time.monotonic() + 62, None
        while time.monotonic() < end:
            terminal.send("jjk/gpu0\x7f\r/\x15\r")
            time.sleep(2)
            terminal.read()
            at_start = at_start or len(calls())
        made = calls()[at_start:]
    assert 2 <= sum(name.startswith("s") for name in made) <= 6
    assert 3 <= sum(name.startswith("q") for name in made) <= 6


def test_hold_release_and_cancel_with_news_of_the_end():
    with (
        slurm_job("alice", "-b", "now+1day", state="PENDING") as job_id,
        app("--tab", "jobs", "-j", job_id) as terminal,
    ):
        terminal.sees("pending")
        for shown, keys, said, check in [
            ("pending", "xh\ry", "held", lambda: squeue(job_id, "%r") == "JobHeldUser"),
            ("held by owner", "xr\ry", "released", lambda: squeue(job_id, "%Q") != "0"),
            ("pending", "xc\ry", "cancelled", lambda: squeue(job_id) == "CANCELLED"),
        ]:
            terminal.sees(shown)
            terminal.send(keys)
            terminal.sees(f"{job_id} {said}")
            assert check()
        terminal.sees("Your job")


def test_a_range_of_array_tasks_is_cancelled():
    with (
        slurm_job("alice", "-H", "-a", "0-9%2", state="PENDING") as job_id,
        app("--tab", "jobs", "-j", job_id) as terminal,
    ):
        terminal.sees("held by owner")
        terminal.send("xc\r3-7\ry")
        terminal.sees(f"{job_id}_[3-7] cancelled")
        left = run("alice", "squeue", "-h", "-r", "-j", job_id, "-o", "%K").stdout.split()
        assert sorted(left) == ["0", "1", "2", "8", "9"]


def test_what_was_not_done_is_not_claimed():
    with app("--tab", "jobs", "-j", "21") as terminal:
        terminal.sees("preprocess")
        terminal.send("xc\ry")
        terminal.sees("21 was not cancelled", "denied")
    with slurm_job("alice", "-p", "cpu") as job_id, app("--tab", "jobs", "-j", job_id) as terminal:
        terminal.sees("running")
        terminal.send("pxc\r")
        terminal.sees("Cancel 1 job?")
        run("alice", "scancel", job_id)
        eventually(lambda: squeue(job_id) == "CANCELLED")
        terminal.send("y")
        terminal.sees("has ended meanwhile, and was not cancelled")


def test_the_log_of_an_array_task_and_of_a_file_that_is_closed_to_me():
    options = "-p", "cpu", "-a", "7", "-o", "%x-%N-%A_%3a.out", "-J", "a b"
    script = r"printf 'one\r\033[32mdone\033[0m\n'; sleep 600"
    with slurm_job("bob", *options, script=script) as job_id:
        with app("--tab", "jobs", "-j", job_id) as terminal:
            terminal.sees("running")
            terminal.send("l")
            terminal.sees(f"{job_id}_007.out", " done")
            run("bob", "chmod", "600", f"a b-cpu01-{job_id}_007.out")
            terminal.sees("you may not read this file")


def test_why_a_job_waits_names_the_limit():
    with app("--tab", "jobs", "-j", "25") as terminal:
        terminal.sees("at GPU limit", "QOSMaxGRESPerUser")
        terminal.send("\r")
        terminal.sees("QoS small: MaxTRESPU gres/gpu=1", "fair share")


@pytest.mark.parametrize("spare", [1, 2, 4, 7])
def test_a_low_limit_on_processes_is_named_and_the_terminal_restored(spare):
    in_use = sum(p.info["num_threads"] for p in psutil.process_iter(["username", "num_threads"]) if p.info["username"] == "carol")  # fmt: skip
    script = f"ulimit -u {in_use + spare}; exec {GPUVIEW} --tab jobs"
    with Terminal(["/bin/bash", "-c", script], (150, 40), env=environment("carol"), **as_user("carol")) as terminal:  # fmt: skip
        said = "the limit on processes is too low (ulimit -u"

        def is_named_or_was_enough():
            """Her jobs' threads come and go, and so do those of the commands."""
            text = " ".join(terminal.text.split())
            return said in text or (spare > 2 and "train-1gpu" in text and "failed" not in text)

        terminal.until(is_named_or_was_enough)
        terminal.send("q")
        terminal.wait()
        assert b"a bug in" not in terminal.output and b"Traceback" not in terminal.output
        assert termios.tcgetattr(terminal.slave) == terminal.settings_before
