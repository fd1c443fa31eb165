"""The files that a job writes besides its own log."""

import getpass
import gzip
import os
import pickle
import time
from enum import Enum

import pytest

from gpuview.analysis.script_logs import logs_named_in
from gpuview.logs.results import failure_in_result
from gpuview.model.job import JobScript, ScriptQuery
from gpuview.sources.slurm import scripts
from tests.support.cases import Case
from tests.support.logs import traceback
from tests.support.recordings import context
from tests.support.states import job

OOM = traceback("torch.OutOfMemoryError: CUDA out of memory.")


@pytest.mark.parametrize(
    ("script", "patterns"),
    [
        ("python a.py > runs/$1/train.log 2>&1", ["/w/runs/big/train.log"]),
        ('OUT="/s/${SLURM_JOB_ID}"\ncd $OUT\n./sim 2> messages', ["/s/7/messages"]),
        ("python a.py \\\n  2>&1 | tee -a ~/logs/$SLURM_JOB_NAME.log", ["~bob/logs/job7.log"]),
        ("srun -o out/%j-%t.txt python a.py -o model.pt", ["/w/out/7-*.txt"]),
        ("torchrun --log-dir=tr -r3 a.py", ["/w/tr/*/attempt_*/*/std*.log"]),
        ("python a.py &> $UNKNOWN/train.log", []),
        ("python a.py &> train-$(date +%s).log", []),
        ("cd $SCRATCH\npython a.py &> train.log", []),
        ("samtools view a.bam > a.sam\necho x > hosts.log\n# a > b.log", []),
    ],
)
def test_what_a_script_names(script, patterns):
    given = JobScript(tuple(script.splitlines()), command=("job.sh", "big"))
    assert logs_named_in(given, job(7, on=[0], workdir="/w")) == patterns


def test_a_script_that_slurm_has_forgotten_is_read_from_its_file(commands, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -o out/%j.txt\npython a.py &> $1.log\n")
    commands.add("scontrol", "")
    commands.add("squeue", "")
    commands.add("sacct", 'case "$*" in *SubmitLine*) echo sbatch job.sh big;; esac')
    script = scripts.open_reader(context())(ScriptQuery("7", str(tmp_path), is_mine=True))
    named = logs_named_in(script, job(7, on=[0], workdir=str(tmp_path)))
    assert not script.lines and named == [f"{tmp_path}/out/7.txt", f"{tmp_path}/big.log"]


class JobStatus(Enum):
    COMPLETED = 1
    FAILED = 2


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def result(status, value, **more):
    return pickle.dumps(("success", {**more, "status": status, "_return_value": value}))


def test_a_result_is_read_and_never_run(tmp_path):
    data = result(JobStatus.FAILED, KeyError("lr"), planted=Planted(tmp_path / "ran"))
    assert failure_in_result(data).line == "KeyError: lr" and not (tmp_path / "ran").exists()
    assert not failure_in_result(result(JobStatus.COMPLETED, "KeyError"))
    assert not failure_in_result(data[:-9]) and not failure_in_result(b"text")


@pytest.mark.parametrize("status", JobStatus)
def test_a_status_that_is_pickled_by_name_and_a_message_that_came_before(monkeypatch, status):
    monkeypatch.setattr(JobStatus, "__reduce_ex__", lambda x, _: (getattr, (JobStatus, x.name)))
    found = failure_in_result(result(status, KeyError("lr"), overrides=["lr"]))
    assert (found and found.line) == ("KeyError: lr" if status is JobStatus.FAILED else None)


def verdict(commands, folder, files, state="FAILED", written_ago_s=3600):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(folder / name, (time.time() - (3600 if "_0_log" in name else written_ago_s),) * 2)
    run = {"User": getpass.getuser(), "State": state, "StdOut": f"{folder}/1_0_log.out"}
    return Case(commands, runs=[run | {"ExitCode": f"{int(state == 'FAILED')}:0"}])


RANKS = {"1_0_log.out": "rank 0\n", "1_1_log.out": "rank 1\n", "1_1_log.err": OOM}


@pytest.mark.parametrize("command", ["why 1", "history --causes"])
def test_the_file_of_another_rank(commands, tmp_path, command):
    (row,) = verdict(commands, tmp_path, RANKS).report(command).rows
    assert row["findings"][0]["message"] == "Rank 1 ran out of GPU memory."


@pytest.mark.parametrize("ago_s", [60, 9000])
def test_a_file_from_another_time_is_not_its_own(commands, tmp_path, ago_s):
    assert verdict(commands, tmp_path, RANKS, written_ago_s=ago_s).report("why 1").figures("cause") == [(None,)]  # fmt: skip


def test_a_crash_that_only_the_result_tells(commands, tmp_path):
    failed = result(JobStatus.FAILED, KeyError("lr"))
    files = {"1_0_log.out": "Job completed successfully\n", "1_0_result.pkl": failed}
    done = verdict(commands, tmp_path, files, "COMPLETED").text("wait 1")
    assert done.returncode == 3 and "It raised KeyError." in done.stdout


def test_a_compressed_log_is_refused_by_name(commands, tmp_path):
    done = verdict(commands, tmp_path, {"1_0_log.out": gzip.compress(b"x")}).text("log 1")
    assert (done.returncode, done.stdout) == (1, "") and "compressed" in done.stderr
