"""Slurm's two schedulers: the main pass, and backfill."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from slurm_plugin.sim.slurmctld import Record, Slurmctld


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
        attempt = record.spec.gpus, record.spec.nodes, types, kept
        if attempt not in refused and _start(slurm, record, types, frozenset[str]().union(*kept)):
            continue
        refused.add(attempt)
        asked = record.steering.gpu_type
        if asked not in promises and (asked is None or slurm.free_total[asked]):
            promises[asked] = _promise(slurm, record, types)


def _runnable(slurm: Slurmctld) -> Iterator[tuple[Record, tuple[str, ...]]]:
    """Each job that no hold or limit stops, with the types that it may take, while any GPU is free."""
    if not slurm.free_total.total():
        return
    for record in sorted(slurm.pending.values(), key=lambda record: (-slurm.priority(record), record.number)):
        if record.is_held:
            continue
        asked, account = record.steering.gpu_type, record.spec.account
        if asked is None:  # A typed limit does not bind an untyped request.
            yield record, record.types
        elif slurm.used[account, asked] + record.spec.gpus <= slurm.limits.get(account, {}).get(asked, 1e9):
            yield record, (asked,)


def _start(slurm: Slurmctld, record: Record, types: Collection[str], kept: Collection[str]) -> bool:
    for gpu_type in types:
        if slurm.free_total[gpu_type] >= record.spec.gpus and (
            nodes := _best_fit(record, slurm.free[gpu_type], kept)
        ):
            slurm.start(record, gpu_type, nodes)
            return True
    return False


def _best_fit(record: Record, free: Mapping[str, int], kept: Collection[str] = ()) -> list[str]:
    gpus = record.gpus_per_node
    fitting = sorted((left, node) for node, left in free.items() if left >= gpus and node not in kept)
    return [node for _, node in fitting[: record.spec.nodes]] if len(fitting) >= record.spec.nodes else []


def _promise(slurm: Slurmctld, record: Record, types: Collection[str]) -> _Promise:
    free = {gpu_type: dict(slurm.free[gpu_type]) for gpu_type in types}
    rivals = (other for other in slurm.running.values() if other.ran_on in free)
    for other in sorted(rivals, key=lambda other: (other.limit_end_s, other.spec.id)):
        room = free[other.ran_on]
        for node in other.nodes:
            room[node] += other.gpus_per_node
        if any(room[node] >= record.gpus_per_node for node in other.nodes) and (
            nodes := _best_fit(record, room)
        ):
            return _Promise(other.limit_end_s, frozenset(nodes))
    return _Promise(float("inf"), frozenset())
