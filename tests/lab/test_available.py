"""What `free` calls available starts on a real Slurm, and one GPU more does not."""

import json
import os
import random

import pytest

from tests.lab.site import NODES, admin, slurm_version
from tests.lab.support import GPUVIEW, rows, run, squeue
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab

SEEDS = range(*map(int, os.environ.get("LAB_SEEDS", "0 4").split()))
DEFAULTS = "", "DefMemPerCPU=6000", "DefCpuPerGPU=6", "DefMemPerGPU=20000", "ExclusiveUser=YES"
LIMITS = (
    ("user alice", "GrpTRES=gres/gpu:h100=0"), ("user alice", "MaxTRESPerJob=gres/gpu=3"),
    ("user alice", "GrpTRES=billing=45"), ("user alice", "MaxWall=90"),
    ("account science", "GrpTRES=gres/gpu=9"), ("account vision", "GrpTRES=gres/gpu:a100=2"),
    ("account vision", "GrpTRESRunMins=gres/gpu=3000"), ("qos site", "MaxTRESPerUser=gres/gpu=5"),
    ("qos site", "MaxTRESPerAccount=gres/gpu=6"), ("qos site", "MaxJobsPerUser=2"),
)  # fmt: skip
RESERVATIONS = (
    "Users=bob", "Users=alice", "Accounts=science", "Users=carol CoreCnt=2",
    "Users=root Flags=MAINT StartTime=now+30minutes", "Users=carol StartTime=now+3hours",
    "Users=carol TRES=cpu=2,gres/gpu=1", "Users=alice TRES=cpu=4,gres/gpu=1",
)  # fmt: skip


def free(*options, user="alice"):
    return by("type", rows("free", "--filter", "cluster:site", *options, user=user))


def request(node, gpu_type, count, minutes, more=""):
    return f"{more} -N1 {f'-w {node}' if node else ''} --gres=gpu:{gpu_type}:{count} -t {minutes}"


