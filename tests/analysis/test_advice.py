"""What to ask for next time, in forms that sbatch takes beside the job's own script."""

import shlex
import subprocess

import pytest

from gpuview.analysis.verdicts.advice import advised
from gpuview.analysis.verdicts.evidence import Allowance, JobEvidence
from gpuview.model.finding import Finding
from gpuview.model.job import JobScript
from gpuview.model.job_size import JobSize
from gpuview.model.units import DAY, GIB, HOUR, MIB
from gpuview.schedulers.slurm.sbatch import options_in_words
from gpuview.schedulers.slurm.submit_line import line_to_resubmit, parse_submit_line
from gpuview.sources.slurm.memory import SAMPLED, MemoryAccounting
from gpuview.text.cells import plain
from gpuview.text.page import shell_lines
from tests.analysis.test_endings import ended
from tests.support import logs
from tests.support.cases import Case
from tests.support.evidence import findings
from tests.support.states import job

RUN = ended("COMPLETED", gpus=4, cpus=16, mem_bytes=64 * GIB, limit_s=2 * HOUR)


def options(text):
    return options_in_words(shlex.split(text))[0]


def advice(script, run=RUN, allowance=Allowance(), **size):  # noqa: B008
    finding = Finding("any", "info", "", "", next_size=JobSize(**size))
    return advised(
        finding, JobEvidence(run, submitted=script and options(script), allowance=allowance)
    ).advice


@pytest.mark.parametrize(
    ("script", "size", "words"),
    [
        ("--gres=gpu:4 -c16 --mem=64G", {"mem_bytes": 3 * GIB, "cpus": 2, "gpus": 1}, "--gres=gpu:1 --cpus-per-task=2 --mem=3G"),
        ("-G4 -c16 --mem-per-cpu=4G", {"mem_bytes": 8 * GIB}, "--mem-per-cpu=512M"),
        ("-G4 -c16 --mem-per-cpu=4G", {"cpus": 4}, "--cpus-per-task=4 --mem-per-cpu=16G"),
        ("-G4 -c16", {"cpus": 4}, "--cpus-per-task=4 --mem=64G"),
        ("-G4 -n4 -c4 --mem=64G", {"cpus": 8}, "--cpus-per-task=2"),
        ("--gpus-per-node=a100:4 --cpus-per-gpu=4 --mem-per-gpu=16G", {"gpus": 2}, "--gpus-per-node=a100:2 --cpus-per-gpu=8 --mem-per-gpu=32G"),
        ("--gres=gpu:4,scratch:9 --mem=64G", {"gpus": 1}, "--gres=gpu:1,scratch:9"),
    ],
)  # fmt: skip
def test_advice_takes_the_scripts_forms_and_keeps_its_memory(script, size, words):
    assert advice(script, **size) == f"Next time: {words}"


@pytest.mark.parametrize("script", [None, "-n4 --gpus-per-task=1"], ids=["unknown", "a GPU a task"])
def test_where_no_option_is_sure_to_be_taken_the_advice_is_in_words(script):
    said = advice(script, gpus=2, time_s=HOUR)
    assert said == "Next time, ask for 2 GPUs and the same 64G of memory, with --time=1:00:00"


def test_nothing_is_advised_that_cannot_be_had():
    most = Allowance(node_mem_bytes=80 * GIB, node_cpus=16, time_s=DAY)
    script = "-G4 -c16 --mem=64G"
    assert advice(script, allowance=most, mem_bytes=96 * GIB) == "Next time: --mem=80G"
    assert advice(script, allowance=most, cpus=32) == "It has all the CPUs of its nodes."
    said = advice(script, allowance=most, time_s=2 * DAY)
    assert said == "It needs 2d, and may have only 1d at a time."


def test_an_exclusion_keeps_the_scripts_own():
    finding = Finding("suspect-node", "warn", "", "", "Run it again with --exclude=gpu03")
    assert advised(finding, JobEvidence(RUN, submitted=options("-x gpu07"))).advice.endswith(
        "--exclude=gpu[03,07]"
    )


def next_size(**figures):
    found = findings(ended("COMPLETED", **{"mem_bytes": 64 * GIB, "cpus": 16} | figures))
    return next((each.next_size for each in found), None)


def test_less_memory_is_advised_only_from_the_cgroups_own_peak():
    assert next_size(mem_peak_bytes=33 * MIB) is None
    assert next_size(mem_peak_bytes=33 * MIB, mem_ceiling_bytes=1500 * MIB).mem_bytes == 3 * GIB
    assert next_size(mem_ceiling_bytes=GIB, is_partly_accounted=True) is None


def test_fewer_cpus_are_not_advised_to_a_job_that_has_no_time_to_spare():
    assert next_size(cpu_s=2 * HOUR, limit_s=5 * HOUR).cpus == 2
    assert next_size(cpu_s=2 * HOUR, limit_s=3 * HOUR) is None


