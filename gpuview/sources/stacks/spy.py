"""Samples Python stacks with py-spy, which reads a process's memory and never pauses it."""

import os
import shutil
import sysconfig
import tempfile

from gpuview.model.snapshot import SourceError
from gpuview.model.stacks import RESTRICTED
from gpuview.sources.command import Runner
from gpuview.stacks.formats import Threads, parse_speedscope

START_S = 20
SAMPLES_PER_S = range(5, 21)  # of each process
ALL_SAMPLES_PER_S = 320  # of all processes together, which takes about a tenth of a core
MOST_SAMPLES = 600  # of each process

_SCOPE_FILE = "/proc/sys/kernel/yama/ptrace_scope"
_RUNNER = Runner(fix="", drop=("RUST_",))


def sampling_rate(processes: int, seconds: int) -> int:
    rate = max(SAMPLES_PER_S[0], min(SAMPLES_PER_S[-1], ALL_SAMPLES_PER_S // max(1, processes)))
    return min(rate, MOST_SAMPLES // seconds)


def refusal(pid: int) -> str | None:
    """Returns why this process may not be read, or None if it may."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        if os.path.exists(_SCOPE_FILE):
            with open(_SCOPE_FILE) as file:
                if scope := int(file.read()):
                    return f"{RESTRICTED} (ptrace_scope is {scope})"
        return "the kernel does not let its owner read it"
    except OSError:
        return "it has ended"
    return None


def sample(pid: int, seconds: int, rate: int) -> dict[int, Threads]:
    """Returns the stacks of a process and of its descendants, or raises SourceError."""
    # Its folder need not be on the PATH, as with pipx.
    folders = sysconfig.get_path("scripts"), os.environ.get("PATH", "")
    if not (program := shutil.which("py-spy", path=os.pathsep.join(folders))):
        raise SourceError("py-spy is not installed")
    what = "--pid", str(pid), "--subprocesses", "--idle", "--rate", str(rate), "-d", str(seconds)
    try:
        with tempfile.NamedTemporaryFile(prefix="gpuview-") as profile:
            output = "--full-filenames", "--format", "speedscope", "--output", profile.name
            command = program, "record", "--nonblocking", *what, *output
            _RUNNER.run(*command, timeout_s=seconds + START_S).checked("py-spy")
            return parse_speedscope(profile.read())
    except (OSError, ValueError) as error:
        raise SourceError(f"py-spy's profile could not be read: {error}") from None
