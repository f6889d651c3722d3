"""A made-up workload, for the demo and the tests: four groups that use a mixed cluster in different ways."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from slurm_plugin.model.cluster import Partition
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario
from slurm_plugin.sim.site import ONLY_PARTITION, Site

HOUR_S = 3600
MAX_TIME_S = 7 * 24 * HOUR_S

SPEEDS = {
    "transformer": {"a100": 1.0, "v100": 0.36, "t4": 0.14},
    "convnet": {"a100": 1.0, "v100": 0.55, "t4": 0.25},
    "recommender": {"a100": 1.0, "v100": 0.8, "t4": 0.55},
    "agent": {"a100": 1.0, "v100": 0.92, "t4": 0.8},
}


class _Group(NamedTuple):
    profiles: tuple[str, ...]
    sizes_gpus: tuple[int, ...]
    median_s: float
    batches_a_day: float
    most_in_a_batch: int


_GROUPS = {
    "language": _Group(("transformer",), (1, 1, 1, 2, 4), 2.0 * HOUR_S, 10, 3),
    "vision": _Group(("convnet", "transformer"), (1, 1, 1, 2), 1.0 * HOUR_S, 12, 6),
    "ranking": _Group(("recommender", "convnet"), (1, 1, 2), 1.5 * HOUR_S, 10, 4),
    "robotics": _Group(("agent",), (1,), 1.2 * HOUR_S, 6, 20),
}


def generate(seed: int = 1, days: float = 3.0) -> Scenario:
    """Jobs come in batches, and run times have a long tail."""
    chance = random.Random(seed)
    jobs: list[JobSpec] = []
    for account, group in _GROUPS.items():
        arrival_s = 0
        while (
            arrival_s := arrival_s + round(chance.expovariate(group.batches_a_day / 86400))
        ) < days * 86400:
            jobs += _batch(chance, account, arrival_s, first_id=len(jobs) + 1)
    nodes = tuple(
        NodeSpec(f"{gpu_type}-{n}", gpu_type, 4) for gpu_type in ("a100", "v100", "t4") for n in range(3)
    )
    names = frozenset(node.name for node in nodes)
    partition = Partition(ONLY_PARTITION, names, is_default=True, max_time_s=MAX_TIME_S)
    return Scenario(nodes, tuple(jobs), SPEEDS, site=Site({ONLY_PARTITION: partition}))


def _batch(chance: random.Random, account: str, arrival_s: int, first_id: int) -> Iterator[JobSpec]:
    """Half of the batches ask for MaxTime, and the rest for enough time on the slowest type."""
    group = _GROUPS[account]
    profile, gpus = chance.choice(group.profiles), chance.choice(group.sizes_gpus)
    typical_s = min(max(group.median_s * chance.lognormvariate(0, 1), 400), 12 * HOUR_S)
    needed_h = math.ceil(typical_s / min(SPEEDS[profile].values()) * chance.uniform(1.4, 3) / HOUR_S)
    limit_s = MAX_TIME_S if chance.random() < 0.5 else min(needed_h * HOUR_S, MAX_TIME_S)
    named_type, user = "a100" if chance.random() < 0.15 else None, f"{account}-{chance.randint(1, 3)}"
    for number in range(chance.randint(1, group.most_in_a_batch)):
        yield JobSpec(
            id=str(first_id + number),
            arrival_s=arrival_s,
            account=account,
            gpus=gpus,
            nodes=1,
            profile=profile,
            duration_s=round(typical_s * chance.uniform(0.7, 1.3)),
            time_limit_s=limit_s,
            movable_rank=chance.random(),
            named_type=named_type,
            user=user,
            name=profile,
        )
