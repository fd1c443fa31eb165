"""What I could get of a node of four free GPUs, 16 CPUs and 64 GB, from Slurm's own words."""

import math
from dataclasses import replace

import pytest

from gpuview.analysis.placement import doubts
from gpuview.analysis.placement.capacity import request_options
from gpuview.model.gpu import Health, NodeReading
from gpuview.model.job import Queue
from gpuview.model.node import GpuSlot, NodeDetails
from gpuview.model.units import GIB, HOUR, MIB, MINUTE, parse_time_limit
from gpuview.sources.slurm.limits import Definitions, parse_limits, with_plugins
from gpuview.sources.slurm.partitions import parse_partitions
from gpuview.sources.slurm.reservations import parse_reservations
from gpuview.text.cells import plain
from gpuview.views.nodes.free import free_by_type, provisos
from gpuview.views.view import Scope
from tests.analysis.test_telemetry import remote, reported
from tests.support.states import NOW, gpu, job, node, nodes_of, state_of

SIZE = {"cpus_total": 16, "cpus_free": 16, "mem_total_bytes": 64 * GIB, "mem_free_bytes": 64 * GIB}


def limits(user="", account="", parent="", qos="", more="", names=("normal",), defined=None):
    text = f"""
ClusterName=c Account=science UserName= ParentAccount= {parent}
ClusterName=c Account=vision UserName= ParentAccount=science(2) {account}
ClusterName=c Account=vision UserName=alice(1000) Partition= DefAssoc=Yes {user}
QOS=normal(1) {qos}
{more}"""
    definitions = Definitions(defined or {}, {("vision", ""): names})
    return parse_limits(text, ("alice", "1000"), definitions)


def site(partition="", config=None, reservation=None, jobs=(), nodes=None, mine=None, **answers):
    settings = {"SLURM_VERSION": "24.11.5"} | (config or {})
    reserved = f"ReservationName=r {reservation} StartTime={NOW - 1} EndTime={NOW + 9 * HOUR} Nodes=gpu01" if reservation else ""  # fmt: skip
    known = {
        "slurm": Queue(tuple(jobs)),
        "slurm_nodes": nodes_of(*(nodes or [node(**SIZE)])),
        "slurm_partitions": parse_partitions(f"PartitionName=gpu {partition}", {"lab"}, settings),
        "slurm_limits": mine or limits(),
        "slurm_reservations": parse_reservations(reserved, "alice", {"lab"}, lambda: mine or limits()),
        "slurm_node_details": {},
    }  # fmt: skip
    return state_of(**known | answers)


def offered(state, time_s=0):
    (totals,) = free_by_type(state, Scope(job_time_s=time_s))
    assert totals.available + totals.blocked == totals.free
    return totals


def available(state):
    totals = offered(state)
    return totals.available, *totals.blocked_by


@pytest.mark.parametrize(
    ("rules", "is_open"),
    [
        ("", True), ("AllowGroups=staff,lab", True), ("AllowGroups=staff", False),
        ("AllowAccounts=nlp", False), ("DenyAccounts=vision", False), ("AllowQos=high", False),
        ("AllowAccounts=vision AllowQos=normal", True), ("State=DOWN", False), ("RootOnly=YES", False),
        ("AllowAccounts=science", True), ("DenyQos=normal", False), ("ReqResv=YES", False),
    ],
)  # fmt: skip
def test_partitions_that_are_closed_to_me(rules, is_open):
    assert available(site(rules)) == ((4,) if is_open else (0, "closed to you"))


