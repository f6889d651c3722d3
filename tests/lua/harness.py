"""The real module under Lua 5.1, with stand-ins for what slurmctld gives it."""

import time
from importlib.resources import files

from lupa.lua51 import LuaRuntime

from slurm_plugin.model.cluster import GpuType, JobDefaults
from slurm_plugin.model.table import PartitionEntry, Shape, Table

NO_VAL, NO_VAL16, INFINITE = 0xFFFFFFFE, 0xFFFE, 0xFFFFFFFF
UNSET = {
    **dict.fromkeys(["min_nodes", "max_nodes", "num_tasks", "time_limit", "het_job_offset"], NO_VAL),
    **dict.fromkeys(["cpus_per_task", "ntasks_per_node", "ntasks_per_tres", "shared"], NO_VAL16),
    "default_account": "lab-a",
    "default_qos": "normal",
}
TYPES = {
    "a100": GpuType("a100", 2.2, 40960),
    "v100": GpuType("v100", 1.0, 32768),
    "t4": GpuType("t4", 0.4, 16384),
}
SHAPES = (
    Shape("a100", gpus=2, nodes=2, cpus=16, memory_mib=64000, features=("ampere", "ib")),
    Shape("v100", gpus=4, nodes=2, cpus=32, memory_mib=128000, features=("ib",), free_gpus=(1,)),
    Shape("t4", gpus=8, nodes=2, cpus=64, memory_mib=256000, sockets=2, free_gpus=(8, 8)),
)


def table_with(shapes=SHAPES, defaults=None, **changes):
    types = tuple(dict.fromkeys(shape.gpu_type for shape in shapes))
    partition = PartitionEntry("gpu", types, shapes, defaults=defaults or JobDefaults())
    usual = {"expires_s": int(time.time()) + 3600, "types": TYPES, "partitions": {"gpu": partition}}
    return Table(**usual | changes)


class Plugin:
    def __init__(self, folder):
        self.table_path = folder / "table.txt"
        self.messages, self.errors = [], []
        self.lua = LuaRuntime()
        self.lua.globals().slurm = self.lua.table(
            NO_VAL=NO_VAL,
            NO_VAL16=NO_VAL16,
            INFINITE=INFINITE,
            JOB_SHARED_NONE=0,
            log_user=lambda form, text: self.messages.append(form % text),
            log_error=lambda form, text: self.errors.append(form % text),
        )
        self.module = self.lua.globals().dofile(str(files("slurm_plugin") / "lua/fairpack.lua"))
        self.partitions = self.lua.table(gpu=self.lua.table(flag_default=1, max_time=INFINITE))
        self.publish(table_with())

    def publish(self, table):
        self.table_path.write_text(table.to_text())

    def description(self, lines="", **fields):
        """A batch job, unless `script` is None."""
        return self.lua.table(**UNSET | {"script": f"#!/bin/sh\n{lines}\ntrue\n"} | fields)

    def submit(self, lines="", **fields):
        job = self.description(lines, **fields)
        self.module.submit(job, self.partitions, str(self.table_path))
        return job
