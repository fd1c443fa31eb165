"""Rewrites the golden files: `python -m tests.released.record [PYTHON]`.

Run it only on a released commit, never to make a test pass: the files say what users' scripts may
rely on. PYTHON is the interpreter of an environment that has the release installed; the default is
this one. First add the release's new reports, groupings and short names below, and its new keys to
every-key.toml. It needs gcc, for the NVML stand-in, and takes a few minutes.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.released import shapes
from tests.released.machines import GOLDEN, MACHINES, PROBES, Machine, probe_line
from tests.support.nvml import STAND_IN

COMMANDS = "gpus procs jobs free timeline hosts history doctor config completion probe".split()
REPORTS = (
    "gpus", "gpus --cluster", "procs", "procs --all", "jobs", "jobs --here", "jobs --sge", "free",
    "timeline", "timeline -t 6h", "hosts", "history", "history -a", "history --sge", "doctor",
)  # fmt: skip
# On a real machine, the rows of the other reports depend on who asks and on what else runs.
WITH_ROWS = {
    "demo": (
        *(report for report in REPORTS if report != "doctor"),
        "gpus --cluster --filter state:idle --by user",
        "jobs -u carol --sort gpus --columns id,name,gpus",
        "jobs --me --sort time- --columns id,time",
        "jobs -j 39990 --columns id",
        "jobs --filter 'gpus>=4 !state:pending type:a100' --columns id",
        "hosts -q gpu.q -e bio01 bio02 --columns host",
        "history -a -S 30d -E yesterday -A 'vis*,nlp' --by type",
        "history -a --state F,TO,OOM --partition gpu -N 'gpu[01-20]' --columns id,exit_code",
    ),
    "slurm": ("gpus --cluster", "jobs", "history -a"),
    "sge": ("gpus --cluster", "jobs", "hosts", "history -a", "history -a --sge"),
    "ssh": tuple(f"gpus --cluster --ssh {host}" for host in PROBES),
}
# The demo has no Grid Engine history to group.
GROUPED = {"demo": REPORTS, "sge": ("history -a --sge",)}
# Names that are no key of any report's JSON, so that no output tells of them.
SHORT_NAMES = """cpu cpus_free fan feature features gpu_label gpu_recent idle_gpu_hours label mem
mem_free_bytes obstacle partitions power queue recent recent_memory rss share slots sm temp time util
wait where""".split()
GROUPINGS = "user job type state node account partition queue day group qos".split()
FILTER_VALUES = "1", "1G", "1h", "gpu.q", "bio01"  # a queue and a host must exist
WRONG_USAGE = 2


def flags(machine, command):
    """For each flag in the help: "none", "one" or "many" values, or its choices."""
    found = {}
    for line in re.findall(r"^  ([-{]\S*(?: \S+)*)", machine.run(command, "--help").out, re.M):
        value = line.split(", ")[-1].partition(" ")[2] if line[0] == "-" else line
        takes = "many" if "..." in value else "one" if value else "none"
        for name in re.findall(r"(?:^|, )(-[\w-]+)", line) or [""]:  # "": it comes with no flag
            found[name] = value.strip("{}").split(",") if value.startswith("{") else takes
    return {name: takes for name, takes in found.items() if name not in ("-h", "--help")}


def accepted(machine, report, flag, names):
    return [name for name in names if machine.run(report, flag, name).status != WRONG_USAGE]


def report(machine, command, with_rows):
    done = machine.run(command, "--json")
    document = json.loads(done.out)
    sources = " ".join(f"{name}={status}" for name, status in shapes.statuses(document).items())
    found = {"exit": done.status, "sources": sources}
    if with_rows and done.status == 0:
        cells = shapes.read_csv(machine.run(command, "--csv").out)
        found |= {"rows": len(document["rows"]), "columns": shapes.columns(document["rows"], cells)}
    return found


def reports(machines, groupings):
    found = {}
    for name, machine in machines.items():
        with_rows = [*WITH_ROWS.get(name, ())]
        for command in GROUPED.get(name, ()):
            with_rows += (
                f"{command} --by {by}" for by in groupings[command.replace("-a --", "--")]
            )
        commands = dict.fromkeys([*(REPORTS if name != "ssh" else ()), *with_rows])
        found[name] = {each: report(machine, each, each in with_rows) for each in commands}
    return found


def filter_terms(machine, names):
    """A term for each name that the filter knows, with a value of the right kind."""
    for name in names:
        terms = [f"{name}:{value}" for value in FILTER_VALUES]
        yield from accepted(machine, "hosts", "--filter", terms)[:1]


def fields(machines, command, names, terms):
    demo, nothing = machines["demo"], machines["nothing"]
    shown = {}
    for name in accepted(nothing, command, "--columns", names):
        header = demo.run(command, "--csv", "--columns", name).out.partition("\n")[0].split(",")[0]
        shown[name] = "" if header == "demo" else header
    found = {
        "sort": " ".join(accepted(nothing, command, "--sort", names)),
        "columns": " ".join(n if n == key else f"{n}={key}" for n, key in shown.items()),
    }
    if "--by" not in command:
        unused = shapes.ignored(terms, demo.run(command, "--csv", "--filter", " ".join(terms)).err)
        found["filter"] = " ".join(term for term in terms if term not in unused)
    return found


def write(name, content):
    (GOLDEN / f"{name}.json").write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def record_names(machines, recorded, groupings):
    keys = {key for each in recorded["demo"].values() for key in each.get("columns", ())}
    doctor = shapes.read_csv(machines["demo"].run("doctor --csv").out)
    names = sorted(filter(str.isidentifier, {*keys, *doctor, *SHORT_NAMES}))
    terms = list(filter_terms(machines["demo"], names))
    tables = "gpus", "gpus --cluster", "procs", "jobs", "jobs --sge", "free", "timeline", "hosts"
    tables += "history", "doctor"
    totals = [f"{each} --by user" for each in tables if "user" in groupings[each]]
    by_report = {each: fields(machines, each, names, terms) for each in (*tables, *totals)}
    write("names", {"filter": " ".join(terms), "reports": by_report})


def record_doctor(machines):
    found = {}
    for name in ("demo", "nothing", "slurm", "sge", "failing"):
        rows = json.loads(machines[name].run("doctor --json").out)["rows"]
        found[name] = {
            "csv": ",".join(shapes.read_csv(machines[name].run("doctor --csv").out)),
            "types": shapes.types(rows),
            "status": {row["source"]: row["status"] for row in rows},
        }
    write("doctor", found)


def record(folder, python):
    subprocess.run([STAND_IN / "build", folder], check=True)
    for name in PROBES:
        (GOLDEN / f"probe-{name}.json").write_text(probe_line(name, folder, folder, python))
    with ExitStack() as stack:
        machines = {}
        for name in MACHINES:
            (folder / name).mkdir()
            machines[name] = stack.enter_context(Machine(name, folder / name, python))
        nothing = machines["nothing"]
        write("flags", {command: flags(nothing, command) for command in ("", *COMMANDS)})
        every_key = str(Path(__file__).with_name("every-key.toml"))
        config = shapes.settings(nothing.run("config --config", every_key))
        write(
            "config", config | {"columns": {k: " ".join(v) for k, v in config["columns"].items()}}
        )
        groupings = {each: accepted(nothing, each, "--by", GROUPINGS) for each in REPORTS}
        recorded = reports(machines, groupings)
        for name, content in recorded.items():
            write(f"reports-{name}", content)
        record_names(machines, recorded, groupings)
        record_doctor(machines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        record(Path(work), sys.argv[1] if sys.argv[1:] else sys.executable)
