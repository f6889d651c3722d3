"""What it costs to give a job GPUs of one type. The cheapest job goes first, and the dearest makes way.

A cost is a sum of logarithms, so a term of 1 is as bad as being e times larger. The weights were tuned in
the simulator; docs/how-it-decides.md explains each term.
"""

import math

from slurm_plugin.model.job import Job
from slurm_plugin.model.settings import HOUR_S, Settings
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.menu import Menu, Option
from slurm_plugin.policy.run_times import UNLIMITED_S
from slurm_plugin.policy.schedule import Schedule, current_option

AGEING_S = 96 * HOUR_S
MISFIT_WEIGHT = 6.0
PRICE_WEIGHT = 3.0
EXCESS_WEIGHT = 4.0
DEBT_WEIGHT = 3.0
BORROWING_COST = 0.5
COMMITMENT_S = 10 * HOUR_S  # a shorter job may borrow more freely, as it soon gives its GPUs back
GPU_POWER = 1.3
PG = 0.5
SHORTFALL = 1.0
OVERSHOOT = 1.0
FIRST = 0


def is_long(job: Job, settings: Settings) -> bool:
    return (job.asked_limit_s or UNLIMITED_S) > settings.admission.long_job_s


class Costs:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._misfits: dict[Menu, dict[str, float]] = {}

    def left_s(self, candidate: Candidate) -> float:
        """On its fastest type. One that has outrun the guess is taken to be well short of its end."""
        if not candidate.job.holdings:
            return candidate.run_s
        done_s = (
            max(self._schedule.clock_s - (candidate.job.start_s or 0), 0) * current_option(candidate).speed
        )
        return max(candidate.run_s - done_s, done_s / 2)

    def size(self, candidate: Candidate, left_s: float) -> float:
        """Small jobs first. Age counts against size without bound, so none starves."""
        job = candidate.job
        return (
            math.log(left_s * job.request.gpus**GPU_POWER)
            + (job.eligible_s - self._schedule.clock_s) / AGEING_S
        )

    def misfits(self, menu: Menu) -> dict[str, float]:
        """By type, how much dearer the job's work is there than on its best buy."""
        if menu not in self._misfits:
            prices = self._schedule.grants.entitlement.prices
            dearness = {
                gpu_type: (1 + PRICE_WEIGHT * option.gpus**PG * prices.get(gpu_type, 0.0)) / option.speed
                for gpu_type, option in menu.options.items()
            }
            least = min(dearness.values(), default=1.0)
            self._misfits[menu] = {u: MISFIT_WEIGHT * math.log(dear / least) for u, dear in dearness.items()}
        return self._misfits[menu]

    def unfairness(self, candidate: Candidate, option: Option, released_gpus: int = 0) -> float:
        """How far past its share the job takes its account, once that has given up `released_gpus` of the type."""
        schedule, account = self._schedule, candidate.job.account
        entitled = max(schedule.grants.entitled.get(account, 0.0), 1e-3)
        before = schedule.received[account] + schedule.lined_up[account] - released_gpus * option.speed
        overshoot = min(max(before + option.gpus * option.speed - entitled, 0), option.gpus * option.speed)
        excess = (before + OVERSHOOT * overshoot) / entitled - 1
        if excess > 0:
            excess *= min(candidate.run_s / option.speed / COMMITMENT_S, 1)
        if before < 1e-6:
            excess -= FIRST
        debt = 1 - schedule.grants.target.get(account, 0.0) / entitled
        borrows = schedule.headroom_gpus(account, option.gpu_type) + released_gpus < option.gpus
        return EXCESS_WEIGHT * excess + DEBT_WEIGHT * debt + BORROWING_COST * borrows


def shortfall_cost(fallback_speed: float, speed: float) -> float:
    """A job that runs on a slower type anyway gains only the difference."""
    return -SHORTFALL * math.log(max(1 - fallback_speed / speed, 0.05))
