"""A site's past jobs as a scenario. A job's run time becomes work, by its speed on the type that it got."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from slurm_plugin.model.cluster import GpuType
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.settings import GpuTypeFacts, Settings
from slurm_plugin.policy.eligibility import LOWEST_SPEED
from slurm_plugin.profiles.catalogue import describe
from slurm_plugin.sim.hardware import Hardware
from slurm_plugin.sim.past import LeftOut, Notes, PastJob, Reshaped, past_jobs
from slurm_plugin.sim.scenario import JobSpec, Run, Scenario
from slurm_plugin.sim.simulation import History
from slurm_plugin.slurm.constraints import matching_nodes
from slurm_plugin.slurm.publishing import with_site_facts
from slurm_plugin.slurm.sacct import Attempt

NO_LIMIT_S = 7 * 86400
LONGEST_HISTORY_S = 2 * 366 * 86400
ALWAYS_MOVABLE, NEVER_MOVABLE = -1.0, 1.0


class AssumedSpeed(NamedTuple):
    gpu_type: str
    speed: float
    source: Literal["settings", "catalogue", "unknown"]  # an unknown model counts as the slowest known


@dataclass(frozen=True)
class Reconstruction:
    scenario: Scenario
    recorded: History  # what really happened, on the scenario's clock
    began_s: float  # the scenario's time 0
    assumed_speeds: tuple[AssumedSpeed, ...]  # fastest first
    jobs_with_own_speeds: int
    jobs_with_one_type: int
    any_type: bool
    notes: Notes


def reconstruct(
    attempts: Iterable[Attempt],
    hardware: Hardware,
    settings: Settings,
    *,
    since_s: float = 0.0,
    until_s: float = math.inf,
    any_type: bool = False,
) -> Reconstruction:
    """With `any_type`, a named type, a constraint or a partition binds no job."""
    notes = Notes()
    past = sorted(past_jobs(attempts, hardware, since_s, until_s, notes), key=lambda job: job.place)
    if any(job.stints[-1].end_s - past[0].arrival_s > LONGEST_HISTORY_S for job in past):
        raise FairpackError("The history spans over two years. Choose a part with --since and --until.")
    builder = _Builder(past, hardware, settings, any_type, notes)
    for job in past:
        builder.add(job)
    if not builder.jobs:
        causes = "".join(f" {len(ids)} {cause}." for cause, ids in notes.left_out.items())
        raise FairpackError(
            f"The history has no GPU job to replay.{causes}"
            if causes
            else "The history has no GPU job in this period. sacct shows GPUs only if gres/gpu is in "
            "AccountingStorageTRES, and under PrivateData only an admin sees other users' jobs."
        )
    return builder.result()


class _Builder:
    def __init__(
        self, past: Sequence[PastJob], hardware: Hardware, settings: Settings, any_type: bool, notes: Notes
    ) -> None:
        self._hardware, self._settings, self._any_type, self._notes = hardware, settings, any_type, notes
        self._began_s = past[0].arrival_s if past else 0.0
        seen: dict[str, set[str]] = defaultdict(set)
        for job in past:
            seen[job.last.partition].update(job.stints[-1].types)
        self._partition_types = seen | {name: hardware.types_on(n) for name, n in hardware.partitions.items()}
        names = {*hardware.gpus_by_type, *(u for job in past for stint in job.stints for u in stint.types)}
        facts = {name.lower(): of_type for name, of_type in settings.gpu_types.items()}
        in_lower_case = settings.model_copy(update={"gpu_types": facts})
        self._types = {name: with_site_facts(describe(name), in_lower_case) for name in sorted(names)}
        self._assumed = _assumed_speeds(self._types, facts)
        self._typical = {assumed.gpu_type: assumed.speed for assumed in self._assumed}
        self._profiles: dict[tuple[tuple[str, float], ...], str] = {}
        self._speed_sums: dict[str, float] = dict.fromkeys(hardware.gpus_by_type, 0.0)
        self._own_speeds = 0
        self._runs: list[Run] = []
        self.jobs: list[JobSpec] = []

    def add(self, job: PastJob) -> None:
        last, own_speeds = job.last, self._speeds_of(job)
        speeds = own_speeds or self._typical
        usable = sorted(self._allowed_types(job) & speeds.keys() & self._hardware.gpus_by_type.keys())
        nodes = self._node_count(last, usable)
        if nodes is None:
            self._notes.left_out[LeftOut.NO_ROOM].append(job.id)
            return
        runs = list(self._recorded_runs(job, speeds))
        options = {u: speeds[u] for u in usable if self._hardware.holds(u, last.gpus, nodes)}
        work = sum((run.end_s - run.start_s) * speeds[run.gpu_type] for run in runs)
        self.jobs.append(self._spec(job, nodes, options, work))
        self._runs += runs
        self._own_speeds += bool(own_speeds)
        for gpu_type in self._speed_sums:
            self._speed_sums[gpu_type] += speeds.get(gpu_type, 0.0) / max(speeds.values())
        changes = {
            Reshaped.OTHER_NODE_COUNT: nodes != last.node_count,
            Reshaped.TYPE_GONE: runs[-1].gpu_type not in self._hardware.gpus_by_type,
            Reshaped.REQUEST_UNKNOWN: not (self._any_type or _shows_request(last)),
            Reshaped.NO_TIME_LIMIT: not last.time_limit_s,
        }
        for change in (*job.changes, *filter(changes.get, changes)):
            self._notes.reshaped[change].append(job.id)

    def _recorded_runs(self, job: PastJob, speeds: Mapping[str, float]) -> Iterator[Run]:
        for number, (start_s, end_s, types) in enumerate(job.stints):
            slowest = min(types, key=speeds.__getitem__)
            yield Run(job.id, start_s - self._began_s, end_s - self._began_s, (), slowest, number > 0)

    def _spec(self, job: PastJob, nodes: int, speeds: Mapping[str, float], work: float) -> JobSpec:
        fastest = max(speeds.values())
        profile = tuple((gpu_type, speed / fastest) for gpu_type, speed in speeds.items())
        return JobSpec(
            id=job.id,
            arrival_s=job.arrival_s - self._began_s,
            account=job.last.account,
            gpus=job.last.gpus,
            nodes=nodes,
            profile=self._profiles.setdefault(profile, f"profile-{len(self._profiles) + 1}"),
            duration_s=work / fastest,
            time_limit_s=job.last.time_limit_s or NO_LIMIT_S,
            movable_rank=self._movable_rank(job),
            named_type=next(iter(speeds)) if len(speeds) == 1 else None,
        )

    def result(self) -> Reconstruction:
        scenario = Scenario(
            tuple(replace(node, name=f"{node.name}/{node.gpu_type}") for node in self._hardware.nodes),
            tuple(self.jobs),
            {name: dict(profile) for profile, name in self._profiles.items()},
            accounts=self._hardware.accounts,
            type_order=tuple(sorted(self._speed_sums, key=lambda u: (-self._speed_sums[u], u))),
        )
        bound = sum(job.named_type is not None for job in self.jobs)
        return Reconstruction(
            scenario,
            History(self._runs),
            self._began_s,
            self._assumed,
            self._own_speeds,
            bound,
            self._any_type,
            self._notes,
        )

    def _speeds_of(self, job: PastJob) -> dict[str, float]:
        """The job's own, if they cover every type that it ran on."""
        directives = job.last.directives
        profile = self._settings.profiles.get(directives.profile or "")
        stated = dict(directives.speeds) or (profile.speeds if profile else {})
        lowest = LOWEST_SPEED * max(stated.values(), default=0)
        speeds = {gpu_type.lower(): max(speed, lowest) for gpu_type, speed in stated.items() if speed > 0}
        return speeds if all(u in speeds for stint in job.stints for u in stint.types) else {}

    def _allowed_types(self, job: PastJob) -> set[str]:
        last, got = job.last, set(job.stints[-1].types)
        allowed = {
            name
            for name, facts in self._types.items()
            if (last.directives.types or not facts.is_slice)
            and name in map(str.lower, last.directives.types or [name])
            and (facts.memory_mib or 0) >= (last.directives.gpu_mem_mib or 0)
        }
        if not self._any_type:
            if last.named_types or not _shows_request(last):
                return got
            allowed &= self._partition_types[last.partition] & self._types_meeting(last.constraint)
        return allowed | got

    def _types_meeting(self, constraint: str) -> set[str]:
        """None at all where the nodes' features are unknown, which leaves the type that the job got."""
        if not constraint:
            return set(self._types)
        try:
            return self._hardware.types_on(matching_nodes(constraint, self._hardware.nodes_by_feature))
        except ValueError:
            return set()

    def _node_count(self, attempt: Attempt, types: Sequence[str]) -> int | None:
        counts = (attempt.node_count, *range(1, min(attempt.gpus, len(self._hardware.nodes)) + 1))
        return next((n for n in counts if any(self._hardware.holds(u, attempt.gpus, n) for u in types)), None)

    def _movable_rank(self, job: PastJob) -> float:
        last, moves = job.last, self._settings.moves
        if last.directives.movable is not None:
            return ALWAYS_MOVABLE if last.directives.movable else NEVER_MOVABLE
        if last.partition in moves.partitions or last.qos in moves.qos:
            return ALWAYS_MOVABLE
        return zlib.crc32(job.id.encode()) / 2**32


def _shows_request(attempt: Attempt) -> bool:
    """Where accounting does not track types, a request that named one looks like any other."""
    return attempt.named_types is not None and bool(attempt.gpus_by_type)


def _assumed_speeds(
    types: Mapping[str, GpuType], facts: Mapping[str, GpuTypeFacts]
) -> tuple[AssumedSpeed, ...]:
    slowest = min((gpu_type.speed for gpu_type in types.values() if gpu_type.speed), default=1.0)
    assumed = (
        AssumedSpeed(name, gpu_type.speed, "settings" if name in facts and facts[name].speed else "catalogue")
        if gpu_type.speed
        else AssumedSpeed(name, slowest, "unknown")
        for name, gpu_type in types.items()
    )
    return tuple(sorted(assumed, key=lambda entry: -entry.speed))
