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

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), tiny.RATE)

    def train_dataloader(self):
        step, plan = self.global_step, fairpack_job.strategy()
        return iter(tiny.micro_batches(step, plan, self.global_rank))

    def on_train_epoch_start(self):
        while self.global_step == 2 and "SLURM_RESTART_COUNT" not in os.environ:
            Path(f"waiting.{self.global_rank}").touch()
            time.sleep(0.1)


module = Tiny()
trainer = lightning.Trainer(
    max_steps=tiny.STEPS, reload_dataloaders_every_n_epochs=1, logger=False, enable_progress_bar=False
)
trainer.fit(module)
tiny.report(loss=tiny.loss_after_training(module.model), host=socket.gethostname(), world=trainer.world_size)
