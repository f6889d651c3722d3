"""Small random sites with the rules that real ones have, and a queue for each."""

import math
import random

from slurm_plugin.model.cluster import Account, Partition, Qos, SiteLimit
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario
from slurm_plugin.sim.site import Site, least
from slurm_plugin.sim.workload import HOUR_S, SPEEDS

ACCOUNTS = ("lab-a", "lab-b", "lab-c")
OWNER = "lab-c"
OUTSIDE_THE_SHARES = {"owner", "scavenger"}  # as the name of a partition or of a QoS
PROFILES = {**SPEEDS, "large": {"a100": 1.0, "v100": 0.4}}  # the last one needs more than a t4


def random_scenario(seed):
    chance = random.Random(seed)
    types = chance.sample(["a100", "v100", "t4"], chance.choice([2, 3, 3]))
    nodes = tuple(
        NodeSpec(f"{gpu_type}-{n}", gpu_type, chance.choice([2, 4]))
        for gpu_type in types
        for n in range(chance.randint(1, 2))
    )
    site = _site(chance, nodes)
    accounts = {name: _account(chance, name, types) for name in ACCOUNTS}
    jobs, arrival_s = [], 0
    for number in range(1, chance.randint(10, 28)):
        arrival_s += chance.choice([0, 0, 7, 50, 400, 900])
        jobs.append(_job(chance, str(number), arrival_s, nodes, site, accounts))
    # A site's node weights need not put the fastest type first.
    return Scenario(nodes, tuple(jobs), PROFILES, accounts=accounts, type_order=tuple(types), site=site)


def _site(chance, nodes):
    names = frozenset(node.name for node in nodes)
    preempt_type = chance.choice([None, None, "partition_prio", "qos"])
    max_time_s = chance.choice([None, 8 * HOUR_S, 48 * HOUR_S])
    partitions = [Partition("gpu", names, is_default=True, max_time_s=max_time_s, priority_tier=2)]
    some = [frozenset(chance.sample(sorted(names), chance.randint(1, 2))) for _ in range(2)]
    if chance.random() < 0.3:
        partitions.append(Partition("debug", some[0], max_time_s=2 * HOUR_S, priority_tier=3))
    if chance.random() < 0.4:
        allowed = frozenset([OWNER])
        partitions.append(
            Partition("owner", some[1], priority_tier=4, is_restricted=True, allow_accounts=allowed)
        )
    if preempt_type == "partition_prio":
        partitions.append(Partition("scavenger", names, priority_tier=1, is_preemptable=True))
    victims = frozenset(["scavenger"] if preempt_type == "qos" else [])
    qos = [Qos("normal", 10, preempts=victims, is_default=True), *(Qos(name) for name in victims)]
    if chance.random() < 0.5:
        qos.append(Qos("high", 20, max_wall_s=4 * HOUR_S, preempts=victims))
    limits = [SiteLimit(None, 4, per="user", qos="normal")] if chance.random() < 0.25 else []
    return Site(
        {partition.name: partition for partition in partitions},
        {each.name: each for each in qos},
        qos_weight=chance.choice([10_000, 100_000]),
        preempt_type=preempt_type,
        limits=tuple(limits),
        featureless_types=frozenset(node.gpu_type for node in nodes if chance.random() < 0.08),
    )


def _account(chance, name, types):
    return Account(
        name,
        shares=chance.choice([1, 1, 3]),
        max_wall_s=chance.choice([None, None, 6 * HOUR_S]),
        gpu_cap=chance.choice([None] * 7 + [4]),
        type_caps={chance.choice(types): 4} if chance.random() < 0.1 else {},
    )


def _job(chance, job_id, arrival_s, nodes, site, accounts):
    account, qos = chance.choice(ACCOUNTS), chance.choice([*site.qos, "normal", "normal"])
    open_to_it = [p for p in site.partitions.values() if not p.is_restricted or account == OWNER]
    partition = chance.choice([*open_to_it, site.partitions["gpu"]])
    node = chance.choice([node for node in nodes if node.name in partition.nodes])  # one that can run it
    profile = chance.choice([name for name, speeds in PROFILES.items() if node.gpu_type in speeds])
    gpus, node_count = min(chance.choice([0, 1, 1, 1, 1, 1, 1, 2, 2, 4]), node.gpus), 1
    if gpus == 2 and sum(n.gpu_type == node.gpu_type and n.name in partition.nodes for n in nodes) > 1:
        node_count = chance.choice([1, 2])
    most_s = least(
        partition.max_time_s, site.qos[qos].max_wall_s or accounts[account].max_wall_s, 48 * HOUR_S
    )
    slowest = min(PROFILES[profile].values())
    duration_s = min(chance.choice([200, 600, 1500, 3000]), math.floor(most_s * slowest) - 300)
    return JobSpec(
        id=job_id,
        arrival_s=arrival_s,
        account=account,
        gpus=gpus,
        nodes=node_count,
        profile=profile,
        duration_s=duration_s,
        time_limit_s=int(chance.choice([most_s, most_s, math.ceil(duration_s / slowest) + 300])),
        movable_rank=chance.random(),
        named_type=node.gpu_type if gpus and chance.random() < 0.2 else None,
        user=f"{account}-{chance.randint(1, 2)}",
        name=profile,
        partitions=(partition.name,),
        qos=qos,
        nice=chance.choice([0] * 8 + [1, 5000]),
        priority=chance.choice([None] * 20 + [5, 4_000_000_000]),
    )
