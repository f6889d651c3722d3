"""The least SiteFactors that make Slurm try jobs in the schedule's order, within the site's own."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from slurm_plugin.model.job import Job
from slurm_plugin.policy.jobs.site_order import Band, Position, QueueHead, own_position, own_priority
from slurm_plugin.policy.schedule.schedule import Decision, Schedule, Step

MAX_SITE_FACTOR = 2_147_483_645
LAST = -MAX_SITE_FACTOR  # for a job that has been preempted, so that it does not take its GPUs back
# A job stays this close to the top of its band, so that one of a higher rank that comes later still beats it.
MOST_LIFT = 64
GAP = 4  # room to put a job between two others without an edit to either


def site_factors(schedule: Schedule, head: QueueHead) -> dict[str, int]:
    """By job id. A job that is not listed has none."""
    peers: dict[Band, list[Job]] = defaultdict(list)
    for job, _, _, _ in schedule.facts.demand.waiting:
        peers[schedule.facts.demand.bands[job.id]].append(job)
    requeued = (decision for decision in schedule.decisions.values() if decision.candidate.job.allocations)
    tops = {band: max(map(own_priority, jobs)) for band, jobs in peers.items()}
    factors = {d.candidate.job.id: _after_requeue(schedule, d, peers, tops) for d in requeued}
    for band, jobs in head.items():
        if not band.only_job_id:
            factors |= lift(jobs, peers[band], band.ceiling)
    return factors


def _after_requeue(
    schedule: Schedule, decision: Decision, peers: Mapping[Band, Sequence[Job]], tops: Mapping[Band, int]
) -> int:
    """Its priority in the queue can only be estimated, so it goes first in its band or last of all."""
    job, preemptor = (
        decision.candidate.job,
        schedule.decisions.get(decision.preemptor.job.id) if decision.preemptor else None,
    )
    if decision.step is Step.YIELD or (
        preemptor and not decision.shards and preemptor.option.gpu_type == decision.option.gpu_type
    ):
        return LAST
    band = schedule.facts.demand.order.band(job)
    if band not in tops:
        return 0
    first = min(tops[band] + MOST_LIFT, band.ceiling - 1, MAX_SITE_FACTOR)
    if decision.shards and band.ceiling == math.inf and all(other.user != job.user for other in peers[band]):
        # Slurm still shows the priority that it started with. A pair fails if that has fallen since.
        return int(first)
    return max(int(first) - schedule.facts.demand.order.position(job)[0], 0)


def lift(head: Sequence[Job], band: Sequence[Job], ceiling: float) -> dict[str, int]:
    """SiteFactors that put `head` in order at the head of its band, and below the priority `ceiling`."""
    top = max(map(own_priority, band))
    most_lift = int(min(max(MOST_LIFT, len(head)), ceiling - 1 - top, MAX_SITE_FACTOR - top))
    head = head[: max(most_lift, 0)]
    head_ids = {job.id for job in head}
    below: Position = max((own_position(job) for job in band if job.id not in head_ids), default=(0, 0, 0, 0))
    factors = {}
    for ahead, job in reversed(list(enumerate(head))):
        own, most = own_position(job), top + most_lift - ahead
        if own > below:
            priority = own[0]
        elif (job.priority, *own[1:]) > below and job.priority <= most:
            priority = job.priority
        else:
            next_priority = head[ahead - 1].priority if ahead else 0
            gap = min(GAP, (next_priority - below[0]) // 2) if next_priority > below[0] + 1 else GAP
            priority = min(below[0] + gap, most)
        factors[job.id], below = priority - own[0], (priority, *own[1:])
    return factors
