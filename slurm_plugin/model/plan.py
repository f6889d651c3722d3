"""What a cycle decides, and what it remembers for the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_plugin.model.cluster import GpuCounts
from slurm_plugin.model.forecast import Survey
from slurm_plugin.model.job import Steering
from slurm_plugin.model.reasons import Explanation


@dataclass(frozen=True, slots=True)
class SetLimit:
    account: str
    gpu_type: str
    old: int | None  # None is no limit
    new: int | None
    reason: str
    ceiling: int | None = None  # the admin's own value, which Slurm is given to keep beside the new one


@dataclass(frozen=True, slots=True)
class EditJob:
    """Change a pending job's types, time limit or SiteFactor; or a running job's last two."""

    job_id: str
    old: Steering
    new: Steering
    reason: str


@dataclass(frozen=True, slots=True)
class Requeue:
    """Stop a running job that opted in, and put it back in the queue with new steering."""

    job_id: str
    restarts: int  # its count so far: another value means that this is no longer the same run
    old: Steering
    new: Steering
    reason: str
    for_job_id: str | None = None  # the job that gains: it waits, or is requeued in the same plan


Action = SetLimit | EditJob | Requeue


@dataclass(frozen=True, slots=True)
class Standing:
    """One account on one GPU type, in GPUs."""

    account: str
    gpu_type: str
    share: float
    grant: int
    used: int
    waiting: int  # in jobs that could use this type
    borrowed: int
    throughput: float = 0.0  # of the share, in GPUs of its jobs' fastest types


@dataclass(frozen=True, slots=True)
class Entitlement:
    """The shares and prices, and what they were worked out from."""

    terms: str  # the mode, the capacity and the accounts' weights
    demands_gpus: Mapping[str, float]  # by kind of job
    shares: Mapping[str, Mapping[str, float]]  # GPUs by account, then type
    throughputs: Mapping[str, Mapping[str, float]]  # the same, in GPUs of the jobs' fastest types
    prices: Mapping[str, float]  # the throughput that one more GPU of each type would add


class Deficit(NamedTuple):
    """The throughput of a share less the throughput received, added up over time."""

    gpu_s: float = 0.0
    at_round_gpu_s: float = 0.0  # when this round began. Priorities use it, so they hold still meanwhile
    growth_gpus: float = 0.0


class CurrentRun(NamedTuple):
    """A job that has started, kept until it ends to learn its length."""

    account: str
    user: str
    submitted_s: float
    start_s: float
    time_limit_s: int | None
    speed: float  # that is typical of its type, the fastest being 1; 0 while it waits again
    earlier_s: int = 0  # what it did before a requeue, on the fastest type


class PastRun(NamedTuple):
    user: str
    submitted_s: float
    length_s: int  # on the fastest type
    has_ended: bool  # otherwise it is still in the queue


@dataclass(frozen=True, slots=True)
class PolicyState:
    """What `decide` needs from earlier cycles. Every field has a default, and is plain JSON."""

    # The controller fills in these two from its undo log.
    ceilings: GpuCounts = field(default_factory=dict)  # managed limits as the admin had set them
    leaving: tuple[str, ...] = ()  # jobs whose requeue has begun

    at_s: float | None = None
    round_s: float | None = None  # when the present round began
    entitlement: Entitlement | None = None
    deficits: Mapping[str, Deficit] = field(default_factory=dict)  # by account
    user_deficits: Mapping[str, Mapping[str, Deficit]] = field(default_factory=dict)  # by account, then user
    planned_starts: Mapping[str, tuple[str, float]] = field(default_factory=dict)  # by job: type, and since
    failed_starts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by job: types, this round
    current_runs: Mapping[str, CurrentRun] = field(default_factory=dict)  # by job
    runs: Mapping[str, tuple[PastRun, ...]] = field(default_factory=dict)  # by account, the latest last
    # Recent waits that ended in each tier of the network, by tier and GPU count.
    waits_s: Mapping[str, tuple[float, ...]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Outlook:
    """The forecasts by which the plugin judges whether a new job does better to wait for a faster type.

    A job of length `run_s` on its fastest type could finish at the least, over its types, of
    `waits_s[type] + run_s / speed`. It is kept off each type on which `run_s / speed` is more than
    `clearly_sooner` times that.
    """

    waits_s: Mapping[str, float]  # by type, until its next GPU is free, with a margin for error
    runs_s: Mapping[str, Mapping[str, float]]  # by account, then user; only users whose own runs are evidence
    typical_run_s: float  # for any other user's job, if it states its speeds
    clearly_sooner: float
    catalogue_error: float = 1.0  # multiplies `clearly_sooner` for a job with no stated or learned speeds


@dataclass(frozen=True, slots=True)
class Plan:
    actions: tuple[Action, ...]  # in the order to apply them, within the switches and the cap on changes
    standings: tuple[Standing, ...]
    state: PolicyState
    deferred: int = 0  # changes that the cap left for the next cycle
    quiet_until_s: float = 0.0  # before this time, an unchanged cluster gets an empty plan
    outlook: Outlook | None = None
    # By job id, from this same decision. It is a call because a simulation's thousands of cycles need none.
    explain: Callable[[], Mapping[str, Explanation]] = field(default=dict, compare=False, repr=False)
    # For `fairpack forecast`, and a call for the same reason.
    survey: Callable[[], Survey] | None = field(default=None, compare=False, repr=False)
