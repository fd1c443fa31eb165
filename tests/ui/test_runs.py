"""My runs in the app and as reports: `mine`, curves, comparing, and running a job again."""

import re
import time

import pytest

from gpuview.model.backend import Actions, Outcome
from gpuview.model.finding import Finding
from gpuview.model.job import JobScript
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent
from gpuview.schedulers.slurm.submit_line import doubt_about, words_to_resubmit
from gpuview.text.cells import plain
from gpuview.text.page import shell_lines
from gpuview.views.jobs.again import advised_changes
from tests.support.app import demo, running
from tests.support.commands import by, gpuview, rows
from tests.support.states import job


def no_gpus(_request):
    time.sleep(0.5)  # the first frame does not wait so long
    raise Absent("no driver")


def line_of(ui, job_id):
    return next(line for line in ui.lines if job_id in line)


async def test_a_login_node_opens_on_my_runs_with_the_best_and_the_diverged_one_marked():
    async with running(demo(nvml=no_gpus)) as ui:
        await ui.sees("diverged")
        assert ui.app.main.pane.view.name == "mine" and "Free for you: " in ui.text
        assert "lr=0.001" in (best := line_of(ui, "48300_2")) and "loss" in best and "best" in best
        assert line_of(ui, "48300_3").startswith("✖") and ui.text.count("best") == 1


@pytest.mark.parametrize(
    ("settings", "readers", "view"),
    [(Settings(tab="gpus"), {"nvml": no_gpus}, "cluster"), (Settings(), {}, "node")],
)
async def test_a_named_tab_or_a_gpu_keeps_the_app_from_opening_there(settings, readers, view):
    async with running(demo(settings, **readers)) as ui:
        assert ui.app.main.pane.view.name == view


async def test_enter_on_a_sweep_draws_its_runs_over_each_other():
    async with running(demo(Settings(tab="mine")), wanted="name:lr-search") as ui:
        await ui.press("enter")
        await ui.sees("━━ 48300_2")
        assert ui.lines[1].startswith(" val_loss") and "log scale" not in ui.lines[1]
        assert "diverged" in line_of(ui, "48300_3")
        await ui.press("s")
        assert "log scale" in ui.lines[1]
        await ui.type("closs")
        await ui.press("enter")
        assert ui.lines[1].startswith(" loss")
        was_logarithmic = "log scale" in ui.lines[1]
        await ui.press("s")
        assert ("log scale" in ui.lines[1]) != was_logarithmic


async def test_c_chooses_the_metric_of_my_runs():
    async with running(demo(Settings(tab="mine")), wanted="name:lr-search") as ui:
        await ui.type("cval_loss")
        await ui.press("enter")
        assert {row.metric for row in ui.table.rows} == {"val_loss"}


async def test_marked_runs_are_compared():
    async with running(demo(Settings(tab="mine", read_only=True)), wanted="name:lr-search") as ui:
        await ui.press("space", "space", "D")
        await ui.sees("val_loss")
        assert line_of(ui, " lr ").split() == ["lr", "1e-05", "0.0001"] and "account" not in ui.text


def test_the_reports_agree_with_the_app():
    mine = by("id", rows("mine", "--demo"))
    assert [key for key, row in mine.items() if row["is_best"]] == ["48300_2"]
    assert mine["48300_3"]["differs"] == {"lr": "0.1"}
    points = rows("metrics", "48300_2", "--metric", "loss", "--demo")
    assert {each["name"] for each in points} == {"loss"} and points[-1]["value"] < 1
    differences = by("field", rows("compare", "48300_2", "48300_3", "--demo"))
    assert differences["verdict"]["values"] == [None, "diverged"] and "name" not in differences
    unknown = gpuview("metrics", "48300_2", "--metric", "lass", "--demo")
    assert "there is no metric 'lass'. There are: loss" in unknown.stdout + unknown.stderr


def submitting(**settings):
    sent = []

    def submit(failed, arguments):
        sent.append((failed.id, arguments))
        return [Outcome(True, "it was submitted")]

    backend = demo(Settings(tab="mine", **settings))
    return sent, backend._replace(actions=Actions(None, None, None, submit))


async def test_only_y_submits_a_failed_job_again_with_the_options_as_edited():
    sent, backend = submitting()
    async with running(backend, wanted="job:43225") as ui:
        await ui.press("R")
        await ui.sees("The script is today's file")
        await ui.press("enter", "e")
        await ui.type(" --time=9")
        await ui.press("enter")
        assert not sent and "--time=9" in ui.text
        await ui.press("y")
        await ui.until(lambda: sent)
    ((job_id, arguments),) = sent
    assert job_id == "43225" and "--time=9" in arguments


async def test_an_array_is_run_again_with_the_advice_of_all_its_failed_tasks():
    async with running(wanted="job:39900") as ui:
        await ui.press("5", "R")
        await ui.sees("--array=12-17,19,22")
        assert "--exclude=gpu17 " in line_of(ui, "sbatch") and "GPU memory" in ui.text


@pytest.mark.parametrize(("wanted", "read_only"), [("job:43225", True), ("job:43313", False)])
async def test_nothing_is_run_again_when_read_only_or_while_it_runs(wanted, read_only):
    async with running(submitting(read_only=read_only)[1], wanted=wanted) as ui:
        await ui.press("R")
        assert ui.table.rows and ui.app.screen is ui.app.main


@pytest.mark.parametrize(
    ("text", "arguments", "is_certain"),
    [
        ('python a.py "$@"', "--lr 0.1 --model big", True),
        ('python a.py "$@"', "--title two words", False),
        ('echo "$1" "$2"', "one two", True),
        ('echo "$1"', "one two", False),
        ("python -m submitit.core._submit", "", False),
        ("", "", False),
    ],
)
def test_a_line_whose_quoting_may_be_lost_is_only_shown(text, arguments, is_certain):
    command = ("a.sh", *arguments.split())
    script = JobScript(submit_line=" ".join(("sbatch", *command)), command=command)
    script = script._replace(file_lines=tuple(text.splitlines()))
    assert (doubt_about(job(1, workdir="/w"), script) is None) == is_certain


def test_advice_replaces_any_form_of_memory_and_spent_options_are_left_out():
    options = ("mem-per-cpu", "1G"), ("dependency", "afterok:3"), ("time", "5")
    script = JobScript(submit_line="sbatch", line_options=options, command=("a.sh",))
    words, _ = words_to_resubmit(job(1), script, "1,3", (("mem", "8G"),))
    assert words == ["--array=1,3", "--time=5", "--mem=8G"]


def test_every_node_that_a_task_blames_is_excluded_with_the_scripts_own():
    found = [Finding("gpu-fault", "bad", "", "", f"Use --exclude=gpu0{n}") for n in (6, 1)]
    script = JobScript(options=(("exclude", "gpu02"),))
    assert advised_changes(found, script) == (("exclude", "gpu[01-02,06]"),)


def test_a_long_command_is_never_broken_inside_quotes():
    lines = [plain(each) for each in shell_lines("sbatch --comment='a b c d e f' a.sh", 28)]
    assert lines == ["sbatch \\", "--comment='a b c d e f' \\", "a.sh"]


async def test_a_hang_is_drawn_as_trouble_from_the_moment_it_began():
    async with running(size=(100, 50), wanted="job:43229") as ui:
        await ui.press("v", "v")
        assert re.search(r"gpu03 +0 +alice▅+H{30,} +hung", ui.text)
    assert re.search(r"gpu03 0-7 .*▅H+ +100%", gpuview("why", "43229", "--demo").stdout)
