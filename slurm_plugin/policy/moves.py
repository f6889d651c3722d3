"""Requeues that let a waiting job start: taking back what was lent, and clearing nodes for a large job."""

from collections import Counter
from collections.abc import Sequence

from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.migration import Claim, match
from slurm_plugin.policy.queueing import Queues
from slurm_plugin.policy.schedule import Schedule, Step, Turn, current_option

MAX_CLAIMS = 64
MARGIN = 0.25
DEFRAG = True


def make_room(schedule: Schedule, queues: Queues) -> None:
    movable = [candidate for candidate in schedule.demand.running if schedule.may_be_requeued(candidate)]
    if not movable:
        return
    # The latest to start has the least to lose.
    movable.sort(key=lambda c: (c.job.restarts, -(c.job.start_s or 0), c.job.id))
    if DEFRAG:
        gathering = [Claim(t.candidate, t.option) for t in schedule.turns.values() if t.step is Step.RESERVE]
        _meet(
            schedule,
            [c for c in gathering if schedule.room.count(c.option.gpu_type) >= c.option.gpus],
            movable,
        )
    refused = set()
    gathering = [(t.candidate, t.option) for t in schedule.turns.values() if t.step is Step.RESERVE]
    open_types = {current_option(c).gpu_type for c in movable if _can_spare(schedule, [c])}
    import itertools

    for candidate, option in itertools.chain(gathering, queues.in_turn(open_types)):
        job = candidate.job
        shape = job.request, option.gpu_type
        if (
            job.holdings
            or shape in refused
            or not _is_owed(schedule, Claim(candidate, option))
            or not queues.takes(candidate, option)
        ):
            continue
        lenders = [
            c
            for c in movable
            if c.job.id not in schedule.turns
            and current_option(c).gpu_type == option.gpu_type
            and _can_spare(schedule, [c])
        ]
        if not lenders:
            open_types.discard(option.gpu_type)
        elif not _meet(schedule, [Claim(candidate, option)], lenders):
            refused.add(shape)


def _is_owed(schedule: Schedule, claim: Claim) -> bool:
    account, option = claim.candidate.job.account, claim.option
    return (
        schedule.headroom_gpus(account, option.gpu_type) >= option.gpus
        and schedule.received[account] + option.gpus * option.speed / 2
        <= schedule.grants.target.get(account, 0)
        and schedule.within_caps(*claim)
    )


def _can_spare(schedule: Schedule, victims: Sequence[Candidate]) -> bool:
    """Whether each account would still have its grant. So no victim can evict in return."""
    lost: Counter[tuple[str, str]] = Counter()
    for victim in victims:
        lost[victim.job.account, current_option(victim).gpu_type] += sum(
            part.gpus for part in victim.job.holdings
        )
    return all(
        schedule.headroom_gpus(*slot) + gpus <= 0
        and schedule.received[slot[0]] > schedule.grants.target.get(slot[0], 0)
        for slot, gpus in lost.items()
    )


def _meet(schedule: Schedule, claims: Sequence[Claim], evictable: Sequence[Candidate]) -> bool:
    victims = match(schedule.room, claims, evictable) if claims else {}
    return any(
        [
            _evict_for(schedule, claim, victims[claim.candidate.job.id])
            for claim in claims
            if claim.candidate.job.id in victims
        ]
    )


def _evict_for(schedule: Schedule, claim: Claim, victims: Sequence[Candidate]) -> bool:
    """All or nothing: each victim either starts again at once on other nodes, or was borrowing."""
    job, option = claim.candidate.job, claim.option
    room = schedule.room.copy()
    for victim in victims:
        room.give_back(victim.job.holdings)
    placement = room.find(job.request, option.gpu_type, option.nodes)
    if not placement or any(victim.job.id in schedule.turns for victim in victims):
        return False
    room.take(placement)
    new_homes = {}
    for victim in victims:
        if home := room.find(victim.job.request, option.gpu_type, current_option(victim).nodes):
            room.take(home)
            new_homes[victim.job.id] = home
    if not _can_spare(schedule, [victim for victim in victims if victim.job.id not in new_homes]):
        return False

    for victim in victims:
        schedule.stop(victim)
    schedule.start(Turn(claim.candidate, option, Step.START), placement)
    for victim in victims:
        if home := new_homes.get(victim.job.id):
            gain = f"job {job.id} needs its node, and it can start again on another"
            schedule.start(Turn(victim, current_option(victim), Step.START, gain, job.id), home)
        else:
            gain = f"{victim.job.account} is borrowing {option.gpu_type} GPUs, and job {job.id} of {job.account} can start on them"
            schedule.turns[victim.job.id] = Turn(victim, current_option(victim), Step.YIELD, gain, job.id)
    return True
