"""Typed limits that allow the schedule, and are tight only while another account waits."""

from collections import defaultdict
from collections.abc import Mapping

from slurm_plugin.model.job import Exemption
from slurm_plugin.model.plan import SetLimit
from slurm_plugin.policy.grants import Slot
from slurm_plugin.policy.schedule import Schedule, Step
from slurm_plugin.policy.weights import lineage


def limit_changes(schedule: Schedule, types: Mapping[str, str | None]) -> list[SetLimit]:
    """`types` is the type that each waiting job will have."""
    snapshot, memory = schedule.snapshot, schedule.memory
    rivals = _waiting_accounts(schedule, types)
    needed = _needed_gpus(schedule)
    changes = []
    for name in sorted({*schedule.grants.entitled, *snapshot.limits, *memory.ceilings}):
        if name not in snapshot.accounts or not snapshot.accounts[name].has_managed_limits:
            continue
        for gpu_type in sorted(snapshot.gpu_types):
            old, new = (
                snapshot.limits.get(name, {}).get(gpu_type),
                memory.ceilings.get(name, {}).get(gpu_type),
            )
            others = sorted(rivals[gpu_type] - {name})
            is_tight = others and name in schedule.grants.entitled and not _is_parent(schedule, name)
            if is_tight:
                granted = schedule.grants.gpus.get((name, gpu_type), 0)
                gpus = max(granted, needed[name, gpu_type])
                new = gpus if new is None else min(new, gpus)
            if new == old:
                continue
            if is_tight:
                reason = f"{others[0]} also waits for {gpu_type}; {name} is granted {granted}, and its running and next jobs need {needed[name, gpu_type]}"
            else:
                reason = f"no other account waits for {gpu_type}" if not others else f"{name} needs no limit"
            changes.append(SetLimit(name, gpu_type, old, new, reason))
    return changes


def _is_parent(schedule: Schedule, name: str) -> bool:
    """A limit on an association binds the accounts below it too, so a parent is steered by order alone."""
    accounts = schedule.snapshot.accounts
    return schedule.settings.limits.on == "association" and any(
        ancestor.name == name
        for other in schedule.grants.entitled
        for ancestor in lineage(accounts, other)[1:]
    )


def _waiting_accounts(schedule: Schedule, types: Mapping[str, str | None]) -> dict[str, set[str]]:
    rivals: dict[str, set[str]] = defaultdict(set)
    for job, menu, _ in schedule.demand.waiting:
        gpu_type = types[job.id]
        for wanted in (gpu_type,) if gpu_type else menu.options:
            # Limits also keep the way clear for a job that is about to start.
            if job.id not in schedule.placements or not schedule.settings.enable.ordering:
                rivals[wanted].add(job.account)
    for turn in schedule.turns.values():
        if turn.step is Step.YIELD:
            rivals[turn.option.gpu_type].add(turn.candidate.job.account)
    # Where a job did not start as foreseen, Slurm knows better.
    for stalled_types in schedule.memory.stalled.values():
        for gpu_type in stalled_types:
            rivals[gpu_type].clear()
    return rivals


def _needed_gpus(schedule: Schedule) -> dict[Slot, int]:
    """What Slurm will count against each limit if every job with a turn starts."""
    limits = schedule.settings.limits
    needed: dict[Slot, int] = defaultdict(int)
    for job, _, _ in schedule.demand.running:
        is_counted = limits.on == "association" or job.qos == limits.qos_prefix + job.account
        if is_counted and job.id not in schedule.turns:
            for part in job.holdings:
                needed[job.account, part.gpu_type] += part.gpus
    for candidate, option, step, _, _ in schedule.turns.values():
        if step is not Step.YIELD:
            needed[candidate.job.account, option.gpu_type] += option.gpus
    for job in schedule.demand.exempt:
        is_owed = schedule.received[job.account] <= schedule.grants.target.get(job.account, 0)
        for gpu_type, gpus in job.typed_gpus if is_owed or job.exemption is Exemption.RESERVATION else ():
            needed[job.account, gpu_type] += gpus
    return needed