def check_by_submitting(site):
    print(
        offers := free(), admin("scontrol -o show res"), admin("sinfo -NO NodeList,StateComplete")
    )
    assert {name: row["total"] for name, row in offers.items()} == {"a100": 6, "h100": 8, "v100": 2, "L40S": 2}  # fmt: skip
    names = [
        line.split()[0].partition("=")[2] for line in admin("scontrol -o show res").splitlines()
    ]
    ways = ["", *(f"--reservation={name}" for name in names if name)]
    too_many = [
        site.submit(
            "alice", request("", name, max(row["available_on"].values(), default=0) + 1, 1, way)
        )
        for name, row in offers.items()
        for way in ways
    ]
    assert not site.started(*too_many), (
        offers,
        admin("squeue -O JobID,UserName,State,NodeList,tres-alloc:90"),
    )
    if any(too_many):
        site.clear(*filter(None, too_many))
    for name, row in offers.items():
        for node in list(row["available_on"])[:1]:
            here = free("--filter", f"node:{node}")[name]
            minutes, way = (
                int(here["available_for_s"] // 60),
                next(iter(here["available_with"]), ""),
            )
            job_id = site.submit("alice", request(node, name, here["available"], minutes, way))
            assert job_id, here
            eventually(lambda job_id=job_id: squeue(job_id) == "RUNNING", timeout=20)
            site.clear(job_id)
    return offers


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_load(site, seed):
    load_at_random(site, random.Random(seed))
    check_by_submitting(site)


def load_at_random(site, rng):
    site.configure(partition=rng.choice(DEFAULTS))
    for entity, setting in dict(rng.sample(LIMITS, rng.randint(0, 2))).items():
        site.limit(entity, setting)
    for node in rng.sample(sorted(NODES), rng.randint(1, 2)):
        options = rng.choice(
            [each for each in RESERVATIONS if site.reserves_gpus or "gres" not in each]
        )
        assert site.reserve(f"r{node}", f"Nodes={node} {options}")
    submitted = []
    for _ in range(rng.randint(3, 6)):
        node = rng.choice(sorted(NODES))
        name, count = rng.choice(sorted(NODES[node].items()))
        size = rng.choice(
            ["", "", "-c 8 --mem=8G", "-c 18 --mem=4G", "--mem=59500M", "--exclusive=user"]
        )
        options = request(node, name, rng.choice([1, 1, 2, count]), rng.choice([20, 60, 240]), size)
        submitted.append(site.submit(rng.choice(["alice", "bob", "bob", "carol"]), options))
    site.started(*submitted)
    print(admin("squeue -O JobID:5,UserName:7,State:8,Reason,NodeList:7,SchedNodes:7,TimeLimit:9,tres-alloc:90"), admin("scontrol -o show res"))  # fmt: skip


def test_gpus_that_look_free_and_are_not(site):
    site.start("bob", "-w gpu01 --gres=gpu:1 --exclusive=user")
    site.start("bob", "-w gpu03 --mem=63500M")
    site.limit("user alice", "GrpTRES=gres/gpu:h100=0")
    assert {name: row["blocked_by"] for name, row in check_by_submitting(site).items()} == {
        "a100": {"another user's node": 3, "no memory left": 2},
        "v100": {"no memory left": 2},
        "h100": {"your h100 limit": 8},
        "L40S": {},
    }
    assert free(user="bob")["a100"]["available_on"] == {"gpu01": 3}


def test_gpus_that_are_free_for_a_short_job_only(site):
    site.start("bob", "-w gpu02 --gres=gpu:h100:1 -t 60")
    large = site.submit("carol", "--gres=gpu:h100:8 -t 600")
    eventually(lambda: squeue(large, "%Y") == "gpu02")
    assert site.reserve("works", "Nodes=gpu04 Users=root Flags=MAINT StartTime=now+30minutes")
    offers = check_by_submitting(site)
    assert offers["h100"]["available"] == 7 and 55 * 60 <= offers["h100"]["available_for_s"] < 3600
    assert offers["L40S"]["available"] == 2 and 25 * 60 <= offers["L40S"]["available_for_s"] < 1800
    for_two_hours = free("--time", "120")
    assert for_two_hours["h100"]["blocked_by"] == {f"planned for job {large}": 7}
    assert for_two_hours["L40S"]["blocked_by"] == {"maintenance": 2}
    long = (
        site.submit("alice", f"--gres=gpu:{name}:1 -t 120 --nice=100000")
        for name in ("h100", "L40S")
    )
    assert not site.started(*long)


def test_reservations_of_cores_of_gpus_and_of_my_own(site):
    assert site.reserve("cores", "Nodes=gpu01 Users=bob CoreCnt=4")
    assert site.reserve("mine", "Nodes=gpu04 Users=alice")
    if site.reserves_gpus:
        assert site.reserve("gpus", "Nodes=gpu02 Users=bob TRES=cpu=2,gres/gpu:h100=2")
    offers = check_by_submitting(site)
    assert (offers["a100"]["available"], offers["h100"]["reserved"]) == (6, 2 * site.reserves_gpus)
    assert offers["L40S"]["available_with"] == {"--partition=gpu --reservation=mine": 2}
    assert [free(user="bob")["L40S"][key] for key in ("available", "reserved")] == [0, 2]


@pytest.mark.parametrize(
    "rule", ["AllowAccounts=science", "DenyAccounts=science", "OverSubscribe=EXCLUSIVE"]
)
def test_a_partitions_rule(site, rule):
    site.start("bob", "-w gpu01 --gres=gpu:1")
    site.configure(partition=rule)
    check_by_submitting(site)


def test_a_partitions_limit_on_the_cpus_of_a_node(site):
    if slurm_version() == (24, 11):
        pytest.skip("this Slurm refuses a job of that size on a node with specialised cores")
    site.configure(partition="MaxCPUsPerNode=8")
    site.start("bob", "-w gpu02 --gres=gpu:1 -c 8")
    site.start("bob", "-w gpu01 --gres=gpu:1 -c 4")
    offers = check_by_submitting(site)
    assert offers["h100"]["blocked_by"] == {"the partition's CPU limit": 7}
    assert offers["a100"]["available"] == 5


def test_a_qos_that_multiplies_my_limit(site):
    site.limit("user alice", "GrpTRES=gres/gpu=2")
    site.limit("qos site", "LimitFactor=2")
    assert check_by_submitting(site)["h100"]["available"] == 4


def test_a_qos_whose_limits_are_percentages(site):
    if slurm_version() < (23, 11):
        pytest.skip("this Slurm has no such QoS")
    admin("sacctmgr -i add qos quarter Flags=Relative MaxTRESPerUser=gres/gpu=25")
    site.callback(admin, "sacctmgr -i delete qos quarter")
    site.configure(partition="QOS=quarter")
    site.callback(site.clear)
    assert check_by_submitting(site)["h100"]["available"] == 4


def test_a_qos_that_lifts_the_partitions_limit_on_nodes(site):
    site.configure(partition="MaxNodes=1")
    plan = "plan", "--gpus", "2", "--nodes", "2"
    assert not any(row["starts_now"] for row in json.loads(run("alice", GPUVIEW, *plan, "--json", check=False).stdout)["rows"])  # fmt: skip
    site.limit("qos site", "Flags+=PartitionMaxNodes")
    assert site.started(site.submit("alice", f"{rows(*plan)[0]['options']} -t 5"))


@pytest.mark.parametrize(
    ("rule", "way"),
    [
        ("QOS=site", "--partition=gpu --reservation=r"),
        ("QOS=urgent", "--partition=gpu --qos=urgent --reservation=r"),
        ("Users=alice QOS=high", None),
        ("Users=alice AllowedPartitions=gpu", "--partition=gpu --reservation=r"),
        ("Users=alice AllowedPartitions=other", None),
    ],
)
def test_a_reservation_for_a_qos_or_a_partition(site, rule, way):
    if slurm_version() < (25, 11):
        pytest.skip("this Slurm has no such reservations")
    site.configure("PartitionName=other Nodes=gpu01")
    site.limit("user alice", "QOS+=urgent")
    assert site.reserve("r", f"Nodes=gpu04 {rule}")
    assert free()["L40S"]["available_with"] == ({way: 2} if way else {})
    options = f"{way or '--reservation=r'} --gres=gpu:L40S:2 -t 5"
    assert bool(site.started(site.submit("alice", options))) == bool(way)


def test_where_i_could_preempt_it_says_that_more_may_be_had(site):
    site.start("bob", "--gres=gpu:h100:8")
    assert not free()["h100"]["may_preempt"]
    site.limit("user alice", "QOS+=urgent")
    assert [free()["h100"][key] for key in ("available", "may_preempt")] == [0, True]


def test_what_i_could_get_does_not_depend_on_where_my_jobs_are():
    assert rows("free", "--me", user="carol") == rows("free", user="carol")
