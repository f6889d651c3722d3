"""Trains the tiny model with a Trainer that is told nothing of nodes, devices or accumulation."""

import os
import socket
import time
from pathlib import Path

import fairpack_job
import lightning
import tiny
import torch


class Tiny(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = tiny.new_model()

    def training_step(self, place):
        inputs, targets = tiny.micro_batches(self.global_step, plan, self.global_rank)[place]
        return torch.nn.functional.mse_loss(self.model(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), tiny.RATE)

    def train_dataloader(self):
        """Data is chosen by step, because Lightning does not restore a loader's place."""
        return torch.utils.data.DataLoader(range(plan.accumulation), batch_size=None)

    def on_train_batch_start(self, *_):
        while self.global_step == 2 and "SLURM_RESTART_COUNT" not in os.environ:
            Path(f"waiting.{self.global_rank}").touch()
            time.sleep(0.1)


plan, module = fairpack_job.strategy(), Tiny()
trainer = lightning.Trainer(
    max_steps=tiny.STEPS, use_distributed_sampler=False, logger=False, enable_progress_bar=False
)
trainer.fit(module)
tiny.report(loss=tiny.loss_after_training(module.model), host=socket.gethostname(), world=trainer.world_size)
