from gpuview.model.settings import Settings
from tests.support.app import demo, running


async def test_it_opens_on_a_job_and_goes_back_to_the_tabs():
    async with running(job_id="39900_19") as ui:
        await ui.sees("--exclude=gpu17")
        assert "Job 39900_19" in ui.lines[0] and ui.lines[2].startswith(" ✖ It met a faulty GPU.")
        await ui.press("l")
        assert "fallen off the bus" in ui.text and "following" in ui.text
        await ui.press("escape", "escape")
        assert ui.app.screen is ui.app.main


async def test_an_id_that_no_scheduler_knows():
    async with running(job_id="7") as ui:
        await ui.sees("There is no job 7.")


async def test_i_opens_the_job_of_a_gpu():
    async with running(wanted="user:bob") as ui:
        await ui.press("i")
        assert "It has left its GPU idle for 42m." in ui.lines[2]


async def test_an_arrays_page_has_also_the_tasks_that_the_filter_hides():
    async with running(demo(Settings(tab="history")), wanted="finding:gpu-oom job:39900") as ui:
        await ui.press("i")
        await ui.sees("24 tasks")
        assert "6 ran out of GPU memory" in ui.text and "2 met a faulty GPU" in ui.text


async def test_a_hung_job_is_marked_and_its_page_starts_with_the_verdict():
    async with running(demo(Settings(tab="jobs")), wanted="finding:hung") as ui:
        assert ui.lines[3].startswith("✖") and "hung 41m" in ui.lines[3]
        await ui.press("enter")
        assert "has been stuck" in ui.lines[2] and "→ Check" in ui.lines[5]


async def test_t_narrows_the_graphs_and_comes_back_to_the_whole_run():
    async with running(demo(Settings(tab="jobs")), wanted="finding:hung", size=(100, 50)) as ui:
        await ui.press("enter", "t")
        assert "its last 1h; t shows more" in ui.text
        for _ in range(3):
            if "its last" in ui.text:
                await ui.press("t")
        assert "its last" not in ui.text and "has been stuck" in ui.text
