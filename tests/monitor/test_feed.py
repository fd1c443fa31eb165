from itertools import pairwise

import pytest

from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.source import Policy
from gpuview.monitor.feed import JITTER, Feed


class Bench:
    """A feed on a clock that the test moves."""

    def __init__(self, policy=None):
        self.now, self.takes, self.error = 0.0, 0.0, None
        self.feed = Feed(
            lambda: self.read, policy or Policy(30), lambda: self.now, lambda: self.now
        )

    def read(self, request):
        self.now += self.takes
        if self.error:
            raise self.error
        return request or "rows"

    def poll(self, request=None, user_is_away=False):
        self.now += self.feed.seconds_until_due(request, user_is_away)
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
    assert Bench().gaps(1, user_is_away=True) == [300]
    assert Bench(Policy(1, local=True)).gaps(1, user_is_away=True) == [1]


def test_starting_the_driver_does_not_delay_the_second_reading(monkeypatch):
    bench = Bench(Policy(1, local=True))
    monkeypatch.setattr("time.thread_time", lambda: bench.now)
    bench.takes = 0.2
    bench.poll()
    assert bench.feed.seconds_until_due(None) == pytest.approx(0.8)
    bench.poll()
    assert bench.feed.seconds_until_due(None) == pytest.approx(3.8)


def test_one_call_is_in_flight_and_its_timeout_is_shown():
    bench = Bench()
    bench.poll()
    bench.feed.begin(None)
    bench.feed.poll_now()
    bench.now += 20
    bench.feed.check_timeout()
    assert bench.feed.seconds_until_due(None) is None
    assert (bench.feed.snapshot.status, bench.feed.snapshot.error) == ("stale", "no answer for 20s")
    told = bench.feed.snapshot
    bench.feed.check_timeout()
    assert bench.feed.snapshot is told  # a new snapshot would wake the app, which would ask again


def test_holding_the_refresh_key_does_not_hammer_the_scheduler():
    bench = Bench()
    bench.poll()
    bench.feed.poll_now()
    assert bench.feed.seconds_until_due(None) == 2


def test_a_query_that_is_asked_once_is_retried_only_if_its_policy_says_so():
    once, retried = Bench(Policy(None)), Bench(Policy(None, retry_s=30))
    once.error = retried.error = SourceError("no record yet")
    once.poll()
    assert once.feed.seconds_until_due(None) is None
    assert retried.gaps(3) == [30, 60, 120]
    retried.error = None
    retried.poll()
    assert retried.feed.seconds_until_due(None) is None
