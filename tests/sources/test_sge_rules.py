"""What a cell's access lists and quotas leave me of its one free GPU, from qconf's own words.

In the captured cell, gvann holds 2 GPUs and 4 slots of the GPU host, and gvbob 1 of each.
"""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings

from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.units import HOUR
from gpuview.sources.sge import rules
from gpuview.sources.sge.grid import GridEngine
from gpuview.views.nodes.free import free_by_type
from gpuview.views.view import Scope
from tests.support.captures import SGE
from tests.support.states import state_of
from tests.test_fuzz import damaged

HOST = "sge-gpu-a100-rack12-unit01.lab.test"
MEMBERS = f"""@gpus
   @inner
      {HOST}
name    team
entries gvann, \\
        gvbob

name    lab
entries @staff

name    guests
entries @visitors
"""


def quota_set(*limits, enabled="TRUE"):
    lines = "".join(f"   limit        {each}\n" for each in limits)
    return f"{{\n   name         q\n   enabled      {enabled}\n{lines}}}\n"


@pytest.fixture
def offered(commands):
    def offered(quotas="", queue="", host="", cell="", config="", time_s=0):
        answers = {
            "-sconf": f"#global:\n{config}\nhostname global\n{cell}\nhostname {HOST}\n{host}\n"
            f"qname gpu.q\nhostname {HOST}\n{queue}\n",
            "-srqs": quotas,
            "-su": MEMBERS,
            "-shgrp_tree": MEMBERS,
            "-sc": (SGE / "qconf-sc.txt").read_text(),
            "-se": (SGE / "qconf-se.txt").read_text(),
        }
        for option, text in answers.items():
            (commands.folder / f"said{option}").write_text(text, errors="replace")
        commands.replay_sge()
        commands.add("qconf", f'cat {commands.folder}/said"$1"')
        grid = GridEngine(Settings())
        read = replace(rules.read_rules(grid, None), user="gvbob", groups=("@staff", "@visitors"))
        state = state_of(sge=grid.read(), sge_rules=read)
        (totals,) = free_by_type(state, Scope(job_time_s=time_s))
        return totals.available, *totals.blocked_by, *totals.doubts

    return offered


FULL = 0, "the GPU quota of q/1"
CLOSED = 0, "closed to you"


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (["users {*} to gpu=2"], (1,)),
        (["users {*} to gpu=1"], FULL),
        (["users * to gpu=3"], FULL),
        (["users {@team} to gpu=3"], (1,)),
        (["users @team \\\n   hosts {@gpus} to gpu=3"], FULL),
        (["users !gvbob to gpu=0"], (1,)),
        (["queues all.q to slots=0"], (1,)),
        (["pes * to gpu=0"], (1,)),
        (["users gvann to gpu=8", "users * to gpu=2"], (1,)),
        (["name big users {*} queues gpu.q to h_vmem=8G"], (0, "the memory quota of q/big")),
        (["hosts {*} to slots=$num_proc"], (0, "the CPU quota of q/1")),
        (["hosts {*} to slots=$num_proc*100,matlab=0"], (1,)),
        (["hosts {*} to gpu=$cards-1"], (None, "quota q/1 is not understood")),
        (["projects {*} to gpu=9"], (None, "quota q/1 depends on the job's project")),
    ],
)
def test_quotas(offered, limits, expected):
    assert offered(quota_set(*limits)) == expected


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({"quotas": quota_set("to gpu=0", enabled="FALSE")}, (1,)),
        ({"queue": "user_lists team"}, (1,)),
        ({"queue": "user_lists nobody"}, CLOSED),
        ({"host": "xuser_lists lab"}, CLOSED),
        ({"cell": "user_lists team\nxuser_lists lab"}, CLOSED),
        ({"config": "xuser_lists team"}, CLOSED),
        ({"queue": "user_lists guests"}, (None, "a rule for gpu.q names a secondary group of yours")),
        ({"queue": "projects ml"}, (None, "access to gpu.q depends on the job's project")),
        ({"queue": "complex_values gpu=3"}, (0, "the GPU quota of gpu.q")),
        ({"queue": "h_rt 1:00:00", "time_s": 2 * HOUR}, (0, "time limit")),
        ({"config": "jsv_url /site/jsv"}, (1, "the site's job submit plugin may refuse or change the job")),
    ],
)  # fmt: skip
def test_access(offered, said, expected):
    assert offered(**said) == expected


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    damaged(quota_set("name a users {@team,!x} hosts {@gpus} to gpu=2,slots=$num_proc*2")),
    damaged("user_lists team\nh_rt 1:00:00\ncomplex_values gpu=4"),
)
def test_damaged_rules_never_offer_more_than_is_free(offered, quotas, queue):
    with suppress(SourceError):
        assert offered(quotas, queue)[0] in (0, 1, None)


def test_where_qconf_is_refused_nothing_is_called_available(commands):
    commands.replay_sge()
    grid = GridEngine(Settings()).read()
    commands.add("qconf", "echo 'denied: host \"a\" is not an admin host' >&2; exit 1")
    state = state_of(sge=grid, sge_rules=rules.read_rules(GridEngine(Settings()), None))
    (totals,) = free_by_type(state, Scope())
    assert (totals.free, totals.available, totals.doubts) == (1, None, (rules.NOT_FROM_HERE,))
