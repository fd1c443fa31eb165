"""The reports, the actions and the lesser sources, when what they ask fails or is hostile."""

import json

import pytest

from gpuview import cli
from gpuview.model.actions import Signal, Update
from gpuview.model.history import NodePastQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Queue, ScriptQuery, WaitQuery
from gpuview.model.recording import LiveUsageQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.monitor import feed
from gpuview.reports import wait
from gpuview.sources import control
from gpuview.sources.live import live_backend
from gpuview.sources.shell import open_shell
from tests.support.app import NOON, Scripted, demo, reader, wrapped
from tests.support.states import NOW, job
from tests.ui.test_robustness import HOSTILE, hostile

BROKEN = {
    "exits 1": "printf 'trouble\\033[2J\\n' >&2; exit 1",
    "garbage": "printf 'x\\377|\\033[2J\\n'",
}
PROGRAMS = "squeue sinfo scontrol sacct sacctmgr sprio sstat scancel srun qstat qdel".split()
REPORTS = [
    "why", "why 39900", "why 39900_19", "wait 39900_12", "plan --gpus 8", "limits", "nodes", "free",
    "history --causes", "history -a -S 1d --by account,node",
]  # fmt: skip


@pytest.fixture
def report(monkeypatch, capsys):
    """Runs one in this process, and returns its status and what it has printed."""

    def run(backend, command):
        monkeypatch.setattr(cli, "_backend", lambda *_, **__: backend)
        status, (out, err) = cli.run(command.split()), capsys.readouterr()
        assert all(line.isprintable() for line in (out + err).split("\n")) and "bug" not in err
        return status, out, err

    return run


@pytest.fixture(params=BROKEN)
def broken(commands, request):
    for program in PROGRAMS:
        commands.add(program, BROKEN[request.param])
    return request.param


@pytest.fixture(scope="module")
def backend():
    return demo()


@pytest.mark.parametrize("command", REPORTS)
def test_hostile_text_stays_text_in_a_report(report, backend, command):
    backend = wrapped(backend, lambda name, read: read if name == "plan" else lambda query: hostile(read(query)))  # fmt: skip
    status, out, _ = report(backend, command)
    assert status == (3 if command.startswith("wait") else 0) and HOSTILE[:8] in out


@pytest.mark.parametrize("command", [*REPORTS[:3], *REPORTS[4:], "log 39900_12"])
def test_a_report_whose_scheduler_fails_says_so(report, backend, command):
    down = Scripted(SourceError(HOSTILE))
    backend = wrapped(backend, lambda name, read: down if name.startswith("slurm") else read)
    status, _, err = report(backend, command)
    assert status == 1 and HOSTILE in err


def test_wait_outlasts_an_outage_and_tells_it_once(report, backend, monkeypatch):
    running = job(12, "alice", on=[0], submit=NOON - 8000, start=NOON - 7200)
    queue, down = Scripted(Queue((running,))), SourceError("no controller")
    answers = [Queue((), ended=(running._replace(state="COMPLETED", end=NOON),)), down, down]
    monkeypatch.setattr(wait._Waiter, "_sleep", lambda _: setattr(queue, "answer", answers.pop()))
    monkeypatch.setattr(feed, "SHORTEST_GAP_S", 0)
    absent = Scripted(Absent("not here"))
    backend = wrapped(backend, lambda name, _: queue if name == "slurm" else absent)
    status, out, err = report(backend, "wait 12 --json")
    assert (status, answers, err) == (0, [], "gpuview: no controller; still waiting\n")
    assert [row["state"] for row in json.loads(out)["rows"]] == ["COMPLETED"]


@pytest.mark.parametrize(
    ("source", "query"),
    {
        "slurm_mine": None, "sge_mine": None, "slurm_limits": None, "slurm_reservations": None,
        "slurm_node_details": None, "slurm_script": ScriptQuery("1"), "slurm_events": HistoryQuery(),
        "slurm_usage": LiveUsageQuery("1", 1), "slurm_wait": WaitQuery("1", "QOSGrpGRES", "u", "a", "q"),
        "slurm_node_past": NodePastQuery(frozenset(["n1"]), NOW - 60, NOW),
    }.items(),
)  # fmt: skip
def test_a_broken_command_gives_an_error_or_no_rows(broken, source, query):
    try:
        answer = reader(live_backend(Settings()), source)(query)
    except SourceError as error:
        assert str(error).isprintable()
    else:
        assert not source.endswith("_mine")  # or all my jobs would seem to have ended
        assert not getattr(answer, "rows", ()) and "\\x1b" not in repr(answer)


@pytest.mark.parametrize("action", ["requeue", Update(time_s=60), Signal("USR1", False)], ids=str)
def test_no_action_is_sent_for_a_job_that_cannot_be_read(broken, commands, action):
    ((done, message),) = control.control([job(1, on=[0])], action)
    assert not done and message.startswith("could not") and message.isprintable()
    assert all(call.startswith(("squeue", "scontrol show")) for call in commands.calls())


def test_a_shell_that_cannot_start_is_told(commands):
    ((done, message),) = open_shell(job(1, on=[0]), ())
    assert not done and message.startswith("no shell in 1: no 'srun'")
