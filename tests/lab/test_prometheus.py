"""A real Prometheus and VictoriaMetrics, with each exporter's series for the Slurm lab's nodes."""

import pwd
import re
import subprocess
import time

import pytest

from gpuview.analysis.schedule import Schedule
from gpuview.analysis.verdicts.whole_run import exported_gpus, with_usage_of
from gpuview.model.history import RunReadingsQuery
from gpuview.model.settings import Settings
from gpuview.model.units import HOUR, MIB
from gpuview.sources.telemetry.prometheus import Prometheus
from tests.lab.support import GPUVIEW, app, rows, run
from tests.support.commands import by
from tests.support.logs import ended
from tests.support.prometheus import Backfill, prometheus, victoria_metrics

pytestmark = [pytest.mark.lab, pytest.mark.host]

BLANK = 9223372036854775792


def series():
    """Slurm counts gpu02's GPUs in another order than its exporter does."""
    fill = Backfill(time.time(), minutes=600)
    uid = {name: pwd.getpwnam(name).pw_uid for name in ("alice", "bob", "carol")}

    def dcgm(host, index, util, used_mib=20_000, **labels):
        known = {
            "gpu": index,
            "device": f"nvidia{index}",
            "UUID": f"GPU-{host}-{index}",
        }
        name = {"hostname" if index % 2 else "Hostname": f"{host.upper()}.lab.test"}
        fill.dcgm(
            {"modelName": "NVIDIA A100", "instance": "10.0.0.1:9400", "cluster": "lab"}
            | known
            | name
            | labels,
            util,
            used_mib,
        )

    dcgm("gpu02", 0, lambda age: 80, hpc_job=14)
    dcgm("gpu02", 0, lambda age: 80, hpc_job=14, job="scraped-twice")
    dcgm("gpu02", 1, lambda age: BLANK, used_mib=BLANK, hpc_job=14)
    dcgm("gpu02", 2, lambda age: 0 if age < 25 else None, hpc_job=13)
    dcgm("gpu02", 2, lambda age: 60 if age >= 25 else None, hpc_job=1)
    dcgm("gpu02", 3, lambda age: 50, hpc_job=13)
    dcgm("far01", 0, lambda age: 0 if age < 100 else 90, hpc_job=901, cluster="far")
    dcgm("far01", 1, lambda age: 90 if age == 4 else 0, hpc_job=902, cluster="far")
    dcgm("far01", 2, lambda age: 0 if age > 20 else None, hpc_job=903, cluster="far")
    dcgm("far01", 3, lambda age: 0, hpc_job=904, cluster="far", GPU_I_ID=7, GPU_I_PROFILE="1g.10gb")
    dcgm("far01", 4, lambda age: 0, used_mib=0, cluster="far")

    # Under one job, a quiet series all along and a second one that saw a moment's work.
    dcgm("far01", 5, lambda age: 0, hpc_job=905, cluster="far")
    dcgm("far01", 5, lambda age: 90 if age == 4 else None, hpc_job=905, cluster="far", pod="b")

    dcgm("odd01", 0, lambda age: 0 if age < 540 else 90, cluster="odd")
    dcgm("odd01", 1, lambda age: None if age % 5 else 0, cluster="odd")  # scraped every 5 minutes
    symptoms = (
        ("ROW_REMAP_FAILURE", 1),
        ("XID_ERRORS", 79),
        ("XID_ERRORS", 13),
        ("ECC_DBE_VOL_TOTAL", BLANK),
    )
    for index, (name, value) in enumerate(symptoms):
        labels = {"Hostname": "sick01", "gpu": index, "cluster": "odd"}
        fill.dcgm(labels, lambda age: 0, used_mib=0)
        fill.add(f"DCGM_FI_DEV_{name}", labels, value)
    for uuid in (
        "GPU-a",
        "MIG-b",
        "MIG-c",
    ):  # an older jobstats exporter tells slices by these only
        labels = {
            "instance": "mig01:1",
            "ordinal": 0,
            "minor_number": 0,
            "uuid": uuid,
            "cluster": "odd",
        }
        fill.jobstats(labels, lambda age: 0)
    for twin in "ab":
        dcgm("twin01", 0, lambda age: 50, cluster="twins", UUID=f"GPU-{twin}")
    dcgm("swap01", 0, lambda age: 50 if age > 9 else None, cluster="twins", UUID="GPU-old")
    dcgm("swap01", 0, lambda age: 70 if age <= 9 else None, cluster="twins", UUID="GPU-new")

    def jobstats(host, minor, **labels):
        return {
            "instance": f"{host}:9445",
            "minor_number": minor,
            "uuid": f"GPU-{host}-{minor}",
            "cluster": "lab",
        } | labels

    fill.jobstats(jobstats("gpu03", 0, ordinal=0, jobid=14, userid=uid["alice"]), lambda age: 20)
    fill.jobstats(jobstats("gpu03", 1, ordinal=1, jobid=20, userid=uid["alice"]), lambda age: 100)
    for minor in range(4):  # the older form, with the job as a gauge's value
        fill.jobstats(jobstats("gpu06", minor), lambda age, minor=minor: 0 if minor % 2 else 70)
        fill.add("nvidia_gpu_jobId", jobstats("gpu06", minor), 0 if minor % 2 else "1.5e+01")
        fill.add("nvidia_gpu_jobUid", jobstats("gpu06", minor), 0 if minor % 2 else uid["bob"])
    return fill


