"""The script that `test_train.py` starts under torchrun, with a folder and the flags of `train`.

It trains one run without interruption. It then trains another, sends Ctrl-C to the second process
only, and resumes. After every epoch, both processes must have the same weights.
"""

import signal
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from models.training.trainer import Trainer
from tests.models.samples import command

folder, flags = Path(sys.argv[1]), sys.argv[2:]
train_epoch = Trainer.train_epoch


def checked_epoch(trainer, epoch, go_on):
    if interrupt and epoch == 2 and trainer.team.rank == 1:
        signal.raise_signal(signal.SIGINT)
    losses = train_epoch(trainer, epoch, go_on)
    weights = torch.nn.utils.parameters_to_vector(trainer.model.network.parameters())
    assert torch.equal(weights, trainer.team.from_leader(weights.detach()))
    return losses


dist.init_process_group("gloo")
with mock.patch.object(Trainer, "train_epoch", checked_epoch):
    for interrupt, out in [(False, "unbroken"), (True, "resumed"), (False, "resumed")]:
        status = command("train", *flags, "--out", folder / out, "--resume")
        assert status == (130 if interrupt and dist.get_rank() == 0 else 0)
dist.destroy_process_group()
