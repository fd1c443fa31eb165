"""Each further exporter's series, and the deeper readings, from the real servers."""

import re
import time
from collections import Counter

import pytest

from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.sources.telemetry.gpu_time import _Loader
from gpuview.sources.telemetry.prometheus import Prometheus
from tests.lab.support import GPUVIEW, rows
from tests.support.commands import by, eventually
from tests.support.prometheus import Backfill, prometheus, victoria_metrics

pytestmark = [pytest.mark.lab, pytest.mark.host]


def since(minutes, then, before):
    return lambda age: then if age < minutes else before


# The gauge and the utilisation by their age in minutes, the driver's recovery action, and what
# must be said: whether the GPU is faulty, and the Xid that has a finding.
XIDS = {
    "its first Xid": (since(8, 74, None), since(0, 0, 50), None, False, 74),
    "a first and fatal one": (since(8, 79, None), since(8, 0, 50), None, True, 79),
    "45 follows a fault": (lambda age: 45 if age < 7.4 else 48 if age < 8 else 0, since(8, 0, 50), None, True, 48),
    "it works again": (since(20, 119, 0), lambda age: 0 if 9 < age < 20 else 50, None, False, 119),
    "old, and it worked after": (119, since(90, 0, 50), None, False, None),
    "old, and the driver is content": (119, since(0, 0, 0), 0, False, None),
    "old, and idle ever since": (since(100, 119, 0), since(100, 0, 50), None, False, 119),
    "a fatal timeout": (since(8, 158, 0), since(8, 0, 50), None, True, 158),
}  # fmt: skip


def series():
    """Each exporter is under a cluster of its own."""
    fill = Backfill(time.time(), minutes=150)
    card = {"instance": "gpu04:9835", "uuid": "0b6f-4", "cluster": "smi"}
    fill.add("nvidia_smi_gpu_info", card | {"name": "NVIDIA H100 PCIe"}, 1)
    figures = {
        "index": 1, "utilization_gpu_ratio": 0.93, "utilization_memory_ratio": 0.4,
        "memory_used_bytes": 2**33, "memory_total_bytes": 2**36, "power_draw_watts": 301.5,
        "pcie_link_gen_current": 3, "pcie_link_gen_max": 5, "pcie_link_width_current": 16,
        "pcie_link_width_max": 16,
    }  # fmt: skip
    for name, value in figures.items():
        fill.add(f"nvidia_smi_{name}", card, value)
    fill.add("nvidia_smi_xid_last_timestamp_seconds", card | {"xid": 74}, fill.end - 60)

    for host, index, job, util in ("gpu02", 0, 14, 10), ("gpu02", 1, 14, 30), ("gpu02", 0, 13, 90):
        labels = {"instance": f"{host}:9798", "gpu": index, "slurmjobid": job, "cluster": "sje"}
        labels |= {"user": "alice", "account": "vision", "gpu_type": "NVIDIA A100"}
        fill.add("slurm_job_utilization_gpu", labels, util)
        fill.add("slurm_job_memory_usage_gpu", labels, 2**33)
        fill.add("slurm_job_power_gpu", labels, 250_000)

    labels = {"Hostname": "gpu04", "gpu": 0, "cluster": "prof"}
    fill.dcgm(labels, lambda age: 100)
    profiling = {"SM_ACTIVE": 0.12, "PIPE_TENSOR_ACTIVE": 0.03, "DRAM_ACTIVE": 0.25}
    for name, value in (profiling | {"NVLINK_RX_BYTES": 100, "NVLINK_TX_BYTES": 20}).items():
        fill.add(f"DCGM_FI_PROF_{name}", labels, value)
    fill.add("DCGM_FI_DEV_MEM_COPY_UTIL", labels, 31)
    fill.add("DCGM_FI_DEV_XID_ERRORS", labels, lambda age: 74 if age < 8 else 0)
    fill.add("DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", labels, lambda age: 9 if age < 4 else 2)
    fill.add("DCGM_FI_DEV_FB_USED", {"Hostname": "spare01", "gpu": 0, "cluster": "memory"}, 512)
    fill.add("DCGM_FI_DEV_FB_USED", {"Hostname": "gpu04", "gpu": 0, "cluster": "memory"}, 512)

    for at, (code, util, action, _, _) in enumerate(XIDS.values()):
        labels = {"Hostname": "gpu04", "gpu": at, "cluster": "xid"}
        fill.dcgm(labels, util)
        fill.add("DCGM_FI_DEV_XID_ERRORS", labels, code)
        fill.add("DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION", labels, action)

    labels = {"Hostname": "gpu04", "gpu": 0, "DCGM_FI_DEV_GPU_MINOR_NUMBER": 0, "cluster": "new"}
    renamed = {"GPU_UTIL_RATIO": 64, "BOARD_POWER_WATTS": 311, "GPU_TEMP_CELSIUS": 58, "FB_USED": 9}
    for name, value in (renamed | {"XID_ERROR": lambda age: 74 if age < 8 else None}).items():
        fill.add(f"DCGM_FI_DEV_{name}", labels, value)
    fill.dcgm({"Hostname": "gpu03", "gpu": 0, "cluster": "new"}, lambda age: 33)

    for name, value in {"GPU_UTIL": 70, "FB_FREE": 61_000, "FB_RESERVED": 920}.items():
        fill.add(f"DCGM_FI_DEV_{name}", {"Hostname": "gpu04", "gpu": 0, "cluster": "part"}, value)
    return fill


