"""Whose turn it is: the order of jobs for each GPU type, within and between accounts."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from operator import itemgetter

from slurm_plugin.model.settings import HOUR_S
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.grants import Slot
from slurm_plugin.policy.options import Menu, Option
from slurm_plugin.policy.schedule import Schedule, current_option

UNLIMITED_S = 7 * 24 * HOUR_S  # what a job with no time limit is taken to ask for

# A job's cost on a type is a sum of logarithms, so a weight of 1 means "as bad as being e times larger".
AGEING_S = 48 * HOUR_S
MISFIT_WEIGHT = 4.0
SHARE_WEIGHT = 6.0
BORROWING_COST = 0.5
PRICE_WEIGHT = 3.0
PATIENCE = 1.5
WAITED = 1.0
GPU_POWER = 1.0
SIZE_POWER = 1.0
SLOWEST_POWER = 1.0
UPGRADE_RATIO = 1.3
UPGRADE_COST = 0.0
MOVABLE_PATIENCE = 100.0

Rank = tuple[int, int]  # QoS priority and Nice, which no cost outweighs within an account
Entry = tuple[Rank, float, Candidate, Option]


def expected_run_s(candidate: Candidate) -> float:
    """On its fastest type. Stock Slurm might give a job any type, so its limit has to cover the slowest."""
    job, menu, _ = candidate
    return (job.asked_limit_s or UNLIMITED_S) * menu.slowest_speed**SLOWEST_POWER


class Queues:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._queues: dict[Slot, list[Entry]] = defaultdict(list)
        self._misfits: dict[Menu, list[tuple[Option, float]]] = {}
        self.declined: dict[str, float] = {}  # job: the lowest speed that it takes for now
        ranks = {name: -qos.priority for name, qos in schedule.snapshot.qos.items()}
        by_account: dict[str, list[tuple[Rank, float, str, float, Candidate]]] = defaultdict(list)
        for candidate in schedule.demand.waiting:
            job, run_s = candidate.job, expected_run_s(candidate)
            cost = (
                SIZE_POWER * math.log(run_s * job.request.gpus**GPU_POWER)
                + (job.eligible_s - schedule.clock_s) / AGEING_S
            )
            by_account[job.account].append(
                ((ranks.get(job.qos, 0), job.nice), cost, job.id, run_s, candidate)
            )
        for account, jobs in by_account.items():
            self._enqueue(account, sorted(jobs))
        for candidate in filter(schedule.may_be_requeued, schedule.demand.running):
            self._enqueue_move(candidate, (ranks.get(candidate.job.qos, 0), candidate.job.nice))
        for queue in self._queues.values():
            queue.sort(key=itemgetter(0, 1))

    def in_turn(self, open_types: Collection[str]) -> Iterator[tuple[Candidate, Option]]:
        """Jobs without a turn, cheapest first as the schedule fills. The caller may close types meanwhile."""
        heads = [(-math.inf, slot, 0) for slot in sorted(self._queues) if slot[1] in open_types]
        while heads and open_types:
            known_cost, slot, place = heapq.heappop(heads)
            queue = self._queues[slot]
            while place < len(queue) and queue[place][2].job.id in self._schedule.turns:
                place += 1
            if place == len(queue) or slot[1] not in open_types:
                continue
            _, cost, candidate, option = queue[place]
            cost += self._share_cost(candidate, option)
            if cost <= known_cost:
                yield candidate, option
                place += 1
            heapq.heappush(heads, (cost, slot, place))

    def takes(self, candidate: Candidate, option: Option) -> bool:
        job_id = candidate.job.id
        stalled = self._schedule.memory.stalled.get(job_id, ())
        return option.speed >= self.declined.get(job_id, 0.0) and option.gpu_type not in stalled

    def _share_cost(self, candidate: Candidate, option: Option) -> float:
        schedule, account = self._schedule, candidate.job.account
        after = schedule.received[account] + schedule.lined_up[account] + option.gpus * option.speed / 2
        excess = (after - schedule.grants.target.get(account, 0.0)) / max(
            schedule.grants.entitled.get(account, 0.0), 1e-3
        )
        return SHARE_WEIGHT * excess + BORROWING_COST * (
            schedule.headroom_gpus(account, option.gpu_type) < option.gpus
        )

    def _enqueue(self, account: str, jobs: list[tuple[Rank, float, str, float, Candidate]]) -> None:
        schedule, admission = self._schedule, self._schedule.settings.admission
        throughput = max(schedule.grants.entitled.get(account, 0.0), 1e-3)
        ahead_gpu_s = 0.0
        for rank, cost, job_id, run_s, candidate in jobs:
            job, menu, movable = candidate
            waited_s, lowest_speed = max(schedule.clock_s - job.eligible_s, 0), 0.0
            if (
                not job.interactive
                and (job.asked_limit_s or UNLIMITED_S) > admission.long_job_s
                and schedule.snapshot.now_s - job.eligible_s < admission.max_wait_for_better_type_s
                and job_id not in schedule.memory.stalled
            ):
                fastest = menu.fastest_speed
                lowest_speed = self.declined[job_id] = (
                    run_s
                    / (run_s / fastest + ahead_gpu_s / throughput + WAITED * waited_s)
                    / (MOVABLE_PATIENCE if movable else PATIENCE)
                )
            ahead_gpu_s += run_s * job.request.gpus
            for option, misfit in self._misfits.get(menu) or self._misfit(menu):
                if option.speed >= lowest_speed:
                    self._queues[account, option.gpu_type].append((rank, cost + misfit, candidate, option))

    def _enqueue_move(self, candidate: Candidate, rank: Rank) -> None:
        job, now = candidate.job, current_option(candidate)
        if now.speed * UPGRADE_RATIO > 1:
            return
        done_s = max(self._schedule.clock_s - (job.start_s or 0), 0) * now.speed
        left_s = max(expected_run_s(candidate) - done_s, done_s / 2, 1.0)
        cost = (
            SIZE_POWER * math.log(left_s * job.request.gpus**GPU_POWER)
            + (job.eligible_s - self._schedule.clock_s) / AGEING_S
        )
        for option, misfit in self._misfit(candidate.menu):
            saved_s = left_s / now.speed - left_s / option.speed
            if (
                option.speed >= now.speed * UPGRADE_RATIO
                and saved_s > 10 * self._schedule.settings.moves.restart_cost_s
            ):
                entry = (
                    rank,
                    cost + misfit + UPGRADE_COST - math.log(1 - now.speed / option.speed),
                    candidate,
                    option,
                )
                self._queues[job.account, option.gpu_type].append(entry)

    def _misfit(self, menu: Menu) -> list[tuple[Option, float]]:
        """For each option, how much more the job's work costs there than on its best buy."""
        if menu not in self._misfits:
            prices = self._schedule.grants.entitlement.prices
            costs = [(o, (1 + PRICE_WEIGHT * prices[o.gpu_type]) / o.speed) for o in menu.options.values()]
            least = min((cost for _, cost in costs), default=1.0)
            self._misfits[menu] = [(option, MISFIT_WEIGHT * math.log(cost / least)) for option, cost in costs]
        return self._misfits[menu]
