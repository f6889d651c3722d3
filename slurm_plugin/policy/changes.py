"""The last stage: the difference between the schedule and what Slurm holds."""

from slurm_plugin.model.job import Job, State, Steering
from slurm_plugin.model.plan import Action, EditJob, Requeue, SetLimit
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.limits import limit_changes
from slurm_plugin.policy.options import Option
from slurm_plugin.policy.ordering import site_factors
from slurm_plugin.policy.queueing import Queues
from slurm_plugin.policy.schedule import Schedule, Step, Turn


def changes(schedule: Schedule, queues: Queues) -> list[Action]:
    """Every change, the most pressing first."""
    enable, turns = schedule.settings.enable, schedule.turns
    line = [turn.candidate.job for turn in turns.values() if turn.step is not Step.YIELD]
    factors = site_factors(line, [c.job for c in schedule.demand.waiting]) if enable.ordering else {}
    types = {}
    starts: list[Action] = []
    requeues: list[Action] = []
    later: list[Action] = []
    for job_id, turn in turns.items():
        job = turn.candidate.job
        new = _steering(schedule, job, turn.option, factors.get(job_id, 0))
        types[job_id] = new.gpu_type
        if job.holdings:
            requeues.append(Requeue(job_id, job.restarts, job.steering, new, turn.gain, turn.for_job_id))
        elif new != job.steering:
            edit = EditJob(job_id, job.steering, new, turn_reason(schedule, turn))
            (starts if turn.step is Step.START else later).append(edit)
    for candidate in schedule.demand.waiting:
        job = candidate.job
        if job.id not in turns:
            new = _resting(schedule, queues, candidate)
            types[job.id] = new.gpu_type
            if new != job.steering:
                later.append(EditJob(job.id, job.steering, new, "other jobs are ahead of it in line"))
    later += _out_of_line(schedule)
    limits = limit_changes(schedule, types) if enable.limits else []
    raised = [limit for limit in limits if _is_raise(limit)]
    return [*raised, *starts, *requeues, *(limit for limit in limits if not _is_raise(limit)), *later]


def turn_reason(schedule: Schedule, turn: Turn) -> str:
    account, gpu_type = turn.candidate.job.account, turn.option.gpu_type
    if turn.step is Step.RESERVE:
        return f"it is first in line for {gpu_type}, and Slurm is gathering nodes for it"
    if turn.step is Step.LINE_UP:
        return f"it is among the next in line for {gpu_type}"
    if schedule.headroom_gpus(account, gpu_type) >= 0:
        return f"it can start on {gpu_type}, within the grant of {account}"
    return f"it can start on {gpu_type}, which {account} borrows beyond its grant"


def _steering(schedule: Schedule, job: Job, option: Option, site_factor: int) -> Steering:
    if not schedule.settings.enable.gres_edits:
        return job.steering._replace(site_factor=site_factor)
    return Steering(option.gpu_type, schedule.demand.menus.time_limit_s(job, option), site_factor)


def _resting(schedule: Schedule, queues: Queues, candidate: Candidate) -> Steering:
    """Out of line, a job has its fastest type, so that it cannot slip onto one that it would regret."""
    job = candidate.job
    for option in candidate.menu.options.values():
        if option.speed == 1 and job.steering == (option.gpu_type, job.asked_limit_s, 0):
            return job.steering
        return _steering(schedule, job, option, 0)
    # No type will do as far as fairpack can tell, so Slurm gets the job as its owner wrote it.
    if schedule.settings.enable.gres_edits:
        return Steering(job.request.named_type, job.asked_limit_s)
    return job.steering._replace(site_factor=0)


def _out_of_line(schedule: Schedule) -> list[EditJob]:
    return [
        EditJob(job.id, job.steering, job.steering._replace(site_factor=0), "it cannot start at present")
        for job in schedule.snapshot.jobs
        if job.obstacle
        and job.steering.site_factor
        and job.state is State.PENDING
        and job.id not in schedule.memory.leaving
    ]


def _is_raise(limit: SetLimit) -> bool:
    return limit.new is None or (limit.old is not None and limit.new > limit.old)
