"""A program that trains with a loader and with its stand-in, and records what each step was given.

Usage: trainers_in_ranks.py FOLDER. Two CPU ranks are forked, and each writes FOLDER/RANK.json.
"""

import json
import os
import socket
import sys
from pathlib import Path

import accelerate
import lightning
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

import pykernels.torch as pkt
from pykernels.torch import _moves

FOLDER = Path(sys.argv[1])
SAMPLES = torch.arange(24.0)


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.make_loader, self.seen = make_loader, []

    def training_step(self, batch):
        self.seen.append([self.current_epoch, str(batch.dtype), batch.tolist()])
        return (self.weight * batch).sum()

    def predict_step(self, batch):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class RecorderWithHook(Recorder):
    def train_dataloader(self):
        return self.make_loader()


class SavingRecorder(Recorder):
    def on_train_batch_end(self, *_):
        self.trainer.save_checkpoint(FOLDER / "last.ckpt")


class Named(data.DataLoader):
    """Lightning can make one again only if it saw the first being made, inside a hook."""

    def __init__(self, samples, size, **options):
        super().__init__(samples, size, **options)


def two_ranks():
    """Left to find out what launched it, Lightning would start MPI if mpi4py is installed."""
    return {
        "accelerator": "cpu",
        "devices": 2,
        "strategy": "ddp",
        "plugins": LightningEnvironment(),
    }


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    return lightning.Trainer(**two_ranks(), enable_checkpointing=False, **quiet, **options)


def fit(loader, **options):
    trainer(max_epochs=2).fit(model := Recorder(), loader, **options)
    return model.seen


def sampler_added(wrap):
    return fit(wrap(data.DataLoader(SAMPLES, 3, shuffle=True)))


def own_sampler(wrap):
    sampler = data.DistributedSampler(SAMPLES, 2, int(os.environ["RANK"]))
    return fit(wrap(data.DataLoader(SAMPLES, 3, sampler=sampler)))


def made_in_a_hook(wrap):
    trainer(max_epochs=2).fit(model := RecorderWithHook(lambda: wrap(Named(SAMPLES, 3))))
    return model.seen


def resumed(wrap):
    trainer(max_steps=1).fit(model := SavingRecorder(), wrap(StatefulDataLoader(SAMPLES, 3)))
    return model.seen + fit(wrap(StatefulDataLoader(SAMPLES, 3)), ckpt_path=FOLDER / "last.ckpt")


def predicted(wrap):
    return trainer().predict(Recorder(), wrap(data.DataLoader(SAMPLES, 3)))


def two_epochs(loader):
    return [[epoch, str(batch.dtype), batch.tolist()] for epoch in range(2) for batch in loader]


def fabric(wrap):
    fabric = lightning.Fabric(**two_ranks())
    fabric.launch()
    return two_epochs(fabric.setup_dataloaders(wrap(data.DataLoader(SAMPLES, 3, shuffle=True))))


def accelerate_outside(wrap):
    loader = wrap(data.DataLoader(SAMPLES, 3, shuffle=True))
    return two_epochs(accelerate.Accelerator(cpu=True).prepare(loader))


def accelerate_inside(wrap):
    """The end of the loader steps the optimizer, and trims the padding from the metrics."""
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    seen = []
    for batch in wrap(accelerator.prepare(data.DataLoader(SAMPLES[:22], 3))):
        with accelerator.accumulate():
            seen.append(
                [accelerator.sync_gradients, accelerator.gather_for_metrics(batch).tolist()]
            )
    return seen


def run_rank(rank, port):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    _moves.crosses = lambda place, target: True  # so that batches are read ahead, as for a GPU
    wraps = {
        "plain": lambda loader: loader,
        "ours": lambda loader: pkt.prefetch(loader, "cpu", dtype=torch.float64),
    }
    cases = sampler_added, own_sampler, made_in_a_hook, resumed, predicted, fabric
    record = {}
    for case in *cases, accelerate_outside, accelerate_inside:
        for name, wrap in wraps.items():
            # Each time, since Lightning removes WORLD_SIZE when it ends.
            os.environ.update({key: str(value) for key, value in place.items()})
            torch.manual_seed(0)
            record.setdefault(case.__name__, {})[name] = case(wrap)
    (FOLDER / f"{rank}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torch.multiprocessing.start_processes(run_rank, (port,), 2, start_method="fork")
