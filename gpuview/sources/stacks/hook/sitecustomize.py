"""Makes a Python program write its stacks when gpuview asks, where ptrace is restricted.

`gpuview record -- COMMAND` puts this folder on PYTHONPATH. The file runs in the user's own
interpreter, of any version from 3.7 on, so it imports nothing of gpuview's and must never fail.
"""

import os
import sys


def _listen() -> None:
    import faulthandler
    import signal

    # The open file, which has no name left, also tells gpuview that the signal is safe to send.
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"gpuview-stacks-{os.getpid()}")
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    os.unlink(path)
    faulthandler.register(signal.SIGRTMIN + 17, descriptor)


def _try_to_listen() -> None:
    try:
        _listen()
    except Exception:
        return


def _run_the_sites_own() -> None:
    """Imports the sitecustomize that this one hides, if there is one."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = this
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    _try_to_listen()
    os.register_at_fork(after_in_child=_try_to_listen)
    _run_the_sites_own()
