import shlex

import pytest

from gpuview.model.actions import Signal, Update
from gpuview.model.job import Queue
from gpuview.model.snapshot import SourceError
from gpuview.model.units import GIB
from gpuview.sources import control
from gpuview.sources.schedulers import SGE_COMMANDS, SLURM_COMMANDS
from gpuview.views.jobs import offered_actions
from tests.support.states import NOW, job, state_of


class Scheduler:
    """Its queue is `before` until a command has run."""

    def __init__(self, monkeypatch, commands, before, after):
        self._commands = commands
        for name, program in (("slurm", "scancel"), ("slurm", "scontrol"), ("sge", "qdel")):
            commands.add(program, "")
            runner = SLURM_COMMANDS if name == "slurm" else SGE_COMMANDS
            controller = control._Controller(
                runner, lambda _: Queue(tuple(after if commands.calls() else before))
            )
            monkeypatch.setitem(control._CONTROLLERS, name, lambda _, made=controller: made)

    def do(self, action, target):
        (outcome,) = control.control([target], action)
        return self._commands.calls(), *outcome

    def cancel(self, target):
        return self.do("cancel", target)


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


WAITING = job(5, priority=7, submit=NOW - 9000, limit_s=600)
HELD = WAITING._replace(priority=0)
RUNNING = job(5, on=[0], submit=NOW - 9000)
COMPLETED = RUNNING._replace(state="COMPLETED", end=NOW)
RERUN = RUNNING._replace(submit=NOW - 5)


@pytest.mark.parametrize(
    ("action", "shown", "now", "said"),
    [
        ("requeue", RUNNING, COMPLETED, "has ended"),
        ("requeue", RUNNING, RUNNING._replace(state="COMPLETING"), "has ended"),
        ("requeue", RUNNING, RERUN, "has been requeued"),
        ("requeue", COMPLETED._replace(state="FAILED"), RERUN._replace(state="COMPLETED"), "has been requeued"),
        ("cancel", RUNNING, WAITING, "has been requeued"),
        ("cancel", RUNNING, RUNNING._replace(state="SUSPENDED"), "has changed from running to suspended"),
        ("hold", WAITING, RUNNING, "has started"),
        ("release", HELD, RUNNING, "has started"),
        (Update(time_s=60), WAITING, RUNNING, "has started"),
        (Signal("USR1", False), RUNNING, RERUN, "has been requeued"),
    ],
)  # fmt: skip
def test_no_command_goes_to_a_job_that_is_no_longer_as_shown(
    monkeypatch, commands, action, shown, now, said
):
    calls, done, message = Scheduler(monkeypatch, commands, [now], [now]).do(action, shown)
    assert (calls, done) == ([], False) and message.startswith(f"5 {said} meanwhile, and was not")


ACTIONS = [
    ("cancel", WAITING, []),
    ("cancel", RUNNING, []),
    ("hold", WAITING, [HELD]),
    ("release", HELD, [WAITING]),
    ("requeue", RUNNING, [WAITING._replace(submit=NOW)]),
    ("requeue", COMPLETED, [RERUN._replace(state="COMPLETED")]),
    (Update(time_s=60), WAITING, [WAITING._replace(limit_s=60)]),
]


@pytest.mark.parametrize(("action", "shown", "after"), ACTIONS)
def test_the_commands_that_run_are_those_that_were_shown(
    monkeypatch, commands, action, shown, after
):
    lines = offered_actions.commands(action, [shown], state_of(slurm=Queue((shown,))))
    calls, done, _ = Scheduler(monkeypatch, commands, [shown], after).do(action, shown)
    assert done and calls and calls == [" ".join(shlex.split(line)) for line in lines]


@pytest.mark.parametrize(("action", "shown", "_"), ACTIONS)
def test_an_action_that_did_not_take_is_not_told_as_done(monkeypatch, commands, action, shown, _):
    calls, done, said = Scheduler(monkeypatch, commands, [shown], [shown]).do(action, shown)
    assert calls and not done and said.endswith(": the scheduler left it as it was")


def test_a_refusal_is_told_in_the_schedulers_words(monkeypatch, commands):
    scheduler = Scheduler(monkeypatch, commands, [RUNNING], [RUNNING])
    commands.add("scancel", "echo 'Access denied' >&2; exit 1")
    _, done, said = scheduler.do(Signal("USR1", False), RUNNING)
    assert (done, said) == (False, "5 was not signalled: Access denied")


def test_slurm_itself_spares_a_job_that_ends_just_before_its_requeue(monkeypatch, commands):
    calls, done, _ = Scheduler(monkeypatch, commands, [RUNNING], [COMPLETED]).do("requeue", RUNNING)
    assert (calls[0], done) == ("scontrol requeue Incomplete 5", False)


