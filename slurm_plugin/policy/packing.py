"""Tesserae's packing (Bian et al., 2025): match jobs that lack a fitting GPU to jobs that have one."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from slurm_plugin.model.cluster import Node
from slurm_plugin.model.job import Holding, Seat, State
from slurm_plugin.policy import seats
from slurm_plugin.policy.bars import bar
from slurm_plugin.policy.compatibility import Habits, Terms, habits_of, may_share
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.matching import heaviest_matching
from slurm_plugin.policy.menu import Option
from slurm_plugin.policy.queueing import Queues
from slurm_plugin.policy.schedule import Schedule, Sharing, Step, Turn, current_option

URGENCY_POWER = 0.0
FALLBACK = 1.0
RESTART_WEIGHT = 10.0
LEAST_GAIN = 0.1
MOVERS = 0
FIRST = 0


class Host(NamedTuple):
    """A job that has a GPU to itself, or is about to."""

    candidate: Candidate
    option: Option
    holding: Holding
    counts: seats.Counts
    habits: Habits
    left_s: float

    @property
    def restarts(self) -> bool:
        """A whole GPU can be shared only by asking again, for shards."""
        return bool(self.candidate.job.holdings and not self.holding.shards)


class Guest(NamedTuple):
    candidate: Candidate
    speed: float  # as the schedule stands: 0 if it waits
    left_s: float


class Pairing(NamedTuple):
    gain: float
    host: Host
    guest: Guest
    terms: tuple[Terms, Terms]


def pack(schedule: Schedule, queues: Queues) -> bool:
    """One pair to a node in each cycle, so that neither can take the other's GPU. Whether any was made."""
    guests = _guests(schedule, queues)
    best: dict[tuple[str, str], Pairing] = {}
    for host in _hosts(schedule, queues) if guests else ():
        for pairing in _pairings(schedule, host, guests):
            edge = host.holding.node, pairing.guest.candidate.job.id
            if edge not in best or pairing.gain > best[edge].gain:
                best[edge] = pairing
    matched = heaviest_matching({edge: pairing.gain for edge, pairing in best.items()})
    for edge in matched:
        _seat(schedule, best[edge])
    locked = {edge[0] for edge in matched}
    schedule.requeueable = [
        c for c in schedule.requeueable if not any(h.node in locked for h in c.job.holdings)
    ]
    return bool(matched)


def _guests(schedule: Schedule, queues: Queues) -> dict[Habits, list[Guest]]:
    found: dict[Habits, list[Guest]] = defaultdict(list)
    for candidate in (*schedule.demand.waiting, *(schedule.requeueable if MOVERS else ())):
        job, turn = candidate.job, schedule.turns.get(candidate.job.id)
        if not may_share(job, schedule.settings) or job.id in schedule.sharing:
            continue
        if turn and (
            job.holdings
            or turn.step is not Step.START
            or turn.heir
            or job.id in {t.heir.job.id for t in schedule.turns.values() if t.heir}
        ):
            continue
        speed = turn.option.speed if turn else current_option(candidate).speed if job.holdings else 0.0
        if speed < candidate.menu.fastest_speed:
            habits = habits_of(job, schedule.settings, keeps_running=False)
            found[habits].append(Guest(candidate, speed, queues.costs.left_s(candidate)))
    return found


def _hosts(schedule: Schedule, queues: Queues) -> Iterator[Host]:
    stopping = (*schedule.demand.departing, *(turn.candidate.job for turn in schedule.turns.values()))
    unsettled = {part.node for job in stopping for part in job.holdings}
    unsettled.update(*(reservation.nodes for reservation in schedule.reservations.values()))
    for candidate, holding in _placed(schedule):
        node, job = schedule.room.nodes.get(holding.node), candidate.job
        option = candidate.menu.options.get(holding.gpu_type)
        if not (node and node.shards_per_gpu and option) or node.name in unsettled:
            continue
        if not job.holdings:
            holding = holding._replace(device=seats.first_idle(node))
        if counts := _counts(node, holding, is_running=bool(job.holdings)):
            habits = habits_of(job, schedule.settings, keeps_running=bool(holding.shards))
            yield Host(candidate, option, holding, counts, habits, queues.costs.left_s(candidate))


