"""Which waiting jobs may be put ahead of which, within a band of the site's order."""

from collections import defaultdict

from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.schedule import Schedule, Step, Turn
from slurm_plugin.policy.site_order import Band


class Passing:
    """It begins with the turns that the schedule has."""

    def __init__(self, schedule: Schedule) -> None:
        self._bands = schedule.bands
        self.ahead: dict[Band, list[Turn]] = defaultdict(list)  # in the order that Slurm should try them
        self._behind: dict[Band, dict[str, Candidate]] = defaultdict(dict)  # in Slurm's own order
        self._reserving: set[str] = set()
        for candidate in sorted(
            schedule.demand.waiting, key=lambda c: schedule.order.positions[c.job.id], reverse=True
        ):
            self._behind[self._bands[candidate.job.id]][candidate.job.id] = candidate
        for turn in _in_order(schedule):
            if not turn.candidate.job.holdings:
                self.put_ahead(turn)

    def put_ahead(self, turn: Turn) -> bool:
        """Only if it may pass every job of its band that is still in front of it."""
        job_id = turn.candidate.job.id
        behind = self._behind[self._bands[job_id]]
        for other in behind.values():
            if other.job.id == job_id:
                break
            if not self._may_pass(turn, other):
                self._reserving |= {job_id} if turn.step is Step.RESERVE else set()
                return False
        del behind[job_id]
        self.ahead[self._bands[job_id]].append(turn)
        return True

    def _may_pass(self, turn: Turn, other: Candidate) -> bool:
        if turn.step is Step.START:  # The schedule has offered its GPUs to all who come before it.
            return True
        job, rival = turn.candidate.job, other.job
        is_lighter_labmate = rival.account == job.account and rival.fair_share > job.fair_share
        if (is_lighter_labmate or rival.id in self._reserving) and turn.option.gpu_type in other.menu.options:
            return False
        # Backfill would keep idle GPUs for it, on which stock Slurm starts a job of another shape.
        own, others = job.request, rival.request
        return own.nodes <= others.nodes and own.gpus / own.nodes <= others.gpus / others.nodes


def _in_order(schedule: Schedule) -> list[Turn]:
    """Slurm gives each job the fastest type that is free, so those planned on the fastest go first.

    Pairs go before all, or a job that wants any whole GPU could take the very one that they were planned on.
    """
    speeds = schedule.demand.typical_speeds
    return sorted(
        schedule.turns.values(),
        key=lambda turn: (not turn.seat, -speeds[turn.option.gpu_type] if turn.step is Step.START else 0),
    )
