"""`gpuview why`, `gpuview log` and `history --causes`, from outside."""

import getpass
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.cases import Case
from tests.support.commands import by, gpuview, rows
from tests.support.logs import steps, traceback

LOGS = Path(__file__).parent / "fixtures/logs"
KEYS = {"id", "name", "user", "state", "nodes", "findings", "cause", "cause_line", "log_path", "log_silent_s", "progress_pct", "eta_s"}  # fmt: skip
FINDING_KEYS = {"kind", "severity", "message", "advice", "node", "gpu", "evidence", "place", "rank"}


def at_80(*arguments):
    return gpuview(*arguments, env=os.environ | {"COLUMNS": "80"}).stdout.splitlines()


def kinds(row):
    return [each["kind"] for each in row["findings"]]


def test_a_file_needs_no_scheduler(commands):
    commands.replay_slurm()
    path = LOGS / "real/two-nodes-missing-file.log"
    (row,) = rows("why", str(path))
    assert row.keys() >= KEYS and row["findings"][0].keys() == FINDING_KEYS
    assert (row["id"], row["cause"], row["log_path"]) == (None, "missing-file", str(path))
    assert not commands.calls()


@pytest.mark.parametrize(
    "name", ["written/torchrun-cuda-oom.log", "real/port.log", "real/hang.log"]
)
def test_verdict_evidence_and_advice_are_in_the_first_five_lines_and_the_line_is_whole(name):
    lines, (row,) = at_80("why", str(LOGS / name)), rows("why", str(LOGS / name))
    assert lines[1].startswith("✖ ") and any(line.startswith("  → ") for line in lines[3:5])
    assert max(map(len, lines)) <= 80
    assert "".join(row["cause_line"].split()) in "".join("".join(lines).split())


def test_what_cannot_be_read_is_named_and_the_rest_is_printed(commands, tmp_path):
    (tmp_path / "a.log.gz").write_bytes(b"\x1f\x8b\x08")
    (tmp_path / "ok.log").write_text(steps(1, 251))
    os.mkfifo(tmp_path / "pipe")
    done = gpuview("why", "a.log.gz", "gone.log", "pipe", ".", "ok.log", "--json", cwd=tmp_path)
    (row,) = json.loads(done.stdout)["rows"]
    assert (done.returncode, row["progress_pct"], row["cause"]) == (1, 25, None)
    for told in (
        "a.log.gz: it is compressed",
        "gone.log: no such file",
        "pipe: not a regular file",
    ):
        assert told in done.stderr


def test_a_log_stays_text(commands, tmp_path):
    (path := tmp_path / "a.log").write_text(
        traceback("KeyError: \x1b]0;title\x07\x1b[2J[bold]x\u202e")
    )
    printed = gpuview("why", str(path)).stdout
    assert "KeyError: [bold]x" in printed and all(
        line.isprintable() for line in printed.splitlines()
    )


def test_without_an_id_it_has_only_my_jobs_that_need_a_look():
    found = rows("why", "--demo")
    assert {row["user"] for row in found} == {"alice"} and all(row["findings"] for row in found)
    assert [kinds(row) for row in found[:3]] == [["hung"], ["diverged"], ["starved"]]
    assert found[0]["eta_s"] is None and found[0]["log_silent_s"] > 2400 and found[1]["eta_s"] > 0
    lines = at_80("why", "--demo")
    assert lines[2].startswith("✖ Rank 5 on gpu03 has been stuck") and lines[5].startswith("  → ")
    assert (
        "  tasks 12-17, all on v100, at train.py:212" in lines
        and "  tasks 19,22, all on gpu17" in lines
    )


def test_an_array_has_a_row_for_each_task_and_a_bare_id_is_why_in_a_pipe():
    tasks = by("id", rows("why", "39900", "--demo"))
    assert len(tasks) == 24
    assert [tasks[f"39900_{n}"]["cause"] for n in (0, 12, 19)] == [None, "gpu-oom", "hardware"]
    assert "--exclude=gpu17" in gpuview("--demo", "39900_19").stdout


