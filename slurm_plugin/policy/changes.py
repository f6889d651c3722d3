"""The last stage: the difference between the schedule and what Slurm holds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from slurm_plugin.model.job import ANYWHERE, Job, Place, State, Steering
from slurm_plugin.model.plan import Action, EditJob, Requeue, SetLimit
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.limits import limit_changes
from slurm_plugin.policy.menu import Option
from slurm_plugin.policy.ordering import MAX_SITE_FACTOR, own_priority, site_factors
from slurm_plugin.policy.outsiders import overdue, types_wanted
from slurm_plugin.policy.reasons import requeue_reason, turn_reason
from slurm_plugin.policy.room import Placement
from slurm_plugin.policy.schedule import Schedule, Step, Turn


def changes(schedule: Schedule) -> tuple[list[Action], int]:
    """The most pressing changes within the cap, in the order to apply them, and the number left over."""
    steerings = _steerings(schedule)
    types = {job_id: steering.gpu_type for job_id, steering in steerings.items()}
    limits = limit_changes(schedule, types) if schedule.settings.enable.limits else []
    edits = list(_edits(schedule, steerings))
    requeues = _requeues_by_heir(schedule, steerings)
    # A guest's seat is no use without its host's restart.
    for edit in [edit for edit in edits if edit.new.seat and edit.job_id in requeues]:
        edits.remove(edit)
        requeues[edit.job_id].append(edit)
    pressing: list[Action] = [
        *_longer_limits(schedule),
        *filter(_is_raise, limits),
        *(e for e in edits if e.job_id in schedule.placements),
        *(e for e in schedule.placing.balances.edits_without_gpus() if e.new != e.old),
    ]
    rest: list[Action] = [
        *(x for x in limits if not _is_raise(x)),
        *(e for e in edits if e.job_id not in schedule.placements),
    ]

    most = schedule.settings.cycle.max_changes
    chosen = pressing[:most]
    for together in requeues.values():
        if len(chosen) + len(together) > most:
            break
        chosen += together
    chosen += rest[: most - len(chosen)]
    # Limits first, as an edit makes Slurm look again at once; requeues last, when their heirs are in line.
    chosen.sort(key=lambda action: (SetLimit, EditJob, Requeue).index(type(action)))
    return chosen, len(pressing) + len(rest) + sum(map(len, requeues.values())) - len(chosen)


def _steerings(schedule: Schedule) -> dict[str, Steering]:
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
    return steerings | {c.job.id: _resting(schedule, c) for c in waiting if c.job.id not in steerings}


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


def _resting(schedule: Schedule, candidate: Candidate) -> Steering:
    """Out of line, a job has its fastest type, so that it cannot slip onto one that it would regret."""
    job, menu, *_ = candidate
    present = menu.options.get(job.steering.gpu_type or "")
    if present and present.speed == present.limit_speed == 1 and _is_at_rest(job):
        return (
            _steering(schedule, candidate, present, 0)
            if schedule.placing.consolidation.minds(job)
            else job.steering
        )
    if fastest := next(iter(menu.options.values()), None):
        return _steering(schedule, candidate, fastest, 0)
    if not schedule.settings.enable.gres_edits:
        return job.steering._replace(site_factor=0)
    # No type will do at present. Untyped, Slurm might still place it, but on any type at all.
    return Steering(job.request.named_type or menu.parking_type, job.asked_limit_s)


def _is_at_rest(job: Job) -> bool:
    return job.steering == Steering(job.steering.gpu_type, job.asked_limit_s)


def _edits(schedule: Schedule, steerings: Mapping[str, Steering]) -> Iterator[EditJob]:
    for job_id, turn in schedule.turns.items():
        job = turn.candidate.job
        if not job.holdings and steerings[job_id] != job.steering:
            yield EditJob(job_id, job.steering, steerings[job_id], turn_reason(schedule, turn))
    for job, menu, *_ in schedule.demand.waiting:
        if job.id not in schedule.turns and steerings[job.id] != job.steering:
            reason = "other jobs are ahead of it in line" if menu.options else "no one GPU type will do"
            yield EditJob(job.id, job.steering, steerings[job.id], reason)
    yield from _freed_outsiders(schedule)
    # A raised time limit may be the very thing that Slurm objects to.
    for job in schedule.snapshot.jobs:
        if (
            not job.obstacle
            or job.exemption
            or job.state is not State.PENDING
            or job.id in schedule.memory.leaving
        ):
            continue
        if (
            not _is_at_rest(job)
            and (new := _resting(schedule, schedule.demand.candidate(job))) != job.steering
        ):
            yield EditJob(job.id, job.steering, new, "it cannot start at present")


def _freed_outsiders(schedule: Schedule) -> Iterator[EditJob]:
    """For jobs that were placed, and that their owners have since made Slurm's to place."""
    for job in schedule.demand.exempt:
        if job.steering.place != ANYWHERE or job.steering.seat:
            new = job.steering._replace(place=ANYWHERE, seat=None)
            yield EditJob(job.id, job.steering, new, "it is now left for Slurm to place")


def _longer_limits(schedule: Schedule) -> Iterator[EditJob]:
    """For running jobs that a partner slows, or is about to."""
    menus = schedule.demand.menus
    for job, menu, *_ in schedule.demand.running if schedule.settings.enable.can_pack else ():
        sharing, limit_s = schedule.sharing.get(job.id), job.steering.time_limit_s
        if not (sharing and job.steering.seat and limit_s) or job.id in schedule.turns:
            continue
        option = menu.options.get(job.holdings[0].gpu_type)
        if option and limit_s * sharing.kept < (menus.time_limit_s(job, option) or 0):
            longer_s = menus.shared_limit_s(job, option, sharing.kept) or 0
            if longer_s > limit_s:
                reason = f"it keeps {sharing.kept:.0%} of its speed beside job {sharing.partner.id}"
                yield EditJob(job.id, job.steering, job.steering._replace(time_limit_s=longer_s), reason)


def _requeues_by_heir(schedule: Schedule, steerings: Mapping[str, Steering]) -> dict[str, list[Action]]:
    """Some of one job's victims would be no use without the others."""
    by_heir: dict[str, list[Action]] = defaultdict(list)
    for job_id, turn in schedule.turns.items():
        job, heir_id = turn.candidate.job, turn.heir.job.id if turn.heir else None
        if job.holdings:
            reason = requeue_reason(schedule, turn, names_heir=True)
            requeue = Requeue(job_id, job.restarts, job.steering, steerings[job_id], reason, heir_id)
            by_heir[heir_id or job_id].append(requeue)
    return by_heir


def _is_raise(limit: SetLimit) -> bool:
    return limit.new is None or (limit.old is not None and limit.new > limit.old)
