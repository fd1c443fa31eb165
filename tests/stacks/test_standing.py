"""Which rank is named, for invented stacks."""

import pytest

from gpuview.analysis.where.ranks import members_of
from gpuview.analysis.where.reading import JobSigns, conclude
from gpuview.model import stacks
from gpuview.model.stacks import NodeLook, RankMark
from gpuview.sources.stacks.identity import rank_mark
from gpuview.text.cells import plain
from gpuview.views.stack_tree import tree_lines
from tests.support.looks import (
    BACKWARD,
    BARRIER,
    IDLE_WORKER,
    NEXT_BATCH,
    READING,
    STDLIB,
    TORCH,
    WORKER_LOOP,
    looks,
    own,
    process,
    ranks,
)
from tests.support.states import job

SPINS = {"cpu_pct": 200, "main_cpu_pct": 100, "uses_gpu": True}


def finding(*by_node, signs=JobSigns(), **options):  # noqa: B008
    return conclude(looks(*by_node, **options), signs).findings[0]


def named(*by_node):
    found = finding(*by_node)
    return found.severity, found.rank, found.place


def test_the_rank_that_does_not_wait_is_the_suspect_also_of_two_or_in_the_majority():
    assert named(ranks(BACKWARD, READING)) == ("warn", 1, "train.py:50")
    found = finding(ranks(BARRIER, READING, READING, READING))
    assert found.message == (
        "Ranks 1-3 on gpu01 are standing still in fetch_shard (train.py:50). "
        "The other rank waits for them."
    )


def test_on_a_gpu_a_rank_may_wait_on_any_line():
    waiting = process(100, (own(22),), 0, 2, **SPINS)
    assert named([waiting, process(101, READING, 1, 2)]) == ("warn", 1, "train.py:50")


def test_a_backward_pass_on_the_cpu_computes():
    computing = process(100, BACKWARD, 0, 2, cpu_pct=100)
    assert finding([computing, process(101, READING, 1, 2)]).severity == "info"


def test_ranks_in_different_collectives():
    found = finding(ranks(BACKWARD, BARRIER, BACKWARD, BACKWARD))
    assert (found.rank, found.place) == (1, "train.py:30")
    assert "rank 1 on gpu01 in barrier (train.py:30), ranks 0,2-3 on gpu01 in backward" in found.message  # fmt: skip


def test_a_rank_is_missing_only_if_every_node_was_read():
    present = ranks(BARRIER, BARRIER, BARRIER, BARRIER)[:3]
    assert finding(present).message.startswith("Rank 3 is missing. The other 3 are waiting in")
    partly = *looks(present), NodeLook("gpu02", error="it gave no answer")
    assert "missing" not in conclude(partly, JobSigns()).findings[0].message


def test_the_worker_that_is_not_idle_is_named():
    stuck = process(201, (own(50, "Shards.__getitem__"), *WORKER_LOOP), 1, 2, ppid=101)
    idle = process(200, IDLE_WORKER, 1, 2, ppid=101, still_s=9)
    found, odd = conclude(looks([*ranks(BACKWARD, NEXT_BATCH), idle, stuck]), JobSigns())
    assert "Shards.__getitem__ (train.py:50), in a data loader worker" in found[0].message
    assert odd == {("gpu01", 101), ("gpu01", 201)}


def test_of_several_threads_the_one_of_the_waiting_class_is_named():
    waiting = process(101, (("Queue.get", f"{STDLIB}/queue.py", 1), own(9, "Stream.next")), 1, 2)
    serving, fetching = (process(0, (own(*x),)).frames for x in ([40], [50, "Stream.fetch"]))
    found = finding([process(100, BACKWARD, 0, 2), waiting._replace(threads=(serving, fetching))])
    assert "in Stream.fetch (train.py:50), in one of its threads" in found.message


def test_programs_that_are_not_python_are_told_apart_by_proc():
    spinning = [process(100 + at, rank=at, name="lmp", cpu_pct=100) for at in (0, 1, 3)]
    blocked = process(102, rank=2, name="lmp", state="disk sleep", waiting_on="/scratch/dump")
    found = finding([*spinning, blocked])
    assert (found.rank, found.evidence[0]) == (2, "it waits on /scratch/dump")
    assert finding([*spinning, process(102, rank=2, name="lmp", cpu_pct=100)]).severity == "info"


def test_programs_that_only_share_a_job_do_not_wait_for_each_other():
    alone = [process(100, BACKWARD, **SPINS), process(101, READING, cpu_pct=100)]
    assert "wait for" not in finding(alone).message


def test_a_log_that_advances_clears_a_brief_look():
    assert finding(ranks(BACKWARD, READING), signs=JobSigns(advances=True)).severity == "info"


