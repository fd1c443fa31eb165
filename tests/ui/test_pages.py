"""A page that stays open while its subject changes."""

import pytest

from gpuview.model.history import History, RunFacts
from gpuview.model.job import Queue, Span
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.schedulers.grid_engine.hosts import Grid
from gpuview.sources.demo.backend import demo_backend
from tests.support.app import NOON, Scripted, demo, running, wrapped
from tests.support.states import job
from tests.ui.test_app import jobs_tab

RUNNING = job(12, "alice", on=[0], submit=NOON - 8000, start=NOON - 7200, workdir="/w", stdout="o")
FAILED = RUNNING._replace(state="FAILED", end=NOON, reason="NonZeroExitCode")
ACCOUNTED = FAILED._replace(exit_code=3, reason=None)


@pytest.mark.parametrize("tab", ["jobs", "history"])
@pytest.mark.parametrize(
    ("accounted", "said"),
    [
        (ACCOUNTED, "It failed with exit code 3"),
        (RUNNING, "failed after 2h. Slurm says: NonZeroExitCode"),
    ],
    ids=["accounting knows", "accounting lags"],
)
async def test_a_jobs_page_says_how_it_failed(tab, accounted, said):
    queue, steps = Scripted(Queue((RUNNING,))), Scripted(RunFacts(RUNNING))
    history = Scripted(History((RUNNING,), window=Span(1, NOON)))
    backend = demo(
        Settings(tab=tab), slurm=queue, slurm_mine=queue, slurm_run=steps, slurm_history=history
    )
    async with running(backend) as ui:
        await ui.press("enter")
        assert "running" in ui.text
        queue.answer, steps.answer = Queue((), ended=(FAILED,)), RunFacts(accounted)
        await ui.repoll()
        assert said in ui.text and "gone" not in ui.text and "running" not in ui.text


async def test_a_job_that_leaves_the_queue_without_a_trace_is_looked_up_until_it_is_recorded():
    held = RUNNING._replace(scheduler="sge", gpu_indices={})
    cell, ending = Scripted(Grid((held,))), Scripted(SourceError("no record yet"))
    async with running(demo(Settings(tab="hosts"), sge=cell, sge_ending=ending)) as ui:
        await ui.press("v", "enter")
        cell.answer = Grid()
        await ui.repoll("sge")
        assert "It has ended. Accounting does not say yet how." in ui.text
        ending.answer = ACCOUNTED._replace(scheduler="sge")
        await ui.repoll("sge_ending")
        assert "It failed with exit code 3" in ui.text and len(ending.requests) == 2


async def test_a_waiting_jobs_page_follows_it_when_it_starts():
    source, backend = jobs_tab(job(12, "alice", reason="Priority"))
    async with running(backend) as ui:
        await ui.press("enter")
        assert "higher priority" in ui.text
        source.answer = Queue((RUNNING,))
        await ui.repoll()
        assert "running" in ui.text and "higher priority" not in ui.text


async def test_the_age_of_a_pages_data_goes_on():
    now = [NOON]
    no_gpus = {"nvml": Scripted(Absent("none")), "processes": Scripted(Absent("none"))}
    backend = wrapped(demo_backend(Settings(tab="jobs"), lambda: now[0]), no_gpus.get)
    async with running(backend, wanted="job:43162") as ui:
        await ui.press("enter")
        assert "from prometheus, 12s ago" in ui.text
        now[0] += 20
        await ui.sees("from prometheus, 32s ago")
