"""The findings on a node of four GPUs, 16 CPUs and 64 GB."""

import random

import pytest

from gpuview.analysis.failing_nodes import failing_nodes
from gpuview.model.gpu import Health, NodeReading
from gpuview.model.process import HostReading, JobRef
from gpuview.model.readings import NodeReport
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing
from gpuview.model.units import GIB, HOUR, MINUTE
from gpuview.views.nodes.cluster import node_rows
from gpuview.views.view import Scope
from tests.analysis.test_availability import SIZE, site
from tests.analysis.test_telemetry import remote, reported
from tests.support.states import NOW, gpu, job, node, trace


def findings(**answers):
    return node_rows(site(**answers), Scope())[0].findings


def briefs(**answers):
    return [each.brief for each in findings(**answers)]


BUSY = {"util_pct": 99, "power_w": 390, "temp_c": 66, "sm_clock_mhz": 1410}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"temp_c": 76}, []),
        ({"temp_c": 84}, ["hotter GPU"]),
        ({"temp_c": 84, "power_w": 450}, []),
        ({"sm_clock_mhz": 900, "power_w": 250}, ["slower GPU"]),
        ({"sm_clock_mhz": 900, "util_pct": 40}, []),
        ({"health": Health(ecc_uncorrected=2)}, ["ECC errors"]),
    ],
)
def test_a_gpu_against_its_neighbours(own, expected):
    gpus = [remote(index, 1, trace(99), **BUSY | (own if index == 2 else {})) for index in range(4)]
    found = findings(jobs=[job(1, on=range(4))], nodes=[node(range(4))], prometheus=reported(gpus))
    assert [(each.brief, each.gpu) for each in found] == [(brief, "2") for brief in expected]


def test_a_gpu_is_missing_only_by_a_source_that_sees_the_whole_node():
    three = NodeReading(tuple(map(gpu, range(3))))
    assert briefs(prometheus=Listing((NodeReport("gpu01", "prometheus", NOW, three),))) == ["GPU missing"]  # fmt: skip
    assert briefs(nvml=three, processes=HostReading({})) == ["GPU missing"]
    assert briefs(nvml=three, processes=HostReading({}, own_job=JobRef("slurm", "1"))) == []
    told = node(state="drained", in_service=False, reason="gres/gpu count reported lower than configured (3 < 4)")  # fmt: skip
    assert briefs(nodes=[told]) == ["drained", "GPU missing"]


def waiting(gpus=1, **fields):
    usual = {"reason": "Resources", "cpus": 4 * gpus, "mem_bytes": 8 * GIB * gpus}
    return job(9, "carol", gpus=gpus, gpus_by_type={"a100": gpus})._replace(**usual | fields)


@pytest.mark.parametrize(
    ("left", "wants", "expected"),
    [
        ({}, waiting(), []),
        ({"cpus_free": 1}, waiting(), ["no CPUs left"]),
        ({"cpus_free": 1}, waiting(4), ["no CPUs left"]),
        ({"cpus_free": 1}, waiting(reason="Dependency"), []),
        ({"cpus_free": 1}, waiting(gpus_by_type={"h100": 1}), []),
        ({"mem_free_bytes": GIB}, waiting(), ["no memory left"]),
        ({}, waiting(4, planned_nodes=("gpu01",), start=NOW + HOUR), ["held for a larger job"]),
        ({}, waiting(4), ["scattered"]),
        ({"reserved": True}, waiting(), ["reserved"]),
        ({}, waiting(partition="other"), ["of use to no waiting job"]),
    ],
)
def test_why_gpus_stand_unused_while_jobs_wait(left, wants, expected):
    assert briefs(nodes=[node([0], **SIZE | left)], jobs=[job(1, on=[0]), wants]) == expected


def test_gpus_are_held_for_the_job_that_is_planned_there_first():
    later = waiting(4, planned_nodes=("gpu01",), start=NOW + 5 * HOUR)
    sooner = later._replace(id="10", raw_id="10", start=NOW + HOUR)
    (found,) = findings(nodes=[node([0], **SIZE)], jobs=[job(1, on=[0]), later, sooner])
    assert found.evidence[0].startswith("job 10 of carol is planned here")


def test_the_job_that_took_more_than_its_gpus_share_is_named():
    jobs = job(1, on=[0, 1, 2], mem_bytes=36 * GIB), job(2, "erik", on=[], mem_bytes=27 * GIB)
    (found,) = findings(nodes=[node(range(3), **SIZE | {"mem_free_bytes": GIB})], jobs=[*jobs, waiting()])  # fmt: skip
    assert found.evidence == ("job 2 of erik has 27G here, with no GPU",)


def ended(number, on, user, fails):
    state = "FAILED" if fails else "COMPLETED"
    return job(number, user, state=state, nodes=(on,), start=number, end=number + 9, elapsed_s=9)


def test_among_a_thousand_nodes_only_the_sick_one_is_accused():
    rng = random.Random(1)
    runs = [ended(n, f"n{n % 1000}", f"u{rng.randrange(50)}", rng.random() < 0.15) for n in range(1, 30_000)]  # fmt: skip
    runs += (ended(30_000 + n, "n7", f"u{n % 5}", True) for n in range(15))
    runs += (ended(40_000 + n, "n8", "careless", True) for n in range(20))
    runs += (
        ended(50_000 + n, "n9", f"u{n % 3}", True)._replace(id=f"{n % 3}_{n}") for n in range(60)
    )
    assert list(failing_nodes([Listing(tuple(runs))])) == [(None, "n7")]


@pytest.mark.parametrize(
    ("rule", "held", "severity", "said"),
    [
        ({"idle_cancel_after_s": 2 * HOUR}, [0], "warn", "allows 2h, and may cancel it in about 1h30m."),
        ({"idle_cancel_after_s": 40 * MINUTE}, [0], "bad", "may cancel it in about 10m."),
        ({"idle_cancel_after_s": 20 * MINUTE}, [0], "bad", "at any moment."),
        ({"idle_cancel_after_s": 40 * MINUTE}, [0, 1], "warn", "idle for 30m."),
        ({"idle_cancel_after_s": 40 * MINUTE, "idle_cancel_if": "any"}, [0, 1], "bad", "in about 10m."),
    ],
)  # fmt: skip
def test_a_job_is_warned_of_the_sites_rule(rule, held, severity, said):
    mine, gpus = (
        job(1, "alice", on=held),
        [remote(0, 1), remote(1, 1, trace(*[90] * 31), util_pct=90)],
    )
    made = site(settings=Settings(**rule), jobs=[mine], nodes=[node(held)], prometheus=reported(gpus[: len(held)]))  # fmt: skip
    (found,) = made.jobs.find(mine.key).findings
    assert found.severity == severity and found.message.endswith(said)
