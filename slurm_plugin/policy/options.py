"""Each job's menu of GPU types, and its time limit on each."""

import math
from functools import lru_cache

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.job import Job, State
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.eligibility import LOWEST_SPEED, Ask, Eligibility
from slurm_plugin.policy.menu import Menu, Option

SHARED_SLACK = 0.75


class Menus:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        # Slurm cancels a waiting job once its limit passes its deadline. Leave the watchdog time to lower it.
        self._latest_start_s = snapshot.now_s + 2 * settings.cycle.table_lifetime_s
        self._eligibility = Eligibility(snapshot, settings.profiles)
        self._known = _menus_known_for(_shape_of(snapshot, settings))
        self._qos_walls_s = {name: qos.max_wall_s for name, qos in snapshot.qos.items()}
        self._account_walls_s = {name: account.max_wall_s for name, account in snapshot.accounts.items()}
        self._can_retype = settings.enable.gres_edits
        self._raises_limits = self._can_retype

    def of(self, job: Job) -> Menu:
        fixed_type = job.request.named_type if self._can_retype else job.steering.gpu_type
        wall_s = self._qos_walls_s.get(job.qos) or self._account_walls_s.get(job.account)
        learned = job.traits.speeds, job.traits.peak_mem_mib
        ask = job.request, job.directives, fixed_type, _type_it_ran_on(job), wall_s, *learned
        menu = self._known.get(ask)
        if menu is None:
            menu = self._known[ask] = self._eligibility.menu(Ask(*ask))
        return self._within_time(job, menu) if menu.has_max_time or job.deadline_s else menu

    def time_limit_s(self, job: Job, option: Option) -> int | None:
        """The owner's limit, raised in whole minutes for a slower type."""
        if job.asked_limit_s is None or option.limit_speed == 1 or not self._raises_limits:
            return job.asked_limit_s
        needed_s = math.ceil(round(job.asked_limit_s / option.limit_speed / 60, 6)) * 60
        return int(max(job.asked_limit_s, min(needed_s, self._most_time_s(job, option))))

    def shared_limit_s(self, job: Job, option: Option, kept: float) -> int | None:
        """Raised for a shared GPU, as far as is allowed. It has slack, as pair speeds are rough."""
        if (alone_s := self.time_limit_s(job, option)) is None:
            return None
        wanted_s = math.ceil(alone_s / max(kept * SHARED_SLACK, LOWEST_SPEED) / 60) * 60
        return int(max(alone_s, min(wanted_s, self._most_time_s(job, option))))

    def has_time_to_share(self, job: Job, option: Option, kept: float) -> bool:
        return (self.shared_limit_s(job, option, kept) or 0) * kept >= (self.time_limit_s(job, option) or 0)

    def _most_time_s(self, job: Job, option: Option) -> float:
        if job.deadline_s is None:
            return option.max_time_s
        return min(option.max_time_s, (job.deadline_s - self._latest_start_s) // 60 * 60)

    def _within_time(self, job: Job, menu: Menu) -> Menu:
        # An interactive job would rather start with what time there is.
        if job.asked_limit_s is None or job.interactive or not self._raises_limits:
            return menu
        too_slow = {}
        for gpu_type, option in menu.options.items():
            needed_s = round(job.asked_limit_s / option.limit_speed)
            if option.limit_speed < 1 and needed_s > self._most_time_s(job, option):
                too_slow[gpu_type] = (
                    f"it would need {format_duration(needed_s)} there, more than it is allowed"
                )
        if not too_slow:
            return menu
        options = {gpu_type: option for gpu_type, option in menu.options.items() if gpu_type not in too_slow}
        return Menu(options, {**menu.ruled_out, **too_slow}, menu.speeds, menu.parking_type)


def _type_it_ran_on(job: Job) -> str | None:
    if job.state is State.PENDING:
        return job.ran_on or (job.steering.gpu_type if job.restarts else None)
    return job.holdings[0].gpu_type if job.holdings else None


def _shape_of(snapshot: Snapshot, settings: Settings) -> tuple[object, ...]:
    """All that Eligibility reads."""
    return (
        *snapshot.gpu_types.values(),
        *snapshot.partitions.values(),
        *((n.name, *n.gpus.items(), n.cpus, n.memory_mib, n.unavailable) for n in snapshot.nodes),
        *((name, *profile.speeds.items()) for name, profile in settings.profiles.items()),
    )


@lru_cache(maxsize=1)
def _menus_known_for(shape: tuple[object, ...]) -> dict[tuple[object, ...], Menu]:
    """A simulation asks for the same menus in thousands of cycles."""
    return {}
