"""Which waiting jobs start now and on which type, and which are next in line."""

import math
from collections import Counter

from slurm_plugin.model.job import Job
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.options import Option
from slurm_plugin.policy.queueing import UNLIMITED_S, Queues
from slurm_plugin.policy.schedule import Reservation, Schedule, Step, Turn, current_option

LEAST_LINE_GPUS = 4
RECENT_S = 300
STICKY = True


def admit(schedule: Schedule, queues: Queues) -> None:
    """Hand out the free GPUs in turn. The first job that a type cannot hold has nodes gathered for it."""
    if STICKY:
        _renew_reservations(schedule, queues)
    open_types = set(schedule.demand.capacity)
    for candidate, option in queues.in_turn(open_types):
        job, gpu_type = candidate.job, option.gpu_type
        is_full = not schedule.room.free_gpus.get(gpu_type)
        if not _is_allowed(schedule, queues, candidate, option):
            continue
        if placement := schedule.find(candidate, option):
            if job.holdings:
                schedule.stop(candidate)
            schedule.start(Turn(candidate, option, Step.START, _move_gain(candidate, option)), placement)
        elif is_full and (option.gpus == 1 or gpu_type in schedule.reservations):
            open_types.remove(gpu_type)
        elif not (
            job.holdings or gpu_type in schedule.reservations or _fits_anywhere(schedule, queues, candidate)
        ):
            _reserve(schedule, candidate, option)


def line_up(schedule: Schedule, queues: Queues) -> None:
    """Type and order enough jobs to take the GPUs that may free before the next cycle."""
    wanted = Counter(dict.fromkeys(schedule.demand.capacity, LEAST_LINE_GPUS))
    running = (c.job for c in schedule.demand.running if c.job.id not in schedule.turns)
    recent = [job.holdings for job in running if (job.start_s or 0) >= schedule.clock_s - RECENT_S]
    for holdings in (*recent, *schedule.placements.values()):
        for part in holdings:
            wanted[part.gpu_type] += 2 * part.gpus
    open_types = set(schedule.demand.capacity)
    for candidate, option in queues.in_turn(open_types):
        if candidate.job.holdings or not _is_allowed(schedule, queues, candidate, option):
            continue
        schedule.line_up(Turn(candidate, option, Step.LINE_UP))
        wanted[option.gpu_type] -= 1 if option.gpus > LEAST_LINE_GPUS else option.gpus
        if wanted[option.gpu_type] <= 0:
            open_types.remove(option.gpu_type)


def _is_allowed(schedule: Schedule, queues: Queues, candidate: Candidate, option: Option) -> bool:
    return (
        queues.takes(candidate, option)
        and schedule.within_caps(candidate, option)
        and not borrows_too_long(schedule, candidate, option)
    )


def borrows_too_long(schedule: Schedule, candidate: Candidate, option: Option) -> bool:
    job, longest_s = candidate.job, schedule.settings.admission.max_borrow_s
    return (
        longest_s is not None
        and not candidate.movable
        and (job.asked_limit_s or UNLIMITED_S) > longest_s
        and schedule.headroom_gpus(job.account, option.gpu_type) < option.gpus
    )


def _fits_anywhere(schedule: Schedule, queues: Queues, candidate: Candidate) -> bool:
    return any(
        _is_allowed(schedule, queues, candidate, option) and schedule.find(candidate, option)
        for option in candidate.menu.options.values()
    )


def _move_gain(candidate: Candidate, option: Option) -> str:
    if not candidate.job.holdings:
        return ""
    return f"it runs {option.speed / current_option(candidate).speed:.1f} times as fast on {option.gpu_type}"


def _renew_reservations(schedule: Schedule, queues: Queues) -> None:
    """Nodes that are half gathered have already stood idle, so the job that they are for keeps its place."""
    types = {job_id: gpu_type for gpu_type, job_id in schedule.memory.reserved.items()}
    for candidate in schedule.demand.waiting if types else ():
        option = candidate.menu.options.get(types.get(candidate.job.id, ""))
        if (
            not option
            or candidate.job.id in schedule.turns
            or not _is_allowed(schedule, queues, candidate, option)
        ):
            continue
        if placement := schedule.find(candidate, option):
            schedule.start(Turn(candidate, option, Step.START), placement)
        elif not _fits_anywhere(schedule, queues, candidate):
            _reserve(schedule, candidate, option)


def _reserve(schedule: Schedule, candidate: Candidate, option: Option) -> None:
    """Foresee Slurm's backfill: it keeps the nodes that time limits will free first."""
    now_s, menus = schedule.snapshot.now_s, schedule.demand.menus
    ends = [
        (_end_s(job), job.id, job.holdings)
        for job, _, _ in schedule.demand.running
        if job.id not in schedule.turns and any(part.node in option.nodes for part in job.holdings)
    ]
    for job_id, placement in schedule.placements.items():
        turn = schedule.turns[job_id]
        ends.append(
            (now_s + (menus.time_limit_s(turn.candidate.job, turn.option) or math.inf), job_id, placement)
        )
    room = schedule.room.copy()
    for end_s, _, holdings in sorted(ends):
        room.give_back(holdings)
        if room.count(option.gpu_type) >= option.gpus and (
            found := room.find(candidate.job.request, option.gpu_type, option.nodes)
        ):
            schedule.reservations[option.gpu_type] = Reservation(
                candidate.job.id, frozenset(part.node for part in found), end_s
            )
            schedule.line_up(Turn(candidate, option, Step.RESERVE))
            return


def _end_s(job: Job) -> float:
    return (job.start_s or 0) + (job.steering.time_limit_s or math.inf)
