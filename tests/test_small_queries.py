"""What is asked of Slurm, counted in commands."""

import json
import tracemalloc

import pytest

from gpuview.model.history_query import HistoryQuery
from gpuview.model.queue_query import QueueQuery
from gpuview.model.settings import Settings
from gpuview.reports.output import Output
from gpuview.reports.printing import print_report
from gpuview.sources.live import live_backend
from gpuview.sources.slurm import history, queue_parts, values
from gpuview.sources.slurm.indices import IndexedQueue
from gpuview.sources.slurm.site import Site
from gpuview.views.history.view import runs_view
from gpuview.views.view import Scope
from tests.support import endless_sacct
from tests.support.app import running
from tests.support.cases import Case
from tests.support.commands import GPUVIEW, gpuview, rows
from tests.support.terminal import Terminal


def selections(commands):
    """Of each squeue: '' where it asks for everything."""
    calls = (call.split() for call in commands.calls() if call.startswith("squeue"))
    return [" ".join(word for word in call if word.startswith("--")) for call in calls]


@pytest.mark.parametrize(
    ("report", "asked"),
    [
        ("jobs --me", ["--me"]), ("jobs -u bob,carol", ["--user=bob", "--user=carol"]),
        ("jobs -j 11,16_1", ["--jobs=11", "--jobs=16"]), ("jobs -u al*", [""]), ("gpus", ["--me"]),
        ("procs", ["--me"]), ("doctor", ["--me"]), ("free", [""]),
    ],
)  # fmt: skip
def test_a_report_asks_only_for_what_it_shows(nvml, commands, report, asked):
    commands.replay_slurm()
    commands.add("sacct", "")
    gpuview(*report.split())
    assert sorted(selections(commands)) == asked
    assert "scontrol -a -d -o show job" not in commands.calls()
    assert report != "free" or not [call for call in commands.calls() if " -d " in call]


def test_a_part_of_the_queue_has_the_same_rows_as_the_whole(commands):
    commands.replay_slurm()
    whole = rows("jobs")
    assert rows("jobs", "-u", "carol") == [row for row in whole if row["user"] == "carol"]
    assert rows("jobs", "-j", "19") == [row for row in whole if row["id"].startswith("19+")]
    assert rows("jobs", "-j", "999") == []


def test_only_new_jobs_with_gpus_are_asked_for_their_indices(commands, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_SLURM_NOW", "1800000000")
    on_gpu = {"NodeList": "n1", "tres-alloc": "gres/gpu=1"}
    jobs = [on_gpu, {"JobID": "2", "NodeList": "n1"}, *({"JobID": str(n), "State": "PENDING"} for n in range(5, 9))]  # fmt: skip
    source, asked = IndexedQueue(Site()), tmp_path / "asked"
    for more in ([], [on_gpu | {"JobID": "3"}], [on_gpu | {"JobID": "3"}]):
        Case(commands, jobs=jobs + more)
        commands.add("scontrol", f"cat >> {asked}")
        source.read(QueueQuery())
    assert asked.read_text() == "show job 1\nshow job 3\n"


def test_this_nodes_jobs_are_asked_for_once_and_then_one_at_a_time(commands, monkeypatch):
    Case(commands, jobs=[{"JobID": str(n), "NodeList": "n1"} for n in range(1, 5)])
    monkeypatch.setattr(queue_parts, "list_pids", lambda: {101: "1", 102: "2", 103: "3"})
    parts, here = queue_parts.QueueParts(Site()), QueueQuery(node="n1")
    for lasts_s in (600, 600, 0, 0):
        monkeypatch.setattr(queue_parts, "RECORD_LASTS_S", lasts_s)
        assert [job.id for job in parts.read(here).rows] == ["1", "2", "3"]
    asked = selections(commands)
    assert (
        asked[:3] == ["--jobs=1", "--jobs=2", "--jobs=3"]
        and len({*asked[3:]}) == len(asked[3:]) == 2
    )


def test_two_readings_of_the_queue_share_their_paths(commands):
    parts, readings = queue_parts.QueueParts(Site()), []
    for priority, log in (("1", "/a/old.out"), ("2", "/a/new.out")):
        Case(commands, jobs=[{"WorkDir": "/a/b", "STDOUT": log, "PriorityLong": priority}])
        values.text.cache_clear()  # as a large queue does
        readings += parts.read(QueueQuery()).rows
    old, new = readings
    assert (new.priority, new.workdir, new.stdout) == (2, "/a/b", "/a/new.out")
    assert new.workdir is old.workdir


async def test_the_app_widens_its_query_only_when_a_view_needs_more(commands):
    commands.replay_slurm()
    async with running(live_backend(Settings(tab="jobs")), wanted="user:carol") as ui:
        await ui.sees("ddp-2node")
        assert set(selections(commands)) == {"--user=carol", "--me"} and " of " not in ui.lines[-2]
        await ui.press("escape")
        await ui.sees("uneven")
        await ui.press("m", "m", "slash", "a", "escape")
        assert selections(commands).count("") == 1 and len(selections(commands)) == 3


def totals(capsys, days):
    scope = Scope(history=HistoryQuery(start=live_backend(Settings()).clock() - days * 86400))
    print_report([runs_view("slurm")], scope, Output("json", by="user"), live_backend(Settings()))
    return json.loads(capsys.readouterr().out)["rows"]


def test_totals_of_a_long_history_keep_no_runs(commands, capsys, monkeypatch):
    monkeypatch.setattr(history, "RUNS_A_SLICE", 500)
    peaks = []
    for days in (1, 2, 8):  # the first fills the caches
        endless_sacct.install(commands, 2500 * days, days)
        tracemalloc.start()
        found = totals(capsys, days + 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sum(row["jobs"] for row in found) == 2500 * days
        assert sum(row["gpu_hours"] for row in found) == pytest.approx(1250 * days)
    assert (peaks[2] - peaks[1]) / 15_000 < 300  # bytes a run; its record takes over 800


def test_each_run_is_looked_at_in_one_slice_only(commands, monkeypatch):
    endless_sacct.install(commands, 3000, 30)
    monkeypatch.setattr(history, "RUNS_A_SLICE", 300)
    looked_at = []
    monkeypatch.setattr(history, "_lists_no_gpus", looked_at.append)
    loader = history.HistoryLoader(history.Accounting(Site()))
    query = HistoryQuery(start=live_backend(Settings()).clock() - 31 * 86400)
    while (answer := loader.read(query)).progress:
        pass
    assert len(answer.rows) == len(looked_at) == 3000


def test_a_long_report_shows_its_progress_on_a_terminal_only(commands):
    commands.add("sacct", '[ "$1" = -e ] || sleep 0.6')
    assert "% done" not in gpuview("history", "-a", "-S", "30d").stderr
    with Terminal([GPUVIEW, "history", "-a", "-S", "30d"]) as terminal:
        assert terminal.wait(60) == 0
        assert b"% done" in terminal.output and "% done" not in terminal.text