@pytest.mark.parametrize(
    ("shown", "offered"), [(RUNNING, set()), (WAITING, {"hold"}), (HELD, {"release"})]
)
def test_hold_and_release_are_for_jobs_that_wait(shown, offered):
    assert offered_actions.menu([shown], None).keys() & {"hold", "release"} == offered


ARRAY = WAITING._replace(id="5_[1-9%2]", tasks=9)
ON_TWO_NODES = WAITING._replace(node_count=2, mem_bytes=8 * GIB)


@pytest.mark.parametrize(
    ("update", "shown", "field", "right", "wrong"),
    [
        (Update(time_s=1200), WAITING, "limit_s", 1200, (600, 1800)),
        (Update(mem_bytes=GIB), ON_TWO_NODES, "mem_bytes", 2 * GIB, (GIB, 8 * GIB)),
        (Update(mem_bytes=GIB), WAITING, "mem_bytes", GIB, (0, 2 * GIB)),
        (Update(throttle=4), ARRAY, "id", "5_[1-9%4]", ("5_[1-9%2]", "5_[1-9]")),
        (Update(throttle=0), ARRAY, "id", "5_[1-9]", ("5_[1-9%1]",)),
        (Update(dependency="afterok:3"), WAITING, "dependency", "afterok:3", (None, "afterok:3,afterok:4")),
        (Update(dependency="afterok:3:4"), WAITING, "dependency", "afterok:4", ("afterok:2",)),
        (Update(dependency=""), WAITING, "dependency", None, ("afterok:3",)),
    ],
)  # fmt: skip
def test_a_change_is_done_only_if_the_job_shows_it(update, shown, field, right, wrong):
    def is_done(value):
        return control._outcome(shown, update, [shown], [shown._replace(**{field: value})], None)[0]

    assert is_done(right) and not any(map(is_done, wrong))


@pytest.mark.parametrize(("after", "said"), [(RUNNING, "still runs"), (COMPLETED, "ended since")])
def test_a_signal_tells_whether_the_job_outlived_it(after, said):
    assert control._outcome(RUNNING, Signal("USR1", False), [RUNNING], [after], None)[1].endswith(
        said
    )


@pytest.mark.parametrize(("shown", "said"), [(RUNNING, "has ended"), (COMPLETED, "is no longer")])
def test_a_job_that_the_scheduler_has_forgotten(monkeypatch, commands, shown, said):
    calls, done, message = Scheduler(monkeypatch, commands, [], []).do("requeue", shown)
    assert (calls, done) == ([], False) and message.startswith(f"5 {said}")


def test_a_queue_that_cannot_be_read_stops_the_action(monkeypatch, commands):
    commands.add("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    commands.add("scontrol", "")
    ((done, said),) = control.control([RUNNING], "cancel")
    assert not done and said.startswith("could not cancel: ")


def test_a_second_command_waits_until_the_run_has_ended(monkeypatch):
    monkeypatch.setattr(control.time, "sleep", lambda _: None)
    states = ["COMPLETING", "COMPLETING", "CANCELLED", "PENDING"]
    control._wait_for_runs_to_end(lambda: {"5": [RUNNING._replace(state=states.pop(0))]})
    assert states == ["PENDING"]


@pytest.mark.parametrize(
    ("after", "said"), [(COMPLETED, "5 has ended"), (RUNNING, "5 has started")]
)
def test_a_job_that_moves_on_during_the_command_is_not_told_as_held(after, said):
    done, message = control._outcome(WAITING, "hold", [WAITING], [after], None)
    assert not done and message.startswith(said)


@pytest.mark.parametrize(("partition", "is_done"), [("long", True), ("gpu", False)])
def test_a_change_that_has_started_the_job_is_judged_by_the_running_job(partition, is_done):
    after = [RUNNING._replace(partition=partition)]
    assert control._outcome(WAITING, Update(partition="long"), [WAITING], after, None)[0] == is_done


@pytest.mark.parametrize("has_steps", [True, False])
def test_a_signal_for_steps_is_sent_only_to_a_job_that_has_some(monkeypatch, has_steps):
    monkeypatch.setattr(control, "has_steps", lambda *_: has_steps)
    assert (control._refusal(RUNNING, Signal("USR1", True), [RUNNING], None) is None) == has_steps


def test_an_action_whose_result_cannot_be_read_is_not_told_as_done(monkeypatch, commands):
    def read(_):
        if commands.calls():
            raise SourceError("the controller is down")
        return Queue((RUNNING,))

    commands.add("scancel", "")
    controller = control._Controller(SLURM_COMMANDS, read)
    monkeypatch.setitem(control._CONTROLLERS, "slurm", lambda _: controller)
    ((done, said),) = control.control([RUNNING], "cancel")
    assert not done and said.startswith("asked to cancel, but could not check")
