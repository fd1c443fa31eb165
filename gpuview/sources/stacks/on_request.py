"""Asks programs that `gpuview record -- COMMAND` has started to write their own stacks.

Python's faulthandler has crashed threaded programs, so each is asked once, and never sampled.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterable, Mapping

from gpuview.model.units import MIB
from gpuview.sources.procfs import read_proc
from gpuview.sources.stacks.identity import open_files
from gpuview.stacks.formats import Threads, parse_faulthandler

# These two must agree with hook/sitecustomize.py.
SIGNAL = signal.SIGRTMIN + 17
FILE_NAME = "gpuview-stacks-{pid} (deleted)"
ANSWER_WITHIN_S = 0.3


def with_hook(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment in which every Python program listens for the signal."""
    folder = os.path.join(os.path.dirname(__file__), "hook")
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, (folder, env.get("PYTHONPATH"))))}


def ask(pids: Iterable[int]) -> dict[int, Threads]:
    """Returns the stacks of those of the processes that listen. No other gets a signal."""
    found = {}
    with contextlib.ExitStack() as open_answers:
        answers = {}
        for pid in pids:
            with contextlib.suppress(OSError):
                if (descriptor := _answer_descriptor(pid)) is not None and _has_handler(pid):
                    answer = open_answers.enter_context(open(f"/proc/{pid}/fd/{descriptor}", "rb"))
                    answer.seek(0, os.SEEK_END)
                    os.kill(pid, SIGNAL)
                    answers[pid] = answer
        time.sleep(ANSWER_WITHIN_S if answers else 0)
        for pid, answer in answers.items():
            if threads := parse_faulthandler(answer.read(MIB).decode(errors="replace")):
                found[pid] = threads
    return found


def _answer_descriptor(pid: int) -> int | None:
    # In a container, a process may know itself by another pid.
    own_pids = re.findall(r"^NSpid:.*\s(\d+)$", read_proc(pid, "status"), re.MULTILINE)
    name = FILE_NAME.format(pid=own_pids[0] if own_pids else pid)
    files = open_files(pid).items()
    return next((at for at, path in files if os.path.basename(path) == name), None)


def _has_handler(pid: int) -> bool:
    caught = re.search(r"^SigCgt:\s*([0-9a-f]+)", read_proc(pid, "status"), re.MULTILINE)
    return bool(caught and int(caught[1], 16) >> (SIGNAL - 1) & 1)
