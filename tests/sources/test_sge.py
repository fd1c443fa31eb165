import pytest

from gpuview.model.history_query import HistoryQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.units import GIB, MIB
from gpuview.schedulers.grid_engine.hosts import all_hosts
from gpuview.sources.sge import client, site
from gpuview.sources.sge.client import xml_items
from gpuview.sources.sge.details import parse_details
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.sge.history import parse_history, read_history
from gpuview.sources.sge.hosts import parse_hosts
from gpuview.sources.sge.jobs import parse_jobs
from tests.support.captures import SGE

GPU_HOST = "sge-gpu-a100-rack12-unit01"
SLOTS = "slots s INT <= YES YES 1 1000\n"


def captured(name):
    return (SGE / name).read_bytes().decode(errors="surrogateescape")


def read(commands, **files):
    commands.replay_sge(**files)
    grid = GridEngine(Settings()).read()
    return grid, {use.host.name.removesuffix(".lab.test"): use for use in grid.uses}


def test_every_hosts_figures(commands):
    grid, uses = read(commands)
    figures = {
        name: (u.slots_used, u.slots_reserved, u.host.slots_total, u.mem_requested_bytes, u.host.mem_total_bytes, u.gpus_used, u.host.gpus_total)
        for name, u in uses.items()
    }  # fmt: skip
    assert figures == {
        "sge-dead": (0, 0, 8, 0, 16 * GIB, 0, 2),
        GPU_HOST: (5, 0, 16, 16 * GIB + 8 * 10**9, 128 * GIB, 3, 4),
        "sge-node1": (6, 0, 8, 640 * MIB + 300 * 10**6, 4 * GIB, 0, 0),
        "sge-node2": (5, 1, 8, 3 * GIB + 300 * 10**6, 8 * 10**9, 0, 0),
    }
    assert (grid.warning, grid.missing) == (None, ())


def test_a_dead_host_uses_nothing_and_offers_nothing(commands):
    _, uses = read(commands)
    dead, whole = uses["sge-dead"], all_hosts(list(uses.values()))
    assert (dead.host.state, dead.host.load, dead.slots_free, dead.mem_used_bytes) == (
        "unreachable",
        None,
        0,
        0,
    )
    assert (whole.slots_used, whole.host.slots_total, whole.host.gpus_total) == (16, 32, 4)


def test_jobs(commands):
    grid, _ = read(commands)
    jobs = {job.id: job for job in grid.rows}
    assert (jobs["10"].cpus, len(jobs["10"].nodes), jobs["10"].priority) == (4, 2, -100)
    assert (jobs["12"].gpus, jobs["12"].mem_bytes) == (2, 16 * GIB)
    assert 200 * MIB < jobs["8"].usage.mem_used_bytes < 220 * MIB
    assert (jobs["11.5-19:2"].tasks, jobs["11.5-19:2"].mem_bytes) == (8, GIB)
    assert jobs["7"].flags == ("error",) and "can't chdir" in jobs["7"].reason
    assert "offers only hc:gpu" in jobs["14"].reason
    assert (jobs["16"].dependency, jobs["17"].reservation) == ("13", "1")


def test_a_suspended_job_still_holds_its_slots(commands):
    grid, uses = read(commands, jobs="states-qstat-f.xml")
    assert next(job.state for job in grid.rows if job.id == "8") == "SUSPENDED"
    assert uses["sge-node1"].slots_used == 6


def test_a_tight_parallel_job_uses_memory_on_each_host():
    consumables = site.parse_consumables(captured("qconf-sc.txt"))
    details, masters = parse_details(captured("tight-pe-qstat-j.xml")), {"22": "sge-node2.lab.test"}
    jobs = parse_jobs(captured("tight-pe-qstat-f.xml"), consumables, masters, details, 0).rows
    shares = next(job.shares for job in jobs if job.id == "22")
    assert {share.host: share.mem_used_bytes for share in shares} == {
        "sge-node1.lab.test": 61632512,
        "sge-node2.lab.test": 61685760 + 18948096,
    }


def test_a_poll_takes_three_commands_even_when_the_configuration_is_due(commands, monkeypatch):
    commands.replay_sge()
    cell = GridEngine(Settings())
    cell.read()
    cell._configured_at -= 7200
    for _ in range(6):
        before = len(commands.calls())
        assert cell.read().hosts[0].slots_total == 8
        assert len(commands.calls()) - before == 3
    assert sum(call == "qconf -sc" for call in commands.calls()) == 2


