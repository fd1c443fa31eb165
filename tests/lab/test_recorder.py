"""`gpuview record` in real jobs, with no telemetry."""

import json
import os
import time
from pathlib import Path

import psutil
import pytest

from gpuview.model.units import MIB
from tests.lab.support import GPUVIEW, app, rows, run, sge_job, slurm_job, squeue
from tests.support.commands import eventually, is_gone

pytestmark = pytest.mark.lab

RECORD = "gpuview record"
AS_A_STEP = "srun --overlap --mem=0 -n $SLURM_NNODES --ntasks-per-node=1 gpuview record &"
TWO_NODES = "-w gpu03,gpu04 -N2"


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


def until_stopped(state):
    return f"until [ -e {state}/stop ]; do sleep 0.2; done"


def accounted(job_id, field):
    return run("alice", "sacct", "-nP", "-j", job_id, "-o", field).stdout.split()


def test_two_nodes_while_the_job_runs_and_after_its_time_limit(state):
    options = "-w", "gpu01,gpu03", "-N2", "--gpus=3", "-t1", "-o", state / "log"
    script = f"srun sleep 600 &\nsleep 2\n{RECORD}\nwait"  # the job's own step is first
    with slurm_job("alice", *options, script=script) as job_id:
        held = each_gpu_of(job_id, 3)
        with app("--tab", "jobs", "-j", job_id, size=(100, 60)) as terminal:
            terminal.sees("from recording")
            terminal.send("\r")
            terminal.sees("from recording", "gpu03 memory", "from sstat")
        ended = row_when(
            lambda row: row["state"] == "TIMEOUT", "history", "-j", job_id, timeout=150
        )
    assert (ended["gpu_util_by_gpu"], ended["gpu_util_from"]) == (held, "recording")
    assert ended["gpu_coverage_pct"] > 60 and "gpuview" not in (state / "log").read_text()


ENDINGS = {
    "one node": ("-w gpu03 --gres=gpu:2", f"true && {RECORD} &", 2, 0),
    "an array's task": ("-w gpu03 --gres=gpu:2 -a 5", RECORD, 2, 3),
    "two nodes": (f"{TWO_NODES} --gpus-per-node=2 --ntasks-per-node=2", f"{RECORD} &", 4, 0),
    "GPUs per task": (f"{TWO_NODES} --gpus-per-task=1 --ntasks-per-node=2", RECORD, 4, 3),
    "per task and per node": (f"{TWO_NODES} -n4 --gpus-per-task=1 --gpus-per-node=2", RECORD, 4, 0),
    "uneven": (f"{TWO_NODES} --gpus-per-task=1 -n3", RECORD, 3, 0),
    "in each task": (f"{TWO_NODES} --gpus-per-task=1 -n4 --ntasks-per-node=2", f"srun sh -c '{RECORD} & sleep 3 & wait'", 4, 0),
    "in a task of two types": ("-w gpu06 --gres=gpu:a100:1,gpu:v100:1", f"srun sh -c '{RECORD}; sleep 3'", 2, 0),
    "as a step's own task": (f"{TWO_NODES} --gpus-per-node=2", f"{AS_A_STEP}\ndisown", 4, 0),
}  # fmt: skip


@pytest.mark.parametrize(("options", "line", "count", "status"), ENDINGS.values(), ids=ENDINGS)
def test_all_gpus_are_recorded_and_the_job_ends_as_it_would_have(
    state, options, line, count, status
):
    (script := state / "job.sh").write_text(
        f"{line}\n{until_stopped(state)}\nsrun true &\nwait\nexit {status}"
    )
    options = "-t5", "-o", state / "log", *options.split()
    with slurm_job("alice", *options, script=f"exec bash {script}") as job_id:
        each_gpu_of(job_id, count)
        (state / "stop").touch()
        eventually(lambda: squeue(job_id) == ("FAILED" if status else "COMPLETED"))
    ended = row_when(lambda row: row["state"] != "RUNNING", "history", "-j", job_id)
    outcome = ended["exit_code"], accounted(job_id, "DerivedExitCode"), (state / "log").read_text()
    assert outcome == (status, ["0:0"], "")
    needs_steps = "-N2" in options or "srun" in line
    assert ("gpuview" in accounted(job_id, "JobName")) == needs_steps


