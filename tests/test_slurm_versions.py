"""Fields and figures whose meaning depends on Slurm's version or on the site's settings."""

import getpass

import pytest

from tests.support.cases import Case
from tests.support.commands import by

ME = getpass.getuser()
NODE = {"Gres": "gpu:a100:4", "GresUsed": "gpu:a100:1(IDX:0)", "CPUsState": "1/63/0/64"}
RUNNING = {"NodeList": "n1", "tres-alloc": "cpu=1,mem=1G,node=1,gres/gpu=1"}
WAITING = {"NodeList": "", "StartTime": "N/A", "EndTime": "N/A", "TimeUsed": "0:00"}


def slurm(commands, version, settings=(), canned=(), **case):
    config = [f"SLURM_VERSION = {version}", "ClusterName = fake", *settings]
    answers = {"scontrol show config": config, **dict(canned)}
    return Case(commands, **{"nodes": [NODE], **case}, canned=answers)


def verdict(case, job_id="1"):
    (row,) = case.report(f"why {job_id}").rows
    return row["cause"], row["findings"][0]["message"]


@pytest.mark.parametrize(
    ("fields", "available"),
    [
        ({"OverSubscribe": "NO", "Exclusive": "NO"}, 3),
        ({"OverSubscribe": "NO", "Exclusive": "USER"}, 0),
        ({"OverSubscribe": "NO", "Exclusive": "MCS"}, 0),
        ({"OverSubscribe": "USER"}, 0),
        ({"OverSubscribe": "OK"}, 3),
    ],
)
def test_a_node_that_another_users_job_keeps_to_its_owner(commands, fields, available):
    case = slurm(commands, "26.05.3", jobs=[RUNNING | fields])
    assert case.report("free").figures("available") == [(available,)]


@pytest.mark.parametrize(
    ("version", "shown", "cause", "said"),
    [
        ("25.05.1", "127:0", None, "exit code 127 or 255 after 1h; this Slurm's accounting shows"),
        ("25.05.1", "11:0", None, "139 means that a command got signal 11 (SIGSEGV)"),
        ("25.05.1", "0:0", None, "perhaps with exit code 128"),
        ("25.05.1", "3:0", None, "It failed with exit code 3 after 1h."),
        ("25.05.1", "4:0", None, "exit code 4 or 132"),
        ("25.05.1", "0:11", "crash", "It crashed"),
        ("25.11.0", "127:0", "environment", "127 after 1h: a command was not found"),
        ("25.11.0", "139:0", "crash", "It crashed"),
        ("25.11.0", "11:0", None, "It failed with exit code 11 after 1h."),
    ],
)
def test_an_exit_code_that_sacct_may_have_cut(commands, version, shown, cause, said):
    found = verdict(slurm(commands, version, runs=[{"State": "FAILED", "ExitCode": shown}]))
    assert found[0] == cause and said in found[1]


@pytest.mark.parametrize("status", ["65280", "255:0"])
def test_the_controller_tells_the_whole_code_while_it_has_the_job(commands, status):
    run = {"State": "FAILED", "ExitCode": "127:0", "Start": "@-60", "End": "@-30"}
    job = {"State": "FAILED", "exit_code": status, "StartTime": "@-60", "EndTime": "@-30"}
    case = slurm(commands, "22.05.8", runs=[run], jobs=[job | {"SubmitTime": "@-60"}])
    assert case.report("history -a").figures("exit_code", "other_exit_code") == [(255, None)]
    assert "It failed with exit code 255 " in verdict(case)[1]


@pytest.mark.parametrize(
    ("version", "settings", "peak", "efficiency", "has_cache"),
    [
        ("24.11.5", ["JobAcctGatherType = jobacct_gather/cgroup"], "1024M", None, True),
        ("24.11.5", ["JobAcctGatherType = jobacct_gather/cgroup"], "512M", 50, True),
        ("23.02.7", ["JobAcctGatherType = jobacct_gather/cgroup"], "1024M", 100, False),
        ("26.05.3", ["JobAcctGatherType = jobacct_gather/cgroup", "JobAcctGatherParams = no_file_cache"], "1024M", 100, False),
        ("26.05.3", ["JobAcctGatherType = jobacct_gather/linux"], "1024M", 100, False),
        ("26.05.3", ["JobAcctGatherType = jobacct_gather/linux"], "8192M", None, False),
    ],
)  # fmt: skip
def test_what_a_peak_tells(commands, version, settings, peak, efficiency, has_cache):
    runs = [{}, {"JobIDRaw": "1.batch", "TRESUsageInTot": f"mem={peak}"}]
    report = slurm(commands, version, settings, runs=runs).report("history -j 1")
    assert report.figures("mem_efficiency_pct", "peak_has_page_cache") == [(efficiency, has_cache)]


