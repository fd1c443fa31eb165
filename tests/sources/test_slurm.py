import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean, original
from gpuview.sources.slurm import nodes, queue, values
from gpuview.sources.slurm.indices import IndexedQueue, parse_grants
from gpuview.sources.slurm.site import Site
from tests.support import captures
from tests.support.states import job

versions = pytest.mark.parametrize("version", captures.VERSIONS)
RUNNING = {"JobID": "5", "UserName": "bob", "State": "RUNNING", "NumNodes": "2", "NumTasks": "6"}
IDLE_NODE = {"NodeList": "n1", "StateComplete": "idle", "Gres": "gpu:a:2", "GresUsed": "gpu:a:0"}


def queue_of(*records):
    return queue.parse_queue(captures.printed(records, queue.FIELDS), "@sep")


def nodes_of(*records):
    return nodes.parse_nodes(captures.printed(records, nodes.FIELDS), "@sep")


@versions
def test_the_captured_queue(commands, version):
    commands.replay_slurm(version)
    found = IndexedQueue(Site()).read(QueueQuery())
    jobs = {each.id: each for each in found.rows}
    assert (len(found.rows), found.warning) == (len(captures.records(version, "squeue")), None)
    assert (jobs["12"].name, jobs["15"].name) == ("llm|ft, v2 [bold]", "two↵lines naïve 日本語")
    assert original(jobs["12"].workdir).endswith("run 1|a,b [red]\nnaïve")
    assert (jobs["13"].gpus, jobs["13"].gpus_by_type) == (4, {"a100": 2, "h100": 2})
    assert jobs["14"].gpu_indices == {"gpu02": (2, 3), "gpu03": (0,)}
    assert jobs["15"].gpu_indices == {"gpu06": (0, 2)}
    assert (jobs["16_0"].raw_id, jobs["16_[2-19%2]"].tasks, jobs["21"].gpus) == ("17", 18, 0)


def test_indices_are_fetched_once_for_each_job(commands):
    commands.replay_slurm()
    source = IndexedQueue(Site())
    assert source.read(QueueQuery()).rows == source.read(QueueQuery()).rows
    calls = [call.split()[0] for call in commands.calls() if call != "scontrol show config"]
    assert (calls, len(commands.calls())) == (["squeue", "scontrol", "squeue"], 4)


def test_jobs_stay_when_only_scontrol_fails(commands):
    commands.replay_slurm()
    commands.add("scontrol", "echo refused >&2; exit 1")
    found = IndexedQueue(Site()).read(QueueQuery())
    assert found.rows and "refused" in found.warning


@given(st.lists(st.text(st.characters()) | st.just("x\n7\x1f\x1e\n7|root|RUNNING|\n"), max_size=5))
def test_no_name_can_forge_or_hide_a_row(names):
    records = [
        RUNNING | {"JobID": str(at), "UserName": f"u{at}", "Name": name}
        for at, name in enumerate(names)
    ]
    found = queue_of(*records)
    assert [(j.user, j.name) for j in found.rows] == [
        (f"u{at}", clean(n)) for at, n in enumerate(names)
    ]


def test_unreadable_records_are_counted_and_the_rest_are_kept():
    good = captures.printed([RUNNING], queue.FIELDS)
    bad = captures.printed([RUNNING | {"JobID": "x"}], queue.FIELDS)
    found = queue.parse_queue(f"Welcome!\n{good}{good[:40]}\n{good}{bad}{good[:30]}", "@sep")
    assert (len(found.rows), found.warning) == (2, "3 records could not be read")


def test_garbage_is_a_failure_and_not_an_empty_queue(commands):
    commands.add("squeue", "echo '<html>'")
    with pytest.raises(SourceError, match="could not be understood"):
        queue.read_queue(Site())


@pytest.mark.parametrize("field", sorted(set(queue.FIELDS) - {"JobID", "State"}))
def test_a_field_that_a_version_lacks_costs_no_job(field):
    records = [record | {field: ""} for record in captures.records("22.05", "squeue")]
    assert len(queue_of(*records).rows) == len(records)


@pytest.mark.parametrize(
    ("fields", "by_type"),
    [
        ({"tres-per-node": "gres:gpu:a100:2"}, {"a100": 4}),
        ({"tres-per-job": "gres/gpu:3"}, {"unknown": 3}),
        ({"tres-per-task": "cpu=4,gres/gpu=1"}, {"unknown": 6}),
        ({"tres-alloc": "gres/gpu=4", "tres-per-node": "gpu:v100:2"}, {"v100": 4}),
        ({"tres-alloc": "gres/gpu=8", "tres-per-node": "gpu:v100:2"}, {"unknown": 8}),
    ],
)
def test_gpus_where_the_site_does_not_track_them(fields, by_type):
    (found,) = queue_of(RUNNING | fields).rows
    assert (found.gpus, found.gpus_by_type) == (sum(by_type.values()), by_type)


def detail(number, name, index, comment=""):
    held = f"  Nodes=gpu01 CPU_IDs=0 Mem=1 GRES=gpu:a100:1(IDX:{index})"
    return f"JobId={number} JobName={name} UserId=x{held} MinCPUsNode=1 Comment={comment}\n"


def test_a_name_cannot_forge_gpu_indices():
    name = "x\n" + detail(1, "victim", 3)
    jobs = [job(1, on=[0]), job(2, on=[1], name=clean(name))]
    grants = parse_grants(detail(1, "job1", 0) + detail(2, name, 1), jobs)
    assert {key: grant.indices["gpu01"] for key, grant in grants.items()} == {"1": (0,), "2": (1,)}


