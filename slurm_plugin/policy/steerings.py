"""What the schedule means for each job: its type, time limit, place in line, nodes and shards."""

from slurm_plugin.model.job import Job, Place, Steering
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.menu import Option
from slurm_plugin.policy.ordering import MAX_SITE_FACTOR, own_priority, site_factors
from slurm_plugin.policy.outsiders import overdue, types_wanted
from slurm_plugin.policy.room import Placement
from slurm_plugin.policy.schedule import Schedule, Step, Turn


def wanted_steerings(schedule: Schedule) -> dict[str, Steering]:
    """For each job that waits, or will."""
    unordered = {gpu_type for job in overdue(schedule) for gpu_type in types_wanted(schedule, job)}
    turns = (turn for turn in schedule.turns.values() if turn.option.gpu_type not in unordered)
    # A pair goes first, or a job that wants any whole GPU could take the very one that it was planned on.
    line = [t.candidate.job for t in sorted(turns, key=lambda t: not t.seat) if t.step is not Step.YIELD]
    waiting = schedule.demand.waiting
    factors = site_factors(line, [c.job for c in waiting]) if schedule.settings.enable.ordering else {}
    steerings = {
        job_id: _in_turn(schedule, turn, factors.get(job_id, 0)) for job_id, turn in schedule.turns.items()
    }
    return steerings | {c.job.id: resting(schedule, c) for c in waiting if c.job.id not in steerings}


def _in_turn(schedule: Schedule, turn: Turn, site_factor: int) -> Steering:
    job = turn.candidate.job
    if not turn.seat:
        held = schedule.reservations.get(turn.option.gpu_type)
        gathered = held.placement if held and held.job_id == job.id else None
        planned = schedule.placements.get(job.id, gathered)
        return _steering(schedule, turn.candidate, turn.option, site_factor, planned)
    if job.id not in schedule.sharing:  # Its partner is on the way.
        return job.steering._replace(site_factor=site_factor)
    if job.holdings:  # Its priority dates from its start, and may be lower once it is back in the queue.
        site_factor = min(site_factor + own_priority(job), MAX_SITE_FACTOR)
    limit_s = schedule.demand.menus.shared_limit_s(job, turn.option, schedule.sharing[job.id].kept)
    place = Place(frozenset({schedule.placements[job.id][0].node}))
    return Steering(turn.option.gpu_type, limit_s, site_factor, place, turn.seat)


def _steering(
    schedule: Schedule,
    candidate: Candidate,
    option: Option,
    site_factor: int,
    planned: Placement | None = None,
) -> Steering:
    job = candidate.job
    if not schedule.settings.enable.gres_edits:
        return job.steering._replace(site_factor=site_factor)
    place = schedule.placing.place(schedule.room, candidate, option, planned)
    return Steering(option.gpu_type, schedule.demand.menus.time_limit_s(job, option), site_factor, place)


def resting(schedule: Schedule, candidate: Candidate) -> Steering:
    """Out of line, a job has its fastest type, so that it cannot slip onto one that it would regret."""
    job, menu, *_ = candidate
    present = menu.options.get(job.steering.gpu_type or "")
    if present and present.speed == present.limit_speed == 1 and is_at_rest(job):
        minds_network = schedule.placing.consolidation.minds(job)
        return _steering(schedule, candidate, present, 0) if minds_network else job.steering
    if fastest := next(iter(menu.options.values()), None):
        return _steering(schedule, candidate, fastest, 0)
    if not schedule.settings.enable.gres_edits:
        return job.steering._replace(site_factor=0)
    # No type will do at present. Untyped, Slurm might still place it, but on any type at all.
    return Steering(job.request.named_type or menu.parking_type, job.asked_limit_s)


def is_at_rest(job: Job) -> bool:
    return job.steering == Steering(job.steering.gpu_type, job.asked_limit_s)