def accounted(commands, monkeypatch, memory, *steps):
    from gpuview.sources.slurm import history

    monkeypatch.setattr(history, "memory_accounting", lambda _: memory)
    run = {"NodeList": "n[1-2]", "TotalCPU": "01:00:00"}
    usage = {"TRESUsageInTot": f"cpu=00:00:00,mem={GIB}"}
    batch = {"JobIDRaw": "1.batch", "NodeList": "n1"} | usage
    Case(commands, runs=[run, batch, *(run | usage | step for step in steps)])
    (facts,) = history.Accounting(history.Site()).ask("--jobs=1", keep_steps=True).rows
    return facts


@pytest.mark.parametrize(
    ("step", "is_whole"),
    [
        ({"JobIDRaw": "1.0"}, True),
        ({"JobIDRaw": "1.0", "JobName": "gpuview"}, False),
        ({"JobIDRaw": "1.0", "JobName": "hostname", "End": "@-7199"}, False),
        ({"JobIDRaw": "1.extern"}, False),
        ({"JobIDRaw": "1.extern", "TRESUsageInTot": f"cpu=01:00:00,mem={GIB}"}, True),
    ],
    ids=["srun", "the recorder", "a short srun", "a sleeping extern", "adopted ranks"],
)
@pytest.mark.spawns
def test_usage_counts_only_if_steps_ran_on_every_node(commands, monkeypatch, step, is_whole):
    usage = accounted(commands, monkeypatch, MemoryAccounting(True, True), step).run.usage
    assert (usage.cpu_s, usage.mem_ceiling_bytes) == ((HOUR, 2 * GIB) if is_whole else (None, None))


@pytest.mark.spawns
def test_the_recorders_step_is_no_evidence(commands, monkeypatch):
    own = {"JobIDRaw": "1.1", "JobName": "gpuview", "State": "OUT_OF_MEMORY"}
    run, steps, _ = accounted(commands, monkeypatch, SAMPLED, {"JobIDRaw": "1.0"}, own)
    assert [step.id for step in steps] == ["1.batch", "1.0"]
    assert (run.usage.mem_peak_bytes, run.usage.mem_ceiling_bytes) == (GIB, None)


WRAPPED = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{}\n"


def again(recorded, script="", tasks=None, **fields):
    line = parse_submit_line(recorded, script, lambda word: word.endswith(".sh"))
    found = JobScript(line_options=line.options, command=line.command, **fields)
    return line_to_resubmit(job(1, on=[0]), found, tasks)


@pytest.mark.parametrize(
    ("recorded", "script", "words"),
    [
        ("sbatch --wrap a; rm -r $HOME/x > y", "", ["--wrap=a; rm -r $HOME/x > y"]),
        ("sbatch --wrap=run -t 3 -t 5", WRAPPED.format("run -t 3"), ["--wrap=run -t 3", "--time=5"]),
        ("sbatch --wrap run --lr 1 -t 5 --gres=gpu:1", "", ["--wrap=run --lr 1", "--time=5", "--gres=gpu:1"]),
        ("sbatch --wrap run --output o", "", ["--wrap=run --output o"]),
        ("sbatch -J two words -C a|b run.sh $(id) -x", "", ["--job-name=two words", "--constraint=a|b", "run.sh", "$(id)", "-x"]),
    ],
)  # fmt: skip
@pytest.mark.spawns
def test_the_line_to_submit_again_gives_sbatch_its_words_and_the_shell_none(
    recorded, script, words
):
    pasted = f"sbatch() {{ printf '%s\\n' \"$@\"; }}\n{again(recorded, script)}"
    assert subprocess.check_output(["sh", "-c", pasted], text=True).splitlines() == words


@pytest.mark.spawns
def test_a_line_that_is_wrapped_is_still_one_command():
    line = "printf '%s\\n' --partition=gpu --gres=gpu:a100:2 --cpus-per-task=4 run.sh"
    pasted = "\n".join(plain(each) for each in shell_lines(line, 30))
    printed = subprocess.check_output(["sh", "-c", pasted], text=True)
    assert "\n" in pasted and printed.split() == line.split()[2:]


def test_the_tasks_to_submit_again_keep_their_throttle():
    assert again("sbatch -a 0-99%4 run.sh 7", tasks="3,5") == "sbatch --array=3,5%4 run.sh 7"
    in_script = options("--array=0-9%2")
    assert again("sbatch run.sh", tasks="3", options=in_script) == "sbatch --array=3%2 run.sh"


def test_without_a_submit_line_the_jobs_record_gives_the_options():
    forgotten = job(1, on=[0], workdir="/a b", exclusive="job")
    assert line_to_resubmit(forgotten, JobScript(), "3,5-6") == (
        "cd '/a b' && sbatch --array=3,5-6 --job-name=job1 --partition=gpu --gres=gpu:a100:1"
        " --nodes=1 --exclusive SCRIPT"
    )


def test_a_job_that_wrote_nothing_is_not_told_to_read_its_log():
    (silent,), (talkative,) = (
        findings(logs.ended(), [logs.scan(text)]) for text in ("", "hello\n")
    )
    assert "set -x" in silent.advice and talkative.advice == "Read the end of its log."
