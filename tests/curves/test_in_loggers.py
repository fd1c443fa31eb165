"""Reads the files of TensorBoard and wandb as their real writers write them."""

import os
import subprocess
import sys
import time

import pytest

from gpuview.model.curves import CurveQuery, RunPlace, named
from gpuview.sources.curves.reader import CurveReader

WANDB = """
import wandb
run = wandb.init(mode="offline", config={"api_key": "sekrit123456"})
for step in range(1500):
    run.log({"train/loss": 1 / (step + 1), "eval": {"acc": step / 1500}, "note": "x" * 40})
run.log({"train/loss": float("nan")})
run.finish()
"""
# The first writer's scalars are PyTorch's kind, and the second's are TensorFlow 2's.
TENSORBOARD = """
import os, time
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
plain, tensors = EventFileWriter("runs/a"), Writer("runs/b")
for step in range(0, 200, 10):
    picture = Summary.Image(encoded_image_string=b"x" * 700_000 * (step == 50))
    values = [Summary.Value(tag="loss", simple_value=200 - step), Summary.Value(tag="in", image=picture)]
    for value in values:
        plain.add_event(Event(step=step, wall_time=time.time(), summary=Summary(value=[value])))
    tensors.add_scalar("val_loss", step / 4, step)
plain.close(), tensors.close()
print(os.getpid())
"""


