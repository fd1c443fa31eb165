import pytest

from gpuview.analysis.placement.capacity import request_options
from gpuview.model.job import Queue
from gpuview.model.partition import Partition
from gpuview.model.snapshot import Snapshot
from gpuview.sources.slurm import nodes
from gpuview.views.catalogue import parse_filter
from gpuview.views.nodes.free import free_by_type
from gpuview.views.view import Scope
from tests.support import captures
from tests.support.states import gpu, job, lab_state, node, nodes_of, on_node, state_of


def totals(of, wanted=""):
    found = free_by_type(of, Scope(parse_filter(wanted)))
    return {t.type: (t.total, t.used, t.free, t.reserved, t.down) for t in found}


@pytest.mark.parametrize("version", captures.VERSIONS)
def test_the_labs_layout(version):
    found = totals(lab_state(version))
    assert (found["a100"], found["v100"]) == ((10, 8, 2, 0, 0), (14, 4, 3, 3, 4))


def test_a_type_filter_counts_only_that_type_of_a_mixed_node():
    assert totals(lab_state(), "type:v100 node:gpu06") == {"v100": (2, 1, 1, 0, 0)}


@pytest.mark.parametrize(
    ("state", "free"),
    [
        ("idle+planned", 1), ("mixed-", 1), ("idle+cloud+powered_down", 1), ("mixed+drain", 0),
        ("idle+not_responding", 0), ("down", 0), ("mixed+reserved", 0), ("future", 0),
        ("idle+maintenance+reserved", 0), ("inval", 0),
    ],
)  # fmt: skip
def test_free_means_obtainable(state, free):
    record = {
        "NodeList": "n",
        "StateComplete": state,
        "Gres": "gpu:a:2",
        "GresUsed": "gpu:a:1(IDX:0)",
    }
    listed = nodes.parse_nodes(captures.printed([record], nodes.FIELDS), "@sep")
    assert totals(state_of(slurm_nodes=listed))["a"][:3] == (2, 1, free)


@pytest.mark.parametrize(
    ("fields", "obstacle"),
    [
        ({}, None), ({"cpus_free": 0}, "no CPU left"), ({"mem_free_bytes": 0}, "no memory left"),
        ({"partitions": ("staff",)}, "closed to you"), ({"partitions": ("staff", "gpu")}, None),
    ],
)  # fmt: skip
def test_a_free_gpu_that_is_out_of_reach_is_marked(fields, obstacle):
    made = state_of(
        slurm_nodes=nodes_of(node(**fields)),
        slurm_partitions={"staff": Partition("staff", False)},
    )
    assert made.nodes.rows[0].obstacle == obstacle
    assert free_by_type(made, Scope(parse_filter("")))[0].blocked == (4 if obstacle else 0)


def test_srun_options_name_an_open_partition_with_the_longest_limit():
    known = {
        "staff": Partition("staff", False, 9e9),
        "debug": Partition("debug", True, 60),
        "gpu": Partition("gpu", True, 3600),
    }
    made = state_of(slurm_nodes=nodes_of(node(partitions=tuple(known))), slurm_partitions=known)
    (use,) = made.nodes.rows
    assert request_options(use) == "--partition=gpu --gres=gpu:a100:1"


def test_demand_leaves_out_throttled_tasks_and_guesses_no_type():
    made = lab_state("22.05")
    pending = {t.type: t.pending for t in free_by_type(made, Scope(parse_filter("")))}
    assert (pending, made.waiting.untyped_gpus_wanted) == (
        {"a100": 0, "h100": 8 + 8 + 1, "v100": 0},
        7,
    )


def test_untyped_demand_counts_where_only_one_type_fits_and_unknown_demand_is_not_zero():
    listed, waiting = nodes_of(node()), Queue((job(1, gpus_by_type={"unknown": 2}),))
    for queue, pending in ((waiting, 2), (Snapshot("failed"), None)):
        assert (
            free_by_type(state_of(slurm_nodes=listed, slurm=queue), Scope(parse_filter("")))[
                0
            ].pending
            == pending
        )


def test_a_lost_gpu_is_not_free():
    made = on_node([gpu(0, fault="lost"), *map(gpu, (1, 2, 3))])
    assert totals(made) == {"a100": (4, 0, 3, 0, 1)}
