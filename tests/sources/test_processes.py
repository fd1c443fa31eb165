import os
import signal
import subprocess
import sys

import psutil
import pytest

from gpuview.model.process import Process, ProcessQuery
from gpuview.sources.process_jobs import JobFinder, slurm_cgroup_job
from gpuview.sources.processes import Processes, send_signal
from gpuview.sources.procfs import read_proc, read_stat
from gpuview.sources.slurm.listpids import parse_listpids
from gpuview.sources.users import user_name
from tests.support import captures
from tests.support.commands import eventually


def look_up(pid, source=None, **request):
    source = source or Processes(JobFinder(dict))
    return source.read(ProcessQuery(frozenset([pid]), **request)).processes[pid]


def test_a_process_and_its_details(spawn):
    child = spawn(sys.executable, "-c", "while True: pass", "two\nlines\x1b[2J")
    source = Processes(JobFinder(dict))
    found = look_up(child.pid, source, details_of=frozenset([child.pid]))
    assert found.command.endswith("two↵lines�[2J") and found.user == user_name(os.getuid())
    assert (found.folder, found.parents[0][0], found.cpu_pct) == (os.getcwd(), os.getpid(), None)
    eventually(lambda: (look_up(child.pid, source).cpu_pct or 0) > 20)


def test_resident_memory_is_what_psutil_says(spawn):
    child = spawn()
    eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_SLEEPING)
    assert look_up(child.pid).rss_bytes == psutil.Process(child.pid).memory_info().rss > 0


@pytest.mark.parametrize("too_early", [[], ["its", "parents", "command"]])
def test_a_process_seen_before_its_exec_is_over_soon_gets_its_own_command(
    spawn, monkeypatch, too_early
):
    monkeypatch.setattr("gpuview.sources.processes.IDENTITY_EVERY_S", 3600)
    child, source = spawn(), Processes(JobFinder(dict))
    with monkeypatch.context() as newborn:
        newborn.setattr(psutil.Process, "cmdline", lambda _: too_early)
        assert look_up(child.pid, source).command == (" ".join(too_early) or "[sleep]")
    eventually(lambda: look_up(child.pid, source).command == "/bin/sleep 600")


def test_an_old_process_is_not_identified_at_every_poll(monkeypatch):
    source = Processes(JobFinder(dict))
    command = look_up(1, source).command
    monkeypatch.setattr(psutil.Process, "cmdline", lambda _: ["read again"])
    assert look_up(1, source).command == command


def test_a_process_that_has_ended_keeps_its_row(spawn):
    child, source = spawn(), Processes(JobFinder(dict))
    look_up(child.pid, source)
    child.kill()
    child.wait()
    assert look_up(child.pid, source) == Process(
        child.pid, unseen="ended, or in another pid namespace"
    )


def test_a_process_that_ends_while_it_is_read(spawn, monkeypatch):
    child, cmdline = spawn(), psutil.Process.cmdline

    def end_first(process):
        child.kill()
        child.wait()
        return cmdline(process)

    monkeypatch.setattr(psutil.Process, "cmdline", end_first)
    assert look_up(child.pid).unseen


def test_every_process_of_the_host(spawn):
    child = spawn()
    host = Processes(JobFinder(dict)).read(ProcessQuery(everything=True))
    assert {child.pid, os.getpid()} <= set(
        host.processes
    ) and host.mem_total_bytes > host.mem_used_bytes


def test_a_uid_with_no_name_is_its_number():
    assert user_name(1987654) == "1987654"


@pytest.mark.parametrize("version", captures.VERSIONS)
def test_the_captured_cgroup_and_pid_list(version):
    assert slurm_cgroup_job(captures.text(version, "proc-cgroup-v1.txt")) == "12"
    assert set(parse_listpids(captures.text(version, "scontrol-listpids.txt")).values()) == {
        "11",
        "12",
    }


def test_a_cgroup_that_a_user_named_is_no_job():
    assert slurm_cgroup_job("0::/user.slice/user@7.service/slurmstepd.scope/job_12") is None
    assert slurm_cgroup_job("0::/docker/job_12") is None


def test_without_a_job_id_in_the_path_one_pid_list_serves_all():
    calls, me = [], psutil.Process()
    finder = JobFinder(lambda: calls.append(1) or {me.pid: "77"})
    path = "0::/system.slice/slurmstepd.scope/s8FQ2TKM4WNA00/step_0/user/task_0"
    assert [finder.of(me, me.ppid(), path).raw_id for _ in range(3)] == ["77"] * 3 and calls == [1]


def test_a_signal_reaches_a_verified_process(spawn):
    child = spawn()
    assert send_signal([look_up(child.pid)], signal.SIGTERM)[0].done
    assert child.wait() == -signal.SIGTERM


def test_a_pid_that_was_reused_or_never_verified_is_left_alone(spawn):
    child = spawn()
    seen = look_up(child.pid)
    targets = [seen._replace(start_ticks=seen.start_ticks - 1), Process(child.pid)]
    assert not any(outcome.done for outcome in send_signal(targets, signal.SIGKILL))
    assert child.poll() is None


def test_pids_0_and_1_are_never_signalled(monkeypatch):
    targets, sent = [look_up(1), Process(0, start_ticks=1), Process(-1, start_ticks=1)], []
    monkeypatch.setattr(os, "kill", lambda *call: sent.append(call))
    assert not any(outcome.done for outcome in send_signal(targets, signal.SIGTERM)) and not sent


def test_times_agree_with_psutil_whatever_the_name(spawn, tmp_path):
    (odd := tmp_path / "a) 1 (b").symlink_to(sys.executable)
    child = spawn(
        odd, "-c", "import os, signal; sum(range(10**7)); os.kill(os.getpid(), signal.SIGSTOP)"
    )
    theirs = psutil.Process(child.pid)
    eventually(lambda: theirs.status() == "stopped")
    assert read_stat(child.pid)[:2] == (os.getpid(), pytest.approx(sum(theirs.cpu_times()[:2])))
    assert look_up(child.pid).started == pytest.approx(theirs.create_time(), abs=2)


def test_a_long_file_in_proc_is_read_whole():
    env = {"LONG": "x" * 100_000, "LAST": "1"}
    with subprocess.Popen(["/bin/cat"], env=env, stdin=subprocess.PIPE) as child:
        eventually(lambda: read_proc(child.pid, "environ") == f"LONG={env['LONG']}\0LAST=1\0")
