"""A small training run that goes wrong in the way that its argument names. See `torch-logs`."""

import ctypes
import logging
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, TensorDataset
from tqdm import tqdm

WAY = sys.argv[1]
FAILING_STEP = 20


class Pictures(Dataset):
    def __init__(self, is_culprit):
        self.is_culprit = is_culprit

    def __len__(self):
        return 8 * (100_000 if WAY == "slow" else 40)

    def __getitem__(self, at):
        if self.is_culprit and at == 8 * FAILING_STEP:
            if WAY == "missing-file":
                open(f"/data/pictures/{at:06}.jpg").close()
            if WAY == "shared-memory":
                return torch.ones(2**24)
        return torch.randn(16)

    @staticmethod
    def collate(items):
        return max(items, key=len) if len(items[0]) > 16 else torch.stack(items)


def go_wrong(model, batch):
    if WAY == "key-error":
        print({"loss": 0.3}["val_loss"])
    elif WAY == "shape":
        model(batch[:, :7])
    elif WAY == "segfault":
        ctypes.string_at(0)
    elif WAY == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif WAY == "hang":
        time.sleep(3600)
    elif WAY == "host-oom":
        print(len([torch.ones(2**25) for _ in range(100)]))
    elif WAY == "disk-full":
        with open("/dev/full", "wb") as file:
            torch.save(torch.ones(2**20), file)
    elif WAY == "import":
        __import__("flash_attn")
    elif WAY == "nan":
        with torch.autograd.detect_anomaly():
            (model(batch).sum() * 0 - 1).sqrt().backward()
    elif WAY == "outlived":
        try:
            open("/data/cache/index.json").close()
        except OSError:
            logging.exception("no cache, going on without it")


def train(rank=None):
    if rank is not None:
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="localhost")
    dist.init_process_group("gloo", timeout=timedelta(seconds=25))
    is_culprit = dist.get_rank() == dist.get_world_size() - 1
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = DataLoader(Pictures(is_culprit), 8, num_workers=1, collate_fn=Pictures.collate)
    for step, batch in enumerate(tqdm(loader, "train", disable=dist.get_rank() > 0)):
        if is_culprit and step == FAILING_STEP:
            go_wrong(model, batch)
        loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.05)
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}/{len(loader)} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


def train_with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(16, 1)

        def training_step(self, batch, at):
            assert (self.current_epoch, at, self.global_rank) != (2, 9, 1), "labels out of range"
            time.sleep(0.05)
            return self.layer(batch[0]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=5, logger=False
    )
    trainer.fit(Model(), DataLoader(TensorDataset(torch.randn(320, 16)), 8))


if __name__ == "__main__":
    if WAY == "lightning":
        train_with_lightning()
    elif "--spawn" in sys.argv:
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        train()
