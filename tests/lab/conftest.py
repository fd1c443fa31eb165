import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.lab.site import Site
from tests.lab.support import GPUVIEW, SGE_GPU_HOST, SLURM_DIR, run, sge_processes
from tests.support.commands import eventually
from tests.support.nvml import Scenario

# gpu01 as Slurm knows it: four A100s, with their device files in NVML's order.
GPU01 = ["count = 4", "name = NVIDIA A100-SXM4-80GB", *(f"{n}.minor = {n}" for n in range(4))]


@pytest.fixture(autouse=True)
def _labs(request):
    """Under `make test-lab`, a lab that is not there is a failure."""
    if not GPUVIEW:
        pytest.skip("needs the labs: make test-lab")
    assert os.geteuid() == 0 and "UP" in run("alice", "scontrol", "ping").stdout
    if not request.node.get_closest_marker("host"):
        return
    for host in ("sge-node1", "sge-node2", SGE_GPU_HOST):
        assert sge_processes(host, "sge_execd"), f"the exec daemon of {host} is gone"
    eventually(lambda: run("alice", "qstat", "-f", "-qs", "u").stdout.count("@") == 2, timeout=90)


@pytest.fixture
def public():
    """A folder that the lab's users can reach."""
    folder = Path(tempfile.mkdtemp(prefix="gpuview-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def gpu01(nvml_library, public, monkeypatch):
    """Gives this machine GPUs. Call it with further lines of a scenario."""
    shutil.copy(nvml_library / "libnvidia-ml.so.1", public)
    scenario = Scenario(public / "scenario.txt")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(public))
    monkeypatch.setenv("FAKE_NVML_SCENARIO", str(scenario.path))
    scenario.write("h100x8", "util = 0", *GPU01)
    return lambda *lines: scenario.write("h100x8", "util = 0", *GPU01, *lines)


@pytest.fixture
def calls(public, monkeypatch):
    """Notes each scheduler command on its way to the real one."""
    (folder := public / "bin").mkdir()
    (log := public / "calls").touch()
    log.chmod(0o666)
    for name in "squeue sinfo scontrol sacct sacctmgr sprio qstat qhost qconf qrstat qacct".split():
        (folder / name).write_text(
            f'#!/bin/sh\necho {name} >> {log}\nexec {shutil.which(name)} "$@"\n'
        )
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda: log.read_text().split()


@pytest.fixture
def site(monkeypatch):
    """Makes the lab's second cluster the one that commands reach."""
    monkeypatch.setenv("SLURM_CONF", str(SLURM_DIR / "site/slurm.conf"))
    with Site() as made:
        yield made
