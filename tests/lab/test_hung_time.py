"""Which spins count as hung time, with a real Prometheus and made-up records of the runs."""

import time

import pytest

from gpuview.model.history import History
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Span
from gpuview.model.settings import Settings
from gpuview.model.units import HOUR
from gpuview.sources.telemetry.gpu_time import _Loader
from gpuview.sources.telemetry.prometheus import Prometheus
from gpuview.views.history.columns import HISTORY
from tests.analysis.test_history import ran
from tests.support.commands import eventually
from tests.support.prometheus import Backfill, prometheus, victoria_metrics
from tests.support.states import node, nodes_of, state_of

pytestmark = [pytest.mark.lab, pytest.mark.host]

WORKS, SPINS, STOPPED = (98, 580), (100, 122), (0, 70)


def falls_to(reading):
    return lambda age: reading if age < 180 else WORKS


# Each job's state, what each of its nodes' one GPU does by age in minutes, and its hours that are
# hung, idle, and perhaps hung.
JOBS = {
    "still hangs": ("RUNNING", [falls_to(SPINS)], 3, 0, 0),
    "a rank died": ("TIMEOUT", [falls_to(SPINS), falls_to(STOPPED)], 3, 3, 0),
    "a rank works": ("TIMEOUT", [falls_to(SPINS), falls_to(WORKS)], 0, 0, 0),
    "went on": ("TIMEOUT", [lambda age: SPINS if 14 < age < 180 else WORKS], 0, 0, 0),
    "completed": ("COMPLETED", [falls_to(SPINS)], 0, 0, 0),
    "light, or hung from its start": ("TIMEOUT", [lambda _: SPINS] * 2, None, 0, 10),
    "the same, and still runs": ("RUNNING", [lambda _: SPINS], None, 0, 5),
    "light, and completed": ("COMPLETED", [lambda _: SPINS], 0, 0, 0),
    "failed in a spin": ("FAILED", [falls_to(SPINS)], None, 0, 3),
    "works": ("TIMEOUT", [lambda _: WORKS], 0, 0, 0),
}


@pytest.mark.parametrize("server", [prometheus, victoria_metrics])
def test_only_a_hang_beyond_doubt_is_waste(tmp_path, server):
    fill, runs = Backfill(time.time(), minutes=300), []
    start = fill.end - 5 * HOUR
    for number, (name, (state, gpus, *_)) in enumerate(JOBS.items(), 1):
        names = tuple(f"n{number}{at}" for at in range(len(gpus)))
        for host, gpu in zip(names, gpus, strict=True):
            labels = {
                "Hostname": host,
                "gpu": 0,
                "hpc_job": number,
                "modelName": "NVIDIA H100 80GB HBM3",
            }
            fill.add("DCGM_FI_DEV_GPU_UTIL", labels, lambda age, gpu=gpu: gpu(age)[0])
            fill.add("DCGM_FI_DEV_POWER_USAGE", labels, lambda age, gpu=gpu: gpu(age)[1])
        end = None if state == "RUNNING" else fill.end
        run = ran(number, start, fill.end, nodes=names, gpus=len(gpus))
        runs.append(run._replace(name=name, state=state, end=end))
    with server(fill, tmp_path) as url:
        settings = Settings(prometheus=url)
        loader = _Loader(Prometheus(settings), settings)
        query = HistoryQuery(start=start, end=fill.end)
        window = eventually(lambda: (read := loader.read(query)).rows and read)
    state = state_of(
        slurm_history=History(tuple(runs), window=Span(start, fill.end)),
        slurm_nodes=nodes_of(*(node(count=1, name=name) for run in runs for name in run.nodes)),
        prometheus_sums=(HistoryQuery(), window),
    )
    rows = {row.job.name: row for row in state.runs[HistoryQuery()]}
    for name, (_, _, *expected) in JOBS.items():
        hours = [
            HISTORY.fields[f"{part}_gpu_hours"].value(rows[name])
            for part in ("hung", "idle", "maybe_hung")
        ]
        assert hours == pytest.approx(expected, abs=0.4), name


def test_low_power_is_judged_by_the_exporters_own_limit(tmp_path):
    fill = Backfill(time.time(), minutes=120)
    for host, limit_w in ("low", 700), ("full", 130):
        labels = {"instance": f"{host}:9835", "uuid": host}
        fill.add("nvidia_smi_utilization_gpu_ratio", labels, 1)
        fill.add("nvidia_smi_power_draw_watts", labels, 122)
        fill.add("nvidia_smi_enforced_power_limit_watts", labels, limit_w)
    with prometheus(fill, tmp_path) as url:
        settings = Settings(prometheus=url)
        loader = _Loader(Prometheus(settings), settings)
        query = HistoryQuery(start=fill.end - HOUR, end=fill.end)
        window = eventually(lambda: (read := loader.read(query)).rows and read)
    assert [(spin.nodes, spin.end - spin.start) for spin in window.unjudged_spins] == [({"low"}, HOUR)]  # fmt: skip
