import gc
import threading
import weakref

import pytest

from gpuview.model import roles
from gpuview.model.job import Queue
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.monitor import monitor
from gpuview.sources.live import live_backend
from gpuview.ui.pane import Pane
from gpuview.views.jobs import queue
from gpuview.views.questions import QUESTIONS
from gpuview.views.tabs import TABS, empty_views
from tests.support.app import Scripted, demo, reader, running, wrapped
from tests.support.states import job


def jobs_tab(*jobs, **settings):
    source = Scripted(Queue(jobs))
    return source, demo(Settings(tab="jobs", **settings), slurm=source, slurm_mine=source)


async def test_the_first_frame_needs_no_source_and_keys_work_meanwhile():
    gate = threading.Event()
    waiting = wrapped(demo(), lambda _, read: lambda query: gate.wait() and read(query))
    async with running(waiting, settle=False) as ui:
        try:
            await ui.sees("Waiting for nvml")
            await ui.pilot.press("3")
            await ui.sees("Waiting for slurm")
        finally:
            gate.set()
        await ui.sees("running")


async def test_a_tab_mounts_on_its_first_visit():
    async with running() as ui:
        assert len(ui.app.query(Pane)) == 1
        await ui.press("tab", "shift+tab", "shift+tab")
        assert len(ui.app.query(Pane)) == 3 and ui.app.main.pane.tab.name == "history"


def without(*names):
    return demo(**{name: Scripted(Absent("none here")) for name in names})


@pytest.mark.parametrize(
    ("absent", "keys", "dimmed"),
    [
        ((), "3", []),
        (("nvml",), "", []),
        (("sge",), "", ["hosts"]),
        (("slurm", "slurm_nodes", "slurm_mine"), "", ["jobs"]),
        (("slurm_history",), "5 1", ["history"]),
    ],
)
async def test_a_tab_with_nothing_to_show_is_dimmed_and_stays(absent, keys, dimmed):
    async with running(without(*absent)) as ui:
        await ui.press(*keys.split())
        tabs = ui.app.main.query_one("TabbedContent")
        faint = [tab.name for tab in TABS if tabs.get_tab(tab.name).styles.text_opacity < 1]
        assert faint == dimmed and all(tab.title in ui.lines[0] for tab in TABS)


async def test_the_views_that_need_a_gpu_or_telemetry_are_known_to_be_empty():
    async with running(without("nvml", "prometheus")) as ui:
        await ui.press("1")
        empty = [empty_views(tab, ui.app.state) for tab in TABS]
        assert empty == [["node", "idle"], ["on GPUs"], [], [], []]
        assert ("node", "empty") in ui.app.main.pane.view_bar.line(78)
        await ui.press("v", "v")
        assert "Nothing measures the GPUs from here" in ui.text


async def test_on_a_login_node_the_first_tab_shows_the_cluster():
    async with running(demo(nvml=Scripted(Absent("no driver", "Go to a GPU node.")))) as ui:
        await ui.press("1")
        await ui.sees("For you")
        await ui.press("2")
        assert ui.app.main.pane.view.name == "all"
        await ui.press("v")
        assert (
            "no driver" in ui.text
            and "Go to a GPU node." in ui.text
            and "v shows the 'all' view" in ui.text
        )


async def test_the_filter_is_live_narrows_every_tab_and_clears():
    async with running() as ui:
        await ui.type("/user:carol")
        assert "2 of 8" in ui.text
        await ui.press("enter")
        for tab in "12345":
            await ui.press(tab)
            table, rows = ui.app.main.pane.view.table, ui.table.rows
            assert rows and all("carol" in table.values(row, "user") for row in rows)
        await ui.press("1", "escape")
        assert len(ui.table.rows) == 8 and "user:carol" not in ui.text


async def test_a_mistake_gets_a_hint_and_escape_restores_the_filter():
    async with running(wanted="user:bob") as ui:
        await ui.type("/usr:x")
        await ui.press("enter")
        assert "did you mean 'user'" in ui.text
        await ui.press("escape")
        assert str(ui.app.main.choices.filter) == "user:bob" and "did you mean" not in ui.text


async def test_mine_user_and_job_keys():
    async with running(wanted="partition:gpu") as ui:
        assert "ignored here" in ui.text
        await ui.press("m")
        assert len(ui.table.rows) == 2
        await ui.press("m", "u", "h", "i", "enter")
        assert str(ui.app.main.choices.filter) == "partition:gpu user:hiro"
        await ui.press("escape", "home", "j", "j", "f", "3")
        assert [row.job.user for row in ui.table.rows] == ["bob"]


