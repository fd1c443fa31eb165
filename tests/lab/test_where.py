"""`gpuview where`, and the recorder's watch for a hang, in real jobs."""

import json
import shutil
import time
from pathlib import Path

import pytest

from tests.lab.support import GPUVIEW, app, on_sge_host, rows, run, sge_job, slurm_job, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.lab

PLACE = "plain_ranks.py:25"
# gpuview itself, with its minutes cut to seconds.
HURRIED = """
from gpuview.__main__ import main
from gpuview.analysis.verdicts.rules import stuck
from gpuview.reports import guard
from gpuview.sources.recordings import recorder, standstill
recorder.INTERVAL_S, standstill.LEAST_SILENCE_S, standstill.LOOK_GAPS_S = 1, 3, (2, 3)
stuck.STALLED_AFTER_S, stuck.HUNG_AFTER_S, guard.SHORTEST_GAP_S = 3, 10, 3
main()
"""


@pytest.fixture(autouse=True)
def folder(public, monkeypatch):
    public.chmod(0o777)
    shutil.copy(Path(__file__).parent.parent / "support/plain_ranks.py", public)
    (public / "trouble").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(public / "state"))
    return public


@pytest.fixture
def hurried(folder):
    python = Path(GPUVIEW).read_text().splitlines()[0].replace("/bin/sh", "/usr/bin/python3")
    (path := folder / "gpuview").write_text(python + HURRIED)
    (hook := folder / "hook").write_text(f"#!/bin/sh\ncat >> {folder}/events\n")
    for each in path, hook:
        each.chmod(0o755)
    (folder / "c.toml").write_text(f'remote_path = "{path}"\nnotify_command = "{hook}"')
    return path


def four_ranks(folder, *options, first="", argument=""):
    layout = "-w", "gpu03,gpu04", "-N2", "--ntasks-per-node=2", "-t9", "-o", folder / "log"
    script = f"{first}\nsrun /usr/bin/python3 {folder}/plain_ranks.py {folder} {argument}"
    return slurm_job("alice", *layout, *options, script=script)


def test_the_stuck_rank_is_named_from_a_login_node_and_the_job_is_left_as_it_was(folder):
    with four_ranks(folder, "--gpus-per-task=1") as job_id:
        eventually((folder / "shard-0").exists)
        eventually(lambda: time.time() - (folder / "log").stat().st_mtime > 4)
        odd, *others = (row for row in rows("where", job_id) if row["role"] == "rank")
        assert (odd["rank"], odd["node"], odd["place"]) == (3, "gpu04", PLACE)
        assert [(row["rank"], row["is_odd"]) for row in others] == [(n, False) for n in range(3)]
        assert f"gpuview where {job_id}" in run("alice", GPUVIEW, "why", job_id).stdout
        refused = run("alice", GPUVIEW, "where", job_id, "--read-only", check=False)
        assert refused.returncode == 1 and "read_only" in refused.stderr
        assert "only its owner" in run("bob", GPUVIEW, "where", job_id, check=False).stderr
        with app(job_id) as terminal:
            terminal.sees("running")
            terminal.send("W")
            terminal.sees("Rank 3 on gpu04", "with open(path) as file:")
            terminal.send("!")
            terminal.sees("-w gpu04")

        def steps():
            listed = run("alice", "sacct", "-nPj", job_id, "-o", "JobName,State").stdout.split()
            return [each for each in listed if each.startswith("gpuview")]

        eventually(lambda: steps() == ["gpuview|COMPLETED"] * 2)
        assert all(line.startswith("step") for line in (folder / "log").read_text().splitlines())


def test_a_hung_job_sends_word_is_requeued_and_keeps_its_evidence(folder, hurried):
    first = f"{hurried} record --config {folder}/c.toml --stop-after-hung 12s --requeue"
    with four_ranks(folder, "--requeue", "--open-mode=append", first=first) as job_id:
        eventually(lambda: squeue(job_id) == "PENDING", timeout=150)
    (said,) = (x for x in (folder / "log").read_text().splitlines() if x.startswith("gpuview"))
    assert "and is requeued. Rank 3 on gpu04 has been stuck" in said and PLACE in said
    events = [json.loads(line)["finding"] for line in (folder / "events").read_text().splitlines()]
    assert [(each["kind"], each["rank"]) for each in events] == [("hung", 3), ("stopped", 3)]
    (evidence,) = folder.glob("state/gpuview/recordings/*.evidence.json")
    (tail,) = folder.glob("state/gpuview/recordings/*.tail.log")
    assert PLACE in run("alice", hurried, "why", evidence).stdout and "step 10 " in tail.read_text()


def test_a_job_that_stopped_itself_is_told_with_its_line_and_one_that_saves_goes_on(
    folder, hurried
):
    (other := folder / "other").mkdir()
    other.chmod(0o777)
    for name in "plain_ranks.py", "trouble":
        shutil.copy(folder / name, other)
    first = f"trap 'exit 0' TERM; {hurried} record --config {folder}/c.toml --stop-after-hung 12s"
    with (
        four_ranks(other, first=first, argument="save") as saving,
        four_ranks(folder, "-a3", first=first) as array,
    ):
        eventually(lambda: squeue(array) == "CANCELLED", timeout=150)
        found = json.loads(run("alice", hurried, "why", array, saving, "--json").stdout)["rows"]
        assert squeue(saving) == "RUNNING"
    cancelled, hung = found[0]["findings"]
    assert (cancelled["kind"], hung["kind"], found[0]["place"]) == ("cancelled", "hung", PLACE)
    assert any("its recorder stopped it" in line for line in hung["evidence"])
    assert "Rank 3 on gpu04 has been saving for" in found[1]["findings"][0]["message"]
    assert rows("where", array)[0]["place"] == PLACE


@pytest.mark.host
def test_a_grid_engine_job_on_its_host(folder):
    command = f"/usr/bin/python3 {folder}/plain_ranks.py {folder}"
    with sge_job("alice", "-l", "h=sge-node2", "-o", folder, "-j", "y", command=command) as job_id:
        eventually((folder / "shard-0").exists, timeout=90)
        assert rows("where", job_id, inside=on_sge_host("sge-node2"))[0]["place"] == PLACE
