import re
from contextlib import contextmanager

import pytest

from gpuview.model.units import GIB, MIB
from tests.lab.support import (
    GPUVIEW,
    SGE_GPU_HOST,
    app,
    frozen,
    on_sge_host,
    rows,
    run,
    sge_job,
    sge_processes,
)
from tests.support.commands import by, eventually, is_gone

pytestmark = [pytest.mark.lab, pytest.mark.host]

FIGURES = "state slots_used slots_reserved slots_total mem_requested_bytes mem_total_bytes gpus_used gpus_total"


def test_a_host_that_may_only_submit_gets_the_same_figures_without_qconf():
    run("root", "qconf", "-as", "sge-node1", check=False)
    inside = on_sge_host("sge-node1")
    assert "not an admin host" in run("root", *inside, "qconf", "-sc", check=False).stderr
    for ours, theirs in zip(rows("hosts", inside=inside), rows("hosts"), strict=True):
        assert ours.pop("mem_total_bytes") == pytest.approx(theirs["mem_total_bytes"], rel=1e-3)
        assert {key: ours.get(key, theirs[key]) for key in FIGURES.split()} == {
            key: theirs[key] for key in FIGURES.split()
        }
    assert by("id", rows("history", "--sge", "-a", inside=inside))["6"]["gpus"] == 1


def test_every_hosts_figures_by_the_labs_layout():
    hosts = {row["host"].removesuffix(".lab.test"): row for row in rows("hosts")}
    assert {name: [row[key] for key in FIGURES.split()] for name, row in hosts.items()} == {
        "sge-dead": ["unreachable", 0, 0, 8, 0, 16 * GIB, 0, 2],
        SGE_GPU_HOST: ["ok", 5, 0, 16, 4 * 4 * GIB + 8 * 10**9, 128 * GIB, 3, 4],
        "sge-node1": ["ok", 6, 0, 8, (256 + 3 * 128) * MIB + 2 * 150 * 10**6, 4 * GIB, 0, 0],
        "sge-node2": ["ok", 5, 1, 8, 3 * GIB + 2 * 150 * 10**6, 8 * 10**9, 0, 0],
    }
    # The lab's jobs hold 530 MiB between them, and each has a shell around it.
    assert 530 * MIB < sum(row["mem_used_bytes"] for row in hosts.values()) < 620 * MIB
    assert (hosts["sge-dead"]["load"], hosts["sge-dead"]["mem_used_bytes"]) == (None, 0)


def test_a_disabled_host_offers_nothing_and_a_reserved_gpu_is_not_free():
    totals = by("type", rows("free"))["unknown"]
    assert [totals[key] for key in ("total", "used", "available", "down")] == [6, 3, 1, 2]
    run("root", "qmod", "-d", f"gpu.q@{SGE_GPU_HOST}")
    try:
        assert by("type", rows("free"))["unknown"]["down"] == 3
    finally:
        run("root", "qmod", "-e", f"gpu.q@{SGE_GPU_HOST}")
    granted = run("gvcy", "qrsub", "-d", "600", "-l", "gpu=1", "-q", f"gpu.q@{SGE_GPU_HOST}").stdout
    try:
        eventually(lambda: by("type", rows("free"))["unknown"]["reserved"] == 1)
        assert by("type", rows("free"))["unknown"]["free"] == 0
    finally:
        run("gvcy", "qrdel", re.search(r"\d+", granted)[0])


def test_an_environment_is_never_shown_and_cannot_break_the_tab():
    with sge_job("gvbob", "-h", "-N", "a&b<c>", "-v", "TOKEN=s3cret\x1b\udce9") as job_id:
        done = run("alice", GPUVIEW, "jobs", "--sge", "--json")
        assert by("id", rows("jobs", "--sge"))[job_id]["name"] == "a&b<c>"
    assert "s3cret" not in done.stdout and not done.stderr


def test_another_users_process_is_tied_to_its_job(gpu01):
    owners = {p.username(): p for p in sge_processes(SGE_GPU_HOST, "sleep")}
    status = open(f"/proc/{owners['gvann'].pid}/status").read()
    gpu01(f"0.proc = {re.search(r'NSpid:.*?([0-9]+)$', status, re.M)[1]} mem=100")
    inside = on_sge_host(SGE_GPU_HOST)
    run("root", "qconf", "-ah", SGE_GPU_HOST, check=False)
    run("root", "qconf", "-as", SGE_GPU_HOST, check=False)
    gpus = rows("gpus", user="gvcy", inside=inside)
    assert (gpus[0]["jobs"], gpus[0]["users"]) == (["12"], ["gvann"])
    assert gpus[1]["state"] is None  # two more are given out, and nothing says which


