"""Which GPU types a request may use, how fast it runs on each, and why the others are ruled out."""

import math
from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Directives, Request
from slurm_plugin.model.settings import Profile
from slurm_plugin.policy.menu import Menu, Option
from slurm_plugin.policy.room import Room

# Users state their own speeds, so the ratio between a job's fastest and slowest type is bounded.
LOWEST_SPEED = 0.01
OUT_OF_SERVICE = "too few of its nodes are in service"


class Ask(NamedTuple):
    """All of a job that bears on its menu."""

    request: Request
    directives: Directives
    fixed_type: str | None
    ran_on: str | None
    max_wall_s: int | None
    learned_speeds: tuple[tuple[str, float], ...]
    peak_mem_mib: int | None


class _Fit(NamedTuple):
    """Where a request fits on an empty cluster."""

    nodes: frozenset[str]  # none, if it would need nodes that are out of service
    gpus: int = 0  # more than it asks for, if it takes whole nodes
    max_time_s: float = math.inf


class Eligibility:
    """It looks at the shape of the cluster, and never at what runs there."""

    def __init__(self, snapshot: Snapshot, profiles: Mapping[str, Profile]) -> None:
        self._types, self._partitions, self._profiles = snapshot.gpu_types, snapshot.partitions, profiles
        self._empty_room = Room(snapshot.nodes, empty=True)
        self._in_service = frozenset(node.name for node in snapshot.nodes if not node.unavailable)
        self._fits: dict[Request, dict[str, _Fit]] = {}

    def menu(self, ask: Ask) -> Menu:
        if ask.request not in self._fits:
            self._fits[ask.request] = self._fit(ask.request)
        fits, declared = self._fits[ask.request], self._declared_speeds(ask.directives)
        ruled_out = {u: why for u in self._types if (why := self._objection(u, ask, fits, declared))}
        usable = [gpu_type for gpu_type in fits if gpu_type not in ruled_out]
        if not usable and ask.peak_mem_mib:  # What its like have used must never strand a job.
            return self.menu(ask._replace(peak_mem_mib=None))

        assumed = declared or self._catalogue_speeds()
        if ask.fixed_type and ask.fixed_type not in assumed:
            assumed = {**assumed, ask.fixed_type: min(assumed.values(), default=1.0)}
        learned = _corrected(assumed, dict(ask.learned_speeds))
        # The type that its time limit is for, even while that type is out of reach.
        timed_on = max(usable or assumed, key=assumed.__getitem__, default="")
        speeds = _against(learned, max(usable or learned, key=learned.__getitem__, default=""))
        limit_speeds = _against(assumed, timed_on), _against(learned, timed_on)

        need_is_known = declared or ask.directives.types or ask.directives.gpu_mem_mib or ask.fixed_type
        options = {}
        for gpu_type in sorted(usable, key=lambda gpu_type: (-speeds[gpu_type], gpu_type)):
            nodes, gpus, max_time_s = fits[gpu_type]
            if ask.ran_on and not need_is_known and self._may_be_too_small(gpu_type, ask):
                ruled_out[gpu_type] = f"it may have less memory than {ask.ran_on}, where the job has run"
            elif not nodes:
                ruled_out[gpu_type] = OUT_OF_SERVICE
            else:
                max_time_s = min(max_time_s, ask.max_wall_s or math.inf)
                limit_speed = min(by_type[gpu_type] for by_type in limit_speeds)
                options[gpu_type] = Option(gpu_type, speeds[gpu_type], nodes, gpus, max_time_s, limit_speed)
        allowed = [*options, *(gpu_type for gpu_type, why in ruled_out.items() if why is OUT_OF_SERVICE)]
        is_restricted = need_is_known or ask.ran_on
        return Menu(options, ruled_out, speeds, allowed[0] if allowed and is_restricted else None)

    def _objection(
        self, gpu_type: str, ask: Ask, fits: Mapping[str, _Fit], declared: Mapping[str, float]
    ) -> str | None:
        says, facts = ask.directives, self._types[gpu_type]
        if ask.fixed_type and gpu_type != ask.fixed_type:
            return f"the job asks for {ask.fixed_type}"
        if gpu_type not in fits:
            return "the job does not fit on its nodes, within its partitions and constraints"
        if ask.fixed_type:
            return None
        if says.types and gpu_type not in says.types:
            return "its types= line leaves it out"
        if declared and gpu_type not in declared:
            return "its speeds or profile leave it out"
        if says.gpu_mem_mib and (facts.memory_mib or 0) < says.gpu_mem_mib:
            return "it is not known to have the memory in its gpu-mem= line"
        if (
            ask.peak_mem_mib
            and facts.memory_mib
            and facts.memory_mib < ask.peak_mem_mib
            and not says.gpu_mem_mib
        ):
            return "it has less memory than such jobs have been seen to use"
        if facts.is_slice and not (declared or says.types or all(self._types[u].is_slice for u in fits)):
            return "it is a MIG slice, which a job must name"
        return None

    def _may_be_too_small(self, gpu_type: str, ask: Ask) -> bool:
        new_mib, old_type = self._types[gpu_type].memory_mib, self._types.get(ask.ran_on or "")
        enough_mib = ask.peak_mem_mib or (old_type and old_type.memory_mib)
        return gpu_type != ask.ran_on and not (new_mib and enough_mib and new_mib >= enough_mib)

    def _declared_speeds(self, directives: Directives) -> dict[str, float]:
        profile = self._profiles.get(directives.profile or "")
        speeds = dict(directives.speeds) or (profile.speeds if profile else {})
        return {u: speed for u, speed in speeds.items() if speed > 0 and u in self._types}

    def _catalogue_speeds(self) -> dict[str, float]:
        slowest = min((facts.speed for facts in self._types.values() if facts.speed), default=1.0)
        return {gpu_type: facts.speed or slowest for gpu_type, facts in self._types.items()}

    def _fit(self, request: Request) -> dict[str, _Fit]:
        partitions = [self._partitions[name] for name in request.partitions if name in self._partitions]
        allowed = frozenset[str]().union(*(partition.nodes for partition in partitions))
        if request.allowed_nodes is not None:
            allowed &= request.allowed_nodes
        usable = (
            allowed & self._in_service & frozenset[str]().union(*(p.nodes for p in partitions if p.is_up))
        )
        fits = {}
        for gpu_type, of_type in self._empty_room.free_gpus.items():
            if placement := self._empty_room.find(request, gpu_type, usable):
                nodes = usable.intersection(of_type)
                max_time_s = max(
                    p.max_time_s or math.inf for p in partitions if not nodes.isdisjoint(p.nodes)
                )
                fits[gpu_type] = _Fit(nodes, sum(part.gpus for part in placement), max_time_s)
            elif self._empty_room.find(request, gpu_type, allowed):
                fits[gpu_type] = _Fit(frozenset())
        return fits


def _corrected(assumed: Mapping[str, float], learned: Mapping[str, float]) -> Mapping[str, float]:
    """The same types, with learned speeds where there are any, and the others scaled to match."""
    both = [gpu_type for gpu_type in assumed if learned.get(gpu_type)]
    if not both:
        return assumed
    scale = geometric_mean(learned[gpu_type] / assumed[gpu_type] for gpu_type in both)
    return {gpu_type: learned.get(gpu_type) or speed * scale for gpu_type, speed in assumed.items()}


def _against(speeds: Mapping[str, float], unit_type: str) -> dict[str, float]:
    return {gpu_type: max(speed / speeds[unit_type], LOWEST_SPEED) for gpu_type, speed in speeds.items()}
