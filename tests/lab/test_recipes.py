"""The scripts of docs/site.md, taken from that page and run by the lab's second cluster."""

import os
import pwd
import re
import shlex
import shutil
from pathlib import Path

import psutil
import pytest

from tests.lab.support import GPUVIEW, app, rows, run, squeue
from tests.support.commands import eventually

pytestmark = pytest.mark.lab

PAGE = Path(__file__).parents[2] / "docs/site.md"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CAUSE = "ran out of GPU memory"


def blocks(language, apps):
    text = PAGE.read_text().replace("/apps/gpuview", str(apps))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def install(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def apps(gpu01, public, site, monkeypatch):
    """Installs the page's scripts. Only `mail` and the driver are stand-ins."""
    gpu01("util = 77", "count = 8")
    monkeypatch.delenv("SGE_ROOT", raising=False)  # its jobs have the same ids as the site's first
    for name in ("work", "kept"):
        (public / name).mkdir()
        (public / name).chmod(0o1777)
    (public / "site.toml").write_text(f"recordings_dir = '{public}/kept/$USER'")
    # The lab's slurm.conf is not where Slurm looks by itself, and sudo and cron drop its variable.
    conf = f"export SLURM_CONF={shlex.quote(os.environ['SLURM_CONF'])}"
    install(public / "bin/gpuview", f'#!/bin/sh\n{conf}\nexec {GPUVIEW} "$@"\n')
    keep = f'{{ echo "$*"; cat; }} > {public}/work/$$ && mv {public}/work/$$ {public}/work/$$.mail'
    install(public / "bin/mail", f"#!/bin/sh\n{keep}\n")
    for script in blocks("bash", public):
        path = Path(script.splitlines()[1].removeprefix("# "))
        install(path, script.replace(" PATH=/usr", f" PATH={public}/bin:/usr"))
    return public


def configure(site, apps, *keys):
    (text,) = blocks("ini", apps)
    site.configure(*(line for line in text.splitlines() if line.startswith(keys)))
    site.callback(site.clear)


def allow_sudo(site, apps):
    rule = Path("/etc/sudoers.d") / apps.name
    site.callback(rule.unlink, missing_ok=True)
    (text,) = blocks("sudoers", apps)
    rule.write_text(text)
    return rule


def submit(apps, options, script, user="alice"):
    argv = "sbatch", "--parsable", "-D", apps / "work", "-t5", *options.split()
    return run(user, *argv, input=f"#!/bin/sh\n{script}\n").stdout.strip()


def until_stopped(apps):
    return f"until [ -e {apps}/stop ]; do sleep 0.2; done"


def recordings(apps, job_id):
    return sorted(apps.glob(f"kept/*/*@{job_id}@*.jsonl"))


def recorders(job_id):
    """Returns each of the job's recorders: its node, and whether the job itself started it."""
    found = []
    for process in psutil.process_iter(["environ", "cmdline", "memory_maps"], ad_value=None):
        env, maps = process.info["environ"] or {}, process.info["memory_maps"] or ()
        if env.get("SLURM_JOB_ID") == job_id and any("libnvidia-ml" in each.path for each in maps):
            found.append((env["SLURMD_NODENAME"], "--stop-after-hung" in process.info["cmdline"]))
    return sorted(found)


def accounted(job_id, fields):
    return run("root", "sacct", "-nP", "-j", job_id, "-o", fields).stdout.split()


def mail_about(apps, job_id):
    def found():
        mails = (path.read_text() for path in apps.glob("work/*.mail"))
        return next((mail for mail in mails if re.search(rf"Job_id={job_id}\D", mail)), None)

    return eventually(found, timeout=60)


def test_each_node_of_a_gpu_job_gets_one_recorder_and_the_job_ends_as_it_would_have(
    apps, site, monkeypatch
):
    configure(site, apps, "TaskProlog")
    monkeypatch.setenv("GPUVIEW_SITE_CONFIG", str(apps / "site.toml"))
    wait = until_stopped(apps)
    steps = f"srun true; srun --export=NONE /bin/sh -c '{wait}'; srun true"
    own = f"{apps}/bin/gpuview record --stop-after-hung 15m"
    late = f"until [ -e {apps}/late ]; do sleep 0.2; done"
    plain = submit(apps, "-w gpu01 --gres=gpu:2", f"{wait}; exit 3", user="bob")
    many = submit(apps, "-w gpu02,gpu03 -N2 -n4 --gpus-per-node=1", steps)
    her_own = submit(apps, "-w gpu01 --gres=gpu:1", f"{late}; {own}; {wait}")
    no_gpu = submit(apps, "-w gpu01", wait)
    srun = f"srun -Q -J bare -t5 -w gpu02 -n2 --gres=gpu:2 sh -c '{wait}'"
    run("carol", "sh", "-c", f"({srun}; echo $?) > {apps}/work/bare 2>&1 &")
    bare = eventually(lambda: run("root", *"squeue -h -n bare -o %i".split()).stdout.strip())

    nodes = {plain: ["gpu01"], many: ["gpu02", "gpu03"], her_own: ["gpu01"], bare: ["gpu02"]}
    eventually(lambda: all(len(recordings(apps, x)) == len(nodes[x]) for x in nodes), timeout=60)
    (apps / "late").touch()
    eventually(lambda: len(recordings(apps, her_own)) == 2, timeout=60)
    expected = {x: [(node, x == her_own) for node in nodes[x]] for x in nodes} | {no_gpu: []}
    eventually(lambda: {job_id: recorders(job_id) for job_id in expected} == expected)
    (status,) = (path.stat() for path in recordings(apps, plain))
    assert (pwd.getpwuid(status.st_uid).pw_name, status.st_mode & 0o777) == ("bob", 0o600)
    for user, util in {"bob": 77, "root": 77, "alice": None}.items():
        assert rows("jobs", "-j", plain, user=user)[0]["gpu_util_pct"] == util

    eventually(lambda: recordings(apps, plain)[0].read_text().count("\n[") > 1)
    (apps / "stop").touch()
    endings = dict.fromkeys(expected, "COMPLETED") | {plain: "FAILED"}
    eventually(lambda: {job_id: squeue(job_id) for job_id in endings} == endings, timeout=60)
    assert {path.read_text() for path in apps.glob("work/*.out")} == {""}
    assert eventually((apps / "work/bare").read_text) == "0\n"
    eventually(lambda: accounted(many, "JobName").count("gpuview") == 1)
    eventually(lambda: not any(map(recorders, expected)))
    for whose in (["-a"], ["-u", "bob"]):
        runs = (x for x in rows("history", *whose, user="root") if x["id"] == plain)
        ended = max(runs, key=lambda x: x["start"])  # a reconfigured controller may repeat an id
        assert (ended["gpu_util_pct"], ended["gpu_util_from"]) == (77, "recording")
    assert "Util 77%" in run("root", GPUVIEW, "why", plain).stdout


@pytest.mark.host  # it needs sudo
def test_the_mail_and_the_epilog_tell_the_cause_with_the_owners_rights_alone(apps, site):
    configure(site, apps, "TaskProlog", "MailProg", "Epilog")
    rule = allow_sudo(site, apps)
    (secret := apps / "secret").write_text(f"{OUT_OF_MEMORY}\n")
    shutil.chown(secret, "slurm")
    secret.chmod(0o600)
    options = "--gres=gpu:1 --mail-type=END,FAIL"
    fail = f"echo '{OUT_OF_MEMORY}'; exit 1"
    recorded = f"until [ -s {apps}/kept/alice/*@$SLURM_JOB_ID@*.jsonl ]; do sleep 0.2; done"
    failed = submit(apps, options, f"{recorded}; {fail}")
    linked = submit(apps, options, f"ln -sf {secret} slurm-$SLURM_JOB_ID.out; exit 1")
    array = submit(apps, f"{options} -a 1-2", fail)
    assert CAUSE in mail_about(apps, failed) and CAUSE in mail_about(apps, array)
    assert "exit code 1" in mail_about(apps, linked) and "CUDA" not in mail_about(apps, linked)
    eventually(lambda: squeue(failed) == squeue(linked) == "FAILED", timeout=60)
    left, of_link = (apps / f"work/gpuview-{job_id}.txt" for job_id in (failed, linked))
    assert CAUSE in left.read_text() and left.owner() == "alice"
    assert "exit code 1" in of_link.read_text() and "CUDA" not in of_link.read_text()

    verdict = apps / "libexec/verdict"
    for words in (("root", verdict, failed), ("alice", "true"), ("alice", verdict, secret)):
        assert run("slurm", "sudo", "-n", "-u", *words, check=False).returncode
    rule.unlink()
    refused = submit(apps, "--mail-type=FAIL", fail)
    assert len(mail_about(apps, refused).splitlines()) == 1


def test_a_cancelled_job_is_told_as_cancelled_while_it_is_completing(apps, site):
    install(apps / "slow-epilog", f"#!/bin/sh\n{until_stopped(apps)}\n")
    site.configure(f"Epilog={apps}/slow-epilog")
    site.callback(site.clear)
    site.callback((apps / "stop").touch)
    job_id = site.start("alice", "--gres=gpu:1")
    run("alice", "scancel", job_id)
    eventually(lambda: accounted(job_id, "State")[:1] == ["CANCELLED"])
    assert rows("why", job_id)[0]["state"] == "CANCELLED"
    with app(job_id) as terminal:
        terminal.sees("cancelled")
    assert squeue(job_id) == "COMPLETING"


def test_the_lines_for_cron_run_with_only_the_variables_of_their_table(apps):
    (table,) = blocks("crontab", apps)
    variables = [line for line in table.splitlines() if re.match(r"\w+=", line)]
    commands = [line.split(maxsplit=5)[5] for line in table.splitlines() if line not in variables]

    def as_cron(command):
        return run("root", "env", "-i", "HOME=/root", *variables, "sh", "-c", command, check=False)

    assert f"{apps}/kept/" in as_cron("gpuview config").stdout
    for command in commands:
        done = as_cron(command)
        if "finding:hardware" in command:  # this cluster has no telemetry
            assert done.returncode in (1, 3) and "could not be judged" in done.stderr
            done = as_cron(command.replace("hardware", "out-of-service"))
        has_failing_nodes = " nodes " in command and "gpu0" in done.stdout  # from earlier jobs
        assert (done.returncode, done.stderr) == (3 if has_failing_nodes else 0, "")
