"""What gpuview remembers is its owner's alone, and is never lost to a failure or another writer."""

import builtins
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from gpuview.model.job import JobKey, LogPlace
from gpuview.model.settings import Settings
from gpuview.sources import log_places
from gpuview.sources.log_places import remember
from gpuview.sources.recordings.folder import make_folder
from gpuview.sources.state_files import state_folder
from tests.support.recordings import context, write_recording

FIRST, SECOND = (LogPlace(JobKey("slurm", None, n), "a", "/w", f"/logs/{n}", None) for n in "12")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def path():
    remember(frozenset([FIRST]))
    return Path(log_places.FILE.path)


def open_to_others():
    everything = [Path(state_folder()), *Path(state_folder()).rglob("*")]
    return [each.name for each in everything if stat.S_IMODE(each.stat().st_mode) & 0o077]


def test_paths_are_remembered(path):
    assert set(remember(frozenset([SECOND])).rows) == {FIRST, SECOND}
    assert json.loads(path.read_text())["gpuview_log_paths"] == 1


def test_log_paths_of_version_1_open_whole(path):
    shutil.copy(Path(__file__).parents[1] / "released" / "log-paths-1.json", path)
    assert remember(frozenset()).rows == (
        LogPlace(JobKey("slurm", "lab", "4821"), "train", "/home/ada", "logs/%j.out", None),
        LogPlace(JobKey("sge", None, "7.2"), "café", None, "/o", "/e"),
    )


@pytest.mark.parametrize(
    "text", ['{"gpuview_log_paths": 2}', '{"gpuview_log_paths": 1, "jobs": [[1]]}', "[", "7"]
)
def test_a_file_that_is_not_understood_is_kept(path, text):
    path.write_text(text)
    assert remember(frozenset([SECOND])).warning and path.read_text() == text


def test_an_endless_file_is_refused(path):
    path.unlink()
    path.symlink_to("/dev/zero")
    assert "too large" in remember(frozenset([FIRST])).warning


def test_a_file_that_cannot_be_read_is_kept(path, monkeypatch):
    before, real_open = path.read_text(), open

    def refuse(name, *arguments, **options):
        if name == str(path):
            raise PermissionError(13, "Permission denied")
        return real_open(name, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(builtins, "open", refuse)
        assert "cannot be read (Permission denied)" in remember(frozenset([SECOND])).warning
    assert path.read_text() == before


def test_writers_at_once_lose_nothing():
    code = """
import sys
from gpuview.model.job import JobKey, LogPlace
from gpuview.sources.log_places import remember
print(flush=True), sys.stdin.read()
for n in range(5):
    remember(frozenset([LogPlace(JobKey("slurm", None, f"{sys.argv[1]}{n}"), "", "", "", None)]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, f"{n}_"], **pipes) for n in range(12)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 12
    assert len(remember(frozenset()).rows) == 60


def test_new_files_are_private_whoever_makes_the_folder():
    make_folder(Settings())
    remember(frozenset([FIRST]))
    assert open_to_others() == []


def test_existing_files_are_made_private():
    write_recording(1, 1000, {0: 50})
    Path(log_places.FILE.path).write_text('{"gpuview_log_paths": 1, "jobs": []}')
    assert len(open_to_others()) == 4
    log_places.open_reader(context())(frozenset())
    assert open_to_others() == []
