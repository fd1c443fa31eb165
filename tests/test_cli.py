"""The installed command, in a process of its own."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest

from tests.support.commands import GPUVIEW, by, gpuview, rows

PROMISED_KEYS = {
    "gpus": "node index uuid name state util_pct mem_used_bytes mem_total_bytes temp_c fan_pct "
    "power_w power_limit_w idle_s users jobs alerts",
    "gpus --cluster": "node index uuid name state util_pct idle_s users jobs alerts",
    "procs": "pid gpu user job gpu_mem_bytes sm_pct cpu_pct rss_bytes command",
    "jobs": "id name user account partition state reason nodes gpus gpus_by_type gpu_indices "
    "gpu_util_pct gpu_mem_pct",
    "jobs --sge": "id name user account partition state reason nodes gpus gpus_by_type gpu_indices "
    "gpu_util_pct gpu_mem_pct",
    "free": "type total used free reserved down pending free_on",
    "timeline": "node index samples",
    "hosts": "host state load slots_total slots_used slots_reserved mem_total_bytes "
    "mem_requested_bytes mem_used_bytes gpus_total gpus_used",
    "history": "id name user group account partition qos state exit_code signal start end elapsed_s "
    "gpus gpus_by_type gpu_hours cpus mem_bytes energy_j workdir",
    "history --by account": "account jobs gpu_hours gpu_hours_by_type",
    "history -a --by week,type": "week type measured_gpu_hours wasted_gpu_hours wait_median_s "
    "wait_p90_s cost occupancy_pct",
    "nodes": "node state reason reason_by reason_at partitions cpus cpus_used mem_bytes gpus "
    "gpus_used findings",
    "plan": "partition type start_estimate starts_now reason options",
    "limits": "scope name resource limit used",
    "doctor": "source status detail",
}


@pytest.mark.parametrize("report", PROMISED_KEYS)
def test_each_report_in_each_format(report):
    text, as_json, as_csv = (
        gpuview("--demo", *report.split(), *form) for form in ([], ["--json"], ["--csv"])
    )
    document, promised = json.loads(as_json.stdout), set(PROMISED_KEYS[report].split())
    assert document["schema"] == 1 and promised <= set(document["rows"][0])
    assert all(
        set(source) == {"status", "age_s", "error", "private"}
        for source in document["sources"].values()
    )
    assert csv.DictReader(io.StringIO(as_csv.stdout)).fieldnames == list(document["rows"][0])
    for done in (text, as_json, as_csv):
        assert (done.returncode, done.stderr) == (0, "") and "DEMO" in done.stdout


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli", {"gpuview.sources.registry", "gpuview.analysis.state", "rich"}),
        ("wiring", {"psutil", "xml", "gpuview.logs.scan", "gpuview.views.jobs.page"}),
    ],
)
def test_what_is_slow_to_import_waits_until_it_is_needed(module, unwanted):
    code = f"import sys, gpuview.{module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert f"gpuview.{module}" in imported and not unwanted & set(imported)


def test_reports_do_not_import_textual():
    code = (
        "import sys; from gpuview.cli import run; run(['gpus']); sys.exit('textual' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, env={}).returncode == 0


@pytest.mark.skipif(bool(find_library("nvidia-ml")), reason="this machine has the driver")
def test_without_a_driver_its_binding_is_not_imported():
    code = (
        "import sys; from gpuview.cli import run; run(['gpus']); sys.exit('pynvml' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env={})
    assert done.returncode == 0 and b"no NVIDIA library" in done.stderr


def test_gpus_prints_the_gpus_and_their_processes(nvml, commands, spawn):
    child = spawn()
    nvml.write("h100x8", "util = 0", "3.util = 77", f"3.proc = {child.pid} mem=2048 sm=70")
    text = gpuview("gpus").stdout
    assert "77%" in text and f"{child.pid}" in text and "/bin/sleep 600" in text
    gpus = rows("gpus")
    assert [gpu["state"] for gpu in gpus] == ["free"] * 3 + ["used"] + ["free"] * 4
    assert (gpus[3]["fan_pct"], gpus[3]["mem_used_bytes"]) == (None, 2**31)
    (process,) = rows("procs")
    assert (process["pid"], process["gpu"], process["sm_pct"]) == (child.pid, 3, 70)
    assert process["cpu_pct"] is not None


def test_options_go_on_either_side(commands):
    commands.replay_slurm()
    assert list(by("id", rows("-u", "carol", "jobs", "--filter", "state:R", "-j", "16,22", "--sort", "id-"))) == [
        "22", "16_1", "16_0",
    ]  # fmt: skip
    assert len(gpuview("-n", "jobs", "-j", "11").stdout.splitlines()) == 1


def test_no_rows_is_a_success_and_a_failure_is_not(commands):
    commands.add("squeue", "")
    assert rows("jobs") == []
    commands.add("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    text, as_json = gpuview("jobs"), gpuview("jobs", "--json")
    assert (text.returncode, text.stdout, as_json.returncode) == (1, "", 1)
    assert "Unable to contact" in text.stderr
    assert json.loads(as_json.stdout)["sources"]["slurm"]["status"] == "failed"


@pytest.mark.parametrize(
    "report", ["gpus", "procs", "jobs", "free", "timeline", "hosts", "history"]
)
def test_an_absent_source_says_what_was_looked_for(nvml, commands, report):
    done = gpuview(report)
    assert (done.returncode, done.stdout) == (1, "")
    assert "on the PATH" in done.stderr or "NVIDIA" in done.stderr


def test_every_process_needs_no_gpu(commands):
    assert os.getpid() in {row["pid"] for row in rows("procs", "--all")}


def test_without_slurm_the_reports_turn_to_grid_engine(commands):
    commands.replay_sge()
    assert by("id", rows("jobs"))["12"]["gpus"] == 2
    assert (
        by("id", rows("history", "-a", "-S", "2026-01-01", "-E", "2030-01-01"))["2"]["exit_code"]
        == 3
    )
    assert [(row["total"], row["free"], row["down"]) for row in rows("free")] == [(6, 1, 2)]


def test_hosts_count_only_the_chosen_jobs(commands):
    commands.replay_sge()
    assert [row["slots_used"] for row in rows("hosts", "-u", "gvbob")] == [1, 2, 2]
    assert [row["slots_used"] for row in rows("hosts", "-q", "gpu.q")] == [0, 5]
    assert [
        row["slots_used"] for row in rows("hosts", "-e", "sge-node1", "sge-node2.lab.test")
    ] == [6, 5]
    assert "nobody has no job here" in gpuview("hosts", "-u", "nobody").stderr
    assert "did you mean 'gpu.q'" in gpuview("hosts", "-q", "gpus.q").stderr
    assert "did you mean 'sge-node1'" in gpuview("hosts", "-e", "sgenode1").stderr


def test_priorities_relative_to_the_sites_baseline(commands, user_config):
    commands.replay_sge()
    user_config.write_text("sge_priority_baseline = -512")
    assert by("user", rows("jobs", "--sge", "--by", "user"))["gvann"]["priorities"] == [
        "0 (+512)",
        "-512 (+0)",
    ]


@pytest.mark.parametrize(
    ("arguments", "error_line"),
    [
        ("jobs --filter usr:bob", "did you mean 'user'"), ("jobs --sort nmae", "did you mean 'name'"),
        ("jobs --by colour", "--by takes one of"), ("jobs --json --csv", "do not go together"),
        ("jobs --config /no/such.toml", "No such file"), ("history -S 03/04/26", "YYYY-MM-DD"),
        ("history -S today -E 2020-01-01", "after the end"), ("-r 0", "at least 0.1"),
        ("--json", "belongs to a report"), ("", "needs a terminal"), ("nonsense", "invalid choice"),
        ("whre 1", "Did you mean 'where'?"), ("--tab histroy", "Did you mean 'history'?"),
    ],
)  # fmt: skip
def test_wrong_usage(arguments, error_line):
    done = gpuview("--demo", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and error_line in done.stderr


def test_a_closed_pipe_is_no_error_message():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([GPUVIEW, "--demo", "jobs"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_columns_and_pipes(commands):
    commands.replay_slurm()
    done = gpuview("jobs", "-j", "12", "-P", "-n", "--columns", "id,name,gpus")
    assert done.stdout == '12|"llm|ft, v2 [bold]"|2\n'


def test_doctor_gives_versions_times_and_fixes(commands):
    commands.replay_slurm()
    found = by("source", rows("doctor"))
    assert (found["slurm"]["version"], found["slurm"]["took_s"] > 0) == ("slurm 24.11.1", True)
    assert found["sge"]["status"] == "absent" and "module load sge" in found["sge"]["detail"]


def test_version_and_completion():
    newest = (
        (Path(__file__).parent.parent / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0]
    )
    assert gpuview("--version").stdout == f"gpuview {newest}\n"
    assert gpuview("completion", "zsh").stdout.startswith("#compdef gpuview")
    complete = 'COMP_WORDS=(gpuview gpus --colu); COMP_CWORD=2; _shtab_gpuview 2>/dev/null; echo "${COMPREPLY[@]}"'
    script = gpuview("completion", "bash").stdout + "\n" + complete
    assert (
        subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
        == "--columns\n"
    )


def test_doctor_asks_for_my_runs_only(commands):
    commands.replay_slurm()
    gpuview("doctor")
    (asked,) = (call for call in commands.calls() if call.startswith("sacct -D"))
    assert " --user=" in asked


def test_no_idle_rows_cannot_pass_for_no_waste(commands, tmp_path):
    commands.replay_slurm()
    idle = "gpus", "--cluster", "--filter", "state:idle", "--by", "user"
    unmeasured, failed = gpuview(*idle), gpuview(*idle, "--gpudash", str(tmp_path / "none"))
    assert "16 GPUs could not be judged" in unmeasured.stderr
    assert (unmeasured.returncode, failed.returncode) == (0, 1)


def test_jobs_here_fails_where_this_node_cannot_be_looked_up(commands):
    commands.replay_slurm()
    commands.add("sinfo", "echo down >&2; exit 1")
    done = gpuview("jobs", "--here")
    assert (done.returncode, done.stderr) == (1, "gpuview: sinfo: down\n")


def test_a_filter_frees_no_slots(commands):
    commands.replay_sge()
    everybody, one = (by("host", rows("hosts", *only)) for only in ([], ["-u", "gvbob"]))
    assert one and all(
        row["slots_free"] == everybody[host]["slots_free"] for host, row in one.items()
    )


def test_under_a_type_a_mixed_run_counts_only_that_type(commands):
    commands.replay_slurm()
    (run,) = rows("history", "-j", "5", "--filter", "type:v100")
    assert (run["gpus"], run["gpus_by_type"]) == (2, {"v100": 2})


def test_a_misspelt_state_gets_the_nearest():
    assert "did you mean 'running'" in gpuview("--demo", "jobs", "--filter", "state:runing").stderr


def test_filters_on_both_sides_of_the_reports_name_add_up():
    def ids(*words):
        return [row["id"] for row in rows("--demo", *words)]

    both = ids("jobs", "--filter", "user:carol state:pending")
    assert ids("--filter", "user:carol", "jobs", "--filter", "state:pending") == both != []
    assert ids("-u", "bob", "jobs", "-u", "me") == ids("jobs", "-u", "alice,bob")


@pytest.mark.parametrize(
    ("report", "wanted", "is_kept"),
    [
        ("free", "total>90", lambda row: row["total"] > 90),
        ("free", "available>10", lambda row: row["available"] > 10),
        ("doctor", "status:ok", lambda row: row["status"] == "ok"),
        ("jobs --by user", "running>9", lambda row: row["running"] > 9),
        ("history -a --by user", "jobs>60", lambda row: row["jobs"] > 60),
    ],
)
def test_the_columns_of_totals_can_be_filtered(report, wanted, is_kept):
    everything = rows("--demo", *report.split())
    done = gpuview("--demo", *report.split(), "--filter", wanted, "--json")
    kept = json.loads(done.stdout)["rows"]
    assert 0 < len(kept) == sum(map(is_kept, everything)) < len(everything) and not done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("-S 3M", "3 minutes ago; for months, write 3months"), ("--filter time>120", "read as seconds"),
        ("-S 2026-03-01 -E 2026-03-01", "for all of it, write -E 2026-03-02"), ("-N 4", "node_count=4"),
        ("-S Dec1 -E tomorrow --columns ID,Name --sort GPUS", ""),
    ],
)  # fmt: skip
def test_a_report_says_how_it_read_what_was_typed(options, said):
    done = gpuview("--demo", "history", "--csv", *options.split())
    assert done.returncode == 0 and said in done.stderr and bool(said) == bool(done.stderr)


@pytest.mark.parametrize(
    ("flags", "variables", "is_coloured"),
    [
        ([], {}, False),
        (["--color", "always"], {"NO_COLOR": "1"}, True),
        ([], {"FORCE_COLOR": "1"}, True),
        ([], {"FORCE_COLOR": "0"}, False),
        ([], {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
        (["--color", "never"], {"FORCE_COLOR": "1"}, False),
    ],
)
def test_colour_in_a_pipe(monkeypatch, flags, variables, is_coloured):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = gpuview("--demo", "timeline", *flags).stdout
    colours = set(re.findall(r"[34]8;5;(\d+)", text))
    assert colours >= {"214", "186", "80", "37", "30"} if is_coloured else "\x1b" not in text


@pytest.mark.parametrize("report", ["free", "jobs", "timeline", "hosts"])
def test_a_pipe_is_as_wide_as_columns_says(monkeypatch, report):
    monkeypatch.setenv("COLUMNS", "72")
    assert 60 < max(map(len, gpuview("--demo", report).stdout.splitlines())) <= 72


def test_a_wrong_column_lists_the_right_ones():
    done = gpuview("--demo", "free", "--columns", "type,zzz")
    assert done.returncode == 2 and "The columns are: cluster, type, free, " in done.stderr


def test_hosts_has_each_users_jobs_as_slots_with_their_priority(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = gpuview("--demo", "hosts", "-e", "bio01").stdout
    assert re.search(r"bio01 .* lena 16@0\s+alice 8@0\s+ines 8@0", text)


def test_a_name_after_an_equals_sign_is_matched_whole():
    found = [len(rows("--demo", "jobs", "--filter", term)) for term in ("name=llama", "name:llama", "name=llama-sft")]  # fmt: skip
    assert 0 == found[0] < found[1] == found[2]


@pytest.mark.parametrize(
    ("report", "status"),
    [
        ("nodes --filter finding:hardware", 3),
        ("jobs -u nobody", 0),
        ("history -a --by user --filter jobs>99999", 0),
        ("why -u nobody", 0),
        ("doctor", 0),
    ],
)
def test_a_check_is_silent_exactly_when_all_is_well(report, status):
    done = gpuview("--demo", *report.split(), "--check")
    assert (done.returncode, bool(done.stdout + done.stderr)) == (status, bool(status))


def test_a_check_that_cannot_tell_says_so(commands):
    commands.replay_slurm()
    for report in ("nodes --filter finding:hardware", "gpus --cluster --filter state:idle"):
        done = gpuview(*report.split(), "--check")
        assert (done.returncode, done.stdout) == (1, "") and "could not be judged" in done.stderr
    commands.add("squeue", "echo down >&2; exit 1")
    assert gpuview("jobs", "--check").returncode == 1
    done = gpuview("doctor", "--check")
    assert done.returncode == 3 and "down" in done.stdout and "absent" not in done.stdout


@pytest.mark.parametrize(("more", "total"), [([], "gpus"), (["--by", "user"], "gpu_hours")])
def test_type_columns_come_last_and_add_up(more, total):
    done = gpuview("--demo", "history", "-a", "-P", "--type-columns", *more)
    listed = list(csv.DictReader(io.StringIO(done.stdout), delimiter="|"))
    names = [f"{total}_{name}" for name in ("a100", "h100", "v100")]
    assert list(listed[0])[-4:] == [*names, "demo"]
    assert [sum(float(row[name]) for name in names) for row in listed] == pytest.approx([float(row[total]) for row in listed])  # fmt: skip


def test_a_sort_by_a_figure_that_no_row_has_is_not_passed_off_as_an_order():
    done = gpuview("--demo", "jobs", "--filter", "state:pending", "--sort", "util")
    assert done.returncode == 0 and "not sorted by gpu_util_pct" in done.stderr
    assert "not sorted" not in gpuview("--demo", "jobs", "--sort", "util").stderr


def test_a_history_tells_its_window_except_in_a_pipe():
    arguments = "--demo history -a -S 2026-03-01 -E 2026-03-02T12:00 --by user".split()
    window = "all users · Mar 01 00:00 to Mar 02 12:00"
    assert window in gpuview(*arguments, env=os.environ | {"COLUMNS": "80"}).stdout
    assert window not in gpuview(*arguments).stdout


@pytest.mark.parametrize("report", ["limits", "plan", "free", "mine", "why"])
def test_a_report_for_another_user_says_whose_view_it_is(report):
    assert "This is carol's view" in gpuview("--demo", report, "-u", "carol").stdout
    assert "'s view" not in gpuview("--demo", report, "-u", "alice").stdout
    done = gpuview("--demo", report, "-u", "carol", "--json")
    assert (json.loads(done.stdout)["view_of"], done.stderr) == ("carol", "")


@pytest.mark.parametrize(("names", "status"), [("bob,carol", 2), ("c*", 2), ("nobody", 1)])
def test_my_limits_never_stand_in_for_those_of_others(names, status):
    done = gpuview("--demo", "limits", "-u", names)
    assert (done.returncode, done.stdout) == (status, "") and done.stderr


def test_idle_gives_no_all_clear_while_some_held_gpus_have_no_reading():
    done = gpuview("--demo", "idle", "--filter", "idle_s>200h", "--check")
    assert (done.returncode, done.stdout) == (1, "") and "could not be judged" in done.stderr


def test_the_demo_plans_each_waiting_job_with_its_own_gpus():
    waiting = rows("--demo", "jobs", "--me", "--filter", "state:pending")
    assert waiting
    for job in waiting:
        (planned,) = rows("--demo", "plan", job["id"])
        assert f"gpu:{planned['type']}:{job['gpus']} " in planned["options"]
        assert job["gpus_by_type"] == {planned["type"]: job["gpus"]}