def test_a_forgery_in_a_comment_gives_no_index_and_never_a_wrong_one():
    text = detail(1, "job1", 0) + detail(2, "job2", 1, comment="\n" + detail(1, "job1", 3))
    grants = parse_grants(text, [job(1, on=[0]), job(2, on=[1])])
    assert grants["1"] is None and grants["2"].indices == {"gpu01": (1,)}


@versions
def test_the_captured_nodes(commands, version):
    commands.replay_slurm(version)
    found = {node.name: node for node in nodes.read_nodes(Site()).rows}
    assert len(found) == 8
    assert (found["gpu01"].hostname, set(found["gpu01"].partitions)) == ("vm", {"gpu", "debug"})
    assert tuple(slot[:2] for slot in found["gpu06"].gpus) == (
        ("a100", True),
        ("a100", False),
        ("v100", True),
        ("v100", False),
    )
    assert (found["gpu05"].state, found["gpu05"].in_service) == ("drained", False)
    assert found["gpu05"].reason.endswith("| ticket [4711]")
    assert found["gpu07"].reserved and not found["cpu01"].gpus


@pytest.mark.parametrize(
    ("gres", "used", "slots"),
    [
        ("gpu:l40s:2,shard:l40s:16", "gpu:l40s:0(IDX:N/A),shard:l40s:3(3/8,0/8)", "l40s* l40s"),
        ("gpu:a:3,mps:a:300", "gpu:a:1(IDX:2),mps:a:50(0/100,50/100,-/100)", "a a* a*"),
        ("gpu:a:3,shard:24", "gpu:a:0(IDX:N/A),shard:2", "a* a* a"),
        ("gpu:2", "gpu:(null):1(IDX:1)", "unknown unknown*"),
        ("gpu:a:1,gpu:b:2", "gpu:a:0,gpu:b:1", "a b* b"),
        ("gpu:a:2,gpu:b:2", "gpu:a:1(IDX:2),gpu:b:0(IDX:N/A)", "a b a* b"),
        ("gpu:1g.5gb:2,gpu:3g.20gb:1", "gpu:1g.5gb:0(IDX:N/A),gpu:3g.20gb:1(IDX:2)", "1g.5gb 1g.5gb 3g.20gb*"),
    ],
)  # fmt: skip
def test_which_gpus_are_taken(gres, used, slots):
    (node,) = nodes_of(IDLE_NODE | {"Gres": gres, "GresUsed": used}).rows
    assert " ".join(slot.type + "*" * slot.taken for slot in node.gpus) == slots


def test_without_state_complete_the_older_state_serves():
    (node,) = nodes_of(IDLE_NODE | {"StateComplete": "", "StateLong": "idle*"}).rows
    assert (node.state, node.in_service) == ("idle, not responding", False)


type_names = st.from_regex(r"[a-z0-9][a-z0-9_.-]{0,8}[a-z]", fullmatch=True)
counts = st.dictionaries(type_names, st.integers(1, 64), min_size=1, max_size=3)


@given(counts, st.sampled_from(["", "gres:", "gres/"]), st.sampled_from(["", "(S:0-1)", "(S:2,4)"]))
def test_any_gres(by_type, prefix, sockets):
    text = ",".join(f"{prefix}gpu:{kind}:{count}{sockets}" for kind, count in by_type.items())
    assert values.gpus_by_type(text + ",fs:scratch:1") == by_type


@given(counts, st.randoms())
def test_any_tres(by_type, random):
    entries = [f"gres/gpu:{kind}={count}" for kind, count in by_type.items()]
    entries += [f"gres/gpu={sum(by_type.values())}", "gres/gpumem=7", "cpu=3"]
    random.shuffle(entries)
    found = values.tres(",".join(entries))
    assert (found.gpus, found.gpus_by_type, found.cpus) == (sum(by_type.values()), by_type, 3)


@given(st.integers(0, 10**8))
def test_any_duration(seconds):
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    head = (
        f"{days}-{hours:02}:{minutes:02}" if days else f"{hours}:{minutes:02}" if hours else minutes
    )
    assert values.duration(f"{head}:{seconds % 60:02}") == seconds


@given(st.integers(0, 4000), st.sampled_from(list(enumerate("KMGT", 1))))
def test_any_size(count, unit):
    assert values.memory(f"{count}{unit[1]}") == count * 1024 ** unit[0]


def test_the_work_for_a_job_does_not_grow_with_the_others():
    class Counted(str):
        scanned = 0

        def replace(self, *arguments):
            Counted.scanned += len(self)
            return Counted(super().replace(*arguments))

    jobs = [job(n, on=[0], name=f"lr=0.{n}", workdir=f"/wd={n}") for n in range(200)]
    text = Counted("".join(detail(n, f"lr=0.{n}", 0) for n in range(200)))
    assert len(parse_grants(text, jobs)) == 200 and Counted.scanned <= len(text)


def test_a_folder_cannot_forge_gpu_indices():
    folder = "/x\n" + detail(1, "job1", 3)
    text = detail(1, "job1", 0) + detail(2, "job2", 1, comment=f" WorkDir={folder} ")
    grants = parse_grants(text, [job(1, on=[0]), job(2, on=[1], workdir=clean(folder))])
    assert {key: grant.indices["gpu01"] for key, grant in grants.items()} == {"1": (0,), "2": (1,)}
