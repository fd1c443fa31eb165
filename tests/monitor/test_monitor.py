import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model import roles
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, Queue, Span
from gpuview.model.log import LogQuery
from gpuview.model.process import ProcessQuery
from gpuview.model.readings import WatchQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Closable, Releasable
from gpuview.monitor import early
from gpuview.monitor.early import EarlyMonitor
from gpuview.monitor.monitor import AWAY_AFTER_S, SLOW_POLL_S, Monitor
from gpuview.reports.reading import read_once
from gpuview.sources.live import live_backend
from gpuview.sources.registry import declare_sources
from gpuview.views.gpus.node import NODE_VIEW
from gpuview.views.history.view import RUNS_VIEW
from gpuview.views.jobs.queue import SLURM_JOBS_VIEW
from gpuview.views.needs import LOCAL_GPUS, gpu_processes
from gpuview.views.view import Scope
from tests.support.app import Scripted, demo, feeds, reader, wrapped
from tests.support.states import gpu, job, on_node, state_of

ALICE, BOB, CAROL = (HistoryQuery(users=(name,)) for name in ("alice", "bob", "carol"))


def history(query):
    return roles.HISTORY.request(query, scheduler="slurm")


class Bench:
    """A monitor whose work runs only when the test says so."""

    def __init__(self, *wanted, backend=None):
        self.wanted, self.pending, self.calls = list(wanted), [], []

        def counted(name, read):
            if isinstance(read, Closable | Releasable):
                return read
            return lambda query: self.calls.append((name, query)) or read(query)

        self.monitor = Monitor(
            wrapped(backend or demo(), counted),
            lambda _: self.wanted,
            lambda work, done: self.pending.append((work, done)),
        )

    def settle(self, *wanted):
        self.wanted = list(wanted) or self.wanted
        for _ in range(20):
            self.monitor.step()
            if not self.pending:
                return self.monitor.state
            while self.pending:
                work, done = self.pending.pop(0)
                done(work())
        pytest.fail("the monitor never comes to rest")


def test_only_what_is_wanted_is_polled_and_only_once():
    bench = Bench(roles.QUEUE.request(scheduler="slurm"), roles.QUEUE.request())
    assert set(bench.settle().jobs.rows) == {"slurm", "sge"}
    assert bench.calls == [("slurm", roles.QUEUE.usual), ("sge", None)]


def test_two_logs_are_open_at_once(tmp_path):
    (tmp_path / "a").write_text("first\n")
    (tmp_path / "b").write_text("second\n")
    queries = [LogQuery(str(tmp_path / name)) for name in "ab"]
    bench = Bench(*map(roles.LOG.request, queries), backend=live_backend(Settings()))
    bench.settle()
    with (tmp_path / "a").open("a") as file:
        file.write("more\n")
    bench.monitor.poll_now()
    snapshots = bench.settle().snapshots
    lines = [snapshots.first(roles.LOG, query).data.lines for query in queries]
    assert lines == [("first", "more"), ("second",)]


def test_a_scheduler_gets_two_queries_of_one_source_in_turn():
    bench = Bench(history(ALICE), history(BOB))
    bench.monitor.step()
    assert len(bench.pending) == 1
    runs = bench.settle().runs
    assert [{row.job.user for row in runs[query]} for query in (ALICE, BOB)] == [{"alice"}, {"bob"}]


def refreshing():
    """A bench on which Slurm's queue and Prometheus have answered once, and are due again."""
    bench = Bench(roles.QUEUE.request(scheduler="slurm"), roles.READINGS.request())
    bench.monitor.step()
    assert all(feeds(bench.monitor, name)[0].in_flight for name in ("slurm", "prometheus"))
    bench.settle()
    for name in ("slurm", "prometheus"):
        feeds(bench.monitor, name)[0]._finished -= 100
    bench.monitor.step()
    return bench, feeds(bench.monitor, "slurm")[0], feeds(bench.monitor, "prometheus")[0]


def finish_all_but(bench, *polls):
    while ready := [each for each in bench.pending if each[0] not in polls]:
        bench.pending.remove(ready[0])
        work, done = ready[0]
        done(work())
        bench.monitor.step()


def test_services_are_refreshed_in_turn_and_their_answers_shown_together():
    bench, slurm, prometheus = refreshing()
    assert slurm.in_flight and not prometheus.in_flight
    finish_all_but(bench, prometheus.poll)
    assert prometheus.in_flight
    assert bench.monitor.state.snapshots.first(roles.QUEUE) is not slurm.snapshot
    assert bench.settle().snapshots.first(roles.QUEUE) is slurm.snapshot


