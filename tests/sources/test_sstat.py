import pytest

from gpuview.model.recording import LiveUsage, LiveUsageQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.units import GIB
from gpuview.sources.slurm import live_usage
from tests.support.cases import Case
from tests.support.recordings import context

WITH_GPUS = "1.0|cpu=00:01:00,gres/gpumem=2147483648,gres/gpuutil={},mem=1073741824"


def ask(commands, lines, gpus=1, version="24.11.5"):
    Case(commands, canned={"sstat": lines, "scontrol config": f"SLURM_VERSION = {version}"})
    return live_usage.open_reader(context())(LiveUsageQuery("1", gpus))


def test_the_steps_are_added_up(commands):
    steps = [
        "1.extern|",
        "1.batch|cpu=00:00:05,mem=1073741824",
        "1.0|cpu=1-00:00:00,mem=2147483648",
    ]
    assert ask(commands, steps) == LiveUsage(cpu_s=86_405, mem_bytes=3 * GIB)


@pytest.mark.parametrize(
    ("line", "gpus", "version", "wanted"),
    [
        (WITH_GPUS.format(150), 2, "24.11.5", 75),
        (WITH_GPUS.format(0), 1, "24.11.5", 0),
        (WITH_GPUS.format(90), 1, "23.11.4", 90),
        (WITH_GPUS.format(90), 2, "23.11.4", None),  # it measures only one of them
        (WITH_GPUS.format(300), 2, "24.11.5", None),
        ("1.0|cpu=00:01:00,gres/gpumem=0,gres/gpuutil=0", 1, "24.11.5", None),
    ],
)
def test_gpu_use_only_where_it_was_measured(commands, line, gpus, version, wanted):
    assert ask(commands, [line], gpus, version).gpu_util_pct == wanted


def test_busy_cpus_need_two_answers_about_the_same_steps(commands, monkeypatch):
    read, answers = live_usage.open_reader(context()), []
    for now, text in (
        (100, "1.0|cpu=00:01:00"),
        (160, "1.0|cpu=00:04:00"),
        (220, "1.1|cpu=00:09:00"),
    ):
        Case(commands, canned={"sstat": text, "scontrol config": ""})
        monkeypatch.setattr(live_usage, "monotonic", lambda now=now: now)
        answers.append(read(LiveUsageQuery("1", 1)).busy_cpus)
    assert answers == [None, 3, None]


def test_an_error_counts_though_the_exit_code_is_0(commands):
    commands.add("sstat", "echo 'sstat: error: Invalid user id' >&2")
    with pytest.raises(SourceError, match="Invalid user id"):
        live_usage.open_reader(context())(LiveUsageQuery("1", 1))
