"""How a tab uses its room, and leads to what is wrong."""

import re
import sys

import pytest

from gpuview.model.job import Queue
from gpuview.model.snapshot import SourceError
from gpuview.ui.screens.help import TASKS
from gpuview.ui.widgets.log_view import wrapped as wrapped_line
from tests.support.app import demo, running, wrapped
from tests.support.states import job
from tests.ui.test_actions import recording, with_log
from tests.ui.test_app import jobs_tab

VIEWS = ("", "v", "v v", "v v v", "2", "2 v", "3", "4", "4 v", "5", "5 v")


@pytest.mark.parametrize(
    ("size", "place"),
    [((159, 44), None), ((160, 24), "beside"), ((80, 45), "below"), ((220, 60), "beside")],
)
async def test_the_rows_page_shows_where_there_is_room(size, place):
    async with running(size=size) as ui:
        await ui.press("3", "j")
        found = [(y, line.index("Job 43162 ─")) for y, line in enumerate(ui.lines) if "Job 43162 ─" in line]  # fmt: skip
        assert ["beside" if y == 1 and x > 80 else "below" for y, x in found] == [place] * bool(
            place
        )
        await ui.press("d")
        assert "Job 43162 ─" not in ui.text


@pytest.mark.parametrize("keys", ["", "v", "2", "3", "3 end", "4", "5"])
async def test_moving_with_the_page_in_sight_asks_no_source_for_anything(keys):
    asked = set()

    def noting(name, read):
        return lambda query: asked.add((name, query)) or read(query)

    async with running(wrapped(demo(), noting), size=(200, 50)) as ui:
        await ui.press(*keys.split())
        before, pages = set(asked), set()
        for key in "jjkkk":
            await ui.press(key)
            pages.add(ui.lines[1].partition("│")[2])
        assert asked == before and len(pages) >= 3


async def test_the_page_follows_the_cursor_before_a_frame_can_be_painted():
    async with running(size=(160, 24)) as ui:
        await ui.press("3")
        ui.table.action_step(1)
        assert "Job 43162 ─" in ui.lines[1]


async def test_the_page_follows_the_filter_and_keeps_its_full_height():
    async with running(size=(160, 24)) as ui:
        await ui.press("3")
        for _ in range(4):
            await ui.press("m")
            assert f"Job {ui.table.current.job.id} ─" in ui.lines[1]
            assert all("│" in line for line in ui.lines[1:-1])


async def test_a_painted_line_is_freed_without_the_garbage_collector():
    async with running() as ui:
        line = ui.table.render_line(1)
        references = sys.getrefcount(line)
        assert [part.text for part in line.divide([80])] == [line.text]
        assert sys.getrefcount(line) == references
        assert [part.text for part in line.divide([9, 80])] == [line.text[:9], line.text[9:]]


async def test_an_empty_column_gives_way_and_a_constant_one_moves_up():
    source, backend = jobs_tab(job(1, on=[0]), job(2, "cy", on=[1]))
    async with running(backend, size=(140, 14)) as ui:
        assert "Partition gpu" in ui.lines[1]
        assert ui.lines[2].split() == "Job Name User State GPUs Time Where / why".split()
        source.answer = Queue((job(1, on=[0]), job(2, "cy", on=[1], partition="long")))
        await ui.repoll()
        assert "Partition" not in ui.lines[1] and "Partition" in ui.lines[2]


async def test_long_names_never_push_out_util_and_keep_their_ends():
    names = (f"finetune-llama-70b-instruct-on-everything-lr3e-4-seed{at}" for at in range(2))
    jobs = [
        job(9_000_000 + at, f"a-long-user-name{at}", on=[at], name=name, gpu_util_pct=87, limit_s=10**5)
        for at, name in enumerate(names)
    ]  # fmt: skip
    async with running(jobs_tab(*jobs)[1]) as ui:
        assert all(re.search(rf"fine\S*…\S*seed{at} .* 87% ", ui.lines[3 + at]) for at in range(2))


@pytest.mark.parametrize(
    ("keys", "sign", "told"),
    [("", "!", "idle 42m"), ("v", "✖", "gpu03"), ("3", "!", "idle 2h25m"), ("4", "✖", "unreachable"), ("5 a", "✖", "hot: thrott")],
)  # fmt: skip
async def test_n_goes_to_the_next_row_in_trouble(keys, sign, told):
    async with running() as ui:
        await ui.press(*keys.split(), "n")
        line = ui.table.line(ui.table.cursor)
        assert line[0][0] == sign and told in "".join(text for text, _ in line)