async def test_history_asks_for_a_user_only_once_the_term_is_entered():
    backend, asked = demo(Settings(tab="history")), []
    read = reader(backend, "slurm_history")
    async with running(
        demo(Settings(tab="history"), slurm_history=lambda r: asked.append(r.users) or read(r))
    ) as ui:
        await ui.type("/user:carol")
        assert set(asked) == {("alice",)}
        await ui.press("enter")
        assert asked[-1] == ("carol",) and {row.job.user for row in ui.table.rows} == {"carol"}


async def test_no_call_for_the_cursor_the_filter_or_a_tab_switch():
    source, backend = jobs_tab(*map(job, range(1, 50)))
    async with running(backend) as ui:
        await ui.press("j", "pagedown", "end", "slash", "b", "enter", "1", "3", "S")
        assert len(source.requests) == 1


async def test_an_outage_keeps_dimmed_rows_with_the_cause_and_recovers():
    source, backend = jobs_tab(job(1, "alice", on=[0]))
    async with running(backend) as ui:
        source.answer = SourceError("squeue: Unable to contact [the] controller")
        await ui.repoll()
        assert (
            "job1" in ui.text
            and "Unable to contact [the] controller" in ui.text
            and "stale" in ui.lines[-1]
        )
        assert all("stale" in tones for _, tones in ui.table.line(0)[:-1]) and not ui.notes
        source.answer = Queue((), ended=(job(1, "alice", on=[0], state="FAILED"),))
        await ui.repoll()
        assert "The queue is empty" in ui.text and "stale" not in ui.text
        assert ui.notes == ["Your job 1 job1: failed after 2h"]


async def test_a_failure_never_looks_like_an_empty_queue_or_touches_another_tab():
    async with running(demo(Settings(tab="jobs"), slurm=Scripted(SourceError("refused")))) as ui:
        assert "slurm failed: refused" in ui.text and "empty" not in ui.text
        await ui.press("4")
        assert "bio01" in ui.text and "refused" not in ui.text


async def test_the_cursor_follows_its_row_and_pause_holds_the_screen():
    source, backend = jobs_tab(*map(job, range(10, 60)))
    async with running(backend) as ui:
        await ui.press("pagedown", "pagedown", "k")
        followed, line = ui.table.current.job.id, ui.table.cursor - ui.table.top
        source.answer = Queue(tuple(map(job, range(1, 60))))
        await ui.press("p")
        await ui.repoll()
        assert "PAUSED" in ui.text and len(ui.table.rows) == 50 and len(source.requests) == 1
        await ui.press("p")
        assert (len(ui.table.rows), ui.table.current.job.id, ui.table.cursor - ui.table.top) == (
            59,
            followed,
            line,
        )


async def test_polling_slows_when_nobody_is_there_and_says_so():
    async with running() as ui:
        ui.app.monitor.last_input -= 16 * 60
        ui.app.step()
        await ui.sees("polling slowed")
        await ui.press("j")
        assert "polling slowed" not in ui.text


async def test_sort_group_drill_and_copy():
    _, backend = jobs_tab(job(1, "ann", on=[0]), job(2, "bob", on=[1, 2]), job(3, "bob", on=[3]))
    async with running(backend) as ui:
        await ui.press("s", "g", "p", "u", "s", "enter")
        assert [row.job.id for row in ui.table.rows] == ["2", "1", "3"] and "GPUs▼" in ui.text
        await ui.press("S", "y")
        assert ui.app.clipboard == "1"
        await ui.press("g", "enter")
        assert [(group.name, len(group.rows)) for group in ui.table.rows] == [
            ("bob", 2),
            ("ann", 1),
        ]
        await ui.press("enter")
        assert [row.job.id for row in ui.table.rows] == ["2", "3"]


async def test_a_sort_keeps_the_totals_and_a_filter_counts_them_again(monkeypatch):
    counted, count = [], queue.states_in_words
    monkeypatch.setattr(queue, "states_in_words", lambda rows: counted.append(rows) or count(rows))
    _, backend = jobs_tab(job(1, "alice", on=[0]), job(2, "bob", on=[1]))
    async with running(backend) as ui:
        await ui.press("p")  # or a new reading would rightly count them again
        counted.clear()
        await ui.press("S")
        assert [row.job.id for row in ui.table.rows] == ["2", "1"]
        assert "2 running" in ui.text and not counted
        await ui.press("m")
        assert "1 running" in ui.text and counted