@pytest.mark.parametrize(
    ("partition", "left", "expected"),
    [
        ("DefMemPerCPU=1000", {"mem_free_bytes": 500 * MIB}, (0, "no memory left")),
        ("DefMemPerCPU=1000", {"mem_free_bytes": 1000 * MIB}, (4,)),
        ("DefMemPerCPU=1000", {"mem_free_bytes": 1500 * MIB, "threads_per_core": 2}, (0, "no memory left")),
        ("JobDefaults=DefMemPerGPU=30000", {}, (2, "no memory left")),
        ("JobDefaults=DefCpuPerGPU=5", {}, (3, "no CPU left")),
        ("DefMemPerNode=70000", {}, (0, "no memory left")),
        ("OverSubscribe=EXCLUSIVE", {"cpus_free": 15}, (0, "whole nodes only")),
        ("OverSubscribe=FORCE:2", {"cpus_free": 0}, (4,)),
        ("ExclusiveUser=YES", {"cpus_free": 15}, (0, "another user's node")),
        ("MinNodes=2", {}, (0, "2 nodes or more")),
        ("", {"powering_down": True}, (0, "powering down")),
    ],
)  # fmt: skip
def test_a_job_needs_the_default_cpus_and_memory_too(partition, left, expected):
    assert available(site(partition, nodes=[node(**SIZE | left)])) == expected


def test_what_is_kept_for_the_system_is_not_on_offer():
    details = {"gpu01": NodeDetails(system_cpus=2)}
    made = site(nodes=[node(**SIZE | {"cpus_free": 2})], slurm_node_details=details)
    assert available(made) == (0, "no CPU left")


@pytest.mark.parametrize(
    ("user", "expected"), [("bob", (0, "another user's node")), ("alice", (3,))]
)
def test_an_exclusive_users_node(user, expected):
    held = job(1, user, on=[0], exclusive="user")
    assert available(site(jobs=[held], nodes=[node({0}, **SIZE)])) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"user": "GrpTRES=gres/gpu:a100=0(0)"}, (0, "your a100 limit")),
        ({"user": "GrpTRES=gres/gpu:h100=0(0),gres/gpu=N(7)"}, (4,)),
        ({"parent": "GrpTRES=gres/gpu=8(5)"}, (3, "science's GPU limit")),
        ({"account": "MaxTRESPJ=gres/gpu=2"}, (2, "vision's GPU limit")),
        ({"account": "MaxTRESPJ=gres/gpu=2", "qos": "MaxTRESPJ=gres/gpu=3"}, (3, "normal's GPU limit")),
        ({"user": "MaxJobs=2(2)"}, (0, "your job limit")),
        ({"account": "GrpTRESMins=gres/gpu=600(600)"}, (0, "vision's budget")),
        ({"qos": "Account Limits= User Limits= 1001={MaxTRESPU=gres/gpu=3(3)} 1000={MaxTRESPU=gres/gpu=3(1)}"}, (2, "your GPU limit")),
        ({"qos": "Account Limits= User Limits= bob(1001)={MaxTRESPU=gres/gpu=3(3)}"}, (3, "your GPU limit")),
        ({"defined": {"normal": {"MaxTRESPU": "gres/gpu=1"}}}, (1, "your GPU limit")),
    ],
)  # fmt: skip
def test_my_limits(given, expected):
    assert available(site(mine=limits(**given))) == expected


def test_a_limit_holds_for_all_nodes_together_and_one_for_a_job_does_not():
    two = [node(**SIZE), node(name="gpu02", hostname="gpu02", **SIZE)]
    shared, each = limits(user="GrpTRES=gres/gpu=5(0)"), limits(user="MaxTRESPN=gres/gpu=3")
    assert offered(site(nodes=two, mine=shared)).available_on == {"gpu01": 4, "gpu02": 1}
    assert offered(site(nodes=two, mine=each)).available_on == {"gpu01": 3, "gpu02": 3}


def test_another_qos_of_mine_is_named_where_it_gets_more():
    mine = limits(qos="MaxTRESPJ=gres/gpu=1", more="QOS=big(2)", names=("normal", "big"))
    assert offered(site(mine=mine)).available_with == {"--partition=gpu --qos=big": 4}


@pytest.mark.parametrize(
    ("settings", "minutes", "cause"),
    [
        ({"partition": "MaxTime=02:00:00"}, 120, "time limit"),
        ({"mine": limits(qos="MaxWallPJ=90")}, 90, "normal's time limit"),
        ({"reservation": f"StartTime={NOW + 1800} Flags=MAINT Users=root"}, 29, "maintenance"),
        ({"jobs": [job(7, start=NOW + HOUR, planned_nodes=("gpu01",))]}, 59, "planned for job 7"),
        ({"reservation": "Users=alice"}, 539, "end of reservation r"),
    ],
)
def test_gpus_that_are_free_for_a_short_job_only(settings, minutes, cause):
    made = site(**settings)
    assert (offered(made).available, offered(made).available_for_s) == (4, minutes * MINUTE)
    assert offered(made, minutes * MINUTE).available == 4
    assert offered(made, (minutes + 1) * MINUTE).blocked_by == {cause: 4}


