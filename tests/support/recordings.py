"""Job scripts with a hurried recorder in them, and recordings as a test describes them."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gpuview.model.recording import RecordingName, SeriesQuery
from gpuview.model.settings import Settings
from gpuview.sources.context import SharedClients, SourceContext
from gpuview.sources.recordings import lines, reader
from gpuview.sources.recordings.folder import file_name, folder_of
from gpuview.sources.recordings.lines import GpuLine, SampleLine
from tests.support.commands import eventually
from tests.support.states import gpu

_HURRIED = """
import sys
from gpuview.__main__ import main
from gpuview.sources.recordings import recorder, standstill
recorder.INTERVAL_S, recorder.CHECK_EVERY_S, recorder.PEAK_EVERY_S = 0.2, 0.1, 0.05
standstill.LEAST_SILENCE_S, standstill.LOOK_GAPS_S = 1, (0.5, 1)
recorder.STUCK_AFTER_S = float(sys.argv.pop(1))
main()
"""
SLURM_JOB = {"SLURM_JOB_ID": "41", "SLURMD_NODENAME": "gpu01", "SLURM_CLUSTER_NAME": "Lab"}


def record(stuck_after_s=60):
    return shlex.join([sys.executable, "-c", _HURRIED, str(stuck_after_s), "record"])


@contextmanager
def job_script(text, **variables):
    """`read line` in it waits until the test calls `communicate`. Its recorders end with it."""
    env = os.environ | SLURM_JOB | {"SLURM_JOB_ID": str(os.getpid())} | variables
    with subprocess.Popen(
        ["/bin/bash", "-c", text], env=env, text=True, start_new_session=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as script:  # fmt: skip
        try:
            yield script
        finally:
            with suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
            eventually(lambda: not recorders(env["SLURM_JOB_ID"]))


def recorders(job_id=None):
    def is_one(process):
        env = process.info["environ"] or {}
        is_of_job = env.get("SLURM_JOB_ID") == (job_id or str(os.getpid()))
        return is_of_job and "record" in process.info["cmdline"]

    return list(filter(is_one, psutil.process_iter(["environ", "cmdline"], ad_value=[])))


def folder():
    return Path(folder_of(Settings()))


def context(**settings):
    return SourceContext(Settings(**settings), SharedClients())


def recordings():
    return reader.open_series(context())(SeriesQuery()).rows


def write_recording(raw_id, started, utils, length_s=600, node="gpu01", cluster=""):
    """Of GPUs with these steady utilisations by index, 2 busy CPUs and 3 GiB of memory."""

    def sample(time_s):
        gpus = [
            GpuLine(place, time_s, time_s * util, None if util else 0, 20_480, util, 20_480)
            for place, util in enumerate(utils.values())
        ]
        return lines.encode(SampleLine(time_s, 2 * time_s, 3072, 3072, gpus))

    name = RecordingName("slurm", cluster, str(raw_id), node, int(started))
    path = folder() / file_name(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = lines.encode_header([gpu(index, uuid=f"GPU-{node}-{index}") for index in utils])
    path.write_bytes(header + b"".join(map(sample, range(0, length_s + 1, 10))))
    os.utime(path, (started + length_s,) * 2)
    return path
