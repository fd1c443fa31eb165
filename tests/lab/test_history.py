import time
from collections import Counter
from datetime import datetime

import pytest

from tests.lab.support import (
    GPUVIEW,
    SLURM_DIR,
    app,
    frozen,
    rows,
    run,
    slurm_daemon,
    slurm_job,
    stopped_slurm_daemon,
)
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab


def stamp(epoch):
    return datetime.fromtimestamp(epoch).strftime("%Y-%m-%dT%H:%M:%S")


def recorded(job_id):
    """Nothing while accounting has only a placeholder for the job, which lacks its folder."""
    return next((each for each in rows("history", "-j", job_id) if each["workdir"]), {})


def test_gpu_hours_agree_with_sacct_in_a_window_that_cuts_through_running_jobs():
    started = datetime.fromisoformat(rows("jobs", "-j", "11")[0]["start"]).timestamp()
    window = "-S", stamp(started + 1), "-E", stamp(time.time() - 5)
    expected = Counter()
    for line in run(
        "alice",
        "sacct",
        "-a",
        "-D",
        "-T",
        "-X",
        "-nP",
        *window,
        "-o",
        "Account,ElapsedRaw,AllocTRES",
    ).stdout.splitlines():
        account, seconds, tres = line.split("|")
        for name, _, count in (entry.partition("=") for entry in tres.split(",")):
            if name.startswith("gres/gpu:"):
                expected[account, name.removeprefix("gres/gpu:")] += (
                    int(count) * int(seconds) / 3600
                )
    groups = rows("history", "-a", *window, "--by", "account")
    found = Counter(
        {
            (g["account"], kind): hours
            for g in groups
            for kind, hours in g["gpu_hours_by_type"].items()
        }
    )
    assert len(+expected) >= 5 and dict(+found) == pytest.approx(dict(+expected))
    assert sum(g["gpu_hours"] for g in groups) == pytest.approx(expected.total())


def test_each_ending_of_the_slurm_lab():
    eventually(lambda: rows("history", "-j", "8")[0]["end"], timeout=120)
    runs = rows("history", "-a")
    endings = {(each["id"], each["state"], each["exit_code"], each["ended_by"]) for each in runs}
    assert endings >= {
        ("1", "COMPLETED", 0, None), ("2", "FAILED", 3, None), ("4_2", "FAILED", 1, None), ("8", "TIMEOUT", 0, None),
        ("10", "REQUEUED", 0, None), ("11", "RUNNING", None, None),
    }  # fmt: skip
    with slurm_job("bob", "-p", "cpu") as job_id:
        # Accounting can lose who cancelled a job that it had not yet recorded.
        eventually(lambda: recorded(job_id).get("elapsed_s", 0) >= 2)
        run("bob", "scancel", job_id)
        eventually(
            lambda: (
                [(r["state"], r["ended_by"]) for r in rows("history", "-j", job_id)]
                == [("CANCELLED", "bob")]
            )
        )
    assert next(each for each in runs if each["id"] == "5")["gpus"] == 3  # not two nodes' worth
    if (SLURM_DIR / "cgroups").read_text():
        assert ("3", "OUT_OF_MEMORY", 0, None) in endings


@pytest.mark.host
def test_each_ending_of_the_grid_engine_lab():
    runs = by("id", rows("history", "--sge", "-a") + rows("history", "--sge", "-j", "7"))
    assert [(runs[key]["state"], runs[key]["exit_code"], runs[key]["signal"]) for key in ("1", "2", "3", "7")] == [
        ("COMPLETED", 0, None), ("FAILED", 3, None), ("TIMEOUT", 0, 9), ("FAILED", None, None),
    ]  # fmt: skip
    assert runs["6"]["gpu_hours"] == pytest.approx(runs["6"]["elapsed_s"] / 3600)
    assert {each["user"] for each in rows("history", "--sge", user="gvcy")} == {"gvcy"}


def test_options_as_sacct_users_expect():
    def ids(*options):
        return run(
            "alice", GPUVIEW, "history", "-nP", "--columns", "id", "--sort", "id", *options
        ).stdout.split()

    assert ids("--name", "finished") == ["1"]
    assert ids("-a", "--state", "F", "--partition", "gpu", "-N", "gpu[03-04]", "-A", "vis*") == [
        "2",
        "4_2",
    ]
    assert ids("-u", "bob", "--qos", "high", "--group", "bob", "-S", "yesterday") == ["12"]
    assert ids("-u", "nobody-at-all") == []


@pytest.mark.parametrize("log", ["slurm-%j.out", "own-name-%j.log"])
def test_the_page_finds_the_cause_in_the_log(log):
    script = "echo 'torch.OutOfMemoryError: CUDA out of memory.'; seq 20; exit 1"
    with slurm_job("alice", "-p", "cpu", "-o", log, script=script, state="FAILED") as job_id:
        eventually(lambda: recorded(job_id).get("end"))
        with app("--tab", "history", "-j", job_id, size=(100, 40)) as terminal:
            terminal.sees("GPU OOM")
            terminal.send("\r")
            terminal.sees("It ran out of GPU memory", log.replace("%j", job_id), f"{job_id}.batch")


@pytest.mark.parametrize("outage", ["frozen", "stopped"])
def test_accounting_that_fails_says_so(outage):
    if outage == "stopped":
        with stopped_slurm_daemon("slurmdbd", MYSQL_UNIX_PORT=str(SLURM_DIR / "db/socket")):
            done = run("alice", GPUVIEW, "history", check=False)
        assert (done.returncode, done.stdout) == (
            1,
            "",
        ) and "Problem talking to the database" in done.stderr
    else:
        with frozen(slurm_daemon("slurmdbd")), app("--tab", "history") as terminal:
            terminal.sees("sacct failed: ", "no answer")
