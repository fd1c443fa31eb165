"""One node on cgroup v2, in a virtual machine: make test-vm."""

import json
from pathlib import Path

import pytest

from gpuview.model.units import MIB
from tests.lab.support import GPUVIEW, pid_in_job, rows, run, slurm_job, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.vm

SLOW_S = 240  # the machine is emulated


@pytest.fixture(autouse=True)
def state(gpu01, public, monkeypatch):
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists()
    gpu01("util = 77")
    (folder := public / "state").mkdir()
    folder.chmod(0o777)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.chdir(folder)
    return folder


def job(state, options, script, user="alice"):
    return slurm_job(user, "-w", "gpu01", "-D", state, *options.split(), script=script)


def accounted(job_id, how):
    eventually(lambda: squeue(job_id) == how, timeout=SLOW_S)
    eventually(lambda: rows("history", "-j", job_id)[0]["state"] == how, timeout=SLOW_S)
    return rows("history", "-j", job_id)[0]


def test_a_gpus_process_is_tied_to_its_job_also_for_another_user(state, gpu01):
    with (
        job(state, "--gres=gpu:1", "sleep 600") as first,
        job(state, "--gres=gpu:2", "sleep 600", user="bob") as second,
    ):
        pids = pid_in_job(first), pid_in_job(second)
        assert "slurmstepd.scope" in Path(f"/proc/{pids[0]}/cgroup").read_text()
        gpu01(f"0.proc = {pids[0]} mem=100", f"2.proc = {pids[1]} mem=100")
        seen = [(row["job"], row["user"]) for row in rows("procs", user="carol")]
        assert seen == [(first, "alice"), (second, "bob")]
        assert [row["jobs"] for row in rows("gpus", user="carol")] == [[first], [second], [second], []]  # fmt: skip


def test_a_job_that_only_writes_files_is_not_told_to_ask_for_more_memory(state):
    script = "head -c 600M /dev/zero > data; touch written; until [ -e stop ]; do sleep 1; done"
    with job(state, "--mem=200M", script) as job_id:
        eventually((state / "written").exists, timeout=SLOW_S)
        eventually(lambda: "page cache" in run("alice", GPUVIEW, "why", job_id).stdout, SLOW_S)
        assert rows("why", job_id)[0]["findings"] == []
        (state / "stop").touch()
        ended = accounted(job_id, "COMPLETED")
    assert ended["mem_peak_bytes"] > 180 * MIB and ended["peak_has_page_cache"]
    assert ended["mem_efficiency_pct"] is None


def test_the_recorder_counts_shared_pages_once_and_keeps_the_cgroups_peak(state):
    workers = "import os, time; held = b'x' * 200_000_000; os.fork(); os.fork(); time.sleep(25)"
    script = f"""gpuview record
        head -c 300M /dev/zero > data
        python3 -c "{workers}"
        cp gpuview/recordings/*.jsonl before
        python3 -c "import time; held = b'x' * 900 * 2**20; time.sleep(1)"
        sleep 5 &
        wait"""
    with job(state, "--gres=gpu:1 --mem=2G", script) as job_id:
        ended = accounted(job_id, "COMPLETED")
    samples = [json.loads(line) for line in (state / "before").read_text().splitlines()[1:]]
    assert 200_000_000 / MIB < max(sample[3] for sample in samples) < 320
    (after,) = state.glob("*/*/*.jsonl")
    assert json.loads(after.read_text().splitlines()[-1])[4] > 900
    assert (ended["gpu_util_pct"], ended["gpu_util_from"]) == (77, "recording")
    assert not ended["peak_has_page_cache"]


def test_a_kill_for_memory_is_named_and_the_advice_is_enough(state):
    script = "gpuview record; python3 -c \"held = b'x' * 300 * 2**20\""
    with job(state, "--gres=gpu:1 --mem=200M", script) as job_id:
        accounted(job_id, "OUT_OF_MEMORY")
        assert rows("why", job_id)[0]["cause"] == "host-oom"
        (option,) = {word for word in run("alice", GPUVIEW, "plan", job_id).stdout.split() if word.startswith("--mem")}  # fmt: skip
    with job(state, f"--gres=gpu:1 {option}", script) as job_id:
        accounted(job_id, "COMPLETED")


@pytest.mark.parametrize("scope", [1, 2])
def test_where_ptrace_is_restricted_only_a_wrapped_program_has_stacks(state, scope):
    program = state / "plain_ranks.py"
    program.write_text((Path(__file__).parent.parent / "support" / program.name).read_text())
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text(str(scope))
    try:
        for wrapper, place in ("", None), (f"{GPUVIEW} record --", "plain_ranks.py:25"):
            (folder := state / str(place)).mkdir()
            folder.chmod(0o777)
            (folder / "trouble").touch()
            with job(state, "-n2", f"srun {wrapper} python3 {program} {folder}") as job_id:
                eventually((folder / "shard-0").exists, timeout=SLOW_S)
                (stuck,) = (row for row in rows("where", job_id) if row["rank"] == 1)
                assert (stuck["place"], stuck["waiting_on"]) == (place, "a pipe")
                assert place or f"ptrace_scope is {scope}" in stuck["stack_error"]
                assert squeue(job_id) == "RUNNING"
    finally:
        Path("/proc/sys/kernel/yama/ptrace_scope").write_text("0")
