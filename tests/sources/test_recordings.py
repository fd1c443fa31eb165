"""Recordings as they are read, and as the reports show them."""

import getpass
import os
import shutil
import time
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from gpuview.analysis.gpus.recorded import with_recorded_usage
from gpuview.model.history_query import HistoryQuery
from gpuview.model.recording import OwnedId, SeriesQuery
from gpuview.model.units import DAY, GIB, HOUR, KIB, MIB
from gpuview.model.xid import Xid
from gpuview.sources.recordings import lines, reader
from tests.support.cases import Case
from tests.support.recordings import context, folder, recordings, write_recording
from tests.support.states import job

FORMAT_1 = (Path(__file__).parents[1] / "released" / "recording-1.jsonl").read_bytes()
ME = getpass.getuser()
TWO_GPUS = "cpu=4,gres/gpu=2,mem=8G,node=1"
NODE = {"NodeList": "gpu01", "Gres": "gpu:a100:4", "GresUsed": "gpu:a100:2(IDX:1,3)", "StateLong": "mixed"}  # fmt: skip
JOB = {"UserName": ME, "NodeList": "gpu01", "tres-alloc": TWO_GPUS, "Detail": ["Nodes=gpu01 CPU_IDs=0-3 Mem=8192 GRES=gpu:a100:2(IDX:1,3)"]}  # fmt: skip
RUN = {"User": ME, "NodeList": "gpu01", "AllocTRES": TWO_GPUS}


def stored(text):
    folder().mkdir(parents=True, exist_ok=True)
    (folder() / "slurm@lab@1@gpu01@1000.jsonl").write_bytes(text)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_format_1_opens_whole(line_end):
    stored(FORMAT_1.replace(b"\n", line_end))
    ((_, (busy, quiet), host, mem_peak_bytes, cgroup_peak_bytes, *_),) = recordings()
    assert (busy.reading.index, busy.measured_s, busy.busy_s) == (2, 30, 24)
    assert (busy.reading.sm_active_pct, busy.reading.xids) == (78, (Xid(1020, 31),))
    assert (quiet.reading.trace.quiet_since, quiet.mem_peak_bytes) == (1000, 700 * MIB)
    assert [each.time for each in host] == [1000, 1010, 1020, 1030]
    assert (mem_peak_bytes, cgroup_peak_bytes) == (5 * MIB, None)


def test_format_2_opens_whole():
    text = (Path(__file__).parents[1] / "released" / "recording-2.jsonl").read_bytes()
    stored(text)
    ((_, (only,), _, mem_peak_bytes, cgroup_peak_bytes, *_),) = recordings()
    assert (only.busy_s, mem_peak_bytes, cgroup_peak_bytes) == (8, 6 * MIB, 12 * MIB)
    later = text.splitlines(keepends=True)[1:]
    assert [lines.encode(lines.decode(each)) for each in later] == later


def test_a_file_that_is_cut_off_anywhere_keeps_its_whole_lines():
    for length in range(len(FORMAT_1)):
        stored(text := FORMAT_1[:length])
        listing = reader.open_series(context())(SeriesQuery())
        assert listing.warning is None
        assert sum(len(each.host) for each in listing.rows) == text.count(b"]]")


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'{"gpuview_recording":3}\n', "written by a newer gpuview"), (b"\0\0\n", "damaged")],
)
def test_one_that_cannot_be_read_is_named_and_costs_no_other(text, cause):
    stored(text)
    write_recording(2, 1000, {0: 50})
    listing = reader.open_series(context())(SeriesQuery())
    assert len(listing.rows) == 1 and listing.warning.endswith(f"@1000.jsonl: {cause})")


def test_totals_come_from_a_files_ends_alone():
    path = write_recording(1, time.time() - DAY, {0: 30, 1: 90}, length_s=DAY)
    before = psutil.Process().io_counters().read_chars
    (recording,) = reader.open_totals(context())(HistoryQuery(users=(ME,))).rows
    assert psutil.Process().io_counters().read_chars - before < 32 * KIB < path.stat().st_size / 20
    assert [gpu.busy_s for gpu in recording.gpus] == pytest.approx([0.3 * DAY, 0.9 * DAY])


def test_a_long_run_is_thinned_out_and_keeps_its_end():
    write_recording(1, 1000, {0: 30}, length_s=DAY)
    (recording,) = recordings()
    assert len(recording.host) < 1.1 * reader.SERIES_POINTS and recording.last.time == 1000 + DAY
    assert {sample.util_pct for sample in recording.gpus[0].reading.trace.samples} == {30}


def test_a_running_job_shows_each_gpu_and_where_the_reading_is_from(commands):
    case = Case(commands, nodes=[NODE], jobs=[JOB])
    write_recording(1, time.time() - 600, {1: 90, 3: 0})
    assert case.report("jobs").figures("gpu_util_pct", "gpu_util_by_gpu", "gpu_util_from") == [
        (45, {"gpu01:1": 90, "gpu01:3": 0}, "recording")
    ]
    gpus = case.report("gpus --cluster").figures("state", "util_pct")
    assert gpus == [("free", None), ("used", 90), ("free", None), ("idle", 0)]


@pytest.mark.parametrize(
    ("age_s", "length_s", "fields"),
    [(600, 300, {}), (900, 900, {}), (600, 600, {"UserName": "ada"})],
    ids=["it has stopped", "an earlier run", "another user's job"],
)
def test_a_recording_that_is_not_of_the_present_run_is_no_reading(
    commands, age_s, length_s, fields
):
    case = Case(commands, nodes=[NODE], jobs=[JOB | fields])
    write_recording(1, time.time() - age_s, {1: 90, 3: 0}, length_s)
    assert case.report("jobs").figures("gpu_util_pct") == [(None,)]


