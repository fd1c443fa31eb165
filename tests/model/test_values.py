import math
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model import hostlist, units
from gpuview.model.dates import parse_date
from gpuview.model.job import JobId
from gpuview.model.text import clean, original
from tests.support.states import NOW, trace

hosts = st.builds(
    lambda stem, number, width: stem + str(number).zfill(width),
    st.sampled_from(["gpu", "n", "r1-c"]),
    st.integers(0, 120),
    st.integers(1, 3),
)


@given(st.lists(hosts | st.just("login")))
def test_a_compressed_host_list_expands_to_itself(names):
    assert list(hostlist.expand(hostlist.compress(names))) == names


def test_compress_keeps_padding():
    assert hostlist.compress(["g08", "g09", "g10", "g12", "cpu1"]) == "g[08-10,12],cpu1"


@pytest.mark.parametrize("text", ["n[1-999999999]", "a[1-999]b[1-999]", "n[3-1]", "n[1", "n[x]"])
def test_bad_and_huge_host_lists_are_refused(text):
    with pytest.raises(ValueError):
        hostlist.expand(text)


@given(st.text(st.characters()))
def test_clean_text_is_printable_and_remembers_its_original(text):
    assert clean(text).isprintable()
    assert original(clean(text)) == text


def test_clean_shows_what_it_replaced():
    assert clean("a\nb\x1b[2J\u202e\udcff\u3000日本語") == "a↵b�[2J�� 日本語"


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0"), (512, "512B"), (1000 * 2**20, "1G"), (7.8 * 2**30, "7.8G"), (2**47, "128T")],
)
def test_format_size(size, text):
    assert units.format_size(size) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(59.9, "59s"), (2520, "42m"), (11100, "3h05m"), (187200, "2d4h"), (math.inf, "∞")],
)
def test_format_duration(seconds, text):
    assert units.format_duration(seconds) == text


@pytest.mark.parametrize(
    ("wanted", "other", "covered"),
    [
        ("16", "16_3", True), ("16", "160", False), ("16_5", "16_[2-19%2]", True),
        ("16_1", "16_[2-19%2]", False), ("16_1", "16_10", False), ("19", "19+1", True),
        ("19+0", "19+1", False), ("11.7", "11.5-19:2", True), ("11.6", "11.5-19:2", False),
        ("1_[2-999999999:2]", "1_[1-999999999:2]", False),
    ],
)  # fmt: skip
def test_which_ids_a_job_id_covers(wanted, other, covered):
    assert JobId.parse(wanted).covers(JobId.parse(other)) is covered


@pytest.mark.parametrize(
    ("typed", "moment"),
    [
        ("2026-03-01", "2026-03-01 00:00"), ("2026-03-01 14:00", "2026-03-01 14:00"),
        ("2026-03-01T14:00:00+01:00", "2026-03-01 13:00"), ("Yesterday", "2026-03-12 00:00"),
        ("7d", "2026-03-06 12:00"), ("now-2weeks", "2026-02-27 12:00"), ("9:30", "2026-03-13 09:30"),
        ("last month", "2026-02-01 00:00"), ("Dec 1", "2025-12-01 00:00"), ("1st March", "2026-03-01 00:00"),
        ("tomorrow", "2026-03-14 00:00"), ("3months", "2025-12-13 12:00"), ("3M", "2026-03-13 11:57"),
        ("jan 5, 2024 8:15", "2024-01-05 08:15"), ("Feb 2025", "2025-02-01 00:00"), ("last  week", "2026-03-02 00:00"),
    ],
)  # fmt: skip
def test_dates_as_people_type_them(typed, moment):
    now = datetime(2026, 3, 13, 12).timestamp()
    assert parse_date(typed, now) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("03/04/26", "day or month first"), ("2026-02-30", "day"), ("soon", "such as")],
)
def test_a_bad_date_says_why(typed, hint):
    with pytest.raises(ValueError, match=hint):
        parse_date(typed)


def test_quiet_time_starts_anew_after_work_a_gap_or_no_reading():
    assert trace(0, 90, 0, 4).quiet_since == NOW - 60
    assert trace(0, None, 0).quiet_since == NOW
    assert trace(0, 0, every=600).quiet_since == NOW
    assert trace(0, 5).quiet_since is None


@pytest.mark.parametrize(
    ("done", "shown"), [(0.29, "29%"), (0.597, "59%"), (0.999, "99%"), (1, "100%")]
)
def test_progress_is_rounded_down_so_that_only_finished_work_is_whole(done, shown):
    assert units.format_progress(100 * done) == shown
