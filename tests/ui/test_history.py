import csv
import json
from dataclasses import replace

from gpuview.model import roles
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.units import DAY
from gpuview.views.jobs.run_columns import RUNS
from tests.support.app import NOON, Scripted, demo, reader, running

HISTORY = Settings(tab="history")


async def test_scope_keys_and_a_typed_range():
    async with running(demo(HISTORY)) as ui:
        assert "alice · Mar 06 14:02 to Mar 13 14:02" in ui.text
        await ui.press("a", "t")
        await ui.type("last")
        await ui.press("enter")
        assert "all users · Feb 01 00:00 to Mar 01 00:00" in ui.text
        await ui.press("t")
        await ui.type("03/04/26")
        assert "day or month first" in ui.text


async def test_usage_has_a_chart_a_column_for_each_type_and_opens_a_day():
    async with running(demo(HISTORY)) as ui:
        await ui.press("a", "v")
        assert "GPU-hours a day" in ui.text and any(
            line.split()[:5] == "Account GPU-h a100 h100 v100".split() for line in ui.lines
        )
        await ui.press("g", "d", "enter", "j", "enter")
        assert "Mar 07 00:00 to Mar 08 00:00" in ui.text and "Name" in ui.text


def is_stopped(ui):
    return all(each.once for each in ui.app.requests(ui.app.state) if each.role is roles.HISTORY)


async def test_a_long_load_says_that_it_is_incomplete_and_can_be_stopped():
    read, calls = reader(demo(), "slurm_history"), []

    def endless(request):
        calls.append(request)
        return replace(read(request), progress=0.25)

    async with running(demo(HISTORY, slurm_history=endless)) as ui:
        await ui.sees("newest 25% is loaded, so totals are incomplete. Esc stops")
        await ui.press("escape")
        assert "r goes on" in ui.text and is_stopped(ui)
        before = len(calls)
        await ui.press("r")
        await ui.until(lambda: len(calls) > before)


async def test_anothers_log_is_read_only_when_asked_for():
    scans = Scripted(Listing())
    async with running(demo(HISTORY, logs=scans), wanted="user:carol state:failed") as ui:
        await ui.press("enter")
        assert "exit code 1" in ui.text and "not read unasked" in ui.text
        assert not [each for asked in scans.requests for each in asked if "carol" in repr(each)]
        await ui.press("l")
        assert "following" in ui.text and "loss.backward()" in ui.text


async def test_the_page_looks_for_the_log_where_the_newer_record_says():
    read = reader(demo(), "slurm_history")

    def before_the_folder_was_recorded(request):
        history = read(request)
        return replace(history, rows=tuple(run._replace(workdir=None) for run in history.rows))

    settings = HISTORY._replace(read_logs=True)
    backend = demo(settings, slurm_history=before_the_folder_was_recorded)
    async with running(backend, wanted="user:carol state:failed") as ui:
        await ui.press("enter")
        await ui.sees("/scratch/carol/rlhf-reward/rlhf-reward-43088.out")
        assert "It ran out of GPU memory" in ui.text
        await ui.press("l")
        assert "following" in ui.text and "/scratch/carol/rlhf-reward/" in ui.text


async def test_export_saves_the_rows_shown_and_never_overwrites_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (kept := tmp_path / "a.json").write_text("precious")
    async with running(wanted="user:carol") as ui:
        ui.notes.clear()  # of the demo's hung job
        await ui.press("e", "enter")
        await ui.until(lambda: ui.notes)
        (saved,) = tmp_path.glob("gpuview-gpus-*.csv")
        assert [(row["index"], row["demo"]) for row in csv.DictReader(saved.open())] == [
            ("3", "DEMO"),
            ("4", "DEMO"),
        ]
        for answer in "ny":
            assert kept.read_text() == "precious"
            await ui.press("e")
            await ui.type("a.json")
            await ui.press("enter")
            await ui.sees("Overwrite this file?")
            await ui.press(answer)
        await ui.until(lambda: len(ui.notes) == 2)
        assert len(json.loads(kept.read_text())["rows"]) == 2
        await ui.press("e")
        await ui.type("no/b.csv")
        await ui.press("enter")
        await ui.until(lambda: "no/b.csv: No such file or directory" in ui.notes)


async def test_the_timeline_reaches_further_back_on_request():
    async with running() as ui:
        await ui.press("v", "v", "t", "7", "enter")
        assert "last 7d" in ui.text and ui.table.rows[0].samples[0].time < NOON - 6 * DAY
        await ui.type("/user:nobody")
        assert "nobody has no GPU here" in ui.text


async def test_all_users_takes_the_place_of_only_mine():
    async with running(demo(HISTORY)) as ui:
        await ui.press("m", "a")
        assert "all users · " in ui.text and "user:alice" not in ui.text


async def test_a_persons_worst_jobs_are_one_key_from_the_top_wasters():
    async with running(demo(HISTORY)) as ui:
        await ui.press("v", "a", *"guser", "enter", *"swas", "enter")
        assert "■ carol" in ui.text and "7 others" in ui.text
        await ui.press("enter")
        wasted = [RUNS.fields["wasted"].value(row) for row in ui.table.rows[:20]]
        assert {row.job.user for row in ui.table.rows} == {"bob"} and "Wasted▼" in ui.text
        assert wasted == sorted(wasted, reverse=True) and wasted[0] > 200


async def test_a_group_of_two_fields_opens_on_both():
    async with running(demo(HISTORY)) as ui:
        await ui.press("v", "a", *"gweek", "comma", *"type", "enter", "enter")
        assert "Mar 02 00:00 to Mar 09 00:00" in ui.text and "type:a100" in ui.text
