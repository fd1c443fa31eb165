"""Plans for a node of four GPUs, 16 CPUs and 64 GB."""

import shlex

import pytest

from gpuview.analysis.placement import doubts
from gpuview.model.job import Queue
from gpuview.model.job_size import JobSize
from gpuview.model.node import GpuSlot
from gpuview.model.plan import PlanQuery
from gpuview.model.snapshot import Snapshot, SourceError
from gpuview.model.units import GIB, HOUR, MINUTE
from gpuview.schedulers.slurm.option_words import words_of
from gpuview.schedulers.slurm.options import read_request
from gpuview.schedulers.slurm.sbatch import options_in_words
from gpuview.sources.slurm.limits import with_plugins
from gpuview.sources.slurm.plan_requests import open_reader
from gpuview.text.cells import plain
from gpuview.views.jobs.remedy import query_for, remedy
from gpuview.views.plan.columns import options_of, start_in_words
from tests.analysis.test_availability import SIZE, limits, site
from tests.support.states import NOW, job, node

HALF_TAKEN = node(taken=(0, 1), **SIZE | {"cpus_free": 8, "mem_free_bytes": 32 * GIB})
HOLDER = job(1, on=[0, 1], limit_s=5 * HOUR, cpus=8, mem_bytes=32 * GIB, node_count=1)
PLANNED = job(2, "carol", gpus=4, gpus_by_type={"a100": 4}, start=NOW + 3 * HOUR, limit_s=HOUR, planned_nodes=("gpu01",), reason="Resources", priority=9)  # fmt: skip


def query(typed):
    return PlanQuery(options_in_words(shlex.split(typed))[0])


def planned(asked, **rules):
    return site(plan=(asked, open_reader()(asked)), **rules)


def way(typed, **rules):
    (only,) = planned(query(typed), **rules).plans[query(typed)]
    return only


def half_taken(typed, *waiting, **rules):
    return way(typed, jobs=[HOLDER, *waiting], nodes=[HALF_TAKEN], **rules)


def test_what_fits_starts_now_with_options_to_paste():
    found = half_taken("-G 2 --mem 32G -t 120")
    assert found.starts_now and not found.reason
    assert options_of(found) == "--partition=gpu --nodes=1 --gpus=a100:2 --mem=32G --time=2:00:00"


@pytest.mark.parametrize(
    ("typed", "reason", "change"),
    [
        ("--gres gpu:3 --mem 1G", "too few GPUs are free", "2 × a100 start now"),
        ("--gres gpu:1 --mem 40G", "no memory left", "1 × a100 starts now with up to 32G"),
        ("--gres gpu:1 --mem 1G -c 12", "no CPU left", "1 × a100 starts now with up to 8 CPUs a task"),
    ],
)  # fmt: skip
def test_what_does_not_fit_starts_when_the_holder_reaches_its_limit(typed, reason, change):
    found = half_taken(typed)
    assert (found.starts_now, found.start.time) == (False, NOW + 3 * HOUR)
    assert (found.reason, found.changes[0].text) == (reason, change)


def test_a_planned_job_leaves_a_gap_and_a_longer_job_goes_after_it():
    assert half_taken("--gres gpu:2 --mem 1G -t 170", PLANNED).starts_now
    found = half_taken("--gres gpu:2 --mem 1G -t 600", PLANNED)
    assert (found.start.time, found.reason) == (NOW + 4 * HOUR, "planned for job 2, 1 job ahead")
    assert found.changes[0].resources.time_s == 176 * MINUTE


@pytest.mark.parametrize(
    ("typed", "rules", "reason"),
    [
        ("--gres gpu:5", {}, "no node has so many GPUs"),
        ("--mem 65G", {}, "no node has so much memory"),
        ("-t 120", {"partition": "MaxTime=00:30:00"}, "its time limit allows 30m"),
        ("-N 2", {}, "too few nodes fit: 1"),
        ("--gres gpu:3", {"mine": limits(user="MaxTRESPJ=gres/gpu=2")}, "your GPU limit is 2"),
    ],
)
def test_why_never(typed, rules, reason):
    found = way(typed, **rules)
    assert (found.can_start, found.start, found.reason) == (False, None, reason)


def test_no_plan_rests_on_a_source_that_failed_and_no_estimate_on_hidden_jobs():
    asked = query("--gres gpu:1")
    assert planned(asked, slurm_limits=Snapshot("failed")).plans[asked] is None
    found = way("--gres gpu:3", nodes=[HALF_TAKEN], slurm=Queue(hidden="PrivateData"))
    assert found.can_start and found.start is None


