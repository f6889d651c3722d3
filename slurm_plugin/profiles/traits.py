"""What the policy is told of a job, from its profile."""

import math

from slurm_plugin.model.job import Directives, Traits
from slurm_plugin.model.profile import TIMED, Belief, Estimate, Source
from slurm_plugin.profiles.kinds import is_named

# Speeds move in steps of about 5%, so that noise does not stir the shares.
_STEPS_PER_DOUBLING = 14
# Running out of memory ends a job. So one job's peak speaks for another only if several agree this closely.
_AGREEING_JOBS, _AGREEING_ERROR = 3, 0.15


def traits_of(estimate: Estimate, says: Directives, given: Traits, *, has_site_speeds: bool) -> Traits:
    """Where the profile knows no better than the job's directives or the `given` traits, those stand."""
    sources = {belief.source for belief in estimate.speeds.values()}
    has_word = bool(says.speeds) or has_site_speeds
    speeds = given.speeds
    if not sources.isdisjoint(TIMED) or not (has_word or sources == {Source.CATALOGUE}):
        speeds = tuple((gpu_type, _rounded(belief.value)) for gpu_type, belief in estimate.speeds.items())
    peak = None if says.planned else estimate.peak_mem_mib  # a planned job has a layout to fit each type
    if peak and not is_named(estimate.key) and (peak.jobs < _AGREEING_JOBS or peak.error > _AGREEING_ERROR):
        peak = None
    peak_mem_mib = _over(peak, says.gpu_mem_mib, given.peak_mem_mib)
    spread_cost = None if says.spread_cost == 0 else estimate.spread_cost  # 0 asks to be left alone
    return Traits(
        kind=given.kind or says.profile or str(estimate.key),
        speeds=speeds,
        peak_mem_mib=None if peak_mem_mib is None else round(peak_mem_mib),
        utilisation=_over(estimate.utilisation, None, given.utilisation),
        spread_cost=_over(spread_cost, says.spread_cost, given.spread_cost),
    )


def _over(belief: Belief | None, directive: float | None, given: float | None) -> float | None:
    return round(belief.value, 2) if belief and (directive is None or belief.source in TIMED) else given


def _rounded(speed: float) -> float:
    return float(f"{2 ** (round(math.log2(speed) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING):.3g}")
