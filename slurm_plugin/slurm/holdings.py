"""Which GPUs a started job holds, by node and type."""

from collections.abc import Iterator, Mapping
from typing import Any

from slurm_plugin.model.job import Holding
from slurm_plugin.slurm.gres import by_type, gpu_tres, gpus_by_type, parse_gres, parse_tres, shared_cards
from slurm_plugin.slurm.layout import Layout
from slurm_plugin.slurm.squeue import Row
from slurm_plugin.slurm.values import parse_hostlist, parse_mib

GpusByNode = Mapping[str, Mapping[str, int]]


def evident_gpus(row: Row, layout: Layout) -> GpusByNode | None:
    """None where the row leaves the split among nodes or types open, and only the job's details can tell."""
    names, allocated = parse_hostlist(row.node_list), gpu_tres(row.tres)
    total, typed = allocated.get("gres/gpu", 0), by_type(allocated)
    if len(names) == 1 and total and sum(typed.values()) == total:
        return {names[0]: typed}
    per_node = total if len(names) == 1 else gpus_by_type(parse_gres(row.per_node)).total()
    types = {name: list(gpus_by_type(layout.resources.get(name, ()))) for name in names}
    if total and total == per_node * len(names) and all(len(kinds) == 1 for kinds in types.values()):
        return {name: {kind: per_node} for name, [kind] in types.items() if kind}
    return None if names else {}


def detailed_gpus(details: Mapping[str, Any], layout: Layout) -> GpusByNode:
    """From a job's JSON record. A shard counts as its whole card."""
    resources = details.get("job_resources") or {"nodes": {"allocation": []}}
    names = [node["name"] for node in resources["nodes"]["allocation"]]
    held = {}
    for name, text in zip(names, details.get("gres_detail", ()), strict=False):
        if node := layout.nodes.get(name):
            gpus = shared_cards(parse_gres(text), node.gpus)
            for kind, count in gpus_by_type(parse_gres(text)).items():
                if kind or name not in layout.untyped_nodes:
                    gpus[kind or next(iter(node.gpus))] += count
            held[name] = gpus
    return held


def holdings_of(row: Row, gpus: GpusByNode) -> Iterator[Holding]:
    """Slurm gives CPUs and memory as totals; they are taken to follow the GPUs."""
    total = sum(sum(counts.values()) for counts in gpus.values())
    cpus, memory_mib = int(row.cpus), parse_mib(parse_tres(row.tres).get("mem", "0"))
    for node, counts in gpus.items():
        for gpu_type, count in counts.items():
            if count:
                yield Holding(node, gpu_type, count, cpus * count // total, memory_mib * count // total)
