"""A waiting job's priority term by term, the job just ahead of it, and what its owner could change."""

import math
from collections.abc import Iterator

from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.reasons import Priority, Ranking, Rival, Terms
from slurm_plugin.policy import weights
from slurm_plugin.policy.jobs.compatibility import could_share, may_share
from slurm_plugin.policy.jobs.demand import Candidate, could_be_movable, has_opted_in
from slurm_plugin.policy.jobs.options import Option
from slurm_plugin.policy.reasons.waiting import reserved_for_s
from slurm_plugin.policy.schedule.schedule import Decision, Schedule, Step

_FEWER_GPUS = f"With half as many GPUs, its priority would be {weights.GPU_POWER * math.log(2):.2f} higher."


class Rankings:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._facts = schedule, schedule.facts
        self._last: dict[str, Decision] = {}  # by type, the last waiting job that was given it
        self._before: dict[str, Decision | None] = {}  # by job id
        self._terms: dict[str, Terms] = {}
        for job_id, decision in schedule.decisions.items():
            if not (decision.candidate.job.allocations or decision.shards):
                self._before[job_id] = self._last.get(decision.option.gpu_type)
                self._last[decision.option.gpu_type] = decision

    def of(self, candidate: Candidate) -> Ranking | None:
        """None for a job that fairpack does not rank."""
        job, facts = candidate.job, self._facts
        if not candidate.eligible.options or facts.demand.bands[job.id].only_job_id:
            return None
        if decision := self._schedule.decisions.get(job.id):
            option, ahead = decision.option, self._before.get(job.id)
        else:
            type_terms = facts.priorities.type_terms(candidate.eligible)
            option = max(facts.accepted_options(candidate), key=lambda option: type_terms[option.gpu_type])
            ahead = self._last.get(option.gpu_type)
        priority = self._priority(candidate, option)
        if decision and decision.step is Step.START:
            return Ranking(priority, None, ())
        return Ranking(
            priority, ahead and self._rival(ahead, candidate, priority), tuple(self._advice(candidate))
        )

    def _priority(self, candidate: Candidate, option: Option) -> Priority:
        job, schedule = candidate.job, self._schedule
        received = schedule.received_when_decided.get(job.id)
        return self._facts.priorities.in_full(
            candidate, option, schedule.received(job.account) if received is None else received
        )

    def _rival(self, ahead: Decision, candidate: Candidate, priority: Priority) -> Rival:
        job, other, bands = candidate.job, ahead.candidate.job, self._facts.demand.bands
        if other.id not in self._terms:
            self._terms[other.id] = self._priority(ahead.candidate, ahead.option).terms
        terms = self._terms[other.id]
        if bands[other.id] < bands[job.id]:
            return Rival(other.id, terms, "site order")
        if sum(terms) >= priority.total:
            return Rival(other.id, terms, "priority")
        if job.fair_share < self._schedule.facts.demand.best_fair_shares[job.account]:
            return Rival(other.id, terms, "user's fair share")
        return Rival(other.id, terms, "fit")

    def _advice(self, candidate: Candidate) -> Iterator[str]:
        schedule, facts, (job, eligible, _, _) = self._schedule, self._facts, candidate
        for gpu_type, option in eligible.options.items() if schedule.free.has_any() else ():
            if facts.would_rather_wait(candidate, option):
                if schedule.find(candidate, option):
                    yield f"To start on {gpu_type} now, ask for that type by name."
            elif 60 <= (reserved_s := reserved_for_s(schedule, candidate, option) or 0) < math.inf:
                most = format_duration(reserved_s)
                yield f"With a time limit under {most}, it could use the idle {gpu_type} GPUs."
        if stand_ins := self._unused_stand_ins(candidate):
            yield f"With #FAIRPACK stand-in, it could also take {' or '.join(stand_ins)}."
        elif job.request.named_type and len(eligible.reach) > 1 and not eligible.without_stand_ins:
            yield "If it named no GPU type, it could take whichever is free first."
        if len(eligible.options) > 1 and not (eligible.has_stated_speeds or job.traits.speeds):
            yield "With a #FAIRPACK speeds= line, fairpack would know which type suits it best."
        if job.request.gpus > 1:
            yield _FEWER_GPUS
        settings = facts.settings
        if (
            len(eligible.options) > 1
            and could_be_movable(job, settings)
            and not has_opted_in(job, settings.moves)
            and job.directives.movable is None
            and (job.asked_limit_s or math.inf) > settings.moves.min_run_time_s
        ):
            yield "If it saves checkpoints, #FAIRPACK movable lets it start on any type and move later."
        if (
            settings.enable.can_pack
            and could_share(job, settings)
            and not may_share(job, settings)
            and job.directives.share is not False
            and not all(self._schedule.limits.would_miss_shards(job, u) for u in eligible.options)
        ):
            yield "With #FAIRPACK share=yes and gpu-mem=, it could start on a GPU beside another job."

    def _unused_stand_ins(self, candidate: Candidate) -> list[str]:
        if not candidate.job.untied or candidate.eligible.without_stand_ins:
            return []
        options = self._facts.demand.job_options.with_stand_ins(candidate.job).options
        return [gpu_type for gpu_type, option in options.items() if option.stand_in]
