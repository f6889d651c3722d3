"""Slurm's two schedulers: the main pass, and backfill."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cmp_to_key
from typing import NamedTuple

from slurm_plugin.sim.slurm.preemption import fit_after, preempt_for
from slurm_plugin.sim.slurm.record import Record
from slurm_plugin.sim.slurm.selection import select
from slurm_plugin.sim.slurm.slurmctld import Slurmctld

Entry = tuple[Record, str]  # a job stands in the queue once for each of its partitions


class _Reservation(NamedTuple):
    """Nodes that backfill keeps for a blocked job."""

    from_s: float
    nodes: frozenset[str]


def main_pass(slurm: Slurmctld) -> None:
    """In order. A job that lacks resources closes its partition's nodes; one over a limit blocks nobody."""
    closed: frozenset[str] = frozenset()
    for record, partition in _runnable(slurm):
        nodes = slurm.partitions[partition].nodes
        if not nodes <= closed and not _start(slurm, record, partition, closed):
            closed |= nodes
            if len(closed) >= len(slurm.node_names):
                return


def backfill(slurm: Slurmctld) -> None:
    """Start any job that, by time limits, would not delay the first blocked job of each request for types."""
    reservations: dict[tuple[str, frozenset[str]], _Reservation] = {}
    refused = set()
    for record, partition in _runnable(slurm):
        # Free GPUs only get fewer, so a like job fares no better. Most of a long queue ends here.
        if (attempt := (record.likeness, partition)) in refused:
            continue
        steering, types = record.steering, record.allowed_types
        limit_end_s = slurm.now_s + (steering.time_limit_s or math.inf)
        has_idle_gpus = any(map(slurm.free_total.get, types))
        if has_idle_gpus or slurm.site.preempt_type or steering.seat:
            kept = (each.nodes for each in reservations.values() if limit_end_s > each.from_s)
            if _start(slurm, record, partition, frozenset[str]().union(*kept)):
                continue
        refused.add(attempt)
        is_restricted = bool(steering.gpu_type) or len(types) < len(record.types)
        request = partition, frozenset(types if is_restricted else ())
        if request not in reservations and (has_idle_gpus or not is_restricted or slurm.site.preempt_type):
            reservations[request] = _reserve(slurm, record, partition)


def queue(slurm: Slurmctld) -> Iterable[Entry]:
    """By who may preempt whom, then PriorityTier, priority, submit time and id."""
    entries: Iterable[Entry] = (
        (record, partition) for record in slurm.pending_by_priority() for partition in record.closed_nodes
    )
    if len({partition.priority_tier for partition in slurm.partitions.values()}) > 1:
        entries = sorted(entries, key=lambda entry: -slurm.partitions[entry[1]].priority_tier)

    def compare(one: Entry, other: Entry) -> int:
        return slurm.may_preempt(*other, *one) - slurm.may_preempt(*one, *other)

    return sorted(entries, key=cmp_to_key(compare)) if slurm.site.preempt_type == "qos" else entries


def _runnable(slurm: Slurmctld) -> Iterator[Entry]:
    """Each job that no hold or limit stops, while there is any GPU to be had."""
    if (
        slurm.free_total.total()
        or slurm.site.preempt_type
        or any(r.steering.seat for r in slurm.pending.values())
    ):
        has_limits = slurm.has_limits
        for record, partition in queue(slurm):
            is_stopped = record.nodes or record.is_held or record.steering.place.is_deferred
            if not is_stopped and (not has_limits or slurm.is_within_limits(record, partition)):
                yield record, partition


def _start(slurm: Slurmctld, record: Record, partition: str, kept: frozenset[str]) -> bool:
    """Each alternative in its Features takes idle GPUs, or else preempts, before the next one is tried."""
    closed, steering = kept | record.closed_nodes[partition], record.steering
    singles = (u for u in steering.types[: steering.preferred] if u in record.allowed_types)
    alternatives: list[tuple[str, ...]] = [(gpu_type,) for gpu_type in singles]
    if len(alternatives) < len(record.allowed_types):
        alternatives.append(record.allowed_types)
    return any(
        _start_on_idle(slurm, record, partition, types, closed)
        or preempt_for(slurm, record, partition, types, closed)
        for types in alternatives
    )


def _start_on_idle(
    slurm: Slurmctld, record: Record, partition: str, types: Collection[str], closed: Collection[str]
) -> bool:
    for gpu_type in types:
        free = slurm.free[gpu_type]
        if record.steering.seat and slurm.devices:
            free = {node: int(slurm.devices.first_fit(node, record) is not None) for node in free}
        elif slurm.free_total[gpu_type] < record.spec.gpus:
            continue
        if nodes := select(slurm, record, gpu_type, free, closed):
            slurm.start(record, gpu_type, nodes, partition)
            return True
    return False


def _reserve(slurm: Slurmctld, record: Record, partition: str) -> _Reservation:
    types = record.allowed_types
    in_order = (other for other in slurm.running_by_limit_end() if other.ran_on in types)
    if fit := fit_after(slurm, record, in_order, record.closed_nodes[partition]):
        return _Reservation(fit.gone[-1].limit_end_s, frozenset(fit.nodes))
    return _Reservation(math.inf, frozenset())
