from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpuview.feed import JITTER, Feed
from gpuview.model.polling import Policy, policies
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError


class Bench:
    """A feed on a clock that the test moves."""

    def __init__(self, policy=None):
        self.now, self.takes, self.error = 0.0, 0.0, None
        self.feed = Feed(
            self.read, policy or Policy("slurm", 30), lambda: self.now, lambda: self.now
        )

    def read(self, request):
        self.now += self.takes
        if self.error:
            raise self.error
        return request or "rows"

    def poll(self, request=None, resting=False):
        self.now += self.feed.seconds_until_due(request, resting)
        self.feed.begin(request)
        self.feed.finish(self.feed.poll())
        return self.now

    def gaps(self, count, **how):
        times = [self.poll(**how) for _ in range(count + 1)]
        return [
            round((later - earlier - self.takes) / JITTER) for earlier, later in pairwise(times)
        ]


def test_an_outage_keeps_the_rows_backs_off_and_recovers():
    bench = Bench()
    bench.poll()
    bench.error = SourceError("down")
    assert bench.gaps(6) == [30, 60, 120, 240, 300, 300]
    snapshot = bench.feed.snapshot
    assert (snapshot.status, snapshot.data, snapshot.error, snapshot.taken_at) == (
        "stale",
        "rows",
        "down",
        0,
    )
    bench.error = None
    assert bench.gaps(2) == [30, 30] and bench.feed.snapshot.error is None


@pytest.mark.parametrize(
    ("error", "status"),
    [(SourceError("x"), "failed"), (Absent("x"), "absent"), (KeyError("x"), "failed")],
)
def test_trouble_before_any_answer_has_no_rows(error, status):
    bench = Bench()
    bench.error = error
    bench.poll()
    assert (bench.feed.snapshot.status, bench.feed.snapshot.data) == (status, None)


def test_a_slow_call_and_an_absent_user_stretch_the_interval():
    slow = Bench()
    slow.takes = 5
    assert slow.gaps(1) == [100]
    assert Bench().gaps(1, resting=True) == [300]
    assert Bench(Policy("nvml", 1, local=True)).gaps(1, resting=True) == [1]


def test_starting_the_driver_does_not_delay_the_second_reading(monkeypatch):
    bench = Bench(Policy("nvml", 1, local=True))
    monkeypatch.setattr("time.thread_time", lambda: bench.now)
    bench.takes = 0.2
    bench.poll()
    assert bench.feed.seconds_until_due(None) == pytest.approx(0.8)
    bench.poll()
    assert bench.feed.seconds_until_due(None) == pytest.approx(3.8)


def test_one_call_is_in_flight_and_its_silence_is_told():
    bench = Bench()
    bench.poll()
    bench.feed.begin(None)
    bench.feed.hurry()
    bench.now += 20
    bench.feed.note_silence()
    assert bench.feed.seconds_until_due(None) is None
    assert (bench.feed.snapshot.status, bench.feed.snapshot.error) == ("stale", "no answer for 20s")
    told = bench.feed.snapshot
    bench.feed.note_silence()
    assert bench.feed.snapshot is told  # a new snapshot would wake the app, which would ask again


def test_holding_the_refresh_key_does_not_hammer_the_scheduler():
    bench = Bench()
    bench.poll()
    bench.feed.hurry()
    assert bench.feed.seconds_until_due(None) == 2


def test_an_answer_about_something_else_is_never_shown():
    bench = Bench(Policy("sacct", None, one_subject=True))
    bench.poll("alice")
    assert bench.feed.seconds_until_due("alice") is None
    bench.feed.begin("bob")
    bench.feed.aim("carol")
    bench.feed.finish(bench.feed.poll())
    assert bench.feed.snapshot.status == "loading"
    bench.poll("carol")
    assert bench.feed.snapshot.data == "carol"


requests = st.sampled_from(["alice", "bob"])
errors = st.sampled_from([None, SourceError("down"), Absent("off")])


@pytest.mark.parametrize("source", policies(Settings()))
@given(st.lists(st.tuples(requests, requests, errors), min_size=1, max_size=6))
@example([("alice", "alice", Absent("off")), ("bob", "bob", Absent("off"))])
def test_whatever_came_before_an_answer_to_the_wanted_request_brings_a_rest(source, polls):
    bench = Bench(policies(Settings())[source])
    for asked, wanted_meanwhile, bench.error in polls:
        bench.feed.begin(asked)
        bench.feed.aim(wanted_meanwhile)
        bench.feed.finish(bench.feed.poll())
        if asked == wanted_meanwhile:
            assert bench.feed.seconds_until_due(asked) != 0


def test_a_source_that_was_absent_is_heard_on_another_subject():
    bench = Bench(Policy("sacct", None, one_subject=True))
    bench.error = Absent("off")
    bench.poll("alice")
    bench.feed.aim("bob")
    assert (bench.feed.snapshot.status, bench.feed.seconds_until_due("bob")) == ("absent", None)
    bench.error = None
    bench.feed.hurry()
    bench.poll("bob")
    assert bench.feed.snapshot.data == "bob"
