"""Each row of the fixture is a test. Keys that gpuview has no use for are not compared."""

import json
import math
from datetime import datetime

import pytest

from gpuview.model.job import UNKNOWN_TYPE, JobId
from gpuview.model.units import MIB
from gpuview.sources.process_jobs import slurm_cgroup_job
from gpuview.sources.sge import values as sge
from gpuview.sources.slurm import values as slurm
from tests.support.captures import FIXTURES

ROWS = [line.split("\t") for line in (FIXTURES / "field-values.tsv").read_text().splitlines()[1:]]


def typed(by_type):
    return {kind: count for kind, count in by_type.items() if kind != UNKNOWN_TYPE}


def gres(text, expected):
    by_type, entries = slurm.gpus_by_type(text), slurm.gres(text)
    assert (sum(by_type.values()), typed(by_type)) == (expected["gpus"] or 0, expected["types"])
    for name in ("shard", "mps"):
        assert sum(e.amount for e in entries if e.name == name) == expected.get(name, 0)
    if "idx" in expected:
        held = [entry.indices for entry in entries if entry.name == "gpu"]
        assert (None if None in held else [i for each in held for i in each]) == expected["idx"]
    if "per_gpu" in expected:
        assert entries[-1].indices == tuple(i for i, n in enumerate(expected["per_gpu"]) if n)


def tres(text, expected):
    found = slurm.tres(text)
    assert (found.gpus, typed(found.gpus_by_type)) == (expected["gpus"], expected["types"])
    assert found.cpus == expected["cpus"]
    assert found.mem_bytes == (expected["mem_mib"] and expected["mem_mib"] * MIB)


def hostlist(text, expected):
    assert list(slurm.nodes(text)) == expected


def duration(text, expected):
    assert slurm.duration(text) == pytest.approx(math.inf if expected == "unlimited" else expected)


def memory(text, expected):
    assert slurm.memory(text) == (expected and expected["mib"] * MIB)


def job_id(text, expected):
    job, _, step = text.partition(".")
    found = JobId.parse(job)
    tasks = expected.get("tasks", [expected["task"]] if "task" in expected else [])
    assert (found.number, [task for span in found.tasks for task in span]) == (
        expected["id"],
        tasks,
    )
    assert (found.throttle, found.component) == (expected.get("throttle"), expected.get("het"))
    assert step == expected.get("step", "")


def job_state(text, expected):
    if "flags" in expected:
        assert sge.job_state(text) == (expected["state"], tuple(expected["flags"]))
    else:
        assert slurm.job_state(text) == expected["state"]


def node_state(text, expected):
    found = slurm.node_state(text)
    assert {
        "state": found.base,
        "flags": list(found.flags),
        "in_service": found.in_service,
    } == expected


def timestamp(text, expected):
    if expected is None:
        assert slurm.epoch(text) is sge.epoch(text) is None
    else:
        moment = (
            expected["epoch"]
            if "epoch" in expected
            else datetime.fromisoformat(expected).timestamp()
        )
        assert sge.epoch(text) == pytest.approx(moment, abs=1e-3)


def cgroup_path(text, expected):
    assert slurm_cgroup_job(text) == (expected and str(expected.get("job", "")))


def sge_memory(text, expected):
    assert sge.amount(text) == pytest.approx(
        math.inf if expected == "unlimited" else expected, abs=1
    )


def sge_resource(text, expected):
    found = {name: sge.amount(value) or value for name, value in sge.resources(text).items()}
    assert found == pytest.approx({each["name"]: each["value"] for each in expected}, abs=1)


CHECKS = {
    check.__name__: check
    for check in (
        gres, tres, hostlist, duration, memory, job_id, job_state, node_state, timestamp,
        cgroup_path, sge_memory, sge_resource,
    )
} | dict.fromkeys(["gres_used", "gres_detail", "tres_per_node"], gres)  # fmt: skip


@pytest.mark.parametrize(("kind", "text", "expected"), [row[:3] for row in ROWS])
def test_field_value(kind, text, expected):
    CHECKS[kind](text, json.loads(expected))
