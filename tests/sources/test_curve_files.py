"""A file of metrics is followed as it grows, is cut off or is written anew."""

import os
import random

import pytest

from gpuview.model.snapshot import SourceError
from gpuview.sources.curves import files
from gpuview.sources.curves.files import CurveFile


@pytest.fixture
def log(tmp_path):
    return tmp_path / "train.log"


def steps(first, last, loss="{:.5f}"):
    lines = (f"step {n} loss {loss.format(1 / n)}\n" for n in range(first, last + 1))
    return "".join(lines).encode()


def updated(file):
    file.update()
    return file.curves


def read(log, detail="whole"):
    return updated(CurveFile(str(log), detail, is_growing=True))


def append(log, data):
    with log.open("ab") as stream:
        stream.write(data)


def watch_reads(monkeypatch):
    sizes, pread = [], os.pread

    def counting(*arguments):
        data = pread(*arguments)
        sizes.append(len(data))
        return data

    monkeypatch.setattr(files.os, "pread", counting)
    return sizes


@pytest.mark.parametrize("size", [7, 1500])
def test_reading_on_gives_the_same_curves_wherever_a_read_stops(log, size):
    data = b"Step Temp Press\n0 1.5 2\n10 2.5 3\n20 3.5 4\n" + steps(1, 300)
    file = CurveFile(str(log), "whole", is_growing=True)
    for start in range(0, len(data), size):
        append(log, data[start : start + size])
        file.update()
    assert file.curves == read(log)
    assert [len(curve.steps) for curve in file.curves] == [3, 3, 300]


def test_only_what_is_new_is_read(log, monkeypatch):
    log.write_bytes(steps(1, 5000))
    file = CurveFile(str(log), "whole", is_growing=True)
    file.update()
    sizes = watch_reads(monkeypatch)
    append(log, steps(5001, 5001))
    assert updated(file)[0].steps[-1] == 5001
    assert sum(sizes) < 2000


def test_a_line_that_is_cut_off_is_not_read(log):
    log.write_bytes(steps(1, 4) + b"step 5 loss 2")
    assert read(log)[0].latest == 0.25


@pytest.mark.parametrize("count", [3, 50, 90])
def test_a_rewritten_file_is_read_from_its_start(log, count):
    log.write_bytes(steps(1, 50))
    os.utime(log, (1, 1))
    file = CurveFile(str(log), "whole", is_growing=True)
    file.update()
    log.write_bytes(steps(1, count, "7.00000"))
    assert updated(file)[0].values == (7,) * count


def test_a_row_reads_samples_of_a_large_log_and_its_end(log, monkeypatch):
    log.write_bytes(steps(1, 200_000, "2.12345"))
    sizes = watch_reads(monkeypatch)
    (loss,) = read(log, "row")
    assert (loss.steps[0], loss.steps[-1], loss.restarts) == (1, 200_000, ())
    assert set(loss.values) == {2.12345}
    assert sum(sizes) < log.stat().st_size / 3


def test_a_whole_read_keeps_one_spike_among_many_lines(log):
    log.write_bytes(steps(1, 70_000) + b"step 70001 loss 55.0\n" + steps(70_002, 120_000))
    (loss,) = read(log)
    assert loss.steps[loss.values.index(55)] == 70_001
    assert len(loss.steps) < 1300


@pytest.mark.parametrize(
    "make_junk",
    [
        lambda: b"a=1 " * 700_000,
        lambda: random.Random(0).randbytes(50_000),
        lambda: bytes(50_000),
        lambda: b" 5%| " + b"1" * 4000,
    ],
    ids=["a huge line", "binary", "zeros", "a bar of digits"],
)
def test_the_lines_around_junk_are_read(log, make_junk):
    log.write_bytes(steps(1, 5) + make_junk() + b"\n" + steps(6, 9))
    assert {curve.name: curve.steps for curve in read(log)}["loss"] == tuple(range(1, 10))


def test_a_file_that_is_gone_is_an_error_and_keeps_its_curves(log):
    log.write_bytes(steps(1, 4))
    file = CurveFile(str(log), "row", is_growing=True)
    file.update()
    log.unlink()
    with pytest.raises(SourceError):
        file.update()
    assert file.curves[0].latest == 0.25
