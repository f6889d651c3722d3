"""What slurmctld holds: the queue, the running jobs and the nodes, with each job's true progress."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from slurm_plugin.model.job import Steering
from slurm_plugin.policy.weights import account_weights
from slurm_plugin.sim.fairshare import FairShare
from slurm_plugin.sim.scenario import JobSpec, Run, Scenario, Timing


@dataclass(slots=True, eq=False)
class Record:
    spec: JobSpec
    number: int  # in order of submission, which breaks ties in priority
    types: tuple[str, ...]  # those that it can run on, in the cluster's one order
    steering: Steering
    work_left_s: float
    eligible_s: float
    is_held: bool = False
    restarts: int = 0
    nodes: tuple[str, ...] = ()
    ran_on: str = ""
    start_s: float = 0.0
    version: int = 0  # goes up with every change

    @property
    def gpus_per_node(self) -> int:
        return self.spec.gpus // self.spec.nodes

    @property
    def limit_end_s(self) -> float:
        return self.start_s + (self.steering.time_limit_s or float("inf"))


class Slurmctld:
    def __init__(self, scenario: Scenario, timing: Timing) -> None:
        self.scenario, self.timing = scenario, timing
        self.now_s = 0.0
        self.version = 0  # goes up with every change that squeue or sacctmgr would show
        self.pending: dict[str, Record] = {}
        self.running: dict[str, Record] = {}
        self.runs: list[Run] = []
        self.timed_out: list[str] = []
        self.limits: dict[str, dict[str, int]] = {}
        self.used: Counter[tuple[str, str]] = Counter()  # by account and type
        self.free: dict[str, dict[str, int]] = {}  # by type, then node
        self.free_total: Counter[str] = Counter()
        for node in scenario.nodes:
            self.free.setdefault(node.gpu_type, {})[node.name] = node.gpus
            self.free_total[node.gpu_type] += node.gpus
        # Node weights: Slurm knows no job's speeds, so one order serves all.
        self._type_order = scenario.type_order or sorted(
            self.free, key=lambda u: -sum(s.get(u, 0) for s in scenario.speeds.values())
        )
        weights = account_weights(scenario.accounts, sorted({job.account for job in scenario.jobs}))
        self._fair_share = FairShare(weights, timing.usage_half_life_s)
        self.priorities = self._fair_share.priorities(0.0)
        self._ends: list[tuple[float, int, int, str]] = []
        self._submitted = 0

    def usable_types(self, spec: JobSpec) -> tuple[str, ...]:
        speeds = self.scenario.speeds[spec.profile]
        return tuple(u for u in self._type_order if speeds.get(u) and spec.named_type in (None, u))

    def submit(self, spec: JobSpec, gpu_type: str | None) -> None:
        self._submitted += 1
        steering = Steering(gpu_type, spec.time_limit_s)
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

    def start(self, record: Record, gpu_type: str, nodes: Sequence[str]) -> None:
        record.nodes, record.ran_on, record.start_s = tuple(nodes), gpu_type, self.now_s
        self.running[record.spec.id] = self.pending.pop(record.spec.id)
        self._hold_gpus(record, 1)
        end_s = self.now_s + self._stall_s(record) + record.work_left_s / self.speed(record)
        end_s = min(end_s, record.limit_end_s + self.timing.over_time_s)
        heapq.heappush(self._ends, (end_s, record.number, record.restarts, record.spec.id))

    def requeue(self, record: Record) -> None:
        self._stop(record)
        record.restarts += 1
        record.eligible_s = self.now_s
        self.pending[record.spec.id] = record

    def next_end_s(self) -> float:
        while self._ends:
            end_s, _, restarts, job_id = self._ends[0]
            if job_id in self.running and self.running[job_id].restarts == restarts:
                return end_s
            heapq.heappop(self._ends)
        return float("inf")

    def end_due_jobs(self) -> None:
        while self.next_end_s() <= self.now_s:
            record = self.running[heapq.heappop(self._ends)[-1]]
            self._stop(record)
            if record.work_left_s > 1e-3:
                self.timed_out.append(record.spec.id)

    def speed(self, record: Record) -> float:
        return self.scenario.speeds[record.spec.profile][record.ran_on]

    def run_so_far(self, record: Record) -> Run:
        return Run(
            record.spec.id, record.start_s, self.now_s, record.nodes, record.ran_on, record.restarts > 0
        )

    def _stall_s(self, record: Record) -> float:
        return self.timing.launch_s + (self.timing.restart_s if record.restarts else 0.0)

    def _stop(self, record: Record) -> None:
        record.work_left_s -= max(self.now_s - record.start_s - self._stall_s(record), 0) * self.speed(record)
        self.runs.append(self.run_so_far(record))
        self._hold_gpus(record, -1)
        record.nodes = ()
        del self.running[record.spec.id]

    def _hold_gpus(self, record: Record, sign: int) -> None:
        for node in record.nodes:
            self.free[record.ran_on][node] -= sign * record.gpus_per_node
        self.free_total[record.ran_on] -= sign * record.spec.gpus
        self.used[record.spec.account, record.ran_on] += sign * record.spec.gpus
        self._fair_share.hold(record.spec.account, sign * record.spec.gpus, self.now_s)
        self.touch(record)
