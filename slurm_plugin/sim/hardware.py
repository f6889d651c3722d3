"""The cluster that a history is replayed on."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slurm_plugin.controller.snapshot_file import MAX_SNAPSHOT_MIB, load_snapshot
from slurm_plugin.model.cluster import Account, Snapshot
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.text_files import read_text
from slurm_plugin.sim.scenario import NodeSpec
from slurm_plugin.sim.scenario_files import load_nodes


@dataclass(frozen=True)
class Hardware:
    """A cluster.csv gives only the nodes. Type names are in lower case, as accounting has them."""

    nodes: tuple[NodeSpec, ...]  # one with two GPU types is listed once for each
    partitions: Mapping[str, frozenset[str]] = field(default_factory=dict)
    nodes_by_feature: Mapping[str, frozenset[str]] = field(default_factory=dict)
    accounts: Mapping[str, Account] = field(default_factory=dict)

    @cached_property
    def gpus_by_type(self) -> Counter[str]:
        gpus: Counter[str] = Counter()
        for node in self.nodes:
            gpus[node.gpu_type] += node.gpus
        return gpus

    @cached_property
    def _types_by_node(self) -> dict[str, set[str]]:
        types = defaultdict(set)
        for node in self.nodes:
            types[node.name].add(node.gpu_type)
        return types

    @cached_property
    def _shapes(self) -> Counter[tuple[str, int]]:
        return Counter((node.gpu_type, node.gpus) for node in self.nodes)

    def types_on(self, nodes: frozenset[str] | tuple[str, ...]) -> set[str]:
        return {gpu_type for node in nodes for gpu_type in self._types_by_node.get(node, ())}

    def holds(self, gpu_type: str, gpus: int, nodes: int) -> bool:
        """Whether an empty cluster has room for these GPUs, evenly spread over this many nodes."""
        large_enough = (n for (u, size), n in self._shapes.items() if u == gpu_type and size * nodes >= gpus)
        return gpus % nodes == 0 and sum(large_enough) >= nodes


def hardware_of(snapshot: Snapshot) -> Hardware:
    """Nodes that are out of service now are counted, since most were not all through the history."""
    nodes = tuple(
        NodeSpec(n.name, u.lower(), gpus) for n in snapshot.nodes for u, gpus in n.gpus.items() if gpus
    )
    if not nodes:
        raise FairpackError("No node has GPUs with a type. Describe them in a cluster.csv, for --cluster.")
    features = {feature for node in snapshot.nodes for feature in node.features}
    return Hardware(
        nodes,
        partitions={name: partition.nodes for name, partition in snapshot.partitions.items()},
        nodes_by_feature={f: frozenset(n.name for n in snapshot.nodes if f in n.features) for f in features},
        # Without the site's limits: only fairpack would keep to them in the simulator.
        accounts={name: Account(name, a.parent, a.shares) for name, a in snapshot.accounts.items()},
    )


def load_hardware(path: Path) -> Hardware:
    if read_text(path, MAX_SNAPSHOT_MIB).lstrip().startswith("{"):
        return hardware_of(load_snapshot(path)[0])
    return Hardware(load_nodes(path))
