"""Why each job runs or waits, in a sentence."""

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.job import Exemption, Job, Obstacle, State
from slurm_plugin.model.plan import Memory
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.admission import borrows_too_long
from slurm_plugin.policy.changes import turn_reason
from slurm_plugin.policy.decide import work_out
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.options import Option
from slurm_plugin.policy.queueing import Queues
from slurm_plugin.policy.schedule import Schedule, Step

_OBSTACLES = {
    Obstacle.HELD: "is held, and takes no share until it is released",
    Obstacle.DEPENDENCY: "waits for a dependency, and takes no share until that is met",
    Obstacle.THROTTLED: "waits on its array's throttle or on a Slurm limit that is not fairpack's",
    Obstacle.NOT_YET_ELIGIBLE: "is not yet eligible to start",
    Obstacle.UNSATISFIABLE: "asks for something that Slurm cannot give; squeue shows the reason",
}
_EXEMPTIONS = {
    Exemption.RESERVATION: "it uses a reservation",
    Exemption.HETEROGENEOUS: "it is part of a heterogeneous job",
    Exemption.SEVERAL_TYPES: "it asks for several GPU types at once",
    Exemption.UNTYPED_NODES: "it may use GPUs that have no type",
}


def explain(snapshot: Snapshot, memory: Memory, settings: Settings) -> dict[str, str]:
    """By job id. No sentence names another account or its jobs, so each may be shown to the job's owner."""
    schedule, queues = work_out(snapshot, memory, settings)
    clauses = {job.id: _left_alone(job) for job in snapshot.jobs}
    clauses |= {c.job.id: _running(schedule, c) for c in schedule.demand.running}
    clauses |= {c.job.id: _waiting(schedule, queues, c) for c in schedule.demand.waiting}
    clauses |= dict.fromkeys(
        clauses.keys() & memory.leaving, "is being requeued, and will wait or start again"
    )
    return {job_id: f"Job {job_id} {clause}." for job_id, clause in clauses.items()}


def _left_alone(job: Job) -> str:
    if job.state is not State.PENDING:
        return "is giving back its GPUs"
    if job.obstacle:
        return _OBSTACLES[job.obstacle]
    return f"is left for Slurm to place, because {_EXEMPTIONS[job.exemption]}" if job.exemption else "waits"


def _running(schedule: Schedule, candidate: Candidate) -> str:
    job = candidate.job
    types = sorted({part.gpu_type for part in job.holdings})
    where = f"runs on {' and '.join(types) or 'GPUs that fairpack does not share out'}"
    if turn := schedule.turns.get(job.id):
        if not turn.for_job_id:
            return f"{where}, and is being requeued because {turn.gain}"
        fate = "to start again elsewhere" if turn.step is Step.START else "because its account is borrowing"
        return f"{where}, and is being requeued for a waiting job, {fate}"
    if any(schedule.headroom_gpus(job.account, gpu_type) < 0 for gpu_type in types):
        where += f", where {job.account} is borrowing beyond its grant"
    return f"{where}; {_movability(schedule, candidate)}"


def _movability(schedule: Schedule, candidate: Candidate) -> str:
    job, moves = candidate.job, schedule.settings.moves
    if candidate.movable:
        return f"it may be requeued once it has run for {format_duration(moves.min_run_time_s)}"
    if job.interactive:
        cause = "it is interactive"
    elif not job.requeueable:
        cause = "it was submitted with --no-requeue"
    elif job.exemption:
        cause = _EXEMPTIONS[job.exemption]
    elif job.restarts and job.restarts >= moves.max_restarts:
        cause = f"it has restarted {job.restarts} times"
    elif job.directives.movable:
        cause = "it has a deadline" if job.deadline_s else "the site has requeues switched off"
    else:
        cause = "it did not opt in"
    return f"it will not be requeued, because {cause}"


def _waiting(schedule: Schedule, queues: Queues, candidate: Candidate) -> str:
    job, menu, _ = candidate
    turn = schedule.turns.get(job.id)
    if turn and turn.step is Step.START:
        return f"is about to run: {turn_reason(schedule, turn)}"
    if turn:
        clauses = [f"waits: {turn_reason(schedule, turn)}"]
    elif fastest := next(iter(menu.options), None):
        slot = job.account, fastest
        standing = f"{job.account} holds {schedule.used[slot]} {fastest} and is granted {schedule.grants.gpus.get(slot, 0)}"
        clauses = [f"waits behind other jobs ({standing})"]
    else:
        clauses = ["is left for Slurm to place, because no one GPU type will do"]
    for gpu_type in sorted(schedule.snapshot.gpu_types):
        if gpu_type in menu.options and schedule.room.count(gpu_type):
            clauses.append(
                f"{gpu_type} has idle GPUs, but {_why_not(schedule, queues, candidate, menu.options[gpu_type])}"
            )
        elif gpu_type in menu.ruled_out and (schedule.room.count(gpu_type) or not menu.options):
            clauses.append(f"{gpu_type} is ruled out: {menu.ruled_out[gpu_type]}")
    if job.directives.profile and job.directives.profile not in schedule.settings.profiles:
        clauses.append("the site has no profile of the name that it gives, so typical speeds are assumed")
    return "; ".join(clauses)


def _why_not(schedule: Schedule, queues: Queues, candidate: Candidate, option: Option) -> str:
    job, settings, now_s = candidate.job, schedule.settings, schedule.snapshot.now_s
    if option.gpu_type in schedule.memory.stalled.get(job.id, ()):
        left_s = schedule.clock_s + settings.shares.round_s - now_s
        return f"Slurm did not start it there, so it is tried again within {format_duration(left_s)}"
    if not queues.takes(candidate, option):
        left_s = job.eligible_s + settings.admission.max_wait_for_better_type_s - now_s
        return f"it would run at {option.speed:.0%} of its speed there, so it waits up to {format_duration(left_s)} more for a faster type"
    if not schedule.within_caps(candidate, option):
        return f"the site's own limit on {job.account} allows no more"
    if borrows_too_long(schedule, candidate, option):
        return "the site lets only short or movable jobs borrow beyond a grant"
    held = schedule.reservations.get(option.gpu_type)
    if held and held.job_id != job.id and schedule.room.find(job.request, option.gpu_type, option.nodes):
        left_s = held.from_s - now_s
        until = (
            f"within {format_duration(left_s)}" if left_s < float("inf") else "when the jobs beside them end"
        )
        return f"they are kept for a larger job, which starts {until}"
    return "it does not fit on them"
