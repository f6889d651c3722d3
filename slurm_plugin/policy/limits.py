"""Typed limits that allow the schedule, and are tight only while another account waits."""

import math
from collections import defaultdict
from collections.abc import Mapping

from slurm_plugin.model.cluster import lineage
from slurm_plugin.model.job import Exemption
from slurm_plugin.model.plan import SetLimit
from slurm_plugin.policy.bars import plain_part_gpus
from slurm_plugin.policy.grants import Slot
from slurm_plugin.policy.outsiders import overdue
from slurm_plugin.policy.schedule import Schedule, Step


def limit_changes(schedule: Schedule, types: Mapping[str, str | None]) -> list[SetLimit]:
    """`types` is the type that each waiting job will have."""
    snapshot, ceilings = schedule.snapshot, schedule.memory.ceilings
    rivals, limited = _waiting_accounts(schedule, types), _limited_accounts(schedule)
    needed, in_shards, changes = _needed_gpus(schedule), _gpus_in_shards(schedule), []
    for name in sorted({*limited, *snapshot.limits, *ceilings}):
        if name not in snapshot.accounts or not snapshot.accounts[name].has_managed_limits:
            continue
        for gpu_type in sorted(snapshot.gpu_types):
            slot, others = (name, gpu_type), rivals[gpu_type] - {name}
            gpus, reason = (
                _limit(schedule, slot, needed[slot], int(in_shards[slot]), others)
                if name in limited
                else (None, f"{name} needs no limit")
            )
            ceiling, old = ceilings.get(name, {}).get(gpu_type), snapshot.limits.get(name, {}).get(gpu_type)
            if ceiling is not None:
                ceiling = max(ceiling - math.ceil(in_shards[slot]), 0)
            new = min((limit for limit in (gpus, ceiling) if limit is not None), default=None)
            if new != old:
                changes.append(SetLimit(name, gpu_type, old, new, reason))
    return changes


def _limit(
    schedule: Schedule, slot: Slot, needed_gpus: int, shared: int, others: set[str]
) -> tuple[int | None, str]:
    account, gpu_type = slot
    need = f"its running and next jobs need {needed_gpus}"
    if schedule.settings.admission.max_borrow_s is not None:
        part_gpus = plain_part_gpus(schedule, account, gpu_type)
        reason = f"borrowing is capped; {account} has a part of {part_gpus}, and {need}"
        return max(part_gpus, needed_gpus), reason
    if not others:
        return None, f"no other account waits for {gpu_type}"
    granted = schedule.grants.gpus.get(slot, 0)
    grant = f"{account} is granted {granted}" + (f", of which it holds {shared} in shards" if shared else "")
    return max(granted - shared, needed_gpus), f"{min(others)} waits for {gpu_type}; {grant}, and {need}"


def _limited_accounts(schedule: Schedule) -> set[str]:
    names = {*schedule.demand.weights, *schedule.demand.plain_weights}
    if schedule.settings.limits.on == "qos":
        return names
    # A limit on an association binds the accounts below it too, so a parent is steered by order alone.
    accounts = schedule.snapshot.accounts
    return names - {ancestor.name for name in names for ancestor in lineage(accounts, name)[1:]}


def _waiting_accounts(schedule: Schedule, types: Mapping[str, str | None]) -> dict[str, set[str]]:
    rivals: dict[str, set[str]] = defaultdict(set)
    for job, menu, *_ in schedule.demand.waiting:
        # Without the ordering, only limits keep the way clear for a job that is about to start.
        if job.id not in schedule.placements or not schedule.settings.enable.ordering:
            for gpu_type in (given,) if (given := types[job.id]) else menu.options:
                rivals[gpu_type].add(job.account)
    for turn in schedule.turns.values():
        if turn.step is Step.YIELD:
            rivals[turn.option.gpu_type].add(turn.candidate.job.account)
    # Where a job did not start as foreseen, Slurm knows better.
    for stalled_types in schedule.memory.stalled.values():
        for gpu_type in stalled_types:
            rivals[gpu_type].clear()
    return rivals


def _gpus_in_shards(schedule: Schedule) -> dict[Slot, float]:
    """Slurm counts no shards against a GPU limit, so they are taken off it here."""
    held: dict[Slot, float] = defaultdict(float)
    for job, *_ in schedule.demand.running:
        for part in job.holdings:
            if part.shards:
                held[job.account, part.gpu_type] += 0.5 if job.id in schedule.sharing else part.gpus
    return held


def _needed_gpus(schedule: Schedule) -> dict[Slot, int]:
    """What Slurm will count against each limit if every job with a turn starts."""
    limits = schedule.settings.limits
    needed: dict[Slot, int] = defaultdict(int)
    for job, *_ in schedule.demand.running:
        is_counted = limits.on == "association" or job.qos == limits.qos_prefix + job.account
        if is_counted and job.id not in schedule.turns:
            for part in job.holdings:
                needed[job.account, part.gpu_type] += 0 if part.shards else part.gpus
    for turn in schedule.turns.values():
        if turn.step is not Step.YIELD and not turn.seat:
            needed[turn.candidate.job.account, turn.option.gpu_type] += turn.option.gpus
    overdue_ids = {job.id for job in overdue(schedule)}
    for job in schedule.demand.exempt:
        is_owed = job.id in overdue_ids or schedule.received[job.account] <= schedule.grants.target.get(
            job.account, 0
        )
        for gpu_type, gpus in job.typed_gpus if is_owed or job.exemption is Exemption.RESERVATION else ():
            needed[job.account, gpu_type] += gpus
    return needed
