"""Trains the tiny model under whichever strategy the wrapper chose."""

import socket

import fairpack_job
import tiny
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.functional import mse_loss


def train(model, plan, data_rank):
    optimizer = torch.optim.SGD(model.parameters(), tiny.RATE)
    for step in range(tiny.STEPS):
        for inputs, targets in tiny.micro_batches(step, plan, data_rank):
            (mse_loss(model(inputs), targets) / plan.accumulation).backward()
        optimizer.step()
        optimizer.zero_grad()
    return tiny.loss_after_training(model)


def ddp(model, plan):
    return train(torch.nn.parallel.DistributedDataParallel(model), plan, dist.get_rank())


def fsdp(model, plan):
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (plan.data_parallel,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return train(model, plan, dist.get_rank())


def tp(model, plan):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (plan.tensor_parallel,))
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return train(model, plan, 0)


def pp(model, plan):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank = dist.get_rank()
    stage = PipelineStage(model[rank], rank, plan.pipeline_parallel, torch.device("cpu"))
    schedule = Schedule1F1B(stage, plan.accumulation, loss_fn=mse_loss)
    optimizer = torch.optim.SGD(model[rank].parameters(), tiny.RATE)
    for step in range(tiny.STEPS):
        inputs, targets = tiny.batch(step)
        schedule.step(inputs) if rank == 0 else schedule.step(target=targets)
        optimizer.step()
        optimizer.zero_grad()
    for owner, block in enumerate(model):
        for parameter in block.parameters():
            dist.broadcast(parameter.data, owner)
    return tiny.loss_after_training(model)


plan = fairpack_job.strategy()
dist.init_process_group("gloo")
by_sharding = {"ddp": ddp, "fsdp": fsdp}[plan.sharding]
strategy = pp if plan.pipeline_parallel > 1 else tp if plan.tensor_parallel > 1 else by_sharding
loss = strategy(tiny.new_model(), plan)
tiny.report(loss=loss, strategy=strategy.__name__, host=socket.gethostname(), world=dist.get_world_size())
dist.barrier()
dist.destroy_process_group()