@pytest.mark.parametrize("name", ["env-escape", "env-latin1", "name", "infinity"])
def test_odd_jobs_do_not_spoil_the_details(name):
    assert len(parse_details(captured(f"odd-{name}-qstat-j.xml"))) == 1


def test_environments_are_never_parsed():
    assert "<VA_value>" in captured("qstat-j.xml")
    items = list(xml_items("qstat", captured("qstat-j.xml"), 2, "detailed_job_info"))
    assert items and not [item for item in items if item.find(".//VA_value") is not None]


def test_no_item_is_lost_or_split_where_the_xml_is_cut_into_pieces(monkeypatch):
    whole = parse_details(captured("qstat-j.xml")), parse_hosts(captured("qhost-F-q-j.xml"))
    monkeypatch.setattr(client, "PIECE", 37)
    assert (
        parse_details(captured("qstat-j.xml")),
        parse_hosts(captured("qhost-F-q-j.xml")),
    ) == whole


def test_details_that_say_qmaster_is_down_are_reported_and_leave_usage_unknown(commands):
    grid, uses = read(commands, details="down-qstat-j.xml")
    assert "unable to send message" in grid.warning
    assert (uses["sge-node1"].slots_used, uses["sge-node1"].mem_used_bytes) == (6, None)


def test_no_jobs_and_known_damage():
    assert parse_details(captured("empty-qstat-j.xml")) == {}
    assert parse_details("<unknown_jobs><><ST_name>1</ST_name></></unknown_jobs>") == {}


@pytest.mark.parametrize(
    "text", ['<!DOCTYPE x [<!ENTITY a "SECRET">]><qhost/>', "<qhost>SECRET", "<SECRET/>", ""]
)
def test_bad_xml_is_refused_without_being_quoted(text):
    with pytest.raises(SourceError) as caught:
        parse_hosts(text)
    assert "SECRET" not in str(caught.value)


def test_cutting_what_is_unread_cannot_piece_a_doctype_together():
    cut = "<jobvalue jobid='1' name='x'></jobvalue>"
    with pytest.raises(SourceError, match="DOCTYPE"):
        parse_hosts(f"<!DOC{cut}TYPE qhost [<!ENT{cut}ITY a 'b'>]><qhost/>")


def test_a_pbs_qstat_is_not_grid_engine(commands):
    commands.add("qstat", "echo 'usage: qstat [-f] [-J] job_identifier' >&2; exit 2")
    with pytest.raises(Absent, match="not Grid Engine"):
        GridEngine(Settings()).read()


def test_resources_are_discovered_and_can_be_overridden():
    text = SLOTS + (
        "h_vmem hv MEMORY <= YES NO 0 0\nm_mem_free mfree MEMORY <= YES YES 0 0 NO\n"
        "gpu_a100 ga RSMAP <= YES HOST NONE 0\nkepler k INT <= YES YES 0 0\n"
    )
    found = site.parse_consumables(text)
    assert found.share("q@h", 4, {"ga": "2(GPU1 GPU2)", "mfree": "1g"})[3:5] == (2, 4 * 10**9)
    assert found.share("q@h", 4, {"ga": "2"}, master=False).gpus == 2
    assert found.share("q@h", 4, {"mfree": "INFINITY"}).mem_bytes is None
    assert site.parse_consumables(text, gpu_name="kepler").gpu.name == "kepler"
    with pytest.raises(SourceError, match="did you mean 'kepler'"):
        site.parse_consumables(text, gpu_name="keppler")


def test_a_site_without_consumables_gets_what_is_known(commands, tmp_path):
    (tmp_path / "sc").write_text(SLOTS)
    (tmp_path / "se").write_text("hostname sge-node1.lab.test\ncomplex_values NONE\n")
    grid, uses = read(commands, complexes=tmp_path / "sc", capacities=tmp_path / "se")
    use = uses["sge-node1"]
    assert grid.missing == ("slots", "memory", "GPUs")
    assert (use.slots_used, use.slots_free, use.host.slots_total, use.mem_requested_bytes) == (
        6,
        10,
        None,
        None,
    )
    assert use.mem_used_bytes > 300 * MIB


