"""Every command in turn, with every kind of fault; and the conditions of a login node."""

import os
import pwd
import re
import signal
import sys
import threading
from functools import partial

import psutil
import pytest

from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.stacks import LookQuery, NodeLook, ProcessLook
from gpuview.monitor.feed import Feed
from gpuview.sources import children, command, users
from gpuview.sources.live import live_backend
from gpuview.sources.sge import history as qacct
from gpuview.sources.sge.hosts import parse_hosts
from gpuview.sources.slurm import history as sacct
from gpuview.sources.stacks import reader as stacks
from gpuview.sources.stacks.files import as_lines
from tests.support.commands import GPUVIEW, eventually, gpuview
from tests.support.recordings import context
from tests.support.terminal import Terminal

SOURCE_OF = {
    "squeue": "slurm", "sinfo": "slurm_nodes", "sacct": "slurm_history", "qhost": "sge",
    "qstat": "sge", "qacct": "sge_history",
}  # fmt: skip
FAULTS = {
    "missing": None,
    "exits 1": "echo trouble >&2; exit 1",
    "hangs": "sleep 600",
    "ignores SIGTERM": "trap '' TERM; sleep 600",
    "killed half-way": '"$0.real" "$@" | head -c 3000; kill -9 $$',
    "garbage": "printf 'x\\377\\033[2J\\n'",
    "half a record": '"$0.real" "$@" | head -c 40',
    "without end": "yes",
}
PROCESSES = tuple(ProcessLook(pid, 1, str(hash(pid / 7))) for pid in range(400))


