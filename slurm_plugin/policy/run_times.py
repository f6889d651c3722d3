"""How long jobs really run, as a part of their time limits.

A forecast starts from the account's habit, and is corrected in turn by all jobs with the same limit, by its
user's, and by its user's of the same name. Types are compared by their typical speeds and never by a job's
own, or a job could state speeds that make it look short.
"""

from collections import defaultdict
from dataclasses import replace

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Job
from slurm_plugin.model.plan import Memory, Tally, Watch
from slurm_plugin.model.settings import HOUR_S
from slurm_plugin.policy.menu import Menu, typical_speeds

UNLIMITED_S = 7 * 24 * HOUR_S  # what a job with no time limit is taken to ask for
TYPICAL_USE = 0.2  # of a limit, until jobs have been seen to end
PRIOR_JOBS = 1  # how many ended jobs the wider group's habit is worth
KEPT_PER_JOB = 0.98  # so about the last 50 jobs of a group count
MOST_GROUPS = 5000  # users make up names
LONGEST_NAME = 64


class RunTimes:
    def __init__(self, snapshot: Snapshot, memory: Memory) -> None:
        self._tallies, self._speeds = memory.tallies, typical_speeds(snapshot.gpu_types)
        self.watched = {
            job.id: self._watch(job, job.start_s)
            for job in snapshot.jobs
            if job.start_s is not None and job.holdings and job.request.gpus
        }
        # Running jobs add their time but no ending. Ended jobs alone would mislead: the short ones end first.
        self._running: dict[str, float] = defaultdict(float)
        for _, watch in sorted(self.watched.items()):
            used = _used(watch, memory.round_s or 0.0)
            for group in (watch.account, *watch.groups):
                self._running[group] += used
        self._habits: dict[tuple[object, ...], float] = {}

    def forecast_s(self, job: Job, menu: Menu) -> float:
        """Its whole length, on the fastest type that it can use."""
        key = job.account, job.user, job.name, job.asked_limit_s
        if key not in self._habits:
            self._habits[key] = self._habit(job)
        speed = max(map(self._speeds.__getitem__, menu.options), default=1.0)
        return _limit_s(job) * min(self._habits[key] / speed, 1.0)

    def has_history(self, job: Job) -> bool:
        """Whether a job of the same user, name and time limit has been seen to end."""
        return self._tallies.get(_groups(job)[-1], Tally(0, 0)).ended > 0

    def _watch(self, job: Job, start_s: float) -> Watch:
        use_per_s = self._speeds.get(job.holdings[0].gpu_type, 1.0) / _limit_s(job)
        return Watch(job.account, start_s, use_per_s, _groups(job))

    def _habit(self, job: Job) -> float:
        habit = TYPICAL_USE
        for group in (job.account, *_groups(job)):
            used, ended = self._tallies.get(group, (0.0, 0.0))
            habit = (used + self._running.get(group, 0.0) + PRIOR_JOBS * habit) / (ended + PRIOR_JOBS)
        return habit


def count_ended(memory: Memory, snapshot: Snapshot) -> Memory:
    """Add the runs that are over to their groups' tallies. A requeued one has not shown its length."""
    starts_s = {job.id: job.start_s if job.holdings else None for job in snapshot.jobs}
    tallies, watched = dict(memory.tallies), dict(memory.watched)
    for job_id, watch in sorted(memory.watched.items()):
        if starts_s.get(job_id) == watch.start_s:
            continue
        del watched[job_id]
        for group in (watch.account, *watch.groups):
            used, ended = tallies.pop(group, (0.0, 0.0))  # which keeps the newest last
            used, ended = used + _used(watch, snapshot.now_s), ended + (job_id not in starts_s)
            tallies[group] = Tally(used * KEPT_PER_JOB, ended * KEPT_PER_JOB)
    if len(tallies) > MOST_GROUPS:
        tallies = dict(list(tallies.items())[-MOST_GROUPS:])
    return replace(memory, tallies=tallies, watched=watched)


def _groups(job: Job) -> tuple[str, ...]:
    """Widest first."""
    limit = f"{_limit_s(job)} s"
    of_user = f"{limit} {job.account} {job.user}"
    return limit, of_user, f"{of_user} {job.name[:LONGEST_NAME]}"


def _limit_s(job: Job) -> int:
    return job.asked_limit_s or UNLIMITED_S


def _used(watch: Watch, now_s: float) -> float:
    return min(max(now_s - watch.start_s, 0.0) * watch.use_per_s, 1.0)
