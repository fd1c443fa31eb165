"""A loss that diverges or stops falling, and a run that slows down."""

import random

import pytest

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.rule import Undecided
from gpuview.analysis.verdicts.rules.learning import LEARNING, SLOWED, findings_in_curves
from gpuview.model.curves import SPEED, Curve

FALLING = [1, 1, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3]
STEADY = [1, 1.1, 1, 0.9, 1] * 2


def curve(values, name="loss", every=10):
    return Curve(name, "log", tuple(every * at for at in range(len(values))), tuple(values))


def kinds(values, *others):
    return [finding.kind for finding in findings_in_curves([curve(values), *others])]


def outcomes(rule, *curves):
    return list(rule.check(JobEvidence(None, curves=curves)))


@pytest.mark.parametrize(
    ("healthy", "diverged"),
    [
        pytest.param(FALLING + [2] * 5, FALLING + [2.01] * 5, id="twice its start after a fall"),
        pytest.param(STEADY + [20] * 5, STEADY + [20.1] * 5, id="twenty times without a fall"),
        pytest.param(FALLING + [9] * 4, FALLING + [9] * 5, id="five values"),
        pytest.param(FALLING * 9 + [9] * 9, FALLING * 9 + [9] * 10, id="a tenth of the values"),
        pytest.param(
            [1] * 5 + [0.81] * 5 + [3] * 5, [1] * 5 + [0.8] * 5 + [3] * 5, id="a fall of a fifth"
        ),
        pytest.param(
            FALLING + [10] * 5 + [7.9] * 5, FALLING + [10] * 5 + [8] * 5, id="falling again"
        ),
        pytest.param(
            [1, 1, 1, 1, 6, *FALLING, *[6] * 5],
            [1, 1, 1, 1, 6, *FALLING, *[6.1] * 5],
            id="above its earlier spikes",
        ),
        pytest.param([1] + [99] * 8, [1] * 3 + [99] * 7, id="ten values in all"),
    ],
)
def test_each_condition_of_diverged_on_both_sides(healthy, diverged):
    assert "diverged" not in kinds(healthy)
    assert kinds(diverged) == ["diverged"]


def test_diverged_says_from_where_the_loss_rose():
    (finding,) = outcomes(LEARNING, curve(FALLING + [50] * 5))
    assert finding.evidence == ("loss rose from 0.3 at step 90 to 50 at step 140",)


@pytest.mark.parametrize("name", ["d_loss", "loss_G", "ep_rew_mean", "episode", "score", "epsilon"])
def test_a_gan_or_reinforcement_learning_is_not_accused(name):
    assert not kinds(FALLING + [50] * 5, curve([1, 2], name))


@pytest.mark.parametrize("name", ["cross_entropy", "f1_score", "reg_loss"])
def test_a_like_name_does_not_excuse_it(name):
    assert kinds(FALLING + [50] * 5, curve([1, 2], name)) == ["diverged"]


@pytest.mark.parametrize("values", [[-0.1, *FALLING, *[50] * 5], [*FALLING, *[50] * 5, None]])
def test_a_negative_loss_and_a_nan_are_not_judged(values):
    assert not kinds(values)


@pytest.mark.parametrize("before", [FALLING, [1], []])
def test_three_nans_in_a_loggers_file_are_found_unless_the_log_shows_them_too(before):
    def logged(*latest):
        return curve([*before, *latest], "train_loss")._replace(origin="csv")

    (finding,) = outcomes(LEARNING, logged(None, None, None))
    assert (finding.kind, finding.severity) == ("nan-loss", "bad")
    since = f"since step {10 * len(before)}"
    assert finding.evidence == (f"train_loss has been NaN or infinite {since}",)
    assert not findings_in_curves([logged(None, 1, None, None)])
    assert not findings_in_curves([logged(None, None, None, 1)])
    assert not findings_in_curves([logged(None, None, None), curve([1, None])])
    assert not findings_in_curves([logged(None, None, None)._replace(name="grad_norm")])


def test_a_noisy_loss_is_never_accused_as_it_runs():
    draw = random.Random(0).lognormvariate
    for _ in range(100):
        values = [draw(-step / 100, 1) for step in range(60)]
        assert not any(kinds(values[:count]) for count in range(1, 60))


def test_a_new_training_is_not_compared_with_the_one_before():
    both = curve(FALLING + [50] * 5)._replace(steps=(*range(10), *range(5)), restarts=(10,))
    assert not findings_in_curves([both])


@pytest.mark.parametrize(
    ("moving", "flat"),
    [
        pytest.param([2] * 14, [2] * 15, id="fifteen values"),
        pytest.param([1] * 12 + [0.994] * 6, [1] * 12 + [0.996] * 6, id="half a percent"),
        pytest.param([0.94, 1, 1.06] * 9, [0.96, 1, 1.04] * 9, id="noise"),
    ],
)
def test_each_condition_of_plateau_on_both_sides(moving, flat):
    assert not kinds(moving)
    assert kinds(flat) == ["plateau"]


@pytest.mark.parametrize(
    ("fine", "slowed"),
    [
        pytest.param([2] * 20 + [1] * 20, [2] * 20 + [0.99] * 20, id="half its speed"),
        pytest.param([2] * 30 + [0.1] * 9, [2] * 30 + [0.1] * 10, id="ten values"),
        pytest.param([2] * 19 + [0.1] * 10, [2] * 20 + [0.1] * 10, id="thirty values in all"),
        pytest.param([2] * 20 + [0.76] * 10, [2] * 20 + [0.75] * 10, id="two minutes"),
        pytest.param([2] * 30 + [0.1] * 15 + [2], [2] * 30 + [0.1] * 15, id="until now"),
    ],
)
def test_each_condition_of_slowed_on_both_sides(fine, slowed):
    assert not outcomes(SLOWED, curve(fine, SPEED))
    assert [finding.kind for finding in outcomes(SLOWED, curve(slowed, SPEED))] == ["slowed"]


@pytest.mark.parametrize(("first", "expected"), [(4, 1), (5, 0)])
def test_a_plateau_spans_half_of_a_resumed_runs_steps(first, expected):
    resumed = curve([2] * 15)._replace(steps=tuple(range(first, first + 15)))
    assert len(findings_in_curves([resumed])) == expected


def test_slowed_says_by_how_much_and_only_within_one_run():
    speed = curve([2] * 30 + [0.5] * 30, SPEED)
    assert outcomes(SLOWED, speed)[0].message == "It has become 4.0 times slower."
    assert not outcomes(SLOWED, speed._replace(restarts=(30,)))


def test_without_their_curves_the_rules_are_undecided():
    other = curve(FALLING, "val_loss")
    assert outcomes(LEARNING, other) == [Undecided(("diverged", "plateau"))]
    assert outcomes(SLOWED, other) == [Undecided(("slowed",))]


@pytest.mark.parametrize(("level", "expected"), [(0.5, []), (1, [Undecided(("diverged",))])])
def test_a_loss_that_climbs_back_gets_no_all_clear(level, expected):
    assert outcomes(LEARNING, curve(FALLING + [0.3] * 4 + [level] * 5)) == expected