class Polled:
    def __init__(self, commands, program):
        commands.replay_slurm()
        commands.replay_sge()
        self.commands, self.program, name = commands, program, SOURCE_OF[program]
        backend = live_backend(Settings())
        source = next(each for each in backend.sources if each.name == name)
        self.feed = Feed(partial(backend.open_reader, source), source.policy)
        self.request = HistoryQuery(jobs=("1", "2")) if "history" in name else source.role.usual
        self.good = self.poll()
        assert self.good.status == "ok" and self.good.data.rows
        (commands.folder / program).rename(commands.folder / f"{program}.real")

    def poll(self, script=None):
        if script:
            self.commands.add(self.program, script)
        self.feed.begin(self.request)
        self.feed.finish(self.feed.poll())
        return self.feed.snapshot


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("program", SOURCE_OF)
def test_a_fault_is_told_the_rows_stay_and_it_recovers(commands, monkeypatch, program, fault):
    source, before = Polled(commands, program), set(psutil.Process().children())
    with monkeypatch.context() as limits:
        limits.setattr(command, "MAX_OUTPUT_BYTES", 2**20)
        for module in (command, sacct, qacct) if "sleep" in (FAULTS[fault] or "") else ():
            limits.setattr(module, "TIMEOUT_S", 0.5)
        unwell = source.poll(FAULTS[fault])
    assert (unwell.status, unwell.data) == ("stale", source.good.data)
    assert unwell.error.isprintable() and "bug" not in unwell.error
    assert source.poll('exec "$0.real" "$@"').status == "ok"
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("program", SOURCE_OF)
def test_a_banner_and_warnings_do_no_harm(commands, program):
    source = Polled(commands, program)
    noisy = source.poll(
        'echo "Welcome to the cluster"; echo "warning: old" >&2; exec "$0.real" "$@"'
    )
    assert (noisy.status, noisy.warning, len(noisy.data.rows)) == (
        "ok",
        None,
        len(source.good.data.rows),
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_step_that_takes_stacks_is_told(commands, monkeypatch, fault):
    (answer := commands.folder / "answer").write_text(as_lines(NodeLook("n1", processes=PROCESSES)))
    commands.add("srun.real", f"cat {answer}")
    if FAULTS[fault]:
        commands.add("srun", FAULTS[fault])
    monkeypatch.setattr(stacks, "ANSWER_WITHIN_S", 0.3 if "sleep" in (FAULTS[fault] or "") else 30)
    monkeypatch.setattr(children, "STREAM_GRACE_S", 0.1)
    before = set(psutil.Process().children())
    try:
        (look,) = stacks.open_by_step(context())(
            LookQuery(0, None, "slurm", "1", "1", ("n1",))
        ).rows
        error = look.error
    except SourceError as failure:
        error = str(failure)
    assert error.isprintable() and len(error) < 400
    eventually(lambda: set(psutil.Process().children()) <= before)


def test_endless_nesting_and_an_endless_line_are_refused(commands):
    with pytest.raises(SourceError, match="nests more than"):
        parse_hosts("<qhost>" + "<a>" * 5_000_000)
    commands.add("squeue", "cat /dev/zero")
    assert "a line of more than 4M" in gpuview("jobs").stderr


def test_a_slow_directory_is_waited_for_only_once(monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr(
        pwd, "getpwuid", lambda uid: answered.wait() and pwd.struct_passwd((f"u{uid}",) * 7)
    )
    try:
        assert [users.user_name(uid, wait_s=0.05) for uid in (71, 72)] == ["71", "72"]
    finally:
        answered.set()
    eventually(lambda: users.user_name(72) == "u72")


def test_a_deleted_folder_and_a_missing_home(tmp_path):
    script = f"mkdir gone; cd gone; rmdir ../gone; exec {GPUVIEW} --demo"
    with Terminal(
        ["/bin/sh", "-c", script], cwd=tmp_path, env={"HOME": "/no/such", "XDG_CONFIG_HOME": ""}
    ) as terminal:
        terminal.sees("idle 42m")
        terminal.send("e\r")
        terminal.sees("Not exported")


@pytest.mark.parametrize(
    "locale", [{"LANG": "C"}, {"LC_ALL": "C"}, {"LANG": "", "LC_CTYPE": "POSIX"}]
)
def test_without_utf8_nothing_but_ascii_is_drawn(locale):
    with Terminal([GPUVIEW, "--demo"], env={"LC_CTYPE": ""} | locale) as terminal:
        terminal.sees("idle 42m", "####")
        terminal.send("y\r")
        terminal.sees("PCIe", "Copied")
        terminal.send("\x1b")
        terminal.sees("node . cluster", without="PCIe")
        terminal.send("u")
        terminal.sees("type to narrow")
        assert terminal.output.isascii()
    assert gpuview("--demo", "gpus", env=locale).stdout.isascii()


def test_no_color_draws_no_colour_and_keeps_the_cursor():
    with Terminal([GPUVIEW, "--demo"], env={"NO_COLOR": "1"}) as terminal:
        terminal.sees("idle 42m")
        terminal.until(lambda: terminal.screen.buffer[4][20].reverse)
        assert not terminal.screen.buffer[5][20].reverse
        colours = {cell.fg for line in terminal.screen.buffer.values() for cell in line.values()}
        assert all(
            colour == "default" or colour[:2] == colour[2:4] == colour[4:] for colour in colours
        )


def test_a_dumb_terminal_is_sent_to_the_reports():
    with Terminal([GPUVIEW], env={"TERM": "dumb"}) as terminal:
        assert terminal.wait() == 2 and "try a report" in terminal.text


def test_ctrl_z_and_resume():
    with Terminal(["/bin/bash", "--norc", "-i"], env={"PS1": "ready> "}) as shell:
        shell.send(f"{GPUVIEW} --demo\n")
        shell.sees("idle 42m")
        shell.screen.reset()
        shell.send("\x1a")
        shell.sees("Stopped", "ready>")
        shell.send("fg\n")
        shell.sees("idle 4", "Node GPUs", timeout=20)
        shell.send("3")
        shell.sees("lr-sweep")
        shell.send("q")
        shell.until(lambda: not psutil.Process(shell.process.pid).children(), timeout=30)
        shell.process.send_signal(signal.SIGHUP)


def test_a_crash_report_shows_no_variables(tmp_path):
    (script := tmp_path / "crash.py").write_text(
        "from gpuview.ui.widgets.clock import Clock\n"
        "def update(*_):\n    secret = 'hunter' + '2'\n    raise KeyError(secret)\n"
        "Clock.update = update\n"
        "from gpuview.cli import main\nmain(['--demo'])\n"
    )
    with Terminal([sys.executable, script], size=(120, 50)) as terminal:
        assert terminal.wait() == 1
        assert (
            b"a bug in gpuview: KeyError" in terminal.output and b"hunter2" not in terminal.output
        )


def test_the_debug_file_has_each_command_and_no_secret(commands, tmp_path):
    commands.replay_sge()
    commands.add("squeue", "env; exit 3")
    secrets = os.environ | {"GPUVIEW_PROMETHEUS_TOKEN": "s3cret"}
    gpuview(
        "doctor",
        "--debug",
        tmp_path / "log",
        "--prometheus",
        "http://a:s3cret@127.0.0.1:1",
        env=secrets,
    )
    log = (tmp_path / "log").read_text()
    assert (
        re.search(r"\d\.\d+s exit 3: \S+/squeue -a", log)
        and "exit 0: " in log
        and "HTTP failed: query" in log
    )
    assert "s3cret" not in log and "JB_env" not in log
