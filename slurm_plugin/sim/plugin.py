"""What the job_submit plugin does to a batch job. It knows only what the last cycle published."""

from functools import cached_property

from slurm_plugin.model.cluster import GpuCounts, Node, Snapshot
from slurm_plugin.model.job import Job, Place, Steering
from slurm_plugin.model.limit_use import LimitUse, limits_in_force
from slurm_plugin.model.needs import stated_speeds
from slurm_plugin.model.preemption import Claim, Preemption
from slurm_plugin.model.settings import Settings


class Plugin:
    def __init__(self, snapshot: Snapshot, limits: GpuCounts, settings: Settings) -> None:
        self._snapshot, self._managed_limits, self._settings = snapshot, limits, settings
        self._preemption = Preemption(snapshot)

    def steering(self, job: Job) -> Steering:
        chooses = self._settings.enable.gres_edits and not job.request.named_type
        steering = self._with_types(job) if chooses else job.unsteered
        return steering._replace(place=Place(is_deferred=self._defers(job)))

    def _defers(self, job: Job) -> bool:
        enable, rules = self._settings.enable, self._settings.consolidation
        could_span = job.request.gpus > 1 and job.request.max_nodes != 1
        minds_network = could_span and (job.directives.spread_cost or 0) >= rules.least_spread_cost
        return (enable.can_consolidate and minds_network) or (
            enable.credits and job.directives.load is not None
        )

    def _with_types(self, job: Job) -> Steering:
        nodes, facts = self._nodes_by_type(job), self._snapshot.gpu_types
        stated = stated_speeds(job.directives, self._settings.profiles, facts)
        speeds = {u: stated.get(u) or facts[u].speed or 0.0 for u in job.needed_types or nodes}
        fitting = [u for u in speeds if _fits(job, [node.gpus[u] for node in nodes[u]])]
        types = sorted(fitting, key=lambda u: (-speeds[u], u))
        limited = self._limit_use.limited_types(job)
        if not limited.isdisjoint(types):
            open_types = [u for u in types if u not in limited]
            if not (open_types and job.request.takes_type_list):
                idle = (u for u in types if self._could_start(job, u, nodes[u]))
                return Steering(next(idle, (open_types or types)[0]), job.asked_limit_s)
            if types[0] in limited and self._could_start(job, types[0], nodes[types[0]]):
                return Steering(types[0], job.asked_limit_s)
            types = open_types
        elif len(nodes) < 2 or not job.request.takes_type_list or not any(speeds.values()):
            return job.unsteered
        contested = self._preemption.contested_nodes(Claim.of(job))
        unsafe = (n for n, u in enumerate(types) if any(node.name in contested for node in nodes[u]))
        preferred = next(unsafe, len(types)) if len(types) > 1 else 0
        if not preferred and len(types) == len(nodes):
            return job.unsteered
        return Steering(None, job.asked_limit_s, types=tuple(types), preferred=preferred)

    def _nodes_by_type(self, job: Job) -> dict[str, list[Node]]:
        partitions = [self._snapshot.partitions[name].nodes for name in job.request.partitions]
        allowed = job.request.allowed_nodes
        found: dict[str, list[Node]] = {}
        for node in self._snapshot.nodes:
            if any(node.name in each for each in partitions) and (allowed is None or node.name in allowed):
                for gpu_type in node.gpus:
                    found.setdefault(gpu_type, []).append(node)
        return found

    def _could_start(self, job: Job, gpu_type: str, nodes: list[Node]) -> bool:
        is_within_limits = self._limit_use.free_gpus(job, gpu_type) >= job.request.gpus
        return is_within_limits and _fits(job, [node.free_gpus[gpu_type] for node in nodes])

    @cached_property
    def _limit_use(self) -> LimitUse:
        use = LimitUse(self._snapshot, limits_in_force(self._snapshot, self._managed_limits))
        for job in self._snapshot.jobs:
            use.count(job, job.holdings)
        return use


def _fits(job: Job, gpus_by_node: list[int]) -> bool:
    if not (each := job.request.gpus_per_node):
        return sum(gpus_by_node) >= job.request.gpus
    return sum(gpus >= each for gpus in gpus_by_node) >= job.request.nodes
