import signal
import threading

import pytest

from gpuview.model.backend import Actions, Outcome
from gpuview.model.job import Queue
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.sources.live import live_backend
from gpuview.sources.logs import LogTail
from tests.support.app import Scripted, demo, running
from tests.support.states import job
from tests.ui.test_app import jobs_tab


def recording(backend):
    sent = []

    def control(jobs, verb):
        sent.append((verb, [each.id for each in jobs]))
        return [Outcome(False, "1 was not cancelled: [denied]")]

    return sent, backend._replace(actions=Actions(None, control, None, None))


async def test_a_marked_process_is_signalled_only_after_a_yes(nvml, commands, spawn):
    target, bystander = spawn(), spawn()
    nvml.write("h100x8", f"0.proc = {target.pid} mem=9", f"1.proc = {bystander.pid} mem=9")
    async with running(live_backend(Settings(tab="procs"))) as ui:
        await ui.sees("/bin/sleep")
        await ui.press("space", "x", "k", "enter")
        assert "Send KILL to 1 process?" in ui.text
        await ui.press("enter", "n")
        assert target.poll() is None
        await ui.press("x", "down", "enter", "y")
        await ui.until(lambda: target.poll() is not None)
    assert (target.returncode, bystander.poll()) == (-signal.SIGTERM, None)


async def test_a_confirmation_acts_on_the_rows_it_named_though_the_table_moved():
    source, backend = jobs_tab(job(1), job(2), job(3))
    sent, backend = recording(backend)
    async with running(backend) as ui:
        await ui.press("space", "space", "x", "down", "enter")
        assert "Cancel 2 jobs?" in ui.text
        source.answer = Queue((job(7), job(8)))
        await ui.repoll()
        await ui.press("y")
        await ui.until(lambda: ui.notes)
        assert (sent, ui.notes) == ([("cancel", ["1", "2"])], ["1 was not cancelled: [denied]"])


async def test_a_typed_range_of_array_tasks():
    _, backend = jobs_tab(job(17, on=[0], id="16_0"), job(16, id="16_[1-19%2]", tasks=19))
    sent, backend = recording(backend)
    async with running(backend) as ui:
        await ui.press("x", "h", "enter", "4", "minus", "7", "enter")
        assert "16_[4-7]" in ui.text and "4 tasks" in ui.text
        await ui.press("y")
        await ui.until(lambda: sent == [("hold", ["16_[4-7]"])])


async def test_to_hold_all_tasks_leaves_the_running_ones_alone():
    _, backend = jobs_tab(job(17, on=[0], id="16_0"), job(16, id="16_[1-19%2]", tasks=19))
    sent, backend = recording(backend)
    async with running(backend) as ui:
        await ui.press("x", "h", "enter", "a", "enter", "y")
        await ui.until(lambda: sent == [("hold", ["16_[1-19%2]"])])


@pytest.mark.parametrize(
    ("tasks", "command"),
    [("4-7", "scancel '16_[4-7]'"), ("1-19", "scancel --state=PENDING '16_[1-19]'")],
)
async def test_the_command_that_is_shown_for_a_range(tasks, command):
    _, backend = jobs_tab(job(16, id="16_[1-19]", tasks=19))
    async with running(recording(backend)[1]) as ui:
        await ui.press("x", "c", "enter")
        await ui.type(tasks)
        await ui.press("enter")
        assert f"$ {command}" in ui.text


async def test_read_only_removes_the_keys():
    _, backend = jobs_tab(job(1), read_only=True)
    async with running(backend, size=(160, 24)) as ui:
        await ui.press("space", "x")
        assert ui.app.screen is ui.app.main and "x act" not in ui.text


def with_log(tmp_path, read=None):
    queue = Queue((job(5, on=[0], workdir=str(tmp_path), stdout="%j.out", stderr="%j.err"),))
    return demo(Settings(tab="jobs"), slurm=lambda _: queue, log=read or LogTail().read)


async def test_the_log_follows_searches_and_says_what_is_missing(tmp_path):
    (log := tmp_path / "5.out").write_text("[bold]the \x1b[31mneedle\x1b[0m\n" + "hay\n" * 500)
    async with running(with_log(tmp_path)) as ui:
        await ui.press("l")
        with log.open("a") as file:
            file.write("1%\r99%")
        await ui.sees(" 99%")
        await ui.type("/e NEEDLE")
        await ui.press("enter")
        assert "[bold]the needle" in ui.text and "End follows" in ui.text
        await ui.press("v")
        assert "5.err" in ui.text and "no such file" in ui.text


