"""`gpuview record` in a script that has a job's variables, on the stand-in driver."""

import os
import signal
import stat
import sys
import time

import pytest

from gpuview.analysis.gpus.findings import hardware_findings
from gpuview.model.settings import Settings
from gpuview.model.units import DAY, HOUR, MIB
from gpuview.sources.job_environment import granted_gpus, own_job
from gpuview.sources.recordings import memory
from gpuview.sources.recordings.folder import prune
from tests.support.commands import eventually, gpuview, is_gone
from tests.support.recordings import (
    folder,
    job_script,
    record,
    recorders,
    recordings,
    write_recording,
)
from tests.support.states import NOW, gpu

STOPPED = "gpuview record: stopped, and the job goes on: "


@pytest.fixture(autouse=True)
def _eight_gpus(nvml):
    nvml.write("h100x8", "2.util = 80", "5.util = 0", "5.mem_used = 700")


def recorded(condition=lambda recording: recording.gpus and recording.gpus[0].measured_s):
    return eventually(lambda: next(filter(condition, recordings()), None))


def test_only_the_jobs_own_gpus_where_no_cgroup_hides_the_others():
    with job_script(f"{record()} & read line; exit 3", SLURM_JOB_GPUS="2,5") as script:
        recording = recorded()
        assert script.communicate("\n", timeout=30) == ("", None) and script.returncode == 3
    busy, quiet = recording.gpus
    assert (busy.reading.index, busy.reading.util_pct) == (2, 80)
    assert busy.busy_s == pytest.approx(0.8 * busy.measured_s)
    assert (quiet.reading.index, quiet.busy_s, quiet.mem_peak_bytes) == (5, 0, 700 * MIB)
    assert recording.name[:4] == ("slurm", "lab", str(os.getpid()), "gpu01")


def test_its_files_are_private_and_hold_no_command_line_or_environment():
    text = f"{record()} & /bin/sleep 600.12345 & read line"
    with job_script(text, SLURM_JOB_GPUS="2", TOKEN="hunter2"):
        recorded()
    (path,) = folder().glob("*.jsonl")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder(), path)] == [0o700, 0o600]
    assert not [word for word in ("sleep", "600.12345", "hunter2") if word in path.read_text()]


def test_where_the_environment_names_no_gpu_the_jobs_processes_do(nvml):
    with job_script(f"{record()} & read line") as script:
        assert not recorded(lambda _: True).gpus
        nvml.write("h100x8", f"6.proc = {script.pid} mem=100", f"7.proc = {os.getpid()} mem=100")
        assert [each.reading.index for each in recorded().gpus] == [6]


def test_cpu_time_and_memory_include_children_that_have_ended():
    work = "import time; held = b'x' * 200_000_000\nwhile time.process_time() < 1: pass\ninput()"
    text = f'{record()} & env -i {sys.executable} -c "{work}"; read line'
    with job_script(text, SLURM_JOB_GPUS="2") as script:
        recorded(lambda each: each.last.mem_bytes > 190 * MIB)
        print(file=script.stdin, flush=True)
        after = recorded(lambda each: each.last.mem_bytes < 50 * MIB < each.mem_peak_bytes)
    assert 1 <= after.last.cpu_s <= 2 and 190 * MIB < after.mem_peak_bytes < 240 * MIB


def test_xids_of_its_own_gpus(nvml):
    with job_script(f"{record()} & read line", SLURM_JOB_GPUS="2"):
        recorded()
        nvml.write("h100x8", "2.xids = 31", "3.xids = 79")
        recorded(lambda each: each.gpus[0].reading.xids)
        until = time.time() + 1
        (own,) = recorded(lambda each: each.last.time > until).gpus
    assert [xid.code for xid in own.reading.xids] == [31]


