"""Samples are thinned and placed along the run."""

import math

import pytest

from gpuview.curves.series import (
    MOST_CURVES,
    MOST_RESTARTS,
    Sample,
    SeriesSet,
    curve_of,
    speed_of,
    telling_indices,
)
from gpuview.model.curves import Curve


def curve(counters, **columns):
    samples = [
        Sample(at, at, counter, **{name: column[at] for name, column in columns.items()})
        for at, counter in enumerate(counters)
    ]
    return curve_of("loss", "log", samples, written_at=1000)


def test_a_long_series_stays_small_and_keeps_its_ends_and_spikes():
    series = SeriesSet("log", buckets=10)
    odd = {1234: 99.0, 5000: -7.0, 8765: math.nan}
    for step in range(20_000):
        series.add("loss", Sample(step, odd.get(step, 1 + step % 7), step))
        assert len(series.samples["loss"]) <= 60
    found = series.curve("loss", 0)
    kept = dict(zip(found.steps, found.values, strict=True))
    assert [kept[step] for step in odd] == [99, -7, None]
    assert (found.steps[0], found.steps[-1]) == (0, 19_999)


def test_a_bucket_keeps_its_first_lowest_and_highest_value():
    assert telling_indices([5, 6, 9, 6, 1, 6, 5], buckets=1) == [0, 2, 4, 6]
    assert telling_indices([5, 5, 5], buckets=1) == [0, 1, 2]


def test_the_number_of_curves_is_bounded_and_the_first_carry_on():
    series = SeriesSet("csv", buckets=10)
    for step in range(3):
        for column in range(MOST_CURVES + 50):
            series.add(f"m{column}", Sample(step, step, step))
    assert len(series.samples) == MOST_CURVES
    assert series.curve("m0", 0).steps == (0, 1, 2)


def test_a_counter_that_starts_over_with_each_epoch_is_added_up():
    assert curve([5, 10, 5, 10], epoch=[1, 1, 2, 2], total=[10] * 4).steps == (5, 10, 15, 20)
    assert curve([5, 10, 5], epoch=[0, 0, 1], total=[10] * 3).steps == (5, 10, 15)


def test_one_repeated_step_does_not_make_a_counter_start_over():
    counters = [0, 0, 10, 20, 30, 40]
    assert curve(counters, epoch=range(6)).steps == tuple(counters)


def test_a_few_falls_are_restarts_and_more_are_epochs_without_a_name():
    few, more = (curve([10, 20, 30] * (MOST_RESTARTS + extra)) for extra in (1, 2))
    assert (few.steps[-1], few.restarts) == (30, (3, 6, 9))
    assert (more.steps[-1], more.restarts) == (150, ())


def test_ranks_that_are_a_few_steps_apart_are_no_restart():
    assert not curve([100, 98, 101, 99, 102, 50, 103]).restarts


def test_only_the_last_of_several_trainings_is_the_present_run():
    folds = curve([None] * 6, epoch=[1, 2, 1, 2, 1, 2])
    assert (folds.unit, folds.restarts) == ("epoch", (2, 4))
    assert folds.present_run() == ([1, 2], [4, 5])


def test_lines_that_were_buffered_are_placed_by_their_epoch():
    assert curve([40] * 4, epoch=[0.5, 1, 1.5, 2]).steps == (10, 20, 30, 40)


def test_one_long_bar_gives_times_and_a_bar_for_each_epoch_does_not():
    assert curve([1, 2, 3], elapsed_s=[0, 5, 20]).times == (980, 985, 1000)
    assert not curve([1, 2, 3], elapsed_s=[0, 5, 1]).times


def test_a_clock_from_before_1970_gives_no_times():
    assert not curve([1, 2], time=[-20, -10]).times


def test_speed_is_measured_within_each_run():
    speed = speed_of(curve([0, 50, 100, 20, 40, 60], time=[10, 15, 20, 500, 510, 520]))
    assert (speed.steps, speed.values, speed.restarts) == ((100, 40, 60), (10, 2, 2), (1,))


@pytest.mark.parametrize("times", [[None] * 3, [10, 11, 12], [10, 30, 500]])
def test_speed_is_unknown_without_a_long_enough_span_of_the_present_run(times):
    assert speed_of(curve([0, 100, 20], time=times)) is None


def test_times_in_whole_seconds_do_not_make_a_steady_speed_jump():
    steps = tuple(range(600))
    times = tuple(float(int(1e9 + 1.01 * step)) for step in steps)
    speeds = speed_of(Curve("loss", "log", steps, steps, times)).values[6:]
    assert speeds == pytest.approx([1 / 1.01] * len(speeds), rel=0.02) and len(speeds) > 50
