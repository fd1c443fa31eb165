"""A month of real jobs, moved back in Slurm's database. Each figure is also worked out another way."""

import re
import statistics
import time
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import pytest

from tests.lab.site import Site, admin
from tests.lab.support import GPUVIEW, SLURM_DIR, rows, run, squeue
from tests.support.commands import by, eventually
from tests.support.prometheus import Backfill, prometheus, victoria_metrics

pytestmark = pytest.mark.lab

HOUR, DAY = 3600, 86400
START = int(time.time()) // DAY * DAY - 33 * DAY
END = START + 30 * DAY
DOWN = START + 20 * DAY, START + 23 * DAY  # gpu04, with its two GPUs


class Run(NamedTuple):
    user: str
    options: str
    gpus: dict  # by node and type
    start: int
    end: int
    wait_s: int
    util: int | None  # in its first half; it is 0 in the second. None: never scraped

    @property
    def hours(self):
        return (min(self.end, END) - max(self.start, START)) / HOUR


def at(day, hours=0):
    return START + day * DAY + hours * HOUR


RUNS = [
    Run("alice", "-w gpu02 --gres=gpu:h100:8", {("gpu02", "h100"): 8}, at(1), at(5), 600, 80),
    Run("bob", "-w gpu02 --gres=gpu:h100:2", {("gpu02", "h100"): 2}, at(6), at(16), 7200, 50),
    Run("bob", "-w gpu01,gpu03 -N2 --gpus=a100:6", {("gpu01", "a100"): 4, ("gpu03", "a100"): 2}, at(8, 6), at(12, 6), 60, 100),
    Run("carol", "-w gpu04 --gres=gpu:L40S:1", {("gpu04", "L40S"): 1}, at(2), at(9), 30, None),
    Run("carol", "-w gpu03 --gres=gpu:v100:2", {("gpu03", "v100"): 2}, at(28), at(32), 3000, None),
    Run("alice", "-w gpu01 --gres=gpu:a100:1", {("gpu01", "a100"): 1}, at(-1), at(1), 90000, None),
]  # fmt: skip


def sql(statement):
    socket = f"--socket={SLURM_DIR}/db/socket"
    return run(
        "slurm", "mariadb", "--no-defaults", socket, "-Ne", statement, "slurm_acct_db"
    ).stdout


def stamp(epoch):
    return datetime.fromtimestamp(epoch).strftime("%Y-%m-%dT%H:%M:%S")


def history(*options):
    return rows("history", "-a", "-S", stamp(START), "-E", stamp(END), *options)


