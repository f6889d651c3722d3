"""The cluster at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_plugin.model.job import Job

# GPUs by account, then by GPU type. In a table of limits, a missing entry is no limit.
GpuCounts = Mapping[str, Mapping[str, int]]


@dataclass(frozen=True, slots=True)
class GpuType:
    name: str
    speed: float | None = None  # on a typical training job, a V100 being 1; None if the model is unknown
    memory_mib: int | None = None
    is_slice: bool = False  # a MIG slice


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    gpus: Mapping[str, int]
    free_gpus: Mapping[str, int]  # whole and unused: a GPU that holds a shard is not free
    cpus: int = 0
    free_cpus: int = 0
    memory_mib: int = 0
    free_memory_mib: int = 0
    features: tuple[str, ...] = ()
    weight: int = 1
    unavailable: str | None = None  # "drained", "down", "reserved": its GPUs are not shared out


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    nodes: frozenset[str]
    is_default: bool = False
    is_up: bool = True
    max_time_s: int | None = None


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    parent: str | None = None
    shares: int | None = 1  # None for Fairshare=parent: its children compete at the parent's level
    max_wall_s: int | None = None
    gpu_cap: int | None = None  # the site's limit on GPUs of all types together
    type_caps: Mapping[str, int] = field(default_factory=dict)  # typed limits that fairpack does not manage
    has_managed_limits: bool = True  # False while its managed QoS does not exist


@dataclass(frozen=True, slots=True)
class Qos:
    name: str
    priority: int = 0
    max_wall_s: int | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    now_s: float
    gpu_types: Mapping[str, GpuType]
    nodes: tuple[Node, ...]  # those with typed GPUs
    partitions: Mapping[str, Partition]
    accounts: Mapping[str, Account]
    jobs: tuple[Job, ...]  # those that ask for or hold GPUs, and have not ended
    qos: Mapping[str, Qos] = field(default_factory=dict)
    limits: GpuCounts = field(default_factory=dict)  # the managed typed GrpTRES
    slurm_release: tuple[int, int] = (24, 11)
    private_jobs: bool = False  # PrivateData hides other users' jobs
    private_usage: bool = False  # PrivateData hides other accounts or their use