def test_log_hold_release_and_cancel():
    with sge_job(
        "gvann",
        "-h",
        "-q",
        "all.q@sge-node1",
        "-l",
        "h_vmem=100M",
        "-N",
        "talk",
        command="echo hello; sleep 600",
    ) as job_id:
        with app("--tab", "hosts", "-j", job_id, user="gvann") as terminal:
            terminal.send("v")
            terminal.sees("talk", "It is on hold")
            terminal.send("xr\ry")
            terminal.sees(f"{job_id} released")
            eventually(lambda: by("id", rows("jobs", "--sge"))[job_id]["state"] == "RUNNING")
            terminal.send("r")
            terminal.sees("1 running")
            terminal.send("l")
            terminal.sees(f"talk.o{job_id}", "hello", "following")
            terminal.send("\x1b")
            terminal.sees("Where / why")
            terminal.send("xc\ry")
            terminal.sees(f"{job_id} cancelled")
    run("gvann", "sh", "-c", f"rm ~/talk.[oe]{job_id}")
    with app("--tab", "hosts", "-j", "15", user="gvbob") as terminal:
        terminal.send("v")
        terminal.sees("It is on hold")
        terminal.send("xc\ry")
        terminal.sees("15 was not cancelled")


@contextmanager
def stopped_qmaster():
    (qmaster,) = sge_processes("sge-master", "sge_qmaster")
    qmaster.terminate()
    eventually(lambda: is_gone(qmaster.pid), timeout=60)
    try:
        yield
    finally:
        run("root", *on_sge_host("sge-master"), "sh", "-c", "/usr/sbin/sge_qmaster >/dev/null 2>&1")
        eventually(lambda: run("alice", "qhost", check=False).stdout.count("lx-") == 3, timeout=120)


@pytest.mark.parametrize(
    ("outage", "cause"),
    [
        (lambda: frozen(sge_processes("sge-master", "sge_qmaster")[0].pid), "no answer"),
        (stopped_qmaster, "unable to send"),
    ],
    ids=["frozen", "stopped"],
)
def test_rows_stay_through_an_outage_of_qmaster(outage, cause):
    with app("--tab", "hosts", size=(120, 30)) as terminal:
        terminal.sees("5+1/8")
        with outage():
            terminal.send("r")
            terminal.sees("stale", cause, "5+1/8")
        terminal.send("r")
        terminal.sees("5+1/8", without="stale", timeout=120)


@contextmanager
def quota_set(folder, *limits):
    lines = "{", "name test", "enabled TRUE", *(f"limit {each}" for each in limits), "}\n"
    (folder / "quotas").write_text("\n".join(lines))
    run("root", "qconf", "-Arqs", folder / "quotas")
    try:
        yield
    finally:
        run("root", "qconf", "-drqs", "test")


def gets_a_gpu(user):
    """Returns whether `free` offers the user the cell's one free GPU, and whether qsub agrees."""
    verified = run(user, "qsub", "-w", "p", "-b", "y", "-l", "gpu=1", "true", check=False)
    offered = by("type", rows("free", user=user))["unknown"]["available"]
    assert offered == (verified.returncode == 0), verified.stderr
    return bool(offered)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (["users {*} to gpu=2"], {"gvann": False, "gvbob": True}),
        (["users @arusers to gpu=0", "users gvann to gpu=9", "to gpu=2"], {"gvcy": False, "gvbob": True}),
        (["users gvann,gvbob hosts !@cpu to slots=5"], {"gvbob": False, "gvcy": True}),
        (["users {gvbob,gvcy} queues gpu.q to h_vmem=8G"], {"gvbob": False, "gvcy": True}),
    ],
)  # fmt: skip
def test_free_follows_quotas_as_qsub_does(public, limits, expected):
    with quota_set(public, *limits):
        assert {user: gets_a_gpu(user) for user in expected} == expected


@pytest.mark.parametrize(("kind", "name"), [("queue", "gpu.q"), ("exechost", SGE_GPU_HOST)])
def test_free_follows_access_lists_as_qsub_does(kind, name):
    run("root", "qconf", "-au", "@gvbob", "test")
    run("root", "qconf", "-rattr", kind, "xuser_lists", "test", name)
    try:
        assert (gets_a_gpu("gvbob"), gets_a_gpu("gvann")) == (False, True)
    finally:
        run("root", "qconf", "-rattr", kind, "xuser_lists", "NONE", name)
        run("root", "qconf", "-dul", "test")
