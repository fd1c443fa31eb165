"""`gpuview why` on logs of 100 MB."""

import json
import os
import subprocess
import time
from random import Random
from statistics import median

from gpuview.logs.causes import KEYWORDS
from tests.support.logs import steps, traceback

SIZE, RUNS = 100_000_000, 5
CAUSE = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
END = (
    "[rank0]:[E301 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout\n"
    "srun: error: gpu02: task 1: Exited with exit code 1\n"
)
_WORDS = [f"{a}{b}{c}" for a in "ghklmprst" for b in ("u", "o", "i") for c in "nmrstlwz"]
NOISE = {
    "NCCL's chatter": lambda n, _: f"gpu01:77:91 [{n % 8}] NCCL INFO AllReduce: opCount {n:x} count 4096\n",
    "other ranks' steps": lambda n, _: f"[rank{n % 8}] step {n}/9000000 loss 0.{n % 9973:04} lr 3e-4\n",
    "a progress bar": lambda n, _: f"\r {n % 100}%|███▌      | {n}/9000000 [10:01<20:02, 3.10it/s]",
    "text, no two lines alike": lambda _, random: " ".join(random.choices(_WORDS, k=16)) + "\n",
}  # fmt: skip


def _write(path, noise):
    random = Random(1)
    with path.open("w") as file:
        file.write(steps(1, 100) + traceback(CAUSE, "[rank3]: "))
        for start in range(0, SIZE, 10_000):
            file.write("".join(noise(n, random) for n in range(start, start + 10_000)))
            if file.tell() >= SIZE:
                break
        file.write("\n" + END)


def _timed(*argv):
    started = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output


def logs(bench):
    """a cause at the start of a log of 100 MB, against `grep -ciE` with gpuview's keywords"""
    path = bench.folder / "train.log"
    for name, noise in NOISE.items():
        _write(path, noise)
        ours = [_timed(bench.ours / "gpuview", "why", path, "--json") for _ in range(RUNS)]
        grep_s = median(_timed("grep", "-ciE", "|".join(KEYWORDS), path)[0] for _ in range(RUNS))
        assert all(CAUSE in json.loads(output)["rows"][0]["cause_line"] for *_, output in ours)
        seconds, peak_mb = median(each[0] for each in ours), max(each[1] for each in ours)
        print(f"  {name:26} {seconds:.2f} s, {seconds / grep_s:.1f}x grep, {peak_mb:.0f} MB")
