"""A job's choice of GPU types."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Option(NamedTuple):
    gpu_type: str
    speed: float  # the job's fastest type being 1
    nodes: frozenset[str]
    gpus: int
    max_time_s: float
    limit_speed: float  # against the type that its time limit is for; what is learned can only lower it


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
    """One is shared by all the jobs that ask alike."""

    options: Mapping[str, Option]  # fastest first
    ruled_out: Mapping[str, str]  # with the reason
    speeds: Mapping[str, float]  # on every type that it has a speed for, on the options' scale
    parking_type: str | None = None  # one that it may use, in service or not, if it must never go untyped

    @cached_property
    def pace(self) -> Pace:
        return Pace(tuple((u, option.speed) for u, option in self.options.items()), min(self.speeds.values()))

    @cached_property
    def fastest_speed(self) -> float:
        return max((option.speed for option in self.options.values()), default=1.0)

    @cached_property
    def slowest_speed(self) -> float:
        return min((option.speed for option in self.options.values()), default=1.0)

    @cached_property
    def has_max_time(self) -> bool:
        return any(option.max_time_s < math.inf for option in self.options.values())
