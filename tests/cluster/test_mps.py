"""`fairpack node` in Prolog, TaskProlog and Epilog on real Slurm, with stand-ins for NVIDIA's programs."""

import pytest
from testbed import Recipe
from testbed.cluster import wait_until
from testbed.recipe import MOUNTED_CHECKOUT

from tests.node.mps_programs import UUIDS

HOOKS = {"Prolog": "prolog", "TaskProlog": "task-prolog", "Epilog": "epilog"}
INSTALL = f"""
cd {MOUNTED_CHECKOUT}
python3 -B -c 'import pathlib, tests.node.mps_programs as p; p.install(pathlib.Path("/tmp/programs"))'
cp /tmp/programs/* /usr/local/bin
mkdir -p /etc/fairpack
printf '[mps]\\nenable = true\\n' > /etc/fairpack/fairpack.toml
"""
REPORT = """srun sh -c 'echo "$CUDA_VISIBLE_DEVICES ${CUDA_MPS_PIPE_DIRECTORY:-none}"' > seen.$SLURM_JOB_ID
sleep 600"""


@pytest.fixture
def recipe():
    return Recipe(nodes={"n1": {"a100": 2}}, shards_per_gpu=16)


def test_mps_serves_each_users_shard_jobs_until_the_last_has_ended(cluster):
    cluster.run(INSTALL, host="n1")
    for verb in HOOKS.values():
        cluster.write(f"/etc/slurm/{verb}", f"#!/bin/sh\n/usr/local/bin/fairpack node {verb}\n")
    cluster.configure(settings={hook: f"/etc/slurm/{verb}" for hook, verb in HOOKS.items()})

    def start(gres, user):
        job = cluster.submit(f"--gres={gres}", REPORT, user)
        return job, *wait_until(lambda: cluster.read(f"seen.{job}", user).split(), 120, f"job {job}'s report")

    def end(*jobs):
        cluster.run(f"scancel {' '.join(jobs)}")
        for job in jobs:
            cluster.await_state(job, "CANCELLED", 120)  # it is COMPLETING until Epilog has ended

    def is_up(pipes):
        return cluster.run(f"kill -0 $(cat {pipes}/control.pid)", host="n1", check=False).returncode == 0

    whole, *seen = start("gpu:1", "user-a")
    assert seen == ["0", "none"]
    first, gpu, pipes = start("shard:12", "user-a")
    second, *seen = start("shard:2", "user-a")
    assert seen == [gpu, pipes]
    stranger, strangers_gpu, strangers_pipes = start("shard:2", "user-b")
    assert gpu == strangers_gpu == UUIDS[1]
    assert strangers_pipes != pipes

    end(whole, first)
    assert is_up(pipes)
    end(second)
    assert (is_up(pipes), is_up(strangers_pipes)) == (False, True)
    end(stranger)
    assert cluster.run("ls /run/fairpack/mps; pgrep nvidia", host="n1", check=False).stdout == "lock\n"
