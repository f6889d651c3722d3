"""What the plugin and the wrapper need to know of a snapshot."""

from collections import defaultdict
from dataclasses import replace

from slurm_plugin.model.cluster import NO_CREDITS, GpuType, Node, Partition, Snapshot
from slurm_plugin.model.settings import GpuTypeFacts, Settings
from slurm_plugin.model.table import PartitionEntry, Shape, Table


def table_of(snapshot: Snapshot, settings: Settings) -> Table:
    entries = (_entry(partition, snapshot.nodes) for partition in snapshot.partitions.values())
    enable, nodes = settings.enable, (*snapshot.nodes, *snapshot.cpu_nodes)
    packs = enable.can_pack and any(node.shards_per_gpu for node in nodes)
    return Table(
        expires_s=int(snapshot.now_s) + settings.cycle.table_lifetime_s,
        types={name: with_site_facts(kind, settings) for name, kind in snapshot.gpu_types.items()},
        partitions={entry.name: entry for entry in entries if entry.types},
        profiles={name: dict(profile.speeds) for name, profile in settings.profiles.items()},
        denying_qos=tuple(sorted(qos.name for qos in snapshot.qos.values() if qos.denies_on_limit)),
        needs_every_partition=snapshot.needs_every_partition,
        movable_partitions=settings.moves.partitions,
        movable_qos=settings.moves.qos,
        packs=packs,
        share_partitions=settings.packing.partitions if packs else (),
        share_qos=settings.packing.qos if packs else (),
        defers_loads=enable.credits and enable.gres_edits and any(n.credits != NO_CREDITS for n in nodes),
        defers_spread_cost=settings.consolidation.least_spread_cost if enable.can_consolidate else None,
    )


def with_site_facts(gpu_type: GpuType, settings: Settings) -> GpuType:
    facts = settings.gpu_types.get(gpu_type.name, GpuTypeFacts())
    memory_mib = round(facts.memory_gib * 1024) if facts.memory_gib else gpu_type.memory_mib
    return replace(gpu_type, speed=facts.speed or gpu_type.speed, memory_mib=memory_mib)


def _entry(partition: Partition, all_nodes: tuple[Node, ...]) -> PartitionEntry:
    nodes = [node for node in all_nodes if node.name in partition.nodes]
    free_by_shape: dict[Shape, list[int]] = defaultdict(list)
    for node in nodes:
        if node.unavailable or not partition.is_up:
            continue
        for gpu_type, gpus in node.gpus.items():
            shape = Shape(
                gpu_type, gpus, 1, node.cpus, node.memory_mib, node.sockets, tuple(sorted(node.features))
            )
            free_by_shape[shape].append(node.free_gpus.get(gpu_type, 0))
    return PartitionEntry(
        name=partition.name,
        types=tuple(sorted({gpu_type for node in nodes for gpu_type in node.gpus})),
        shapes=tuple(
            replace(shape, nodes=len(free), free_gpus=tuple(sorted(filter(None, free), reverse=True)))
            for shape, free in free_by_shape.items()
        ),
        is_default=partition.is_default,
        max_time_s=partition.max_time_s,
        has_untyped_gpus=partition.has_untyped_gpus,
        defaults=partition.defaults,
    )
