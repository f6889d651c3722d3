"""What slurmctld holds: the queue, the running jobs and the nodes."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.job import Steering
from slurm_plugin.policy.weights import account_weights
from slurm_plugin.sim.buckets import Buckets
from slurm_plugin.sim.devices import Devices
from slurm_plugin.sim.fairshare import FairShare
from slurm_plugin.sim.network import Network
from slurm_plugin.sim.record import Record
from slurm_plugin.sim.scenario import JobSpec, Run, Scenario, Timing


class Slurmctld:
    def __init__(self, scenario: Scenario, timing: Timing, *, has_shards: bool = False) -> None:
        self.scenario, self.timing = scenario, timing
        self.now_s = 0.0
        self.version = 0  # goes up with every change that squeue or sacctmgr would show
        self.pending: dict[str, Record] = {}
        self.running: dict[str, Record] = {}
        self.runs: list[Run] = []
        self.timed_out: list[str] = []
        self.limits: dict[str, dict[str, int]] = {}
        self.used: Counter[tuple[str, str]] = Counter()  # by account and type; shards escape this count
        self.free: dict[str, dict[str, int]] = {}  # by type, then node
        self.free_total: Counter[str] = Counter()
        for node in scenario.nodes:
            self.free.setdefault(node.gpu_type, {})[node.name] = node.gpus
            self.free_total[node.gpu_type] += node.gpus
        self.devices = Devices(scenario.nodes) if has_shards else None
        self.network, self.buckets = Network(scenario), Buckets(scenario)
        # Node weights: Slurm knows no job's speeds, so one order serves all.
        self._type_order = scenario.type_order or sorted(
            self.free, key=lambda u: -sum(s.get(u, 0) for s in scenario.speeds.values())
        )
        weights = account_weights(scenario.accounts, sorted({job.account for job in scenario.jobs}))
        self._fair_share = FairShare(weights, timing.usage_half_life_s)
        self.priorities = self._fair_share.priorities(0.0)
        self._ends: list[tuple[float, int, str]] = []
        self._submitted = 0

    def usable_types(self, spec: JobSpec) -> tuple[str, ...]:
        speeds = self.scenario.speeds[spec.profile]
        return tuple(u for u in self._type_order if speeds.get(u) and spec.named_type in (None, u))

    def submit(self, spec: JobSpec, steering: Steering) -> None:
        self._submitted += 1
        record = Record(spec, self._submitted, self.usable_types(spec), steering, spec.duration_s, self.now_s)
        self.pending[spec.id] = record
        self.touch(record)

    def touch(self, record: Record) -> None:
        record.version += 1
        self.version += 1

    def priority(self, record: Record) -> int:
        return max(self.priorities[record.spec.account] + record.steering.site_factor, 1)

    def recalculate_priorities(self) -> None:
        priorities = self._fair_share.priorities(self.now_s)
        self.version += bool(self.pending) and priorities != self.priorities
        self.priorities = priorities

    def start(self, record: Record, gpu_type: str, nodes: Mapping[str, int]) -> None:
        record.nodes, record.ran_on = nodes, gpu_type
        record.start_s = record.stretch_s = self.now_s
        record.working_from_s, record.work_at_start_s = self.now_s + self.stall_s(record), record.work_left_s
        self.running[record.spec.id] = self.pending.pop(record.spec.id)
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
        self.pending[record.spec.id] = record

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

    def speed(self, record: Record) -> float:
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
        if not record.partner:
            for node, gpus in record.nodes.items():
                self.free[record.ran_on][node] -= sign * gpus
            self.free_total[record.ran_on] -= sign * record.spec.gpus
        if not record.steering.seat:
            self.used[record.spec.account, record.ran_on] += sign * record.spec.gpus
            self._fair_share.hold(record.spec.account, sign * record.spec.gpus, self.now_s)
        self.touch(record)