def test_links_and_the_recovery_action_become_findings(nvml):
    faults = "2.nvlinks_down = 2", "2.pcie_link = 3 8", "2.recovery_action = 2"
    nvml.write("h100x8", "2.util = 80", *faults)
    with job_script(f"{record()} & read line", SLURM_JOB_GPUS="2"):
        (own,) = recorded().gpus
    assert [finding.message for finding in hardware_findings(own.reading)] == [
        "the driver asks for a reboot of the node",
        "2 of its 18 NVLinks are down",
        "under load its PCIe link is gen 3 ×8, and could be gen 5 ×16",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "RECORD; read line",
        "RECORD & read line; wait",
        "command -v true >/dev/null && RECORD & read line; wait",
        "RECORD || true & read line; wait",
        "sleep 600 >&- 2>&- & disown; RECORD & read line; wait",
        'RECORD & read line; while [ -n "$(jobs -rp)" ]; do sleep 0.1; done',
        "(RECORD & wait); read line",
        "RECORD 2>&1 | cat; read line",
        'said=$(RECORD 2>&1); read line; test -z "$said"',
        "(flock 9; RECORD) 9>$XDG_STATE_HOME.lock; read line; flock $XDG_STATE_HOME.lock true",
    ],
)
def test_no_script_is_held_up_and_the_recorder_ends_with_it(text):
    with job_script(text.replace("RECORD", record()), SLURM_JOB_GPUS="2") as script:
        recorded()
        assert script.communicate("\n", timeout=30)[0] == "" and script.returncode == 0
        eventually(lambda: not recorders())


def test_as_a_steps_own_task_it_stays_until_the_step_ends():
    text = f"(SLURM_TASK_PID=$BASHPID exec {record()}) & echo $!; wait $!"
    with job_script(text, SLURM_JOB_GPUS="2", SLURM_STEP_ID="0") as script:
        pid = int(script.stdout.readline())
        recorded()
        assert [each.pid for each in recorders()] == [pid]
        os.kill(pid, signal.SIGTERM)
        assert script.communicate(timeout=30)[0] == "" and script.returncode == 0


def test_a_warning_signal_to_the_whole_job_does_not_end_it_and_a_termination_is_silent():
    with job_script(f"{record()}; read line", SLURM_JOB_GPUS="2") as script:
        recorded()
        (recorder,) = recorders()
        recorder.send_signal(signal.SIGUSR1)
        until = time.time() + 1
        recorded(lambda each: each.last.time > until)
        recorder.terminate()
        eventually(lambda: is_gone(recorder.pid))
        assert script.communicate("\n", timeout=30)[0] == "" and script.returncode == 0


def test_a_second_recorder_of_the_same_gpus_leaves_at_once():
    text = f"{record()}; read line; {record()}; echo $?; read line"
    with job_script(text, SLURM_JOB_GPUS="2") as script:
        recorded()
        first = recorders()
        print(file=script.stdin, flush=True)
        assert script.stdout.readline() == "0\n"
        eventually(lambda: recorders() == first)
        assert len(recordings()) == 1


def test_recorders_of_other_gpus_that_start_in_the_same_second_each_get_a_file():
    now = int(time.time())
    taken = [
        write_recording(os.getpid(), second, {5: 10}, length_s=0, cluster="lab")
        for second in range(now - 2, now + 30)
    ]
    before = [path.read_bytes() for path in taken]
    with job_script(f"{record()}; read line", SLURM_JOB_GPUS="2") as script:
        own = recorded()
        assert script.communicate("\n", timeout=30)[0] == ""
    assert own.gpus[0].reading.index == 2 and now <= own.host[0].time <= time.time() + 1
    assert [path.read_bytes() for path in taken] == before


def test_a_script_that_is_calling_exec_at_the_first_look_is_still_recorded():
    empty_once = (
        "from gpuview.sources import job_processes as jp; real, seen = jp.read_proc, set()\n"
        "jp.read_proc = lambda *file: real(*file) if file in seen else seen.add(file) or str()\n"
    )
    text = record().replace("import sys\n", f"import sys\n{empty_once}")
    with job_script(f"{text}; read line", SLURM_JOB_GPUS="2"):
        assert recorded().gpus[0].reading.index == 2


def test_pages_that_workers_share_count_once():
    work = "import os; held = b'x' * 200_000_000; os.fork(); os.fork(); os.read(0, 1)"
    with job_script(f'{record()}; {sys.executable} -c "{work}"', SLURM_JOB_GPUS="2"):
        recorded(lambda each: each.last.mem_bytes > 190 * MIB)
        until = time.time() + 2
        assert recorded(lambda each: each.last.time > until).mem_peak_bytes < 260 * MIB