async def test_the_mouse():
    async with running() as ui:
        ui.click(32, 0)
        await ui.settle()
        left, top = ui.table.region.offset
        ui.click(left + 12, top)
        await ui.settle()
        ui.click(left + 12, top + 4)
        await ui.settle()
        assert "Name▲" in ui.text and ui.table.cursor == 3


async def test_y_on_the_cluster_copies_srun_options():
    async with running(wanted="type:v100") as ui:
        await ui.press("v", "y")
        assert ui.app.clipboard == "--partition=gpu --gres=gpu:v100:1"


async def test_a_waiting_job_explains_itself():
    async with running(wanted="user:alice state:pending") as ui:
        await ui.press("3")
        for text in (
            "higher priority",
            "Slurm says: Priority",
            "start estimate",
            "#3 of",
            "matching GPUs free",
        ):
            assert text in ui.text
        await ui.press("enter")
        assert "age 826 + fair share 4956 + QoS 2478" in ui.text and "8260" in ui.text


async def test_slow_readings_are_asked_for_only_while_shown():
    async with running() as ui:
        await ui.press("enter")
        assert "PCIe traffic" in ui.text and "Temp 69°" in ui.text
        await ui.press("escape", "r")
        await ui.until(lambda: ui.app.state.snapshots.first(roles.LOCAL_GPUS).query == frozenset())


@pytest.mark.parametrize(("count", "rows"), [(8, 8), (16, 16)])
async def test_eight_gpus_and_their_top_processes_fit_and_sixteen_scroll(
    nvml, commands, spawn, count, rows
):
    pids = [spawn().pid for _ in range(16)]
    uses = [f"{at % 8}.proc = {pid} mem={9000 - at}" for at, pid in enumerate(pids)]
    nvml.write("h100x8", f"count = {count}", *uses)
    async with running(live_backend(Settings())) as ui:
        await ui.sees("/bin/sleep")
        assert len(ui.table.rows) == rows
        if count == 8:
            assert all(str(pid) in ui.text for pid in pids[:8]) and ui.table.page_height == 8
        else:
            await ui.press("end")
            assert ui.table.top > 0 and any(line.startswith(" 15 ") for line in ui.lines)


async def test_help_lists_the_keys_and_columns_of_this_tab():
    async with running(size=(100, 100)) as ui:
        await ui.press("3", "question_mark")
        for text in ("the job's log", "user:alice,bob", "Time used, of its limit"):
            assert text in ui.text
        assert "move along time" not in ui.text


async def test_a_users_own_columns_and_theme():
    settings = Settings(tab="jobs", theme="light", columns=(("jobs", ("qos", "id")),))
    async with running(demo(settings), wanted="user:bob") as ui:
        assert ui.lines[2].split() == ["QoS", "Job"] and not ui.app.current_theme.dark
        assert {row.job.user for row in ui.table.rows} == {"bob"}


async def test_the_command_palette_runs_a_key():
    async with running() as ui:
        await ui.press("ctrl+p")
        await ui.type("next view")
        await ui.sees("key: v")
        await ui.press("enter")
        await ui.sees("For you")


async def test_spare_lines_hold_graphs_that_fit():
    async with running(size=(131, 40)) as ui:
        assert "GPU 5 28%" in ui.text and "…" not in ui.text


async def test_an_unknown_host_gets_the_nearest():
    async with running(demo(Settings(tab="hosts")), wanted="host:bi001") as ui:
        assert "no host 'bi001'; did you mean 'bio" in ui.text