def test_a_waiting_job_is_offered_the_change_that_starts_it():
    mine = job(3, "alice", gpus=2, gpus_by_type={"a100": 2}, limit_s=10 * HOUR, mem_bytes=GIB, reason="Priority", priority=1)  # fmt: skip
    state = planned(query_for(mine), jobs=[HOLDER, PLANNED, mine], nodes=[HALF_TAKEN])
    offer = remedy(state.jobs.find(mine.key), state)
    assert (offer.text, offer.update.time_s) == ("2 × a100 start now for up to 2h56m", 176 * MINUTE)
    rules = with_plugins(limits(), {"JobSubmitPlugins": "lua"})
    state = planned(query_for(mine), jobs=[HOLDER, PLANNED, mine], nodes=[HALF_TAKEN], mine=rules)
    assert remedy(state.jobs.find(mine.key), state).text.endswith(f", but {doubts.PLUGIN}")


def request_of_script(tmp_path, data, typed=""):
    (path := tmp_path / "job.sh").write_bytes(data)
    request = open_reader()(query(typed)._replace(script=str(path)))
    return " ".join(words_of(request.resources, request.script_options))


SCRIPT = "#!/bin/bash\n#SBATCH -J 'a b' --gres=gpu:a100:2  # two\n\n##SBATCH --mem=1G\n#SBATCH --mem 8000\n#SBATCH -t1-12\nrun\n#SBATCH -N 9\n"  # fmt: skip


@pytest.mark.parametrize(
    "data", [SCRIPT.encode(), SCRIPT.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_script_is_read_as_sbatch_reads_it_and_options_override_it(tmp_path, data):
    assert request_of_script(tmp_path, data) == "--gres=gpu:a100:2 --mem=8000M --time=36:00:00"
    assert request_of_script(tmp_path, data, "-G 1 --mem-per-gpu 2G -t 5") == "--gres=gpu:1 --mem=2G --time=0:05:00"  # fmt: skip


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("echo\n#SBATCH -G 1", "no #SBATCH line before its first command"),
        ("#SBATCH -J 'open", "line 1: no closing quotation"),
        ("#SBATCH --mem=lots", "--mem: "),
        ("#SBATCH --gres=gpu:a:1,gpu:b:1", "several types"),
        ("#SBATCH -G 1\n#SBATCH hetjob", "heterogeneous"),
    ],
)
def test_a_script_that_cannot_be_planned_says_why(tmp_path, text, said):
    with pytest.raises(SourceError, match=f"job.sh: .*{said}"):
        request_of_script(tmp_path, text.encode())


def test_without_options_one_gpu_is_planned():
    assert read_request((), ()).resources.gpus == 1


def test_the_default_memory_for_each_gpu_has_to_be_free_unless_the_job_names_its_own():
    rule = {"partition": "JobDefaults=DefMemPerGPU=40000"}
    assert half_taken("--gres gpu:1 --mem 1G", **rule).reason == "no memory left"
    assert half_taken("--gres gpu:1 --mem-per-gpu 1G", **rule).starts_now


def plan_of_script(tmp_path, lines, typed="", **rules):
    (path := tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {lines}\nrun\n")
    asked = query(typed)._replace(script=str(path))
    (only,) = planned(asked, **rules).plans[asked]
    return only


@pytest.mark.parametrize(
    ("lines", "typed", "options"),
    [
        ("--gres=gpu:1", "--gpus 4", "--nodes=1 --gres=gpu:a100:4"),
        ("--gpus-per-node=1", "--gres gpu:2", "--nodes=1 --gpus-per-node=a100:2"),
        ("-G1 --mem-per-cpu=1G -c4", "--mem 6G", "--nodes=1 --gpus=a100:1 --cpus-per-task=4 --mem-per-cpu=1536M"),
        ("-G2 --cpus-per-gpu=1", "-c 8", "--nodes=1 --gpus=a100:2 --cpus-per-gpu=4"),
        ("-n2 --gpus-per-task=1 --gres=gpu:2", "", "--nodes=1 --gres=gpu:a100:2 --gpus-per-task=a100:1 --ntasks=2"),
        ("-n2 --gpus-per-task=1", "--gpus 3", "--nodes=1 --gpus-per-task=0 --gpus=a100:3 --ntasks=2"),
        ("--tasks-per-node=4 --gpus-per-task=a100:1", "", "--nodes=1 --gpus-per-task=a100:1 --ntasks-per-node=4"),
        ("-n1 --tres-per-task=gres/gpu=2,cpu=4", "", "--nodes=1 --ntasks=1 --tres-per-task=gres/gpu:a100=2,cpu=4"),
        ("--gpus-per-n 2 --mincpus=8 -Qt10", "", "--nodes=1 --gpus-per-node=a100:2 --mincpus=8 --time=0:10:00"),
    ],
)  # fmt: skip
def test_the_options_take_the_forms_that_the_script_has(tmp_path, lines, typed, options):
    assert options_of(plan_of_script(tmp_path, lines, typed)) == f"--partition=gpu {options}"


def test_a_form_that_cannot_say_the_new_request_is_switched_off():
    request = read_request((("gres", "gpu:1,scratch:9"),), (("gpus", "8"), ("nodes", "2")))
    words = words_of(request.resources, request.script_options)
    assert words == ["--nodes=2", "--gres=scratch:9", "--gpus=8"]


@pytest.mark.parametrize(
    "lines", ["--tasks-per-node=5 --gpus-per-task=1 -N1", "-n1 --tres-per-task=gres/gpu:5", "-G1 --mincpus=17"]
)  # fmt: skip
def test_each_spelling_of_too_much_is_too_much(tmp_path, lines):
    assert not plan_of_script(tmp_path, lines).can_start


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--gres=gpumem:30g", "--gres=gpumem:30g"), ("-L matlab", "--licenses=matlab"),
        ("--exclusive=user", "--exclusive=user"), ("--ntasks-per-gpu 2", "--ntasks-per-gpu=2"),
        ("--container-image=a.sqsh", "--container-image=a.sqsh"), ("-H", "--hold"),
        ("--dep afterok:7", "--dependency=afterok:7"), ("--mem-per=1G", "--mem-per=1G"),
    ],
)  # fmt: skip
def test_what_is_not_understood_is_named_and_rules_out_now(tmp_path, option, named):
    found = plan_of_script(tmp_path, f"-G1 -J x -o log --mail-type=END --requeue {option}")
    assert (found.starts_now, found.start, found.changes) == (False, None, ())
    assert found.reason == f"the rest fits, but not understood: {named}"


