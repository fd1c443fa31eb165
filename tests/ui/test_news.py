"""The app tells of my jobs: once for each event, and outside its own screen too."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gpuview.analysis.news import news
from gpuview.model.history import History
from gpuview.model.job import Queue, Span
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.units import HOUR, MINUTE
from gpuview.sources import notify
from gpuview.ui.alerts import notification_sequence
from tests.support.app import NOON, Scripted, demo, feeds, running
from tests.support.commands import GPUVIEW
from tests.support.states import job
from tests.support.terminal import Terminal
from tests.ui.test_app import jobs_tab

WAITING = job(12, "alice", submit=NOON - 8000, reason="Priority")
RUNNING = job(12, "alice", on=[0], submit=NOON - 8000, start=NOON - 7200, limit_s=9 * HOUR)
FAILED = RUNNING._replace(state="FAILED", end=NOON)


async def test_each_event_is_told_once_and_an_outage_is_no_end():
    source, backend = jobs_tab(WAITING)
    told = []
    late = RUNNING._replace(elapsed_s=9 * HOUR - 10 * MINUTE)
    answers = Queue((RUNNING,)), SourceError("down"), Queue((late,)), Queue((late,)), Queue((), ended=(FAILED,)), Queue((), ended=(FAILED,))  # fmt: skip
    async with running(
        backend._replace(notify=lambda events: told.extend(events.values()) or [])
    ) as ui:
        for source.answer in answers:
            await ui.repoll()
    assert ui.notes == [
        f"Your job 12 job12: {what}"
        for what in ("started", "10m left of its time limit", "failed after 2h")
    ]
    assert [json.loads(each)["event"] for each in told] == ["started", "near-limit", "ended"]


async def test_my_jobs_are_polled_as_often_while_i_am_away():
    source, backend = jobs_tab(WAITING)
    async with running(backend._replace(clock=time.time)) as ui:
        ui.app.monitor.last_input = time.monotonic() - HOUR
        ui.app.step()
        await ui.settle()
        source.answer = Queue((RUNNING,))
        for feed in feeds(ui.app.monitor, "slurm_mine"):
            feed._finished -= 70
        ui.app.step()
        await ui.until(lambda: ui.notes == ["Your job 12 job12: started"])


async def test_the_history_shows_an_end_with_the_news_and_asks_accounting_no_more():
    queue, history = (
        Scripted(Queue((RUNNING,))),
        Scripted(History((RUNNING,), window=Span(1, NOON))),
    )
    backend = demo(Settings(tab="history"), slurm=queue, slurm_mine=queue, slurm_history=history, sge_history=Scripted(History((), window=Span(1, NOON))))  # fmt: skip
    async with running(backend) as ui:
        queue.answer = Queue((), ended=(FAILED,))
        await ui.repoll()
        assert ui.notes and [row.job.state for row in ui.table.rows] == ["FAILED"]
        assert len(history.requests) == 1


def test_news_reaches_the_terminal_itself():
    with Terminal([GPUVIEW, "--demo"], env={"TMUX": "", "VTE_VERSION": "7"}) as terminal:
        terminal.until(lambda: b"\x1bPtmux;\x1b\x1b]777;notify;gpuview;DEMO " in terminal.output)
        assert b"\x07" in terminal.output and b"\x1b]2;gpuview: DEMO " in terminal.output
        terminal.send("j")
        terminal.until(lambda: b"\x1b[23;2t" in terminal.output)


def test_a_terminal_gets_one_form_of_notification():
    assert notification_sequence("a;b", {}) == "\x1b]9;gpuview: a;b\x1b\\"
    assert notification_sequence("a;b", {"TERM": "foot"}) == "\x1b]777;notify;gpuview;a,b\x1b\\"


def test_the_users_program_gets_each_event_on_its_input_and_meets_no_shell(commands, tmp_path):
    commands.add("tell", f"cat >> {tmp_path}/got")
    assert notify.notify("tell 'a b' $HOME;", {"a": "{}", "b": "[]"}) == []
    assert (tmp_path / "got").read_text() == "{}\n[]\n"
    assert commands.calls() == ["tell a b $HOME;"] * 2


@pytest.mark.parametrize(
    ("program", "said"), [("hangs", "no answer in 0.2 s"), ("missing", "no 'missing' on the PATH")]
)
def test_a_program_that_fails_is_told(commands, monkeypatch, program, said):
    commands.add("hangs", "sleep 600")
    monkeypatch.setattr(notify, "TIMEOUT_S", 0.2)
    ((done, message),) = notify.notify(program, {"a": "{}"})
    assert not done and said in message


def test_apps_that_see_the_same_event_run_the_program_once(commands, tmp_path):
    commands.add("tell", f"cat >> {tmp_path}/got")
    (seen_ending,) = news(Queue((RUNNING,)), Queue((), ended=(FAILED,)), RUNNING.user)
    (seen_gone,) = news(Queue((RUNNING,)), Queue(()), RUNNING.user)
    apps = [{event.identity: "ended"} for event in (seen_ending, seen_gone) * 4]
    with ThreadPoolExecutor(len(apps)) as pool:
        assert not any(pool.map(partial(notify.notify, "tell"), apps))
    notify.notify("tell", {**apps[0], "another": "started"})
    assert (tmp_path / "got").read_text() == "ended\nstarted\n"
