"""The first stage: what each account holds and waits for, as OEF's tenants."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Job, State
from slurm_plugin.model.plan import Memory
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.options import Menu, Menus
from slurm_plugin.policy.room import Room
from slurm_plugin.policy.shares import Tenant
from slurm_plugin.policy.weights import account_weights

# Users can make up speeds, and the solver's work grows with the square of the tenants.
MAX_KINDS_PER_ACCOUNT = 6

Speeds = tuple[tuple[str, float], ...]


class Candidate(NamedTuple):
    job: Job
    menu: Menu
    movable: bool


class Kind(NamedTuple):
    """An account's jobs that run alike: one of OEF's virtual tenants."""

    account: str
    speeds: Mapping[str, float]  # on the types that they can use, the fastest being 1
    tenant: Tenant


@dataclass
class Demand:
    menus: Menus
    capacity: Counter[str] = field(default_factory=Counter)  # GPUs in service, by type
    waiting: list[Candidate] = field(default_factory=list)
    running: list[Candidate] = field(default_factory=list)
    exempt: list[Job] = field(default_factory=list)  # waiting, and left to Slurm
    departing: list[Job] = field(default_factory=list)  # their GPUs are as good as free
    kinds: list[Kind] = field(default_factory=list)


def gather_demand(snapshot: Snapshot, memory: Memory, settings: Settings) -> Demand:
    demand = Demand(Menus(snapshot, settings))
    in_service = [node for node in snapshot.nodes if not node.unavailable]
    for node in in_service:
        for gpu_type, gpus in node.gpus.items():
            demand.capacity[gpu_type] += gpus
    for job in snapshot.jobs:
        if job.state is State.FINISHING or (job.id in memory.leaving and job.holdings):
            demand.departing.append(job)
        elif job.state is not State.PENDING:
            demand.running.append(Candidate(job, demand.menus.of(job), is_movable(job, settings)))
        elif job.obstacle:
            continue
        elif job.exemption:
            demand.exempt.append(job)
        else:
            demand.waiting.append(Candidate(job, demand.menus.of(job), is_movable(job, settings)))
    demand.kinds = _kinds(snapshot, _wanted_gpus(demand, Room(in_service)), demand.capacity.total())
    return demand


def is_movable(job: Job, settings: Settings) -> bool:
    """Whether the job may be requeued, now or once it has run long enough."""
    consent = job.directives.movable
    if consent is False or job.interactive or job.exemption or not job.requeueable:
        return False
    moves, enable = settings.moves, settings.enable
    if consent is None and not (moves.qos or moves.partitions):
        return False
    return (
        enable.requeues
        and enable.gres_edits
        and enable.ordering
        and enable.limits
        and job.restarts < moves.max_restarts
        and job.deadline_s is None
        and (consent or job.qos in moves.qos or set(job.request.partitions) <= set(moves.partitions))
    )


def _wanted_gpus(demand: Demand, in_service: Room) -> Mapping[tuple[str, Speeds, float], int]:
    """By account, usable speeds, and the speed of the slowest type in the cluster."""
    by_menu: dict[tuple[str, Menu], int] = defaultdict(int)
    wanted: dict[tuple[str, Speeds, float], int] = defaultdict(int)
    for job, menu, _ in demand.waiting:
        by_menu[job.account, menu] += job.request.gpus * (1 + job.more_tasks)
    for job, menu, _ in demand.running:
        for node, gpu_type, gpus, _, _ in job.holdings:
            if node in in_service.nodes and gpu_type in menu.options:
                by_menu[job.account, menu] += gpus
            elif node in in_service.nodes:
                wanted[job.account, ((gpu_type, 1.0),), 1.0] += gpus
    for (account, menu), gpus in by_menu.items():
        if speeds := tuple((gpu_type, option.speed) for gpu_type, option in menu.options.items()):
            wanted[account, speeds, min(menu.speeds.values())] += gpus
    for job in demand.exempt:
        for gpu_type, gpus in job.typed_gpus if job.exemption != "reservation" else ():
            wanted[job.account, ((gpu_type, 1.0),), 1.0] += gpus
    return wanted


def _kinds(snapshot: Snapshot, wanted: Mapping[tuple[str, Speeds, float], int], capacity: int) -> list[Kind]:
    by_account: dict[str, list[tuple[int, Speeds, float]]] = defaultdict(list)
    for (account, speeds, slowest), gpus in wanted.items():
        by_account[account].append((gpus, speeds, slowest))
    kinds = []
    for account, weight in account_weights(snapshot.accounts, sorted(by_account)).items():
        groups = sorted(by_account[account], reverse=True)
        if len(groups) > MAX_KINDS_PER_ACCOUNT:
            groups[MAX_KINDS_PER_ACCOUNT - 1 :] = [_merged(groups[MAX_KINDS_PER_ACCOUNT - 1 :])]
        total_gpus = sum(gpus for gpus, _, _ in groups)
        cap = known.gpu_cap if (known := snapshot.accounts.get(account)) else None
        most_gpus = min(total_gpus, capacity if cap is None else cap)
        for number, (gpus, speeds, slowest) in enumerate(groups):
            # Divided by demand, not evenly: one odd job must not cost an account half its weight.
            part = gpus / total_gpus
            speedup = {gpu_type: speed / slowest for gpu_type, speed in speeds}
            tenant = Tenant(f"{account}/{number}", speedup, weight * part, most_gpus * part)
            kinds.append(Kind(account, dict(speeds), tenant))
    return kinds


def _merged(groups: Iterable[tuple[int, Speeds, float]]) -> tuple[int, Speeds, float]:
    total_gpus, slowest_sum = 0, 0.0
    speed_sums: dict[str, float] = defaultdict(float)
    for gpus, speeds, slowest in groups:
        total_gpus += gpus
        slowest_sum += gpus * slowest
        for gpu_type, speed in speeds:
            speed_sums[gpu_type] += gpus * speed
    speeds = tuple((gpu_type, speed_sum / total_gpus) for gpu_type, speed_sum in speed_sums.items())
    return total_gpus, speeds, slowest_sum / total_gpus
