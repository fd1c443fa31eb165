"""The stacks and profiles of 19 programs on one real H100, from py-spy and /proc."""

import json
from collections import Counter
from pathlib import Path

import pytest

from gpuview.analysis.where.reading import JobSigns, conclude
from gpuview.model import stacks
from gpuview.model.stacks import NodeLook, ProcessLook, RankMark
from gpuview.stacks.formats import Threads
from gpuview.stacks.summary import with_stacks
from tests.support.states import job

H100 = json.loads(Path(__file__).with_name("h100.json").read_text())
WAITS = {"hrtimer_nanosleep": stacks.A_TIMER, "futex_do_wait": stacks.A_LOCK}


def conclusions(name, seconds):
    workload, processes = H100["workloads"][name], []
    for at, fields in enumerate(map(dict, workload["processes"])):
        counts = Counter({tuple(tuple(H100["frames"][f]) for f in x): n for n, x in fields.pop("stacks")})  # fmt: skip
        asleep_s = 0 if fields.pop("has_run") else seconds
        mark = RankMark(at - 1, 2) if name.startswith("ddp") and at else None
        waiting_on = WAITS.get(fields.pop("wchan"))
        process = ProcessLook(**fields, mark=mark, waiting_on=waiting_on, uses_gpu=True)
        process = process._replace(asleep_s=asleep_s, still_s=asleep_s)
        processes.append(with_stacks(process, Threads(counts, []), lambda _, n: H100["source"][str(n)]))  # fmt: skip
    look = NodeLook("gpu01", 0, seconds, tuple(processes), workload["cpus"])
    run = job(1, on=[0], cpus=workload["cpus"]).with_usage(gpu_util_pct=workload["util_pct"])
    return [x for x in conclude((look,), JobSigns(run)).findings if x.severity != "info"]


STUCK = {
    "ddp-one-stuck": "Rank 1 on gpu01 is standing still in load_next_shard (work.py:117). The other rank waits for it.",
    "ddp-mismatch": "Its ranks are waiting in different places: rank 0 on gpu01 in train_step (work.py:45), rank 1 on gpu01 at work.py:200.",
    "ddp-straggler": "Rank 1 on gpu01 is busy in load_next_shard (work.py:117). The other rank waits for it.",
    "loader-deadlock": "It is standing still in Photos.__getitem__ (work.py:83), in a data loader worker.",
}  # fmt: skip
SLOW = {
    "ddp-straggler": ("straggler", "work.py:117", "equal work"),
    "loader-no-workers": ("starved", "work.py:87", "num_workers): it holds CPUs for 7"),
    "loader-few-cpus": ("starved", "work.py:87", "Ask for more CPUs"),
    "on-cpu": ("idle", "work.py:179", "to the GPU"),
    "gpt-checkpoints": ("underused", "work.py:129", "save less often"),
}


@pytest.mark.parametrize("name", H100["workloads"])
def test_a_brief_look_blames_only_a_job_that_is_held_up(name):
    assert [each.message for each in conclusions(name, 1)] == list(filter(None, [STUCK.get(name)]))


@pytest.mark.parametrize("name", H100["workloads"])
def test_a_long_look_names_the_cause_and_the_line(name):
    found = conclusions(name, 6)
    if name in SLOW:
        kind, place, advice = SLOW[name]
        assert [(x.kind, x.place, advice in x.advice) for x in found] == [(kind, place, True)]
    else:
        assert [x.kind for x in found] == ["stalled"] * (name in STUCK)
