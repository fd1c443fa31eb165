"""Endings that Slurm records in a misleading way, on real jobs."""

import subprocess

import pytest

from gpuview.schedulers.slurm.dialect import RESTART_SOON
from tests.lab.site import slurm_version
from tests.lab.support import GPUVIEW, as_user, environment, rows, run, slurm_job, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.lab


@pytest.fixture(autouse=True)
def folder(public, monkeypatch):
    public.chmod(0o777)
    monkeypatch.setenv("XDG_STATE_HOME", str(public / "state"))
    return public


def job(folder, script, *options, state="RUNNING"):
    return slurm_job("alice", "-p", "cpu", "-D", folder, *options, script=script, state=state)


def accounted(job_id, state):
    return eventually(lambda: [r for r in rows("history", "-j", job_id) if r["state"] == state], 30)


@pytest.mark.parametrize(("code", "cause"), [(255, None), (139, "crash"), (128, None), (127, "environment")])  # fmt: skip
def test_an_exit_code_is_the_scripts_own(folder, code, cause):
    with job(folder, f"exit {code}", state="FAILED") as job_id:
        assert accounted(job_id, "FAILED")[0]["exit_code"] == code
        assert rows("why", job_id)[0]["cause"] == cause
        assert f"exit code {code} after" in run("alice", GPUVIEW, "why", job_id).stdout


def test_a_log_that_could_not_be_opened(folder):
    with job(folder, "true", "-o", "/no-such-folder/out", state="FAILED") as job_id:
        (finding,) = rows("why", job_id)[0]["findings"]
    assert finding["message"] == "Slurm could not open its log, so its script never ran."
    assert "--output" in finding["advice"]


def test_wait_says_that_a_failed_job_is_held_and_goes_on_once_it_is_released(folder):
    script = '[ -n "$SLURM_RESTART_COUNT" ] || exit 3'
    with job(folder, script, "--requeue", state="FAILED") as job_id:
        run("alice", "scontrol", "requeuehold", "State=SpecialExit", job_id)
        eventually(lambda: squeue(job_id) == "SPECIAL_EXIT")
        options = {"stderr": subprocess.PIPE, "text": True, "env": environment("alice")}
        with subprocess.Popen([GPUVIEW, "wait", job_id], **options, **as_user("alice")) as waiter:
            said = waiter.stderr.readline()
            run("alice", "scontrol", "update", f"JobId={job_id}", RESTART_SOON)
            run("alice", "scontrol", "release", job_id)
            assert waiter.wait(90) == 0
    assert "It failed with exit code 3, was requeued, and is held." in said


def test_a_job_that_lowers_its_memory_is_one_run_with_its_usage(folder, site):
    if slurm_version() < (26, 5):
        pytest.skip("this Slurm cannot lower a running job's memory")
    site.configure("PrologFlags=Contain")
    script = "sleep 2; scontrol update JobId=$SLURM_JOB_ID MinMemoryNode=500; sleep 2"
    with job(folder, script, "-p", "gpu", "--mem=1G", state="COMPLETED") as job_id:
        accounted(job_id, "COMPLETED")
        assert "RESIZING" in run("alice", "sacct", "-DX", "-j", job_id).stdout
        (whole,) = rows("history", "-j", job_id)
        assert whole["cpu_efficiency_pct"] and whole["elapsed_s"] >= 4
        assert [row["state"] for row in rows("wait", job_id)] == ["COMPLETED"]


def test_a_job_that_gives_back_a_node_is_judged_by_its_end(folder):
    script = "sleep 2; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; sleep 2"
    options = "-p", "gpu", "-N2", "-t5", "-w", "gpu03,gpu04"
    with job(folder, script, *options, state="COMPLETED") as job_id:
        accounted(job_id, "COMPLETED")
        assert "RESIZING" in run("alice", "sacct", "-DX", "-j", job_id).stdout
        assert [row["state"] for row in rows("wait", job_id)] == ["COMPLETED"]


def test_the_log_of_each_restart(folder):
    if slurm_version() < (25, 11):
        pytest.skip("this Slurm has no %r")
    with job(folder, "echo run $SLURM_RESTART_COUNT; sleep 600", "-o", "o-%r-%S") as job_id:
        run("alice", "scontrol", "requeue", job_id)
        eventually(lambda: squeue(job_id) == "PENDING", 30)
        run("alice", "scontrol", "update", f"JobId={job_id}", RESTART_SOON)
        eventually(
            lambda: run("alice", GPUVIEW, "log", job_id, check=False).stdout == "run 1\n", 60
        )


def test_a_job_that_only_writes_files_does_not_look_full(folder):
    if slurm_version() < (24, 11):
        pytest.skip("this Slurm does not count the page cache")
    script = "dd if=/dev/zero of=data bs=1M count=400 oflag=dsync; sleep 1"
    with job(folder, script, "--mem=200M", state="COMPLETED") as job_id:
        (ended,) = accounted(job_id, "COMPLETED")
    assert ended["mem_peak_bytes"] > 180 * 2**20 and ended["peak_has_page_cache"]
    assert ended["mem_efficiency_pct"] is None
