"""How a site has set Slurm up: the facts that `init` and `doctor` check."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_plugin.model.cluster import Node

OLDEST_WRITABLE_RELEASE = (24, 11)

# Limits by TRES name, such as {"gres/gpu": 8, "gres/gpu:a100": 2}. Only those on GPUs are kept.
GpuLimits = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class QosRecord:
    name: str
    priority: int = 0
    flags: frozenset[str] = frozenset()  # as sacctmgr spells them: "DenyOnLimit", "OverPartQOS"
    max_wall_s: int | None = None
    group_limits: GpuLimits = field(default_factory=dict)  # GrpTRES
    other_limits: GpuLimits = field(default_factory=dict)  # the least of those per job, user and account
    has_other_settings: bool = False  # anything else that sets it apart from a new QoS


@dataclass(frozen=True, slots=True)
class Association:
    account: str
    user: str = ""  # empty for the account's own
    partition: str = ""
    parent: str | None = None
    shares: int | None = 1  # None for Fairshare=parent
    allowed_qos: tuple[str, ...] = ()
    default_qos: str | None = None
    max_wall_s: int | None = None
    group_limits: GpuLimits = field(default_factory=dict)  # GrpTRES
    job_limits: GpuLimits = field(default_factory=dict)  # MaxTRES


@dataclass(frozen=True, slots=True)
class Config:
    """slurm.conf as slurmctld has it. Keys are in any letter case, and what is unset is empty."""

    values: Mapping[str, str]  # by lower-case key

    def __getitem__(self, key: str) -> str:
        return self.values.get(key.lower(), "")

    def words(self, key: str) -> tuple[str, ...]:
        """A list such as AccountingStorageTRES, JobSubmitPlugins or PreemptMode."""
        return tuple(filter(None, self[key].split(",")))

    def number(self, key: str) -> int | None:
        """A count or a time such as KillWait, without its unit."""
        first = self[key].partition(" ")[0]
        return int(first) if first.isdecimal() else None

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self["SLURM_VERSION"].split(".")[:2]
        return int(major), int(minor)

    @property
    def appends_to_logs(self) -> bool:
        return self["JobFileAppend"].lower() in ("1", "yes")


@dataclass(frozen=True, slots=True)
class Site:
    config: Config  # config["SLURM_CONF"] is the path of slurm.conf
    user: str  # the caller
    admin_level: str  # "Administrator" (root and SlurmUser too), "Operator" or "None"
    qos: Mapping[str, QosRecord]
    associations: tuple[Association, ...]  # of this cluster: the accounts' own, and their users'
    partition_qos: Mapping[str, str]  # for partitions with GPUs and a QoS
    gpus_by_type: Mapping[str, int]  # empty on a release too old to be read
    untyped_gpu_nodes: tuple[str, ...]
    allow_qos: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by partition, where it is set
    nodes: tuple[Node, ...] = ()  # with their shards, even where the configuration rules out packing


def too_old(release: tuple[int, int]) -> str:
    return (
        f"fairpack changes nothing on Slurm {release[0]}.{release[1]:02}. It needs 24.11 or newer, "
        "since on older releases a change of GPU type can leave a job unable to run."
    )
