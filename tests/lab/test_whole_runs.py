"""Ended runs of two days, judged by a real Prometheus. Their accounting is a stand-in."""

import getpass
import time

import pytest

from gpuview.model.units import HOUR
from tests.lab.support import GPUVIEW
from tests.support.cases import Case
from tests.support.prometheus import Backfill, prometheus, victoria_metrics

pytestmark = [pytest.mark.lab, pytest.mark.host]

WORKS, SPINS, RESTS = (97, 560), (100, 122), (0, 120)
END_H = 1  # how long ago the runs ended


def run_of(number, state, hours, gpus):
    return {
        "JobIDRaw": str(number), "User": getpass.getuser(), "State": state, "NodeList": f"gpu0{number}",
        "Start": f"@-{(END_H + hours) * HOUR}", "End": f"@-{END_H * HOUR}", "ElapsedRaw": str(hours * HOUR),
        "TimelimitRaw": str(hours * 60), "AllocTRES": f"cpu=8,gres/gpu={gpus},mem=8G,node=1",
    }  # fmt: skip


RUNS = [
    run_of(1, "TIMEOUT", 48, 2),
    run_of(2, "TIMEOUT", 48, 1),
    run_of(3, "COMPLETED", 48, 2),
    run_of(4, "TIMEOUT", 48, 1),
    run_of(5, "CANCELLED", 2, 1),
]


def series():
    fill = Backfill(time.time(), minutes=50 * 60, every_s=60)

    def gpu(number, index, at_first, in_the_end=None, for_h=0):
        def figure(at):
            return lambda age: (
                in_the_end if in_the_end and age < 60 * (END_H + for_h) else at_first
            )[at]

        labels = {"Hostname": f"gpu0{number}", "gpu": index, "hpc_job": number, "modelName": "NVIDIA H100 80GB HBM3"}  # fmt: skip
        fill.add("DCGM_FI_DEV_GPU_UTIL", labels, figure(0))
        fill.add("DCGM_FI_DEV_POWER_USAGE", labels, figure(1))
        fill.add("DCGM_FI_DEV_FB_USED", labels, 20_000)

    gpu(1, 0, WORKS, SPINS, for_h=46)
    gpu(1, 1, WORKS, SPINS, for_h=46)
    gpu(2, 0, RESTS)
    gpu(3, 0, WORKS)
    gpu(3, 1, RESTS)
    gpu(4, 0, WORKS)
    gpu(5, 0, WORKS, SPINS, for_h=0.5)
    return fill


@pytest.fixture(scope="module", params=[prometheus, victoria_metrics])
def url(request, tmp_path_factory):
    if not GPUVIEW:
        pytest.skip("needs the labs: make test-lab")
    with request.param(series(), tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture
def case(url, commands):
    return Case(commands, runs=RUNS)


@pytest.mark.parametrize(
    ("job_id", "said", "needs_more_time"),
    [
        (1, "It looked hung at its end.", False),
        (2, "It left its GPU idle for nearly all of its 2d.", False),
        (3, "It never used 1 of its 2 GPUs.", False),
        (4, "time limit", True),
        (5, "It looked hung at its end.", False),
    ],
)
def test_a_run_is_judged_by_all_its_readings(case, url, job_id, said, needs_more_time):
    page = case.text(f"why {job_id} --prometheus {url}").stdout
    assert said in page and "ended well" not in page
    assert ("Ask for more time" in page) == needs_more_time


@pytest.mark.parametrize(
    ("term", "ids"),
    [("util<10", "2"), ("finding:hung", "15"), ("finding:idle", "2"), ("finding:unused-gpus", "3")],
)
def test_a_filter_fetches_the_readings_that_it_needs(case, url, term, ids):
    report = case.report(f"history -S 3d --prometheus {url} --filter '{term}'")
    assert sorted(row["id"] for row in report.rows) == list(ids)


def test_the_queries_for_a_long_run_are_bounded(case, url, tmp_path):
    def queries(job_id):
        case.text(f"why {job_id} --prometheus {url} --debug {tmp_path}/{job_id}.log")
        return (tmp_path / f"{job_id}.log").read_text().count("query_range")

    assert 0 < queries(5) <= queries(1) <= 16
