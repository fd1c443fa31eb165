"""The probe that runs on another node, printing readings every two seconds until stdin closes."""

import contextlib
import os
import sys
import threading
import time
from dataclasses import replace

from gpuview.model.gpu import NodeReading
from gpuview.model.process import JobRef, ProcessQuery
from gpuview.model.snapshot import SourceError
from gpuview.sources.nvml.node import Nvml
from gpuview.sources.process_jobs import JobFinder
from gpuview.sources.processes import Processes
from gpuview.sources.telemetry import wire

INTERVAL_S = 2
QUICK_READ_S = 0.5


def serve(only_on: str | None) -> int:
    """Prints readings until stdin closes, unless `only_on` names another node.

    It always returns 0, so that a job's step is recorded as COMPLETED.
    """
    if only_on in (None, os.environ.get("SLURMD_NODENAME")):
        # The readings go in a thread, so that a hung driver cannot prevent the exit.
        threading.Thread(target=_print_readings, daemon=True).start()
        while os.read(sys.stdin.fileno(), 4096):
            pass
    return 0


def _print_readings() -> None:
    nvml = Nvml(quiet_below_pct=0)
    processes = Processes(JobFinder())
    job_id = os.environ.get("SLURM_JOB_ID")
    is_quick = True
    with contextlib.suppress(OSError):
        while True:
            try:
                started = time.monotonic()
                node = nvml.read()
                # The probe cannot tell whether the user is away. So it stays attached to the driver
                # only if attaching is slow, or to follow a running program's Xids and activity.
                is_quick = is_quick and time.monotonic() - started < QUICK_READ_S
                if is_quick and not _has_programs(node):
                    nvml.release()
                host = processes.read(ProcessQuery(node.pids))
                if job_id and not host.own_job:
                    host = replace(host, own_job=JobRef("slurm", job_id))
                line = wire.encode(node, host, time.time())
            except SourceError as error:
                line = wire.encode_error(str(error))
            sys.stdout.write(line + "\n")
            sys.stdout.flush()
            time.sleep(INTERVAL_S)


def _has_programs(node: NodeReading) -> bool:
    return any(use.kind != "G" for gpu in node.devices() for use in gpu.processes or ())