def test_the_jobs_own_steps_still_get_all_that_it_holds_at_once(state):
    half = "srun --exact --immediate=3 -N2 -n2 -c1 --mem=500M --gres=gpu:1"
    meet = f"sh -c 'touch {state}/$SLURM_STEP_ID.here; until [ $(ls {state}/*.here | wc -l) = 2 ]; do sleep 0.1; done'"
    script = f"{RECORD}\n{until_stopped(state)}\n{half} {meet} &\n{half} {meet} &\nwait"
    options = f"{TWO_NODES} --gres=gpu:2 -c2 --mem=1000M -t5 -o {state}/log".split()
    with slurm_job("alice", *options, script=script) as job_id:
        each_gpu_of(job_id, 4)
        (state / "stop").touch()
        eventually(lambda: squeue(job_id) == "COMPLETED")
    assert len(list(state.glob("*.here"))) == 2 and (state / "log").read_text() == ""


def test_a_line_that_is_run_again_and_again_starts_one_step(state):
    script = f"for n in 1 2 3; do srun sh -c '{RECORD}; sleep 4'; done"
    with slurm_job("alice", *f"{TWO_NODES} --gres=gpu:1 -t5".split(), script=script) as job_id:
        eventually(lambda: squeue(job_id) == "COMPLETED", timeout=60)
    eventually(lambda: accounted(job_id, "JobName").count("sh") == 3)
    assert accounted(job_id, "JobName").count("gpuview") == 1


def test_each_part_of_a_heterogeneous_job_is_recorded(state):
    options = f"-o {state}/log -p cpu : -w gpu03 --gres=gpu:1".split()
    with slurm_job("alice", *options, script=f"{RECORD}\nsleep 600"):
        eventually(lambda: len(list(state.glob("*/*/*.jsonl"))) == 2)
        assert (state / "log").read_text() == ""
    assert {each.name.split("@")[3] for each in state.glob("*/*/*.jsonl")} == {"cpu01", "gpu03"}


def test_a_recorder_that_fails_on_every_node_says_one_line(state):
    (state / "bad.toml").write_text(f"recordings_dir = '{state}/bad.toml/below'")
    script = f"cd {state}\n{RECORD} --config bad.toml\n{until_stopped(state)}"
    with slurm_job("alice", *f"{TWO_NODES} --gres=gpu:1 -t5 -o {state}/log".split(), script=script):
        eventually(lambda: (state / "log").exists() and (state / "log").read_text())
        time.sleep(2)
        (said,) = (state / "log").read_text().splitlines()
    assert said.endswith("bad.toml/below: Not a directory")


def test_memory_is_the_cgroups_without_the_page_cache_and_its_peak_misses_nothing(state):
    workers = "import os, time; held = b'x' * 200_000_000; os.fork(); os.fork(); time.sleep(12)"
    script = f"""{RECORD}
        head -c 300M /dev/zero > {state}/data
        python3 -c "{workers}"
        cp {state}/gpuview/recordings/*.jsonl {state}/before
        python3 -c "import time; held = b'x' * 1500 * 2**20; time.sleep(0.5)" """
    with slurm_job("alice", "-w", "gpu03", "--gres=gpu:1", "--mem=8G", script=script) as job_id:
        eventually(lambda: squeue(job_id) == "COMPLETED", timeout=60)
    before, (after,) = state / "before", state.glob("*/*/*.jsonl")
    (*_, used_mib, _), (*_, peak_mib) = (
        json.loads(each.read_text().splitlines()[-1])[:5] for each in (before, after)
    )
    assert 200_000_000 / MIB < used_mib < 300 and peak_mib > 1500


@pytest.mark.host
def test_in_a_job_of_grid_engine(state):
    (script := state / "job.sh").write_text(
        f"export CUDA_VISIBLE_DEVICES=2\ntrue && {GPUVIEW} record &\n{until_stopped(state)}\nwait"
    )
    options = "-V", "-l", "gpu=1", "-j", "y", "-o", state / "log"
    with sge_job("gvann", *options, command=f"/bin/sh {script}") as job_id:
        selection = "--sge", "-j", job_id
        job = row_when(lambda row: row["gpu_util_pct"], "jobs", *selection, user="gvann")
        assert (job["gpu_util_pct"], job["gpu_util_from"]) == (77, "recording")
        eventually(lambda: next(state.glob("*/*/*.jsonl")).read_text().count("\n[") >= 2)
        (recorder,) = (
            each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-2:] == [GPUVIEW, "record"]
        )  # fmt: skip
        (state / "stop").touch()
        ended = row_when(bool, "history", *selection, user="gvann")
    assert (ended["gpu_util_pct"], ended["exit_code"], (state / "log").read_text()) == (77, 0, "")
    eventually(lambda: is_gone(recorder.pid))
