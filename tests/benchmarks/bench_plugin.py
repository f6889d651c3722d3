"""CPU time of one call of the job_submit module under Lua 5.1, with the table of a large site."""

import sys
import tempfile
import time
from pathlib import Path

from slurm_plugin.model.cluster import GpuType
from slurm_plugin.model.table import PartitionEntry, Shape
from tests.lua.harness import Plugin, table_with

TARGET_MS = 1.0
CALLS = 2000

HEADER = (
    "#SBATCH --time=60\n" * 15 + "#FAIRPACK speeds=g0:1,g1:2,g5:3 gpu-mem=8G movable signal=USR1 grace=2m"
)
JOBS = {
    "one GPU": {"tres_per_node": "gres/gpu:1"},
    "directives, 1 MB script": {"tres_per_job": "gres/gpu:8", "lines": HEADER + "\ntrue" * 200_000},
    "interactive": {"tres_per_node": "gres/gpu:4", "script": None},
    "fits no type": {"tres_per_job": "gres/gpu:64", "min_mem_per_node": 10**7},
}


def large_table():
    """20 partitions, each with 6 types on 18 shapes of node and 720 nodes."""
    types = {f"g{index}": GpuType(f"g{index}", 1.0 + index, 40960) for index in range(6)}
    shapes = tuple(
        Shape(name, gpus, 40, 64, 512_000, 2, ("ib", name), free_gpus=(1,) * 10)
        for name in types
        for gpus in (2, 4, 8)
    )
    names = ["gpu", *(f"p{index}" for index in range(19))]
    return table_with(
        types=types, partitions={name: PartitionEntry(name, tuple(types), shapes) for name in names}
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        plugin, table = Plugin(Path(folder)), large_table()
        plugin.publish(table)

        def mean_ms(jobs):
            started_s = time.process_time()
            for job in jobs:
                plugin.module.submit(job, plugin.partitions, str(plugin.table_path))
            return (time.process_time() - started_s) * 1000 / len(jobs)

        first_ms = mean_ms([plugin.description(**JOBS["one GPU"])])
        print(f"first call after a new table of {len(table.to_text()) // 1000} kB: {first_ms:.2f} ms")
        times_ms = {
            name: mean_ms([plugin.description(**job) for _ in range(CALLS)]) for name, job in JOBS.items()
        }
    for name, each_ms in times_ms.items():
        print(f"{name}: {each_ms:.2f} ms (target {TARGET_MS})")
    return bool(plugin.errors) or max(times_ms.values()) > TARGET_MS


if __name__ == "__main__":
    sys.exit(main())
