"""Which waiting jobs may be put ahead of which, within a band of the site's order."""

from collections import defaultdict
from itertools import takewhile

from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.schedule import Schedule, Step, Turn
from slurm_plugin.policy.site_order import Band


class Passing:
    """It fills the schedule's `ahead`."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, positions = schedule, schedule.order.positions
        self._behind: dict[Band, dict[str, Candidate]] = defaultdict(dict)  # in Slurm's own order
        for candidate in sorted(schedule.demand.waiting, key=lambda c: positions[c.job.id], reverse=True):
            self._behind[schedule.bands[candidate.job.id]][candidate.job.id] = candidate

    def put_ahead(self, turn: Turn) -> bool:
        """Only if it may pass every job of its band that is still in front of it."""
        job = turn.candidate.job
        band = self._schedule.bands[job.id]
        in_front = takewhile(lambda other: other.job is not job, self._behind[band].values())
        if not all(_may_pass(turn, other) for other in in_front):
            return False
        del self._behind[band][job.id]
        self._schedule.ahead[band].append(job)
        return True


def _may_pass(turn: Turn, other: Candidate) -> bool:
    if turn.step is Step.START:  # The schedule has offered its GPUs to all who come before it.
        return True
    job, rival = turn.candidate.job, other.job
    is_lighter_labmate = rival.account == job.account and rival.fair_share > job.fair_share
    if is_lighter_labmate and turn.option.gpu_type in other.menu.options:
        return False
    # Backfill would keep idle GPUs for it, on which stock Slurm starts a job of another shape.
    own, others = job.request, rival.request
    return own.nodes <= others.nodes and own.gpus / own.nodes <= others.gpus / others.nodes