@pytest.fixture(scope="module", params=[prometheus, victoria_metrics])
def url(request, tmp_path_factory):
    if not GPUVIEW:
        pytest.skip("needs the labs: make test-lab")
    with request.param(series(), tmp_path_factory.mktemp("server"), prefix="/prom") as address:
        yield address + "/"


def cluster(url, *more, **options):
    return {
        (row["node"], row["index"]): row
        for row in rows("gpus", "--cluster", "--prometheus", url, *more, **options)
    }


def test_readings_in_their_units_joined_by_job(url):
    gpus = cluster(url)
    assert len(gpus) == 38  # another cluster's nodes are not ours
    first = gpus["gpu02", 0]
    assert (first["jobs"], first["util_pct"], first["power_w"], first["origin"]) == (
        ["14"],
        80,
        250.5,
        "prometheus",
    )
    assert (first["mem_used_bytes"], first["mem_total_bytes"]) == (20_000 * MIB, 81_920 * MIB)
    assert (gpus["gpu02", 1]["util_pct"], gpus["gpu02", 1]["mem_used_bytes"]) == (None, None)
    assert [gpus["gpu03", 1][key] for key in ("jobs", "util_pct", "power_w")] == [
        ["19+1"],
        100,
        180,
    ]
    assert [gpus["gpu06", n]["state"] for n in range(4)] == ["used", "free", "used", "free"]
    assert gpus["gpu04", 0]["util_pct"] is None


def test_a_jobs_utilisation_is_the_mean_over_its_measured_gpus(url):
    jobs = by("id", rows("jobs", "--prometheus", url))
    assert {key: (jobs[key]["gpu_util_pct"], jobs[key]["gpus_measured"]) for key in ("13", "14", "15", "11")} == {
        "13": (25, 2), "14": (50, 2), "15": (70, 2), "11": (None, 0),
    }  # fmt: skip


def test_idle_time_never_reaches_back_before_the_jobs_start(url, public):
    (public / "c.toml").write_text("idle_after_s = 1\nidle_min_samples = 2")
    elapsed = by("id", rows("jobs"))["13"]["elapsed_s"]
    idle = {
        key: row["idle_s"]
        for key, row in cluster(url, "--config", public / "c.toml").items()
        if row["idle_s"]
    }
    assert set(idle) <= {("gpu02", 2)} and all(seconds <= elapsed + 5 for seconds in idle.values())