def _placed(schedule: Schedule) -> Iterator[tuple[Candidate, Holding]]:
    requeueable = {candidate.job.id for candidate in schedule.requeueable}
    for candidate in sorted(schedule.demand.running, key=lambda candidate: candidate.job.id):
        job = candidate.job
        is_alone = job.state is State.RUNNING and job.id not in schedule.sharing
        if is_alone and may_share(job, schedule.settings) and (job.steering.seat or job.id in requeueable):
            yield candidate, job.holdings[0]
    for job_id, placement in schedule.placements.items():
        candidate, option = schedule.turns[job_id][:2]
        is_new = not candidate.job.holdings and job_id not in schedule.sharing
        if (
            is_new
            and option.speed == candidate.menu.fastest_speed
            and may_share(candidate.job, schedule.settings)
        ):
            yield candidate, placement[0]


def _counts(node: Node, holding: Holding, *, is_running: bool) -> seats.Counts | None:
    if holding.device is None:
        return None
    if not is_running:
        return seats.to_start_together(node, holding.device)
    return (seats.to_join if holding.shards else seats.to_restart_together)(node, holding.device)


def _pairings(schedule: Schedule, host: Host, guests: dict[Habits, list[Guest]]) -> Iterator[Pairing]:
    gpu_type = host.option.gpu_type
    for habits, alike in guests.items():
        terms = schedule.compatibility.terms(gpu_type, host.habits, habits)
        if not (terms and _has_time(schedule, host.candidate, host.option, host.holding, terms[0].kept)):
            continue
        for guest in alike:
            option = guest.candidate.menu.options.get(gpu_type)
            if not option or (gain := _gain(schedule, host, guest, option, terms)) <= 0:
                continue
            if MOVERS == 1 and guest.candidate.job.holdings and host.restarts:
                continue
            if any(h.node == host.holding.node for h in guest.candidate.job.holdings):
                continue
            if _can_join(schedule, guest.candidate, option, host.holding, terms[1].kept):
                yield Pairing(gain, host, guest, terms)


def _gain(schedule: Schedule, host: Host, guest: Guest, option: Option, terms: tuple[Terms, Terms]) -> float:
    """The speed that the pair adds, less its restarts spread over the time that it will last."""
    host_speed, guest_speed = host.option.speed * terms[0].kept, option.speed * terms[1].kept
    together_s = min(host.left_s / host_speed, guest.left_s / guest_speed)
    urgency = (host.left_s / guest.left_s) ** (URGENCY_POWER / 2)
    restarts = host.restarts + bool(guest.candidate.job.holdings)
    lost_s = restarts * RESTART_WEIGHT * schedule.settings.moves.restart_cost_s
    return (
        (guest_speed - FALLBACK * guest.speed) * urgency
        - (host.option.speed - host_speed) / urgency
        - lost_s / together_s
        - LEAST_GAIN
    )


def _can_join(schedule: Schedule, guest: Candidate, option: Option, holding: Holding, kept: float) -> bool:
    return (
        holding.node in option.nodes
        and schedule.room.has_cpus_and_memory(guest.job.request, option.gpu_type, holding.node)
        and _has_time(schedule, guest, option, holding, kept)
        and not bar(schedule, guest, option)
    )


def _has_time(
    schedule: Schedule, candidate: Candidate, option: Option, holding: Holding, kept: float
) -> bool:
    """Whether its limit can be raised for the slowdown, within the maximum and before any reservation."""
    menus, job = schedule.demand.menus, candidate.job
    limit_s = menus.shared_limit_s(job, option, kept) or math.inf
    closing_s = schedule.room.nodes[holding.node].reserved_from_s or math.inf
    return (
        limit_s * kept >= (menus.time_limit_s(job, option) or 0)
        and schedule.snapshot.now_s + limit_s <= closing_s
    )


def _seat(schedule: Schedule, pairing: Pairing) -> None:
    _, host, (guest, *_), (host_terms, guest_terms) = pairing
    node, gpu_type = host.holding[:2]
    schedule.stop(guest)
    schedule.stop(host.candidate)
    schedule.sharing[guest.job.id] = Sharing(host.candidate.job, guest_terms.kept)
    schedule.sharing[host.candidate.job.id] = Sharing(guest.job, host_terms.kept)
    seat = Seat(host.counts.guest, host.candidate.job.id, guest_terms.strategy)
    part = schedule.room.holding(guest.job.request, gpu_type, node, 1)
    schedule.start(
        Turn(guest, guest.menu.options[gpu_type], Step.START, seat=seat),
        (part._replace(shards=seat.shards, device=host.holding.device),),
    )
    if host.holding.shards:
        schedule.stay(host.candidate)
    else:
        seat = Seat(host.counts.host, guest.job.id, host_terms.strategy)
        turn = Turn(host.candidate, host.option, Step.START, guest if host.restarts else None, seat=seat)
        schedule.start(turn, (host.holding._replace(shards=seat.shards),))
