"""Follows gpuview's advice: the options that it offers are submitted with the job's own script."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.lab.site import admin
from tests.lab.support import GPUVIEW, rows, run, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.lab

# Prints how many GPUs a step of it is given.
COUNT_GPUS = """echo "$(srun sh -c 'scontrol show step $SLURM_JOB_ID.0')" | grep -om1 'gres/gpu=[0-9]*' | head -1 | cut -d= -f2"""
# gpuview gives no advice on a run of under ten minutes, which a test cannot wait for.
IMPATIENT = "from gpuview.analysis.verdicts.rules import next_time; next_time.LONG_ENOUGH_S = 0; from gpuview.__main__ import main; main()"


class Folder:
    def __init__(self, path):
        path.chmod(0o777)
        self.path, self._count = path, 0

    def script(self, options, body):
        self._count += 1
        lines = "#!/bin/bash", f"#SBATCH -o {self.path}/%j.out {options}", body
        (path := self.path / f"{self._count}.sh").write_text("\n".join(lines) + "\n")
        return path

    def submit(self, script, options=""):
        words = "sbatch", "--parsable", *shlex.split(options), script
        return run("alice", *words).stdout.strip().partition(";")[0]

    def ending(self, job_id):
        """Returns its state and its log, once accounting has its end too."""

        def states():
            found = run("alice", "sacct", "-nP", "-j", job_id, "-o", "State").stdout.split("\n")[
                :-1
            ]
            return len(found) > 1 and not {"RUNNING", "PENDING"} & set(found) and found[0]

        eventually(lambda: squeue(job_id) not in ("PENDING", "RUNNING", "COMPLETING"), timeout=120)
        return eventually(states, timeout=120), (self.path / f"{job_id}.out").read_text().strip()


@pytest.fixture
def folder(public, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(public / "state"))
    monkeypatch.setenv("PATH", f"{Path(GPUVIEW).parent}:{os.environ['PATH']}")
    return Folder(public)


def offered(*arguments):
    """Returns each set of options with which it is said to start now."""
    ways = rows("plan", *map(str, arguments))
    return list(
        filter(None, (x["options"] if x["starts_now"] else x["change_options"] for x in ways))
    )


SCRIPTS = [
    ("--gres=gpu:1", "--gpus=h100:8", 8),
    ("--gres=gpu:1", "--gpus=a100:6", 6),
    ("--gpus-per-node=1", "--gres=gpu:v100:2", 2),
    ("--gpus=1", "--gres=gpu:a100:2 --nodes=2", 4),
    ("--gpus-per-node=1", "--gpus=a100:5", 5),
    ("-n2 --gpus-per-task=1", "--gpus=h100:4", 4),
    ("-n2 --gpus-per-task=1 --gres=gpu:2", "", 2),
    ("-N1 --tasks-per-node=4 -n4 --gpus-per-task=h100:1", "", 4),
    ("--gpus=4 --gpus-per-node=a100:2", "", 4),
    ("--gpus-per-n=L40S:1 -c4 --mem-per-cpu=1G --mincpus=6", "--mem=6G", 1),
    ("-G v100:2 --cpus-per-gpu=2 --mem-per-gpu=1G", "--cpus-per-task=6 --mem=3G", 2),
    ("--gres=gpu:v100:1 -A Vision -q SITE -c 30", "", 1),
    ("-w gpu03 --gres=gpu:4", "", 4),
]


def test_the_options_of_a_plan_run_the_script(site, folder):
    scripts = list(SCRIPTS)
    if " 22." not in admin("sinfo -V"):
        scripts.append(("-n2 --tres-per-task=gres/gpu=1,cpu=2", "--cpus-per-task=3", 2))
    followed = []
    for lines, given, gpus in scripts:
        script = folder.script(f"-t5 {lines}", COUNT_GPUS)
        each = offered(script, *given.split())
        assert each, (lines, given)
        followed += ((script, options, gpus) for options in each)
    jobs = [folder.submit(script, options) for script, options, _ in followed]
    for job_id, (script, options, gpus) in zip(jobs, followed, strict=True):
        assert folder.ending(job_id) == ("COMPLETED", str(gpus)), (script.read_text(), options)


def test_the_options_for_a_job_run_its_script_again(site, folder):
    forms = "-n2 -c2 --gpus-per-task=h100:1 --mem-per-cpu=1G", "--gpus-per-node=v100:2 --cpus-per-gpu=2"  # fmt: skip
    scripts = [folder.script(f"-t5 {lines}", COUNT_GPUS) for lines in forms]
    for script in scripts:
        first = folder.submit(script)
        assert folder.ending(first) == ("COMPLETED", "2")
        (options,) = offered(first)
        assert folder.ending(folder.submit(script, options)) == ("COMPLETED", "2")


def test_a_job_on_two_types_is_not_told_never_and_a_waiting_one_not_its_own_options(site):
    running = site.start("alice", "-w gpu01,gpu04 --gres=gpu:2 -t 30")
    assert [way["can_start"] for way in rows("plan", running)] == [True]
    waiting = site.submit("alice", "--gres=gpu:L40S:1 -t 30")
    eventually(lambda: squeue(waiting, "%r") != "None")
    said = run("alice", GPUVIEW, "plan", waiting).stdout
    assert "It waits already" in said and "--gres" not in said


def test_the_line_for_forgotten_tasks_submits_them(site, folder):
    wrap = f"echo $SLURM_ARRAY_TASK_ID > {folder.path}/$SLURM_ARRAY_JOB_ID.ran; echo 'a  b'"
    options = "--parsable", "--wrap", wrap, "-a", "1-2%1", "-J", "two words", "-o", "/dev/null"
    array = run("alice", "sbatch", *options).stdout.strip()
    eventually(lambda: set(squeue(array).split()) == {"COMPLETED"})
    code = """import sys
