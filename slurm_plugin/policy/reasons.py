"""The reason for each turn, in words."""

from slurm_plugin.model.job import Job
from slurm_plugin.policy.schedule import Schedule, Step, Turn, current_option


def turn_reason(schedule: Schedule, turn: Turn) -> str:
    account, gpu_type = turn.candidate.job.account, turn.option.gpu_type
    if turn.seat:
        return f"it can share one {gpu_type} GPU {beside(schedule, turn.candidate.job)}"
    if turn.step is Step.RESERVE:
        return f"it is first in line for {gpu_type}, and Slurm is gathering nodes for it"
    if turn.step is Step.LINE_UP:
        return f"it is among the next in line for {gpu_type}"
    if schedule.headroom_gpus(account, gpu_type) >= 0:
        return f"it can start on {gpu_type}, within the grant of {account}"
    return f"it can start on {gpu_type}, which {account} borrows beyond its grant"


def beside(schedule: Schedule, job: Job) -> str:
    """A partner is named even where jobs are private: the two owners see each other's processes anyway."""
    if job.id not in schedule.sharing:
        return "once its partner has saved and restarted"
    partner, kept = schedule.sharing[job.id]
    seat = schedule.turns[job.id].seat if job.id in schedule.turns else job.steering.seat
    strategy = f", with its strategy {seat.strategy}" if seat and seat.strategy else ""
    return f"with job {partner.id}, at an expected {kept:.0%} of its speed alone{strategy}"


def requeue_reason(schedule: Schedule, turn: Turn, *, names_heir: bool) -> str:
    job, now = turn.candidate.job, current_option(turn.candidate)
    if turn.cause or turn.seat:
        return turn.cause or turn_reason(schedule, turn)
    if not turn.heir and turn.option.gpu_type == job.traits.trial_type:
        return f"its speed on {turn.option.gpu_type} is unknown, and the site allows a trial"
    if not turn.heir:
        where = "alone on" if job.id in schedule.sharing else "on"
        gain = turn.option.speed / schedule.speed(turn.candidate)
        return f"it runs {gain:.1f} times as fast {where} {turn.option.gpu_type}"
    heir = f"job {turn.heir.job.id} of {turn.heir.job.account}" if names_heir else "another job"
    if turn.was_borrowing:
        return f"{job.account} is borrowing {now.gpu_type} GPUs, and {heir} can start on them"
    if turn.step is Step.START and turn.option is now:
        return f"{heir} needs its node, and it can start again on another"
    return f"{heir} can start on its {now.gpu_type} GPUs, and comes well before it by size, gain and share"