def test_with_no_end_in_sight_any_job_fits():
    assert offered(site(), math.inf).available_for_s == math.inf


@pytest.mark.parametrize(
    ("reservation", "reserved", "count"),
    [
        ("Users=bob", 4, 0), ("Users=-alice", 4, 0), ("Accounts=nlp", 4, 0), ("Groups=staff", 4, 0),
        ("Users=bob NodeName=gpu01 CoreIDs=0-3 TRES=cpu=4", 0, 4),
        ("Users=bob NodeName=gpu01 CoreIDs=0-15 TRES=cpu=16", 0, 0),
        ("Users=bob NodeName=gpu01 CoreIDs=0-1 TRES=cpu=2,gres/gpu:a100=3", 3, 1),
        ("Users=bob TRES=cpu=4", 0, 4), ("Users=bob TRES=cpu=14", 4, 0),
        ("Users=alice,bob", 0, 4), ("Users=-bob", 0, 4), ("Accounts=science", 0, 4), ("Groups=lab", 0, 4),
    ],
)  # fmt: skip
def test_a_reservation_takes_only_its_own_part_and_only_from_others(reservation, reserved, count):
    totals = offered(site(reservation=reservation, nodes=[node(reserved=True, **SIZE)]))
    assert (totals.reserved, totals.available) == (reserved, count)


def test_my_reservation_is_named_in_the_options():
    made = site(reservation="Users=alice", nodes=[node(reserved=True, **SIZE)])
    assert offered(made).available_with == {"--partition=gpu --reservation=r": 4}
    options = "--partition=gpu --reservation=r --gres=gpu:a100:1 --time=539"
    assert request_options(made.nodes.rows[0]) == options


def test_without_backfill_nothing_passes_a_job_that_waits():
    waiting = [job(7, reason="Resources")]
    made = site(config={"SchedulerType": "sched/builtin"}, jobs=waiting)
    assert (available(made), available(site(jobs=waiting))) == ((0, "others wait first"), (4,))


@pytest.mark.parametrize(("victims", "may"), [("low", True), ("other", False)])
def test_where_i_could_preempt_more_may_be_had(victims, may):
    mine = limits(defined={"normal": {"Preempt": victims}})
    made = site(jobs=[job(1, on=[0], qos="low")], nodes=[node({0}, **SIZE)], mine=mine)
    assert (offered(made).available, offered(made).may_preempt) == (3, may)


