"""Commands that print a large cluster, in the real formats."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from tests.support import captures
from tests.support.commands import GPUVIEW, Commands

SEP = "@sep"
SEPARATOR_OF_LAST = "for last; do :; done; sep=${last##*:}"
# sed would take two seconds of the other core for this.
PRINT = f"""import sys
with open(sys.argv[1], "rb") as file:
    while piece := file.read(1 << 16) + file.readline():
        sys.stdout.buffer.write(piece.replace(b"{SEP}", sys.argv[2].encode()))"""


def _replay(commands, name, text, find_separator=SEPARATOR_OF_LAST):
    (path := commands.folder / f"{name}.txt").write_text(text)
    commands.add(name, f"{find_separator}; exec {sys.executable} -SIc '{PRINT}' {path} \"$sep\"")


@cache
def _fields(gpuview):
    """What this executable asks of each command, which another release may do otherwise."""
    with tempfile.TemporaryDirectory() as folder:
        commands = Commands(Path(folder, "bin"))
        for name in ("squeue", "sinfo", "sacct"):
            commands.add(name, "")
        for report in ("jobs", "history"):
            env = {"PATH": str(commands.folder), "HOME": folder}
            subprocess.run([gpuview, report], env=env, capture_output=True, check=True)
        asked = re.findall(r"^(\w+) .*-[Oo] (\S+)", "\n".join(commands.calls()), re.MULTILINE)
    return {name: [each.partition(":")[0] for each in text.split(",")] for name, text in asked}


def slurm(commands, count, me, first=1_000_000, node_count=None, gpuview=GPUVIEW):
    """Five jobs run on each node of eight GPUs. Each job has a folder and a log of its own.

    By default there is a node for every 50 jobs. One in a hundred of those that wait is an array.
    """
    rng, now, fields = random.Random(1), int(time.time()), _fields(gpuview)
    node_count = node_count or max(1, count // 50)
    running = min(count, 5 * node_count)
    jobs, shown = [], []
    for at in range(count):
        number, user = first + at, me if at % 200 == 7 else f"user{rng.randrange(300)}"
        node, index = f"n{at % node_count:04}", at // node_count
        record = {
            "JobID": number, "JobArrayID": number, "UserName": user, "Account": f"acct{at % 40}",
            "Partition": "gpu", "QOS": "normal", "State": "PENDING", "Reason": "Priority", "NumNodes": 1,
            "NumCPUs": 8, "NumTasks": 1, "tres-alloc": "cpu=8,mem=64G,node=1,billing=8,gres/gpu=1,gres/gpu:a100=1",
            "tres-per-node": "gres/gpu:a100:1", "SubmitTime": now - count + at, "StartTime": "N/A", "EndTime": "N/A",
            "TimeUsed": "0:00", "TimeLimit": "1-00:00:00", "PriorityLong": rng.randrange(10**5), "Name": f"train-{at % 5000}" + f" lr=0.{at} seed={at % 7}" * (at % 3 == 0),
            "WorkDir": f"/lustre/scratch/projects/acct{at % 40}/{user}/sweeps/wd=0.{at % 9}/run{number}x", "Command": f"/home/{user}/train.sh",
            "STDOUT": f"/scratch/{user}/run{number}x/slurm-{number}.out",
        }  # fmt: skip
        if at >= running and at % 100 == 0:
            record["JobArrayID"] = f"{number}_[1-10]"
        if at < running:
            used = f"{at % 23}:{at % 60:02}:07"
            record |= {
                "State": "RUNNING",
                "Reason": "None",
                "NodeList": node,
                "StartTime": now - 999,
                "TimeUsed": used,
            }
            held = f"Nodes={node} CPU_IDs=0-7 Mem=65536 GRES=gpu:a100:1(IDX:{index})"
            shown.append(
                f"JobId={number} JobName={record['Name']} JobState=RUNNING {'Key=value ' * 80}  {held} MinCPUsNode=8 WorkDir={record['WorkDir']} \n"
            )
        jobs.append({key: str(value) for key, value in record.items()})
    jobs.sort(
        key=lambda job: (job["State"] == "PENDING") * -int(job["PriorityLong"])
    )  # as squeue does
    node = {
        "Partition": "gpu*",
        "StateComplete": "mixed",
        "Gres": "gpu:a100:8(S:0-1)",
        "GresUsed": "gpu:a100:5(IDX:0-4)",
        "CPUsState": "40/24/0/64",
        "Memory": "524288",
        "AllocMem": "327680",
    }
    _replay(commands, "squeue", captures.printed(jobs, fields["squeue"]))
    _replay(
        commands,
        "sinfo",
        captures.printed(
            [node | {"NodeList": f"n{n:04}"} for n in range(node_count)], fields["sinfo"]
        ),
    )
    _replay(commands, "scontrol", "".join(shown), 'case "$*" in *-d*) sep=;; *) exit;; esac')


def check_slurm(commands, count, node_count=None, gpuview=GPUVIEW):
    """A command that fails leaves less to do, and the screen would not tell."""
    env = {"PATH": str(commands.folder)}
    report = json.loads(subprocess.check_output([gpuview, "jobs", "--json"], env=env))
    for name in ("slurm", "slurm_nodes"):
        assert (report["sources"][name]["status"], report["sources"][name]["error"]) == ("ok", None)
    indexed = sum(bool(row["gpu_indices"]) for row in report["rows"])
    assert (len(report["rows"]), indexed) == (count, min(count, 5 * (node_count or count // 50)))


def pass_time(commands):
    """Every running job gets a second older, so that no two answers of squeue are alike."""

    def later(match):
        return f"{match[1]}{(int(match[2]) + 1) % 60:02}{SEP}"

    path, draft = commands.folder / "squeue.txt", commands.folder / "draft"
    draft.write_text(re.sub(rf"({SEP}\d+:\d\d:)(\d\d){SEP}", later, path.read_text()))
    draft.replace(path)


def sacct(commands, count, me, gpuview=GPUVIEW):
    """Each job has a batch step and one more."""
    now, (job, *steps) = int(time.time()), captures.records("24.11", "sacct")[:3]
    lines = []
    for at in range(count):
        start = now - 500_000 + 4 * at
        times = {
            "Submit": str(start - 60),
            "Start": str(start),
            "End": str(start + 900 + at % 999),
            "ElapsedRaw": str(900 + at % 999),
        }
        for record in (
            job | {"User": me, "TotalCPU": f"{at % 60}:{at % 59:02}.{at % 997}"},
            *steps,
        ):
            number = re.sub(r"^\d+", str(1_000_000 + at), record["JobIDRaw"])
            lines.append(
                captures.printed(
                    [record | times | {"JobIDRaw": number, "JobID": number}],
                    _fields(gpuview)["sacct"],
                )
            )
    _replay(commands, "sacct", "".join(lines), '[ "$1" = -e ] && exit; sep=${5#*=}')


def grid_engine(commands, hosts, tasks):
    """The lab's records, multiplied. Every ten tasks are an array."""

    def part(name, pattern):
        return re.search(pattern, (captures.SGE / name).read_text(), re.DOTALL)[0]

    host = part("qhost-F-q-j.xml", r"<host name='sge-node1.*?</queue>")
    host = re.sub(r" *<resourcevalue.*\n", "", host)
    on_host = part("qhost-F-q-j.xml", r"<job name='8'>.*?</job>")
    listed = part("qstat-f.xml", r'<job_list state="running">.*?</job_list>')
    detail = part("qstat-j.xml", r"<element>\s*<JB_job_number>8<.*?</JB_nurg>\s*</element>")
    task = re.search(r"<JB_ja_tasks>(.*)</JB_ja_tasks>", detail, re.DOTALL)[1]
    each, names = tasks // hosts, [f"h{n}" for n in range(hosts)]

    def tasks_of(n):
        return "".join(
            listed.replace(">8<", f">{n}<").replace("<slots>", f"<tasks>{t + 1}</tasks><slots>")
            for t in range(each)
        )

    array = "".join(task.replace("number>1<", f"number>{t + 1}<") for t in range(each))
    files = {
        "hosts": "<qhost>"
        + "".join(
            host.replace("sge-node1.lab.test", h) + on_host * each + "</host>\n" for h in names
        )
        + "</qhost>",
        "jobs": "<job_info><queue_info>"
        + "".join(
            f"<Queue-List><name>all.q@{h}</name>{tasks_of(n)}</Queue-List>\n"
            for n, h in enumerate(names)
        )
        + "</queue_info></job_info>",
        "details": "<detailed_job_info><djob_info>"
        + "".join(
            detail.replace(task, array).replace("number>8<", f"number>{n}<", 1)
            for n in range(hosts)
        )
        + "</djob_info></detailed_job_info>",
        "capacities": "".join(f"hostname {h}\ncomplex_values slots=16,h_vmem=64G\n" for h in names),
    }
    for name, text in files.items():
        (commands.folder / f"{name}.txt").write_text(text)
    commands.replay_sge(**{name: commands.folder / f"{name}.txt" for name in files})
