"""A site like a university's: a common pool, a lab's own node, and scavengers on both."""

from testbed.recipe import SIX_NODES, Recipe

_COMMON = "Nodes=n[1-6] DefaultTime=60"

UNIVERSITY = Recipe(
    nodes={**SIX_NODES, "n7": {"a100": 4}},
    weights={"a100": 10, "v100": 20, "t4": 30},  # the fastest idle type is used first
    partitions=(
        f"PartitionName=main {_COMMON} MaxTime=2-0 PriorityTier=10 PreemptMode=OFF Default=YES",
        "PartitionName=debug Nodes=n[4,6] DefaultTime=10 MaxTime=30 PriorityTier=20 PreemptMode=OFF",
        "PartitionName=owner Nodes=n7 DefaultTime=60 MaxTime=7-0 PriorityTier=30 PreemptMode=OFF"
        " AllowAccounts=lab-c",
        "PartitionName=scavenger Nodes=n[1-7] DefaultTime=60 MaxTime=2-0 PriorityTier=1 PreemptMode=REQUEUE",
    ),
    settings={"PreemptType": "preempt/partition_prio", "PreemptMode": "REQUEUE"},
    fast_scheduler=False,
    parents={"lab-a": "science", "lab-b": "science", "lab-c": "engineering", "lab-d": "engineering"},
    users={
        "user-a": "lab-a",
        "user-a2": "lab-a",
        "user-a3": "lab-a",
        "user-b": "lab-b",
        "user-b2": "lab-b",
        "user-c": "lab-c",
        "user-c2": "lab-c",
        "user-d": "lab-d",
    },
    managed_qos=False,
    accounting=(
        "modify qos normal set Priority=50",
        "add qos high Priority=100 MaxWall=1-0 MaxTRESPerUser=gres/gpu=4",
        "add qos low Priority=1",
        "modify account name=science,engineering set QOS=normal,high,low DefaultQOS=normal",
    ),
)