def test_each_run_of_a_requeued_job_has_its_own_mean_and_coverage(commands):
    earlier = {"Start": "@-20000", "End": "@-16400", "State": "REQUEUED"}
    case = Case(commands, nodes=[NODE], runs=[RUN, RUN | earlier])
    write_recording(1, time.time() - 7200, {1: 90, 3: 10}, 3600)
    write_recording(1, time.time() - 20_000, {0: 20, 1: 20}, 900)
    report = case.report("history --sort end")
    assert report.figures("gpu_util_pct", "gpu_coverage_pct", "mem_peak_bytes") == [
        (50, 100, 3 * GIB),
        (20, 25, None),  # its peak may have come later
    ]


def test_the_timeline_keeps_a_run_that_has_ended(commands):
    case = Case(commands, nodes=[NODE | {"GresUsed": "gpu:a100:0(IDX:N/A)"}], jobs=[], runs=[])
    write_recording(7, time.time() - 1800, {3: 60})
    held = {
        (lane["index"], sample["user"], sample["job"], sample["util_pct"])
        for lane in case.report("timeline").rows
        for sample in lane["samples"]
        if sample["job"]
    }
    assert held == {(3, ME, "7", 60)}


def test_the_recent_part_of_a_recording_reaches_back_ever_more_thinly():
    write_recording(1, time.time() - 24 * HOUR, {0: 80, 1: 0}, length_s=24 * HOUR)
    (recording,) = reader.open_recent(context())(frozenset([OwnedId(ME, "1")])).rows
    ages = [recording.last.time - each.time for each in recording.gpus[0].reading.trace.since(0)]
    assert ages == sorted(set(ages), reverse=True) and len(ages) < 80 and ages[0] == 24 * HOUR
    assert all(older - newer < max(60, newer / 3) for older, newer in pairwise(ages))


@pytest.fixture
def hers(user_config, tmp_path):
    """Returns a function that makes a recording the user nobody's, in her own folder."""
    if os.getuid():
        pytest.skip("needs root")
    user_config.write_text(f"recordings_dir = '{tmp_path}/kept/$USER'")
    (tmp_path / "kept/nobody").mkdir(parents=True)

    def give(path):
        shutil.chown(moved := Path(shutil.move(path, tmp_path / "kept/nobody")), "nobody")
        return moved

    return give


def test_root_finds_her_idle_gpu_and_her_runs_mean_by_her_recordings(commands, hers):
    run = RUN | {"User": "nobody", "JobIDRaw": "2"}
    case = Case(commands, nodes=[NODE], jobs=[JOB | {"UserName": "nobody"}], runs=[run])
    hers(write_recording(1, time.time() - 600, {1: 90, 3: 0}))
    hers(write_recording(2, time.time() - 7200, {1: 90, 3: 10}, 3600))
    assert case.report("gpus --cluster --filter state:idle").figures("index") == [(3,)]
    assert case.report("history -u nobody").figures("gpu_util_pct") == [(50,)]


def test_her_recording_speaks_only_for_what_her_own_job_holds(commands, hers):
    others = JOB | {"JobID": "2", "UserName": "daemon", "Detail": ["Nodes=gpu01 CPU_IDs=4-7 Mem=8192 GRES=gpu:a100:2(IDX:0,2)"]}  # fmt: skip
    nodes = [NODE | {"GresUsed": "gpu:a100:4(IDX:0-3)"}, NODE | {"NodeList": "gpu02"}]
    case = Case(commands, nodes=nodes, jobs=[JOB | {"UserName": "nobody"}, others])
    hers(write_recording(1, time.time() - 600, {0: 0, 1: 90}))
    hers(write_recording(1, time.time() - 600, {1: 0}, node="gpu02"))
    hers(write_recording(2, time.time() - 600, {2: 0}))
    figures = case.report("gpus --cluster").figures("node", "index", "util_pct")
    assert [each for each in figures if each[2] is not None] == [("gpu01", 1, 90)]


def test_root_follows_no_link_or_path_of_hers_and_reads_no_pipe_or_huge_file(hers, tmp_path):
    path = hers(write_recording(1, 1000, {0: 50}))
    with path.open("a") as file:
        file.write('{"time_s":1,"log":"/etc/shadow"}\n')
    path.with_name("slurm@@1@gpu02@1000.jsonl").symlink_to(write_recording(9, 1000, {0: 50}))
    os.mkfifo(path.with_suffix(".stacks.json"))
    os.truncate(hers(write_recording(1, 1000, {0: 50}, node="gpu03")), 2 * GIB)
    read = reader.open_series(context(recordings_dir=f"{tmp_path}/kept/$USER"))
    listing = read(SeriesQuery("1", user="nobody"))
    assert [(x.name.node, x.owner, x.open_logs) for x in listing.rows] == [("gpu01", "nobody", ())]
    assert listing.warning.endswith("@gpu03@1000.jsonl: too large)")


def test_a_steady_utilisation_has_no_rounding_error():
    run = job(1, ME, on=[0], start=int(time.time()) - 60)
    write_recording(1, run.start, {0: 77}, length_s=10)
    (recording,) = recordings()
    eleven_s = recording.gpus[0]._replace(measured_s=11, busy_s=77 * 11 / 100)
    usage = with_recorded_usage(run, [recording._replace(gpus=(eleven_s,))]).usage
    assert (usage.gpu_util_pct, usage.gpu_utils[0][-1]) == (77, 77)
