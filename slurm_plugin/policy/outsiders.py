"""Jobs that fairpack leaves for Slurm to place. They are never in line, so the line must not starve them."""

from collections.abc import Collection

from slurm_plugin.model.job import Exemption, Job
from slurm_plugin.model.settings import HOUR_S
from slurm_plugin.policy.ordering import own_priority
from slurm_plugin.policy.schedule import Schedule

OVERDUE_S = HOUR_S


def overdue(schedule: Schedule) -> list[Job]:
    """Those that have waited long and top Slurm's own order. Their types go unordered meanwhile."""
    waiting = schedule.demand.waiting
    outsiders = [
        *(job for job in schedule.demand.exempt if job.exemption is not Exemption.RESERVATION),
        *(
            c.job
            for c in waiting
            if not c.menu.options and not (c.menu.parking_type or c.job.request.named_type)
        ),
    ]
    old = [job for job in outsiders if schedule.clock_s - job.eligible_s >= OVERDUE_S]
    highest = max((own_priority(c.job) for c in waiting), default=0) if old else 0
    return [job for job in old if own_priority(job) >= highest]


def types_wanted(schedule: Schedule, job: Job) -> Collection[str]:
    return dict(job.typed_gpus).keys() or schedule.demand.capacity.keys()