@pytest.mark.parametrize(("plugin", "kinds"), [("cgroup", []), ("linux", ["memory-pressure"])])
def test_a_running_job_is_not_full_of_page_cache(commands, plugin, kinds):
    settings, sstat = [f"JobAcctGatherType = jobacct_gather/{plugin}"], {"sstat": "1.0|mem=1000M"}
    case = slurm(commands, "24.11.5", settings, sstat, jobs=[RUNNING | {"UserName": ME}])
    assert [each["kind"] for each in case.report("why 1").rows[0]["findings"]] == kinds


@pytest.mark.parametrize(("cpu", "pct"), [("1-17:00:00", None), ("00:58:00", None), ("00:54:00", 100)])  # fmt: skip
def test_more_cpu_time_than_its_cpus_had_is_unknown(commands, cpu, pct):
    run = {"AllocTRES": "cpu=2,node=1", "ElapsedRaw": "1620", "TotalCPU": cpu}
    assert Case(commands, runs=[run]).report("history -j 1").figures("cpu_efficiency_pct") == [(pct,)]  # fmt: skip


def resized(gpus_after):
    return [
        {"State": "RESIZING", "End": "@-5400", "ElapsedRaw": "1800", "TotalCPU": "00:45:00"},
        {"Start": "@-5400", "ElapsedRaw": "1800", "AllocTRES": f"cpu=1,gres/gpu={gpus_after},mem=1M,node=1"},
    ]  # fmt: skip


def test_a_job_whose_memory_was_lowered_is_one_run(commands):
    case = slurm(commands, "26.05.3", runs=resized(1))
    figures = "state", "elapsed_s", "gpu_hours", "cpu_efficiency_pct"
    assert case.report("history -a").figures(*figures) == [("COMPLETED", 3600, 1, 75)]
    assert case.text("wait 1").returncode == 0


def test_a_job_that_gave_back_gpus_counts_each_part_and_is_judged_by_its_end(commands):
    case = slurm(commands, "26.05.3", runs=resized(0))
    assert sum(row["gpu_hours"] for row in case.report("history -a").rows) == 0.5
    done = case.text("wait 1")
    assert done.returncode == 0 and "after 1h." in done.stdout


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"State": "SPECIAL_EXIT", "exit_code": "3:0"}, "It failed with exit code 3, was requeued, and is held."),
        ({"State": "REQUEUE_HOLD"}, "It was requeued, and is held."),
        ({"State": "RESV_DEL_HOLD", "Reason": "ReservationDeleted"}, "Its reservation was deleted, and so it is held."),
        ({"State": "EXPEDITING", "Reason": "Resources", "PriorityLong": "9"}, "It is next in line, and waits for resources to come free."),
    ],
)  # fmt: skip
def test_states_that_stand_for_a_waiting_job(commands, fields, said):
    held = WAITING | {"PriorityLong": "0", "Reason": "JobHeldUser"}
    assert verdict(slurm(commands, "26.05.3", jobs=[held | fields])) == (None, said)


def test_the_history_has_the_queues_reason_for_my_waiting_job_and_none_for_others(commands):
    waiting = {"State": "PENDING", "Submit": "@-540", "Start": "Unknown", "End": "Unknown", "NodeList": ""}  # fmt: skip
    runs = [waiting | {"User": ME}, waiting | {"JobIDRaw": "2"}]
    jobs = [WAITING | {"State": "PENDING", "UserName": ME, "Reason": "QOSMaxGRESPerUser"}]
    listed = slurm(commands, "24.11.5", runs=runs, jobs=jobs).text("history -a --columns id,findings")  # fmt: skip
    assert dict(line.split(maxsplit=1) for line in listed.stdout.splitlines()[1:3]) == {
        "1": "at GPU limit",
        "2": "waiting",
    }


def test_the_restart_count_and_the_sluid_in_a_logs_name(commands, tmp_path):
    (log := tmp_path / "o-02-s8FM.out").write_text("hello\n")
    job = {"UserName": ME, "StdOut": f"{tmp_path}/o-%2r-%S.out", "RestartCnt": "2", "SLUID": "s8FM"}
    case = slurm(commands, "26.05.3", jobs=[RUNNING | job])
    assert case.report("why 1").figures("log_path") == [(str(log),)]


@pytest.mark.parametrize(("version", "is_told"), [("26.05.9", False), ("26.11.0", True)])
def test_doctor_says_when_slurm_is_newer_than_any_that_was_tested(commands, version, is_told):
    checks = slurm(commands, version, canned={"sinfo -V": f"slurm {version}"}).report("doctor").rows
    assert ("newer than any" in by("source", checks)["slurm"]["detail"]) == is_told