async def test_a_notification_covers_nothing():
    async with running(notifications=True) as ui:
        await ui.press("3", "end")
        answer = ui.lines[-4:]
        ui.app.notify("Your job 1 has started")
        await ui.sees("Your job 1 has started")
        await ui.settle()
        assert [*ui.lines[-5:-2], ui.lines[-1]] == answer and answer[0].strip()


async def test_a_long_error_is_wrapped():
    source, backend = jobs_tab(job(1))
    async with running(backend) as ui:
        source.answer = SourceError("squeue: " + "the controller said no, " * 5 + "THE END")
        await ui.repoll()
        assert "THE END" in ui.text


async def test_a_long_log_line_is_wrapped_and_the_end_stays_in_sight(tmp_path):
    (tmp_path / "5.out").write_text("short\n" * 50 + ("word " * 60 + "THE END\n") * 3)
    async with running(with_log(tmp_path)) as ui:
        await ui.press("l")
        await ui.sees("THE END")
        assert ui.text.count("THE END") == 3 and "THE END" in ui.lines[-2]


def test_a_wrapped_line_keeps_its_colours():
    assert wrapped_line("ab\x1b[31mcdef\x1b[0mg", 4) == ["ab\x1b[31mcd", "\x1b[31mef\x1b[0mg"]


async def test_view_names_and_footer_keys_can_be_clicked():
    async with running() as ui:
        ui.click(ui.lines[1].index("timeline") + 7, 1)
        await ui.sees("last 1h")
        await ui.settle()
        await ui.pilot.click(offset=(ui.lines[-1].index("help"), 23))
        await ui.sees("Get around")


async def test_at_80_columns_the_footer_has_the_keys_of_the_row():
    async with running() as ui:
        await ui.press("3", "j")
        assert all(key in ui.lines[-1] for key in ("⏎ details", "l log", "x act", "/ filter"))


async def test_no_menu_opens_with_a_destructive_choice_selected():
    sent, backend = recording(jobs_tab(job(16, id="16_[1-9]", tasks=9))[1])
    async with running(backend) as ui:
        await ui.press("x", "enter")
        assert "End it for good" in ui.text
        await ui.press("down", "enter", "enter")
        assert "Cancel which tasks?" in ui.text and not sent


async def test_an_array_unfolds_in_task_order():
    tasks = [job(20 + at, on=[0], id=f"16_{task}") for at, task in enumerate((10, 2, 9))]
    async with running(jobs_tab(job(16, id="16_[11-19]", tasks=9), *tasks)[1]) as ui:
        await ui.press("enter")
        assert [row.job.id for row in ui.table.rows] == [
            "16",
            "16_2",
            "16_9",
            "16_10",
            "16_[11-19]",
        ]


@pytest.mark.parametrize("keys", VIEWS)
async def test_help_has_every_key_of_ours_and_explains_every_symbol(keys):
    listed = " ".join(TASKS.values()).split()
    async with running(size=(120, 40)) as ui:
        await ui.press(*keys.split())
        symbols = {char for char in "".join(ui.lines[2:-1]) if not char.isascii()}
        symbols -= set(map(chr, range(0x2800, 0x2900)))  # the dots of a curve
        ours = {
            active.binding.action.removeprefix("app.").partition("(")[0]
            for active in ui.app.screen.active_bindings.values()
        } - {"focus_next", "focus_previous", "screen.copy_text", "help_quit"}
        await ui.press("question_mark")
        told = "".join(text for line in ui.app.screen.query_one("TextViewport").text for text, _ in line)  # fmt: skip
        assert ours <= set(listed) and "focus" not in told.lower()
        assert symbols - set(told) <= set("·°×│┤└┬▁▂▃▄▅▆▇█")  # punctuation, axes and levels


async def test_a_change_of_theme_reaches_every_line():
    async with running() as ui:
        ui.app.theme = "gpuview-light"
        await ui.settle()
        backgrounds = {each.style.bgcolor.name for strip in ui.app.screen._compositor.render_strips() for each in strip}  # fmt: skip
        assert "#ffffff" in backgrounds and "#11151c" not in backgrounds


@pytest.mark.parametrize("width", [60, 72, 80])
async def test_a_summary_drops_whole_counts(width):
    async with running(size=(width, 24)) as ui:
        await ui.press("3")
        assert "1 hung" in ui.lines[1] and "…" not in ui.lines[1]
