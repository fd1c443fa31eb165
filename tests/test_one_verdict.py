"""Every command says the same of a job, or says that it has not checked."""

import getpass
import json
import stat
from pathlib import Path

import pytest

from gpuview import cli, wiring
from gpuview.analysis.verdicts.judge import RULES, parts_for
from gpuview.analysis.verdicts.saved import as_json, from_json
from tests.support.app import demo
from tests.support.cases import Case
from tests.support.commands import by, gpuview

ME = getpass.getuser()
CASES = sorted(Path(__file__).with_name("cases").glob("*.json"))
SAVED = Path(__file__).with_name("evidence")


def kinds(row):
    return {each["kind"] for each in row["findings"]}


def assert_agree(listed, page):
    """A list may lack a finding only by saying so, and has none that the job's page lacks."""
    lacking = kinds(page) - kinds(listed) - {"oversized"}  # a note on sizes takes the run's steps
    assert lacking <= set(listed["not_checked"]), page["id"]
    assert kinds(listed) <= kinds(page) or kinds(listed) == {"failed"}, page["id"]


@pytest.fixture
def in_demo(monkeypatch, capsys):
    backend = demo()
    monkeypatch.setattr(wiring, "_backend", lambda *_, **__: backend)
    monkeypatch.setenv("COLUMNS", "80")

    def run(command):
        status = cli.run(command.split())
        out = capsys.readouterr().out
        return json.loads(out)["rows"] if "--json" in command else (status, out)

    return run


def test_the_lists_of_the_demo_agree_with_its_pages(in_demo):
    listed = [*in_demo("jobs --json"), *in_demo("history -a -S 1d --causes --json")]
    listed += in_demo("why --json")
    ids = {row["id"].partition("_")[0] for row in listed}
    pages = by("id", in_demo(f"why {' '.join(ids)} --json"))
    assert len(pages) > 200
    for row in listed:
        assert_agree(row, pages[row["id"]])


def test_filters_and_wait_agree_with_the_pages_of_the_demo(in_demo):
    in_trouble = in_demo("why --json")
    for kind in {kind for row in in_trouble for kind in kinds(row)}:
        wanted = {row["id"] for row in in_trouble if kind in kinds(row)}
        assert {
            row["id"] for row in in_demo(f"history -S 1d --filter finding:{kind} --json")
        } >= wanted
    ended = [row for row in in_trouble if row["end"] and row["state"] != "RUNNING"]
    for row in ended:
        assert kinds(in_demo(f"wait {row['id']} --json")[0]) == kinds(row)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_lists_of_each_case_agree_with_its_pages(commands, path):
    described = json.loads(path.read_text())
    case = Case(commands, **described)
    listed = case.report("jobs").rows if described.get("jobs") else []
    listed += case.report("history -a --causes").rows if described.get("runs") else []
    for row in listed:
        (page,) = case.report(f"why {row['id']}").rows
        assert_agree(row, page)


def failed(number, user=ME, **fields):
    return {"JobIDRaw": number, "User": user, "State": "FAILED", "ExitCode": "1:0"} | fields


def test_a_step_that_ran_out_of_memory_is_the_cause_everywhere(commands):
    case = Case(commands, runs=[failed("6"), failed("6.0", State="OUT_OF_MEMORY")])
    for command in "why 6", "why", "wait 6", "history --causes", "history -a --causes":
        assert case.report(command).figures("cause") == [("host-oom",)], command
    assert case.report("history -a --filter finding:host-oom").figures("id") == [("6",)]


def test_a_filter_on_suspect_nodes_asks_for_the_nodes_records(commands):
    case = Case(commands, runs=[failed("3"), failed("4", "bob"), failed("5", "carol")], nodes=[{}])
    assert "suspect-node" in kinds(case.report("why 3").rows[0])
    report = case.report("history --filter finding:suspect-node --check")
    assert (report.status, report.figures("id")) == (3, [("3",)])


def test_a_check_gives_no_all_clear_for_a_kind_that_it_could_not_judge(commands):
    report = Case(commands, runs=[failed("3", "bob")]).report("history -a --filter finding:gpu-oom --check")  # fmt: skip
    assert (report.status, report.document["unjudged"]) == (1, 1)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("done\n", "It ended well after 1h.\n  checked: its exit code, its log · not checked: its GPUs"),
        (None, "It completed after 1h.\n  checked: its exit code · not checked: its log, its GPUs"),
    ],
)  # fmt: skip
def test_an_all_clear_says_what_was_checked(commands, tmp_path, log, said):
    if log:
        (tmp_path / "1.out").write_text(log)
    case = Case(commands, runs=[{"User": ME, "StdOut": f"{tmp_path}/1.out"}])
    assert said in case.text("why 1").stdout


