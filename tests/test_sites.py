"""Whole reports on sites with settings that a plain one lacks."""

import getpass
import os

import pytest

from gpuview.sources.slurm.site import Site
from tests.support.cases import Case
from tests.support.prometheus import free_port

NODE = {"Gres": "gpu:a100:4", "GresUsed": "gpu:a100:1(IDX:0)", "StateLong": "mixed"}
ONE_GPU = "cpu=1,mem=1G,node=1,gres/gpu=1"
RUNNING = {"NodeList": "n1", "tres-alloc": ONE_GPU}
PENDING = {"State": "PENDING", "Reason": "Priority", "StartTime": "N/A", "EndTime": "N/A", "tres-alloc": ONE_GPU}  # fmt: skip


@pytest.mark.parametrize(
    "command",
    [
        "jobs --filter util<5", "jobs --filter !util>5", "jobs --filter gpu_mem_pct<5",
        "gpus --cluster --filter 'state:used util<5'", "gpus --cluster --filter state:idle",
        "free --filter util<5",
    ],
)  # fmt: skip
@pytest.mark.parametrize("is_down", [True, False], ids=["source down", "no source"])
def test_a_filter_on_a_figure_that_was_not_read_is_no_all_clear(commands, command, is_down):
    case = Case(commands, nodes=[NODE], jobs=[RUNNING, PENDING | {"JobID": "2"}])
    source = f" --prometheus http://127.0.0.1:{free_port()}" if is_down else ""
    report = case.report(command + source)
    assert (report.status, report.document["unjudged"]) == (int(is_down), 1)
    assert "could not be judged" in report.stderr


def test_a_failed_source_that_the_filter_does_not_need_is_no_failure(commands):
    case = Case(commands, nodes=[NODE], jobs=[RUNNING])
    for wanted in ("gpus=1", "'user:bob util<5'"):
        report = case.report(f"jobs --filter {wanted} --prometheus http://127.0.0.1:{free_port()}")
        assert (report.status, report.document["unjudged"]) == (0, 0)


@pytest.mark.parametrize("command", ["jobs --me", "history"])
def test_a_report_names_the_sites_other_scheduler(commands, command):
    case = Case(commands, nodes=[NODE], jobs=[])
    assert "Grid Engine" not in case.text(command).stderr
    commands.replay_sge()
    assert "also has Grid Engine: --sge" in case.text(command).stderr
    assert "also has" not in case.text(f"{command} --sge").stderr


@pytest.mark.parametrize(("unit", "a_node", "held"), [("shard", 32, 2), ("mps", 400, 25)])
def test_shards_and_mps_count_by_their_share(commands, unit, a_node, held):
    tres = f"cpu=1,mem=1G,node=1,gres/{unit}={held}"
    case = Case(
        commands,
        nodes=[{"Gres": f"gpu:a100:4,{unit}:{a_node}", "GresUsed": f"gpu:a100:0(IDX:N/A),{unit}:{held}({held}/{a_node // 4},0/8,0/8,0/8)"}],
        jobs=[RUNNING | {"tres-alloc": tres}, PENDING | {"JobID": "2", "tres-alloc": "cpu=1", "tres-per-node": f"gres/{unit}:{2 * held}"}],
        runs=[{"AllocTRES": tres}, {"JobIDRaw": "2"}],
    )  # fmt: skip
    assert case.report("jobs").figures("gpus", "gpu_share") == [(0, 0.25), (0, 0.5)]
    assert case.report("jobs --by user").figures("gpu_share", "gpu_share_pending") == [(0.25, 0.5)]
    assert case.report("free").figures("used", "pending", "pending_share") == [(1, 0, 0.5)]
    assert case.report("history -a --by type").figures("type", "gpu_hours") == [("a100", 1.25)]
    assert "0.25 a100" in case.text("jobs --filter gpus>0").stdout


@pytest.mark.parametrize(
    ("array", "reason", "wanted"),
    [("1_[2-9%3]", "Resources", 2), ("1_[2-9%1]", "JobArrayTaskLimit", 0), ("1_[2-9]", "Priority", 8)],
)  # fmt: skip
def test_wanted_leaves_out_the_tasks_that_a_throttle_holds_back(commands, array, reason, wanted):
    jobs = [RUNNING | {"JobID": "2", "JobArrayID": "1_1"}, PENDING | {"JobArrayID": array, "Reason": reason}]  # fmt: skip
    case = Case(commands, nodes=[NODE], jobs=jobs)
    assert case.report("free").figures("pending") == [(wanted,)]
    assert case.report("jobs --by user").figures("gpus_pending", "pending") == [(wanted, 8)]


HUGE = str(2**64 - 2)