def roles(*processes):
    found = members_of(looks(processes))
    return [(x.role, x.rank and x.rank.number) for x in sorted(found, key=lambda x: x.process.pid)]


def test_torchrun_and_what_runs_beside_it():
    agent = (("run", f"{TORCH}/distributed/run.py", 1),)
    assert roles(
        process(2, name="slurm_script", rank=0, size=None),
        process(3, name="nvidia-smi", ppid=2, rank=0, size=None),
        process(4, (own(40),), ppid=2, rank=0, size=None),
        process(5, agent, ppid=2, rank=0, size=None),
        process(6, BACKWARD, 0, 2, ppid=5),
        process(7, BACKWARD, 1, 2, ppid=5),
        process(8, IDLE_WORKER, 1, 2, ppid=7),
        process(9, name="wandb-core", rank=1, size=2, ppid=7),
    ) == [
        ("launcher", None), ("other", None), ("other", None), ("launcher", None), ("rank", 0),
        ("rank", 1), ("worker", 1), ("other", 1),
    ]  # fmt: skip


def test_lightnings_first_rank_starts_the_others():
    family = process(2, BACKWARD, 0, None), process(3, READING, 1, 2, ppid=2)
    assert roles(*family) == [("rank", 0), ("rank", 1)]
    assert named(family) == ("warn", 1, "train.py:50")


def test_spawned_ranks_are_numbered_in_their_order():
    wrap = ("_wrap", f"{TORCH}/multiprocessing/spawn.py", 1)
    joins = ("join", f"{TORCH}/multiprocessing/spawn.py", 1), own(9)
    tracker = (("main", f"{STDLIB}/multiprocessing/resource_tracker.py", 1),)
    children = enumerate([tracker, (*BACKWARD, wrap), (*READING, wrap)], 3)
    family = process(2, joins, 0, None), *(process(n, x, 0, None, ppid=2) for n, x in children)
    assert roles(*family) == [("launcher", None), ("other", None), ("rank", 0), ("rank", 1)]
    assert named(family) == ("warn", 1, "train.py:50")


@pytest.mark.parametrize(
    ("env", "number", "size"),
    [
        ({"SLURM_PROCID": "1", "RANK": "9", "WORLD_SIZE": "16"}, 9, 16),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4", "LOCAL_RANK": "0"}, 1, 4),
        ({"SLURM_PROCID": "0", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, 3, 4),
        ({"SLURM_PROCID": "2", "RANK": "²"}, 2, None),
    ],
)
def test_the_innermost_launchers_rank_counts(env, number, size):
    assert rank_mark(env)[:2] == RankMark(number, size)[:2]


def test_a_thousand_ranks_in_many_places_fit_a_small_terminal():
    spread = [(own(100 + at % 50, "layer"), own(20)) for at in range(1024)]
    spread[700] = READING
    found = [x.rank for x in members_of(looks(ranks(*spread)))]
    lines = list(map(plain, tree_lines(found, {("gpu01", 800)}, 78)))
    assert len(lines) <= 14 and max(map(len, lines)) <= 78
    assert lines[0].endswith("rank 700 on gpu01 ✖") and "46 more places" in lines[-1]


LOADING = own(50, "Shards.__getitem__"), *WORKER_LOOP


@pytest.mark.parametrize(
    ("workers", "cpu_pct", "cpus", "held", "advice"),
    [
        (2, 99, 16, 16, "Use more workers: it holds CPUs for 15."),
        (8, 50, 4, 4, "Ask for more CPUs"),
        (2, 50, 1, 16, "It may use only 1 of its 16 CPUs"),
        (4, 30, 16, 16, "Copy the data to the node's own disk"),
    ],
)
def test_the_advice_follows_why_the_workers_are_slow(workers, cpu_pct, cpus, held, advice):
    queued_pct = 50 * (cpu_pct == 50)
    rank = process(100, {NEXT_BATCH: 70, BACKWARD: 30}, cpu_pct=30, uses_gpu=True)
    helpers = (process(200 + n, {LOADING: 100}, ppid=100, cpu_pct=cpu_pct, queued_pct=queued_pct) for n in range(workers))  # fmt: skip
    signs = JobSigns(job(1, on=[0], cpus=held))
    found = finding([rank, *helpers], signs=signs, seconds=20, cpus=cpus)
    assert found.message.startswith("It waits for data 70% of the time.")
    assert (found.place, found.advice[: len(advice)]) == ("train.py:50", advice)


def test_a_rank_that_a_signal_has_stopped_does_not_wait():
    stopped = process(101, BACKWARD, 1, 2, state="stopped", waiting_on=stacks.A_LOCK)
    assert finding([process(100, BACKWARD, 0, 2), stopped]).advice.startswith("kill -CONT 101 on")
