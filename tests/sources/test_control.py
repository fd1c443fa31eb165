import pytest

from gpuview.model.job import Queue
from gpuview.sources import control
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS
from tests.support.states import job


class Scheduler:
    """Its queue is `before` until a command has run."""

    def __init__(self, monkeypatch, commands, before, after):
        self._commands = commands
        for name, program in (("slurm", "scancel"), ("sge", "qdel")):
            commands.add(program, "")
            runner = SLURM_COMMANDS if name == "slurm" else SGE_COMMANDS
            controller = control._Controller(
                runner, lambda _: Queue(tuple(after if commands.calls() else before))
            )
            monkeypatch.setitem(control._CONTROLLERS, name, lambda _, made=controller: made)

    def cancel(self, target):
        (outcome,) = control.control([target], "cancel")
        return self._commands.calls(), *outcome


def test_a_job_that_has_started_since_it_was_shown_is_left_alone(monkeypatch, commands):
    started = [job(5, on=[0])]
    assert Scheduler(monkeypatch, commands, started, started).cancel(job(5)) == (
        [], False, "5 has started meanwhile, and was not cancelled",
    )  # fmt: skip


def test_one_that_starts_at_the_last_moment_is_spared_by_scancel(monkeypatch, commands):
    calls, done, _ = Scheduler(monkeypatch, commands, [job(5)], [job(5, on=[0])]).cancel(job(5))
    assert (calls, done) == (["scancel --state=PENDING 5"], False)


@pytest.mark.parametrize(
    ("scheduler", "shown", "running", "waiting", "command"),
    [
        ("slurm", "5_[1-20%2]", "5_1", "5_[2-20%2]", "scancel --state=PENDING 5_[2-20]"),
        ("sge", "5.1-20:1", "5.1", "5.2-20:1", "qdel 5.2-20"),
    ],
)
def test_only_the_tasks_that_still_wait(
    monkeypatch, commands, scheduler, shown, running, waiting, command
):
    task, rest = (
        job(6, on=[0], id=running, scheduler=scheduler),
        job(5, id=waiting, scheduler=scheduler),
    )
    calls, done, said = Scheduler(monkeypatch, commands, [task, rest], [task]).cancel(rest._replace(id=shown, tasks=20))  # fmt: skip
    assert (calls, done) == ([command], False) and said.endswith(f"not cancelled: {running}")


@pytest.mark.parametrize("chosen", ["5_[3-7]", "5_3"])
def test_a_part_of_a_waiting_record_is_not_selected_by_state(monkeypatch, commands, chosen):
    before, after = job(5, id="5_[0-9%2]"), job(5, id="5_[0-2,8-9%2]")
    calls, done, _ = Scheduler(monkeypatch, commands, [before], [after]).cancel(job(5, id=chosen))
    assert (calls, done) == ([f"scancel {chosen}"], True)
