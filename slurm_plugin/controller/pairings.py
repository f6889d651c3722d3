"""Seeing that each job that was given a seat took it, beside the right partner.

Slurm picks the GPU, and a job that starts or ends at the wrong moment changes its pick. A cycle killed
before it has looked leaves nothing owed: the next plan splits strangers, and takes back unused seats.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from slurm_plugin.controller.outcome import Outcome, Result
from slurm_plugin.model.interface import Cluster
from slurm_plugin.model.job import ANYWHERE, Job, Seat, State, Steering
from slurm_plugin.model.plan import Action, EditJob, Requeue, SetLimit

# Longer than Slurm's default interval for backfill, which is what starts a job that is not first in line.
START_TIMEOUT_S = 40


def mend_pairings(
    cluster: Cluster, before: Mapping[str, Job], outcomes: Sequence[Outcome], leaving: Collection[str]
) -> tuple[Mapping[str, Job], list[Action]]:
    """The jobs as they now are, and what would put them right. `leaving` are still being requeued."""
    if not (newcomers := _newcomers(before, outcomes, leaving)):
        return {}, []
    jilted = {seat.partner_id for o in outcomes if (seat := _seat(o.action)) and o.result is Result.SKIPPED}
    jobs = dict(cluster.await_started(newcomers - jilted, START_TIMEOUT_S))
    jobs |= cluster.read_jobs(newcomers & jilted)
    nodes = {part.node for job in jobs.values() for part in job.holdings}
    neighbours = {
        job.id for job in before.values() if any(part.shards and part.node in nodes for part in job.holdings)
    }
    jobs |= cluster.read_jobs(neighbours - newcomers)

    actions: list[Action] = [
        EditJob(job.id, job.steering, _alone(job), "it did not start on the GPU that it was to share")
        for job in jobs.values()
        if job.id in newcomers and job.state is State.PENDING and job.steering.seat
    ]
    for job, stranger in _intruders(jobs, newcomers):
        reason = f"Slurm put it on the GPU of job {stranger.id}, which is not its partner"
        actions.append(Requeue(job.id, job.restarts, job.steering, _alone(job), reason))
    return jobs, actions


def _newcomers(before: Mapping[str, Job], outcomes: Sequence[Outcome], leaving: Collection[str]) -> set[str]:
    """A write that failed may still have landed, and a partner may have waited since an earlier cycle."""
    found = set()
    for action, result, _ in outcomes:
        if isinstance(action, SetLimit) or not (seat := action.new.seat) or result is Result.SKIPPED:
            continue
        if action.job_id not in leaving and seat.partner_id not in leaving:
            pair = (before.get(action.job_id), before.get(seat.partner_id))
            found |= {job.id for job in pair if job and job.state is State.PENDING}
            found |= {action.job_id} if isinstance(action, Requeue) else set()
    return found


def _seat(action: Action) -> Seat | None:
    return None if isinstance(action, SetLimit) else action.new.seat


def _intruders(jobs: Mapping[str, Job], newcomers: Collection[str]) -> Iterator[tuple[Job, Job]]:
    """The fewest newcomers that must go, each with a stranger that it sits beside."""
    by_gpu: dict[tuple[str, int], list[Job]] = defaultdict(list)
    for job in jobs.values():
        for part in job.holdings:
            if job.state is not State.FINISHING and part.shards and part.device is not None:
                by_gpu[part.node, part.device].append(job)
    for sitters in by_gpu.values():
        ranks = {
            job.id: (job.id in newcomers, not any(_belong(job, other) for other in sitters), job.id)
            for job in sitters
        }
        staying: list[Job] = []
        for job in sorted(sitters, key=lambda job: ranks[job.id]):
            stranger = next((other for other in staying if not _belong(job, other)), None)
            if stranger and job.id in newcomers:
                yield job, stranger
            else:
                staying.append(job)


def _belong(one: Job, other: Job) -> bool:
    return any(
        job.steering.seat and job.steering.seat.partner_id == partner.id
        for job, partner in ((one, other), (other, one))
    )


def _alone(job: Job) -> Steering:
    return job.steering._replace(place=ANYWHERE, seat=None)
