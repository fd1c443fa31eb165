import math
import os
import tracemalloc
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model.log import LogQuery, LogSearch, TextSearch
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.sources import log_file
from gpuview.sources.logs import LogTail, display_line


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (b"10%\r50%\r100%\r", "100%"),
        (b"\x1b[31mred\x1b[0m", "\x1b[31mred\x1b[0m"),
        (b"a\x1b]0;title\x07b\x1b[2J\x1b[?25lc\x1bc", "abc"),
        (b"\x1b\x1b[2J[2J\xc2\x9b\xff", "�[2J��"),
        (b"a\tb", "a       b"),
    ],
)
def test_a_line_keeps_its_colours_and_nothing_else(raw, shown):
    assert display_line(raw) == shown


def test_it_follows_growth_truncation_and_rewriting(tmp_path):
    path, tail = tmp_path / "odd\nname", LogTail()
    for content, lines in [
        ("one\ntw", ("one", "tw")),
        ("one\ntwo\n5%\r9%", ("one", "two", "9%")),
        ("new\n", ("new",)),
        ("NEW\nand longer\n", ("NEW", "and longer")),
        ("", ()),
    ]:
        path.write_text(content)
        assert tail.read(LogQuery(clean(str(path)))).lines == lines


def test_a_10_gb_log_is_read_from_its_end(tmp_path):
    with open(path := tmp_path / "log", "wb") as file:
        file.seek(10 * 2**30)
        file.write(b"\nthe end\n")
    text = LogTail().read(LogQuery(str(path)))
    assert text.lines[-1] == "the end" and text.starts[-2] > 9 * 2**30


@given(
    st.lists(st.sampled_from([0, 1, 5, 30, 99, 400]), max_size=40), st.integers(0, 4000) | st.none()
)
def test_a_window_anywhere_has_whole_lines_and_knows_where_they_start(
    tmp_path_factory, lengths, around
):
    lines = [chr(ord("a") + at % 26) * length for at, length in enumerate(lengths)]
    (path := tmp_path_factory.mktemp("log") / "log").write_text(
        text := "".join(f"{line}\n" for line in lines)
    )
    with mock.patch.multiple(log_file, CHUNK_BYTES=128, SCAN_BYTES=64):
        found = LogTail().read(LogQuery(str(path), window_bytes=300, around_byte=around))
    expected = [text[start : end - 1] for start, end in pairwise(found.starts)]
    assert [line[:100] for line in found.lines] == [line[:100] for line in expected]
    assert all(start == 0 or text[start - 1] == "\n" for start in found.starts)
    assert found.reaches_end if around is None else found.starts[-1] >= min(around, len(text))


@pytest.mark.parametrize(
    ("end", "state"), [("", "99999/99999"), ("\r1000", "99999/99999"), ("\ndone", "done")]
)
def test_a_long_progress_bar_shows_its_last_whole_state_and_what_came_before(tmp_path, end, state):
    bar = "".join(f"\r{n:05}/99999" for n in range(100_000))
    (path := tmp_path / "log").write_text(f"loading\n{bar}{end}")
    assert LogTail().read(LogQuery(str(path))).lines == tuple(
        dict.fromkeys(["loading", "99999/99999", state])
    )


def test_a_large_log_is_searched_whole_in_little_memory(tmp_path):
    hay = "\n" * 10_000_000
    (path := tmp_path / "log").write_text(f"first NÉEDLE\n{hay}a n\x1b[31méedle\n{hay}")

    def find(word, from_byte, step):
        text = LogTail().read(
            LogQuery(str(path), window_bytes=999, find=TextSearch(word, from_byte, step))
        )
        return text.match_byte is not None and text.lines[text.line_at(text.match_byte)][:5]

    tracemalloc.start()
    assert [find("néedle", 2 * 10**7, -1), find("néedle", 99, -1), find("néedle", 99, 1)] == ["a n\x1b[", "first", "a n\x1b["]  # fmt: skip
    assert (find("néedle", 15 * 10**6, 1), find("nothing", 0, 1)) == ("first", False)
    assert len(LogTail().read(LogQuery(str(path))).lines) > 200_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20


def test_it_says_why_a_file_cannot_be_shown(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("none", "no such file"),
        ("pipe", "not a regular"),
        (".", "not a regular"),
    ]:
        with pytest.raises(SourceError, match=cause):
            LogTail().read(LogQuery(str(tmp_path / name)))


def test_a_log_whose_path_was_not_recorded_is_looked_for(tmp_path):
    (tmp_path / "logs").mkdir()
    written = {"logs/t-33.out": 1500, "logs/t-33.err": 1900, "t-133.err": 1999, "33.pt": 1999, "old-33.log": 5, "new-33.log": 9000}  # fmt: skip
    for name, moment in written.items():
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (moment, moment))
    guess = LogQuery(str(tmp_path / "slurm-33.out"), search_for=LogSearch(("33",), 1000, 2000))
    text = LogTail().read(guess)
    assert (text.lines, text.found_at) == (("logs/t-33.out",), str(tmp_path / "logs/t-33.out"))
    errors = guess._replace(search_for=guess.search_for._replace(is_stderr=True))
    assert LogTail().read(errors).lines == ("logs/t-33.err",)
    (tmp_path / "slurm-33.out").write_text("as guessed")
    assert LogTail().read(guess).lines == ("as guessed",)


def test_a_log_that_appears_after_the_first_search_is_found(tmp_path):
    guess = LogQuery(str(tmp_path / "slurm-33.out"), search_for=LogSearch(("33",), 0, math.inf))
    tail = LogTail()
    with pytest.raises(SourceError, match="no such file"):
        tail.read(guess)
    (tmp_path / "t-33.out").write_text("late")
    assert tail.read(guess).lines == ("late",)


def test_a_file_in_gpuviews_own_folder_is_never_taken_for_a_jobs_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm-33.out").write_text("of another cluster's job")
    with pytest.raises(SourceError, match="folder is not known"):
        LogTail().read(LogQuery("slurm-33.out"))


def test_an_owner_with_no_home_here_is_not_blamed_on_accounting():
    with pytest.raises(SourceError, match="owner's home folder is not known") as caught:
        LogTail().read(LogQuery("~no-such-user/talk.o7"))
    assert not caught.value.fix
