"""The reason for each turn, in words."""

from slurm_plugin.policy.schedule import Schedule, Step, Turn, current_option


def turn_reason(schedule: Schedule, turn: Turn) -> str:
    account, gpu_type = turn.candidate.job.account, turn.option.gpu_type
    if turn.step is Step.RESERVE:
        return f"it is first in line for {gpu_type}, and Slurm is gathering nodes for it"
    if turn.step is Step.LINE_UP:
        return f"it is among the next in line for {gpu_type}"
    if schedule.headroom_gpus(account, gpu_type) >= 0:
        return f"it can start on {gpu_type}, within the grant of {account}"
    return f"it can start on {gpu_type}, which {account} borrows beyond its grant"


def requeue_reason(turn: Turn, *, names_heir: bool) -> str:
    job, now = turn.candidate.job, current_option(turn.candidate)
    if not turn.heir:
        return f"it runs {turn.option.speed / now.speed:.1f} times as fast on {turn.option.gpu_type}"
    heir = f"job {turn.heir.job.id} of {turn.heir.job.account}" if names_heir else "another job"
    if turn.was_borrowing:
        return f"{job.account} is borrowing {now.gpu_type} GPUs, and {heir} can start on them"
    if turn.step is Step.START and turn.option is now:
        return f"{heir} needs its node, and it can start again on another"
    return f"{heir} can start on its {now.gpu_type} GPUs, and comes well before it by size, gain and share"
