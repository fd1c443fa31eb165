"""What is released stays: flags, names, JSON, CSV, exit codes, the config file and a probe's lines.

New flags, JSON keys and sources may be added, and new CSV columns at the end. These tests know
gpuview only from outside, and none of its prose. record.py writes the golden files.
"""

import json
from contextlib import ExitStack
from functools import cache
from itertools import chain
from pathlib import Path

import pytest

from tests.released import shapes
from tests.released.machines import GOLDEN, MACHINES, PROBES, Machine, probe_line

EVERY_KEY = Path(__file__).with_name("every-key.toml")
WRONG_USAGE = 2


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text(encoding="utf-8"))


FLAGS, NAMES, DOCTOR = golden("flags"), golden("names"), golden("doctor")
REPORTS = {
    (machine, command): released
    for machine in MACHINES
    for command, released in golden(f"reports-{machine}").items()
}


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(Machine(name, tmp_path_factory.mktemp(name))))


def part(now, released):
    """What there is now under the released keys."""
    return {key: now.get(key, "MISSING") for key in released}


@pytest.mark.parametrize("command", FLAGS, ids=lambda command: command or "app")
def test_flags(on, command):
    def parses(*words):
        # --version acts once the whole line is parsed, so the values need not make sense.
        return on("nothing").run(f"--version {command}", *filter(None, words)).status == 0

    assert not parses("--no-such-flag"), "--version no longer waits for the rest of the line"
    values = {"none": [[]], "one": [["1"]], "many": [["1"], ["1", "2"]]}
    uses = [
        [flag, *given]
        for flag, takes in FLAGS[command].items()
        for given in ([[each] for each in takes] if isinstance(takes, list) else values[takes])
    ]
    # One run will do where they all go together.
    assert parses(*chain(*uses)) or [use for use in uses if not parses(*use)] == []


@pytest.mark.parametrize(("machine", "command"), REPORTS)
def test_report(on, machine, command):
    """A column reads 'types | first cell | checksum'. The ssh machine replays released probes."""
    released, done = REPORTS[machine, command], on(machine).run(command, "--json")
    assert done.status == released["exit"], done.err
    assert done.err or not done.status
    document = json.loads(done.out)
    assert document["schema"] == 1 and isinstance(document["rows"], list)
    marks = {each.get("demo") for each in (document, *document["rows"])}
    assert marks == {"DEMO" if machine == "demo" else None}

    sources = dict(each.split("=") for each in released["sources"].split())
    assert part(shapes.statuses(document), sources) == sources
    for source in document["sources"].values():
        assert isinstance(source["age_s"], int | float if source["status"] == "ok" else type(None))
        assert isinstance(source["error"], str | None if source["status"] == "ok" else str)

    if columns := released.get("columns"):
        done = on(machine).run(command, "--csv")
        assert done.status == 0
        assert ("demo" in done.out.partition("\n")[0].split(",")) == (machine == "demo")
        cells, order = shapes.read_csv(done.out), [key for key in columns if "|" in columns[key]]
        assert list(cells)[: len(order)] == order
        assert len(document["rows"]) == released["rows"]
        now = shapes.columns(document["rows"], part(cells, order), known=columns)
        assert part(now, columns) == columns


def test_pipes_are_csv_with_another_separator_and_the_header_can_go(on):
    commas, pipes, bare = (on("demo").run("jobs", flag).out for flag in ("--csv", "-P", "-nP"))
    assert shapes.read_csv(pipes, "|") == shapes.read_csv(commas)
    assert bare == pipes.partition("\n")[2] != ""


@pytest.mark.parametrize("machine", DOCTOR)
def test_doctor(on, machine):
    """Its times vary and its details are prose, so their values are left out."""
    released, rows = DOCTOR[machine], json.loads(on(machine).run("doctor --json").out)["rows"]
    statuses = {row["source"]: row["status"] for row in rows}
    assert part(statuses, released["status"]) == released["status"]
    now = shapes.types(row for row in rows if row["source"] in released["status"])
    assert part(now, released["types"]) == released["types"]
    order = released["csv"].split(",")
    assert list(shapes.read_csv(on(machine).run("doctor --csv").out))[: len(order)] == order


