"""Open Cluster Scheduler, Univa and 6.2u5, in the shapes that their source and reports give."""

import time

import pytest

from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.schedulers.grid_engine.hosts import Grid, Host
from gpuview.sources.sge import site
from gpuview.sources.sge.details import parse_details
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.sge.history import parse_history, read_history
from gpuview.sources.sge.jobs import parse_jobs
from tests.support.states import state_of

CONSUMABLES = site.parse_consumables(
    "slots s INT <= YES YES 1 1000\ngpu g RSMAP <= YES YES NONE 0\n"
)


def record(number=5, start=1e9, end=1e9 + 3600, **fields):
    given = {"jobnumber": number, "start_time": int(start), "end_time": int(end), "exit_status": 0}
    return "=" * 62 + "\n" + "".join(f"{key} {value}\n" for key, value in (given | fields).items())


def listed(tags, details=None, consumables=CONSUMABLES):
    entry = f"<job_list><JB_job_number>7</JB_job_number><state>r</state><slots>4</slots>{tags}</job_list>"
    text = f"<job_info><queue_info><Queue-List><name>q@h</name>{entry}</Queue-List></queue_info></job_info>"
    return parse_jobs(text, consumables, {}, details or {}, 0, {"h": {"gpu": "4(gpu0 gpu1 gpu2 gpu3)"}}).rows[0]  # fmt: skip


def detailed(tags):
    job = f"<element><JB_job_number>7</JB_job_number>{tags}</element>"
    return parse_details(f"<detailed_job_info><djob_info>{job}</djob_info></detailed_job_info>")


@pytest.mark.parametrize("flavour", ["OCS 9.0.5", "GE 6.2u5"])
def test_a_qacct_without_capital_e_still_gives_the_runs_that_reach_into_the_window(
    commands, flavour
):
    now = time.time()
    runs = record(1, now - 9e5, now - 8e5) + record(2, now - 9e5, now - 60)
    commands.replay_sge()
    commands.add("qstat", f"echo {flavour}")
    commands.add("qacct", f"case \"$*\" in *-E*) echo usage >&2; exit 1;; esac; echo '{runs}'")
    assert [run.id for run in read_history(GridEngine(Settings()), HistoryQuery()).rows] == ["2"]
    begin = time.mktime(time.strptime(commands.calls()[1].split()[-1], "%Y%m%d%H%M.%S"))
    assert begin < now - 9e5  # their -b selects by the start


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [({"submit_cmd_line": "qsub train.sh"}, None), ({"submit_cmd_line": "qsub -l gpu=2 t.sh"}, 2), ({"category": "-q all.q"}, 0)],
)  # fmt: skip
def test_a_command_line_is_not_the_whole_request(fields, gpus):
    assert parse_history(record(**fields), CONSUMABLES).rows[0].gpus == gpus


def test_univas_time_limit():
    text = record(failed="44 : execd enforced h_rt limit", exit_status=137)
    assert parse_history(text, CONSUMABLES).rows[0].state == "TIMEOUT"


@pytest.mark.parametrize(("scope", "gpus"), [("master_", 1), ("slave_", 3), ("", 4)])
def test_requests_for_the_master_or_the_other_tasks(scope, gpus):
    assert listed(f'<{scope}hard_request name="gpu">1</{scope}hard_request>').gpus == gpus


@pytest.mark.parametrize(("each", "figures"), [(0.25, (1, 0)), (0.125, (0, 0.5))])
def test_a_fraction_of_a_gpu_for_each_slot(each, figures):
    job = listed(f'<hard_request name="gpu">{each}</hard_request>')
    assert (job.gpus, job.gpu_share) == figures


def test_the_other_tag_for_the_time_of_submission():
    assert listed("<JAT_submission_time>1970-01-02T00:00:00</JAT_submission_time>").submit == 86400


def test_without_qconf_a_request_set_tells_how_a_resource_is_counted():
    request = "<e><CE_name>gpu</CE_name><CE_consumable>2</CE_consumable></e>"
    details = detailed(f"<JB_request_set_list><e><JRS_hard_resource_list>{request}</JRS_hard_resource_list></e></JB_request_set_list>")  # fmt: skip
    consumables = site.inferred_consumables(["gpu"], details["7"].consumables)
    assert listed('<hard_request name="gpu">1</hard_request>', details, consumables).gpus == 1


def test_a_job_is_shown_on_the_gpu_that_it_was_granted():
    granted = "<e><GRU_name>gpu</GRU_name><GRU_host>h</GRU_host><l><e><RESL_value>gpu3</RESL_value></e></l></e>"
    details = detailed(f"<JB_ja_tasks><e><JAT_task_number>1</JAT_task_number><JAT_granted_resources_list>{granted}</JAT_granted_resources_list></e></JB_ja_tasks>")  # fmt: skip
    job = listed('<master_hard_request name="gpu">1</master_hard_request>', details)
    made = state_of(sge=Grid((job,), hosts=(Host("h", "ok", gpus_total=4),)))
    assert [gpu.job_ids for gpu in made.nodes.gpus] == [(), (), (), ("7",)]


@pytest.mark.parametrize(
    ("totals", "is_partial"),
    [("", False), ("   86400  0.2", False), ("alice  9000000  0.2", True), ("what?", True)],
)
def test_a_history_says_so_if_a_run_too_old_to_be_read_could_reach_into_it(
    commands, totals, is_partial
):
    commands.replay_sge()
    commands.add("qstat", "echo UGE 8.6.6")
    summary = f"printf 'OWNER WALLCLOCK UTIME\\n=====\\n{totals}\\n'"
    commands.add("qacct", f"case \"$1\" in -j) echo '{record()}';; *) {summary};; esac")
    query = HistoryQuery(start=1e9, end=1e9 + 60)
    history = read_history(GridEngine(Settings()), query)
    assert len(history.rows) == 1
    assert ("runs that began before 2001-06-1" in (history.warning or "")) == is_partial
    assert not read_history(GridEngine(Settings()), query._replace(jobs=("5",))).warning


def test_a_finished_task_of_a_running_parallel_job_is_no_run(commands):
    commands.replay_sge()
    began = next(job.start for job in GridEngine(Settings()).read().rows if job.id == "10")
    runs = (record(10, at, at + 5, granted_pe="mpi") for at in (began - 60, began + 1))
    commands.add("qacct", f"echo '{''.join(runs)}'")
    history = read_history(GridEngine(Settings()), HistoryQuery(jobs=("10",)))
    assert [run.start for run in history.rows] == [int(began - 60)]
