"""Runs gpuview at a fixed time, once for each line of input, which is a JSON list of arguments.

It answers each with a line of JSON: the exit status, stdout and stderr. A start of Python for each
of some thousand runs would take minutes, so each run is a fork.
"""

import contextlib
import io
import json
import os
import pwd
import sys
import tempfile
import time
import traceback

NOW = 1798220000  # 2026-12-25 17:33 UTC, a few minutes after the last capture in tests/fixtures


class StopAtOutput(io.StringIO):
    def write(self, _text):
        raise SystemExit


def warm_up(main, *arguments):
    """Lets gpuview import its modules, and stops it before it can end this process."""
    sys.argv = ["gpuview", *arguments]
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(StopAtOutput()):
        main()


def run_and_exit(main, arguments, out, err):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(out.fileno(), 1)
    os.dup2(err.fileno(), 2)
    sys.argv = ["gpuview", *arguments]
    try:
        status = main()
    except SystemExit as leaving:
        status = leaving.code
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status or 0)


def serve():
    # The captures hold uids, which this machine may have given to anybody.
    pwd.getpwuid = {os.getuid(): pwd.getpwuid(0)}.__getitem__
    time.time = lambda: float(NOW)  # before the import, which may keep a reference to it
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(min(seconds, 0.01))  # the clock would not move meanwhile
    from gpuview.__main__ import main
    from gpuview.sources.demo.cluster import Cluster

    # The golden files hold the demo's jobs as they were released, before it gained these.
    Cluster.my_runs_in_trouble = lambda *_: {}
    warm_up(main, "--version")
    warm_up(main, "doctor", "--json")
    warm_up(main, "--demo", "jobs", "--json", "--filter", "gpus>1")
    for line in sys.stdin:
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            if not (child := os.fork()):
                run_and_exit(main, json.loads(line), out, err)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0)
            err.seek(0)
            print(json.dumps([status, out.read().decode(), err.read().decode()]), flush=True)


if __name__ == "__main__":
    serve()