@pytest.mark.parametrize("command", NAMES["reports"])
def test_names_for_sort(on, command):
    """With no sources a run is quick, and still tells a wrong name from a right one."""
    names = ["no_such_name", *NAMES["reports"][command]["sort"].split()]
    statuses = {name: on("nothing").run(command, "--sort", name).status for name in names}
    assert [name for name in names if statuses[name] == WRONG_USAGE] == ["no_such_name"]


@pytest.mark.parametrize("command", NAMES["reports"])
def test_names_for_columns(on, command):
    """'util=util_pct' is a short name and its key. 'where=' is drawn only, and is not in CSV."""
    listed = [each.split("=") for each in NAMES["reports"][command]["columns"].split()]
    keys = [each[0] for each in listed if len(each) == 1]
    short = dict(each for each in listed if len(each) == 2)
    # A column is printed once, so short names for the same one go in runs of their own.
    runs = [dict(zip(keys, keys, strict=True))]
    for name, key in short.items():
        if (run := next((run for run in runs if key not in run.values()), None)) is None:
            runs.append(run := {})
        run[name] = key
    for run in runs:
        done = on("demo").run(command, "--csv", "--columns", ",".join(run))
        assert done.status == 0, done.err
        header = done.out.partition("\n")[0].split(",")
        assert [key for key in header if key in keys] == [key for key in run.values() if key]


@pytest.mark.parametrize("command", [each for each in NAMES["reports"] if "--by" not in each])
def test_names_for_the_filter(on, command):
    """A report takes the names of all tables, and says which of them it has no field for."""
    done = on("demo").run(command, "--csv", "--filter", NAMES["filter"])
    assert done.status == 0, done.err
    ignored = shapes.ignored(NAMES["filter"].split(), done.err)
    assert ignored, "stderr no longer quotes the terms that are ignored"
    assert not set(ignored) & set(NAMES["reports"][command]["filter"].split())


@pytest.mark.parametrize(
    "command",
    [
        "", "--json", "nonsense", "gpus --nonsense", "gpus --clus", "gpus --json --csv",
        "jobs --by nonsense", "free --by user", "jobs --columns nonsense", "jobs -u ''",
        "jobs --filter nonsense:1", "jobs --filter 'gpus>many'", "timeline -t nonsense",
        "history -S nonsense", "history -S 1d -E 2d", "completion nonsense", "-r 0 gpus",
        "gpus --config missing.toml", "gpus --prometheus nonsense", "gpus --debug missing/log",
    ],
)  # fmt: skip
def test_wrong_usage_exits_with_2(on, command):
    done = on("demo").run(command)
    assert (done.status, done.out) == (WRONG_USAGE, "") and done.err


@pytest.mark.parametrize("text", ["nonsense = 1", "tab = 1", "scheduler_interval_s = 5", "[["])
def test_a_bad_config_exits_with_2(on, tmp_path, text):
    (path := tmp_path / "bad.toml").write_text(text)
    assert on("demo").run("gpus --config", str(path)).status == WRONG_USAGE


@pytest.mark.parametrize("command", ["--version", "--help", "completion bash", "completion zsh", "jobs -u nobody --csv"])  # fmt: skip
def test_success_exits_with_0(on, command):
    done = on("demo").run(command)
    assert done.status == 0 and done.out


def test_a_config_file_with_every_key(on):
    released = golden("config")
    now = shapes.settings(on("nothing").run("config --config", str(EVERY_KEY)))
    now["columns"] = {table: " ".join(names) for table, names in now["columns"].items()}
    assert part(now, released) == released


@pytest.mark.parametrize("name", PROBES)
def test_a_probe_prints_what_a_released_gpuview_reads(name, tmp_path, nvml_library):
    line, released = probe_line(name, tmp_path, nvml_library), golden(f"probe-{name}")
    assert line.startswith('{"gpuview_probe"')  # how it is told from a login banner
    now = json.loads(line)
    assert ("error" in now) == ("error" in released)
    types, known = shapes.types([now]), shapes.types([released])
    # These depend on where the tests run.
    for path in {"processes[].container", "processes[].job"} & set(known):
        assert path in types
        types[path] = known[path]
    assert part(types, known) == known

    def steady(record):
        kept = {key: shapes.only_known(record[key], known, key) for key in released}
        text = json.dumps(kept | {"processes": len(record.get("processes", ())), "error": None})
        return json.loads(text, object_hook=lambda each: each | {"pid": None})

    assert steady(now) == steady(released)
