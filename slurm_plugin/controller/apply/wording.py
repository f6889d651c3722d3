"""Actions in words. The preview, the journal, the log and error messages all show them this way."""

import logging
from collections.abc import Iterable

from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.job import Place, ShardAllocation, Steering
from slurm_plugin.model.plan import Action, EditJob, Requeue, SetLimit
from slurm_plugin.policy.diff.site_factors import LAST
from slurm_plugin.slurm.formats.values import format_hostlist
from slurm_plugin.state.outcome import Outcome

KINDS = {SetLimit: "limit", EditJob: "edit", Requeue: "requeue"}

_log = logging.getLogger(__name__)


def action_row(action: Action) -> tuple[str, str, str, str]:
    if isinstance(action, SetLimit):
        old, new = ("no limit" if gpus is None else str(gpus) for gpus in (action.old, action.new))
        return f"limit {action.account} {action.gpu_type}", old, new, action.reason
    pairs = [pair for pair in zip(_words(action.old), _words(action.new), strict=True) if pair[0] != pair[1]]
    old, new = (", ".join(pair[side] for pair in pairs) for side in (0, 1))
    if isinstance(action, EditJob) and action.old == action.new:
        old, new = "tag in AdminComment", "tag in Extra"
    return f"{KINDS[type(action)]} job {action.job_id}", old, new, action.reason


def result_words(outcome: Outcome) -> str:
    return f"{outcome.result}: {outcome.detail}" if outcome.detail else outcome.result


def log_outcomes(outcomes: Iterable[Outcome]) -> None:
    if not _log.isEnabledFor(logging.INFO):
        return
    for outcome in outcomes:
        change, old, new, reason = action_row(outcome.action)
        values = f": {old} -> {new}" if old or new else ""
        _log.info("%s%s. Reason: %s. Result: %s", change, values, reason, result_words(outcome))


def _words(steering: Steering) -> tuple[str, ...]:
    limit_s = steering.time_limit_s
    return (
        _type_words(steering) + " (with stand-ins)" * steering.stands_in,
        "no time limit" if limit_s is None else f"time {format_duration(limit_s)}",
        "the lowest SiteFactor" if steering.site_factor == LAST else f"SiteFactor {steering.site_factor}",
        _shard_words(steering.seat),
        *_place_words(steering.place),
    )


def _type_words(steering: Steering) -> str:
    """Such as "a100 then v100 or t4", for a job that tries a100 first and then leaves the choice to Slurm."""
    types, preferred = steering.types, steering.preferred
    if len(types) > 1:
        return " then ".join(filter(None, [*types[:preferred], " or ".join(types[preferred:])]))
    if types:
        return f"only {types[0]}"
    return f"typed {steering.gpu_type}" if steering.gpu_type else "any type"


def _shard_words(shared: ShardAllocation | None) -> str:
    if shared is None:
        return "a whole GPU"
    strategy = f" as {shared.strategy}" if shared.strategy else ""
    return f"{shared.shards} shard{'s' * (shared.shards != 1)} beside job {shared.partner_id}{strategy}"


def _place_words(place: Place) -> tuple[str, ...]:
    spans = {None: "its own node count", 1: "one machine"}
    return (
        "any node" if place.only_nodes is None else f"on {format_hostlist(place.only_nodes)}",
        spans.get(place.max_nodes, f"at most {place.max_nodes} machines"),
        "start put off" if place.is_deferred else "may start",
    )
