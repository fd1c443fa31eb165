"""A month of real jobs, moved back in Slurm's database. Each figure is also worked out another way."""

import re
import statistics
import subprocess
import time
from collections import Counter, defaultdict
from datetime import datetime
from functools import partial
from pathlib import Path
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
    use: tuple | None  # utilisation and watts, in its first and its second half; None: not scraped

    @property
    def hours(self):
        return (min(self.end, END) - max(self.start, START)) / HOUR


def at(day, hours=0):
    return START + day * DAY + hours * HOUR


HANGS = (99, 580), (100, 122)
FALLS_IDLE = (50, 400), (0, 70)
STARVES = (90, 380), (10, 90)  # only on gpu03
BUSY = (85, 300), (85, 300)
LIGHT = (100, 60), (100, 60)

RUNS = [
    Run("alice", "-w gpu02 --gres=gpu:h100:8", {("gpu02", "h100"): 8}, at(1), at(5), 600, HANGS),
    Run("bob", "-w gpu02 --gres=gpu:h100:2", {("gpu02", "h100"): 2}, at(6), at(16), 7200, FALLS_IDLE),
    Run("bob", "-w gpu01,gpu03 -N2 --gpus=a100:6", {("gpu01", "a100"): 4, ("gpu03", "a100"): 2}, at(8, 6), at(12, 6), 60, STARVES),
    Run("carol", "-w gpu04 --gres=gpu:L40S:1", {("gpu04", "L40S"): 1}, at(2), at(9), 30, BUSY),
    Run("carol", "-w gpu03 --gres=gpu:v100:2", {("gpu03", "v100"): 2}, at(28), at(32), 3000, LIGHT),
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


SLOWER_FROM = at(12, 7)  # gpu02 is then scraped half as often
WATTS = "DCGM_FI_DEV_POWER_USAGE"


def reading(each, node, now):
    is_late = now > (each.start + each.end) / 2 and (each.use != STARVES or node == "gpu03")
    return each.use[is_late]


def scraped(ids, names_jobs):
    fill = Backfill(time.time() // 120 * 120 + 360, minutes=34 * 24 * 60, every_s=120)
    for name in ("DCGM_FI_DEV_GPU_UTIL", WATTS):
        fill.add(name, {"Hostname": "login", "gpu": 0}, lambda age: 0 if age < 30 else None)

    def value(runs, node, figure, age):
        now = round(fill.end - 60 * age)
        if node == "gpu02" and now > SLOWER_FROM and now % 240:
            return None
        return next((reading(x, node, now)[figure] for x in runs if x.start < now <= x.end), None)

    places = {}
    for job_id, each in zip(ids, RUNS, strict=True):
        for (node, _), count in each.gpus.items() if each.use else ():
            for index in range(count):
                places.setdefault((node, index, job_id if names_jobs else ""), []).append(each)
    for (node, index, job_id), runs in places.items():
        labels = {"Hostname": f"site-{node}", "gpu": index} | (
            {"hpc_job": job_id} if job_id else {}
        )
        for figure, name in enumerate(("DCGM_FI_DEV_GPU_UTIL", WATTS)):
            fill.add(name, labels, partial(value, runs, node, figure))
    return fill


def hour_by_hour(runs, field, start=START, end=END):
    """Adds up each hour of each GPU, from the plan of the runs and not from any sample."""
    found = defaultdict(Counter)
    for each in runs:
        for (node, gpu_type), count in each.gpus.items():
            for now in range(max(each.start, start) + HOUR // 2, min(each.end, end), HOUR):
                name = {"user": each.user, "node": node, "type": gpu_type, "day": stamp(now)[:10]}
                util, _ = now_used = reading(each, node, now)
                part = {HANGS[1]: "hung", FALLS_IDLE[1]: "idle", STARVES[1]: "low_use"}.get(now_used)  # fmt: skip
                found[name[field]].update(measured=count, busy=count * util / 100)
                found[name[field]].update({part: count, "wasted": count} if part else {})
    return found


def assert_agree(found, field, expected, prefix=""):
    measured = {row[field]: row for row in found if row[f"{prefix}measured_gpu_hours"]}
    assert measured.keys() == expected.keys()
    for name, hours in expected.items():
        wanted = {f"{part}_gpu_hours": hours[part] for part in ("measured", "wasted", "idle", "hung", "low_use")}  # fmt: skip
        wanted["wasted_pct"] = 100 * hours["wasted"] / hours["measured"]
        wanted["gpu_util_pct"] = 100 * hours["busy"] / hours["measured"]
        row = {key: measured[name][prefix + key] for key in wanted}
        assert row == pytest.approx(wanted, abs=0.7), name


@pytest.mark.host
@pytest.mark.parametrize(
    ("server", "names_jobs"), [(prometheus, True), (prometheus, False), (victoria_metrics, True)]
)
def test_the_hung_and_the_idle_user_lead_the_wasters(month, tmp_path, server, names_jobs):
    runs = RUNS[: 5 if names_jobs else 1]  # only the first has whole nodes
    with server(scraped(month, names_jobs), tmp_path) as url:
        ranked = history("--by", "user", "--sort", "wasted", "--prometheus", url)
        assert_agree(ranked, "user", hour_by_hour(runs, "user"))
        assert [row["user"] for row in ranked if row["wasted_gpu_hours"]] == ["alice", "bob"][: 1 + names_jobs]  # fmt: skip
        if server is prometheus and names_jobs:
            check_cuts_and_the_period_before(runs, url)
            check_notices(month, url, tmp_path)


def check_cuts_and_the_period_before(runs, url):
    for field in ("day", "node", "type"):
        assert_agree(history("--by", field, "--prometheus", url), field, hour_by_hour(runs, field))
    # This window begins a day after the hang did.
    window = "-S", stamp(at(4)), "-E", stamp(at(7))
    both = rows("history", "-a", *window, "--by", "user", "--previous", "--prometheus", url)
    assert_agree(both, "user", hour_by_hour(runs, "user", at(4), at(7)))
    assert_agree(both, "user", hour_by_hour(runs, "user", at(1), at(4)), "previous_")


def check_notices(ids, url, folder):
    """Runs the manual's recipe, with a mail that writes a file for each recipient."""
    manual = (Path(__file__).parents[2] / "docs/admin.md").read_text()
    recipe = re.search(r"```bash\n(gpuview notices .*?)```", manual, re.DOTALL)[1]
    gpuview = f'gpuview() {{ {GPUVIEW} "$@" -S {stamp(START)} --prometheus {url}; }}'
    mail = 'mail() { cat > "mail-to-$3"; }'
    subprocess.run(["sh", "-ec", f"{gpuview}\n{mail}\n{recipe}"], cwd=folder, check=True)
    sent = {path.name.removeprefix("mail-to-"): path.read_text() for path in folder.glob("mail-*")}
    assert sent.keys() == {"alice", "bob"}
    assert re.search(rf"Job {ids[0]} .*: 38[34] GPU-hours hung.\n  It looked hung", sent["alice"])
    assert re.search(rf"Job {ids[1]} .*240 GPU-hours idle(.|\n)*Job {ids[2]} .* in low use", sent["bob"])  # fmt: skip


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
