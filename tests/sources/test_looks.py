"""Looks at real processes, with the real py-spy."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gpuview.model.recording import OwnedId
from gpuview.model.stacks import KeptLooks, LookQuery
from gpuview.sources.recordings import reader
from gpuview.sources.stacks import files, on_request, spy
from gpuview.sources.stacks.local import look_here
from tests.support import looks as invented
from tests.support.commands import GPUVIEW, by, eventually, gpuview, rows
from tests.support.recordings import context, folder, job_script, record, write_recording
from tests.support.states import NOW

RANKS = Path(__file__).parent.parent / "support/plain_ranks.py"
LAUNCH = f"""
import os, subprocess, sys
envs = (os.environ | dict(RANK=str(rank), WORLD_SIZE="3", TOKEN="hunter2") for rank in range(3))
ranks = [subprocess.Popen([sys.executable, "{RANKS}", sys.argv[1]], env=env) for env in envs]
ranks[0].wait()
"""


@pytest.fixture
def start(tmp_path):
    """Starts a program in a session of its own, and waits for its first line."""
    started = []

    def run(*argv):
        options = {"stdout": subprocess.PIPE, "cwd": tmp_path, "start_new_session": True}
        started.append(subprocess.Popen(argv, **options))
        started[-1].stdout.readline()
        return started[-1]

    yield run
    for process in started:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def program(tmp_path, text):
    (path := tmp_path / "job.py").write_text(text)
    os.utime(path, (time.time() - 60,) * 2)
    return path


def look_at(process):
    return look_here(LookQuery(pid=process.pid, nodes=("here",))).processes


def test_one_ranks_pid_leads_to_the_rank_that_the_others_wait_for(start, tmp_path):
    (tmp_path / "trouble").touch()
    launcher = start(sys.executable, "-c", LAUNCH, tmp_path)
    eventually((tmp_path / "shard-0").exists)
    found = rows("where", "--pid", str(psutil.Process(launcher.pid).children()[0].pid))
    assert [(x["role"], x["rank"], x["is_odd"], x["group"]) for x in found] == [
        ("rank", 2, True, 0), ("rank", 0, False, 1), ("rank", 1, False, 1), ("launcher", None, False, 2),
    ]  # fmt: skip
    odd = found[0]
    assert (odd["place"], odd["waiting_on"]) == ("plain_ranks.py:25", f"a pipe, {tmp_path}/shard-0")
    assert odd["frames"][0] == {"function": "fetch_shard", "file": str(RANKS), "line": 25}
    assert odd["findings"][0]["rank"] == 2 and "hunter2" not in str(found)


TIMED = """
import time
def load_batch():
    time.sleep(0.06)
def train_step():
    time.sleep(0.03)
print(flush=True)
while True:
    load_batch()
    train_step()
