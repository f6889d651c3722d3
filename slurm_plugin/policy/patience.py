"""When a slow GPU is worse than a wait."""

from slurm_plugin.policy.costs import is_long
from slurm_plugin.policy.demand import Candidate
from slurm_plugin.policy.schedule import Schedule

# A job takes a slower type if it would end within this many times as long as by waiting. It is above 1
# because an idle GPU also holds up the jobs behind, and the more so the longer the queue.
TOLERANCE = 1.3
BACKLOG_POWER = 0.4


class Patience:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._rules = schedule, schedule.settings.admission
        waiting_gpus = sum(candidate.job.request.gpus for candidate in schedule.demand.waiting)
        self._tolerance: float = (
            TOLERANCE * (1 + waiting_gpus / max(schedule.demand.capacity.total(), 1)) ** BACKLOG_POWER
        )

    def lowest_speed(self, candidate: Candidate, queue_s: float) -> float:
        """The slowest that the job should run, when the work ahead of it will take `queue_s`."""
        schedule, job = self._schedule, candidate.job
        if (
            job.interactive
            or candidate.movable
            or not is_long(job, schedule.settings)
            or schedule.snapshot.now_s - job.eligible_s >= self._rules.max_wait_for_better_type_s
            or job.id in schedule.memory.stalled
        ):
            return 0.0
        # The longer it has waited already, the longer it is likely to wait yet.
        wait_s = queue_s + max(schedule.clock_s - job.eligible_s, 0)
        return candidate.run_s / (wait_s + candidate.run_s / candidate.menu.fastest_speed) / self._tolerance
