"""Data-parallel training with 2 MB of gradients. Its argument is the seconds that loading a batch takes."""

import sys
import time

import fairpack_job
import torch
import torch.distributed as dist

WIDTH, BATCH = 700, 4
STAND_IN_GPU_S = 0.1


class Examples(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(float(sys.argv[1]) / BATCH)
        return torch.randn(WIDTH)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for inputs in fairpack_job.batches(torch.utils.data.DataLoader(Examples(), BATCH)):
    time.sleep(STAND_IN_GPU_S)
    model(inputs).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    fairpack_job.progress(BATCH * dist.get_world_size())
