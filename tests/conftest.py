import ctypes
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from gpuview import config
from tests.support.commands import Commands, eventually
from tests.support.nvml import STAND_IN, Scenario

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=150, database=None)
settings.register_profile("long", deadline=None, max_examples=3000, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

os.environ["TZ"] = "UTC"
os.environ["LANG"] = "C.UTF-8"
for name in ("NO_COLOR", "FORCE_COLOR", "LC_ALL", "LC_CTYPE", "GPUVIEW_SITE_CONFIG"):
    os.environ.pop(name, None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of starts compiles gpuview
os.environ["COLUMNS"] = ""  # readline exports one that os.environ does not show
time.tzset()
# A shell starts a background command with SIGINT ignored, and every child would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_real_config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(config, "SITE_FILE", tmp_path / "site.toml")


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """A PATH with nothing on it but the commands that the test puts there."""
    made = Commands(tmp_path / "bin")
    monkeypatch.setenv("PATH", str(made.folder))
    return made


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("the NVML stand-in needs a C compiler (gcc)")
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run([STAND_IN / "build", folder], check=True)
    # Once it is loaded, the binding's own dlopen finds it by name.
    ctypes.CDLL(str(folder / "libnvidia-ml.so.1"))
    return folder


@pytest.fixture
def nvml(nvml_library, tmp_path, monkeypatch):
    scenario = Scenario(tmp_path / "scenario.txt")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library))
    monkeypatch.setenv("FAKE_NVML_SCENARIO", str(scenario.path))
    scenario.write("")
    yield scenario
    scenario.write("")  # lets go of any call that hangs


@pytest.fixture
def holds_driver(tmp_path, monkeypatch):
    """Whether the stand-in has had more calls to start than to shut down."""
    monkeypatch.setenv("FAKE_NVML_CALLS", str(log := tmp_path / "driver-calls"))
    return lambda: log.read_text().count("nvmlInit") > log.read_text().count("nvmlShutdown")


@pytest.fixture
def spawn():
    """Starts processes that end with the test."""
    children = []

    def start(*argv):
        children.append(subprocess.Popen(argv or ["/bin/sleep", "600"]))
        # Popen returns a moment before the kernel has given the child its command line.
        eventually(psutil.Process(children[-1].pid).cmdline)
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()


@pytest.fixture
def user_config(tmp_path):
    path = Path(config.user_file())
    path.parent.mkdir(parents=True)
    return path
