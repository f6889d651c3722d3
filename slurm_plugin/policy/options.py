"""Which GPU types a job may use, how fast it runs on each, and why the others are ruled out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.job import Directives, Job, Request, State
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.room import Room

# Users state their own speeds, so the ratio between a job's fastest and slowest type is bounded.
LOWEST_SPEED = 0.01


class Fit(NamedTuple):
    """Where a request fits on an empty cluster."""

    nodes: frozenset[str]
    gpus: int  # more than it asks for, if it takes whole nodes


class Option(NamedTuple):
    gpu_type: str
    speed: float  # the job's fastest type being 1
    nodes: frozenset[str]
    gpus: int
    max_time_s: float


class Pace(NamedTuple):
    """How jobs run: their speed on each type that they can use."""

    speeds: tuple[tuple[str, float], ...]
    unit: float  # their speed on the cluster's slowest type, by which OEF divides

    @classmethod
    def only_on(cls, gpu_type: str) -> "Pace":
        return cls(((gpu_type, 1.0),), 1.0)

    @property
    def name(self) -> str:
        return " ".join(f"{gpu_type}:{speed / self.unit!r}" for gpu_type, speed in self.speeds)


@dataclass(frozen=True, eq=False)
class Menu:
    """Shared by all jobs that ask alike."""

    options: Mapping[str, Option]  # fastest first
    ruled_out: Mapping[str, str]
    speeds: Mapping[str, float]  # on every type that it has a speed for, on the options' scale
    is_capped: bool = False  # by a maximum time on some type

    @cached_property
    def pace(self) -> Pace:
        return Pace(tuple((u, option.speed) for u, option in self.options.items()), min(self.speeds.values()))

    @cached_property
    def fastest_speed(self) -> float:
        return max((option.speed for option in self.options.values()), default=1.0)

    @cached_property
    def slowest_speed(self) -> float:
        return min((option.speed for option in self.options.values()), default=1.0)


class Menus:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings = snapshot, settings
        self._empty_room = Room(snapshot.nodes, empty=True)
        self._in_service = frozenset(node.name for node in snapshot.nodes if not node.unavailable)
        self._fits: dict[Request, dict[str, Fit]] = {}
        self._menus: dict[tuple[object, ...], Menu] = {}
        self._qos_walls_s = {name: qos.max_wall_s for name, qos in snapshot.qos.items()}
        self._account_walls_s = {name: account.max_wall_s for name, account in snapshot.accounts.items()}
        self._can_retype = settings.enable.gres_edits

    def of(self, job: Job) -> Menu:
        wall_s = self._qos_walls_s.get(job.qos) or self._account_walls_s.get(job.account)
        fixed_type = job.request.named_type if self._can_retype else job.steering.gpu_type
        key = job.request, job.directives, fixed_type, _type_it_ran_on(job), wall_s
        menu = self._menus.get(key)
        if menu is None:
            menu = self._menus[key] = self._build(*key)
        return self._within_time(job, menu) if menu.is_capped or job.deadline_s else menu

    def time_limit_s(self, job: Job, option: Option) -> int | None:
        """The owner's limit, raised in whole minutes for a slower type."""
        if job.asked_limit_s is None or option.speed == 1 or not self._raises_limits():
            return job.asked_limit_s
        needed_s = math.ceil(job.asked_limit_s / option.speed / 60) * 60
        return int(max(job.asked_limit_s, min(needed_s, self._most_time_s(job, option))))

    def _raises_limits(self) -> bool:
        return self._can_retype and self._settings.admission.time_limits_cover == "fastest"

    def _most_time_s(self, job: Job, option: Option) -> float:
        if job.deadline_s is None:
            return option.max_time_s
        return min(option.max_time_s, (job.deadline_s - self._snapshot.now_s) // 60 * 60)

    def _within_time(self, job: Job, menu: Menu) -> Menu:
        # An interactive job would rather start with what time there is.
        if job.asked_limit_s is None or job.interactive or not self._raises_limits():
            return menu
        too_slow = {
            gpu_type: f"it would need {format_duration(needed_s)} there, more time than it is allowed"
            for gpu_type, option in menu.options.items()
            if option.speed < 1
            and (needed_s := job.asked_limit_s / option.speed) > self._most_time_s(job, option)
        }
        if not too_slow:
            return menu
        options = {gpu_type: option for gpu_type, option in menu.options.items() if gpu_type not in too_slow}
        return Menu(options, {**menu.ruled_out, **too_slow}, menu.speeds)

    def _build(
        self,
        request: Request,
        directives: Directives,
        fixed_type: str | None,
        ran_on: str | None,
        wall_s: int | None,
    ) -> Menu:
        fits = self._fit(request)
        declared = self._declared_speeds(directives)
        speeds = declared or self._catalogue_speeds()
        ruled_out = {
            gpu_type: objection
            for gpu_type in self._snapshot.gpu_types
            if (objection := self._objection(gpu_type, fits, directives, declared, fixed_type))
        }
        usable = [gpu_type for gpu_type in fits if gpu_type not in ruled_out]
        if fixed_type and fixed_type not in speeds:
            speeds = {**speeds, fixed_type: min(speeds.values(), default=1.0)}
        fastest = max((speeds[gpu_type] for gpu_type in usable), default=max(speeds.values(), default=1.0))
        speeds = {gpu_type: max(speed / fastest, LOWEST_SPEED) for gpu_type, speed in speeds.items()}

        options = {}
        for gpu_type in sorted(usable, key=lambda gpu_type: (-speeds[gpu_type], gpu_type)):
            nodes, gpus = fits[gpu_type]
            if not nodes:
                ruled_out[gpu_type] = "too few of its nodes are in service"
            elif (
                ran_on
                and not (declared or directives.types or directives.gpu_mem_mib)
                and self._may_be_smaller(gpu_type, ran_on)
            ):
                ruled_out[gpu_type] = f"it may have less memory than {ran_on}, where the job has run"
            else:
                max_time_s = min(wall_s or math.inf, self._max_time_s(request, nodes))
                options[gpu_type] = Option(gpu_type, speeds[gpu_type], nodes, gpus, max_time_s)
        return Menu(
            options, ruled_out, speeds, any(option.max_time_s < math.inf for option in options.values())
        )

    def _objection(
        self,
        gpu_type: str,
        fits: Mapping[str, Fit],
        directives: Directives,
        declared: Mapping[str, float],
        fixed_type: str | None,
    ) -> str | None:
        types = self._snapshot.gpu_types
        if fixed_type and gpu_type != fixed_type:
            return f"the job asks for {fixed_type}"
        if gpu_type not in fits:
            return "the job does not fit on its nodes, within its partitions and constraints"
        if fixed_type:
            return None
        if directives.types and gpu_type not in directives.types:
            return "its types= line leaves it out"
        if declared and gpu_type not in declared:
            return "its speeds or profile leave it out"
        if directives.gpu_mem_mib and (types[gpu_type].memory_mib or 0) < directives.gpu_mem_mib:
            return "it is not known to have the memory in its gpu-mem= line"
        if types[gpu_type].is_slice and not (
            declared or directives.types or all(types[u].is_slice for u in fits)
        ):
            return "it is a MIG slice, which a job must name"
        return None

    def _may_be_smaller(self, gpu_type: str, than: str) -> bool:
        if gpu_type == than:
            return False
        new, old = self._snapshot.gpu_types[gpu_type], self._snapshot.gpu_types.get(than)
        return not (old and old.memory_mib and new.memory_mib and new.memory_mib >= old.memory_mib)

    def _declared_speeds(self, directives: Directives) -> dict[str, float]:
        profile = self._settings.profiles.get(directives.profile or "")
        speeds = dict(directives.speeds) or (profile.speeds if profile else {})
        return {u: speed for u, speed in speeds.items() if speed > 0 and u in self._snapshot.gpu_types}

    def _catalogue_speeds(self) -> dict[str, float]:
        types = self._snapshot.gpu_types.values()
        slowest = min((gpu_type.speed for gpu_type in types if gpu_type.speed), default=1.0)
        return {gpu_type.name: gpu_type.speed or slowest for gpu_type in types}

    def _fit(self, request: Request) -> dict[str, Fit]:
        """By type. The nodes are those in service, and none if only others would do."""
        if request not in self._fits:
            partitions = [p for name in request.partitions if (p := self._snapshot.partitions.get(name))]
            allowed = frozenset[str]().union(*(partition.nodes for partition in partitions))
            if request.allowed_nodes is not None:
                allowed &= request.allowed_nodes
            open_nodes = (
                frozenset[str]().union(*(p.nodes for p in partitions if p.is_up)) & allowed & self._in_service
            )
            fits = self._fits[request] = {}
            for gpu_type, nodes in self._empty_room.free_gpus.items():
                if placement := self._empty_room.find(request, gpu_type, open_nodes):
                    fits[gpu_type] = Fit(open_nodes.intersection(nodes), sum(part.gpus for part in placement))
                elif self._empty_room.find(request, gpu_type, allowed):
                    fits[gpu_type] = Fit(frozenset(), request.gpus)
        return self._fits[request]

    def _max_time_s(self, request: Request, nodes: frozenset[str]) -> float:
        partitions = (self._snapshot.partitions.get(name) for name in request.partitions)
        return max(p.max_time_s or math.inf for p in partitions if p and not nodes.isdisjoint(p.nodes))


def _type_it_ran_on(job: Job) -> str | None:
    if job.state is State.PENDING:
        return job.ran_on or (job.steering.gpu_type if job.restarts else None)
    return job.holdings[0].gpu_type if job.holdings else None
