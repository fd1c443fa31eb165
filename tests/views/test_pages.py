import pytest

from gpuview.model import roles
from gpuview.model.finding import Finding
from gpuview.model.gpu import NodeReading
from gpuview.model.history import RunFacts
from gpuview.model.job import JobRow, Queue
from gpuview.model.recording import HostSample, RecordedGpu, Recording, RecordingName
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.reports.reading import read_once
from gpuview.reports.text import as_text
from gpuview.text.cells import plain
from gpuview.views.catalogue import VIEWS
from gpuview.views.jobs.columns import WHERE
from gpuview.views.jobs.examine import best_record, examined
from gpuview.views.jobs.follow import follow_job, run_query
from gpuview.views.jobs.requests import accounting_requests
from gpuview.views.jobs.verdict import job_preview, verdict_of_job
from gpuview.views.needs import my_jobs
from gpuview.views.nodes.hosts import HOSTS_VIEW
from gpuview.views.runs.mine import mine_view
from gpuview.views.tabs import TABS
from gpuview.views.view import RenderContext, Scope
from tests.support.app import demo
from tests.support.states import NOW, gpu, job, node, nodes_of, ok, state_of, trace


@pytest.mark.parametrize(
    ("reason", "priority", "told"),
    [
        ("Priority", 5, "#1 of 1 in gpu"),
        ("JobHeldUser", 0, ""),
        ("JobHoldMaxRequeue", 0, ""),
        ("launch failed requeued held", 0, ""),
    ],
)
def test_a_held_job_is_told_no_place_whatever_held_it(reason, priority, told):
    waiting = job(1, state="PENDING", partition="gpu", priority=priority, reason=reason)
    context = RenderContext(state_of(slurm=Queue((waiting,))), Scope(), 80, 24)
    assert plain(job_preview(JobRow(waiting), context)[-1]) == told


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_report_can_print_any_page(view):
    state = read_once(view, Scope(), demo())
    row = view.rows(state, Scope())[0]
    lines = view.page.lines(row, RenderContext(state, Scope(), 80, 24))
    printed = "".join(as_text(lines, "ascii")).splitlines()
    assert len(printed) > 1 and all(line.isascii() and len(line) <= 80 for line in printed)


@pytest.mark.parametrize(
    "queue",
    [
        Snapshot("failed"),
        Snapshot("ok", Queue(), NOW - 600),
        ok(Queue((), "1 record could not be read")),
    ],
    ids=["no answer", "read before it was submitted", "unreadable records"],
)
def test_a_job_is_not_called_ended_on_weak_evidence(queue):
    row = JobRow(job(1, on=[0], submit=NOW - 60))
    assert follow_job(row, state_of(slurm=queue)) == row


def test_the_page_of_a_completing_job_asks_accounting_and_takes_its_ending():
    running = job(1, on=[0], start=NOW - 60)
    completing = running._replace(state="COMPLETING", end=NOW)
    (request,) = accounting_requests(completing)
    answer = request.query, completing._replace(state="CANCELLED")
    state = state_of(slurm=Queue((completing,)), slurm_ending=answer)
    assert follow_job(JobRow(running), state).job.state == "CANCELLED"


def test_an_arrays_waiting_tasks_are_followed_while_their_id_changes():
    row, fewer = JobRow(job(16, id="16_[2-19]", tasks=18)), job(16, id="16_[5-19]", tasks=15)
    assert follow_job(row, state_of(slurm=Queue((fewer,)))).job == fewer
    assert follow_job(row, state_of(slurm=Queue())) is None


def verdict_on_its_node(util_pct, **answers):
    """Of my job, by one reading from the driver."""
    reading = NodeReading((gpu(0, util_pct=util_pct, trace=trace(util_pct)),))
    queue = Queue((job(1, "alice", on=[0]),))
    state = state_of(nvml=reading, slurm=queue, slurm_nodes=nodes_of(node([0], 1)), **answers)
    (row,) = state.jobs.rows["slurm"]
    return plain(verdict_of_job(examined(row, state), RenderContext(state, Scope(), 80, 24))[0])


def test_a_job_at_zero_is_never_said_to_look_fine():
    assert verdict_on_its_node(90) == "No trouble shows in its GPUs."
    assert verdict_on_its_node(0) == "Its GPUs are unused now, but it is too early for a verdict."


def test_on_its_own_node_a_job_is_judged_by_its_recording_too():
    recorded = RecordedGpu(gpu(0, trace=trace(*[0] * 21)), 1200, 0, None)
    name = RecordingName("slurm", "", "1", "gpu01", NOW - 7200)
    recordings = Listing((Recording(name, (recorded,), (HostSample(NOW, 0, 0),), 0),))
    assert verdict_on_its_node(0, recordings=recordings) == "! It has left its GPU idle for 20m."


@pytest.mark.parametrize(("elapsed_s", "is_told"), [(120, True), (3600, False)])
def test_a_run_that_is_too_short_for_advice_says_so(elapsed_s, is_told):
    row = JobRow(job(1, on=[0], state="COMPLETED", elapsed_s=elapsed_s))
    lines = verdict_of_job(examined(row, state_of()), RenderContext(state_of(), Scope(), 80, 24))
    assert ("too short" in plain(lines[-1])) == is_told


@pytest.mark.parametrize(("width", "drawn"), [(19, "gpu01 will time out"), (17, "will time out")])
def test_a_node_is_left_out_rather_than_cut_to_nothing(width, drawn):
    finding = Finding("will-time-out", "warn", "will time out", "")
    assert plain(WHERE.cell(JobRow(job(1, on=[0]), findings=(finding,)), width)) == drawn


def test_each_view_is_listed_under_its_own_name():
    assert all([view.name for view in tab.views] == tab.view_names for tab in TABS)


def test_the_hosts_view_has_my_grid_engine_jobs_so_only_slurm_is_asked_for_them():
    state = state_of()
    shown = HOSTS_VIEW.needs(state, Scope()).requests
    assert [each.scheduler for each in my_jobs(state, shown, user_is_away=False)] == ["slurm"]


@pytest.mark.parametrize("scheduler", ["slurm", "sge"])
def test_my_runs_have_every_queue_so_no_scheduler_is_asked_twice(scheduler):
    view, scope = mine_view(scheduler), Scope(is_live=True)
    state = read_once(view, scope, demo())
    further = my_jobs(state, view.needs(state, scope).requests, user_is_away=False)
    assert roles.MY_QUEUE not in [each.role for each in further]


def test_a_record_that_accounting_has_only_begun_does_not_replace_the_queues():
    task = job(35, on=[0], id="34_1", state="FAILED", end=NOW)
    state = state_of(slurm_run=(run_query(task), RunFacts(task._replace(id="35", name="?"), ())))
    best = best_record(JobRow(task), state)
    assert (best.id, best.name) == ("34_1", "job35")
