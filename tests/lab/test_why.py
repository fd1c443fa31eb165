"""`gpuview why` and `gpuview log` on real jobs, with no telemetry."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from gpuview.model.history import NodePastQuery
from gpuview.model.recording import RecordingName
from gpuview.sources.recordings import lines
from gpuview.sources.recordings.folder import file_name
from gpuview.sources.recordings.lines import GpuLine, SampleLine
from gpuview.sources.slurm import node_past
from tests.lab.support import GPUVIEW, app, as_user, environment, rows, run, sge_job, slurm_job
from tests.support.commands import by, eventually
from tests.support.logs import steps, traceback
from tests.support.prometheus import Backfill, prometheus
from tests.support.recordings import context
from tests.support.states import gpu

pytestmark = pytest.mark.lab

TORCH_LOG = Path(__file__).parents[1] / "fixtures/logs/real/two-nodes-missing-file.log"
OOM = traceback("torch.OutOfMemoryError: CUDA out of memory.")


@pytest.fixture(autouse=True)
def folder(public, monkeypatch):
    (made := public / "work").mkdir()
    made.chmod(0o777)
    monkeypatch.setenv("XDG_STATE_HOME", str(made / "state"))
    monkeypatch.setenv("COLUMNS", "80")
    return made


def printing(text, redirect=""):
    return f"cat {redirect} <<'END'\n{text}\nEND\n"


def why(job_id, user="alice"):
    (row,) = rows("why", job_id, user=user)
    return row


def kinds(row):
    return [each["kind"] for each in row["findings"]]


@pytest.mark.parametrize("options", [(), ("-o", "slurm-%j.out")], ids=["default", "by raw id"])
def test_the_log_of_an_arrays_task_is_the_file_that_it_wrote(folder, options):
    script = "echo task $SLURM_ARRAY_TASK_ID; exit 1"
    options = "-p", "cpu", "-a", "1-2", "-D", folder, *options
    with slurm_job("alice", *options, script=script, state="FAILED\nFAILED") as job_id:
        for task in "12":
            assert Path(why(f"{job_id}_{task}")["log_path"]).read_text() == f"task {task}\n"


def test_my_failed_job_is_explained_in_five_lines_from_its_stderr(folder):
    options = "-p", "cpu", "-o", folder / "%j.out", "-e", folder / "%j.err"
    script = printing(steps(1, 9)) + printing(TORCH_LOG.read_text(), ">&2") + "exit 1"
    with slurm_job("alice", *options, script=script, state="FAILED") as job_id:
        row = why(job_id)
        assert (row["cause"], row["log_path"]) == ("missing-file", f"{folder}/{job_id}.err")
        listed = run("alice", GPUVIEW, "why").stdout.splitlines()
        at = next(at for at, line in enumerate(listed) if line.startswith(f"Job {job_id} "))
        assert listed[at + 1] == "✖ Rank 3 did not find a file." and any(
            line.startswith("  → ") for line in listed[at : at + 5]
        )
        assert run("alice", GPUVIEW, "log", job_id).stdout.startswith(steps(1, 9))
        assert "000160.jpg" in run("alice", GPUVIEW, "log", job_id, "--err").stdout
        assert (why(job_id, "bob")["cause"], why(job_id, "bob")["log_path"]) == (None, None)
        assert rows("why", job_id, "--read-logs", user="bob")[0]["cause"] == "missing-file"


def test_a_log_outside_its_folder_is_remembered_for_the_history(folder):
    script = f"until [ -e {folder}/go ]; do sleep 0.2; done\n" + printing(OOM)
    with slurm_job("alice", "-p", "cpu", "-o", folder / "train.txt", script=script) as job_id:
        rows("jobs", "--me")
        (folder / "go").touch()
        (done,) = eventually(
            lambda: [r for r in rows("history", "-j", job_id, "--causes") if r["end"]]
        )
        assert (done["state"], done["cause"]) == ("COMPLETED", "gpu-oom")


def test_an_array_by_cause(folder):
    script = f"[ $SLURM_ARRAY_TASK_ID -lt 2 ] && exit 0\n{printing(OOM)}exit 1"
    options = "-p", "cpu", "--array=0-3", "--mem=50M", "-o", folder / "%A_%a.out"
    with slurm_job("alice", *options, script=script, state="FAILED") as job_id:
        eventually(
            lambda: (
                [row["cause"] for row in rows("why", job_id)] == [None, None, "gpu-oom", "gpu-oom"]
            ),
            60,
        )
        with app(job_id) as terminal:
            terminal.sees(f"Array {job_id}", "2 ran out of GPU memory.", "tasks 2-3")


def test_a_running_job_that_will_not_finish_and_the_chain_behind_it(folder):
    script = printing(steps(1, 20) + " 2%| | 20/1000 [01:00<49:00, 3s/it] loss=nan") + "sleep 600"
    with slurm_job("alice", "-p", "cpu", "-t10", "-o", folder / "%j.out", script=script) as first:
        row = eventually(lambda: (row := why(first))["findings"] and row)
        assert kinds(row) == ["nan-loss", "will-time-out"] and row["progress_pct"] == 2
        assert row["eta_s"] == pytest.approx(49 * 60 - row["log_silent_s"])
        with (
            slurm_job("alice", "-p", "cpu", "-d", f"afterok:{first}", state="PENDING") as second,
            slurm_job("alice", "-p", "cpu", "-d", f"afterok:{second}", state="PENDING") as third,
        ):
            eventually(lambda: f"held up by job {first} " in why(third)["findings"][0]["message"])


def test_log_follows_a_job_to_its_end(folder):
    script = f"printf 'a\\n10%%\\r'; until [ -e {folder}/go ]; do sleep 0.2; done; echo 100%"
    with slurm_job("alice", "-p", "cpu", "-o", folder / "%j.out", script=script) as job_id:
        with subprocess.Popen(
            [GPUVIEW, "log", job_id, "-f"], stdout=subprocess.PIPE, text=True,
            env=environment("alice"), **as_user("alice"),
        ) as follower:  # fmt: skip
            assert follower.stdout.readline() == "a\n"
            (folder / "go").touch()
            assert (follower.communicate(timeout=90)[0], follower.returncode) == ("100%\n", 0)


def test_the_node_is_suspected_when_it_is_drained_and_others_fail_there(folder):
    options, script = ("-p", "gpu", "-w", "gpu03", "--mem=50M", "-o", folder / "%j.out"), "exit 3"
    with slurm_job("alice", *options, script=script, state="FAILED") as job_id:
        for user in ("bob", "carol"):
            with slurm_job(user, *options, script=script, state="FAILED"):
                pass
        run("root", "scontrol", "update", "node=gpu03", "state=drain", "reason=Xid 79")
        try:
            eventually(lambda: len(why(job_id)["findings"][-1]["evidence"]) == 2)
            suspect = why(job_id)["findings"][-1]
        finally:
            run("root", "scontrol", "update", "node=gpu03", "state=resume")
        assert suspect["advice"].endswith("--exclude=gpu03") and "drained" in suspect["evidence"][0]
        assert "2 other users failed there" in suspect["evidence"][1]


def test_a_nodes_events_are_read():
    query = NodePastQuery(frozenset(["gpu05", "gpu06"]), time.time() - 60, time.time() + 60)
    (event,) = node_past.open_reader(context())(query).events
    assert (event.node, event.state) == ("gpu05", "drain") and event.reason.endswith(
        "| ticket [4711]"
    )


def _started_long_ago(monkeypatch, folder, job_id, seconds):
    """No test can wait for a hang, so squeue is made to say that the job has run so long."""
    (bin_folder := folder / "bin").mkdir()
    real = run("root", "sh", "-c", "command -v squeue").stdout.strip()
    start = int(run("root", "env", "SLURM_TIME_FORMAT=%s", real, "-hj", job_id, "-o%S").stdout)
    (bin_folder / "squeue").write_text(
        f'#!/bin/sh\n{real} "$@" | sed s/{start}/{start - seconds}/g\n'
    )
    (bin_folder / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bin_folder}:{environment('alice')['PATH']}")
    return start - seconds


def test_a_hang_in_a_recording(folder, monkeypatch):
    with slurm_job("alice", "-p", "gpu", "-w", "gpu01", "--gpus=1", "-o", "/dev/null") as job_id:
        start = _started_long_ago(monkeypatch, folder, job_id, 3600)
        samples = (
            SampleLine(
                at,
                at,
                9,
                9,
                [GpuLine(0, at, 100 * at, util_pct=100, power_w=380 if at < 1800 else 80)],
            )
            for at in range(0, int(time.time() - start), 10)
        )
        path = (
            folder
            / "state/gpuview/recordings"
            / file_name(RecordingName("slurm", "", job_id, "gpu01", start))
        )
        path.parent.mkdir(parents=True)
        path.write_bytes(lines.encode_header([gpu(0)]) + b"".join(map(lines.encode, samples)))
        row = by("id", rows("why"))[job_id]
        assert kinds(row) == ["hung"] and "down from 380 W" in row["findings"][0]["evidence"][0]


@pytest.mark.host
def test_anothers_hang_in_prometheus(folder, monkeypatch, tmp_path):
    with slurm_job("bob", "-p", "gpu", "-w", "gpu01", "--gpus=1", "-o", "/dev/null") as job_id:
        _started_long_ago(monkeypatch, folder, job_id, 3600)
        fill = Backfill(time.time(), minutes=60)
        labels = {
            "Hostname": "gpu01",
            "gpu": 0,
            "hpc_job": job_id,
            "modelName": "NVIDIA A100-SXM4-80GB",
        }
        fill.add("DCGM_FI_DEV_GPU_UTIL", labels, 100)
        fill.add("DCGM_FI_DEV_FB_USED", labels, 20_000)
        fill.add("DCGM_FI_DEV_POWER_USAGE", labels, lambda age: 80 if age < 25 else 380)
        with prometheus(fill, tmp_path) as url:
            (row,) = rows("jobs", "--prometheus", url, "--filter", "finding:hung")
        assert row["id"] == job_id and "down from 380 W, for 2" in row["findings"][0]["evidence"][0]


@pytest.mark.host
def test_a_grid_engine_job(folder):
    waiting = f"until [ -e {folder}/go ]; do sleep 0.2; done\n"
    (script := folder / "job.sh").write_text(
        printing(steps(1, 251)) + waiting + printing(OOM, ">&2") + "exit 1"
    )
    with sge_job("gvann", "-wd", folder, "-N", "train", command=f"sh {script}") as job_id:
        eventually(lambda: why(job_id, "gvann")["progress_pct"] == 25, 90)
        (folder / "go").touch()
        eventually(
            lambda: (
                '"FAILED"' in run("gvann", GPUVIEW, "why", job_id, "--json", check=False).stdout
            ),
            90,
        )
        row = why(job_id, "gvann")
        assert (row["cause"], row["log_path"]) == ("gpu-oom", f"{folder}/train.e{job_id}")


def test_a_file_that_the_script_redirects_to(folder):
    (folder / "fail.sh").write_text(printing(OOM) + "exit 1")
    script = (
        "RUN=runs/$SLURM_JOB_ID\nmkdir -p $RUN\nsh fail.sh > $RUN/train.log 2>&1\necho finished"
    )
    with slurm_job("alice", "-p", "cpu", "-D", folder, script=script, state="COMPLETED") as job_id:
        row = why(job_id)
        assert (row["cause"], row["log_path"]) == ("gpu-oom", f"{folder}/runs/{job_id}/train.log")


def test_the_own_file_of_each_task(folder):
    (folder / "task.sh").write_text(f"[ $SLURM_PROCID = 0 ] && exit\n{printing(OOM)}exit 1")
    options = "-p", "gpu", "-w", "gpu03", "-n2", "--mem=50M", "-D", folder
    script = "srun -o task-%j-%t.txt sh task.sh"
    with slurm_job("alice", *options, script=script, state="FAILED") as job_id:
        row = why(job_id)
        assert (row["cause"], row["log_path"]) == ("gpu-oom", f"{folder}/task-{job_id}-1.txt")
        assert row["place"] == "/w/train.py:41"


def test_the_page_of_an_interactive_job_speaks_of_no_log(folder):
    argv = "srun", "-p", "cpu", "-J", "by-hand", "sleep", "600"
    with subprocess.Popen(argv, env=environment("alice"), **as_user("alice")) as srun:
        try:
            listed = "squeue", "-h", "-t", "R", "-n", "by-hand", "-o", "%i"
            job_id = eventually(lambda: run("alice", *listed).stdout.strip(), 60)
            page = run("alice", GPUVIEW, "why", job_id).stdout
        finally:
            run("alice", "scancel", "-n", "by-hand")
            srun.wait(60)
    assert "It is running" in page and not re.search("(?i)log|script|stdout", page), page