@pytest.fixture(scope="module", params=[prometheus, victoria_metrics])
def url(request, tmp_path_factory):
    if not GPUVIEW:
        pytest.skip("needs the labs: make test-lab")
    with request.param(series(), tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture
def report(url, public):
    def read(cluster, command):
        (public / "c.toml").write_text(f"prometheus_selector = 'cluster=\"{cluster}\"'")
        return rows(*command.split(), "--prometheus", url, "--config", public / "c.toml")

    return read


def has(row, **figures):
    assert {key: row[key] for key in figures} == pytest.approx(figures)


def test_nvidia_gpu_exporter(report):
    (gpu,) = (row for row in report("smi", "gpus --cluster") if row["origin"])
    has(gpu, node="gpu04", index=1, uuid="GPU-0b6f-4", name="NVIDIA H100 PCIe")
    has(gpu, util_pct=93, mem_active_pct=40, mem_used_bytes=2**33, power_w=301.5)
    assert "gen 3 ×16, and could be gen 5" in str(gpu["alerts"]) and "Xid 74" in str(gpu["alerts"])


def test_slurm_job_exporter_counts_each_jobs_gpus_from_0(report):
    jobs = by("id", report("sje", "jobs"))
    has(jobs["14"], gpu_util_pct=20, gpus_measured=2)
    has(jobs["13"], gpu_util_pct=90, gpus_measured=1)
    gpus = report("sje", "gpus --cluster")
    of_14 = [(row["index"], row["util_pct"], row["power_w"]) for row in gpus if row["origin"] and row["jobs"] == ["14"]]  # fmt: skip
    first, second = jobs["14"]["gpu_indices"]["gpu02"]
    assert of_14 == [(first, 10, 250), (second, 30, 250)] and len(gpus) == 38


def test_dcgm_exporters_profiling_series_xids_and_nvlink_errors(report):
    (gpu,) = (row for row in report("prof", "gpus --cluster") if row["origin"])
    has(gpu, util_pct=100, sm_active_pct=12, tensor_active_pct=3, dram_active_pct=25)
    has(gpu, mem_active_pct=31, nvlink_bytes_per_s=120)
    assert "Xid 74" in str(gpu["alerts"]) and "7 new NVLink errors" in str(gpu["alerts"])


def test_what_the_last_xid_tells(report):
    gpus = [row for row in report("xid", "gpus --cluster") if row["origin"]]
    said = [
        (gpu["state"] == "faulty", re.findall(r"Xid (\d+)", str(gpu["alerts"]))) for gpu in gpus
    ]
    assert dict(zip(XIDS, said, strict=True)) == {
        name: (is_faulty, [str(code)] if code else [])
        for name, (*_, is_faulty, code) in XIDS.items()
    }
    in_doubt = gpus[list(XIDS).index("old, and idle ever since")]
    assert in_doubt["state"] is None and "unknown whether it was reset" in str(in_doubt["alerts"])


def test_dcgms_newer_names_beside_its_older_ones(report):
    old, new = (row for row in report("new", "gpus --cluster") if row["origin"])
    has(new, node="gpu04", util_pct=64, power_w=311, temp_c=58)
    assert old["util_pct"] == 33 and "Xid 74" in str(new["alerts"])


@pytest.mark.parametrize("job", [{}, {"hpc_job": 7}], ids=["by node", "by job"])
def test_each_node_has_its_own_scrape_interval_which_may_change_and_change_back(tmp_path, job):
    fill = Backfill(time.time(), minutes=300)
    is_slow = {
        "a": lambda age: False,
        "b": lambda age: 20 < age < 100,
        "c": lambda age: True,
        "d": lambda age: not 150 < age < 210,
    }
    for node, slow in is_slow.items():
        fill.dcgm({"Hostname": node, "gpu": 0} | job, lambda age, slow=slow: None if slow(age) and age % 2 else 0)  # fmt: skip
    with prometheus(fill, tmp_path) as url:
        settings = Settings(prometheus=url)
        query = HistoryQuery(start=fill.end - 4 * 3600, end=fill.end)
        loader = _Loader(Prometheus(settings), settings)
        periods = eventually(lambda: loader.read(query).rows)
    measured_s = Counter()
    for period in periods:
        for (node, *_), gpu_time in period.by_job.get("7", ()):
            measured_s[node] += gpu_time[0]
        measured_s.update({node: totals[0][-1] for node, totals in period.by_node.items()})
    assert measured_s == pytest.approx(dict.fromkeys(is_slow, 4 * 3600), rel=0.13)


def test_an_exporter_without_used_memory_is_found_and_gives_no_total(report):
    (gpu,) = (row for row in report("part", "gpus --cluster") if row["origin"])
    assert (gpu["util_pct"], gpu["mem_used_bytes"], gpu["mem_total_bytes"]) == (70, None, None)


@pytest.mark.parametrize(
    ("cluster", "said"),
    [
        ("smi", "nvidia_gpu_exporter names no job and is scraped every 30 s"),
        ("sje", "slurm-job-exporter names jobs and is scraped every 30 s"),
        ("memory", "dcgm-exporter names no job"),
        ("memory", "no readings of 8 GPU nodes: gpu[01-03,05-07],sge-"),
        ("memory", "1 node unknown to the scheduler: spare01"),
    ],
)
def test_doctor_names_the_exporter_and_the_nodes_that_differ(report, cluster, said):
    assert said in by("source", report(cluster, "doctor"))["prometheus"]["detail"]