def test_a_requeued_job_is_one_life_judged_by_its_last_run(commands):
    first = {"User": ME, "State": "NODE_FAIL", "Start": "@-9000", "End": "@-8000"}
    case = Case(commands, runs=[first, {"User": ME}])
    assert case.report("why 1").figures("state", "restarts", "cause") == [("COMPLETED", 1, None)]
    assert case.report("why").rows == [] and case.text("wait 1").returncode == 0
    page = case.text("why 1").stdout
    assert "1 restart" in page and "One of its nodes failed" in page.partition("Other runs")[2]


def test_saved_evidence_gives_the_same_page(in_demo, tmp_path):
    jobs = [*in_demo("jobs --me --json"), *in_demo("why --json")]
    for job_id in {"39900", *(row["id"] for row in jobs if "[" not in row["id"])}:
        path = tmp_path / "saved.json"
        live = in_demo(f"why {job_id}")
        assert in_demo(f"why {job_id} --save {path}") == in_demo(f"why {path}") == live
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_saving_overwrites_no_other_file(tmp_path):
    (path := tmp_path / "train.py").write_text("mine")
    done = gpuview("why", "39900_19", "--demo", "--save", path)
    assert (done.returncode, path.read_text()) == (2, "mine") and "exists" in done.stderr
    assert gpuview("why", "1", "--demo", "--save", tmp_path / "none").returncode == 1
    assert not (tmp_path / "none").exists()


def test_saved_evidence_has_no_environment_and_no_keys():
    (evidence,) = from_json((SAVED / "gpt-train.json").read_bytes())
    submitted = ("export", "ALL,SEED=sesame"), ("mem", "8G")
    job = evidence.job._replace(command="train.sh --token=hf_abcdefghijklmnopqrstuvwxyz012345")
    text = as_json([evidence._replace(job=job, submitted=submitted)])
    assert "sesame" not in text and "hf_abc" not in text and '["mem","8G"]' in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saved_evidence_opens_as_an_editor_saves_it(tmp_path, encoding):
    path = SAVED / "hang-after-6m.json"
    pretty = json.dumps(json.loads(path.read_text()), indent=2)
    (tmp_path / "a").write_text(pretty, encoding=encoding, newline="\r\n")
    assert gpuview("why", tmp_path / "a").stdout == gpuview("why", path).stdout != ""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"gpuview_evidence":1', '"gpuview_evidence":2', "of version 2, which needs a newer gpuview"),
        ("}]}\n", "", "damaged or cut off"),
        ('"raw_id":"1",', "", "required field missing @ $[0].job.raw_id"),
        ('{"gpuview_evidence"', '```json\n{"gpuview_evidence"', "damaged or cut off"),
        ('"submit":1', '"submit":1000', "not in seconds"),
        ('"scheduler":"slurm"', '"scheduler":"lsf"', "unknown scheduler"),
        ('"power_limit_w":700.0', '"power_limit_w":NaN', "damaged"),
    ],
)  # fmt: skip
def test_damaged_evidence_is_named(tmp_path, old, new, said):
    (tmp_path / "a").write_text((SAVED / "hang-after-6m.json").read_text().replace(old, new))
    done = gpuview("why", tmp_path / "a")
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr


def test_every_kind_has_its_row_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs/why.md").read_text()
    assert not [kind for rule in RULES for kind in rule.kinds if f"`{kind}`" not in manual]


def test_two_files_of_one_job_give_two_pages():
    printed = gpuview("why", SAVED / "hang-after-90s.json", SAVED / "hang-after-6m.json").stdout
    assert printed.count("Job 1 ") == 2 and "have stalled" in printed and "looks hung" in printed


def test_light_work_with_no_log_gets_no_all_clear(tmp_path):
    (evidence,) = from_json((SAVED / "tiny-kernels.json").read_bytes())
    (tmp_path / "a").write_text(as_json([evidence._replace(logs=None)]))
    page = gpuview("why", tmp_path / "a").stdout
    assert "as in light work and in a hang" in page and "No GPU reading" not in page


def test_a_filter_fetches_only_what_its_kinds_need():
    assert parts_for(["silent"]) == {"logs"} and parts_for(["hung"]) == {"gpus", "logs"}
    assert (
        parts_for(["bad"])
        == parts_for(["*oom"])
        == {"gpus", "logs", "host", "steps", "nodes", "curves"}
    )


def test_a_failure_with_no_cause_has_none(commands):
    assert Case(commands, runs=[failed("6")]).report("why 6").figures("cause") == [(None,)]
