"""Trying movable jobs on GPU types where their profile has not been measured, within the admin's budget."""

from collections.abc import Mapping

from slurm_plugin.controller.learned import Bookmarks, Trial
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import State
from slurm_plugin.model.profile import Key, Source
from slurm_plugin.model.settings import HOUR_S, Settings
from slurm_plugin.policy.demand import is_movable
from slurm_plugin.policy.options import Menus
from slurm_plugin.profiles.library import Library

LONGEST_TRIAL_S = HOUR_S  # to start and to report
RETRY_AFTER_S = 24 * HOUR_S


def trial_types(
    snapshot: Snapshot, keys: Mapping[str, Key], library: Library, bookmarks: Bookmarks, settings: Settings
) -> dict[str, str]:
    """By job id. A profile has one trial at a time, and only once its jobs have been seen to report."""
    gpus = sum(sum(node.gpus.values()) for node in snapshot.nodes if not node.unavailable)
    if (spare_gpus := settings.learning.trial_budget * gpus) < 1:
        bookmarks.trials = ()
        return {}
    now_s, jobs = snapshot.now_s, {job.id: job for job in snapshot.jobs}
    measured = {key: _measured(library, key) for key in {*keys.values()}}
    trials = [
        trial
        for trial in bookmarks.trials
        if now_s - trial.since_s < RETRY_AFTER_S
        and not _is_compared(trial.gpu_type, measured.get(trial.key, set()))
    ]
    under_way = {t.key: t for t in trials if t.job_id in jobs and now_s - t.since_s < LONGEST_TRIAL_S}
    spare_gpus -= sum(jobs[trial.job_id].request.gpus for trial in under_way.values())
    tried, menus = {(trial.key, trial.gpu_type) for trial in trials}, Menus(snapshot, settings)

    # A waiting job costs no restart, and a small one the least of the budget.
    movable = (job for job in jobs.values() if is_movable(job, settings) and not job.obstacle)
    for job in sorted(movable, key=lambda job: (job.state is not State.PENDING, job.request.gpus, job.id)):
        key = keys[job.id]
        timed_on = {gpu_type for gpu_type, count in measured[key] if count == job.request.gpus}
        if key in under_way or not timed_on or job.request.gpus > spare_gpus:
            continue
        known = timed_on | {
            gpu_type for gpu_type, _ in measured[key] if _is_compared(gpu_type, measured[key])
        }
        known |= {holding.gpu_type for holding in job.holdings}
        if untried := [u for u in menus.of(job).options if u not in known and (key, u) not in tried]:
            under_way[key] = Trial(key, untried[0], job.id, now_s)
            trials.append(under_way[key])
            spare_gpus -= job.request.gpus
    bookmarks.trials = tuple(trials)
    return {trial.job_id: trial.gpu_type for trial in under_way.values()}


def _measured(library: Library, key: Key) -> set[tuple[str, int]]:
    """The types and counts of GPUs."""
    layers = filter(None, map(library.get, (key, key._replace(account=""))))
    samples = (sample for layer in layers for sample in layer.samples)
    return {(s.gpu_type, s.gpus) for s in samples if s.source is Source.MEASURED and not s.partner}


def _is_compared(gpu_type: str, measured: set[tuple[str, int]]) -> bool:
    return any(other != gpu_type and (gpu_type, count) in measured for other, count in measured)
