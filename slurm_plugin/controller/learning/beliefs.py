"""What is believed of each job in the queue, from the profiles and from its own measurements."""

from dataclasses import replace

from slurm_plugin.controller.learning.trials import trial_types
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Directives, Job, Traits
from slurm_plugin.model.profile import FILLED_IN, Estimate, Key, Source
from slurm_plugin.model.settings import Settings
from slurm_plugin.profiles.estimator import Estimator, Word
from slurm_plugin.profiles.kinds import key_of
from slurm_plugin.profiles.library import Library
from slurm_plugin.profiles.pairs import pair_speeds
from slurm_plugin.profiles.traits import traits_of, with_own_use
from slurm_plugin.state.store import Store


def with_traits(snapshot: Snapshot, estimator: Estimator, store: Store, settings: Settings) -> Snapshot:
    bookmarks, gpu_types = store.bookmarks, snapshot.gpu_types
    keys = {job.id: key_of_job(job, store.library) for job in snapshot.jobs}
    inputs = {job.id: (keys[job.id], job.directives, job.traits) for job in snapshot.jobs}
    estimates: dict[Key, Estimate] = {}
    traits: dict[tuple[Key, Directives, Traits], Traits] = {}
    for key, says, given in dict.fromkeys(inputs.values()):
        estimates[key] = estimator.estimate(key, word_in(says))
        traits[key, says, given] = traits_of(
            estimates[key], says, given, gpu_types, has_word=_has_word(says, settings)
        )

    if settings.enable.packing and any(estimate.kept for estimate in estimates.values()):
        prior_kinds = {key: found.kind for (key, _, _), found in traits.items()}
        snapshot = replace(snapshot, pair_speeds=pair_speeds(snapshot.pair_speeds, prior_kinds, estimates))
        traits = {each: found._replace(kind=str(each[0])) for each, found in traits.items()}

    trials = trial_types(snapshot, keys, store.library, bookmarks, settings)

    def informed(job: Job) -> Job:
        found = traits[inputs[job.id]]
        if (mark := bookmarks.marks.get(job.id)) and mark.peak_mem_mib:
            found = found._replace(peak_mem_mib=mark.peak_mem_mib)
        if (use_mark := bookmarks.use_marks.get(job.id)) and use_mark.use:
            is_known = any(each.source not in FILLED_IN for each in estimates[keys[job.id]].speeds.values())
            has_speeds = is_known or _has_word(job.directives, settings)
            found = with_own_use(found, use_mark.use, gpu_types, has_speeds=has_speeds)
        if job.id in trials:
            found = found._replace(trial_type=trials[job.id])
        last = store.informed_jobs.get(job.id)
        return last[1] if last and last[0] is job and last[1].traits == found else replace(job, traits=found)

    store.informed_jobs = {job.id: (job, informed(job)) for job in snapshot.jobs}
    return replace(snapshot, jobs=tuple(job for _, job in store.informed_jobs.values()))


def key_of_job(job: Job, library: Library) -> Key:
    """A job that is named after one of its owner's probes is of that profile."""
    probed = job.name if library.get(Key("", job.user, job.name)) and job.user else None
    return key_of(job.account, job.user, job.directives.profile or probed, job.work_dir, job.name)


def word_in(says: Directives) -> Word | None:
    return Word(says.speeds, Source.PLANNER if says.planned else Source.STATED) if says.speeds else None


def _has_word(says: Directives, settings: Settings) -> bool:
    return bool(says.speeds) or says.profile in settings.profiles