V1 = "4:memory:/slurm/uid_7/job_41/step_batch/task_0\n0::/system.slice/slurmd.service\n"
V2 = "0::/system.slice/slurmstepd.scope/{}/step_3/user/task_0\n"


@pytest.mark.parametrize(
    ("own", "job_folder", "files", "peak"),
    [
        (V1, "memory/slurm/uid_7/job_41", {"memory.stat": "rss 1\ntotal_cache 900\ntotal_rss 30\ntotal_shmem 5\n", "memory.max_usage_in_bytes": "999\n"}, 999),
        (V2.format("job_41"), "system.slice/slurmstepd.scope/job_41", {"memory.stat": "anon 30\nfile 900\nshmem 5\n", "memory.peak": "999\n"}, 999),
        (V2.format("s5K1KKYAYG5D00"), "system.slice/slurmstepd.scope/s5K1KKYAYG5D00", {"memory.stat": "anon 30\nfile 900\nshmem 5\n"}, None),
    ],
    ids=["v1", "v2", "Slurm 26.05 on an old kernel"],
)  # fmt: skip
def test_the_cgroups_memory_leaves_out_the_page_cache(
    tmp_path, monkeypatch, own, job_folder, files, peak
):
    monkeypatch.setattr(memory, "CGROUP_ROOT", str(tmp_path))
    (tmp_path / job_folder).mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / job_folder / name).write_text(text)
    found = memory.JobMemory(own)
    assert (found.used_bytes([]), found.cgroup_peak_bytes()) == (35, peak)


def output_of(text, **variables):
    """Returns what the recorder says when it stops, and the status that the script saw."""
    variables = {"SLURM_JOB_GPUS": "2"} | variables
    with job_script(f"{text}; status=$?; read line; echo $status", **variables) as script:
        said = script.stdout.readline()
        return (said + script.communicate("\n", timeout=60)[0]).splitlines()


def test_without_slurms_commands_it_records_this_node_and_says_so(commands):
    said, status = output_of(record(), SLURM_JOB_NUM_NODES="2")
    assert (
        said.endswith("other nodes cannot be recorded: no 'squeue' on the PATH") and status == "0"
    )
    with job_script(f"{record()}; read line", SLURM_JOB_GPUS="2", SLURM_JOB_NUM_NODES="2"):
        assert recorded().gpus[0].reading.util_pct == 80


def test_a_node_without_gpus_needs_no_driver(monkeypatch):
    monkeypatch.delenv("FAKE_NVML_SCENARIO")
    with job_script(f"{record()}; read line") as script:
        assert recorded(lambda each: len(each.host) > 1).gpus == ()
        assert script.communicate("\n", timeout=30)[0] == ""