"""


def test_the_shares_are_those_of_the_programs_own_clock(start, tmp_path):
    process = start(sys.executable, program(tmp_path, TIMED))
    (row,) = rows("where", "--pid", str(process.pid), "--for", "12s")
    assert row["time_pct"]["data"] == pytest.approx(67, abs=14)  # 4.5 times its scatter
    assert list(by("place", row["hot_places"]))[:2] == ["job.py:4", "job.py:6"]
    assert (row["findings"][0]["kind"], row["findings"][0]["place"]) == ("starved", "job.py:4")


def test_a_line_is_shown_masked_and_only_while_its_file_is_unchanged(start, tmp_path):
    path = program(tmp_path, "import time; print(flush=True)\ntime.sleep(60); password='hunter2'\n")
    process = start(sys.executable, path.name)
    assert look_at(process)[0].frames[0].source == "time.sleep(60); password='[hidden]'"
    path.write_text("# A line more\n" + path.read_text())
    os.utime(path, (time.time() + 5,) * 2)
    assert look_at(process)[0].frames[0].source is None


def test_a_program_that_is_not_python_tells_what_it_waits_on(start, tmp_path):
    os.mkfifo(tmp_path / "in")
    (process,) = look_at(start("/bin/sh", "-c", "echo; exec cat in"))
    assert (process.name, process.frames, process.waiting_on) == (
        "cat",
        (),
        f"a pipe, {tmp_path}/in",
    )


def test_a_look_neither_stops_a_program_nor_sends_it_a_signal(start, tmp_path):
    text = "import time; print(flush=True); time.sleep(60)"
    process = start(sys.executable, program(tmp_path, text))
    eventually(lambda: psutil.Process(process.pid).status() == "sleeping")
    switches = psutil.Process(process.pid).num_ctx_switches()
    assert look_at(process)[0].frames and on_request.ask([process.pid]) == {}
    assert psutil.Process(process.pid).num_ctx_switches() == switches


FORKS = "import os, time\nif os.fork():\n    time.sleep(60)\nprint(flush=True)\ntime.sleep(60)\n"


def test_where_ptrace_is_restricted_a_wrapped_program_writes_its_own_stacks(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(spy, "refusal", lambda _: "restricted")
    process = start(GPUVIEW, "record", "--", sys.executable, program(tmp_path, FORKS))
    time.sleep(0.2)
    assert [each.frames[0].place for each in look_at(process)] == ["job.py:3", "job.py:5"]
    sampled = look_here(LookQuery(2, process.pid, nodes=("here",))).processes
    assert [each.stack_error for each in sampled] == ["restricted"] * 2
    assert process.poll() is None


def test_the_wrapper_changes_nothing_else_for_its_command(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('the site')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    text = "import sys; print(sys.argv[1:], any('hook' in x for x in sys.path)); sys.exit(7)"
    done = gpuview("record", "--", sys.executable, "-c", text, "--json", "--", "-h")
    assert done.returncode == 7 and done.stdout.endswith("the site\n['--json', '--', '-h'] False\n")
    assert gpuview("record", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    assert gpuview("record", "--", "no-such-program").returncode == 127


def test_a_wrapped_command_is_recorded_and_has_no_child_to_wait_for():
    text = "import os\ntry: os.wait()\nexcept ChildProcessError: input()"
    with job_script(f'{record()} -- {sys.executable} -c "{text}"') as script:
        eventually(lambda: list(folder().glob("*.jsonl")))
        assert script.communicate("\n", timeout=30) == ("", None)


def kept_by_the_recorder():
    found = reader.open_recent(context())(frozenset([OwnedId("ada", str(os.getpid()))])).rows
    return found[0].stacks if found else KeptLooks()


def test_the_recorder_keeps_stacks_while_the_job_stands_still(tmp_path):
    def still_s():
        processes = (each for look in kept_by_the_recorder().looks[-1:] for each in look.processes)
        return max((x.still_s for x in processes if x.spot.activity == "data"), default=0)

    with job_script(f"{record()}; {sys.executable} {RANKS} {tmp_path} 2>{tmp_path}/a.log >&2"):
        eventually((tmp_path / "at-0-12-0").exists)
        (tmp_path / "trouble").touch()
        eventually(lambda: still_s() > 3)
        (path,) = folder().glob("*.stacks.json")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        (tmp_path / "trouble").unlink()
        (tmp_path / "shard-0").write_text("")
        eventually(lambda: still_s() == 0 or kept_by_the_recorder().resumed_at)


@pytest.mark.parametrize("damage", [lambda x: x[:40], lambda x: x.replace(":1,", ":2,", 1), lambda x: x.replace("100", "[]")])  # fmt: skip
def test_damaged_stacks_cost_only_themselves(damage):
    path = write_recording(7, NOW, {0: 50}).with_suffix(".stacks.json")
    kept = KeptLooks(invented.looks(invented.ranks(invented.BACKWARD)))
    path.write_text(files.as_json(kept))
    read = reader.open_recent(context())
    assert read(frozenset([OwnedId("ada", "7")])).rows[0].stacks == kept
    path.write_text(damage(path.read_text()))
    os.utime(path, (1, 1))
    found = read(frozenset([OwnedId("ada", "7")]))
    assert found.rows[0].gpus and not found.rows[0].stacks.looks and path.name in found.warning


def test_stacks_of_version_1_are_read():
    path = Path(__file__).parent.parent / "released/stacks-1.json"
    kept = files.read_kept(str(path), path.stat().st_uid, None)
    assert {"fetch_shard"} < {f.function for x in kept.looks[-1].processes for f in x.frames}