def test_a_job_that_does_not_exist_is_an_error():
    for command in ("why", "log"):
        done = gpuview(command, "7", "--demo")
        assert (done.returncode, done.stderr) == (1, "gpuview: there is no job 7\n")


def test_findings_filter_jobs_gpus_and_runs():
    (hung,) = rows("jobs", "--demo", "--filter", "finding:hung")
    gpus = rows("gpus", "--cluster", "--demo", "--filter", "finding:hung")
    assert [row["jobs"] for row in gpus] == [[hung["id"]]] * 8
    assert len(rows("history", "--demo", "--filter", "finding:hardware")) == 2
    printed = gpuview("jobs", "--demo", "-j", hung["id"], "--csv", "-n", "--columns", "findings")
    assert printed.stdout == "hung,DEMO\n"


def test_causes_of_others_runs_are_read_only_on_request():
    def causes(*more):
        found = rows("history", "--demo", "-u", "carol", "--state", "F", "--causes", *more)
        return {(row["cause"], bool(row["cause_line"])) for row in found}

    assert causes() == {(None, False)} and causes("--read-logs") == {("gpu-oom", True)}


def test_log_prints_one_jobs_log():
    printed = gpuview("log", "39900_12", "--demo").stdout
    assert "\x1b" not in printed and printed.endswith("Tried to allocate 2.50 GiB.\n")
    tails = gpuview("log", "39900", "--demo").stdout
    assert tails.count("==> 39900_") == 24 and "2.50 GiB.\n==> 39900_13 failed <==\n" in tails
    several = gpuview("log", "39900", "--demo", "-f")
    assert several.returncode == 2 and "such as 39900_0" in several.stderr


@pytest.mark.parametrize(
    ("accounted", "verdict"),
    [
        ({"State": "FAILED", "ExitCode": "1:0"}, "ran out of GPU memory."),
        ({"State": "RUNNING", "End": "Unknown"}, "Accounting does not say yet how."),
        ({"State": "NODE_FAIL", "Start": "@-7200", "End": "@-3600"}, "does not say yet how."),
    ],
    ids=["failed", "accounting lags", "only an earlier run"],
)
def test_a_completing_job_is_judged_by_how_it_ended(commands, tmp_path, accounted, verdict):
    times = {"StartTime": "@-600", "EndTime": "@-1", "NodeList": "n1"}
    log = shutil.copyfile(LOGS / "written/torchrun-cuda-oom.log", tmp_path / "job.out")
    job = {"UserName": getpass.getuser(), "State": "COMPLETING", "StdOut": str(log), **times}
    run = {"User": getpass.getuser(), "Start": "@-600", "End": "@-1", **accounted}
    assert verdict in Case(commands, nodes=[{}], jobs=[job], runs=[run]).text("why 1").stdout


@pytest.mark.parametrize("command", ["why 1", "history"])
@pytest.mark.parametrize("queued", ["COMPLETING", "FAILED"])
def test_a_task_of_which_accounting_has_only_a_placeholder_is_told_once_and_as_a_task(
    commands, tmp_path, command, queued
):
    log = shutil.copyfile(LOGS / "written/torchrun-cuda-oom.log", tmp_path / "job.out")
    task = {"JobArrayID": "1_2", "UserName": getpass.getuser(), "Name": "sweep", "State": queued}
    task |= {"SubmitTime": "@-5", "StartTime": "@-4", "EndTime": "@-1", "NodeList": "n1"}
    placeholder = {"User": getpass.getuser(), "JobName": "allocation", "Partition": "", "WorkDir": ""}  # fmt: skip
    placeholder |= {"State": "FAILED", "ExitCode": "1:0", "Submit": "@-5", "Start": "@-3", "End": "@-1"}  # fmt: skip
    case = Case(commands, nodes=[{}], jobs=[task | {"StdOut": str(log)}], runs=[placeholder])
    assert case.report(command).figures("id", "name", "state") == [("1_2", "sweep", "FAILED")]
    assert "ran out of GPU memory" in case.text("why 1").stdout
