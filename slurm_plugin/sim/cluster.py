"""The simulated Slurm as the controller sees it. It hides durations, and refuses what Slurm refuses."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from slurm_plugin.model.cluster import Account, GpuCounts, GpuType, Node, Partition, Snapshot
from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import Directives, Holding, Job, Obstacle, Request, State, Steering
from slurm_plugin.model.plan import SetLimit
from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.scenario import JobSpec
from slurm_plugin.sim.slurmctld import Record, Slurmctld

PARTITION = "gpu"


class SimulatedCluster:
    def __init__(self, slurm: Slurmctld, settings: Settings, movable_fraction: float) -> None:
        self._slurm, self._settings, self._movable_fraction = slurm, settings, movable_fraction
        scenario = slurm.scenario
        self._partitions = {PARTITION: Partition(PARTITION, frozenset(n.name for n in scenario.nodes), True)}
        self._accounts = {job.account: Account(job.account) for job in scenario.jobs} | dict(
            scenario.accounts
        )
        self._gpu_types = {gpu_type: GpuType(gpu_type) for gpu_type in slurm.free}
        self._shapes = Counter((node.gpu_type, node.gpus) for node in scenario.nodes)
        # Most of a snapshot is as it was in the last one.
        self._jobs: dict[str, tuple[int, int, Job]] = {}
        self._nodes: dict[tuple[str, int], Node] = {}

    def plugin_type(self, spec: JobSpec) -> str | None:
        """What job_submit gives a batch job: the fastest type that it fits."""
        if spec.named_type or not self._settings.enable.gres_edits:
            return spec.named_type
        speeds = self._settings.profiles[spec.profile].speeds
        large_enough: Counter[str] = Counter()
        for (gpu_type, gpus), nodes in self._shapes.items():
            large_enough[gpu_type] += nodes * (gpus * spec.nodes >= spec.gpus)
        fitting = (u for u in speeds if speeds[u] and large_enough[u] >= spec.nodes)
        return min(fitting, key=lambda gpu_type: (-speeds[gpu_type], gpu_type), default=None)

    def read(self) -> Snapshot:
        slurm = self._slurm
        return Snapshot(
            now_s=slurm.now_s,
            gpu_types=self._gpu_types,
            nodes=tuple(self._node(n.name, n.gpu_type, n.gpus) for n in slurm.scenario.nodes),
            partitions=self._partitions,
            accounts=self._accounts,
            jobs=tuple(map(self._job, (*slurm.running.values(), *slurm.pending.values()))),
            limits=self.read_limits(),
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
        record = self._pending(job)
        if steering.gpu_type not in (None, *record.types):
            raise ClusterError(f"Job {job.id} cannot run on {steering.gpu_type}.")
        record.steering = steering
        self._slurm.touch(record)

    def signal(self, job: Job, signal_name: str) -> None:
        raise ClusterError(f"Job {job.id} has no trap for {signal_name}, which would kill it.")

    def requeue_held(self, job: Job) -> None:
        if record := self._slurm.running.get(job.id):
            self._slurm.requeue(record)
            record.is_held = True

    def await_pending(self, job_ids: Collection[str], timeout_s: float) -> Mapping[str, Job]:
        return self.read_jobs(job_ids)

    def resume(self, job: Job) -> None:
        record = self._pending(job)
        record.is_held = False
        self._slurm.touch(record)

    def _pending(self, job: Job) -> Record:
        if job.id not in self._slurm.pending:
            raise ClusterError(f"Job {job.id} is no longer pending execution.")
        return self._slurm.pending[job.id]

    def _node(self, name: str, gpu_type: str, gpus: int) -> Node:
        free_gpus = self._slurm.free[gpu_type][name]
        if (name, free_gpus) not in self._nodes:
            self._nodes[name, free_gpus] = Node(name, {gpu_type: gpus}, {gpu_type: free_gpus})
        return self._nodes[name, free_gpus]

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
            request=Request(
                spec.gpus,
                spec.nodes,
                spec.nodes,
                record.gpus_per_node,
                partitions=(PARTITION,),
                named_type=spec.named_type,
            ),
            steering=record.steering,
            asked_limit_s=spec.time_limit_s,
            state=State.RUNNING if record.nodes else State.PENDING,
            qos=self._settings.limits.qos_prefix + spec.account,
            directives=Directives(spec.profile, movable=spec.movable_rank < self._movable_fraction),
            obstacle=Obstacle.HELD if record.is_held else None,
            priority=0 if record.is_held else self._slurm.priority(record),
            eligible_s=record.eligible_s,
            start_s=record.start_s if record.nodes else None,
            restarts=record.restarts,
            ran_on=record.ran_on if record.restarts else None,
            holdings=tuple(Holding(node, record.ran_on, record.gpus_per_node) for node in record.nodes),
        )
        self._jobs[spec.id] = record.version, base, job
        return job