@pytest.fixture(scope="module")
def month():
    """The jobs' ids."""
    if not GPUVIEW:
        pytest.skip("needs the labs: make test-lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(SLURM_DIR / "site/slurm.conf"))
        with Site() as site:
            ids = [_run_and_move_back(site, each) for each in RUNS]
        admin("scontrol update NodeName=gpu04 State=DRAIN Reason=month")
        eventually(lambda: sql("select 1 from site_event_table where reason='month'"))
        admin("scontrol update NodeName=gpu04 State=RESUME")
        eventually(lambda: sql("select 1 from site_event_table where reason='month' and time_end"))
        sql(
            f"update site_event_table set time_start={DOWN[0]}, time_end={DOWN[1]} where reason='month'"
        )
        sql(f"update site_event_table set time_start={START - 9 * DAY} where node_name='' order by time_start limit 1")  # fmt: skip
        admin(f"sacctmgr -i rollup {stamp(START - 2 * DAY)} {stamp(END + 2 * DAY)}")
        yield ids


def _run_and_move_back(site, each):
    job_id = site.start(each.user, f"{each.options} --mem=1G")
    where = f"where id_job={job_id}"
    eventually(
        lambda: sql(f"select 1 from site_job_table {where} and nodes_alloc")
    )  # no placeholder
    site.clear(job_id)
    eventually(lambda: sql(f"select 1 from site_job_table {where} and time_end"))
    eligible = each.start - each.wait_s
    times = f"time_submit={eligible - HOUR}, time_eligible={eligible}, time_start={each.start}"
    sql(f"update site_job_table set {times}, time_end={each.end} {where}")
    return job_id


def test_occupancy_and_down_time_agree_with_sreport(month):
    tres = "gres/gpu,gres/gpu:a100,gres/gpu:h100,gres/gpu:v100,gres/gpu:l40s"
    window = f"start={stamp(START)} end={stamp(END)} cluster=site"
    told = admin(f"sreport -nP -t seconds -T {tres} cluster utilization {window} format=tresname,allocated,down,reported")  # fmt: skip
    expected = {name: [int(n) / HOUR for n in figures] for name, *figures in (line.split("|") for line in told.split())}  # fmt: skip
    keys = "gpu_hours", "down_gpu_hours", "capacity_gpu_hours"
    types = {f"gres/gpu:{row['type'].lower()}": row for row in history("--by", "type")}
    types["gres/gpu"] = history("--by", "cluster")[0]
    assert types.keys() == expected.keys() and expected["gres/gpu"][1] == 2 * 72
    # Slurm counts no capacity for a type that has capitals.
    expected["gres/gpu:l40s"][1:] = 2 * 72, 2 * 720
    for name, row in types.items():
        assert [row[key] for key in keys] == pytest.approx(expected[name]), name
        assert row["occupancy_pct"] == pytest.approx(100 * expected[name][0] / expected[name][2])


def test_however_it_is_cut_the_total_is_the_same_and_uneven_gpus_count_where_they_lay(month):
    on_nodes = Counter()
    for each in RUNS:
        on_nodes.update({place: count * each.hours for place, count in each.gpus.items()})
    found = {(row["node"], row["type"]): row["gpu_hours"] for row in history("--by", "node,type")}
    assert found == pytest.approx(dict(on_nodes))
    for cut in ("node", "week", "month", "account,type", "day,node"):
        assert sum(row["gpu_hours"] for row in history("--by", cut)) == pytest.approx(
            on_nodes.total()
        )


def test_waits_count_from_when_a_job_was_eligible_and_cost_needs_every_rate(month, public):
    (config := public / "rates.toml").write_text("[gpu_rates]\nH100 = 2.5\na100 = 1\nl40s = 0.5")
    types = by("type", history("--by", "type", "--config", config))
    assert types["h100"]["wait_median_s"] == statistics.median([600, 7200])
    assert (
        types["h100"]["wait_p90_s"]
        == statistics.quantiles([600, 7200], n=10, method="inclusive")[-1]
    )
    assert types["a100"]["wait_median_s"] == 60  # the other one started before the window
    assert [types[name]["cost"] for name in ("h100", "L40S", "v100")] == [2.5 * (8 * 96 + 2 * 240), 84, None]  # fmt: skip
    first = by("id", history())[month[0]]
    assert (first["eligible_wait_s"], first["wait_s"]) == (600, 600 + HOUR)


def scraped(ids, names_jobs):
    fill = Backfill(time.time() // 120 * 120 + 360, minutes=34 * 24 * 60, every_s=120)
    fill.add("DCGM_FI_DEV_GPU_UTIL", {"Hostname": "login", "gpu": 0}, lambda age: 0 if age < 30 else None)  # fmt: skip

    def util(age, runs):
        now = fill.end - 60 * age
        for each in (each for each in runs if each.start < now <= each.end):
            return each.util if now <= (each.start + each.end) / 2 else 0
        return None

    places = {}
    for job_id, each in zip(ids, RUNS, strict=True):
        for (node, _), count in each.gpus.items() if each.util else ():
            for index in range(count):
                places.setdefault((node, index, job_id if names_jobs else ""), []).append(each)
    for (node, index, job_id), runs in places.items():
        labels = {"Hostname": f"site-{node}", "gpu": index} | (
            {"hpc_job": job_id} if job_id else {}
        )
        fill.add("DCGM_FI_DEV_GPU_UTIL", labels, lambda age, runs=runs: util(age, runs))
    return fill


@pytest.mark.host
@pytest.mark.parametrize(
    ("server", "names_jobs"), [(prometheus, True), (prometheus, False), (victoria_metrics, True)]
)
def test_the_top_wasters(month, tmp_path, server, names_jobs):
    expected = {}
    for each in RUNS[: 3 if names_jobs else 1]:  # only the first has whole nodes
        held, figures = (
            sum(each.gpus.values()) * each.hours,
            expected.setdefault(each.user, Counter()),
        )
        figures.update(measured=held, wasted=held * (1 - each.util / 200), idle=held / 2)
    with server(scraped(month, names_jobs), tmp_path) as url:
        ranked = history("--by", "user", "--sort", "wasted", "--prometheus", url)
        worst = history("-u", "alice", "--sort", "wasted", "--prometheus", url)
    assert [row["user"] for row in ranked[: len(expected)]] == sorted(expected, key=lambda user: -expected[user]["wasted"])  # fmt: skip
    for row in ranked:
        figures = {name: row[f"{name}_gpu_hours"] for name in ("measured", "wasted", "idle")}
        if row["user"] in expected:
            assert figures == pytest.approx(dict(expected[row["user"]]), rel=0.002)
        else:
            assert set(figures.values()) == {None}
    assert [(row["id"], row["gpu_util_pct"]) for row in worst] == [(month[0], pytest.approx(40, abs=0.1)), (month[5], None)]  # fmt: skip


def nodes(*options):
    return by("node", rows("nodes", *options))


def test_every_node_as_scontrol_has_it(monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(SLURM_DIR / "etc/slurm.conf"))
    listed = nodes()
    for line in admin("scontrol -o show node").splitlines():
        told = dict(re.findall(r"(\w+)=(\S*)", line))
        row = listed.pop(told["NodeName"])
        assert (row["cpus"], row["mem_bytes"]) == (
            int(told["CPUTot"]),
            int(told["RealMemory"]) * 2**20,
        )
        if told["NodeName"] == "gpu05":
            assert (row["state"], row["reason_by"], row["cpus_used"]) == ("drained", "root", 0)
            assert row["reason"].startswith("Xid 79") and row["reason_at"]
        assert (row["gpus"] == 0) == (told["NodeName"] == "cpu01")
    assert not listed


def test_a_job_without_a_gpu_that_strands_gpus_is_named_and_maintenance_is_shown(site):
    taker = site.start("bob", "-w gpu04 -c 24 --mem=1G")
    waiting = site.submit("carol", "--gres=gpu:L40S:1 --mem=1G")
    eventually(lambda: squeue(waiting, "%r") == "Resources")
    assert site.reserve("works", "Nodes=gpu01 Users=root Flags=MAINT StartTime=now+3hours")
    (stranded,), (works,) = (nodes()[name]["findings"] for name in ("gpu04", "gpu01"))
    assert stranded["evidence"] == [f"job {taker} of bob has 24 CPUs here, with no GPU"]
    assert re.fullmatch(r"Maintenance works from .* until .*, for root\.", works["message"])


def test_a_node_on_which_unrelated_jobs_keep_failing_breaks_the_silence(site):
    def check():
        done = run("alice", GPUVIEW, "nodes", "--filter", "finding:failing", "--check", check=False)
        return done.returncode, done.stdout + done.stderr

    def submit(user, node, command):
        argv = (
            "sbatch",
            "--parsable",
            "-o",
            "/dev/null",
            "--mem=100M",
            "-w",
            node,
            "--wrap",
            command,
        )
        return run(user, *argv).stdout.strip()

    assert check() == (0, "")
    failed = [submit(user, "gpu03", "exit 1") for user in ("alice", "bob", "carol") * 4]
    for node in ("gpu01", "gpu02", "gpu04") * 4:
        submit("bob", node, "true")
    eventually(lambda: not admin("squeue -h") and check()[0] == 3, timeout=90)
    eventually(lambda: all(f"{job_id} wrap" in check()[1] for job_id in failed))
    assert list(nodes("--filter", "finding:failing")) == ["gpu03"]
