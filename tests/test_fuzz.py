"""Nothing escapes a parser but its own error. HYPOTHESIS_PROFILE=long makes the run a long one."""

import contextlib
import json
import re
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuview import stored
from gpuview.analysis.arrays import fold_arrays
from gpuview.analysis.gpus.recorded import with_recorded_usage
from gpuview.analysis.log_paths import job_logs, with_remembered_logs
from gpuview.analysis.sweeps import as_sweep
from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.saved import as_json as saved_as_json
from gpuview.analysis.verdicts.saved import from_json
from gpuview.analysis.verdicts.whole_run import recorded_gpus
from gpuview.analysis.where.ranks import members_of, ranks_among
from gpuview.analysis.where.reading import JobSigns, conclude
from gpuview.curves.in_loggers import WANDB_MARK, CsvCurves, EventCurves, WandbCurves
from gpuview.curves.in_logs import LogCurves
from gpuview.model import hostlist, units
from gpuview.model.dates import parse_window
from gpuview.model.gpu import NodeReading
from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import JobId, JobKey, JobRow, LogPlace, ScriptQuery, Span, WaitQuery
from gpuview.model.limits import Limits
from gpuview.model.plan import PlanQuery
from gpuview.model.process import HostReading
from gpuview.model.recording import LiveUsageQuery, SeriesQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.stacks import NodeLook, ProcessLook
from gpuview.model.text import clean
from gpuview.reports.reading import read_once
from gpuview.schedulers.grid_engine.hosts import Grid
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import PLANNED, options_in_script
from gpuview.schedulers.slurm.submit_line import line_to_resubmit
from gpuview.sources import log_places
from gpuview.sources.command import Result, Runner
from gpuview.sources.logs import display_line
from gpuview.sources.recordings import reader
from gpuview.sources.sge import details, hosts, jobs, site
from gpuview.sources.sge import history as qacct
from gpuview.sources.sge import values as sge_values
from gpuview.sources.slurm import (
    indices,
    jobstats,
    limits,
    listpids,
    live_usage,
    node_details,
    node_past,
    nodes,
    partitions,
    queue,
    reservations,
    runs,
    scripts,
    values,
    waiting,
)
from gpuview.sources.stacks.files import read_kept
from gpuview.sources.state_files import make_state_folder
from gpuview.sources.telemetry import gpu_time, gpudash, scrapes, smi, wire
from gpuview.sources.telemetry.exporters import EXPORTERS
from gpuview.sources.telemetry.http_api import Api
from gpuview.sources.telemetry.prometheus import Prometheus
from gpuview.sources.telemetry.promql import Queries
from gpuview.stacks.formats import parse_faulthandler, parse_speedscope
from gpuview.stacks.summary import with_stacks
from gpuview.tables.export import as_csv, as_json
from gpuview.tables.filter import FilterError
from gpuview.tables.layout import render
from gpuview.text.cells import plain, width_of
from gpuview.views.catalogue import VIEWS, VOCABULARY, parse_filter
from gpuview.views.curves import Drawing, one_curve
from gpuview.views.jobs.page import page_of
from gpuview.views.jobs.use import reading_lines
from gpuview.views.jobs.why import WHY_VIEW, jobs_in_question
from gpuview.views.plan.columns import PLAN
from gpuview.views.plan.typed import typed_plan
from gpuview.views.queries import about_jobs, history_query
from gpuview.views.runs.columns import MINE, course
from gpuview.views.stack_tree import tree_lines
from gpuview.views.view import RenderContext, Scope
from gpuview.views.where.profile import profile_lines
from tests.analysis.test_availability import available
from tests.analysis.test_availability import site as cluster
from tests.analysis.test_history import ran
from tests.analysis.test_plan import SCRIPT, planned, query
from tests.analysis.test_usage import START, totals, waste
from tests.support import captures
from tests.support.app import demo, demo_rows
from tests.support.evidence import evidence, findings
from tests.support.logs import ended, scan
from tests.support.recordings import context
from tests.support.states import NOW, gpu, job, process, state_of

