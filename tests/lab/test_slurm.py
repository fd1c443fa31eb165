"""Reports against figures that are worked out apart from gpuview."""

import json
import os
import random
import re

import pytest

from gpuview.model import hostlist
from tests.lab.support import GPUVIEW, pid_in_job, rows, run, slurm_job
from tests.support.commands import by

pytestmark = pytest.mark.lab


def test_free_gpus_by_the_labs_layout():
    found = by("type", rows("free"))
    counts = {
        kind: [row[key] for key in ("total", "used", "free", "reserved", "down")]
        for kind, row in found.items()
    }
    assert counts["a100"] == [10, 8, 2, 0, 0] and found["a100"]["free_on"] == {
        "gpu01": 1,
        "gpu06": 1,
    }
    assert counts["v100"] == [14, 4, 3, 3, 4]
    assert counts["h100"][0] == sum(counts["h100"][1:]) == 8


def test_each_gpu_of_the_cluster_and_its_holder():
    gpus = {
        (row["node"], row["index"]): row
        for row in rows("gpus", "--cluster", "--filter", "cluster:lab")
    }
    assert len(gpus) == 32
    assert [gpus["gpu06", n]["jobs"] for n in range(4)] == [["15"], [], ["15"], []]
    assert [gpus["gpu02", n]["users"] for n in range(4)] == [
        ["carol"],
        ["carol"],
        ["alice"],
        ["alice"],
    ]
    assert {gpus["gpu05", n]["state"] for n in range(4)} == {"down"}


def test_a_node_with_no_cpu_left_and_a_closed_partition_are_marked():
    with slurm_job("bob", "-w", "gpu06", "-c", "31", "--mem=1G"):
        assert by("type", rows("free"))["a100"]["blocked"] == 1
    run("root", "scontrol", "update", "PartitionName=gpu", "AllowAccounts=nlp")
    try:
        assert [
            by("type", rows("free", user=user))["a100"]["blocked"] for user in ("alice", "carol")
        ] == [1, 0]
    finally:
        run("root", "scontrol", "update", "PartitionName=gpu", "AllowAccounts=ALL")


def test_a_name_of_every_byte_forges_and_hides_nothing(monkeypatch):
    forged = (
        b"\nJobId=11 JobName=x Nodes=gpu01 CPU_IDs=0 Mem=1 GRES=gpu:a100:1(IDX:3) MinCPUsNode=1\n"
    )
    name = os.fsdecode(bytes(range(1, 256)) + b"\x1e\n99\x1f99\x1froot" + forged)
    with slurm_job("bob", "-J", name, "-w", "gpu01", "--gres=gpu:1", "-o", "/dev/null") as job_id:
        monkeypatch.setenv("SQUEUE_USERS", "carol")
        jobs = by("id", rows("jobs", "--filter", "state:running"))
        monkeypatch.delenv("SQUEUE_USERS")
        listed = run("root", "squeue", "-h", "-t", "R", "-o", "%i %u").stdout.splitlines()
    assert {
        (job["id"], job["user"])
        for job in jobs.values()
        if job["name"] not in ("timeout", "requeued")
    } <= {tuple(line.split()) for line in listed}
    assert (jobs["11"]["gpu_indices"], jobs[job_id]["gpu_indices"]) == (
        {"gpu01": [0]},
        {"gpu01": [3]},
    )
    assert jobs[job_id]["name"].isprintable() and jobs[job_id]["user"] == "bob"


def test_host_lists_agree_with_scontrol():
    rng = random.Random(1)
    for _ in range(40):
        numbers = sorted(rng.sample(range(130), rng.randint(1, 12)))
        names = [f"r{rng.randint(1, 2)}-n{number:0{rng.choice((1, 3))}}" for number in numbers]
        theirs = run("alice", "scontrol", "show", "hostlist", ",".join(names)).stdout.strip()
        assert list(hostlist.expand(theirs)) == names
        assert (
            run("alice", "scontrol", "show", "hostnames", hostlist.compress(names)).stdout.split()
            == names
        )


def test_jobs_here_with_their_mean_use(gpu01):
    gpu01("0.util = 90", "1.util = 60", "2.util = 0", f"1.proc = {pid_in_job('12')} mem=40779")
    with slurm_job("carol", "-w", "gpu01") as cpu_job:
        jobs = by("id", rows("jobs", "--here"))
    assert {key: job["gpu_util_pct"] for key, job in jobs.items()} == {
        "11": 90,
        "12": 30,
        cpu_job: None,
    }
    assert jobs["12"]["gpu_mem_pct"] == pytest.approx(25, abs=0.01)


def test_an_array_tasks_process_has_the_id_that_people_know(gpu01):
    with slurm_job("carol", "-w", "gpu01", "--gres=gpu:1", "-a", "4") as array:
        gpu01(f"3.proc = {pid_in_job(array)} mem=10", f"2.proc = {pid_in_job('11')} mem=10")
        assert [(row["job"], row["user"]) for row in rows("procs")] == [
            ("11", "alice"),
            (f"{array}_4", "carol"),
        ]
        assert "not part of job 12" in rows("gpus")[2]["alerts"][0]


def test_inside_a_job_its_gpu_is_number_0_and_is_its_own(gpu01):
    gpu01("visible = 3")
    (gpu,) = json.loads(
        run(
            "alice",
            "srun",
            "-w",
            "gpu01",
            "--gres=gpu:1",
            "-J",
            "inside",
            GPUVIEW,
            "gpus",
            "--json",
        ).stdout
    )["rows"]
    assert (gpu["index"], gpu["users"], gpu["jobs_inferred"]) == (0, ["alice"], False)
    assert gpu["jobs"] not in (["11"], [])


@pytest.mark.parametrize("level", [1, 2])
def test_a_process_that_hidepid_hides_keeps_its_row_and_its_job(gpu01, level):
    gpu01(f"1.proc = {pid_in_job('12')} mem=100")
    hidden = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t proc -o hidepid={level} proc /proc && exec "$@"',
        "-",
    ]
    (row,) = rows("procs", inside=hidden)
    assert (row["job"], row["user"], row["gpu_mem_bytes"], row["command"]) == (
        "12",
        "bob",
        100 * 2**20,
        None,
    )


def test_in_a_container_a_hosts_pid_is_not_taken_for_a_local_process(gpu01):
    gpu01("0.proc = 1 mem=100", f"1.proc = {pid_in_job('12')} mem=200")
    script = 'mount -t tmpfs none /dev && touch /dev/nvidiactl && exec "$@"'
    done = run(
        "root",
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        script,
        "-",
        GPUVIEW,
        "procs",
    )
    assert (
        len(re.findall("another pid namespace", done.stdout)) == 2 and "gpuview" not in done.stdout
    )


def test_the_timeline_tells_who_holds_what_with_no_telemetry():
    lines = run("alice", GPUVIEW, "timeline", "-t", "24h").stdout.splitlines()
    lanes = {tuple(line.split()[:2]): line.split()[2:] for line in lines if line.startswith("gpu")}
    assert lanes["gpu01", "0"][-1] == "alice" and "a" in lanes["gpu01", "0"][0]
    assert lanes["gpu05", "0"][0].endswith("x") and lanes["gpu07", "3"][0].endswith("r")
    assert [lanes[node, "3"][-1] for node in ("gpu01", "gpu05", "gpu07")] == ["free", "down", "reserved"]  # fmt: skip
