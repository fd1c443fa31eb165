"""The reports, the actions and the lesser sources, when what they ask fails or is hostile."""

import json
import os

import pytest

from gpuview import cli, wiring
from gpuview.model.actions import Signal, Update
from gpuview.model.history import NodePastQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Queue, ScriptQuery, WaitQuery
from gpuview.model.recording import LiveUsageQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.stacks import LookQuery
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
    "history --causes", "history -a -S 1d --by account,node", "where 43229", "where 43176 --for 20s",
    "mine", "metrics 48300_2", "metrics 48300", "compare 48300_0 48300_2", "idle",
    "notices -S 1d --over 0", "history -a -S 1d --by account --previous", "mine -u bob",
    "why -u bob", "limits -u bob", "plan --gpus 8 -u bob", "why 43229 --save saved.json",
]  # fmt: skip


@pytest.fixture
def report(monkeypatch, capsys, tmp_path):
    """Runs one in this process, and returns its status and what it has printed."""
    monkeypatch.chdir(tmp_path)

    def run(backend, command):
        backend = backend._replace(other_user="bob" if "-u bob" in command else None)
        monkeypatch.setattr(wiring, "_backend", lambda *_, **__: backend)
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


OF_THE_SCHEDULER = [each for each in REPORTS if not each.startswith("wait")]


@pytest.mark.parametrize("command", [*OF_THE_SCHEDULER, "idle --check", "log 39900_12"])
def test_a_report_whose_scheduler_fails_says_so(report, backend, command):
    down = Scripted(SourceError(HOSTILE))
    backend = wrapped(backend, lambda name, read: down if name.startswith("slurm") else read)
    status, _, err = report(backend, command)
    assert status == 1 and HOSTILE in err and not os.path.exists("saved.json")


@pytest.mark.parametrize("source", ["logs", "curves"])
@pytest.mark.parametrize("command", ["mine", "metrics 48300_2", "compare 48300_0 48300_2", "where 43229"])  # fmt: skip
def test_a_lesser_source_that_fails_is_never_taken_for_an_empty_one(report, backend, command, source):  # fmt: skip
    down = Scripted(SourceError("it is down"))
    backend = wrapped(backend, lambda name, read: down if name == source else read)
    _, out, err = report(backend, command)
    assert out and ("No metric was found" not in out or "it is down" in err)


def test_no_name_of_a_metric_or_a_file_becomes_a_formula(report, tmp_path):
    (tmp_path / "run.csv").write_text("step,=1+1,@x\x1b[2J\u202e\n1,2,3\n2,3,4\n")
    _, out, _ = report(live_backend(Settings()), "metrics run.csv --csv --columns name -n")
    assert set(out.split()) == {"'=1+1", "'@x\ufffd[2J\ufffd"}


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
        "slurm_stacks": LookQuery(1, None, "slurm", "1", "1", ("n1",), True),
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
