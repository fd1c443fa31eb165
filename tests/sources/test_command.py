import select
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from gpuview.model.snapshot import Absent, SourceError
from gpuview.sources import children, command
from gpuview.sources.schedulers import SLURM_COMMANDS
from tests.support.commands import eventually, is_gone


def test_arguments_never_meet_a_shell(commands):
    commands.add("squeue", 'printf "%s|" "$@"')
    assert SLURM_COMMANDS.output("squeue", "a b", "$(id)", "*", ";x") == "a b|$(id)|*|;x|"


def test_a_thread_may_import_the_thread_pool_while_a_command_is_forked():
    program = """
import os
from gpuview.sources.children import Child
os.register_at_fork(before=lambda: __import__("concurrent.futures.thread"))
Child(["/bin/true"], {}).reap()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_variables_that_would_filter_are_dropped(commands, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "bob")
    monkeypatch.setenv("SLURM_CONF", "/site/slurm.conf")
    commands.add("squeue", 'echo "$SQUEUE_USERS,$SLURM_CONF,$SLURM_TIME_FORMAT"')
    assert SLURM_COMMANDS.output("squeue") == ",/site/slurm.conf,%s\n"


def test_a_missing_command_is_absent(commands):
    with pytest.raises(Absent, match="no 'squeue' on the PATH"):
        SLURM_COMMANDS.output("squeue")


def test_a_client_without_a_cluster_is_absent(commands):
    commands.add("squeue", "echo 'fatal: Could not establish a configuration source' >&2; exit 1")
    with pytest.raises(Absent, match="no cluster"):
        SLURM_COMMANDS.output("squeue")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (r"printf 'noise\nsqueue: error: \033[2Jdown\n' >&2; exit 1", "squeue: error: �[2Jdown"),
        ("exit 3", "squeue: exit status 3"),
        ("echo half; kill -9 $$", "squeue: killed by signal 9"),
    ],
)
def test_a_failure_names_its_cause(commands, script, message):
    commands.add("squeue", script)
    with pytest.raises(SourceError) as caught:
        SLURM_COMMANDS.output("squeue")
    assert str(caught.value) == message


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("sinfo: fatal: _build_sinfo_data: pthread_create error Resource temporarily unavailable", "the limit on processes is too low"),
        ("sinfo: error: socket: Too many open files", "the limit on open files is too low"),
        ("slurm_load_node: Resource temporarily unavailable", "slurm_load_node: Resource temporarily"),
    ],
)  # fmt: skip
def test_a_limit_that_a_command_runs_into_is_named(commands, said, message):
    commands.add("sinfo", f"echo '{said}' >&2; exit 1")
    with pytest.raises(SourceError, match=f"^sinfo: {message}"):
        SLURM_COMMANDS.output("sinfo")


def test_a_command_that_cannot_start_says_so(commands):
    commands.add("squeue", "")
    (commands.folder / "squeue").write_text("#!/no/such/shell\n")
    with pytest.raises(SourceError, match="cannot be started"):
        SLURM_COMMANDS.output("squeue")
    assert not [child for child in psutil.Process().children() if child.status() == "zombie"]


def test_the_timeout_kills_the_whole_group_even_if_it_ignores_sigterm(commands, tmp_path):
    commands.add("squeue", f"trap '' TERM; sleep 600 & echo $! > {tmp_path}/pid; wait")
    with pytest.raises(SourceError, match="no answer in 1 s"):
        SLURM_COMMANDS.output("squeue", timeout_s=1)
    eventually(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_endless_output_is_cut_off(commands, monkeypatch):
    monkeypatch.setattr(command, "MAX_OUTPUT_BYTES", 2**20)
    commands.add("squeue", "yes")
    with pytest.raises(SourceError, match="printed more than 1M"):
        SLURM_COMMANDS.output("squeue")


def test_large_output_arrives_whole_and_bad_bytes_survive(commands):
    commands.add("squeue", r"yes | head -c 20000000; printf '\377'")
    text = SLURM_COMMANDS.output("squeue")
    assert (len(text), text[-1]) == (20_000_001, "\udcff")


def test_a_deleted_working_folder_does_no_harm(commands, tmp_path, monkeypatch):
    commands.add("squeue", "echo fine")
    (folder := tmp_path / str(time.time())).mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert SLURM_COMMANDS.output("squeue") == "fine\n"


def test_what_a_command_prints_just_after_a_quiet_wait_is_not_lost(commands, monkeypatch):
    real_poll = select.poll

    class LatePoller:
        """Its first wait finds nothing, and returns only when the command has printed and ended."""

        def __init__(self):
            self._poller, self._has_waited = real_poll(), False
            self.register, self.unregister = self._poller.register, self._poller.unregister

        def poll(self, timeout_ms):
            if self._has_waited:
                return self._poller.poll(timeout_ms)
            self._has_waited = True
            go.touch()
            eventually(lambda: not any(child.is_alive() for child in children._children))
            return []

    go = commands.folder / "go"
    commands.add("squeue", f"until [ -e {go} ]; do :; done; echo jobs")
    monkeypatch.setattr(command, "select", SimpleNamespace(poll=LatePoller, POLLIN=select.POLLIN))
    assert SLURM_COMMANDS.output("squeue") == "jobs\n"