async def test_a_hung_file_system_does_not_freeze_the_app(tmp_path):
    gate = threading.Event()
    async with running(with_log(tmp_path, lambda _: gate.wait())) as ui:
        try:
            await ui.pilot.press("l")
            await ui.sees("no answer for")
            await ui.pilot.press("escape", "4")
            await ui.sees("bio01")
        finally:
            gate.set()


async def test_a_folded_array_stands_only_for_the_tasks_that_the_filter_kept():
    tasks = [job(20 + n, on=[n], id=f"16_{n}") for n in range(2)]
    _, backend = jobs_tab(*tasks, job(16, id="16_[2-19]", tasks=18))
    sent, backend = recording(backend)
    async with running(backend, wanted="state:running") as ui:
        await ui.press("x", "c", "enter", "a", "enter", "y")
        await ui.until(lambda: sent)
        assert sent == [("cancel", ["16_0", "16_1"])]


async def test_a_typed_range_keeps_apart_what_was_shown_running_and_waiting():
    _, backend = jobs_tab(job(17, on=[0], id="16_0"), job(16, id="16_[1-19]", tasks=19))
    sent = []
    backend = backend._replace(
        actions=Actions(None, lambda jobs, _: sent.extend(jobs) or [], None, None)
    )
    async with running(backend) as ui:
        await ui.press("x", "c", "enter", "0", "minus", "3", "enter", "y")
        assert [(each.id, each.state, each.tasks) for each in sent] == [("16_0", "RUNNING", 1), ("16_[1-3]", "PENDING", 3)]  # fmt: skip


async def test_a_large_log_scrolls_and_is_searched_beyond_what_is_loaded(tmp_path):
    (tmp_path / "5.out").write_text("".join(f"line {n} {'.' * 2000}\n" for n in range(2000)))
    async with running(with_log(tmp_path)) as ui:
        await ui.press("l")
        await ui.sees("line 1999 ")
        await ui.press("right", *["pageup"] * 10, "left")  # sideways, lines do not wrap
        await ui.sees("line 1779 ")
        await ui.type("/line 77 ")
        await ui.press("enter")
        await ui.sees("line 77 ")
        await ui.press("right", *["pagedown"] * 10, "left")
        await ui.sees("line 277 ")
        await ui.press("home")
        await ui.sees("line 0 ")
        await ui.type("/absent")
        await ui.press("enter")
        await ui.until(lambda: ui.notes == ["No 'absent'."])
        await ui.press("end")
        await ui.sees("line 1999 ")
        assert "following" in ui.text and ui.app.screen.view.count < 200


async def test_of_an_array_only_the_tasks_with_one_cause_are_requeued():
    # Slurm may still know the tasks. That Grid Engine's queue lacks them proves nothing.
    unknown = Scripted(SourceError("down"))
    sent, backend = recording(demo(Settings(tab="history"), slurm=unknown, slurm_mine=unknown))
    async with running(backend, wanted="job:39900") as ui:
        await ui.press("i", "x", "r", "e", "q", "enter")
        assert "8 tasks" in ui.text and "6 tasks" in ui.text
        await ui.type("oom")
        await ui.press("enter")
        assert "overwrites the log" in ui.text and "$ scontrol requeue" in ui.text
        await ui.press("y")
        assert [(verb, sorted(ids)) for verb, ids in sent] == [("requeue", [f"39900_{n}" for n in range(12, 18)])]  # fmt: skip


async def test_tasks_that_slurm_has_forgotten_get_a_line_to_run_and_no_command():
    sent, backend = recording(demo(Settings(tab="history")))
    async with running(backend, wanted="job:39900") as ui:
        await ui.press("x", "r", "e", "q", "enter", "f", "a", "i", "l", "enter")
        assert "sbatch --array=12-17,19,22" in ui.text and not sent


async def test_a_jobs_page_has_no_action_and_no_shell_when_read_only():
    async with running(demo(Settings(read_only=True)), job_id="43229") as ui:
        page = ui.app.screen
        await ui.press("x", "exclamation_mark")
        assert ui.app.screen is page and "stuck" in ui.text


async def test_a_plan_is_typed_and_a_mistake_is_told_at_once():
    async with running(demo(Settings(tab="jobs"))) as ui:
        await ui.press("v", "c")
        await ui.type("--gpus x")
        assert "'x' is not a number" in ui.text
        await ui.press("backspace", "9", "space", "minus", "N", "1", "enter")
        assert "9 GPUs" in ui.text and "no node has so many GPUs" in ui.text