def test_univas_load_and_its_lists_without_wrappers():
    host = "<hostvalue name='num_proc'>8</hostvalue><hostvalue name='np_load_avg'>0.5</hostvalue>"
    assert parse_hosts(f"<qhost><host name='u'>{host}</host></qhost>").hosts[0].load == 4
    job = (
        "<JB_job_number>9</JB_job_number><JB_submission_time>1592928409331</JB_submission_time>"
        "<JB_ja_tasks><JAT_task_number>1</JAT_task_number><JAT_scaled_usage_list>"
        "<UA_name>cpu</UA_name><UA_value>3</UA_value><UA_name>vmem</UA_name><UA_value>512</UA_value>"
        "</JAT_scaled_usage_list></JB_ja_tasks>"
    )
    text = f"<detailed_job_info><djob_info><element>{job}</element></djob_info></detailed_job_info>"
    details = parse_details(text)["9"]
    assert (details.submit, details.usage["1"].by_host) == (1592928409.331, {"": 512})


def test_each_ending_in_the_history(commands):
    commands.replay_sge()
    runs = read_history(GridEngine(Settings()), HistoryQuery(start=1, end=2**32)).rows
    endings = {run.id: (run.state, run.exit_code, run.signal) for run in runs}
    assert endings["1"] == endings["4.2"] == ("COMPLETED", 0, None)
    assert (endings["2"], endings["3"]) == (("FAILED", 3, None), ("TIMEOUT", 0, 9))
    assert endings["7"] == ("FAILED", None, None)
    assert {run.id: run.gpus for run in runs if run.gpus} == {"6": 1}


def test_a_new_cell_has_an_empty_history(commands):
    commands.replay_sge()
    commands.add("qacct", "echo no jobs running since startup; exit 1")
    assert read_history(GridEngine(Settings()), HistoryQuery()).rows == ()


@pytest.mark.parametrize("day", ["07/01/2018", "2018-07-01"])
def test_other_flavours_of_qacct(day):
    block = (
        f"{'=' * 62}\njobnumber     5\ntaskid   undefined\npe_taskid  NONE\nowner  ann\nslots  2\n"
        f"start_time  {day} 11:00:00.250\nend_time  {day} 12:00:00.250\nfailed 0\nexit_status 0\n"
        "submit_cmd  qsub -l gpu=2 -l h_rt=7200 run.sh\nmaxvmem 24.5M\n"
    )
    (run,) = parse_history(block, site.parse_consumables(captured("qconf-sc.txt"))).rows
    assert (run.id, run.elapsed_s, run.gpus, run.usage.mem_peak_bytes) == ("5", 3600, 2, 24.5 * MIB)


def test_where_qconf_is_refused_the_capacities_are_worked_out(commands):
    commands.replay_sge()
    commands.add("qconf", "echo 'denied: host \"login\" is not an admin host' >&2; exit 1")
    grid = GridEngine(Settings()).read()
    assert [(host.slots_total, host.gpus_total) for host in grid.hosts] == [
        (8, 2),
        (16, 4),
        (8, 0),
        (8, 0),
    ]
    assert [host.mem_total_bytes for host in grid.hosts] == pytest.approx(
        [16 * GIB, 128 * GIB, 4 * GIB, 8e9], abs=MIB
    )
    assert grid.warning is None


def test_a_parallel_jobs_task_is_no_run_of_its_own_but_a_rerun_is():
    text, site_has = captured("tight-pe-qacct-j.txt"), site.parse_consumables(SLOTS)
    (run,) = parse_history(text, site_has).rows
    assert (run.state, run.cpus, run.usage.cpu_s) == ("COMPLETED", 2, pytest.approx(3.247))
    rerun = text.replace("10:29:35", "11:29:35").replace("10:29:38", "11:29:38")
    assert [each.usage.cpu_s for each in parse_history(text + rerun, site_has).rows] == [
        run.usage.cpu_s
    ] * 2


def test_capacities_that_could_not_be_read_are_tried_again(commands, tmp_path):
    commands.replay_sge(capacities=tmp_path / "none")
    cell = GridEngine(Settings())
    grid = cell.read()
    assert "qconf" in grid.warning and grid.missing == ()
    for _ in range(4):
        before = len(commands.calls())
        cell.read()
        assert len(commands.calls()) - before == 3
    commands.replay_sge()
    grid = [cell.read() for _ in range(2)][-1]
    assert (grid.warning, grid.hosts[0].slots_total) == (None, 8)
