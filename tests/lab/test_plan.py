"""What `plan` says starts now does so on a real Slurm, and what it says does not, does not."""

import os
import random
import re
import time
from collections import Counter

import pytest

from tests.lab.site import NODES, SCHEDULER_ROUNDS_S, Site, admin
from tests.lab.support import GPUVIEW, rows, run, squeue
from tests.lab.test_available import load_at_random
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab

SEEDS = range(*map(int, os.environ.get("LAB_SEEDS", "0 1").split()))
REQUESTS_ON_A_LOAD = 10
TYPES = sorted({name for gpus in NODES.values() for name in gpus})
SIZES = "", "", "--mem=4G", "--mem=40G", "--cpus-per-task=4 --mem=2G", "--cpus-per-task=14 --mem=8G", "--mem-per-gpu=12G"  # fmt: skip


def plan(options, user="alice"):
    return rows("plan", *options.split(), user=user)


def random_request(rng):
    name = rng.choice([*TYPES, "h100", "a100"])
    gpus = rng.choice(
        [f"--gres=gpu:{name}:{count}" for count in (1, 1, 1, 1, 1, 2, 2, 2, 3, 4)]
        + [f"--gpus={name}:2", "--gpus=a100:5", "--nodes=2 --gres=gpu:a100:1"]
    )
    return f"{gpus} {rng.choice(SIZES)} --time={rng.choice([10, 10, 45, 120, 600])}"


def starts_now(site, options):
    if not (job_id := site.submit("alice", options)):
        return False
    deadline = time.monotonic() + SCHEDULER_ROUNDS_S
    while not (runs := squeue(job_id) == "RUNNING") and time.monotonic() < deadline:
        time.sleep(0.2)
    site.clear(job_id)
    return runs


def sbatch_says_now(options):
    argv = "env", "SLURM_TIME_FORMAT=%s", "sbatch", "--test-only", *options.split(), "--wrap", "true"  # fmt: skip
    start = re.search(r"to start at (\d+)", run("alice", *argv, check=False).stderr)
    return bool(start) and int(start[1]) <= time.time() + 60


def test_seeded_requests_on_random_loads(site):
    """With LAB_SEEDS='0 12' and -rP, this gives the scores in docs/plan.md."""
    counts = Counter()
    for seed in SEEDS:
        with Site() as loaded:
            load_at_random(loaded, rng := random.Random(seed))
            for _ in range(REQUESTS_ON_A_LOAD):
                (way,) = plan(f"{random_request(rng)} --partition=gpu")
                said = {"gpuview": way["starts_now"], "sbatch": sbatch_says_now(way["options"])}
                started = starts_now(loaded, way["options"])
                counts.update((who, says, started) for who, says in said.items())
                if started != way["starts_now"]:
                    print("WRONG", seed, way, admin("squeue -O JobID:5,UserName:7,State:8,Reason,SchedNodes:7,NodeList:7,TimeLimit:9,tres-alloc:90"))  # fmt: skip
                time.sleep(1)  # backfill plans the waiting jobs anew
    for who, says in ((who, says) for who in ("gpuview", "sbatch") for says in (True, False)):
        right, wrong = counts[who, says, says], counts[who, says, not says]
        print(f"SCORE {who} says {'now' if says else 'not now'}: {right} of {right + wrong}")
        assert who == "sbatch" or right >= 0.95 * (right + wrong) > 0


def test_each_offered_change_starts_and_the_request_itself_does_not(site):
    site.start("bob", "-w gpu02 --gres=gpu:h100:4 -t 60")
    large = site.submit("carol", "--gres=gpu:h100:8 -t 600")
    eventually(lambda: squeue(large, "%Y") == "gpu02")
    for asked, change in [
        ("--gres=gpu:h100:4 --time=120", r"4 × h100 start now for up to 5\dm"),
        ("--gres=gpu:h100:6 --time=30", "4 × h100 start now$"),
    ]:
        (way,) = plan(f"{asked} --partition=gpu")
        assert re.match(change, way["change"]) and way["start_estimate"], way
        assert starts_now(site, way["change_options"])
        assert not starts_now(site, f"{way['options']} --nice=100000")


def test_what_can_never_start_says_why(site):
    site.configure(partition="MaxTime=30")
    site.limit("user alice", "MaxTRESPerJob=gres/gpu=3")
    assert {way["reason"] for way in plan("--time=120")} == {"its time limit allows 30m"}
    ways = by("type", plan("--gpus=4 --nodes=1 --time=10"))
    assert ways["h100"]["reason"] == "your GPU limit is 3" and not ways["h100"]["can_start"]
    assert ways["L40S"]["reason"] == "no node has so many GPUs"


def test_a_script_and_a_job_give_the_request_and_no_job_id_is_used_up(site, public):
    (script := public / "a.sh").write_text("#!/bin/sh\n#SBATCH -G v100:2 --mem=3G\n#SBATCH -t 20\nsleep 9\n")  # fmt: skip
    first = site.start("alice", "--gres=gpu:L40S:2 --mem=2G -t 20")
    (way,) = plan(f"{script} --partition=gpu")
    assert way["options"] == "--partition=gpu --nodes=1 --gpus=v100:2 --mem=3G --time=0:20:00"
    (again,) = plan(f"{first} --partition=gpu")
    assert (again["type"], again["starts_now"]) == ("L40S", False) and again["start_estimate"]
    assert int(site.submit("alice", "-H")) == int(first) + 1


def test_limits_with_their_use_and_a_job_that_waits_at_one(site):
    site.limit("account science", "GrpTRES=gres/gpu=3")
    site.limit("account vision", "GrpTRESMins=gres/gpu=600000")
    site.limit("qos site", "MaxJobsPerUser=7")
    site.start("alice", "--gres=gpu:2 -t 60")
    limits = {(row["name"], row["resource"]): row for row in rows("limits")}
    assert [limits["science", "gpu"][key] for key in ("scope", "limit", "used", "left")] == ["account", 3, 2, 1]  # fmt: skip
    assert [limits["site", "job"][key] for key in ("scope", "limit", "used")] == ["qos", 7, 1]
    budget = limits["vision", "gpu-minutes"]
    assert budget["limit"] - budget["used"] - budget["left"] == pytest.approx(120, abs=3)
    waiting = site.submit("alice", "--gres=gpu:2 -t 60")
    eventually(lambda: squeue(waiting, "%r") == "AssocGrpGRES")
    said = " ".join(run("alice", GPUVIEW, "why", waiting).stdout.split())
    assert "GPU limit of account science: 2 of 3 are taken, and it needs 2." in said
