"""The bytes that the real controller sends, counted by a proxy. LAB_JOBS sets the queue's size."""

import contextlib
import os
import re
import socket
import socketserver
import threading
import time

import pytest

from tests.lab.support import GPUVIEW, SLURM_DIR, app, rows, run, slurm_job, squeue
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab

JOBS = int(os.environ.get("LAB_JOBS", 1000))


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.port, self.replies = port, []

    def bytes_for(self, *argv):
        self.replies.clear()
        run("alice", *argv, check=False)
        return sum(self.replies)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        def forward(source, target, sizes):
            with contextlib.suppress(OSError):  # the other direction has closed the sockets
                while data := source.recv(1 << 16):
                    sizes.append(len(data))
                    target.sendall(data)

        with socket.create_connection(("127.0.0.1", self.server.port)) as controller:
            threading.Thread(
                target=forward, args=[self.request, controller, []], daemon=True
            ).start()
            forward(controller, self.request, self.server.replies)


@pytest.fixture
def proxy(public, monkeypatch):
    submit = f"seq {JOBS} | xargs -P4 -I@ sbatch -H -Q -J many --gres=gpu:1 --wrap true"
    config = (SLURM_DIR / "etc/slurm.conf").read_text()
    port = re.search(r"SlurmctldPort=(\d+)", config)
    try:
        run("bob", "sh", "-c", submit)
        with Proxy(int(port[1])) as server, monkeypatch.context() as patch:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            (public / "slurm.conf").write_text(config.replace(port[0], f"SlurmctldPort={server.server_address[1]}"))  # fmt: skip
            patch.setenv("SLURM_CONF", str(public / "slurm.conf"))
            yield server
            server.shutdown()
    finally:
        run("root", "scancel", "--name=many")


def test_a_question_costs_no_more_than_it_needs(proxy, gpu01):
    whole = proxy.bytes_for("squeue", "-a", "-t", "all")
    mine = proxy.bytes_for("squeue", "--me", "-t", "all")  # with those that earlier tests ran
    small = "jobs --me", "jobs -j 11", "gpus", "procs", "jobs --here", "doctor"
    costs = {
        report: proxy.bytes_for(GPUVIEW, *report.split()) for report in (*small, "free", "jobs")
    }
    with app("--tab", "jobs") as terminal:
        terminal.sees("train-1gpu", "slurm ")
        time.sleep(3)  # the shortest gap between two polls
        direct = ("env", f"SLURM_CONF={SLURM_DIR}/etc/slurm.conf")
        job_id = run("alice", *direct, "sbatch", "--parsable", "-w", "gpu01", "--gres=gpu:1", "-J", "new", "--wrap", "sleep 60").stdout.strip()  # fmt: skip
        eventually(lambda: squeue(job_id) == "RUNNING")
        proxy.replies.clear()
        terminal.send(f"r/job:{job_id}")
        terminal.sees(f"Job {job_id} ─", "from nvml")
        costs["a poll"] = sum(proxy.replies)
        run("alice", "scancel", job_id)
    print({"squeue": whole, "squeue --me": mine} | costs)
    assert whole > 400 * JOBS and max(costs[report] for report in small) < 50_000 + 2 * mine
    assert max(costs["free"], costs["jobs"], costs["a poll"]) < 1.2 * whole
    eventually(lambda: squeue(job_id) == "CANCELLED")


def test_a_job_with_no_process_here_is_still_found(gpu01):
    run("bob", "salloc", "--no-shell", "-J", "bare", "-w", "gpu01", "--gres=gpu:1")
    try:
        assert rows("gpus")[3]["users"] == ["bob"]
    finally:
        run("root", "scancel", "--name=bare")
        eventually(lambda: not run("root", "squeue", "-h", "--name=bare").stdout)
    with slurm_job("carol", "-w", "gpu01") as job_id:
        assert set(by("id", rows("jobs", "--here"))) == {"11", "12", job_id}
