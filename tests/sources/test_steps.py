import pytest

from gpuview.sources.telemetry.steps import quiet_since, steps_until_now


class RoundingServer:
    """As Thanos's query frontend: it rounds a range down to multiples of the step."""

    def over(self, _query, start, end, step):
        times = range(start - start % step, end - end % step + 1, step)
        return [{"metric": {}, "values": dict.fromkeys(times, "0")}]

    def instant(self, _query, at):
        return [{"metric": {}, "value": [at, "0"]}]


def test_a_server_that_rounds_its_steps_still_reaches_the_present():
    (series,) = steps_until_now(RoundingServer(), str, now=1230, window_s=360, step_s=120)
    assert list(series["values"]) == [960, 1080, 1200, 1230]
    assert quiet_since(series["values"], series["values"], 120) == 960


@pytest.mark.parametrize(
    ("quiet", "scraped", "since"),
    [
        ([600, 960, 1200], [600, 960, 1200], 600),
        ([600, 1200], [600, 960, 1200], 1200),
        ([600, 960], [600, 960, 1200], None),
        ([120, 240, 960, 1080, 1200], [120, 240, 960, 1080, 1200], 960),
    ],
    ids=["slow scrapes", "work between", "working now", "an outage"],
)
def test_since_when_a_gpu_is_quiet(quiet, scraped, since):
    assert quiet_since(quiet, scraped, 120) == since