def test_only_strictly_measured_quiet_is_idle(url, public):
    (public / "c.toml").write_text("prometheus_selector = 'cluster=\"far\"'")
    options = "--config", str(public / "c.toml")
    gpus = cluster(url, *options, inside=["env", "PATH=/usr/sbin"])
    assert {index: row["state"] for (_, index), row in gpus.items()} == {
        0: "idle",
        1: "used",
        2: None,
        3: "used",
        4: "free",
        5: "used",
    }
    assert (
        50 * 60 <= gpus["far01", 0]["idle_s"] <= 60 * 60
    )  # since when it is held, only the hour tells
    assert (gpus["far01", 3]["mig_index"], gpus["far01", 3]["util_pct"]) == (7, None)
    (ranked,) = rows(
        "gpus",
        "--cluster",
        "--prometheus",
        url,
        *options,
        "--filter",
        "state:idle",
        "--by",
        "job",
        inside=["env", "PATH=/usr/sbin"],
    )
    assert (ranked["job"], ranked["idle_gpu_hours"]) == (
        "901",
        pytest.approx(gpus["far01", 0]["idle_s"] / 3600, abs=0.2),
    )


@pytest.mark.parametrize("window", ["1h", "6h"])
def test_a_past_cell_shows_who_held_the_gpu_then(url, window):
    lanes = rows("timeline", "--prometheus", url, "-t", window, "-j", "1")
    assert {lane["node"] for lane in lanes} == {"gpu02"}
    samples = next(lane["samples"] for lane in lanes if lane["index"] == 2)
    assert [(s["user"], s["job"], s["util_pct"]) for s in (samples[0], samples[-1])] == [
        ("alice", "1", 60),
        ("carol", "13", 0),
    ]


def test_the_app_shows_the_timeline_and_a_jobs_unused_gpus(url, public):
    (public / "c.toml").write_text("idle_min_samples = 2")
    two_samples_s = 125
    time.sleep(max(0, two_samples_s - by("id", rows("jobs"))["13"]["elapsed_s"]))
    with app("--prometheus", url, "-j", "13", "--config", str(public / "c.toml")) as terminal:
        terminal.sees("gpu02")
        terminal.send("v")
        terminal.until(lambda: re.search("gpu02 +2 +alice▃+▂?carol!+ ", terminal.text))
        terminal.send("3")
        terminal.sees("ddp-2node")
        terminal.send("\r")
        terminal.sees("from prometheus", "gpu02 2 ")
        # Which of the two depends on how long the lab has run.
        terminal.until(lambda: re.search("1 of its 4 GPUs (is unused|idle for)", terminal.text))


@pytest.mark.parametrize(
    ("raw_id", "node", "mean"),
    [("20", "gpu03", 100), ("15", "gpu06", 70), ("777", "gpu03", None), ("20", "sge-node1", None)],
)
def test_the_mean_of_one_run_on_its_own_nodes(url, raw_id, node, mean):
    start, end = time.time() - 3000, time.time() - 600
    run = ended("COMPLETED", raw_id=raw_id, nodes=(node,), start=start, end=end, elapsed_s=2400)
    query = RunReadingsQuery(raw_id, start, end, frozenset([node]))
    gpus = exported_gpus(run, Prometheus(Settings(prometheus=url)).read_run(query), Schedule())
    assert with_usage_of(gpus, run).usage.gpu_util_pct == mean


def test_tls_with_a_ca_file_and_basic_auth(public, monkeypatch):
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab", "-addext",
         "subjectAltName=IP:127.0.0.1", "-keyout", public / "key", "-out", public / "ca"],
        check=True, capture_output=True,
    )  # fmt: skip
    hashed = run("root", "perl", "-e", "print crypt('s3cret', '$2b$04$' . 'a' x 21 . 'e')").stdout
    (public / "web.yml").write_text(
        f"tls_server_config: {{cert_file: ca, key_file: key}}\nbasic_auth_users: {{ann: '{hashed}'}}"
    )
    (public / "login").write_text("ann:s3cret\r\n")
    fill = Backfill(time.time(), minutes=5)
    fill.jobstats({"instance": "gpu03:1", "minor_number": 0}, lambda age: 9)
    with prometheus(fill, public, web_config=public / "web.yml") as url:

        def doctor(*settings):
            (public / "c.toml").write_text("\n".join([f'prometheus = "{url}"', *settings]))
            return by("source", rows("doctor", "--config", public / "c.toml"))["prometheus"][
                "detail"
            ]

        trust = f'prometheus_ca_file = "{public}/ca"'
        assert "certificate verify failed" in doctor()
        assert "HTTP 401" in doctor(trust)
        assert "1 node" in doctor(trust, f'prometheus_basic_auth_file = "{public}/login"')


