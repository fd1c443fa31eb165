"""A stand-in for a Prometheus that scrapes dcgm-exporter on the nodes of `generated.slurm`.

Its figures move when it is told, and it answers in a few milliseconds, where a real one would take
a core for a second. It knows the shapes of gpuview's queries, not PromQL.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

UTIL = "DCGM_FI_DEV_GPU_UTIL"
# Memory stays under 10%, so that a percentage of two digits on screen is a utilisation.
OTHERS = {
    "FB_USED": 4000,
    "FB_FREE": 77_000,
    "FB_RESERVED": 920,
    "POWER_USAGE": 250,
    "GPU_TEMP": 61,
}
METRICS = {UTIL: None} | {f"DCGM_FI_DEV_{name}": value for name, value in OTHERS.items()}
HELD = 5  # of each node's eight


def band(turn):
    """A busy GPU's utilisation lies in it. One turn's figures tell themselves from the last's."""
    return range(20 + 20 * (turn % 4), 40 + 20 * (turn % 4))


class Server:
    def __init__(self, folder):
        self.turn_file, self.log = folder / "turn", folder / "queries"
        self.url = None

    def move(self, turn):
        (draft := self.turn_file.with_suffix(".new")).write_text(str(turn))
        draft.replace(self.turn_file)

    def queries(self):
        return len(self.log.read_text().splitlines())


@contextmanager
def moving_prometheus(folder, nodes):
    """In a process of its own, so that it never holds up the stopwatch."""
    server = Server(folder)
    server.move(0)
    server.log.touch()
    argv = [sys.executable, "-I", __file__, folder, str(nodes)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            server.url = f"http://127.0.0.1:{int(process.stdout.readline())}"
            yield server
        finally:
            process.kill()


@cache
def _labels(nodes, name, kept):
    """Of each GPU, as JSON."""

    def of(node, gpu):
        labels = {
            "__name__": name, "Hostname": f"n{node:04}", "instance": f"n{node:04}:9400", "gpu": str(gpu),
            "device": f"nvidia{gpu}", "UUID": f"GPU-{8 * node + gpu:036}", "modelName": "NVIDIA A100",
            "hpc_job": gpu < HELD and str(1_000_000 + gpu * nodes + node),
        }  # fmt: skip
        return json.dumps({k: v for k, v in labels.items() if v and (not kept or k in kept)})

    return [of(node, gpu) for node in range(nodes) for gpu in range(8)]


def _series(form, nodes, turn):
    query, figures = form["query"], band(turn)
    names = [name for name in METRICS if name in query]
    if query.startswith("count by (__name__)"):
        for name in names:
            yield json.dumps({"metric": {"__name__": name}, "value": [int(form["time"]), "1"]})
        return
    if " != " in query:  # no GPU's Xid changes
        return
    by, below = re.search(r"by \(([^)]*)\)", query), re.search(r"< ([\d.]+)$", query)
    kept = by and frozenset(by[1].split(","))

    @cache
    def points(name, phase):
        """The phase of a GPU that does nothing is None."""

        def at(time, step):
            if "timestamp(" in query:
                return [time, str(time)]
            if name == UTIL:
                return [time, "0" if phase is None else str(figures[(phase + step) % len(figures)])]
            return [time, str(METRICS[name] + turn)]

        if "time" in form:
            return f'"value":{json.dumps(at(int(form["time"]), 0))}'
        times = range(int(form["start"]), int(form["end"]) + 1, int(form["step"]))
        return f'"values":{json.dumps([at(time, step) for step, time in enumerate(times)])}'

    for name in names:
        shown = None if "_over_time" in query else name
        for number, labels in enumerate(_labels(nodes, shown, kept)):
            # On every tenth node, the jobs hold their GPUs idle.
            quiet = number % 8 >= HELD or number // 8 % 10 == 9
            if quiet or not below:
                yield f'{{"metric":{labels},{points(name, None if quiet else number % 19)}}}'


def serve(server, nodes):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            result = ",".join(_series(form, nodes, int(server.turn_file.read_text())))
            body = f'{{"status":"success","data":{{"result":[{result}]}}}}'.encode()
            with open(server.log, "a") as log:
                print(form["query"], file=log)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(listener.server_port, flush=True)
    listener.serve_forever()


if __name__ == "__main__":
    serve(Server(Path(sys.argv[1])), int(sys.argv[2]))