from gpuview.model.job import Job, ScriptQuery
from gpuview.schedulers.slurm.submit_line import line_to_resubmit
from gpuview.sources.slurm import scripts, site
job = Job(sys.argv[1], sys.argv[1], "", "", "", "slurm")
print(line_to_resubmit(job, scripts._read(site.Site(), ScriptQuery(job.id)), "2"))"""
    line = eventually(lambda: re.match(".*--wrap.*", run("alice", "python3", "-c", code, array).stdout))[0]  # fmt: skip
    again = run("alice", "sh", "-c", line).stdout.strip()
    eventually(lambda: squeue(again) == "COMPLETED")
    assert "--array=2%1" in line and squeue(again, "%j") == "two words"
    assert (folder.path / f"{again}.ran").read_text() == "2\n"


def next_time(job_id):
    done = run("alice", "python3", "-c", IMPATIENT, "why", job_id)
    return " ".join(re.findall(r"--[\w-]+=\S+", done.stdout.partition("Next time")[2].split("\n\n")[0]))  # fmt: skip


def holding(mib):
    return f"""python3 -c "import time; held = b'x' * {mib} * 2**20; time.sleep(0.3)" """


@pytest.mark.parametrize("lines", ["-c8 --mem=16G", "-n2 -c4 --mem-per-cpu=2G", "-c8"])
def test_a_short_peak_of_memory_survives_the_advice_for_next_time(folder, lines):
    script = folder.script(f"-p cpu -t2 {lines}", f"gpuview record\nsleep 4\n{holding(1500)}")
    first = folder.submit(script)
    assert folder.ending(first) == ("COMPLETED", "")
    options = next_time(first)
    assert "--mem" in options and "--cpus-per-task" in options
    assert folder.ending(folder.submit(script, options)) == ("COMPLETED", "")


def test_samples_alone_give_no_advice_on_memory(folder):
    script = folder.script("-p cpu -t2 --mem=16G", f"sleep 1\n{holding(1500)}")
    first = folder.submit(script)
    assert folder.ending(first) == ("COMPLETED", "")
    options = next_time(first)
    assert folder.ending(folder.submit(script, options)) == ("COMPLETED", "")
    assert "--mem=1G" not in options


def test_a_job_that_was_killed_for_memory_is_planned_with_more(folder):
    script = folder.script("-p cpu -t2 --mem-per-cpu=200M", holding(300))
    first = folder.submit(script)
    assert folder.ending(first)[0] != "COMPLETED"
    options = offered(first, "--partition=cpu")[0]
    assert folder.ending(folder.submit(script, options)) == ("COMPLETED", "")
