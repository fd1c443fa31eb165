"""Root and other users get the answers that a user gets herself."""

import json

import pytest

from tests.lab.site import admin
from tests.lab.support import GPUVIEW, app, rows, run, slurm_job, squeue
from tests.support.commands import by, eventually
from tests.support.modules import other_module, write_launcher

pytestmark = pytest.mark.lab


def steady(found):
    """Leaves out what moves with the clock, and the order of equally good rows."""
    moving = "available_for_s", "start_estimate", "fair_share"
    return sorted(str({key: row[key] for key in row if key not in moving}) for row in found)


def test_her_limits_groups_and_reservations_count_and_not_the_callers(site, monkeypatch):
    site.limit("user carol", "GrpTRES=gres/gpu=3")
    assert site.reserve("hers", "Nodes=gpu04 Users=carol")
    site.configure("PartitionName=hers Nodes=gpu01 MaxTime=60 AllowGroups=carol")
    eventually(lambda: "reserved" in admin("sinfo -h -n gpu04 -o %T"), timeout=90)
    site.start("carol", "--gres=gpu:h100:1")
    waiting = site.submit("carol", "--gres=gpu:h100:3")
    eventually(lambda: "Assoc" in squeue(waiting, "%r"))
    for report in (["limits"], ["free"], ["plan", "--gpus=2"], ["plan", waiting]):
        hers = steady(rows(*report, user="carol"))
        for caller in ("root", "alice"):
            assert steady(rows(*report, "-u", "carol", user=caller)) == hers, (report, caller)
        if waiting in report:
            assert hers and steady(rows(*report, user="root")) == hers
        else:
            assert steady(rows(*report, user="alice")) != hers
    hers = run("carol", GPUVIEW, "why", waiting).stdout
    page = run("root", GPUVIEW, "why", waiting, "-u", "carol").stdout
    assert page.startswith("This is carol's view, as far as root may see it.")
    assert "1 of 3 are taken" in hers and "1 of 3 are taken" in page
    assert "It is carol's job" in run("alice", GPUVIEW, "plan", waiting, "--me").stdout
    monkeypatch.setenv("SBATCH_GRES", "gpu:8")
    assert any(row["starts_now"] for row in rows("plan", "-u", "carol", user="root"))


@pytest.mark.parametrize("daemon", ["controller", "database"])
def test_limits_that_are_hidden_are_not_taken_for_no_limits(site, daemon, monkeypatch):
    monkeypatch.delenv("SGE_ROOT", raising=False)  # its free GPUs are under none of these limits
    if daemon == "controller":
        site.configure("PrivateData=usage")
    else:
        site.configure_database("PrivateData=users")
    for report in ("limits", "plan"):
        done = run("alice", GPUVIEW, report, "-u", "carol", "--json", check=False)
        assert (done.returncode, json.loads(done.stdout)["rows"]) == (1, [])
        assert "PrivateData hides carol's limits from you" in done.stderr
    assert {row["available"] for row in rows("free", "-u", "carol")} == {None}
    assert rows("plan", "-u", "carol", user="root")


def test_her_logs_are_read_with_the_callers_rights_and_her_arguments_never(site, public):
    public.chmod(0o777)
    (script := public / "job.sh").write_text(
        "#!/bin/sh\necho 'torch.OutOfMemoryError: CUDA out of memory.'\n"
        f'chmod 600 {public}/log.$SLURM_JOB_ID\n[ "$1" = --lr=0.31 ] && exit 1\nexec sleep 900\n'
    )
    options = "--parsable", "--gres=gpu:1", "-o", f"{public}/log.%j", script
    failed, running = (
        run("carol", "sbatch", *options, f"--lr={lr}", "--data=unpublished").stdout.strip()
        for lr in ("0.31", "0.32")
    )
    eventually(lambda: (squeue(failed), squeue(running)) == ("FAILED", "RUNNING"))
    eventually(lambda: "unpublished" in run("carol", GPUVIEW, "mine", "--json").stdout)
    for report in (["mine"], ["why", failed, running], ["plan", running]):
        for form in ([], ["--json"]):
            said = run("root", GPUVIEW, *report, "-u", "carol", *form).stdout
            assert "unpublished" not in said and "lr=0.3" not in said, (report, form)
    for caller, may_read in (("root", True), ("alice", False)):
        for report in ("mine", "why"):
            found = by("id", rows(report, "-u", "carol", user=caller))[failed]
            assert ("gpu-oom" in json.dumps(found["findings"])) == may_read
    with app(running, user="root") as terminal:
        terminal.sees("running")
        terminal.send("b")
        assert "unpublished" not in terminal.sees("Submitted", "exec sleep 900")


def test_root_reads_the_live_usage_of_any_job(site):
    job_id = site.start("carol", "--gres=gpu:1")

    def shows_usage(user):
        return "sstat" in run(user, GPUVIEW, "why", job_id).stdout

    eventually(lambda: shows_usage("carol"))
    assert shows_usage("root") and not shows_usage("alice")


@pytest.mark.host  # it needs gpuview in a Python environment of its own
def test_as_a_module_it_records_every_node_whatever_pythonhome_says(site, public, gpu01):
    public.chmod(0o777)
    launcher = write_launcher(public / "module", GPUVIEW.removesuffix("/bin/gpuview"))
    other = other_module(public / "other")["PYTHONPATH"]
    script = (
        f"export PYTHONHOME={other} PYTHONPATH={other} XDG_STATE_HOME={public}/state\n"
        f"{launcher} record -- sleep 900"
    )
    with slurm_job("carol", "-N2", "--gres=gpu:1", "-o", f"{public}/log", script=script):
        eventually(lambda: len(list(public.glob("state/**/*.jsonl"))) == 2)