async def test_a_users_own_columns_are_also_those_that_are_searched_and_offered_for_sorting(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    jobs = job(1, workdir="/scratch/needle"), job(2, name="needle", workdir="/home")
    _, backend = jobs_tab(*jobs, columns=(("jobs", ("workdir", "id")),))
    async with running(backend, wanted="needle") as ui:
        assert [row.job.id for row in ui.table.rows] == ["1"]
        await ui.press("s")
        assert "Its working folder" in ui.text and "The job's name" not in ui.text
        await ui.press("escape", "e", "enter")
        await ui.until(lambda: ui.notes)
    assert next(tmp_path.glob("*.csv")).read_text().startswith("id,name,user,")


@pytest.mark.parametrize("width", [40, 60, 80, 130])
async def test_the_footer_shows_whole_keys_and_always_help_and_quit(width):
    async with running(size=(width, 24)) as ui:
        assert ui.lines[-1].rstrip().endswith("? help  q quit")
        assert all(
            key.region.x >= 0 and key.region.right <= width for key in ui.app.query("FooterKey")
        )
        assert ("/ filter" in ui.lines[-1]) == (width >= 80) and (
            "v view" in ui.lines[-1] or width < 60
        )


async def test_dragging_the_scrollbar_keeps_the_cursor_in_view():
    _, backend = jobs_tab(*map(job, range(100, 400)))
    async with running(backend) as ui:
        ui.table.scroll_to(y=150, animate=False)
        await ui.settle()
        assert ui.table.current.job.id == "250" and "job250" in ui.lines[3]


async def test_the_scrollbar_follows_small_steps_and_reaches_both_ends():
    _, backend = jobs_tab(*map(job, range(1000, 3000)))
    async with running(backend) as ui:
        scrollbar = ui.table.vertical_scrollbar
        await ui.press("end")
        assert scrollbar.position == ui.table.max_scroll_y > 1900
        for _ in range(100):
            ui.table.action_step(-1)
        assert 0 <= scrollbar.position - ui.table.top < 2000 / ui.table.size.height / 8
        await ui.press("home")
        assert scrollbar.position == 0


async def test_the_join_never_runs_in_the_uis_thread(monkeypatch):
    threads, join = set(), monitor.join

    def spy(*arguments, **options):
        threads.add(threading.current_thread())
        return join(*arguments, **options)

    monkeypatch.setattr(monitor, "join", spy)
    async with running() as ui:
        await ui.press("v", "3", "5")
    assert threads and threading.current_thread() not in threads


async def test_the_keys_that_the_footer_has_replaced_are_freed():
    async with running() as ui:
        keys = weakref.WeakSet()
        for tab in "35" * 4:
            await ui.press(tab)
            keys.update(ui.app.main.query("FooterKey"))
        gc.collect()
        assert 0 < len(keys) <= 3 * len(ui.app.main.query("FooterKey"))


async def test_the_footer_stays_under_a_popup_and_follows_its_answer():
    async with running() as ui:
        await ui.press("3")
        keys = list(ui.app.main.query("FooterKey"))
        await ui.press("u")
        assert keys and list(ui.app.main.query("FooterKey")) == keys
        assert "esc clear" not in ui.lines[-1]
        await ui.press("enter")
        await ui.sees("esc clear")


async def test_a_filter_longer_than_its_line_shows_its_end():
    async with running(size=(40, 24)) as ui:
        await ui.press("slash")
        await ui.type("a" * 50 + "end")
        assert ui.lines[-3].rstrip().endswith("aaaend")


async def test_the_table_does_not_move_at_the_first_key_of_a_filter():
    async with running() as ui:
        await ui.press("3", "slash")
        before = ui.table.region
        await ui.type("a")
        assert ui.table.region == before


@pytest.mark.parametrize(
    ("typed", "question", "answer"),
    [
        ("waste", "Who wasted most", "Wasted"),
        ("broken nodes", "nodes are sick", "finding:bad"),
        ("stop", "should I stop", "diverged"),
        ("why is my job pending", "does my job wait", "state:pending"),
        ("out of memory", "fail or die", "GPU OOM"),
        ("gpu hours", "did an account use", "by account"),
    ],
)
async def test_the_palette_finds_a_question_and_goes_to_its_answer(typed, question, answer):
    async with running() as ui:
        await ui.press("enter", "ctrl+p")
        await ui.sees("How are my runs doing")
        assert "How are my runs doing" in ui.lines[8]
        await ui.type(typed)
        await ui.until(lambda: question in ui.lines[8] and "What would start" not in ui.text)
        await ui.press("enter")
        await ui.sees(answer)
        assert ui.app.screen is ui.app.main


async def test_every_question_leads_to_a_view_with_rows():
    async with running() as ui:
        for question in QUESTIONS:
            ui.app.main.call_next(ui.app.main.answer, question)
            await ui.settle()
            assert ui.table.rows or question.view == "plan", question
