"""The simulated Slurm as the controller sees it. It hides durations, and refuses what Slurm refuses."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from slurm_plugin.model.cluster import Account, GpuCounts, GpuType, Node, Partition, Snapshot
from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import Directives, Holding, Job, Obstacle, Place, Request, State, Steering, Traits
from slurm_plugin.model.plan import SetLimit
from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.record import Record
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, types_large_enough
from slurm_plugin.sim.scheduler import main_pass
from slurm_plugin.sim.slurmctld import Slurmctld

PARTITION = "gpu"
# A scenario says which pairs fit by listing them, so memory must never be what rules one out.
GPU_MIB, JOB_MIB = 16384, 1024


class SimulatedCluster:
    def __init__(self, slurm: Slurmctld, settings: Settings, movable_fraction: float) -> None:
        self._slurm, self._settings, self._movable_fraction = slurm, settings, movable_fraction
        scenario = slurm.scenario
        self._partitions = {PARTITION: Partition(PARTITION, frozenset(n.name for n in scenario.nodes), True)}
        self._accounts = {job.account: Account(job.account) for job in scenario.jobs} | dict(
            scenario.accounts
        )
        self._gpu_types = {gpu_type: GpuType(gpu_type, memory_mib=GPU_MIB) for gpu_type in slurm.free}
        self._shapes = Counter((node.gpu_type, node.gpus) for node in scenario.nodes)
        # Most of a snapshot is as it was in the last one.
        self._jobs: dict[str, tuple[int, int, Job]] = {}
        self._nodes: dict[tuple[object, ...], Node] = {}

    def at_submission(self, spec: JobSpec) -> Steering:
        """What the plugin does to a batch job."""
        cost, rules = self._slurm.scenario.spread_costs.get(spec.profile, 0.0), self._settings.consolidation
        could_span = spec.gpus > 1 and (spec.spreads or spec.nodes > 1)
        minds_network = (
            self._settings.enable.can_consolidate and could_span and cost >= rules.least_spread_cost
        )
        is_deferred = minds_network or (self._settings.enable.credits and spec.load is not None)
        return Steering(self._fastest_type(spec), spec.time_limit_s, place=Place(is_deferred=is_deferred))

    def _fastest_type(self, spec: JobSpec) -> str | None:
        if spec.named_type or not self._settings.enable.gres_edits:
            return spec.named_type
        speeds = self._settings.profiles[spec.profile].speeds
        fitting = (u for u in types_large_enough(spec, self._shapes) if speeds.get(u))
        return min(fitting, key=lambda gpu_type: (-speeds[gpu_type], gpu_type), default=None)

    def read(self) -> Snapshot:
        slurm = self._slurm
        return Snapshot(
            now_s=slurm.now_s,
            gpu_types=self._gpu_types,
            nodes=tuple(map(self._node, slurm.scenario.nodes)),
            partitions=self._partitions,
            accounts=self._accounts,
            jobs=tuple(map(self._job, (*slurm.running.values(), *slurm.pending.values()))),
            limits=self.read_limits(),
            pair_speeds=slurm.scenario.believed_pair_speeds or slurm.scenario.pair_speeds,
        )

    def read_jobs(self, job_ids: Collection[str]) -> Mapping[str, Job]:
        records = (self._slurm.running.get(job_id) or self._slurm.pending.get(job_id) for job_id in job_ids)
        return {record.spec.id: self._job(record) for record in records if record}

    def read_limits(self) -> GpuCounts:
        return {account: dict(limits) for account, limits in self._slurm.limits.items() if limits}

    def set_limits(self, changes: Sequence[SetLimit]) -> None:
        for change in changes:
            if change.account not in self._accounts or change.gpu_type not in self._gpu_types:
                raise ClusterError(f"No limit can be set for {change.account} on {change.gpu_type}.")
            limits = self._slurm.limits.setdefault(change.account, {})
            limits.pop(change.gpu_type, None)
            if change.new is not None:
                limits[change.gpu_type] = change.new
            self._slurm.version += 1

    def steer(self, job: Job, steering: Steering) -> None:
        record = self._slurm.running.get(job.id)
        if not record or steering._replace(time_limit_s=None) != record.steering._replace(time_limit_s=None):
            record = self._pending(job)
        if steering.gpu_type not in (None, *record.types):
            raise ClusterError(f"Job {job.id} cannot run on {steering.gpu_type}.")
        record.steering = steering
        self._slurm.touch(record)
        if record.nodes:
            self._slurm.foresee_ends([record])

    def signal(self, job: Job, signal_name: str) -> None:
        raise ClusterError(f"Job {job.id} has no trap for {signal_name}, which would kill it.")

    def requeue_held(self, job: Job) -> None:
        if record := self._slurm.running.get(job.id):
            self._slurm.requeue(record)
            record.is_held = True

    def await_pending(self, job_ids: Collection[str], timeout_s: float) -> Mapping[str, Job]:
        return self.read_jobs(job_ids)

    def await_started(self, job_ids: Collection[str], timeout_s: float) -> Mapping[str, Job]:
        main_pass(self._slurm)
        return self.read_jobs(job_ids)

    def read_finished(self, since_s: float, until_s: float) -> tuple[()]:
        return ()

    def resume(self, job: Job) -> None:
        record = self._pending(job)
        record.is_held = False
        self._slurm.touch(record)

    def _pending(self, job: Job) -> Record:
        if job.id not in self._slurm.pending:
            raise ClusterError(f"Job {job.id} is no longer pending execution.")
        return self._slurm.pending[job.id]

    def _node(self, spec: NodeSpec) -> Node:
        free_gpus, devices = self._slurm.free[spec.gpu_type][spec.name], self._slurm.devices
        free_shards = devices.free_shards[spec.name] if devices else ()
        state = spec.name, free_gpus, free_shards
        if state not in self._nodes:
            self._nodes[state] = Node(
                spec.name,
                {spec.gpu_type: spec.gpus},
                {spec.gpu_type: free_gpus},
                shards_per_gpu=devices.shards_per_gpu if devices else 0,
                free_shards=free_shards,
                rack=spec.rack,
            )
        if not (self._settings.enable.credits and self._slurm.scenario.buckets):
            return self._nodes[state]
        credits = self._slurm.buckets.credits(
            spec.name, self._slurm.now_s, self._settings.credits.stale_after_s
        )
        return replace(self._nodes[state], credits=credits)

    def _job(self, record: Record) -> Job:
        spec = record.spec
        # Slurm stops recalculating a job's priority once it runs.
        base = 0 if record.nodes else self._slurm.priorities[spec.account]
        known = self._jobs.get(spec.id)
        if known and known[0] == record.version and known[1] == base:
            return known[2]
        job = Job(
            id=spec.id,
            account=spec.account,
            request=_request(spec),
            steering=record.steering,
            asked_limit_s=spec.time_limit_s,
            state=State.RUNNING if record.nodes else State.PENDING,
            qos=self._settings.limits.qos_prefix + spec.account,
            directives=Directives(
                spec.profile,
                gpu_mem_mib=JOB_MIB,
                movable=spec.movable_rank < self._movable_fraction,
                share=True,
                spread_cost=self._slurm.scenario.spread_costs.get(spec.profile),
                load=spec.load,
            ),
            traits=Traits(spec.profile),
            obstacle=Obstacle.HELD if record.is_held else None,
            priority=0 if record.is_held else self._slurm.priority(record),
            eligible_s=record.eligible_s,
            start_s=record.start_s if record.nodes else None,
            restarts=record.restarts,
            ran_on=record.ran_on if record.restarts else None,
            holdings=_holdings(record),
        )
        self._jobs[spec.id] = record.version, base, job
        return job


def _request(spec: JobSpec) -> Request:
    max_nodes, per_node = (None, None) if spec.spreads else (spec.nodes, spec.gpus // spec.nodes)
    return Request(
        spec.gpus, spec.nodes, max_nodes, per_node, partitions=(PARTITION,), named_type=spec.named_type
    )


def _holdings(record: Record) -> tuple[Holding, ...]:
    shards = record.steering.seat.shards if record.steering.seat else 0
    device = record.device if record.spec.gpus == 1 else None
    return tuple(
        Holding(node, record.ran_on, gpus, shards=shards, device=device)
        for node, gpus in record.nodes.items()
    )
