"""Whose turn it is: the order of jobs for each GPU type, within and between accounts."""

import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import NamedTuple

from slurm_plugin.model.job import Job
from slurm_plugin.policy.compatibility import may_share
from slurm_plugin.policy.consolidation import Tier
from slurm_plugin.policy.costs import Costs, fallback_cost
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.grants import Slot
from slurm_plugin.policy.menu import Option
from slurm_plugin.policy.patience import Patience
from slurm_plugin.policy.schedule import Schedule, current_option

# A running job asks for a faster type only if it is this much faster, and saves this many restarts' time.
LEAST_SPEEDUP = 1.3
LEAST_REPAYMENT = 10
SLOWED_WEIGHT = 0.5
LEAST_SPEEDUP_TO_PART = 1.7  # from a partner, while other jobs wait to share

Rank = tuple[int, int]  # QoS priority and Nice, which no cost outweighs within an account

# A trial of an unmeasured type takes only GPUs that nobody else wants.
LAST, TRIAL_COST = (sys.maxsize, 0), 1e3


class Bid(NamedTuple):
    candidate: Candidate
    option: Option
    cost: float


class Queues:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.costs = Costs(schedule)
        self._qos_ranks = {name: -qos.priority for name, qos in schedule.snapshot.qos.items()}
        self._queues: dict[Slot, list[tuple[Rank, float, str, Candidate, Option]]] = defaultdict(list)
        self._lowest_speeds: dict[str, float] = {}
        self.has_movers = False
        # Whoever left a pair now might soon be restarted again, to form another.
        self._sharers_wait = bool(schedule.sharing) and any(
            may_share(candidate.job, schedule.settings) for candidate in schedule.demand.waiting
        )
        self._enqueue_waiting()
        for candidate in schedule.requeueable:
            self._enqueue_for_faster_types(candidate)
        for queue in self._queues.values():
            queue.sort(key=itemgetter(0, 1, 2))

    def rank(self, job: Job) -> Rank:
        return self._qos_ranks.get(job.qos, 0), job.nice

    def in_turn(self, open_types: Collection[str]) -> Iterator[Bid]:
        """Jobs without a turn, cheapest first as the schedule fills. The caller may close types meanwhile."""
        turns, still = self._schedule.turns, self._schedule.still
        heads = [(-math.inf, slot, 0) for slot in sorted(self._queues) if slot[1] in open_types]
        while heads and open_types:
            known_cost, slot, place = heapq.heappop(heads)
            queue = self._queues[slot]
            while place < len(queue) and (queue[place][2] in turns or queue[place][2] in still):
                place += 1
            if place == len(queue) or slot[1] not in open_types:
                continue
            _, cost, _, candidate, option = queue[place]
            cost += self.costs.unfairness(candidate, option)
            # A cost that has risen since it was last seen goes back to find its new place.
            if cost <= known_cost:
                yield Bid(candidate, option, cost)
                place += 1
            heapq.heappush(heads, (cost, slot, place))

    def would_rather_wait(self, candidate: Candidate, option: Option) -> bool:
        return option.speed < self._lowest_speeds.get(candidate.job.id, 0.0)

    def _enqueue_waiting(self) -> None:
        schedule, patience = self._schedule, Patience(self._schedule)
        in_order = sorted(
            (self.rank(c.job), self.costs.size(c, c.run_s), c.job.id, c) for c in schedule.demand.waiting
        )
        network = schedule.placing.consolidation
        ahead_gpu_s: dict[str, float] = defaultdict(float)
        for rank, size, job_id, candidate in in_order:
            job, menu, *_ = candidate
            queue_s = ahead_gpu_s[job.account] / (schedule.grants.entitled.get(job.account) or 1e-3)
            ahead_gpu_s[job.account] += candidate.run_s * job.request.gpus
            lowest_speed = self._lowest_speeds[job_id] = patience.lowest_speed(candidate, queue_s)
            if network.minds(job):  # Those that the network would slow most choose first.
                size -= SLOWED_WEIGHT * math.log(network.slowdown(job, Tier.RACK))
            for gpu_type, misfit in self.costs.misfits(menu).items():
                if (option := menu.options[gpu_type]).speed >= lowest_speed:
                    self._queues[job.account, gpu_type].append(
                        (rank, size + misfit, job_id, candidate, option)
                    )

    def _enqueue_for_faster_types(self, candidate: Candidate) -> None:
        job, menu, *_ = candidate
        speed, trial = self._schedule.speed(candidate), menu.options.get(job.traits.trial_type or "")
        if trial:
            if trial is not current_option(candidate):
                self._queues[job.account, trial.gpu_type].append((LAST, TRIAL_COST, job.id, candidate, trial))
            return
        would_pair_again = job.id in self._schedule.sharing and self._sharers_wait
        least_speed = speed * (LEAST_SPEEDUP_TO_PART if would_pair_again else LEAST_SPEEDUP)
        if least_speed > menu.fastest_speed:
            return
        left_s, restart_s = self.costs.left_s(candidate), self._schedule.settings.moves.restart_cost_s
        for gpu_type, misfit in self.costs.misfits(menu).items():
            option = menu.options[gpu_type]
            saved_s = left_s / speed - left_s / option.speed
            if option.speed >= least_speed and saved_s > LEAST_REPAYMENT * restart_s:
                self.has_movers = True
                cost = self.costs.size(candidate, left_s) + misfit + fallback_cost(speed, option.speed)
                self._queues[job.account, gpu_type].append((self.rank(job), cost, job.id, candidate, option))
