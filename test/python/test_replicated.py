"""Tests tables in several processes, and under Lightning."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from model_support import FORMS, assert_twins, batch, twins

from tote.torch import optim

PROGRAM = Path(__file__).parent / "programs" / "replicated.py"


def test_ddp_fsdp_and_distributed_checkpoints(device, tmp_path):
    ranks = 2 if device.type == "cpu" else 1  # NCCL allows one rank on a card.
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, PROGRAM, str(rank), str(ranks), tmp_path, str(device)], env=environment
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("form", FORMS)
def test_lightning_with_accumulation_clipping_and_weight_averaging(device, form, tmp_path):
    lightning = pytest.importorskip("pytorch_lightning")

    class Task(lightning.LightningModule):
        def __init__(self, model, make_optimizer):
            super().__init__()
            self.model, self.make_optimizer = model, make_optimizer

        def training_step(self, ids):
            return (self.model(*ids) - 1).square().mean()

        def configure_optimizers(self):
            optimizer = self.make_optimizer(self.parameters(), lr=0.1, eps=0.01)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    plain, ours = twins(form, device)
    start = ours.tables()[0].detach().clone()
    for model, make_optimizer in (plain, torch.optim.Adagrad), (ours, optim.Adagrad):
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=1,
            max_epochs=2,
            accumulate_grad_batches=2,
            gradient_clip_val=0.5,
            callbacks=[lightning.callbacks.WeightAveraging(use_buffers=False)],
            default_root_dir=tmp_path,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Task(model, make_optimizer), Batches())
    assert_twins(plain, ours)
    assert not torch.equal(ours.tables()[0].cpu(), start.cpu())


class Batches:
    def __iter__(self):
        return (batch("cpu", seed) for seed in range(4))

    def __len__(self):
        return 4
