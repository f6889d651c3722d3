"""A site's rules, which the model of Slurm applies with fairpack and without."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from slurm_plugin.model.cluster import Partition, Qos, SiteLimit

ONLY_PARTITION = "gpu"


@dataclass(frozen=True, slots=True)
class Site:
    partitions: Mapping[str, Partition] = field(default_factory=dict)  # by default one, of all the nodes
    qos: Mapping[str, Qos] = field(default_factory=dict)
    qos_weight: int = 100_000  # PriorityWeightQOS, beside 10,000 for fair share
    preempt_type: Literal["partition_prio", "qos"] | None = None  # a preempted job is requeued
    limits: tuple[SiteLimit, ...] = ()
    featureless_types: frozenset[str] = frozenset()  # no list of types can name these

    def qos_of(self, name: str) -> Qos:
        return self.qos.get(name) or Qos(name)

    def qos_priority(self, name: str) -> int:
        """What the QoS adds to a job's priority."""
        highest = max((qos.priority for qos in self.qos.values()), default=0)
        return self.qos_weight * self.qos_of(name).priority // highest if highest else 0


def least(*limits_s: int | None) -> float:
    """None is unlimited."""
    return min((limit_s for limit_s in limits_s if limit_s is not None), default=math.inf)
