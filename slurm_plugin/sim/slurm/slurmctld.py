"""What slurmctld holds: the queue, the running jobs and the nodes."""

import heapq
import math
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Mapping
from operator import attrgetter
from statistics import median

from slurm_plugin.model.cluster import Partition, lineage
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.job import Steering
from slurm_plugin.policy.jobs.account_tree import account_weights
from slurm_plugin.sim.scenario import JobSpec, Run, Scenario, Timing
from slurm_plugin.sim.site import ONLY_PARTITION, least
from slurm_plugin.sim.slurm.buckets import Buckets
from slurm_plugin.sim.slurm.devices import Devices
from slurm_plugin.sim.slurm.fairshare import FairShare
from slurm_plugin.sim.slurm.limits import SiteLimits
from slurm_plugin.sim.slurm.network import Network
from slurm_plugin.sim.slurm.record import Record


class Slurmctld:
    def __init__(self, scenario: Scenario, timing: Timing, *, has_shards: bool = False) -> None:
        self.scenario, self.timing, self.site = scenario, timing, scenario.site
        self.now_s = 0.0
        self.version = 0  # goes up with every change that squeue or sacctmgr would show
        self.pending: dict[str, Record] = {}
        self.running: dict[str, Record] = {}
        self.runs: list[Run] = []
        self.completed: list[Record] = []  # oldest first
        self.timed_out: list[str] = []
        self.preemptions: list[tuple[str, str]] = []  # the ids of the job that started, and of its victim
        self.limits: dict[str, dict[str, int]] = {}  # those that fairpack manages
        self._site_limits = SiteLimits(scenario)
        self.used: Counter[tuple[str, str]] = Counter()  # by account and type; shards escape this count
        self.free: dict[str, dict[str, int]] = {}  # by type, then node
        self.free_total: Counter[str] = Counter()
        for node in scenario.nodes:
            self.free.setdefault(node.gpu_type, {})[node.name] = node.gpus
            self.free_total[node.gpu_type] += node.gpus
        self.sizes = {gpu_type: dict(by_node) for gpu_type, by_node in self.free.items()}
        self.node_names = frozenset(node.name for node in scenario.nodes)
        self.partitions = self.site.partitions or {
            ONLY_PARTITION: Partition(ONLY_PARTITION, self.node_names, is_default=True)
        }
        self.devices = Devices(scenario.nodes) if has_shards else None
        self.network, self.buckets = Network(scenario), Buckets(scenario)
        # Node weights: Slurm knows no job's speeds, so the type that is fastest for most models is first.
        self._type_order = scenario.type_order or sorted(
            self.free, key=lambda u: -median([s[u] for s in scenario.speeds.values() if u in s] or [0])
        )
        weights = account_weights(scenario.accounts, sorted({job.account for job in scenario.jobs}))
        associations = sorted({(job.account, job.owner) for job in scenario.jobs})
        self._fair_share = FairShare(associations, weights, timing.usage_half_life_s)
        self.priorities = self._fair_share.priorities(0.0)
        self._ends: list[tuple[float, int, str]] = []
        self._submitted = 0
        # Each of these orders is None once it may be stale.
        self._by_priority: list[Record] | None = None
        self._by_limit_end: list[Record] | None = None

    def new_record(self, spec: JobSpec, steering: Steering) -> Record:
        speeds = self.scenario.speeds[spec.profile] if spec.gpus else dict.fromkeys(self.free, 1.0)
        only_type = None if spec.allows_stand_in else spec.named_type
        return Record(
            spec=spec,
            association=(spec.account, spec.owner),
            number=self._submitted + 1,
            types=tuple(u for u in self._type_order if speeds.get(u) and only_type in (None, u)),
            steering=steering,
            work_left_s=spec.duration_s,
            submitted_s=self.now_s,
            eligible_s=self.now_s,
            closed_nodes=self._closed_nodes(spec),
            site_priority=self.site.qos_priority(spec.qos) - spec.nice,
        )

    def submit(self, spec: JobSpec, steering: Steering) -> None:
        record = self.new_record(spec, steering)
        self._submitted += 1
        self.touch(record)
        self._enqueue(record)

    def touch(self, record: Record) -> None:
        """Call it for every change to a job."""
        record.version += 1
        self.version += 1
        if record.spec.id in self.pending:
            self._by_priority = None
        elif record.nodes:
            self._by_limit_end = None

    def pending_by_priority(self) -> list[Record]:
        """Highest first, and among equals the earliest submitted."""
        if self._by_priority is None:
            self._by_priority = sorted(self.pending.values(), key=self._place_in_queue)
        return list(self._by_priority)

    def running_by_limit_end(self) -> list[Record]:
        if self._by_limit_end is None:
            self._by_limit_end = sorted(self.running.values(), key=attrgetter("limit_end_s", "spec.id"))
        return self._by_limit_end

    def types_open_to(self, record: Record) -> list[str]:
        """Those on the nodes that its partitions and --constraint leave it."""
        closed = frozenset.intersection(*record.closed_nodes.values())
        return [gpu_type for gpu_type, nodes in self.sizes.items() if not closed.issuperset(nodes)]

    @property
    def has_limits(self) -> bool:
        return any(self.limits.values()) or bool(self._site_limits.limits)

    def is_within_limits(self, record: Record, partition: str) -> bool:
        spec, asked = record.spec, record.steering.gpu_type
        if record.steering.seat or not spec.gpus:
            return True
        managed = self.limits.get(spec.account, {}).get(asked, math.inf) if asked else math.inf
        is_within_managed = not asked or self.used[spec.account, asked] + spec.gpus <= managed
        return is_within_managed and self._site_limits.allow(spec, partition, asked)

    def may_preempt(self, record: Record, partition: str, victim: Record, victims_partition: str) -> bool:
        if self.site.preempt_type == "qos":
            return victim.spec.qos in self.site.qos_of(record.spec.qos).preempts
        upper, lower = self.partitions[partition], self.partitions[victims_partition]
        is_below = lower.is_preemptable and lower.priority_tier < upper.priority_tier
        return self.site.preempt_type == "partition_prio" and is_below

    def fair_share(self, record: Record) -> int:
        """Slurm stops recalculating a job's priority once it runs."""
        return record.fair_share_at_start if record.nodes else self.priorities[record.association]

    def priority(self, record: Record) -> int:
        if record.nodes:
            return record.priority_at_start
        calculated = self.priorities[record.association] + record.site_priority + record.steering.site_factor
        return record.spec.priority or max(calculated, 1)

    def recalculate_priorities(self) -> None:
        priorities = self._fair_share.priorities(self.now_s)
        if priorities != self.priorities:
            self.version += bool(self.pending)
            self.priorities, self._by_priority = priorities, None

    def start(self, record: Record, gpu_type: str, nodes: Mapping[str, int], partition: str) -> None:
        record.priority_at_start, record.fair_share_at_start = self.priority(record), self.fair_share(record)
        record.nodes, record.nodes_used, record.ran_on, record.partition = (
            nodes,
            len(nodes),
            gpu_type,
            partition,
        )
        record.start_s = record.stretch_s = self.now_s
        record.working_from_s, record.work_at_start_s = self.now_s + self.stall_s(record), record.work_left_s
        self.running[record.spec.id] = self.pending.pop(record.spec.id)
        if self._by_priority is not None:
            self._by_priority.remove(record)
        for partner in self.devices.take(record) if self.devices else ():
            if partner.partner:
                raise FairpackError(f"Job {record.spec.id} is the third on one GPU.")
            record.partner = partner
            self._set_partner(partner, record)
        self._hold_gpus(record, 1)
        self.foresee_ends([record, *self.network.enter(record), *self.buckets.enter(record, self.now_s)])

    def requeue(self, record: Record) -> None:
        self._stop(record)
        record.restarts += 1
        record.eligible_s = self.now_s
        self._enqueue(record)

    def foresee_ends(self, records: Iterable[Record]) -> None:
        """For running jobs whose speed or time limit may have changed."""
        for record in records:
            self._do_work(record)
            record.speed = self.speed(record)
            done_s = record.working_from_s + record.work_left_s / record.speed if record.speed else math.inf
            record.end_s = max(min(done_s, record.limit_end_s + self.timing.over_time_s), self.now_s)
            heapq.heappush(self._ends, (record.end_s, record.number, record.spec.id))

    def next_end_s(self) -> float:
        while self._ends:
            end_s, _, job_id = self._ends[0]
            if job_id in self.running and self.running[job_id].end_s == end_s:
                return end_s
            heapq.heappop(self._ends)
        return math.inf

    def end_due_jobs(self) -> None:
        self.foresee_ends(self.buckets.run_dry(self.now_s))
        while self.next_end_s() <= self.now_s:
            record = self.running[heapq.heappop(self._ends)[-1]]
            self._stop(record)
            if record.work_left_s > 1e-3:
                self.timed_out.append(record.spec.id)
            else:
                self.completed.append(record)

    def speed(self, record: Record) -> float:
        if not record.spec.gpus:
            return 1.0
        profile = record.spec.profile
        speed = self.scenario.speeds[profile][record.ran_on]
        speed *= self.network.speed_kept(record) * self.buckets.speed_kept(record)
        if record.partner:
            speed *= self.scenario.speed_kept(record.ran_on, profile, record.partner.spec.profile)
        return speed

    def work_done_s(self, record: Record) -> float:
        """In this run so far, at speed 1."""
        lately_s = max(self.now_s - record.working_from_s, 0) * record.speed
        return record.work_at_start_s - record.work_left_s + lately_s

    def stall_s(self, record: Record) -> float:
        return self.timing.launch_s + self.timing.restart_s * bool(record.restarts)

    def run_so_far(self, record: Record) -> Run:
        return Run(
            record.spec.id,
            record.stretch_s,
            self.now_s,
            tuple(record.nodes),
            record.ran_on,
            restart=record.restarts > 0 and record.stretch_s == record.start_s,
            partner_id=record.partner.spec.id if record.partner and self.now_s > record.stretch_s else "",
        )

    def _enqueue(self, record: Record) -> None:
        self.pending[record.spec.id] = record
        if self._by_priority is not None:
            insort(self._by_priority, record, key=self._place_in_queue)

    def _place_in_queue(self, record: Record) -> tuple[int, int]:
        return -self.priority(record), record.number

    def _do_work(self, record: Record) -> None:
        if self.now_s > record.working_from_s:
            record.work_left_s -= (self.now_s - record.working_from_s) * record.speed
            record.working_from_s = self.now_s

    def _set_partner(self, record: Record, partner: Record | None) -> None:
        if self.now_s > record.stretch_s:
            self.runs.append(self.run_so_far(record))
        record.partner, record.stretch_s = partner, self.now_s
        self.foresee_ends([record])

    def _stop(self, record: Record) -> None:
        self._do_work(record)
        if self.now_s > record.stretch_s or record.stretch_s == record.start_s:
            self.runs.append(self.run_so_far(record))
        self._hold_gpus(record, -1)
        if self.devices:
            self.devices.give_back(record)
        if record.partner:
            self._set_partner(record.partner, None)
        self.foresee_ends([*self.network.leave(record), *self.buckets.leave(record, self.now_s)])
        record.nodes, record.partner = {}, None
        del self.running[record.spec.id]

    def _hold_gpus(self, record: Record, sign: int) -> None:
        spec, gpus = record.spec, sign * sum(record.nodes.values())
        if not record.partner:
            for node, on_node in record.nodes.items():
                self.free[record.ran_on][node] -= sign * on_node
            self.free_total[record.ran_on] -= gpus
        if not record.steering.seat:
            self.used[spec.account, record.ran_on] += sign * spec.gpus
            self._site_limits.count(record, sign * spec.gpus)
            self._fair_share.hold(record.association, gpus, self.now_s)
        self.touch(record)

    def _closed_nodes(self, spec: JobSpec) -> dict[str, frozenset[str]]:
        asked = spec.partitions or [name for name, each in self.partitions.items() if each.is_default]
        accounts = {account.name for account in lineage(self.scenario.accounts, spec.account)}
        allowed = self.node_names if spec.allowed_nodes is None else spec.allowed_nodes
        closed = {
            partition.name: self.node_names - (partition.nodes & allowed)
            for partition in map(self.partitions.__getitem__, asked)
            if (not partition.allow_accounts or accounts & partition.allow_accounts)
            and spec.time_limit_s
            <= least(partition.max_time_s, self.scenario.max_wall_s(spec.account, spec.qos))
        }
        if not closed:
            raise FairpackError(f"No partition admits job {spec.id}, with its account and time limit.")
        return closed
