"""Settings of real sites, on the lab's second cluster."""

import json
import re

import pytest

from tests.lab.site import admin, slurm_version
from tests.lab.support import GPUVIEW, app, rows, run, squeue
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab


def report(*arguments):
    done = run("alice", GPUVIEW, *arguments, "--json")
    return json.loads(done.stdout), done.stderr


def test_only_the_chosen_one_of_two_jobs_with_one_id_is_cancelled(site, monkeypatch):
    def submit(cluster):
        return int(site.submit("alice", f"-M {cluster} -H -J twin"))

    def state(cluster):
        return admin(f"squeue -M {cluster} -h -t all -j {ids[cluster]} -o %T").split()[-1]

    ids = {cluster: submit(cluster) for cluster in ("lab", "site")}
    site.callback(run, "root", "scancel", "-M", "lab", "--name=twin")
    while len(set(ids.values())) > 1:
        behind = min(ids, key=ids.get)
        ids[behind] = submit(behind)
    monkeypatch.setenv("SLURM_CLUSTERS", "all")
    with app("--tab", "jobs", "-j", str(ids["lab"])) as terminal:
        terminal.sees("Cluster", "lab", "site", "2 pending")
        terminal.send("xc\r")
        asked = terminal.sees("Cancel 1 job?", f"{ids['lab']} on ", "y yes")
        chosen = re.search(r"\d+ on (\w+)", asked)[1]
        terminal.send("y")
        terminal.sees(f"{chosen}: {ids[chosen]} cancelled")
    assert [state(cluster) for cluster in sorted(ids, key=chosen.__ne__)] == [
        "CANCELLED",
        "PENDING",
    ]


def test_every_report_follows_the_clusters_that_are_named(site, monkeypatch):
    assert {row["cluster"] for row in rows("gpus", "--cluster", "--filter", "node:gpu0*")} == {
        "site"
    }
    monkeypatch.setenv("SLURM_CLUSTERS", "lab")
    for command in ("jobs", "history"):
        assert {row["cluster"] for row in rows(command)} == {"lab"}
    assert by("id", rows("jobs"))["11"]["gpu_indices"] == {"gpu01": [0]}
    named = rows("gpus", "--cluster", "-M", "all", "--filter", "node:gpu02")
    assert [(row["cluster"], row["type"]) for row in named] == [("lab", "a100")] * 4 + [
        ("site", "h100")
    ] * 8
    assert {row["cluster"]: row["available"] for row in rows("free", "-M", "all", "--filter", "type:v100")} == {"lab": 3, "site": 2}  # fmt: skip
    wrong = run("alice", GPUVIEW, "jobs", "-M", "site,nowhere", check=False)
    assert wrong.returncode == 1 and "nowhere" in wrong.stderr


def test_private_jobs_are_not_taken_for_no_jobs(site):
    site.configure("PrivateData=jobs,usage,reservations")
    site.start("bob", "--gres=gpu:h100:7")
    site.start("bob", "-w gpu01 --gres=gpu:1 --exclusive=user")
    assert site.reserve("bobs", "Nodes=gpu04 Users=bob")
    eventually(lambda: "reserved" in admin("sinfo -h -n gpu04 -o %T"), timeout=90)
    mine = site.submit("alice", "--gres=gpu:h100:8")
    document, said = report("jobs")
    assert document["sources"]["slurm"]["private"] and "PrivateData hides other users' jobs" in said
    assert "has no job" not in run("alice", GPUVIEW, "jobs", "-u", "bob").stderr
    offers = by("type", rows("free"))
    assert (offers["h100"]["used"], offers["h100"]["pending"], offers["L40S"]["available"]) == (
        7,
        None,
        0,
    )
    assert offers["a100"]["blocked_by"] == {"another user's node": 3}
    assert "users' jobs" in by("source", rows("doctor"))["slurm_privacy"]["detail"]
    with app("--tab", "jobs") as terminal:
        assert "#1" not in terminal.sees(mine, "PrivateData", "matching GPU")
    assert not json.loads(run("root", GPUVIEW, "jobs", "--json").stdout)["sources"]["slurm"][
        "private"
    ]


def test_the_databases_own_settings(site):
    everybodys = "history", "-M", "lab", "-a", "-S", "45d", "--by", "user"
    assert not report(*everybodys)[0]["sources"]["slurm_history"]["private"]
    site.configure_database("PrivateData=jobs\nMaxQueryTimeRange=3-0")
    eventually(lambda: "Too wide" in run("alice", "sacct", "-S", "now-9days", check=False).stderr)
    document, said = report(*everybodys)
    assert [row["user"] for row in document["rows"]] == ["alice"]
    assert ("PrivateData hides" if slurm_version() < (26, 5) else "may be partial") in said
    assert document["sources"]["slurm_history"]["private"]
    mine = report("history", "-M", "lab")[1]
    assert "hides" not in mine and "partial" not in mine  # my own runs are all there
    assert "users' history" in by("source", rows("doctor"))["slurm_privacy"]["detail"]


def test_shards_and_a_type_in_capitals(site):
    running, whole = site.start("alice", "--gres=shard:2"), site.start("alice", "--gres=gpu:L40S:1")
    waiting = site.submit("alice", "--gres=shard:4 -H")
    jobs = by("id", rows("jobs"))
    assert [jobs[key]["gpu_share"] for key in (running, waiting, whole)] == [0.25, 0.5, 0]
    assert jobs[whole]["gpus_by_type"] == {"L40S": 1}
    totals = by("type", rows("free"))["L40S"]
    assert (totals["used"], totals["available"], totals["pending_share"]) == (2, 0, 0.5)
    # JSON has three decimals: only after some seconds do a quarter and a whole GPU differ in them.
    run_ = eventually(lambda: [r for r in rows("history", "-j", running) if r["elapsed_s"] > 9])[0]
    assert run_["gpu_hours"] == pytest.approx(0.25 * run_["elapsed_s"] / 3600, abs=0.0006)
    assert [row["type"] for row in rows("history", "-j", f"{running},{whole}", "--by", "type")] == [
        "L40S"
    ]


def test_a_job_over_its_limit_by_itself_is_not_told_to_wait(site):
    site.limit("qos site", "MaxTRESPerUser=gres/gpu=2")
    site.start("alice", "--gres=gpu:1")
    ids = [site.submit("alice", f"--gres=gpu:{count}") for count in (2, 3)]
    eventually(lambda: all("QOSMaxGRES" in squeue(job_id, "%r") for job_id in ids))
    said = [run("alice", GPUVIEW, "jobs", "-j", job_id).stdout for job_id in ids]
    assert "at GPU limit" in said[0] and "over GPU limit" in said[1]


def test_tasks_that_start_while_the_dialog_is_open_are_not_cancelled(site):
    array = site.submit("alice", "-H -a 1-20%2 --gres=gpu:1")
    with app("--tab", "jobs", "--filter", "state:pending") as terminal:
        terminal.sees("held by owner")
        terminal.send("xc\ra\r")
        terminal.sees("Cancel 1 job?", f"{array}_[1-20%2]")
        run("alice", "scontrol", "release", array)
        eventually(lambda: squeue(array).count("RUNNING") == 2)
        terminal.send("y")
        terminal.sees("waiting tasks cancelled", f"{array}_1, {array}_2")
    assert admin(f"squeue -h -r -j {array} -o %K:%T").split() in (["1:RUNNING", "2:RUNNING"], ["2:RUNNING", "1:RUNNING"])  # fmt: skip