def test_a_service_is_refreshed_with_two_commands_at_once():
    wanted = roles.QUEUE, roles.NODES, roles.RESERVATIONS
    bench = Bench(*(role.request(scheduler="slurm") for role in wanted))
    bench.monitor.step()
    polled = list(bench.monitor.feeds.values())
    assert [feed.in_flight for feed in polled] == [True] * 3  # first answers wait for nothing
    bench.settle()
    for feed in polled:
        feed._finished -= 10_000
    bench.calls.clear()
    bench.monitor.step()
    assert [feed.in_flight for feed in polled] == [True, True, False]
    bench.settle()
    assert len(bench.calls) == 3


def test_nothing_waits_for_a_slow_service():
    bench, slurm, prometheus = refreshing()
    slurm._started -= SLOW_POLL_S
    bench.monitor.step()
    assert prometheus.in_flight
    finish_all_but(bench, slurm.poll)
    assert bench.monitor.state.snapshots.first(roles.HOUR_OF_READINGS) is prometheus.snapshot


def test_one_poll_of_the_driver_answers_all_its_queries():
    bench = Bench(*(roles.LOCAL_GPUS.request(frozenset(keys)) for keys in ("", "a", "b")))
    bench.settle()
    assert bench.calls == [("nvml", {"a", "b"})]


def test_an_answer_about_something_else_is_never_shown():
    bench = Bench(history(ALICE))
    bench.settle()
    bench.wanted = [history(BOB)]
    bench.monitor.step()
    assert bench.monitor.state.snapshots.first(roles.HISTORY, CAROL).status == "loading"
    assert list(bench.settle(history(CAROL)).runs) == [CAROL]


def test_a_sources_last_answer_is_kept_while_it_is_not_wanted():
    bench = Bench(history(ALICE))
    bench.settle()
    bench.settle(roles.VERSIONS.request())
    assert bench.settle(history(ALICE)).runs[ALICE]
    assert bench.calls == [("slurm_history", ALICE), ("versions", None)]


def test_an_absent_source_is_asked_another_query_only_on_request():
    source = Scripted(Absent("off"))
    bench = Bench(history(ALICE), backend=demo(slurm_history=source))
    bench.settle()
    assert bench.settle(history(BOB)).snapshots.first(roles.HISTORY, BOB, job(1)).status == "absent"
    assert source.requests == [ALICE]
    source.answer = History(window=Span(1, 2))
    bench.monitor.poll_now()
    feeds(bench.monitor, "slurm_history")[0]._finished -= 10
    assert bench.settle().snapshots.first(roles.HISTORY, BOB).data is source.answer


@given(
    st.lists(
        st.tuples(
            st.sampled_from([ALICE, BOB]),
            st.sampled_from([History(window=Span(1, 2)), SourceError("down"), Absent("off")]),
            st.booleans(),
        ),
        max_size=6,
    )
)
def test_whatever_came_before_polling_settles(polls):
    source = Scripted(None)
    bench = Bench(backend=demo(slurm_history=source))
    for query, source.answer, is_abandoned in polls:
        bench.wanted = [history(query)]
        if is_abandoned:
            bench.monitor.step()
        else:
            assert bench.settle().snapshots.first(roles.HISTORY, query, job(1)).status != "loading"
    assert len(source.requests) <= len(polls)


def test_probes_end_as_soon_as_nobody_wants_them():
    class Probes:
        is_closed = False

        def __call__(self, _query):
            return Listing()

        def close(self):
            self.is_closed = True

    probes = Probes()
    bench = Bench(roles.PROBES.request(WatchQuery("1", "1", (), 1)), backend=demo(watch=probes))
    assert bench.settle().probes and not probes.is_closed
    assert not bench.settle(roles.VERSIONS.request()).probes and probes.is_closed


def test_a_report_gives_up_on_a_driver_that_hangs(monkeypatch):
    monkeypatch.setattr("gpuview.monitor.once.LOCAL_TIMEOUT_S", 0.1)
    monkeypatch.setattr("gpuview.sources.registry.DRIVER_START_S", 0)
    gate = threading.Event()
    try:
        state = read_once(NODE_VIEW, Scope(), demo(nvml=lambda _: gate.wait()))
    finally:
        gate.set()
    assert state.snapshots.first(roles.LOCAL_GPUS).error.startswith("no answer for")
    assert state.jobs.rows["slurm"]


def test_a_report_takes_no_part_of_a_history_for_the_whole():
    read, answers = reader(demo(), "slurm_history"), iter([True, False])

    def fails_half_way(query):
        if next(answers):
            return replace(read(query), progress=0.5)
        raise SourceError("gone")

    state = read_once(RUNS_VIEW, Scope(), demo(slurm_history=fails_half_way))
    assert not state.runs and "failed" in RUNS_VIEW.sources(state, Scope()).statuses


