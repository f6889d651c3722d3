"""Why a job waits, and why it takes none of the GPUs that are idle."""

import math

from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.job import Job
from slurm_plugin.policy.jobs.demand import Candidate
from slurm_plugin.policy.jobs.options import Option
from slurm_plugin.policy.reasons.decisions import decision_reason, node_reason
from slurm_plugin.policy.schedule.filters import Filter, excluding_filter
from slurm_plugin.policy.schedule.schedule import Schedule, Step


def waiting_reason(schedule: Schedule, candidate: Candidate) -> str:
    facts, job, eligible = schedule.facts, candidate.job, candidate.eligible
    decision = schedule.decisions.get(job.id)
    if decision and decision.step is Step.START:
        return f"is about to run: {decision_reason(schedule, decision)}"
    sentences = (
        [f"waits: {decision_reason(schedule, decision)}"] if decision else _undecided(schedule, candidate)
    )
    if not decision and eligible.options and not any(map(schedule.free.count, eligible.options)):
        sentences.append("Every GPU that it can use is taken")
    for gpu_type in sorted(facts.snapshot.gpu_types):
        option, idle_gpus = eligible.options.get(gpu_type), schedule.free.count(gpu_type)
        if option and idle_gpus:
            sentences.append(f"There are idle {gpu_type} GPUs, but {_why_not(schedule, candidate, option)}")
        elif option and facts.would_rather_wait(candidate, option):
            sentences.append(f"It is kept off {gpu_type}, because {_forecasts(schedule, candidate, option)}")
        elif not option and (idle_gpus or not eligible.options):
            sentences.append(f"It cannot use {gpu_type}, because {eligible.ruled_out[gpu_type]}")
    if job.tie:
        sentences.append(f"It can get no stand-in, because {job.tie}")
    profile = job.directives.profile
    if (
        profile
        and profile not in facts.settings.profiles
        and not (job.traits.speeds or job.directives.speeds)
    ):
        sentences.append("The site has no profile of the name that it gives, so typical speeds are assumed")
    return ". ".join(sentences)


def _undecided(schedule: Schedule, candidate: Candidate) -> list[str]:
    job, facts = candidate.job, schedule.facts
    if not candidate.eligible.options:
        return ["is left for Slurm to place, because no one GPU type will do at present"]
    if not facts.demand.may_reorder(job):
        return ["waits in Slurm's own order, which fairpack does not change for it"]
    fastest = candidate.eligible.fastest
    slot = job.account, fastest.gpu_type
    held, granted = schedule.usage.gpus[slot], facts.shares.grants.get(slot, 0)
    behind = (
        f"waits behind other jobs ({job.account} holds {held:g} {fastest.gpu_type} and is granted {granted})"
    )
    return ["; ".join(filter(None, [behind, node_reason(schedule, candidate, fastest)]))]


def _why_not(schedule: Schedule, candidate: Candidate, option: Option) -> str:
    facts, job = schedule.facts, candidate.job
    match excluding_filter(schedule, candidate, option):
        case Filter.FAILED_START:
            left = format_duration(
                facts.demand.clock_s + facts.settings.shares.round_s - facts.snapshot.now_s
            )
            return f"Slurm did not start it there, so it is tried again within {left}"
        case Filter.RESERVED_SOON:
            return "its time limit there runs into a reservation"
        case Filter.SITE_LIMIT:
            return "one of the site's own limits allows no more"
        case Filter.LONG_BORROWING:
            return "the site lets only short or movable jobs borrow"
    if facts.would_rather_wait(candidate, option):
        return _forecasts(schedule, candidate, option)
    if (reserved_s := reserved_for_s(schedule, candidate, option)) == math.inf:
        return "they are kept for a larger job, which starts when the jobs beside them end"
    if reserved_s is not None:
        return f"they are kept for a larger job, which starts within {format_duration(reserved_s)}"
    is_scattered = schedule.node_choice.consolidation.is_sensitive(job) and schedule.free.find(
        job.request, option.gpu_type, facts.lasting_nodes(candidate, option)
    )
    return "they lie too far apart" if is_scattered else _why_no_fit(schedule, job, option)


def _why_no_fit(schedule: Schedule, job: Job, option: Option) -> str:
    free = schedule.free.free_gpus[option.gpu_type]
    usable_gpus = sum(gpus for node, gpus in free.items() if node in option.nodes)
    if not usable_gpus:
        return "its partitions or constraints leave out their nodes"
    if usable_gpus < option.gpus:
        return f"it can use only {usable_gpus} of them, and needs {option.gpus}"
    return "their nodes have too few free GPUs, CPUs or memory for its request"


def reserved_for_s(schedule: Schedule, candidate: Candidate, option: Option) -> float | None:
    """If it would fit on idle GPUs that backfill has reserved, the time until that reservation begins."""
    held, facts = schedule.reservations.get(option.gpu_type), schedule.facts
    if not held or schedule.free.count(option.gpu_type) < option.gpus:
        return None
    fits = schedule.node_choice.find(schedule.free, candidate, option, facts.lasting_nodes(candidate, option))
    return held.from_s - facts.snapshot.now_s if fits else None


def _forecasts(schedule: Schedule, candidate: Candidate, option: Option) -> str:
    job, facts = candidate.job, schedule.facts
    wait = facts.waits[job.id]
    there, by_waiting = format_duration(wait.run_s / option.speed), format_duration(wait.finish_s)
    left_s = job.eligible_s + facts.settings.admission.max_wait_for_better_type_s - facts.snapshot.now_s
    return (
        f"it would finish in about {there} there, and in about {by_waiting} by waiting for {wait.gpu_type}, "
        f"so it waits up to {format_duration(left_s)} more"
    )
