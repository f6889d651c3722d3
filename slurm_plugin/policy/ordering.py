"""The least SiteFactors that make Slurm try jobs in the schedule's order, within the site's own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from slurm_plugin.model.job import Job
from slurm_plugin.policy.schedule import Schedule, Step, Turn
from slurm_plugin.policy.site_order import Band, Position, own_position, own_priority

MAX_SITE_FACTOR = 2_147_483_645
LAST = -MAX_SITE_FACTOR  # for a job that has made way, so that it does not take its GPUs back
# A job stays this close to the top of its band, so that one of a higher rank that comes later still beats it.
MOST_LIFT = 64
GAP = 4  # room to put a job between two others without an edit to either


def site_factors(schedule: Schedule) -> dict[str, int]:
    """By job id. A job that is not listed has none."""
    peers: dict[Band, list[Job]] = defaultdict(list)
    for job, *_ in schedule.demand.waiting:
        peers[schedule.bands[job.id]].append(job)
    wanted: dict[Band, list[Turn]] = defaultdict(list)
    factors = {}
    for turn in _in_order(schedule):
        job = turn.candidate.job
        if job.holdings:
            factors[job.id] = _after_requeue(schedule, turn, peers)
        elif not schedule.bands[job.id].only_job_id:
            wanted[schedule.bands[job.id]].append(turn)
    positions = schedule.order.positions
    for band, turns in wanted.items():
        first_to_last = sorted(peers[band], key=lambda job: positions[job.id], reverse=True)
        factors |= lift(list(_allowed(schedule, turns, first_to_last)), first_to_last, band.ceiling)
    return factors


def _in_order(schedule: Schedule) -> list[Turn]:
    """Slurm gives each job the fastest type that is free, so those planned on the fastest go first.

    Pairs go before all, or a job that wants any whole GPU could take the very one that they were planned on.
    """
    speeds = schedule.demand.typical_speeds
    return sorted(
        schedule.turns.values(),
        key=lambda turn: (not turn.seat, -speeds[turn.option.gpu_type] if turn.step is Step.START else 0),
    )


def _after_requeue(schedule: Schedule, turn: Turn, peers: Mapping[Band, Sequence[Job]]) -> int:
    """Its priority in the queue can only be estimated, so it goes first in its band or last of all."""
    job, heir = turn.candidate.job, schedule.turns.get(turn.heir.job.id) if turn.heir else None
    if turn.step is Step.YIELD or (heir and not turn.seat and heir.option.gpu_type == turn.option.gpu_type):
        return LAST
    band = schedule.order.band(job)
    if not peers.get(band):
        return 0
    first = min(max(map(own_priority, peers[band])) + MOST_LIFT, band.ceiling - 1, MAX_SITE_FACTOR)
    return max(int(first) - schedule.order.position(job)[0], 0)


def _allowed(schedule: Schedule, turns: Sequence[Turn], first_to_last: Sequence[Job]) -> Iterator[Job]:
    """Those that may pass every job of their band that is not ahead of them."""
    behind = {job.id: job for job in first_to_last}
    gathering: set[str] = set()
    for turn in turns:
        job = turn.candidate.job
        for other in behind.values():
            if other is job:
                del behind[job.id]
                yield job
                break
            if not _may_pass(turn, other, other.id in gathering):
                gathering |= {job.id} if turn.step is Step.RESERVE else set()
                break


def _may_pass(turn: Turn, other: Job, other_is_gathering: bool) -> bool:
    job = turn.candidate.job
    if turn.step is Step.START:  # The schedule has offered its GPUs to all who come before it.
        return True
    if other_is_gathering or (other.account == job.account and other.fair_share > job.fair_share):
        return False
    # Backfill would keep idle GPUs for it, on which stock Slurm starts a job of another shape.
    own, others = job.request, other.request
    return own.nodes <= others.nodes and own.gpus / own.nodes <= others.gpus / others.nodes


def lift(line: Sequence[Job], band: Sequence[Job], ceiling: float) -> dict[str, int]:
    """SiteFactors that put `line` in order at the head of its band, and below the priority `ceiling`."""
    top = max(map(own_priority, band))
    room = int(min(max(MOST_LIFT, len(line)), ceiling - 1 - top, MAX_SITE_FACTOR - top))
    line = line[: max(room, 0)]
    lined_ids = {job.id for job in line}
    below: Position = max(
        (own_position(job) for job in band if job.id not in lined_ids), default=(0, 0, 0, 0)
    )
    factors = {}
    for ahead, job in reversed(list(enumerate(line))):
        own, most = own_position(job), top + room - ahead
        if own > below:
            priority = own[0]
        elif (job.priority, *own[1:]) > below and job.priority <= most:
            priority = job.priority
        else:
            next_priority = line[ahead - 1].priority if ahead else 0
            gap = min(GAP, (next_priority - below[0]) // 2) if next_priority > below[0] + 1 else GAP
            priority = min(below[0] + gap, most)
        factors[job.id], below = priority - own[0], (priority, *own[1:])
    return factors
