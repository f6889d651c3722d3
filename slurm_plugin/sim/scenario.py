"""A cluster and a workload to simulate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_plugin.model.cluster import Account

Speeds = Mapping[str, Mapping[str, float]]  # by profile, then GPU type; a missing type cannot run it


@dataclass(frozen=True, slots=True)
class NodeSpec:
    name: str
    gpu_type: str
    gpus: int


@dataclass(frozen=True, slots=True)
class JobSpec:
    """It takes `gpus / nodes` GPUs on each of `nodes` nodes of one type."""

    id: str
    arrival_s: float
    account: str
    gpus: int
    nodes: int
    profile: str
    duration_s: float  # at speed 1; no policy sees it
    time_limit_s: int
    movable_rank: float = 1.0  # it is movable when this is below the movable fraction
    named_type: str | None = None


@dataclass(frozen=True, slots=True)
class Scenario:
    nodes: tuple[NodeSpec, ...]
    jobs: tuple[JobSpec, ...]
    speeds: Speeds
    believed_speeds: Speeds | None = None  # what fairpack is told, where that is not the truth
    accounts: Mapping[str, Account] = field(default_factory=dict)  # one not listed has one share
    type_order: tuple[str, ...] = ()  # stock's node weights, first to last; by default from the speeds


@dataclass(frozen=True, slots=True)
class Timing:
    cycle_s: float = 120.0
    backfill_s: float = 30.0  # Slurm's bf_interval
    priority_s: float = 300.0  # PriorityCalcPeriod
    usage_half_life_s: float = 7 * 86400.0  # PriorityDecayHalfLife
    restart_s: float = 120.0  # a restarted job makes no progress for this long
    launch_s: float = 0.0  # nor does any run, while Slurm starts its script
    over_time_s: float = 0.0  # OverTimeLimit


@dataclass(frozen=True, slots=True)
class Run:
    """A stretch in which a job stayed where it was."""

    job_id: str
    start_s: float
    end_s: float
    nodes: tuple[str, ...]
    gpu_type: str
    restart: bool