def test_a_variable_that_is_not_set_names_no_folder(user_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCRATCH", raising=False)
    user_config.write_text("recordings_dir = '${SCRATCH}/gpuview'")
    assert output_of(record()) == [f"{STOPPED}recordings_dir names $SCRATCH, which is not set", "0"]
    assert not list(tmp_path.glob("*SCRATCH*"))


def test_a_full_quota():
    said, status = output_of(f"ulimit -f 2; {record()}")
    assert said.startswith(STOPPED) and said.endswith(".jsonl: File too large") and status == "0"
    assert recordings()[0].gpus[0].reading.util_pct == 80


def test_a_missing_driver(monkeypatch):
    monkeypatch.delenv("FAKE_NVML_SCENARIO")
    said, status = output_of(record())
    assert said.startswith(STOPPED) and "driver" in said and status == "0"


def test_a_file_system_that_hangs(user_config):
    os.mkfifo(user_config)
    hung = "the driver or a file system has hung for 1s"
    assert output_of(record(stuck_after_s=1)) == [STOPPED + hung, "0"]


def test_a_bad_config_and_a_folder_that_cannot_be_made(user_config):
    user_config.write_text("recordings_mb = 'lots'")
    said, status = output_of(record())
    assert said.startswith(STOPPED) and "recordings_mb" in said and status == "0"
    user_config.write_text(f"recordings_dir = '{user_config}/below'")
    assert output_of(record()) == [f"{STOPPED}{user_config}/below: Not a directory", "0"]


def test_outside_a_job_it_says_where_it_belongs():
    done = gpuview("record")
    assert done.returncode == 2 and "in a job script" in done.stderr


@pytest.mark.parametrize(
    ("env", "wanted"),
    [
        ({"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1"}, ("slurm", "7")),
        ({"SLURM_JOB_ID": "7"}, None),  # the shell of salloc
        ({"JOB_ID": "7", "SGE_ROOT": "/sge", "SGE_TASK_ID": "undefined"}, ("sge", "7")),
        ({"JOB_ID": "7", "SGE_ROOT": "/sge", "SGE_TASK_ID": "3"}, ("sge", "7.3")),
        ({"JOB_ID": "7"}, None),
    ],
)
def test_which_job_it_is_in(env, wanted):
    job = own_job(env, NOW)
    assert (job and (job.name.scheduler, job.name.raw_id)) == wanted


FOUR = [gpu(index) for index in range(4)]
MIXED = [gpu(0, name="NVIDIA T4"), *FOUR[1:]]


@pytest.mark.parametrize(
    ("env", "visible", "wanted"),
    [
        ({"SLURM_JOB_GPUS": "5,6", "CUDA_VISIBLE_DEVICES": "0,1"}, FOUR[:2], {"GPU-0": 5, "GPU-1": 6}),
        ({"SLURM_JOB_GPUS": "0,1", "SLURM_STEP_GPUS": "2,3"}, FOUR, {"GPU-2": 2, "GPU-3": 3}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-3"}, FOUR, {"GPU-3": 3}),
        ({"SGE_HGR_gpu": "gpu1 gpu2"}, FOUR, {"GPU-1": 1, "GPU-2": 2}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, MIXED, None),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, MIXED, {"GPU-1": 1}),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, FOUR, None),
        ({"SLURM_JOB_GPUS": "7"}, FOUR, None),
    ],
)  # fmt: skip
def test_which_gpus_are_the_jobs(env, visible, wanted):
    assert granted_gpus(env, visible) == wanted


@pytest.mark.parametrize(
    ("settings", "kept"),
    [(Settings(), "123"), (Settings(recordings_days=1), "12"), (Settings(recordings_mb=1), "1")],
)
def test_old_recordings_go_first_and_nothing_else_does(settings, kept):
    now = time.time()
    for raw_id, age_s in {1: 0, 2: HOUR, 3: 2 * DAY, 4: 91 * DAY}.items():
        path = write_recording(raw_id, now - age_s, {0: 50}, length_s=0)
        os.truncate(path, 2 * MIB)
        os.utime(path, (now - age_s,) * 2)
    (notes := folder() / "notes.jsonl").touch()
    os.utime(notes, (0, 0))
    prune(str(folder()), settings, now)
    assert "".join(sorted(each.name.split("@")[2] for each in folder().glob("slurm*"))) == kept
    assert notes.exists()


def test_a_run_goes_whole_or_not_at_all():
    now = time.time()
    for raw_id, node, age_s in ((1, "a", HOUR), (1, "b", 2 * DAY), (2, "a", 3 * DAY), (2, "b", 4 * DAY)):  # fmt: skip
        write_recording(raw_id, now - age_s, {0: 50}, length_s=0, node=node)
    prune(str(folder()), Settings(recordings_days=1), now)
    assert [each.name[2:4] for each in recordings()] == [("1", "a"), ("1", "b")]


def test_other_users_files_in_a_shared_folder_stay(monkeypatch):
    path = write_recording(1, time.time() - 100 * DAY, {0: 50}, length_s=0)
    with monkeypatch.context() as as_another_user:
        as_another_user.setattr(os, "getuid", lambda: path.stat().st_uid + 1)
        prune(str(folder()), Settings(), time.time())
    assert path.exists()
    prune(str(folder()), Settings(), time.time())
    assert not path.exists()


def test_it_notes_the_logs_that_the_job_has_open(tmp_path):
    text = f"{record()} & /bin/sleep 600 >{tmp_path}/data.sam 2>{tmp_path}/messages 3>{tmp_path}/a.log & read line"
    with job_script(text, SLURM_JOB_GPUS="2"):
        logs = recorded(lambda each: f"{tmp_path}/a.log" in each.open_logs).open_logs
    assert f"{tmp_path}/messages" in logs and f"{tmp_path}/data.sam" not in logs