@pytest.mark.parametrize(
    ("field", "value", "key"),
    [
        ("TotalCPU", "213503982334-14:25:51", "cpu_efficiency_pct"), ("ElapsedRaw", HUGE, "elapsed_s"),
        ("Timelimit", "soon", "limit_s"), ("Submit", HUGE, "submit"), ("ExitCode", "x:y", "exit_code"),
        ("ConsumedEnergyRaw", "-5", "energy_j"), ("AllocTRES", f"cpu={HUGE},gres/gpu=1", "cpus"),
        ("AllocTRES", f"mem={HUGE}M,gres/gpu=1", "mem_bytes"),
    ],
)  # fmt: skip
def test_an_impossible_figure_of_a_run_costs_only_itself(commands, field, value, key):
    report = Case(commands, nodes=[NODE], runs=[{field: value}]).report("history -u ada")
    assert report.figures(key, "gpu_hours") == [(None, 1)]


@pytest.mark.parametrize(
    ("field", "value", "key"),
    [
        ("TimeUsed", "INVALID", "elapsed_s"), ("TimeUsed", "213503982334-14:25:51", "elapsed_s"),
        ("TimeLimit", "-1", "limit_s"), ("PriorityLong", HUGE, "priority"), ("SubmitTime", HUGE, "submit"),
        ("tres-alloc", f"cpu=1,gres/gpu={HUGE}", "gpus"),
    ],
)  # fmt: skip
def test_an_impossible_figure_of_a_job_costs_only_itself(commands, field, value, key):
    report = Case(commands, nodes=[NODE], jobs=[RUNNING | {field: value}]).report("jobs")
    assert report.figures("id", key) == [("1", None)]


@pytest.mark.parametrize(
    "fields", [{"AllocMem": HUGE}, {"Memory": "lots"}, {"CPUsState": f"1/{HUGE}/0/64"}]
)
def test_an_impossible_figure_of_a_node_costs_only_itself(commands, fields):
    assert Case(commands, nodes=[NODE | fields]).report("free").figures("total", "free") == [(4, 3)]


@pytest.mark.parametrize(("version", "peaks"), [("24.05.1", [100, 50]), ("23.11.4", [100, None])])
def test_slurms_gpuutil_is_a_peak_and_once_covered_only_one_gpu(commands, version, peaks):
    used = {"TRESUsageInTot": "gres/gpumem=1000,gres/gpuutil=100"}
    runs = [{}, {"JobIDRaw": "1.0"} | used, {"JobIDRaw": "2", "AllocTRES": "gres/gpu=2"}, {"JobIDRaw": "2.0"} | used]  # fmt: skip
    case = Case(commands, runs=runs, canned={"scontrol config": f"SLURM_VERSION = {version}"})
    report = case.report("history -u ada --sort id")
    assert report.figures("gpu_util_peak_pct", "gpu_util_pct") == [(peak, None) for peak in peaks]


def test_a_long_run_that_the_controller_knows_is_no_runaway(commands):
    old = {"State": "RUNNING", "Start": "@-864000", "End": "Unknown", "ElapsedRaw": "864000", "Timelimit": "UNLIMITED"}  # fmt: skip
    case = Case(commands, runs=[old, old | {"JobIDRaw": "2"}], jobs=[RUNNING])
    found = case.report("history -u ada --sort id").figures("state", "gpu_hours")
    assert found == [("RUNNING", pytest.approx(168, abs=0.05)), ("RUNAWAY", None)]


def test_with_rules_that_cannot_be_read_nothing_is_promised(commands):
    case = Case(commands, nodes=[NODE], jobs=[])
    commands.add("scontrol", "echo refused >&2; exit 1")
    report = case.report("free")
    assert report.figures("free", "available") == [(3, None)] and "refused" in report.stderr


@pytest.mark.parametrize(("level", "is_hidden"), [("None", True), ("Operator", False)])
def test_private_data_does_not_hold_for_an_operator(commands, monkeypatch, level, is_hidden):
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    canned = {"scontrol config": "PrivateData = jobs,usage", "sacctmgr user": level}
    Case(commands, canned=canned)
    assert bool(Site().hidden("jobs")) == is_hidden and not Site().hidden("reservations")


def test_each_command_goes_to_one_named_cluster(commands, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "one,two")
    mine = {"User": getpass.getuser()}
    case = Case(commands, nodes=[NODE], jobs=[RUNNING], runs=[mine])
    for command in ("jobs", "history", "free"):
        assert sorted(case.report(command).figures("cluster")) == [("one",), ("two",)]
    assert case.report("jobs -M two").figures("cluster") == [("two",)]
    assert len(case.report("gpus --cluster --by node").rows) == 2
    asked = {call.split()[1] for call in commands.calls() if call.startswith(("squeue", "sinfo"))}
    assert asked == {"--clusters=one", "--clusters=two"}
    assert case.text("jobs").stdout.startswith("Cluster")