@pytest.mark.parametrize(
    ("health", "state"),
    [
        (Health(needs_reset=True), "faulty"), (Health(remap_failed=True), "faulty"),
        (Health(ecc_uncorrected=2), "faulty"), (Health(fatal_xid=79), "faulty"),
        (Health(mig_is_empty=True), "down"), (Health(remap_pending=True), "free"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("source", ["nvml", "prometheus"])
def test_a_broken_gpu_is_not_offered(health, state, source):
    readings = {
        "nvml": NodeReading((gpu(0, health=health), *map(gpu, (1, 2, 3)))),
        "prometheus": reported([remote(0, health=health)]),
    }
    made = site(**{source: readings[source]})
    assert made.nodes.gpus[0].state == state
    assert offered(made).available == offered(made).free == (4 if state == "free" else 3)


@pytest.mark.parametrize(("asked", "kind"), [(2, "limit"), (3, "never")])
@pytest.mark.parametrize(
    ("mine", "reason"),
    [
        (limits(defined={"normal": {"MaxTRESPU": "gres/gpu=2"}}), "QOSMaxGRESPerUser"),
        (limits(parent="GrpTRES=gres/gpu:a100=2(2)"), "AssocGrpGRES"),
    ],
)
def test_a_job_that_is_over_a_limit_by_itself_will_never_start(mine, reason, asked, kind):
    waiting = job(1, reason=reason, qos="normal", account="vision", gpus=asked, gpus_by_type={"a100": asked})  # fmt: skip
    (row,) = site(jobs=[waiting], mine=mine).jobs.rows["slurm"]
    assert row.why_waiting.kind == kind


def test_a_throttled_array_does_not_hide_the_limit_of_a_job_with_the_same_reason():
    too_large = job(1, reason="QOSMaxGRESPerUser", qos="normal", gpus=3, gpus_by_type={"a100": 3})
    throttled = job("2_[3-9%2]", reason="QOSMaxGRESPerUser", tasks=7, throttled_tasks=7)
    mine = limits(defined={"normal": {"MaxTRESPU": "gres/gpu=2"}})
    made = site(jobs=[too_large, throttled], mine=mine)
    assert made.jobs.find(too_large.key).why_waiting.kind == "never"


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("120", 120),
        ("90:30", 90.5),
        ("8:00:00", 480),
        ("1-12", 2160),
        ("1-0:30", 1470),
        ("8h", 480),
    ],
)
def test_a_time_limit_is_read_as_sbatch_does(text, minutes):
    assert parse_time_limit(text) == minutes * MINUTE


@pytest.mark.parametrize(("hidden", "expected"), [(None, (4,)), ("jobs", (0, "planned for a job"))])
def test_a_node_that_is_marked_as_planned_for_no_job_that_i_see(hidden, expected):
    assert (
        available(site(nodes=[node(planned=True, **SIZE)], slurm=Queue(hidden=hidden))) == expected
    )


@pytest.mark.parametrize(("flags", "gpus"), [("", 2), ("MAX_TRES", 4), ("MAX_TRES_GRES", 3)])
def test_how_the_weights_add_up_to_what_is_billed(flags, gpus):
    weights = "TRESBillingWeights=CPU=10,Node=10,GRES/gpu=10"
    state = site(weights, {"PriorityFlags": flags}, mine=limits(user="GrpTRES=billing=40(0)"))
    assert available(state)[0] == gpus


def two_types(**given):
    other = node(name="gpu02", hostname="gpu02", gpus=(GpuSlot("h100", False),) * 4, **SIZE)
    return free_by_type(site(nodes=[node(**SIZE), other], mine=limits(**given)), Scope())


@pytest.mark.parametrize(("most", "each", "at_once"), [(3, 3, 3), (6, 4, 6)])
def test_types_that_share_a_limit_say_how_many_can_be_had_at_once(most, each, at_once):
    totals = two_types(user=f"GrpTRES=gres/gpu={most}(0)")
    assert [(row.available, row.shared.at_once) for row in totals] == [(each, at_once)] * 2
    said = f"The available a100, h100 share your GPU limit: you can get {at_once} of them at once."
    assert list(map(plain, provisos(totals))) == [said]


@pytest.mark.parametrize("limit", ["GrpTRES=gres/gpu=8(0)", "GrpTRES=gres/gpu:a100=2(0)", "MaxTRESPN=gres/gpu=2"])  # fmt: skip
def test_a_limit_that_lets_me_have_all_the_offers_is_not_mentioned(limit):
    assert not list(provisos(two_types(user=limit)))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"mine": with_plugins(limits(), {"JobSubmitPlugins": "lua"})}, (doubts.PLUGIN,)),
        ({"mine": with_plugins(limits(), {"CliFilterPlugins": "cli_filter/lua"})}, (doubts.PLUGIN,)),
        ({"mine": with_plugins(limits(), {"JobSubmitPlugins": "logging", "CliFilterPlugins": "(null)"})}, ()),
        ({"mine": replace(limits(), hidden="hidden")}, (doubts.HIDDEN_LIMITS,)),
        ({"partition": "MaxCPUsPerNode=8", "slurm_node_details": {"gpu01": NodeDetails(system_cpus=2)}}, (doubts.SPECIALISED_CORES,)),
        ({"partition": "MaxCPUsPerNode=8"}, ()),
    ],
)  # fmt: skip
def test_what_may_overrule_the_count_is_named(given, expected):
    assert offered(site(**given)).doubts == expected
