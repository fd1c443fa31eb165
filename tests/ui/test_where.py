"""The page of stacks, on the demo."""

from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from tests.support.app import Scripted, demo, running


async def test_one_key_shows_the_stuck_rank_and_another_where_the_time_goes():
    async with running(wanted="user:alice") as ui:
        await ui.press("3", "j", "W")
        assert "Rank 5 on gpu03 has been stuck" in ui.text and "data = file.read()" in ui.text
        await ui.press("escape", "k", "W", "t")
        assert "It waits for data 61% of the time." in ui.text
        await ui.press("end")
        assert "How much of that is an all-reduce is not" in ui.text


async def test_a_step_starts_only_when_it_is_asked_for_and_its_failure_is_shown():
    step = Scripted(SourceError("no stacks could be taken: srun failed"))
    async with running(demo(slurm_stacks=step), wanted="user:alice") as ui:
        await ui.press("3", "j", "enter")
        assert not step.requests
        await ui.press("W", "question_mark", "escape")
        assert len(step.requests) == 1 and "srun failed" in ui.text


async def test_read_only_leaves_no_way_to_start_a_step():
    step = Scripted(SourceError("unasked"))
    async with running(
        demo(Settings(read_only=True), slurm_stacks=step), wanted="user:alice"
    ) as ui:
        await ui.press("3", "j", "W")
        assert ui.app.screen is ui.app.main and not step.requests
