"""SiteFactors that make Slurm try jobs in the schedule's order, with as few edits as will do."""

from bisect import bisect_left
from collections.abc import Sequence

from slurm_plugin.model.job import Job, State

MAX_SITE_FACTOR = 2_147_483_645
LEAST_GAP = 1024  # room to put ten jobs between two others before any must move


def site_factors(line: Sequence[Job], waiting: Sequence[Job]) -> dict[str, int]:
    """For each job in line, first to last, a SiteFactor that puts it above all the other waiting jobs."""
    bases = [own_priority(job) for job in (*line, *waiting)]
    if not line:
        return {}
    floor = max(bases)
    # Wide enough that age and fair share, which keep moving, do not soon reorder the line.
    gap = min(LEAST_GAP + floor - min(bases), MAX_SITE_FACTOR // (2 * len(line) + 2))
    from_last = line[::-1]
    kept = _longest_rise(
        [job.priority if job.state is State.PENDING and job.steering.site_factor else 0 for job in from_last],
        floor,
    )
    factors: dict[str, int] = {}
    below = floor
    unplaced: list[Job] = []
    for place, job in enumerate(from_last):
        if place in kept and (step := (job.priority - below) // (len(unplaced) + 1)) >= 1:
            factors |= _spread(unplaced, below, step)
            factors[job.id] = job.steering.site_factor
            below, unplaced = job.priority, []
        else:
            unplaced.append(job)
    factors |= _spread(unplaced, below, gap)
    return factors if max(factors.values()) <= MAX_SITE_FACTOR else _spread(from_last, floor, gap)


def own_priority(job: Job) -> int:
    """What it would have without fairpack."""
    return job.priority - job.steering.site_factor


def _spread(jobs: Sequence[Job], below: int, step: int) -> dict[str, int]:
    return {job.id: below + step * number - own_priority(job) for number, job in enumerate(jobs, 1)}


def _longest_rise(priorities: Sequence[int], floor: int) -> set[int]:
    """The places of a longest rising run of the priorities above the floor."""
    tails: list[int] = []
    before: dict[int, int | None] = {}
    for place, priority in enumerate(priorities):
        if priority > floor:
            length = bisect_left(tails, priority, key=priorities.__getitem__)
            before[place] = tails[length - 1] if length else None
            tails[length : length + 1] = [place]
    kept, last = set(), tails[-1] if tails else None
    while last is not None:
        kept.add(last)
        last = before[last]
    return kept
