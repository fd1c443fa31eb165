"""The lines of docs/recording.md in real jobs, with no telemetry."""

import os
import re
import time
from pathlib import Path

import pytest

from tests.lab.support import GPUVIEW, app, rows, run, sge_job, slurm_job, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.lab

MANUAL = (Path(__file__).parents[2] / "docs" / "recording.md").read_text()
ON_EACH_NODE, WITH_GPUS_PER_TASK = re.findall(r"^srun .* &$", MANUAL, re.MULTILINE)


@pytest.fixture(autouse=True)
def state(gpu01, public, monkeypatch):
    gpu01("util = 77", "count = 8")
    (folder := public / "state").mkdir()
    folder.chmod(0o777)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.setenv("PATH", f"{Path(GPUVIEW).parent}:{os.environ['PATH']}")
    return folder


def row_when(condition, *arguments, user="alice", timeout=60):
    def found():
        time.sleep(1)
        return next(filter(condition, rows(*arguments, user=user)), None)

    return eventually(found, timeout)


def each_gpu_of(job_id, count):
    job = row_when(lambda row: row["gpus_measured"] == count, "jobs", "-j", job_id, timeout=30)
    held = {f"{node}:{at}": 77 for node, indices in job["gpu_indices"].items() for at in indices}
    assert (job["gpu_util_by_gpu"], job["gpu_util_from"]) == (held, "recording")
    return held


def test_two_nodes_while_the_job_runs_and_after_its_time_limit(state):
    options = "-w", "gpu01,gpu03", "-N2", "--gpus=3", "-t1", "-o", state / "log"
    script = f"srun sleep 600 &\nsleep 2\n{ON_EACH_NODE}\nwait"  # the job's own step is first
    with slurm_job("alice", *options, script=script) as job_id:
        held = each_gpu_of(job_id, 3)
        with app("--tab", "jobs", "-j", job_id, size=(100, 60)) as terminal:
            terminal.sees("from recording")
            terminal.send("\r")
            terminal.sees("Recording", "gpu03 memory", "from sstat")
        ended = row_when(
            lambda row: row["state"] == "TIMEOUT", "history", "-j", job_id, timeout=150
        )
    assert (ended["gpu_util_by_gpu"], ended["gpu_util_from"]) == (held, "recording")
    assert ended["gpu_coverage_pct"] > 60 and "gpuview" not in (state / "log").read_text()


@pytest.mark.parametrize(
    ("options", "line", "count", "status"),
    [
        ("-w gpu03 --gres=gpu:2", "gpuview record &", 2, 0),
        ("-w gpu03 --gres=gpu:2 -a 5", "gpuview record &", 2, 3),
        ("-w gpu03,gpu04 -N2 --gpus-per-node=2 --ntasks-per-node=2", ON_EACH_NODE, 4, 0),
        ("-w gpu03,gpu04 -N2 --gpus-per-task=1 --ntasks-per-node=2", WITH_GPUS_PER_TASK, 4, 3),
    ],
    ids=["one node", "an array's task", "two nodes", "GPUs per task"],
)
def test_the_job_ends_as_it_would_have(state, options, line, count, status):
    script = f"{line}\nuntil [ -e {state}/stop ]; do sleep 0.2; done\nsrun true\nexit {status}"
    with slurm_job("alice", "-t5", "-o", state / "log", *options.split(), script=script) as job_id:
        each_gpu_of(job_id, count)
        (state / "stop").touch()
        eventually(lambda: squeue(job_id) == ("FAILED" if status else "COMPLETED"))
    ended = row_when(lambda row: row["state"] != "RUNNING", "history", "-j", job_id)
    derived = run("alice", "sacct", "-nPX", "-j", job_id, "-o", "DerivedExitCode").stdout
    assert (ended["exit_code"], derived, (state / "log").read_text()) == (status, "0:0\n", "")


@pytest.mark.host
def test_in_a_job_of_grid_engine(state):
    (script := state / "job.sh").write_text(
        f"export CUDA_VISIBLE_DEVICES=2\n{GPUVIEW} record &\nuntil [ -e {state}/stop ]; do sleep 1; done"
    )
    options = "-V", "-l", "gpu=1", "-j", "y", "-o", state / "log"
    with sge_job("gvann", *options, command=f"/bin/sh {script}") as job_id:
        selection = "--sge", "-j", job_id
        job = row_when(lambda row: row["gpu_util_pct"], "jobs", *selection, user="gvann")
        assert (job["gpu_util_pct"], job["gpu_util_from"]) == (77, "recording")
        eventually(lambda: next(state.glob("*/*/*.jsonl")).read_text().count("\n") > 2)
        (state / "stop").touch()
        ended = row_when(bool, "history", *selection, user="gvann")
    assert (ended["gpu_util_pct"], ended["exit_code"], (state / "log").read_text()) == (77, 0, "")
