"""A made-up workload, for the demo and the tests: four groups that use a mixed cluster in different ways."""

import math
import random
from typing import NamedTuple

from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario

HOUR_S = 3600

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
    """Jobs come in batches, run times have a long tail, and limits are loose enough for the slowest type."""
    chance = random.Random(seed)
    jobs: list[JobSpec] = []
    for account, group in _GROUPS.items():
        arrival_s = 0
        while (
            arrival_s := arrival_s + round(chance.expovariate(group.batches_a_day / 86400))
        ) < days * 86400:
            profile, gpus = chance.choice(group.profiles), chance.choice(group.sizes_gpus)
            typical_s = group.median_s * chance.lognormvariate(0, 1)
            for _ in range(chance.randint(1, group.most_in_a_batch)):
                duration_s = round(min(max(typical_s * chance.uniform(0.7, 1.3), 300), 24 * HOUR_S))
                limit_h = math.ceil(
                    duration_s / min(SPEEDS[profile].values()) * chance.uniform(1.2, 3) / HOUR_S
                )
                job_id = str(len(jobs) + 1)
                jobs.append(
                    JobSpec(
                        job_id,
                        arrival_s,
                        account,
                        gpus,
                        1,
                        profile,
                        duration_s,
                        limit_h * HOUR_S,
                        chance.random(),
                    )
                )
    nodes = tuple(
        NodeSpec(f"{gpu_type}-{n}", gpu_type, 4) for gpu_type in ("a100", "v100", "t4") for n in range(3)
    )
    return Scenario(nodes, tuple(jobs), SPEEDS)
