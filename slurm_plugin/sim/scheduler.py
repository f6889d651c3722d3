"""Slurm's two schedulers: the main pass, and backfill."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from slurm_plugin.sim.record import Record
from slurm_plugin.sim.selection import select
from slurm_plugin.sim.slurmctld import Slurmctld


class _Promise(NamedTuple):
    """Nodes that backfill keeps for a blocked job."""

    from_s: float
    nodes: frozenset[str]


def main_pass(slurm: Slurmctld) -> None:
    """By priority, stopping at the first job that lacks resources. One over a limit blocks nobody."""
    for record, types in _runnable(slurm):
        if not _start(slurm, record, types, ()):
            return


def backfill(slurm: Slurmctld) -> None:
    """Start any job that, by time limits, would not delay the first blocked job of each type."""
    promises: dict[str | None, _Promise] = {}
    refused = set()
    for record, types in _runnable(slurm):
        limit_end_s = slurm.now_s + (record.steering.time_limit_s or float("inf"))
        kept = tuple(promise.nodes for promise in promises.values() if limit_end_s > promise.from_s)
        spec, steering = record.spec, record.steering
        attempt = spec.gpus, spec.nodes, spec.spreads, steering.place, steering.seat, types, kept
        if attempt not in refused and _start(slurm, record, types, frozenset[str]().union(*kept)):
            continue
        refused.add(attempt)
        asked = record.steering.gpu_type
        if asked not in promises and (asked is None or slurm.free_total[asked]):
            promises[asked] = _promise(slurm, record, types)


def _runnable(slurm: Slurmctld) -> Iterator[tuple[Record, tuple[str, ...]]]:
    """Each job that no hold or limit stops, with the types that it may take, while any GPU is free."""
    if not slurm.free_total.total() and not any(record.steering.seat for record in slurm.pending.values()):
        return
    for record in sorted(slurm.pending.values(), key=lambda record: (-slurm.priority(record), record.number)):
        if record.is_held or record.steering.place.is_deferred:
            continue
        asked, account = record.steering.gpu_type, record.spec.account
        if asked is None:  # A typed limit binds neither an untyped request nor shards.
            yield record, record.types
        elif record.steering.seat or (
            slurm.used[account, asked] + record.spec.gpus <= slurm.limits.get(account, {}).get(asked, 1e9)
        ):
            yield record, (asked,)


def _start(slurm: Slurmctld, record: Record, types: Collection[str], kept: Collection[str]) -> bool:
    for gpu_type in types:
        free = slurm.free[gpu_type]
        if record.steering.seat and slurm.devices:
            free = {node: int(slurm.devices.first_fit(node, record) is not None) for node in free}
        elif slurm.free_total[gpu_type] < record.spec.gpus:
            continue
        if nodes := select(record, free, slurm.network.rack_of, kept):
            slurm.start(record, gpu_type, nodes)
            return True
    return False


def _promise(slurm: Slurmctld, record: Record, types: Collection[str]) -> _Promise:
    free = {gpu_type: dict(slurm.free[gpu_type]) for gpu_type in types}
    rivals = (other for other in slurm.running.values() if other.ran_on in free)
    gone = set()
    for other in sorted(rivals, key=lambda other: (other.limit_end_s, other.spec.id)):
        gone.add(other)
        if other.partner and other.partner not in gone:
            continue
        room = free[other.ran_on]
        for node, gpus in other.nodes.items():
            room[node] += gpus
        if any(room[node] >= record.least_gpus_per_node for node in other.nodes) and (
            nodes := select(record, room, slurm.network.rack_of)
        ):
            return _Promise(other.limit_end_s, frozenset(nodes))
    return _Promise(float("inf"), frozenset())
