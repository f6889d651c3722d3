"""Which jobs may share a GPU, and how fast each would run beside the other."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Job, Strategy
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.pair_speeds import estimate_kept


class Habits(NamedTuple):
    """All of a job that bears on whom it can share with."""

    circle: str  # its account, unless accounts may mix
    kind: str
    utilisation: float | None
    strategies: tuple[Strategy, ...]  # none, if its memory need is unknown


class Terms(NamedTuple):
    """One job's side of a pair."""

    kept: float  # of its speed alone, with its first strategy
    strategy: str | None


def may_share(job: Job, settings: Settings) -> bool:
    consent, rules, request = job.directives.share, settings.packing, job.request
    # A wrong pairing is undone by a requeue, so Slurm must allow one.
    if consent is False or request.gpus != 1 or request.exclusive or job.interactive or not job.requeueable:
        return False
    if job.exemption or job.deadline_s is not None or job.restarts > settings.moves.max_restarts:
        return False
    return bool(consent or job.qos in rules.qos or set(request.partitions) <= set(rules.partitions))


def habits_of(job: Job, settings: Settings, *, keeps_running: bool) -> Habits:
    peak_mib = job.traits.peak_mem_mib or 0
    need_mib = max(job.directives.gpu_mem_mib or 0, peak_mib)
    strategies = job.directives.strategies or ((Strategy("", need_mib, 1.0),) if need_mib else ())
    if strategies and (understated_mib := peak_mib - max(s.gpu_mem_mib for s in strategies)) > 0:
        strategies = tuple(s._replace(gpu_mem_mib=s.gpu_mem_mib + understated_mib) for s in strategies)
    if keeps_running:
        chosen = job.steering.seat and job.steering.seat.strategy
        strategies = tuple(s for s in strategies if s.name == chosen) or strategies[:1]
    circle = "" if settings.packing.across_accounts else job.account
    return Habits(circle, job.traits.kind, job.traits.utilisation, strategies)


class Compatibility:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._rules = snapshot, settings.packing
        self._known: dict[tuple[str, Habits, Habits], tuple[Terms, Terms] | None] = {}

    def terms(self, gpu_type: str, one: Habits, other: Habits) -> tuple[Terms, Terms] | None:
        """With the fastest strategies that fit together; None unless that is a clear gain."""
        key = gpu_type, one, other
        if key not in self._known:
            self._known[key] = self._best_terms(*key) if one.circle == other.circle else None
        return self._known[key]

    def kept(self, gpu_type: str, job: Habits, partner: Habits) -> float | None:
        known = self._snapshot.pair_speeds.get(gpu_type, {}).get(job.kind, {}).get(partner.kind)
        if known is not None or job.utilisation is None or partner.utilisation is None:
            return known
        return estimate_kept(job.utilisation, partner.utilisation)

    def _best_terms(self, gpu_type: str, one: Habits, other: Habits) -> tuple[Terms, Terms] | None:
        kept, other_kept = self.kept(gpu_type, one, other), self.kept(gpu_type, other, one)
        if not (kept and other_kept):
            return None
        usable_mib = (self._snapshot.gpu_types[gpu_type].memory_mib or 0) * (1 - self._rules.memory_margin)
        fitting = (
            (Terms(kept * a.speed, a.name or None), Terms(other_kept * b.speed, b.name or None))
            for a, b in product(one.strategies, other.strategies)
            if a.gpu_mem_mib + b.gpu_mem_mib <= usable_mib
        )
        best = max(fitting, key=joint_speed, default=None)
        return best if best and joint_speed(best) >= self._rules.least_joint_speed else None


def joint_speed(sides: Sequence[Terms]) -> float:
    return sum(side.kept for side in sides)
