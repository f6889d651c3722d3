"""`fairpack node`, called by a real slurmd."""

from pathlib import Path

import pyroute2
import pytest
from testbed import Recipe, wait_until
from testbed.recipe import MOUNTED_CHECKOUT

FLOOD = f"python3 {MOUNTED_CHECKOUT}/tests/node/flood.py"
SETTINGS = "/etc/slurm/fairpack.toml"
QDISCS = (
    "python3 -c \"import pyroute2; print(*(q.get('TCA_KIND') for q in pyroute2.IPRoute().get_qdiscs()))\""
)


@pytest.fixture
def recipe():
    return Recipe(
        nodes={"n1": {"t4": 4}, "n2": {"t4": 4}},
        node_capabilities=("NET_ADMIN", "SYS_PTRACE"),
        mounts={str(Path(pyroute2.__file__).parent): "/usr/lib/python3/dist-packages/pyroute2"},
    )


def test_prolog_and_epilog_ration_a_link_and_never_drain_the_node(cluster):
    for hook in ("prolog", "epilog"):
        cluster.write(
            f"/etc/slurm/{hook}.sh", f"#!/bin/sh\n/usr/local/bin/fairpack node {hook} --config {SETTINGS}\n"
        )
    cluster.configure(settings={"Prolog": "/etc/slurm/prolog.sh", "Epilog": "/etc/slurm/epilog.sh"})

    def on_node(command):
        return cluster.run(command, host="n1").stdout

    def await_status(words):
        wait_until(lambda: words in on_node("fairpack node status"), 120, repr(words))

    # The node has no MPS, so starting that fails. Its link has no limit, so two paced senders fill it.
    bandwidth = 'enable = true\ninterface = "eth0"\nlink_mbit = 20\ntrial = "3s"'
    cluster.write(SETTINGS, f"[mps]\nenable = true\n[bandwidth]\n{bandwidth}\n")
    cluster.await_state(cluster.submit("-w n2", f"{FLOOD} listen 5000"))
    cluster.write("task.sh", f"FAIRPACK_ROLE=$1 exec {FLOOD} send n2 5000 10", "user-a")
    tasks = "srun --overlap bash task.sh server & srun --overlap bash task.sh worker"
    job = cluster.submit("-w n1 --gres=gpu:1", tasks)

    await_status(f"Weighing job {job}'s server, job {job}'s worker")
    wait_until(lambda: "htb" in on_node(QDISCS), 120, "rationing")
    assert cluster.run("srun -w n1 hostname", "user-b").stdout == "n1\n"
    assert f"Starting MPS failed for job {job}" in on_node("cat /run/fairpack/node.log")

    cluster.run(f"scancel {job}")
    await_status("The watcher has stopped")
    assert "htb" not in on_node(QDISCS)

    cluster.write(SETTINGS, "[damaged")
    assert cluster.run("srun -w n1 hostname", "user-b").stdout == "n1\n"
    wait_until(lambda: cluster.run("sinfo -h -n n1 -o %t").stdout == "idle\n")
