"""A GPU job: what its owner asked for, what fairpack has set, and what it holds."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"  # keeps its GPUs, and is never moved
    FINISHING = "finishing"  # ended or requeued, and still giving its GPUs back


class Obstacle(StrEnum):
    """Why a pending job could not start even on an empty cluster. Such a job is not demand."""

    HELD = "held"
    DEPENDENCY = "dependency"
    THROTTLED = "throttled"  # by an array's throttle, or a limit that is not fairpack's
    NOT_YET_ELIGIBLE = "not yet eligible"
    UNSATISFIABLE = "unsatisfiable"


class Exemption(StrEnum):
    """Why fairpack leaves the placing of a job to Slurm. Its GPUs are still counted."""

    RESERVATION = "reservation"
    HETEROGENEOUS = "heterogeneous"
    SEVERAL_TYPES = "several types"
    UNTYPED_NODES = "untyped nodes"  # it may use GPUs that have no type, so a type would shut it out
    UNUSUAL_REQUEST = "unusual request"  # shards, or a form that fairpack cannot safely rewrite


class Request(NamedTuple):
    """The owner's resource request. Totals are for the whole job."""

    gpus: int
    nodes: int = 1
    max_nodes: int | None = 1  # None where Slurm may spread it as it likes, as with a bare --gpus
    gpus_per_node: int | None = None  # None where the GPUs may be split unevenly
    gpus_per_task: int = 1  # an uneven split keeps these together
    cpus: int = 0
    memory_mib: int = 0
    exclusive: bool = False
    partitions: tuple[str, ...] = ()  # for a running job, those that it could use after a requeue
    named_type: str | None = None  # the owner's choice, never one that fairpack made
    allowed_nodes: frozenset[str] | None = None  # what --constraint, --exclude and other gres leave
    required_nodes: frozenset[str] = frozenset()


class Directives(NamedTuple):
    """The job's `#FAIRPACK` lines."""

    profile: str | None = None
    types: tuple[str, ...] = ()
    speeds: tuple[tuple[str, float], ...] = ()
    gpu_mem_mib: int | None = None
    movable: bool | None = None  # None leaves it to the admin's rule for the partition or QoS
    signal: str | None = None
    grace_s: int = 0


NO_DIRECTIVES = Directives()


class Steering(NamedTuple):
    """The fields of a job that fairpack writes."""

    gpu_type: str | None
    time_limit_s: int | None  # None is unlimited
    site_factor: int = 0


class Holding(NamedTuple):
    """A job's part of one node, in GPUs of one type."""

    node: str
    gpu_type: str
    gpus: int
    cpus: int = 0
    memory_mib: int = 0


class Native(NamedTuple):
    """Slurm's own words, kept to write a job back. Only the slurm package looks inside."""

    gpu_fields: tuple[tuple[str, str], ...] = ()  # such as ("TresPerNode", "gres/gpu:2,gres/scratch:1")
    admin_comment: str = ""
    partitions: tuple[str, ...] = ()  # all that it lists, usable or not
    truncated_logs: tuple[tuple[str, str], ...] = ()  # such as ("StdOut", path), if a restart would empty it
    unlisted_tasks: str = ""  # the ids behind `more_tasks`, such as "7-99"


NO_NATIVE = Native()


@dataclass(frozen=True, slots=True)
class Job:
    id: str  # as scontrol takes it: "12", or "12_3" for an array task
    account: str
    request: Request
    steering: Steering
    asked_limit_s: int | None  # the owner's time limit, before fairpack raised it
    state: State = State.PENDING
    user: str = ""
    qos: str = ""
    name: str = ""
    directives: Directives = NO_DIRECTIVES
    obstacle: Obstacle | None = None
    exemption: Exemption | None = None
    typed_gpus: tuple[tuple[str, int], ...] = ()  # what an exempt job asks of each type
    interactive: bool = False
    requeueable: bool = True  # Slurm's own flag, which is not the owner's consent
    priority: int = 1  # as Slurm has it, SiteFactor included
    nice: int = 0
    eligible_s: float = 0.0  # since when it has waited
    start_s: float | None = None
    deadline_s: float | None = None
    restarts: int = 0
    ran_on: str | None = None  # the GPU type of its last run, once it has been requeued
    holdings: tuple[Holding, ...] = ()
    more_tasks: int = 0  # further tasks of its array, in the same state, that are not listed singly
    native: Native = NO_NATIVE
