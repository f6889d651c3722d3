"""The two sides of packing: hosts, which have a GPU to offer, and guests, which have found none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_plugin.model.cluster import Node
from slurm_plugin.model.job import Allocation, Job, State
from slurm_plugin.policy.jobs.compatibility import SharingTraits, may_share, sharing_traits
from slurm_plugin.policy.jobs.demand import Candidate
from slurm_plugin.policy.jobs.options import Option
from slurm_plugin.policy.packing import shard_counts
from slurm_plugin.policy.schedule.schedule import Schedule


class Host(NamedTuple):
    """A job that has a GPU to itself, or is about to."""

    candidate: Candidate
    traits: SharingTraits
    priority: float
    option: Option
    allocation: Allocation
    counts: shard_counts.Counts

    @property
    def restarts(self) -> bool:
        """A whole GPU can be shared only by asking again, for shards."""
        return bool(self.candidate.job.allocations and not self.allocation.shards)


class Guest(NamedTuple):
    candidate: Candidate
    traits: SharingTraits
    priority: float


def guests(schedule: Schedule) -> Iterator[Guest]:
    facts = schedule.facts
    for candidate in sorted(facts.demand.waiting, key=lambda candidate: candidate.job.id):
        job = candidate.job
        # A job that keeps its place in the site's order could not be put first, to take its shards at once.
        is_free = job.id not in schedule.decisions and not facts.demand.bands[job.id].only_job_id
        if is_free and _may_pack(schedule, job, candidate.eligible.options):
            traits = sharing_traits(job, facts.settings, keeps_running=False)
            yield Guest(candidate, traits, _priority(schedule, candidate))


def hosts(schedule: Schedule) -> Iterator[Host]:
    """None is on a node where GPUs are about to free, or that backfill has reserved."""
    stopping = (*schedule.facts.demand.departing, *(d.candidate.job for d in schedule.decisions.values()))
    unsettled = {part.node for job in stopping for part in job.allocations}
    unsettled.update(*(reservation.nodes for reservation in schedule.reservations.values()))
    for candidate, allocation in _placed_alone(schedule):
        node, job = schedule.free.nodes.get(allocation.node), candidate.job
        option = candidate.eligible.options.get(allocation.gpu_type)
        if not (node and node.shards_per_gpu and option) or node.name in unsettled:
            continue
        if not job.allocations:
            allocation = allocation._replace(device=shard_counts.first_idle(node))
        may_pack = _may_pack(schedule, job, [option.gpu_type])
        if may_pack and (counts := _counts(node, allocation, bool(job.allocations))):
            traits = sharing_traits(job, schedule.facts.settings, keeps_running=bool(allocation.shards))
            yield Host(candidate, traits, _priority(schedule, candidate), option, allocation, counts)


def _priority(schedule: Schedule, candidate: Candidate) -> float:
    """Without the term for the type, since a pair's gain counts the speeds themselves.

    A host keeps its GPU, so its account counts as receiving that, as it does for a guest of the same account.
    """
    priorities, received = schedule.facts.priorities, schedule.received(candidate.job.account)
    return priorities.own(candidate) + priorities.account_term(candidate, received)


def _may_pack(schedule: Schedule, job: Job, gpu_types: Iterable[str]) -> bool:
    """On any of these types."""
    facts = schedule.facts
    if not (may_share(job, facts.settings) and facts.demand.may_reorder(job)):
        return False
    return not all(schedule.limits.would_miss_shards(job, gpu_type) for gpu_type in gpu_types)


def _placed_alone(schedule: Schedule) -> Iterator[tuple[Candidate, Allocation]]:
    requeueable = {candidate.job.id for candidate in schedule.requeueable}
    for candidate in sorted(schedule.facts.demand.running, key=lambda candidate: candidate.job.id):
        job = candidate.job
        is_alone = job.state is State.RUNNING and job.id not in schedule.sharing
        if is_alone and job.allocations and (job.steering.seat or job.id in requeueable):
            yield candidate, job.allocations[0]
    for job_id, placement in schedule.placements.items():
        decision = schedule.decisions[job_id]
        if not (decision.candidate.job.allocations or decision.shards):
            yield decision.candidate, placement[0]


def _counts(node: Node, allocation: Allocation, is_running: bool) -> shard_counts.Counts | None:
    if allocation.device is None:
        return None
    if not is_running:
        return shard_counts.to_start_together(node, allocation.device)
    count = shard_counts.to_join if allocation.shards else shard_counts.to_restart_together
    return count(node, allocation.device)
