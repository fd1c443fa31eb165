"""A real PyTorch job over Gloo that hangs, is slow or pauses: torch_ranks.py CASE [FOLDER].

A comment such as `# CASE rank=1` marks the line and the rank that gpuview must name. For a slow
case, `advice=` has words of the right advice. where_score.py runs them all.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from queue import Queue

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

CASE = sys.argv[1]
TROUBLE_AT = 25  # the step
PAUSE_S = 270
spent = Counter()


@contextlib.contextmanager
def timed(activity):
    began = time.monotonic()
    yield
    spent[activity] += time.monotonic() - began


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass  # slow-no-workers advice=num_workers; slow-few-workers advice=more workers; slow-few-cpus advice=CPUs; slow-rank rank=2  # fmt: skip


class Samples:
    def __len__(self):
        return 10**6

    def __getitem__(self, at):
        if CASE == "hang-worker" and RANK == 3 and at > TROUBLE_AT:
            lock = threading.Lock()
            with lock, lock:  # hang-worker rank=3
                pass
        if CASE in ("slow-no-workers", "slow-few-workers", "slow-few-cpus"):
            burn(0.3)
        if CASE == "slow-storage":
            time.sleep(0.5)  # slow-storage advice=disk
        return torch.randn(64, 256)


def fetch_shard(path):
    os.mkfifo(path)
    with open(path) as file:  # hang-fifo rank=2
        return file.read()


def take_lock(path):
    with open(path, "w") as first, open(path, "w") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX)  # hang-flock rank=0


def post_metrics():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).recv(1)  # hang-socket rank=0


def prefetch(queue):
    os.read(os.pipe()[0], 1)  # hang-thread rank=1
    queue.put(None)


def hang():
    match CASE, RANK:
        case "hang-fifo", 2:
            fetch_shard(f"fifo-{os.getpid()}")
        case "hang-sleep", 1:
            time.sleep(10**6)  # hang-sleep rank=1
        case "hang-flock", 0:
            take_lock(f"lock-{os.getpid()}")
        case "hang-socket", 0:
            post_metrics()
        case "hang-barrier", 0:
            dist.barrier(group=OTHER_GROUP)  # hang-barrier rank=0
        case "hang-child", 3:
            subprocess.run(["sleep", "1000000"])  # hang-child rank=3
        case "hang-stopped", 2:
            os.kill(os.getpid(), signal.SIGSTOP)  # hang-stopped rank=2
        case "hang-poll", 1:
            while not os.path.exists("done"): time.sleep(1)  # hang-poll rank=1  # fmt: skip
        case "hang-loop", 3:
            while True: pass  # hang-loop rank=3 kind=stalled  # fmt: skip
        case "hang-thread", 1:
            threading.Thread(target=prefetch, args=[queue := Queue()]).start()
            queue.get()
        case "hang-missing", 0 | 2 | 3:
            dist.barrier()  # hang-missing rank=1
        case "hang-missing", 1:
            if not os.fork():  # a helper that it leaves behind keeps its sockets open
                os.setsid()
                for descriptor in map(int, os.listdir("/proc/self/fd")):
                    with contextlib.suppress(OSError):
                        os.set_inheritable(descriptor, True)
                os.execve("/bin/sleep", ["sleep", "400"], {})
            os._exit(0)


def save_checkpoint(seconds):
    with open(f"checkpoint-{os.getpid()}", "wb", buffering=0) as file:
        for _ in range(round(10 * seconds)):
            file.write(bytes(10_000))
            time.sleep(0.1)  # slow-saving advice=less often


def evaluate(model):
    end = time.monotonic() + PAUSE_S
    while time.monotonic() < end:
        with torch.no_grad():
            model(torch.randn(2048, 256))
        time.sleep(0.05)


def save_to_a_slow_store():
    time.sleep(PAUSE_S)


def tokenize_corpus():
    end = time.monotonic() + PAUSE_S
    while time.monotonic() < end:
        burn(0.02)
        time.sleep(0.1)


def download():
    with open(f"download-{os.getpid()}", "wb", buffering=0) as file:
        for _ in range(PAUSE_S // 2):
            file.write(bytes(500))
            time.sleep(2)


def pause(model):
    busy = f"import time\nend = time.time() + {PAUSE_S}\nwhile time.time() < end: sum(range(10**6)); time.sleep(0.1)"
    match CASE, RANK:
        case "ok-saving", 0:
            save_checkpoint(PAUSE_S)
        case "ok-slow-store", 0:
            save_to_a_slow_store()
        case ("ok-evaluating", 0) | ("ok-all-evaluate", _):
            evaluate(model)
        case "ok-child", 0:
            subprocess.run([sys.executable, "-c", busy])
        case "ok-tokenizing", 0:
            tokenize_corpus()
        case "ok-download", 0:
            download()
        case "ok-thread", 0:
            (writer := threading.Thread(target=save_checkpoint, args=[PAUSE_S])).start()
            writer.join()


def main():
    torch.manual_seed(0)
    width = 2048 if CASE == "slow-on-cpu" else 256
    layers = torch.nn.Linear(256, width), torch.nn.Linear(width, width), torch.nn.Linear(width, 1)
    model = torch.nn.Sequential(*layers)
    model = torch.nn.parallel.DistributedDataParallel(model) if SIZE > 1 else model
    workers = {"hang-worker": 2, "slow-few-workers": 1, "slow-few-cpus": 6, "slow-storage": 2}
    batches = iter(DataLoader(Samples(), None, num_workers=workers.get(CASE, 0)))
    for step in range(1, 10**6):
        with timed("data"):
            batch = next(batches)
        if step == TROUBLE_AT:
            hang()
            pause(getattr(model, "module", model))
        if (CASE, RANK) == ("slow-rank", 2):
            burn(0.3)
        with timed("compute"):
            for _ in range(20 if CASE.startswith("slow") and SIZE == 1 else 1):
                model(batch).sum().backward()  # slow-on-cpu advice=cuda
        if CASE == "slow-saving":
            with timed("saving"):
                save_checkpoint(0.1)
        with timed("other"):
            if not CASE.startswith("slow"):
                time.sleep(45 if CASE == "ok-long-steps" and step > 2 else 1)
            if not RANK and CASE != "ok-silent":
                print(f"step {step}/1000000 loss {1 / step:.4f}", flush=True)
                with open(f"{CASE}.times", "w") as file:
                    json.dump(spent, file)


if __name__ == "__main__":
    RANK = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    SIZE = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
    dist.init_process_group("gloo", rank=RANK, world_size=SIZE)
    OTHER_GROUP = dist.new_group()
    main()