def test_variables_override_the_script_and_options_override_both(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_GRES", "gpu:3")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "7")
    found = plan_of_script(tmp_path, "--gres=gpu:1 -t 60", "-t 9")
    assert options_of(found).endswith("--gres=gpu:a100:3 --time=0:09:00")


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("-A oldgrant", "you have no account oldgrant"),
        ("-q gold", "you may not use QoS gold"),
        ("--reservation school", "you have no reservation school"),
    ],
)
def test_a_name_that_is_unknown_is_the_reason(typed, reason):
    found = way(typed, mine=limits())
    assert (found.can_start, found.reason, found.changes) == (False, reason, ())


def test_a_request_with_no_type_may_mix_two():
    mixed = node(**SIZE)._replace(gpus=(GpuSlot("a100", False), GpuSlot("v100", False)))
    assert options_of(found := way("--gres gpu:2", nodes=[mixed])).endswith("--gres=gpu:2")
    assert found.starts_now


def test_no_change_takes_what_the_job_is_known_to_need():
    def changes(typed, **needs):
        asked = query(typed)._replace(needs=JobSize(**needs))
        (only,) = planned(asked, jobs=[HOLDER, PLANNED], nodes=[HALF_TAKEN]).plans[asked]
        return [change.field for change in only.changes]

    assert [changes("--mem 1G -t 600", time_s=need) for need in (HOUR, 4 * HOUR)] == [["time"], []]
    assert [changes("--mem 40G -t 60", mem_bytes=n * GIB) for n in (20, 36)] == [["memory"], []]


@pytest.mark.parametrize(("typed", "starts"), [("-G 1", "now"), ("--gres gpu:5", "never")])
def test_with_a_job_submit_plugin_no_answer_is_a_promise(typed, starts):
    found = way(typed, mine=with_plugins(limits(), {"JobSubmitPlugins": "lua"}))
    assert (plain(start_in_words(found)), found.doubts) == (f"{starts}?", (doubts.PLUGIN,))
    assert plain(start_in_words(way(typed))) == starts


@pytest.mark.parametrize(
    ("plugin", "count", "expected"),
    [("tree", 2, (doubts.TOPOLOGY,)), ("tree", 1, ()), ("none", 2, ())],
)
def test_a_topology_puts_only_jobs_of_several_nodes_in_doubt(plugin, count, expected):
    two = [node(**SIZE), node(name="gpu02", hostname="gpu02", **SIZE)]
    mine = with_plugins(limits(), {"TopologyPlugin": f"topology/{plugin}"})
    assert way(f"--gres gpu:1 -N {count}", nodes=two, mine=mine).doubts == expected


@pytest.mark.parametrize(("gpus", "expected"), [(3, (doubts.PREEMPTION,)), (1, ())])
def test_a_job_that_could_preempt_may_start_sooner(gpus, expected):
    mine = limits(defined={"normal": {"Preempt": "low"}})
    holder = HOLDER._replace(qos="low")
    found = way(f"--gres gpu:{gpus} --mem 1G", jobs=[holder], nodes=[HALF_TAKEN], mine=mine)
    assert found.doubts == expected
