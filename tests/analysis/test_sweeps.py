import pytest

from gpuview.analysis.sweeps import arguments_of, as_sweep, sweeps_among
from gpuview.model.curves import Curve
from gpuview.model.finding import Finding
from gpuview.model.job import JobRow
from tests.support.states import job


def curve(*values, name="val_loss"):
    return Curve(name, "log", tuple(range(1, len(values) + 1)), values)


def run(number, *curves, findings=(), printed=(), **fields):
    made = job(number, "alice", **{"name": "sweep", "state": "RUNNING", "submit": 0} | fields)
    return JobRow(made)._replace(curves=curves, findings=findings, printed=printed)


def places(*runs, metric=None):
    return [each.sweep.place for each in as_sweep(runs, metric)]


def test_runs_are_compared_at_a_step_that_all_have_reached():
    assert places(run(1, curve(5, 4, 3, 1)), run(2, curve(4, 2))) == [2, 1]


def test_a_run_that_has_only_begun_is_not_ranked_and_does_not_hold_the_others_back():
    slow_starter, fast_starter = curve(9, *[1] * 9), curve(2, *[1.5] * 9)
    assert places(run(1, slow_starter), run(2, fast_starter), run(3, curve(0.1))) == [1, 2, None]


def test_a_run_that_has_diverged_or_failed_is_never_the_best():
    diverged = (Finding("diverged", "bad", "diverged", "It has diverged."),)
    runs = (run(1, curve(1, 1), findings=diverged), run(2, curve(1, 1), state="FAILED"))
    assert places(*runs, run(3, curve(3, 3)), run(4, curve(4, 4))) == [None, None, 1, 2]


def test_equal_runs_share_their_place_and_none_leads_if_all_are_equal():
    assert places(run(1, curve(1)), run(2, curve(1)), run(3, curve(2))) == [1, 1, 3]
    assert places(run(1, curve(1)), run(2, curve(1))) == [None, None]


def test_the_chosen_metric_decides_and_more_accuracy_is_better():
    runs = [run(n, curve(n), curve(n, name="acc")) for n in (1, 2)]
    assert places(*runs) == [1, 2] and places(*runs, metric="acc") == [2, 1]


def test_no_run_is_best_by_a_figure_that_is_no_result():
    runs = [run(n, curve(n, name="temperature")) for n in (1, 2)]
    assert places(*runs) == places(*runs, metric="temperature") == [None, None]


def test_less_of_a_top_1_error_is_better():
    assert places(*(run(n, curve(n, name="val_top1_err")) for n in (1, 2))) == [1, 2]


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("a.sh --lr 0.1 --fast", {"lr": "0.1", "fast": "yes"}),
        ("-t 5 a.sh --lr=0.1 model=big", {"lr": "0.1", "model": "big"}),
        ("a.sh 0.1 --shift -3", {"$1": "0.1", "shift": "-3"}),
    ],
)
def test_arguments_are_named(words, arguments):
    assert arguments_of(run(1, submit_line=f"sbatch {words}")) == arguments


def test_what_differs_is_the_arguments_or_else_what_the_logs_print():
    given = [run(n, submit_line=f"sbatch a.sh --lr {n} --seed 0") for n in (1, 2)]
    printed = [run(n, printed=(("wd", str(n)), ("seed", "0"))) for n in (1, 2)]
    assert [each.sweep.differs for each in as_sweep(given, None)] == [(("lr", n),) for n in "12"]
    assert [each.sweep.differs for each in as_sweep(printed, None)] == [(("wd", n),) for n in "12"]


def test_a_sweep_is_jobs_of_one_name_that_were_submitted_together():
    runs = [run(1), run(2, submit=100), run(3, submit=300), run(4, name="other")]
    retried = [run(5, name="try", state="FAILED", end=10), run(6, name="try", submit=20)]
    groups = [[each.job.id for each in group] for group in sweeps_among(runs + retried)]
    assert groups == [["1", "2"], ["3"], ["4"], ["5"], ["6"]]
