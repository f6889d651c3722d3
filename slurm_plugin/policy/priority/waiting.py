"""When a slow GPU is worse than a wait. Unless there is evidence for that, a job takes whatever is free."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from slurm_plugin.model.plan import Outlook, PolicyState
from slurm_plugin.model.preemption import Claim
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy import weights
from slurm_plugin.policy.jobs.demand import Candidate, Demand
from slurm_plugin.policy.jobs.options import CATALOGUE_ERROR
from slurm_plugin.policy.priority.terms import Priorities
from slurm_plugin.policy.shares.usage import Usage

LEAST_SAVING_S = 300  # a wait can last a cycle or two longer than it should

FreeTimes = Mapping[str, list[float]]  # by type, in how many seconds each GPU should be free, soonest first


class Wait(NamedTuple):
    """A job that declines its slower types, to wait for this one."""

    gpu_type: str
    run_s: float  # on its fastest type
    finish_s: float  # from now, if it waits
    lowest_speed: float  # that it takes meanwhile


def free_times(demand: Demand) -> FreeTimes:
    snapshot = demand.snapshot
    found: dict[str, list[float]] = {gpu_type: [] for gpu_type in snapshot.gpu_types}
    in_service = {node.name: node for node in snapshot.nodes if not node.unavailable}
    for node in in_service.values():
        for gpu_type, gpus in node.free_gpus.items():
            found[gpu_type] += [0.0] * gpus
    for job in demand.departing:
        for part in job.allocations:
            found[part.gpu_type] += [0.0] * part.gpus if part.node in in_service else []
    for job, eligible, *_ in demand.running:
        run_s = demand.run_times.likely_left_s(job) / eligible.typical_top_speed
        limit_left_s = max((job.start_s or 0) + (job.steering.time_limit_s or math.inf) - demand.clock_s, 0)
        sharing = demand.sharing.get(job.id)
        for part in job.allocations if not sharing or sharing.partner.id < job.id else ():
            if part.node in in_service:
                left_s = min(run_s / eligible.speeds.get(part.gpu_type, 1.0), limit_left_s)
                found[part.gpu_type] += [left_s] * part.gpus
    return {gpu_type: sorted(times_s) for gpu_type, times_s in found.items()}


def outlook(demand: Demand, free_in_s: FreeTimes, settings: Settings) -> Outlook | None:
    if not settings.admission.max_wait_for_better_type_s:
        return None
    waits_s = {u: times_s[0] + LEAST_SAVING_S for u, times_s in free_in_s.items() if times_s}
    runs_s = demand.run_times.next_jobs_s()
    return Outlook(waits_s, runs_s, weights.TYPICAL_RUN_S, weights.CLEARLY_SOONER, CATALOGUE_ERROR)


def worthwhile_waits(
    demand: Demand,
    free_in_s: FreeTimes,
    priorities: Priorities,
    usage: Usage,
    state: PolicyState,
    settings: Settings,
) -> dict[str, Wait]:
    """By job id. In order of priority, each job is forecast to go where it would finish first."""
    may_wait = {c.job.id for c in demand.waiting if _may_wait(c, demand, state, settings)}
    if not may_wait:
        return {}

    def place_in_queue(candidate: Candidate) -> tuple[object, ...]:
        job, fastest = candidate.job, candidate.eligible.fastest
        priority = priorities.of(candidate, fastest, usage.received[job.account])
        return demand.bands[job.id], -priority, job.id

    free_in_s, waits = {gpu_type: list(times_s) for gpu_type, times_s in free_in_s.items()}, {}
    for candidate in sorted((c for c in demand.waiting if c.eligible.options), key=place_in_queue):
        job, eligible = candidate.job, candidate.eligible
        run_s, gpus = candidate.bounded_run_s, job.request.gpus
        finish_s, gpu_type = min(
            (free_in_s[u][gpus - 1] + run_s / option.speed if len(free_in_s[u]) >= gpus else math.inf, u)
            for u, option in eligible.options.items()
        )
        times_s = free_in_s[gpu_type]
        del times_s[:gpus]
        place = bisect_right(times_s, finish_s)
        times_s[place:place] = [finish_s] * gpus
        doubt = 1 if eligible.has_stated_speeds or eligible.has_learned_speeds else CATALOGUE_ERROR
        lowest_speed = run_s / (doubt * weights.CLEARLY_SOONER * (finish_s + LEAST_SAVING_S))
        if job.id in may_wait and eligible.slowest_speed < lowest_speed:
            waits[job.id] = Wait(gpu_type, run_s, finish_s, lowest_speed)
    return waits


def _may_wait(candidate: Candidate, demand: Demand, state: PolicyState, settings: Settings) -> bool:
    job, eligible, movable, _ = candidate
    rules = settings.admission
    return (
        len(eligible.options) > 1
        and not (movable or job.interactive or job.request.has_prefer or job.has_fixed_priority)
        and (
            eligible.has_stated_speeds
            or job.user in demand.run_times.users_with_evidence.get(job.account, ())
        )
        and (job.asked_limit_s or math.inf) > rules.long_job_s
        and demand.snapshot.now_s - job.eligible_s < rules.max_wait_for_better_type_s
        and settings.enable.gres_edits
        and job.request.takes_type_list
        and job.deadline_s is None
        and job.id not in state.failed_starts
        and demand.is_common(job)
        # It would otherwise preempt a job, or wake a node, to get away from an idle GPU.
        and not (demand.snapshot.preempt_type and demand.preemption.contested_nodes(Claim.of(job)))
        and not (
            demand.powered_down and any(o.nodes & demand.powered_down for o in eligible.options.values())
        )
    )
