"""The installed app on a real pty."""

import json
import signal
import sys
import termios

import psutil
import pytest

from tests.support.commands import GPUVIEW, eventually, is_gone
from tests.support.terminal import Terminal

LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"


@pytest.fixture
def everything_hangs(nvml, commands):
    nvml.write("h100x8", "delay = hang")
    for name in ("squeue", "sinfo", "sacct", "qstat"):
        commands.add(name, "trap '' TERM HUP; sleep 600 & wait")


def hung_children(terminal):
    terminal.sees("Node GPUs", "Waiting for nvml")
    app = psutil.Process(terminal.process.pid)
    terminal.until(lambda: len(app.children(recursive=True)) >= 6, timeout=30)
    return [child.pid for child in app.children(recursive=True)]


@pytest.mark.parametrize(
    ("way", "status"), [("q", 0), ("\x03", 0), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_it_ends_with_every_source_hung_and_leaves_the_terminal_sane(everything_hangs, way, status):
    with Terminal([GPUVIEW]) as terminal:
        children = hung_children(terminal)
        terminal.send(way) if isinstance(way, str) else terminal.process.send_signal(way)
        assert terminal.wait() == status
        assert LEAVE_ALTERNATE_SCREEN in terminal.output
        assert termios.tcgetattr(terminal.slave) == terminal.settings_before
    eventually(lambda: all(map(is_gone, children)), timeout=5)


@pytest.mark.parametrize("sighup_comes", [True, False])
def test_it_ends_when_its_terminal_closes(everything_hangs, sighup_comes):
    with Terminal([GPUVIEW], controlling=sighup_comes) as terminal:
        children = hung_children(terminal)
        terminal.hang_up()
        assert terminal.wait() == 129
    eventually(lambda: all(map(is_gone, children)), timeout=5)


def test_one_hung_gpu_is_marked_while_the_others_update(nvml, commands):
    nvml.write("h100x8", "0.util = 11")
    with Terminal([GPUVIEW]) as terminal:
        terminal.sees("11%")
        nvml.write("h100x8", "4.delay = hang", "0.util = 22")
        terminal.sees("22%", "not answering")
        terminal.send("q")
        assert terminal.wait() == 0


def test_a_bare_machine_offers_the_demo(nvml, commands):
    with Terminal([GPUVIEW]) as terminal:
        terminal.sees(
            "driver is not loaded", "no 'squeue' on the PATH", "no 'qstat'", without="DEMO"
        )
        terminal.send("\r")
        terminal.sees("DEMO", "idle 42m")
        terminal.send("q")
        assert terminal.wait() == 0


def test_keys_that_arrive_all_at_once_keep_their_order():
    with Terminal([GPUVIEW, "--demo"]) as terminal:
        terminal.sees("idle 42m")
        terminal.send("3/user:carol job:1,2\r4ubob\r2")
        terminal.sees("on GPUs", "job:1,2 user:bob")


def test_a_long_silence_is_told_and_the_app_stays_alive(everything_hangs):
    hurried = "from gpuview.sources import registry; registry.DRIVER_START_S = 0; import gpuview.__main__ as m; m.main()"
    with Terminal([sys.executable, "-c", hurried]) as terminal:
        terminal.sees("nvml failed: no answer for")
        terminal.send("3")
        terminal.sees("queue")
        terminal.send("q")
        assert terminal.wait() == 0


@pytest.fixture
def slow_cancel(commands, tmp_path):
    """Job 27 is gone once scancel has ended, which waits for the file 'go'."""
    commands.replay_slurm()
    (commands.folder / "squeue").rename(commands.folder / "squeue.real")
    commands.add("squeue", f'[ -e {tmp_path}/cancelled ] || exec "$0.real" "$@"')
    commands.add(
        "scancel", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch {tmp_path}/cancelled"
    )
    with Terminal([GPUVIEW, "--tab", "jobs", "-j", "27"]) as terminal:
        terminal.sees("pending")
        yield terminal


def test_quitting_finishes_an_action_and_tells_its_outcome(slow_cancel, tmp_path):
    slow_cancel.send("xc\ryq")
    slow_cancel.sees("waiting to cancel 27")
    (tmp_path / "go").touch()
    assert slow_cancel.wait(30) == 0 and "gpuview: 27 cancelled" in slow_cancel.text


def test_an_action_that_a_signal_cuts_short_is_named(slow_cancel):
    slow_cancel.send("xc\ry")
    slow_cancel.sees("cancel 27…")
    slow_cancel.process.terminate()
    assert slow_cancel.wait() == 143 and "may not have been done: cancel 27" in slow_cancel.text


def test_quitting_at_once_loses_no_export(tmp_path):
    with Terminal([GPUVIEW, "--demo", "--tab", "history"], cwd=tmp_path) as terminal:
        terminal.sees("completed")
        terminal.send("eruns.json\rq")
        assert terminal.wait(30) == 0
    assert json.loads((tmp_path / "runs.json").read_text())["rows"]
