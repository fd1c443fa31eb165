import base64
import gzip
import itertools
import json

import pytest

from gpuview.model.history import RunQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.units import DAY, GIB
from gpuview.sources.slurm.history import Accounting, HistoryLoader
from gpuview.sources.slurm.jobstats import parse_summary
from gpuview.sources.slurm.runs import FIELDS, parse_runs
from gpuview.sources.slurm.site import Site
from tests.support import captures
from tests.support.states import NOW

RUN = {
    "JobIDRaw": "5",
    "JobID": "5",
    "State": "COMPLETED",
    "NodeList": "n",
    "End": "9",
    "AllocTRES": "gres/gpu=2",
}


def load(source, request):
    answers = [source.read(request)]
    while answers[-1].progress is not None:
        answers.append(source.read(request))
    return answers


def js1(document):
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(document).encode())).decode()


@pytest.mark.parametrize("version", captures.VERSIONS)
def test_the_captured_runs(commands, version):
    commands.replay_slurm(version)
    source = HistoryLoader(Accounting(Site()), lambda: NOW)
    runs = {(run.id, run.state): run for run in load(source, HistoryQuery(users=("bob",)))[-1].rows}
    assert (
        runs["2", "FAILED"].name.startswith("failed|a,b↵[bold]")
        and runs["2", "FAILED"].exit_code == 3
    )
    assert runs["5", "COMPLETED"].gpus_by_type == {"h100": 1, "v100": 2}
    assert (runs["3", "OUT_OF_MEMORY"].signal, runs["3", "OUT_OF_MEMORY"].gpus) == (None, 0)
    done = runs["1", "COMPLETED"]
    assert (
        done.usage.mem_peak_bytes > 10**6 and done.usage.cpu_s > 0 and done.usage.energy_j is None
    )
    assert runs["11", "RUNNING"].exit_code is runs["11", "RUNNING"].usage.cpu_s is None
    assert [
        step.id for step in Accounting(Site()).read_run(RunQuery("1", done.submit, 0, 0)).steps
    ] == [
        "1.batch",
        "1.0",
    ]
    assert any("StdOut" in call for call in commands.calls()) == (version == "24.11")


def test_slices_go_newest_first_leave_no_gap_and_count_no_run_twice(commands):
    commands.replay_slurm()
    answers = load(
        HistoryLoader(Accounting(Site()), lambda: NOW),
        HistoryQuery(start=NOW - 30 * DAY, accounts=("nlp",)),
    )
    calls = [call.split() for call in commands.calls() if " -S " in call]
    spans = [(call[call.index("-S") + 1], call[call.index("-E") + 1]) for call in calls]
    assert len(spans) > 2 and all(
        older[1] > newer[0] > older[0] for newer, older in itertools.pairwise(spans)
    )
    assert all({"-X", "-a", "-D", "--accounts=nlp"} <= set(call) for call in calls)
    assert len({len(answer.rows) for answer in answers}) == 1  # every slice replays the same runs
    assert answers[0].progress == pytest.approx(1 / 30)


@pytest.mark.parametrize(("tres", "gpus", "warns"), [("cpu|", None, True), ("gres|gpu", 0, False)])
def test_no_gpus_is_zero_only_where_they_are_tracked(commands, tres, gpus, warns):
    commands.add("sacctmgr", f"echo '{tres}'")
    line = captures.printed([RUN | {"AllocTRES": "cpu=1"}], FIELDS, "${5#*=}")
    commands.add("sacct", f'[ "$1" = -e ] || printf "{line}"')
    history = load(HistoryLoader(Accounting(Site())), HistoryQuery(jobs=("5",)))[-1]
    assert (history.rows[0].gpus, "does not track GPUs" in (history.warning or "")) == (gpus, warns)


@pytest.mark.parametrize(
    ("said", "error"),
    [("Slurm accounting storage is disabled", Absent), ("Connection refused", SourceError)],
)
def test_accounting_that_is_off_or_down(commands, said, error):
    commands.add("sacct", f"echo '{said}' >&2; exit 1")
    with pytest.raises(error) as caught:
        HistoryLoader(Accounting(Site())).read(HistoryQuery())
    assert type(caught.value) is error


@pytest.mark.parametrize(
    ("usage", "figures"),
    [
        ("gres/gpumem=8589934592,gres/gpuutil=150,mem=9", (75, 4 * GIB)),
        ("gres/gpumem=0,gres/gpuutil=0", (None, None)),
    ],
)
def test_gpu_use_from_slurms_own_accounting(usage, figures):
    text = captures.printed([RUN, RUN | {"JobIDRaw": "5.0", "TRESUsageInTot": usage}], FIELDS)
    run = parse_runs(text, FIELDS, "@sep").rows[0].run
    assert (run.usage.gpu_util_peak_pct, run.usage.gpu_mem_bytes) == figures
    assert run.usage.gpu_util_pct is None  # a peak says nothing of the mean


def test_a_jobstats_summary():
    busy = {
        "gpu_utilization": {"0": 90, "1": 30},
        "gpu_used_memory": {"0": 60, "1": 20},
        "gpu_total_memory": {"0": 80, "1": 80},
    }
    comment = js1({"nodes": {"a": busy, "b": {"gpu_utilization": {"3": 0}}, "c": {}}})
    run = (
        parse_runs(captures.printed([RUN | {"AdminComment": comment}], FIELDS), FIELDS, "@sep")
        .rows[0]
        .run
    )
    assert (run.usage.gpu_util_pct, run.usage.gpu_mem_pct, run.usage.gpu_mem_bytes) == (40, 50, 60)


@pytest.mark.parametrize(
    "comment",
    ["JS1:Short", "ticket 7", "JS1:H4s!!", js1([]), js1({"nodes": {}, "pad": " " * 2**25})],
    ids=range(5),
)
def test_other_comments_and_a_bomb_are_no_summary(comment):
    assert parse_summary(comment) is None


@pytest.mark.parametrize(("stagger_s", "figures"), [(0, (98, 16 * GIB)), (100, (49, 8 * GIB))])
def test_steps_add_up_only_where_they_ran_side_by_side(stagger_s, figures):
    usage = f"gres/gpumem=1,gres/gpuutil=98,mem={8 * GIB}"
    steps = (
        RUN | {"JobIDRaw": f"5.{at}", "TRESUsageInTot": usage, "Start": str(1 + at * stagger_s), "End": str(101 + at * stagger_s)}
        for at in range(2)
    )  # fmt: skip
    run = parse_runs(captures.printed([RUN, *steps], FIELDS), FIELDS, "@sep").rows[0].run
    assert (run.usage.gpu_util_peak_pct, run.usage.mem_peak_bytes) == figures


@pytest.mark.parametrize(("raw", "joules"), [(0, None), (1500, 1500), (2**64 - 2, None)])
def test_energy(raw, joules):
    text = captures.printed([RUN | {"ConsumedEnergyRaw": str(raw)}], FIELDS)
    assert parse_runs(text, FIELDS, "@sep").rows[0].run.usage.energy_j == joules


@pytest.mark.parametrize(
    ("recorded", "shown"),
    [({}, ("?", None)), ({"Partition": "gpu", "WorkDir": "/w"}, ("allocation", "root"))],
)
def test_a_placeholders_made_up_name_and_group_are_not_believed(recorded, shown):
    record = RUN | {"JobName": "allocation", "Group": "root", "QOS": "Unknown"} | recorded
    run = parse_runs(captures.printed([record], FIELDS), FIELDS, "@sep").rows[0].run
    assert (run.name, run.group, run.qos, run.gpus) == (*shown, None, 2)
