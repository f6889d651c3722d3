"""What each account holds and waits for, with all that the later steps need to know of each job."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Exemption, Job, State
from slurm_plugin.model.plan import PolicyState
from slurm_plugin.model.preemption import Claim, Preemption
from slurm_plugin.model.settings import Moves, Settings
from slurm_plugin.policy.jobs.compatibility import Compatibility, Sharing
from slurm_plugin.policy.jobs.options import EligibleTypes, Option, typical_speeds
from slurm_plugin.policy.jobs.run_times import RunTimes
from slurm_plugin.policy.jobs.site_order import Band, SiteOrder
from slurm_plugin.policy.jobs.time_limits import JobOptions


class Candidate(NamedTuple):
    job: Job
    eligible: EligibleTypes
    movable: bool
    run_s: float  # a forecast of what it has left to run, on its fastest type

    @property
    def bounded_run_s(self) -> float:
        """Within its time limit. This may decide whether a wait or a restart pays, but never a priority."""
        return min(self.run_s, self.job.asked_limit_s or math.inf)

    @property
    def current_option(self) -> Option:
        """Where a job that may be requeued runs now."""
        return self.eligible.options[self.job.allocations[0].gpu_type]


@dataclass(frozen=True)
class Demand:
    snapshot: Snapshot
    clock_s: float  # the start of the round, so that time alone reorders nothing within one
    job_options: JobOptions
    run_times: RunTimes
    preemption: Preemption
    compatibility: Compatibility
    waiting: Sequence[Candidate]
    running: Sequence[Candidate]
    blocked: Sequence[Candidate]  # waiting behind an obstacle
    exempt: Sequence[Job]  # waiting, and left to Slurm
    departing: Sequence[Job]  # their GPUs are as good as free

    def is_common(self, job: Job) -> bool:
        """Whether its GPUs count towards the shares."""
        return self.preemption.is_all_common or self.preemption.is_common(Claim.of(job))

    def may_reorder(self, job: Job) -> bool:
        return not job.has_fixed_priority and self.is_common(job)

    @cached_property
    def typical_speeds(self) -> Mapping[str, float]:
        return typical_speeds(self.snapshot.gpu_types)

    @cached_property
    def common_nodes(self) -> frozenset[str]:
        """Those in service that accounts share."""
        outside = self.preemption.outside_partitions
        shared = (
            partition.nodes for name, partition in self.snapshot.partitions.items() if name not in outside
        )
        return frozenset[str]().union(*shared) & {n.name for n in self.snapshot.nodes if not n.unavailable}

    @cached_property
    def capacity(self) -> Counter[str]:
        """Their GPUs, by type."""
        found: Counter[str] = Counter()
        for node in self.snapshot.nodes:
            for gpu_type, gpus in node.gpus.items() if node.name in self.common_nodes else ():
                found[gpu_type] += gpus
        return found

    @cached_property
    def powered_down(self) -> frozenset[str]:
        return frozenset(node.name for node in self.snapshot.nodes if node.is_powered_down)

    @cached_property
    def sharing(self) -> Mapping[str, Sharing]:
        """By id, the jobs that share a GPU now."""
        return self.compatibility.present_pairs(self.snapshot.jobs)

    @cached_property
    def order(self) -> SiteOrder:
        """Nice may take a priority down to its floor of 1, where a SiteFactor has no sure effect."""
        reorderable: list[Job] = []
        fixed = list(self.exempt)
        for candidate in self.waiting:
            job = candidate.job
            is_free = job.nice <= 0 and job.steering.site_factor >= 0 and self.may_reorder(job)
            (reorderable if is_free else fixed).append(job)
        return SiteOrder(self.snapshot, reorderable, fixed)

    @cached_property
    def best_fair_shares(self) -> Mapping[str, float]:
        """By account, the highest that Slurm gives any of its waiting jobs."""
        found: dict[str, float] = {}
        for job, _, _, _ in self.waiting:
            found[job.account] = max(job.fair_share, found.get(job.account, 0.0))
        return found

    @cached_property
    def bands(self) -> Mapping[str, Band]:
        """By id, for the waiting jobs."""
        return {candidate.job.id: self.order.band(candidate.job) for candidate in self.waiting}


def gather_demand(snapshot: Snapshot, state: PolicyState, settings: Settings) -> Demand:
    clock_s = snapshot.now_s if state.round_s is None else state.round_s
    job_options, run_times = JobOptions(snapshot, settings), RunTimes(snapshot.jobs, state, clock_s)
    preemption = Preemption(snapshot)

    def assessed(job: Job) -> Candidate:
        eligible = job_options.of(job)
        movable = (
            is_movable(job, settings) and not job.has_fixed_priority and preemption.is_common(Claim.of(job))
        )
        run_s = run_times.left_s(job) / eligible.typical_top_speed
        if job.allocations and job.steering.time_limit_s:
            limit_left_s = job.steering.time_limit_s - max(clock_s - (job.start_s or 0), 0)
            run_s = min(run_s, max(limit_left_s * eligible.speeds.get(job.allocations[0].gpu_type, 1.0), 1.0))
        return Candidate(job, eligible, movable, run_s)

    waiting, running, blocked, exempt, departing = [], [], [], [], []
    for job in snapshot.jobs:
        if job.exemption is Exemption.NO_GPUS:
            continue
        if job.state is State.FINISHING or (job.allocations and job.id in state.leaving):
            departing.append(job)
        elif job.state is not State.PENDING:
            running.append(assessed(job))
        elif job.exemption:
            exempt += [job] if not job.obstacle else []
        elif job.obstacle:
            blocked += [assessed(job)] if job.id not in state.leaving else []
        else:
            waiting.append(assessed(job))
    compatibility = Compatibility(snapshot, settings)
    return Demand(
        snapshot,
        clock_s,
        job_options,
        run_times,
        preemption,
        compatibility,
        waiting,
        running,
        blocked,
        exempt,
        departing,
    )


def is_movable(job: Job, settings: Settings) -> bool:
    """Whether the job may be requeued, now or once it has run long enough."""
    return has_opted_in(job, settings.moves) and could_be_movable(job, settings)


def could_be_movable(job: Job, settings: Settings) -> bool:
    """If it opted in."""
    return (
        job.requeueable
        and not (job.interactive or job.exemption)
        and job.restarts < settings.moves.max_restarts
        and job.deadline_s is None
        and settings.enable.can_requeue
    )


def has_opted_in(job: Job, moves: Moves) -> bool:
    """By its owner's word, or failing that by the admin's rule."""
    if job.directives.movable is not None or not (moves.qos or moves.partitions):
        return bool(job.directives.movable)
    return job.qos in moves.qos or set(job.request.partitions) <= set(moves.partitions)
