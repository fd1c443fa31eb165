"""Ranks that meet in a folder, with no library: plain_ranks.py FOLDER [save]

Once FOLDER/trouble exists, the last rank blocks on a FIFO, or with `save` writes a long checkpoint.
"""

import os
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])
RANK = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
SIZE = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
RUN = os.environ.get("SLURM_RESTART_COUNT", "0")


def barrier(step):
    (FOLDER / f"at-{RUN}-{step}-{RANK}").touch()
    while not all((FOLDER / f"at-{RUN}-{step}-{rank}").exists() for rank in range(SIZE)):
        time.sleep(0.05)


def fetch_shard():
    os.mkfifo(path := FOLDER / f"shard-{RUN}")
    with open(path) as file:
        return file.read()


def save_checkpoint():
    time.sleep(600)


def main():
    for step in range(1, 10**6):
        if RANK == SIZE - 1 and step > 10 and (FOLDER / "trouble").exists():
            save_checkpoint() if "save" in sys.argv else fetch_shard()
        barrier(step)
        time.sleep(0.2)
        if not RANK:
            print(f"step {step} loss {1 / step:.4f}", flush=True)


main()
