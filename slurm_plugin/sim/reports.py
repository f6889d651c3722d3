"""A simulated cluster whose jobs report their progress, with the faults of real reports.

Each account is one user.
"""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from slurm_plugin.controller.learning import News
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import NO_TRAITS, Job, Steering
from slurm_plugin.model.profile import Progress
from slurm_plugin.model.settings import Settings
from slurm_plugin.profiles.catalogue import describe
from slurm_plugin.sim.cluster import SimulatedCluster
from slurm_plugin.sim.record import Record
from slurm_plugin.sim.scenario import JobSpec, Speeds, types_large_enough
from slurm_plugin.sim.slurmctld import Slurmctld


@dataclass(frozen=True)
class Reporting:
    """Each noise is the standard deviation of a logarithm."""

    hides_speeds: bool = True  # otherwise the controller keeps the scenario's profiles, and gets reports too
    knows_cards: bool = True  # whether the catalogue recognises the types' names
    names_differ: bool = True  # whether an account's jobs of each profile have a job name of their own
    job_noise: float = 0.1  # between jobs of one profile
    run_noise: float = 0.05  # between runs of one job
    report_noise: float = 0.2  # between one report's stretch and the next
    stated: Mapping[str, Speeds] = field(default_factory=dict)  # by account, for its `speeds=` lines
    forged: Mapping[str, Speeds] = field(default_factory=dict)  # by account: its reports follow these
    seed: int = 0

    def controller_settings(self, settings: Settings) -> Settings:
        return settings.model_copy(update={"profiles": {}}) if self.hides_speeds else settings


class ReportingCluster(SimulatedCluster):
    def __init__(
        self, slurm: Slurmctld, settings: Settings, movable_fraction: float, reporting: Reporting
    ) -> None:
        super().__init__(slurm, settings, movable_fraction)
        self._reporting, self._chance = reporting, random.Random(reporting.seed)
        if reporting.hides_speeds and reporting.knows_cards:
            self._gpu_types = {u: replace(t, speed=describe(u).speed) for u, t in self._gpu_types.items()}
        self._scripts = {profile: f"model{n}.sh" for n, profile in enumerate(sorted(slurm.scenario.speeds))}
        self._disguises: dict[str, tuple[Job, Job]] = {}
        self._last: dict[str, tuple[Progress, float]] = {}  # with the true work behind it

    def at_submission(self, spec: JobSpec) -> Steering:
        steering = super().at_submission(spec)
        if spec.named_type or not (steering.gpu_type and self._reporting.hides_speeds):
            return steering
        speeds = self._stated(spec) or {u: facts.speed or 0.0 for u, facts in self._gpu_types.items()}
        fitting = set(types_large_enough(spec, self._shapes)).intersection(self._slurm.usable_types(spec))
        return steering._replace(gpu_type=min(fitting, key=lambda u: (-speeds[u], u)))

    def read(self) -> Snapshot:
        snapshot = super().read()
        return replace(snapshot, jobs=tuple(map(self._as_submitted, snapshot.jobs)))

    def read_jobs(self, job_ids: Collection[str]) -> Mapping[str, Job]:
        return {job_id: self._as_submitted(job) for job_id, job in super().read_jobs(job_ids).items()}

    def inbox(self, snapshot: Snapshot) -> News:
        return News(list(filter(None, map(self._report, self._slurm.running.values()))))

    def _as_submitted(self, job: Job) -> Job:
        if job.id not in self._disguises or self._disguises[job.id][0] is not job:
            shown = self._without_speeds(job) if self._reporting.hides_speeds else job
            self._disguises[job.id] = job, replace(shown, user=job.account)
        return self._disguises[job.id][1]

    def _without_speeds(self, job: Job) -> Job:
        """It gives only a job name, and the types that it can run on."""
        record = self._slurm.running.get(job.id) or self._slurm.pending[job.id]
        says = job.directives._replace(
            profile=None,
            speeds=tuple(self._stated(record.spec).items()),
            types=record.types if len(record.types) < len(self._gpu_types) else (),
            spread_cost=None,
        )
        script = self._scripts[record.spec.profile] if self._reporting.names_differ else "train"
        return replace(job, name=f"{script}-seed{record.number}", directives=says, traits=NO_TRAITS)

    def _stated(self, spec: JobSpec) -> Mapping[str, float]:
        return self._reporting.stated.get(spec.account, {}).get(spec.profile, {})

    def _report(self, record: Record) -> Progress | None:
        spec, noise = record.spec, self._reporting
        seconds = self._slurm.now_s - record.start_s - self._slurm.stall_s(record)
        if seconds <= 0:
            return None
        last, last_done_s = self._last.get(spec.id, (None, 0.0))
        if last is None or last.restarts != record.restarts:
            last, last_done_s = Progress(spec.id, record.restarts, 0.0, 0.0), 0.0
        unit = (
            _factor(f"{noise.seed} unit of {spec.profile}", 2.0)
            * _factor(f"{noise.seed} job {spec.id}", noise.job_noise)
            * _factor(f"{noise.seed} run {record.restarts} of {spec.id}", noise.run_noise)
            * self._chance.lognormvariate(0, noise.report_noise)
        )
        if forged := noise.forged.get(spec.account):
            unit *= (
                forged[spec.profile][record.ran_on] / self._slurm.scenario.speeds[spec.profile][record.ran_on]
            )
        done_s = self._slurm.work_done_s(record)
        report = Progress(
            spec.id, record.restarts, last.work + (done_s - last_done_s) * spec.gpus * unit, seconds
        )
        self._last[spec.id] = report, done_s
        return report


@lru_cache(maxsize=8192)
def _factor(of: str, noise: float) -> float:
    return random.Random(of).lognormvariate(0, noise)