def write(folder, program):
    environment = os.environ | {"SLURM_JOB_ID": "777", "HOME": str(folder)}
    environment |= {"WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    start = time.time()
    write(folder, WANDB)
    pid = int(write(folder, TENSORBOARD))
    return folder, start, pid


def read(*paths, place=None, detail="whole"):
    query = CurveQuery("run", tuple(map(str, paths)), detail, place=place)
    (found,) = CurveReader()(frozenset({query})).rows
    return found


def of_job(written, job_id, pids=(), later_s=0):
    folder, start, _ = written
    host = os.uname().nodename.partition(".")[0]
    processes = frozenset((host, pid) for pid in pids)
    times = start + later_s, time.time() + later_s
    return read(place=RunPlace((job_id,), str(folder), *times, processes)).curves


def test_a_wandb_file_belongs_to_the_job_that_it_names(written):
    curves = of_job(written, "777")
    loss, accuracy = named(curves, "train/loss"), named(curves, "eval.acc")
    assert (loss.origin, loss.steps[-1], loss.latest, loss.values[0]) == ("wandb", 1500, None, 1)
    assert accuracy.latest == 1499 / 1500
    assert not named(curves, "note") and "sekrit" not in repr(curves)
    assert not of_job(written, "778")


def test_an_event_file_belongs_to_the_job_whose_process_wrote_it(written):
    pid = written[2]
    curves = of_job(written, "778", [pid])
    assert named(curves, "loss").steps == tuple(range(0, 200, 10))
    assert named(curves, "loss").latest == 10 and named(curves, "val_loss").latest == 47.5
    assert not of_job(written, "778", [pid + 1])
    assert not of_job(written, "778", [pid], later_s=3600)  # the pid was used again


@pytest.mark.parametrize("pattern", ["wandb/*run-2*/*.wandb", "runs/a/*"])
def test_a_file_that_is_cut_off_gives_its_whole_records(written, tmp_path, pattern):
    (source,) = written[0].glob(pattern)
    data = source.read_bytes()
    (cut := tmp_path / source.name).write_bytes(data[: len(data) // 2])
    whole, part = (read(path).curves[0] for path in (source, cut))
    assert 0 < part.steps[-1] < whole.steps[-1] and part.values[0] == whole.values[0]


@pytest.mark.parametrize("name", ["run-a.wandb", "events.out.tfevents.1.a.1.0"])
def test_a_damaged_file_costs_only_its_own_curves(tmp_path, name):
    (damaged := tmp_path / name).write_bytes(b"\xff" * 100)
    (log := tmp_path / "log").write_text("step 1 loss 0.5\nstep 2 loss 0.4\n")
    found = read(damaged, log)
    assert found.curves[0].values == (0.5, 0.4) and name in found.problems[0]


@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_lightnings_csv_is_found_under_the_jobs_id(tmp_path, mark, ending):
    (folder := tmp_path / "lightning_logs/version_9").mkdir(parents=True)
    lines = ["epoch,step,train_loss,val_loss", "0,4,2.5,", "0,9,1.5,", "0,9,,1.75", "1,14,0."]
    (folder / "metrics.csv").write_bytes((mark + ending.join(lines)).encode())
    place = RunPlace(("9",), str(tmp_path), time.time() - 60, time.time())
    found = {each.name: (each.steps, each.values) for each in read(place=place).curves}
    assert found == {"train_loss": ((4, 9), (2.5, 1.5)), "val_loss": ((9,), (1.75,))}
    assert not read(place=place._replace(ids=("10",))).curves


def test_lightnings_csv_is_found_under_the_version_that_its_bar_shows(tmp_path):
    for version in "23":
        (folder := tmp_path / f"lightning_logs/version_{version}").mkdir(parents=True)
        (folder / "metrics.csv").write_text(f"epoch,lr-SGD,step,acc\n,0.1,9,\n0,,9,0.{version}\n")
    (log := tmp_path / "log").write_text(
        "Epoch 0:   1%|  | 1/100 [00:00<00:01, 90.3it/s, v_num=2]\r"
    )
    place = RunPlace(("9",), str(tmp_path), time.time() - 60, time.time())
    assert named(read(log, place=place).curves, "acc").values == (0.2,)
    assert not read(place=place).curves


TABLE = "step,loss\n10,2.5\n20,1.5\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE.strip(), TABLE.replace("\n", "\r"), TABLE.replace(",", "\t"), f"My run\n\n{TABLE}",
        "sep=;\n" + TABLE.replace(",", ";").replace(".", ","), TABLE.replace("step", "Step"),
        TABLE.replace("step", "epoch"), TABLE.replace("loss", "loss\n-,nats"), ",step,loss\n0,10,2.5\n1,20,1.5\n",
    ],
)  # fmt: skip
def test_a_csv_as_other_programs_save_it(tmp_path, text):
    (path := tmp_path / "RUN.CSV").write_bytes(text.encode())
    assert [each[:4] for each in read(path).curves] == [("loss", "csv", (10, 20), (2.5, 1.5))]


@pytest.mark.parametrize(("step", "delimiter"), [("1,250", ","), ("1 250", ";"), ("1.250", ";")])
def test_a_separator_that_may_mean_two_things_is_refused(tmp_path, step, delimiter):
    (path := tmp_path / "run.csv").write_text(f'step{delimiter}loss\n"{step}"{delimiter}2\n')
    assert not (found := read(path)).curves and f"'{step}'" in found.problems[0]


def test_hydras_overrides_are_those_of_the_task_and_hide_keys(tmp_path):
    (folder := tmp_path / "2/.hydra").mkdir(parents=True)
    (folder / "hydra.yaml").write_text("hydra:\n  job:\n    id: '66_2'\n")
    (folder / "overrides.yaml").write_text("- lr=0.3\n- +api_key=abcdef123456\n")
    assert read(tmp_path / ".submitit/66_2/66_2_0_log.out").overrides == (
        ("lr", "0.3"),
        ("api_key", "[hidden]"),
    )
    assert not read(tmp_path / ".submitit/67_2/67_2_0_log.out").overrides


def test_lightnings_csv_in_the_folder_of_a_hydra_task_is_that_tasks(tmp_path):
    for task in "12":
        (hydra := tmp_path / task / ".hydra").mkdir(parents=True)
        (hydra / "hydra.yaml").write_text(f"hydra:\n  job:\n    id: '66_{task}'\n")
        (folder := tmp_path / task / "csv/version_0").mkdir(parents=True)
        (folder / "metrics.csv").write_text(f"step,acc\n9,0.{task}\n")
    place = RunPlace(("9",), str(tmp_path), time.time() - 60, time.time())
    found = read(tmp_path / ".submitit/66_2/66_2_0_log.out", place=place)
    assert named(found.curves, "acc").values == (0.2,)
    assert not read(tmp_path / ".submitit/67_2/67_2_0_log.out", place=place).curves
