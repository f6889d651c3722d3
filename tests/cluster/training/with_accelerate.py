"""Trains the tiny model with an Accelerator that is told nothing in code."""

import socket

import fairpack_job
import tiny
import torch
from accelerate import Accelerator

accelerator, model = Accelerator(), tiny.new_model()
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), tiny.RATE))
for step in range(tiny.STEPS):
    for inputs, targets in tiny.micro_batches(step, fairpack_job.strategy(), accelerator.process_index):
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.mse_loss(model(inputs), targets))
            optimizer.step()
            optimizer.zero_grad()
tiny.report(loss=tiny.loss_after_training(model), host=socket.gethostname(), world=accelerator.num_processes)
accelerator.end_training()