ODD = [
    "",
    "0",
    "-1",
    "9" * 30,
    "9" * 400,
    "1e999",
    "nan",
    "inf",
    "INFINITY",
    "N/A",
    "²",
    "٣",
    "\x1b[2J",
    "\udcff",
    "\n",
]
tokens = (
    st.sampled_from(ODD)
    | st.text("0123456789:,-_[]()%+./=*GKgpu ", max_size=12)
    | st.text(max_size=4)
)
field_values = st.lists(
    tokens | st.sampled_from(["gpu:", "gres/gpu=", "(IDX:", "JS1:H4s", "now-", ".."]), max_size=4
).map("".join)
CONSUMABLES = site.parse_consumables((captures.SGE / "qconf-sc.txt").read_text())

fewer = settings(max_examples=settings().max_examples // 3)  # for those that make a whole join


@st.composite
def damaged(draw, text):
    """Real output with a few of its words replaced, and perhaps cut short."""
    words = re.split(r"([\w.]+)", text)
    for _ in range(draw(st.integers(1, 6))):
        words[draw(st.integers(0, len(words) // 2 - 1)) * 2 + 1] = draw(tokens)
    return "".join(words)[: draw(st.none() | st.integers(0, len(text)))]


def sge(name):
    return damaged((captures.SGE / name).read_text())


def slurm(program, fields):
    changes = st.dictionaries(st.sampled_from(fields), field_values, max_size=3)
    records = st.builds(
        lambda record, changed: record | changed,
        st.sampled_from(captures.records("24.11", program)),
        changes,
    )
    return st.lists(records, max_size=4).map(lambda listed: captures.printed(listed, fields))


def shows(name, made):
    """What a parser lets through can be drawn and exported."""
    table, rows = VIEWS[name].table, VIEWS[name].rows(made, Scope())
    assert all(plain(line).isprintable() for line in render(table, rows, 200))
    as_csv(table, rows)
    json.loads(as_json(table, rows, {}, NOW), parse_constant=pytest.fail)
    for row in fold_arrays(rows, ()) if table.noun in ("job", "run") else ():
        job_logs(row.job)


def plans(asked, **rules):
    rows = planned(asked, **rules).plans[asked]
    assert all(plain(line).isprintable() for line in render(PLAN, rows, 200))
    json.loads(as_json(PLAN, rows, {}, NOW), parse_constant=pytest.fail)


def answer_of(module, asked, text):
    """What the module's reader makes of it, if every command prints this text."""
    with mock.patch.object(Runner, "run", return_value=Result(text, "", 0)):
        return module.open_reader(context())(asked)


@given(
    st.dictionaries(
        st.sampled_from(sorted(PLANNED)), field_values | st.sampled_from("123"), max_size=4
    )
)
def test_any_request_is_refused_or_planned(options):
    with contextlib.suppress(SourceError):
        plans(PlanQuery(tuple((name, clean(value)) for name, value in options.items())))


@given(damaged(SCRIPT))
def test_a_batch_script(text):
    with contextlib.suppress(ValueError):
        read_request(options_in_script(text), ())


@fewer
@given(damaged(SCRIPT))
def test_a_batch_script_is_refused_or_planned(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "job.sh").write_text(text, errors="surrogateescape")
    try:
        plans(PlanQuery(script=str(path)))
    except SourceError as error:
        assert str(error).startswith(f"{path}: ") and str(error).isprintable()


@fewer
@given(damaged("-G a100:2 -N1 --mem=32G -t 1-12:00 -C 'a|b' -x gpu[02-03]"))
def test_a_typed_plan(text):
    try:
        _, options = typed_plan(clean(text))
    except ValueError:
        return
    plans(PlanQuery(options))


@pytest.mark.parametrize(
    "parse",
    [
        hostlist.expand, hostlist.ranges, units.parse_size, units.parse_duration, JobId.parse, values.tres,
        values.gres, values.node_state, values.memory, values.epoch, lambda text: parse_window(text, NOW),
    ],
)  # fmt: skip
@given(text=field_values)
def test_values_that_may_be_refused(parse, text):
    with contextlib.suppress(ValueError):
        parse(text)


@pytest.mark.parametrize(
    "parse", [sge_values.whole, sge_values.epoch, sge_values.resources, jobstats.parse_summary]
)
@given(text=field_values)
def test_values_that_are_never_refused(parse, text):
    parse(text)


@given(slurm("squeue", queue.FIELDS), slurm("sinfo", nodes.FIELDS))
def test_squeue_and_sinfo(listed_jobs, listed_nodes):
    made = state_of(
        slurm=queue.parse_queue(listed_jobs, "@sep"),
        slurm_nodes=nodes.parse_nodes(listed_nodes, "@sep"),
    )
    shows("jobs", made)
    shows("cluster", made)


@given(slurm("sacct", runs.FIELDS))
def test_sacct(text):
    found = runs.parse_runs(text, runs.FIELDS, "@sep", keep_steps=True)
    shows(
        "history",
        state_of(
            slurm_history=History(tuple(each.run for each in found.rows), window=Span(1, NOW))
        ),
    )


@given(
    damaged(captures.text("24.11", "scontrol-show-job-d-o.txt")[:4000]),
    damaged(captures.text("24.11", "scontrol-show-partition.txt")),
)
def test_scontrol(shown_jobs, shown_partitions):
    indices.parse_grants(shown_jobs, [job(number, on=[0]) for number in range(30)])
    partitions.parse_partitions(shown_partitions, {"g"}, {})


@given(sge("qstat-f.xml"))
def test_qstat(text):
    with contextlib.suppress(SourceError):
        shows("sge_jobs", state_of(sge=Grid(jobs.parse_jobs(text, CONSUMABLES, {}, {}, NOW).rows)))


@given(sge("qhost-F-q-j.xml"))
def test_qhost(text):
    with contextlib.suppress(SourceError):
        grid = Grid(hosts=hosts.parse_hosts(text).hosts)
        assert len(grid.uses) == len(grid.hosts)
        shows("hosts", state_of(sge=grid))


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("tight-pe-qstat-j.xml", details.parse_details),
        ("qconf-sc.txt", site.parse_consumables),
        ("qconf-se.txt", site.parse_capacities),
        ("qrstat-ar.xml", lambda text: site.parse_reservations(text, CONSUMABLES)),
    ],
)
@given(data=st.data())
def test_grid_engines_other_commands(name, parse, data):
    with contextlib.suppress(SourceError):
        parse(data.draw(sge(name)))


@given(damaged((captures.SGE / "qacct-j.txt").read_text()[:2800]))
def test_qacct(text):
    shows(
        "history",
        state_of(
            sge_history=History(qacct.parse_history(text, CONSUMABLES).rows, window=Span(1, NOW))
        ),
    )


@given(
    damaged(
        '{"timestamp": "1678144802", "host": "g1", "index": "0", "user": "ann", "util": "92", "jobid": "7"}\n'
        * 2
    )
)
def test_gpudash(text):
    gpudash.assemble(list(filter(None, gpudash.parse_column(text))), 5)


@given(damaged(wire.encode(NodeReading((gpu(0, 7),)), HostReading({7: process(7, 1)}), NOW)))
def test_a_probes_line(text):
    with contextlib.suppress(SourceError):
        if heard := wire.decode(text, NOW):
            made = state_of(nvml=heard[0].with_history(None, NOW, 5), processes=heard[1])
            shows("gpus", made)
            shows("procs", made)


SMI_ROUND = """fields index,uuid,name,utilization.gpu,memory.used,memory.total,gpu_recovery_action
gpu Unable to determine the device handle for GPU1: 0000:2A:00.0: Unknown Error
gpu 0, GPU-1, NVIDIA H100, 93, 4000, 81559, None
app 7, 4000, GPU-1
ps 7 90 2048 carol python train.py
file /proc/7/stat:7 (python) R 1 7 7 0 -1 0 0 0 0 0 120 30 0 0 20 0 1 0 5000 0 0
file /proc/7/cgroup:0::/system.slice/slurmstepd.scope/job_4821/step_0"""


@given(damaged(SMI_ROUND))
def test_a_round_of_nvidia_smi(text):
    rounds = smi.Rounds()
    with contextlib.suppress(SourceError):
        for line in (*text.split("\n"), "end"):
            heard = rounds.add(f"{smi.MARK} {line}", NOW)
        made = state_of(nvml=heard[0].with_history(None, NOW, 5), processes=heard[1])
        shows("gpus", made)
        shows("procs", made)


RELEASED = Path(__file__).parent / "released"
RECORDINGS = [path.read_text() for path in sorted(RELEASED.glob("recording-*.jsonl"))]


@given(st.sampled_from(RECORDINGS).flatmap(damaged))
def test_a_recording(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("recordings")
    run = job(1, start=NOW - 60, elapsed_s=60)
    path = folder / f"slurm@@1@gpu01@{int(NOW) - 60}.jsonl"
    path.write_text(text, errors="surrogateescape")
    found = reader.open_series(context(recordings_dir=str(folder)))(SeriesQuery("1")).rows
    usage = with_recorded_usage(run, found).usage
    assert 0 <= (usage.gpu_util_pct or 0) <= 100 and 0 <= (usage.gpu_mem_pct or 0) <= 100
    run = run._replace(state="CANCELLED", end=NOW, nodes=("gpu01",))
    known = evidence(run)._replace(gpus=recorded_gpus(run, found))
    lines = reading_lines(known, RenderContext(state_of(), Scope(), 80, 24))
    assert all(plain(line).isprintable() for line in lines) and judge(known).findings


@given(st.binary(max_size=30) | st.text("\x1b[]0;m\x07\r\\aP", max_size=20).map(str.encode))
def test_a_logs_line(line):
    assert re.sub(r"\x1b\[[0-9;]*m", "", display_line(line)).isprintable()


@pytest.fixture(scope="module")
def every_table():
    return [(view.table, demo_rows(view)[:3]) for view in VIEWS.values()]


terms = st.tuples(
    st.sampled_from(["", "!", '"']),
    st.sampled_from(sorted(VOCABULARY)),
    st.sampled_from([":", "=", ">=", "<", ""]),
    field_values,
)


@given(st.lists(terms.map("".join) | tokens, max_size=3).map(" ".join))
def test_the_filter(every_table, text):
    with contextlib.suppress(FilterError):
        wanted = parse_filter(text)
        assert parse_filter(str(wanted)) == wanted
        history_query(HistoryQuery(), wanted, "me")
        for table, rows in every_table:
            wanted.apply(table.columns, rows)


ASSOC_MGR = """ClusterName=c Account=vision UserName= GrpTRESMins=gres/gpu=9000(60) GrpWall=900(1.5)
ClusterName=c Account=vision UserName=alice(1) Level/Factor=1.0/0.25 GrpTRES=cpu=8(2),mem=N(9) MaxJobs=2(1)
QOS=normal(1) Priority=5 MaxWallPJ=90 User Limits= 1={MaxTRESPU=gres/gpu=2(0)}"""
RESERVATION = f"ReservationName=r StartTime={NOW + 600} EndTime={NOW + 9000} Nodes=gpu[01-02] NodeName=gpu01 CoreIDs=0-3 TRES=cpu=4,gres/gpu=2 Users=-alice"


@pytest.mark.parametrize(
    ("source", "shown", "parse"),
    [
        ("slurm_limits", ASSOC_MGR, lambda text: limits.parse_limits(text, ("alice", "1"), limits.Definitions())),
        ("slurm_reservations", RESERVATION, lambda text: reservations.parse_reservations(text, "alice", {"g"}, Limits)),
        ("slurm_node_details", "NodeName=gpu01 CPUEfctv=12 CPUTot=16 MemSpecLimit=4000 Owner=u(1)", lambda text: node_details.parse_node_details(text, with_owners=True)),
    ],
    ids=["assoc_mgr", "reservations", "nodes"],
)  # fmt: skip
@fewer
@given(data=st.data())
def test_the_rules_of_a_site(source, shown, parse, data):
    rules = {source: parse(data.draw(damaged(shown)))}
    made = cluster(**rules)
    shows("limits", made)
    shows("cluster", made)
    assert 0 <= available(made)[0] <= 4
    plans(query("-G 2 -t 60"), **rules)


@given(
    damaged(
        "|1|Unknown||gres/gpu:a100=6,gres/gpu=8|x\ngpu01|5|9|DRAIN|gres/gpu=2|a|b\ngone|7|Unknown|DOWN|gres/gpu=4|c"
    )
)
def test_events_of_a_cluster(text):
    past = node_past.parse_events(text)
    assert all((each.node + each.state + each.reason).isprintable() for each in past.events)
    json.dumps(list(totals([], "type,week", past=past).values()), allow_nan=False, default=str)


@given(damaged("1.batch|cpu=00:00:05,mem=1073741824\n1.0|cpu=1-00:01:00,gres/gpumem=2048,gres/gpuutil=90,mem=4096"))  # fmt: skip
def test_sstat(text):
    usage = answer_of(live_usage, LiveUsageQuery("1", 1), text)
    assert all(0 <= (figure or 0) < 2**64 for figure in usage) and (usage.gpu_util_pct or 0) <= 100


@fewer
@given(damaged("#!/bin/sh\n#SBATCH --array=1-9\nsbatch -a 1-9 train.sh\n\tpython train.py"))
def test_a_script_that_slurm_has_kept(text):
    script = answer_of(scripts, ScriptQuery("1"), text)
    again = line_to_resubmit(job(1), script, "3")
    assert "".join((*script.lines, script.comment or "", again)).isprintable()


@fewer
@given(damaged("260|5400|12|1|2600\n41 7 0 0 0\ncpu=4|gres/gpu=9|x|1|2|cpu=1|3|1-00:00:00"))
def test_sprio_and_listpids(text):
    factors, held_by = answer_of(waiting, WaitQuery("1", "AssocGrpGRES", "u", "a", "q"), text)
    assert all(name.isprintable() and value.isprintable() for name, value in (*factors, *held_by))
    assert all(
        pid >= 0 and job_id.isdecimal() for pid, job_id in listpids.parse_listpids(text).items()
    )


LOG_PATHS = f'{{"gpuview_log_paths": 1, "jobs": [[{NOW}, "slurm", null, "1", "job1", "/w", "%x-%4j.out", null]]}}'


@given(damaged(LOG_PATHS))
@example(LOG_PATHS.replace(str(NOW), "1e999"))
@example(LOG_PATHS.replace(str(NOW), "9" * 400))
@example(LOG_PATHS.replace("null]", "[]]"))
def test_remembered_log_paths(text):
    kept = text.encode(errors="surrogateescape")
    make_state_folder()
    (path := Path(log_places.FILE.path)).write_bytes(kept)
    new = LogPlace(JobKey("slurm", None, "2"), "job2", "/w", "2.out", None)
    found = log_places.remember(frozenset([new]))
    assert new in found.rows and bool(found.warning) == (path.read_bytes() == kept)
    job_logs(with_remembered_logs(job(1), {place.key: place for place in found.rows}))


_LOG_PIECES = [
    line.encode()
    for path in sorted(Path(__file__).parent.glob("fixtures/logs/*/*.log"))
    for line in path.read_text().splitlines()[::4]
] + [b"step 0/0", b"Epoch 0/0: 9/9 [", b"9999-99-99 99:99:99 step 1/9", b"epoch 7/3", b"step 1,/2"]


@given(
    st.lists(st.sampled_from(_LOG_PIECES) | st.binary(max_size=9), max_size=30),
    st.sampled_from([b"\n", b"\r", b" "]),
)
def test_any_log_can_be_judged(pieces, separator):
    log = scan(separator.join(pieces), has_failed=True)
    found = [*findings(ended("TIMEOUT"), [log]), *findings(ended(), [log])]
    found += findings(ended("RUNNING", limit_s=9000), [log])
    assert all(text.isprintable() for each in found for text in (each.message, *each.evidence))
    assert not log.progress or 0 <= log.progress.done <= 1


@st.composite
def with_another_value(draw, text):
    """A JSON document with one of its values replaced."""
    values = re.finditer(r'[:\[] ?("[^"]*"|[\d.]+|null|true|false)(?=[,}\]])', text)
    start, end = draw(st.sampled_from([each.span(1) for each in values]))
    value = draw(tokens | st.integers() | st.floats() | st.sampled_from([None, [], {}, 2**62]))
    return text[:start] + json.dumps(value) + text[end:]


def shows_stacks(looks):
    ranks = ranks_among(members_of(looks))
    lines = *tree_lines(ranks, set(), 78), *profile_lines(ranks, 78)
    assert all(plain(line).isprintable() for line in lines)
    for seconds in (1, 20):
        found, _ = conclude(tuple(look._replace(seconds=seconds) for look in looks), JobSigns())
        assert all(text.isprintable() for x in found for text in (x.message, *x.evidence))


@given(with_another_value((RELEASED / "stacks-1.json").read_text()))
def test_any_stored_stacks_can_be_drawn(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "stacks.json").write_text(text)
    try:
        kept = read_kept(str(path), path.stat().st_uid, text)
    except ValueError:
        return
    shows_stacks(kept.looks[-1:])


_PROFILE = """{"shared": {"frames": [{"name": "main", "file": "/a/train.py", "line": 9},
{"name": "barrier", "file": "/site-packages/torch/distributed/c10d.py", "line": 4}]},
"profiles": [{"name": "Process 7 Thread 7 \\"MainThread\\"", "samples": [[0, 1], [0]]}]}"""
_DUMP = 'Thread 0x7f (most recent call first):\n  File "/a/train.py", line 9 in main\n\n' * 2


@fewer
@given(with_another_value(_PROFILE), damaged(_DUMP), tokens)
def test_any_profile_or_dump_of_stacks_can_be_drawn(profile, dump, source_line):
    found = [parse_faulthandler(dump)]
    with contextlib.suppress(ValueError):
        found += parse_speedscope(profile.encode()).values()
    for threads in filter(None, found):
        made = with_stacks(ProcessLook(7, 1, "python"), threads, lambda *_: source_line)
        shows_stacks((NodeLook("n1", processes=(made,)),))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The evidence on a hung job, one with curves, a failed one and a pending one."""
    folder = tmp_path_factory.mktemp("saved")
    for job_id in ("43229", "48300_3", "39900_19", "43551"):
        scope = about_jobs(Scope(), [job_id], 2)
        state = read_once(WHY_VIEW, scope, demo())
        found = page_of(jobs_in_question(state, scope)[0], state).evidence
        found = found._replace(gpus=found.gpus and found.gpus[:1])
        (folder / job_id).write_text(saved_as_json([found]))
    return sorted(folder.iterdir())


@fewer
@given(data=st.data())
def test_any_saved_evidence_is_refused_or_judged(saved, data):
    text = data.draw(with_another_value(data.draw(st.sampled_from(saved)).read_text()))
    try:
        scope = Scope(saved=tuple(from_json(text.encode())))
    except ValueError as error:
        assert str(error).isprintable()
        return
    state = state_of()
    rows = WHY_VIEW.rows(state, scope)
    lines = WHY_VIEW.printed.table(rows, RenderContext(state, scope, 80, 24))
    assert all(plain(line).isprintable() for line in lines)
    json.loads(as_json(WHY_VIEW.table, rows, {}, NOW), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("key", "value", "is_refused"),
    [
        ("limit_s", "Infinity", False), ("elapsed_s", "Infinity", True), ("written_at", "1e15", True),
        ("written_at", "null", True), ("of", '"\\u001b[2J"', True),
    ],
)  # fmt: skip
def test_only_a_bound_is_infinite_and_a_time_is_a_date(saved, key, value, is_refused):
    text = re.sub(f'"{key}":[^,]*', lambda _: f'"{key}":{value}', saved[1].read_text(), count=1)
    with pytest.raises(ValueError, match=r"^[^\x1b]*$") if is_refused else contextlib.nullcontext():
        assert getattr(from_json(text.encode())[0].job, key) == float("inf")


def test_a_stored_file_has_a_limit(monkeypatch):
    monkeypatch.setattr(stored, "MAX_BYTES", 20)
    with pytest.raises(ValueError, match="larger than"):
        from_json(b'{"gpuview_evidence": 1, "jobs": []}')


@fewer
@given(damaged("sbatch -J a --wrap=x train.sh --lr 0.1 -v seed=2 +k=v two"), tokens)
def test_any_arguments_can_be_told_apart(line, name):
    lines = clean(line), "sbatch train.sh --lr 1"
    runs = [JobRow(job(at, name=clean(name), submit_line=x)) for at, x in enumerate(lines, 1)]
    assert all(plain(each).isprintable() for each in render(MINE, as_sweep(runs, None), 200))


_METRICS = "step 1/9 loss: 0.5 acc=1\nEpoch 2: 50%|#| 2/4 [00:01<00:01, 2.0s/it, loss=0.4]\n"
_METRICS += "Step Temp\n3 1.5\n4 2.5\n{'loss': 0.3, 'epoch': 0.5, 'ts': 1800000000}\n"


@given(
    st.sampled_from([LogCurves, CsvCurves, EventCurves, WandbCurves]),
    damaged(_METRICS * 3) | damaged("step,loss,_timestamp\n" + "1,0.5,1800000000\n" * 5),
    st.sampled_from([b"", WANDB_MARK, b"\x09" + bytes(11)]),
    st.binary(max_size=40),
)
def test_any_file_of_metrics_can_be_drawn(kind, text, mark, noise):
    parser = kind(40)
    with contextlib.suppress(ValueError):
        parser.feed(mark + noise + text.encode(errors="replace"), 0, 1)
    for curve in parser.curves(NOW):
        assert curve.is_consistent and curve.name.isprintable()
        for drawing in (Drawing(), Drawing(is_over_time=True, is_logarithmic=True)):
            assert all(width_of(line) <= 60 for line in one_curve(curve, 60, 8, drawing))
        assert [0 <= (level or 0) <= 100.1 for level in course(curve, 6)] == [True] * 6


@fewer
@given(
    st.sampled_from([each for each in EXPORTERS if each.hosts]),
    st.lists(st.sampled_from(ODD) | st.integers(0, 20_000).map(str), min_size=4, max_size=4),
)
@example(EXPORTERS[0], ["20", "0", "-1", "0"])
def test_the_sums_of_prometheus(exporter, sums):
    """Whatever it adds up to, no more is wasted than was measured, nor measured than was held."""
    labels, end = {exporter.hosts[0]: "gpu01", exporter.job: "1"}, START + units.HOUR

    def post(_api, _endpoint, form):
        value = sums[queries.index(parse_qs(form)["query"][0])]
        series = {"metric": labels, "value": [end, value], "values": [[end, value]]}
        return 200, json.dumps({"status": "success", "data": {"result": [series]}})

    queries = ["samples", "utilisation", "idle samples", "low samples"]
    with (
        mock.patch.object(Api, "_post", post),
        mock.patch.object(Queries, "sums", return_value=queries),
        mock.patch.object(Prometheus, "exporters", return_value=[Queries(exporter, "")]),
        mock.patch.object(
            scrapes, "exporter_facts", return_value=mock.Mock(scrape_intervals_s={"gpu01": 30})
        ),
        mock.patch.object(Queries, "sample_counts", return_value="samples"),
        mock.patch("time.time", return_value=end),
    ):
        try:
            periods = gpu_time.open_reader(context())(HistoryQuery(start=START, end=end)).rows
        except SourceError:
            return
    row = totals([ran(1, START, end, gpus=4)], "user", periods=periods)["bob"]
    measured, wasted, idle = (hours or 0 for hours in waste(row))
    assert 0 <= min(wasted, idle) <= max(wasted, idle) <= measured <= row["gpu_hours"] + 1e-9