@pytest.mark.parametrize("source", declare_sources(Settings()), ids=lambda source: source.name)
@pytest.mark.spawns
def test_every_source_can_be_opened(source, nvml, commands):
    commands.replay_slurm()
    commands.replay_sge()
    settings = Settings(prometheus="http://127.0.0.1:1", gpudash="/none", ssh="gpu01")
    assert callable(live_backend(settings).open_reader(source)) and not commands.calls()


@pytest.mark.spawns
def test_the_monitor_and_every_view_work_without_textual():
    imports = "import sys, gpuview.monitor.once, gpuview.views.catalogue, gpuview.reports.printing"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; assert 'textual' not in sys.modules"], check=True
    )


def test_the_jobs_of_an_old_queue_are_freed_by_a_worker():
    freed = []

    class Noted(Job):
        def __del__(self):
            freed.append(self.id)

    source = Scripted(Queue((Noted(*job(1)),)))
    bench = Bench(roles.QUEUE.request(scheduler="slurm"), backend=demo(slurm=source))
    bench.settle()
    source.answer = Queue((job(2),))
    feeds(bench.monitor, "slurm")[0]._finished -= 100
    for _ in "poll", "join":
        bench.monitor.step()
        work, done = bench.pending.pop()
        done(work())
    del work, done
    bench.monitor.step()
    assert [row.job.id for row in bench.monitor.state.jobs.rows["slurm"]] == ["2"] and not freed
    bench.settle()
    assert freed == ["1"]


def test_the_driver_is_let_go_during_a_pause_and_while_the_user_is_away(nvml, holds_driver):
    nvml.write("h100x8")
    bench = Bench(LOCAL_GPUS, backend=live_backend(Settings(refresh_s=60)))
    monitor = bench.monitor

    def is_held_after_a_poll():
        monitor.poll_now()
        assert bench.settle().local.gpus
        return holds_driver()

    assert is_held_after_a_poll()
    monitor.paused = True
    bench.settle()
    assert not holds_driver()
    monitor.paused = False
    assert is_held_after_a_poll()
    monitor.last_input -= AWAY_AFTER_S + 1
    assert not is_held_after_a_poll()


@pytest.mark.spawns
def test_a_report_waits_for_a_driver_that_is_slow_to_start(nvml, monkeypatch):
    monkeypatch.setattr("gpuview.monitor.once.LOCAL_TIMEOUT_S", 0.1)
    nvml.write("h200", "delay = 1500 nvmlInit*")
    assert read_once(NODE_VIEW, Scope(), live_backend(Settings())).local.gpus


@pytest.mark.parametrize(("due_in_s", "polled"), [(9, ["nvml", "processes"]), (15, ["nvml"])])
def test_the_processes_fall_in_step_with_the_gpus(due_in_s, polled):
    wanted = roles.LOCAL_GPUS.request(frozenset()), roles.PROCESSES.request(ProcessQuery())
    bench = Bench(*wanted, backend=demo(Settings(refresh_s=10)))
    bench.settle()
    bench.calls.clear()
    feeds(bench.monitor, "nvml")[0]._started -= 10
    feeds(bench.monitor, "processes")[0]._started -= 20 - due_in_s
    bench.settle()
    assert [name for name, _ in bench.calls] == polled


def test_polls_that_start_before_the_app_are_not_made_again():
    calls, may_answer, pending = [], threading.Event(), []

    def counted(name, read):
        return lambda query: calls.append(name) or (may_answer.wait() and read(query))

    wanted = [roles.QUEUE.request(scheduler="slurm")]
    monitor = EarlyMonitor(wrapped(demo(), counted), lambda _: wanted)
    monitor.catch_up()  # it returns, although Slurm does not answer
    monitor.hand_over(lambda _: wanted, lambda work, done: pending.append((work, done)))
    may_answer.set()
    while pending:
        work, done = pending.pop()
        done(work())
        monitor.step()
    assert calls == ["slurm"] and monitor.state.jobs.rows["slurm"]


def test_before_the_app_starts_the_gpus_processes_are_read_too(monkeypatch):
    monkeypatch.setattr(early, "LONGEST_CATCH_UP_S", 60)
    monitor = EarlyMonitor(demo(), lambda state: [LOCAL_GPUS, gpu_processes(state)])
    monitor.catch_up()
    assert monitor.state.gpu_pids and not monitor.awaits_local_answer
    assert monitor.state.local.host.processes.keys() == monitor.state.gpu_pids


def test_on_a_login_node_the_app_reads_no_process_for_the_queue():
    def asks(state, scope):
        return roles.PROCESSES in {
            each.role for each in SLURM_JOBS_VIEW.needs(state, scope).requests
        }

    live = Scope(is_live=True)
    assert not asks(state_of(), live)
    assert asks(on_node([gpu(0)]), live) and asks(state_of(), Scope())
