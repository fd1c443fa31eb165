"""`gpuview wait` exits with 0 only if every task that it has seen is known to have ended well."""

import math

import pytest

from gpuview.model.history import History
from gpuview.model.job import JobScript, Queue, Span
from gpuview.model.snapshot import Absent
from gpuview.monitor import feed
from gpuview.options import filter_of, scope_of
from gpuview.reports import wait
from gpuview.reports.output import Output
from gpuview.sources.log_scans import LogScanner
from gpuview.views.jobs.requests import MOST_LOGS
from tests.support.app import NOON, Scripted, demo
from tests.support.states import job

NO_ACCOUNTING = Absent("accounting is off")


def task(number, state="COMPLETED", **fields):
    times = {"submit": NOON - 8000, "start": NOON - 7200, "end": None if state == "RUNNING" else NOON}  # fmt: skip
    return job(100 + number, "alice", on=[0], id=f"7_{number}", state=state, **times | fields)


def waiting(tasks, count):
    return job(7, "alice", id=f"7_[{tasks}]", tasks=count, submit=NOON - 8000)


def queue(*jobs):
    live = tuple(each for each in jobs if not each.has_ended)
    return Queue(live, ended=tuple(each for each in jobs if each.has_ended))


def history(*runs):
    return History(runs, window=Span(0, NOON))


@pytest.fixture
def waited(monkeypatch, capsys):
    """Plays a queue and an accounting for each poll. Returns the exit code, the polls left and
    what was printed."""

    def play(*polls, subject="7", min_job_age_s=math.inf, script=None):
        now, (first, *rest) = (Scripted(None), Scripted(None)), polls

        def show(poll):
            now[0].answer, now[1].answer = poll

        show(first)
        monkeypatch.setattr(wait._Waiter, "_sleep", lambda *_: show(rest.pop(0)))
        monkeypatch.setattr(feed, "SHORTEST_GAP_S", 0)
        absent = dict.fromkeys(("sge", "sge_history", "slurm_run", "slurm_ending"), Scripted(Absent("no")))  # fmt: skip
        slurm = {"slurm": now[0], "slurm_history": now[1], "slurm_retention": Scripted(min_job_age_s)}  # fmt: skip
        slurm["slurm_script"] = Scripted(script or Absent("no"))
        backend = demo(**slurm, logs=LogScanner().read, **absent)
        options = {"subjects": [subject]}
        scope = scope_of("wait", options, filter_of(options, "alice"), backend)
        status = wait.wait(scope, Output(), backend._replace(me="alice"))
        return status, len(rest), " ".join("".join(capsys.readouterr()).split())

    return play


def test_tasks_that_were_cancelled_while_they_waited_count_at_once(waited):
    done = task(1), task(2)
    status, left, said = waited(
        (queue(task(1, "RUNNING"), waiting("2-6", 5)), history()),
        (queue(*done), history(*done)),
        (queue(), history(*done)),
    )
    assert (status, left) == (3, 1) and "7_[3-6] left the queue without having been seen" in said


def test_a_completing_job_is_waited_for_since_it_may_be_requeued(waited):
    again = task(1, start=NOON - 60)
    status, left, _ = waited(
        (queue(task(1, "COMPLETING")), history(task(1, "NODE_FAIL"))),
        (queue(again), history(again)),
    )
    assert (status, left) == (0, 0)


def test_tasks_that_were_not_asked_for_do_not_count(waited):
    polls = (queue(waiting("1-6", 6)), history()), (queue(task(2)), history(task(2)))
    assert waited(*polls, subject="7_2")[0] == 0


def test_a_task_that_ran_between_two_polls_is_found_in_accounting(waited):
    polls = (queue(waiting("1-2", 2)), history()), (queue(), history(task(1), task(2)))
    assert waited(*polls)[0] == 0


@pytest.mark.parametrize(("first", "wanted"), [("FAILED", 3), ("COMPLETED", 0), ("RUNNING", 3)])
def test_without_accounting_a_task_that_the_controller_forgot_is_remembered(waited, first, wanted):
    status, left, said = waited(
        (queue(task(1, "RUNNING"), waiting("2", 1)), NO_ACCOUNTING),
        (queue(task(1, first), task(2, "RUNNING")), NO_ACCOUNTING),
        (queue(task(2)), NO_ACCOUNTING),
    )
    assert (status, left) == (wanted, 0) and "2 tasks" in said


@pytest.mark.parametrize(
    ("subject", "min_job_age_s", "accounting", "wanted"),
    [
        ("7", 300, NO_ACCOUNTING, 3), ("7_[1-3]", 300, NO_ACCOUNTING, 3), ("7_[2-3]", 300, NO_ACCOUNTING, 0),
        ("7", 9000, NO_ACCOUNTING, 0), ("7", 300, history(), 0),
    ],
)  # fmt: skip
def test_an_array_whose_first_tasks_may_have_been_forgotten_gets_no_all_clear(
    waited, subject, min_job_age_s, accounting, wanted
):
    poll = queue(task(2), task(3)), accounting
    status, _, said = waited(poll, subject=subject, min_job_age_s=min_job_age_s)
    assert (status, "been forgotten" in said) == (wanted, bool(wanted))


@pytest.mark.parametrize(
    ("subject", "submitted", "unseen"),
    [("7", "1-2%1", None), ("7", "1-4", "3-4"), ("7_[2-3]", "1-4", "3"), ("7_[1-9]", "1,2", None)],
)
def test_a_task_that_was_cancelled_before_the_wait_counts_too(waited, subject, submitted, unseen):
    script = JobScript(submit_line="sbatch", line_options=(("array", submitted),))
    status, _, said = waited((queue(), history(task(1), task(2))), subject=subject, script=script)
    assert (status, f"7_[{unseen}] left the queue" in said) == (3 if unseen else 0, bool(unseen))


@pytest.mark.parametrize(("ending", "wanted"), [("FAILED", 3), ("COMPLETED", 0)])
def test_accounting_that_is_behind_is_waited_for(waited, ending, wanted):
    behind = queue(), history(task(1), task(2, "RUNNING"))
    assert waited(behind, behind, (queue(), history(task(1), task(2, ending))))[:2] == (wanted, 0)


def test_accounting_that_never_catches_up_is_no_success(waited, monkeypatch):
    monkeypatch.setattr(wait, "ACCOUNTING_LAG_S", 0)
    status, _, said = waited((queue(), history(task(1), task(2, "RUNNING"))))
    assert status == 3 and "does not say how 7_2 ended" in said


def test_what_the_queue_told_outweighs_accounting_that_is_behind(waited):
    stale = history(task(1, "RUNNING"), task(2, "RUNNING"))
    polls = (queue(task(1, "FAILED"), task(2, "RUNNING")), stale), (queue(task(2)), stale)
    status, _, said = waited(*polls)
    assert status == 3 and "1 failed" in said


def test_every_tasks_log_is_read(waited, tmp_path):
    count = MOST_LOGS + 100
    runs = [task(n, workdir=str(tmp_path), stdout="%A_%a.out", start=1) for n in range(count)]
    for number in range(count):
        (tmp_path / f"7_{number}.out").write_text("done\n")
    assert waited((queue(), history(*runs)))[0] == 0
    (tmp_path / f"7_{count - 1}.out").write_text(
        'Traceback (most recent call last):\n  File "t.py", line 1\nKeyError: 1\n'
    )
    assert waited((queue(), history(*runs)))[0] == 3