def test_quiet_time_is_searched_once_and_then_carried_on(url):
    source = Prometheus(Settings(prometheus=url))
    first, second = (
        next(r for r in source.read().rows if r.node == "far01").reading.gpus[0].trace
        for _ in range(2)
    )
    assert 75 * 60 <= first.samples[-1].time - first.quiet_since <= 100 * 60
    assert second.quiet_since == first.quiet_since


def test_two_nodes_of_one_name_are_left_out_but_a_swapped_card_is_not(url):
    found = Prometheus(Settings(prometheus=url, prometheus_selector='cluster="twins"')).read()
    assert [(each.node, each.reading.gpus[0].uuid) for each in found.rows] == [
        ("swap01", "GPU-new")
    ]
    assert found.warning.startswith("left out twin01: ")


def odd_nodes(url):
    found = Prometheus(Settings(prometheus=url, prometheus_selector='cluster="odd"')).read()
    return {report.node: report.reading.gpus for report in found.rows}


def test_a_long_quiet_time_is_found_whole_also_between_slow_scrapes(url):
    nine_hours, always = (gpu.trace for gpu in odd_nodes(url)["odd01"])
    assert 8.5 * HOUR <= nine_hours.samples[-1].time - nine_hours.quiet_since <= 9 * HOUR
    assert always.samples[-1].time - always.quiet_since >= 9 * HOUR


def test_faults_and_the_slices_of_an_older_exporter(url):
    nodes = odd_nodes(url)
    assert [gpu.health.is_faulty for gpu in nodes["sick01"]] == [True, False, False, False]
    assert [gpu.health.old_fatal_xid for gpu in nodes["sick01"]] == [None, 79, None, None]
    assert [[part.uuid for part in card.slices] for card in nodes["mig01"]] == [["MIG-b", "MIG-c"]]
    assert {gpu.minor for gpu in nodes["odd01"]} == {None}  # 'device' only repeats the index


@pytest.mark.parametrize("server", [prometheus, victoria_metrics])
def test_idle_times_reach_back_over_weeks(tmp_path, server):
    fill = Backfill(time.time() + 60, minutes=12 * 24 * 60, every_s=120)
    for index, days in enumerate((0.5, 3, 10)):
        labels = {"Hostname": "long01", "gpu": index, "hpc_job": 900 + index}
        fill.dcgm(labels, lambda age, days=days: 0 if age < days * 24 * 60 else 90)
    with server(fill, tmp_path) as url:
        (report,) = Prometheus(Settings(prometheus=url)).read().rows
    quiet_h = [(fill.end - gpu.trace.quiet_since) / HOUR for gpu in report.reading.gpus]
    assert all(0 <= hours - found <= 2 for hours, found in zip((12, 72, 240), quiet_h, strict=True))


@pytest.mark.parametrize("server", [prometheus, victoria_metrics])
def test_past_four_weeks_an_idle_time_is_at_most_two_days_short(tmp_path, server):
    fill = Backfill(time.time() + 60, minutes=40 * 24 * 60, every_s=120)
    fill.dcgm({"Hostname": "long01", "gpu": 0}, lambda age: 0 if age < 35 * 24 * 60 else 90)
    with server(fill, tmp_path) as url:
        (report,) = Prometheus(Settings(prometheus=url)).read().rows
    (gpu,) = report.reading.gpus
    assert 33 * 24 <= (fill.end - gpu.trace.quiet_since) / HOUR <= 35 * 24
