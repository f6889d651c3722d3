"""How long jobs really run. Time limits overstate it, each account's by its own habit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Job
from slurm_plugin.model.plan import Memory, Tally, Watch
from slurm_plugin.model.settings import HOUR_S
from slurm_plugin.policy.menu import Menu

UNLIMITED_S = 7 * 24 * HOUR_S  # what a job with no time limit is taken to ask for
# Of a limit, until jobs have been seen to end. It is also the most, as too long a guess idles slow GPUs.
TYPICAL_USE = 0.4
PRIOR_JOBS = 3  # how many ended jobs that belief is worth
KEPT_PER_JOB = 0.98  # so about the last 50 jobs count


def allowance_s(job: Job, menu: Menu) -> float:
    """The limit as time on its fastest type. Under stock Slurm it has to cover the slowest."""
    return (job.asked_limit_s or UNLIMITED_S) * menu.slowest_speed


def watches(running: Iterable[tuple[Job, Menu, object, object]]) -> dict[str, Watch]:
    return {
        job.id: Watch(
            job.account, job.start_s, menu.speeds.get(job.holdings[0].gpu_type, 1) / allowance_s(job, menu)
        )
        for job, menu, _, _ in running
        if job.start_s is not None and job.holdings
    }


def count_ended(memory: Memory, snapshot: Snapshot) -> Memory:
    """Add the runs that are over to their accounts' tallies. A requeued one has not shown its length."""
    starts_s = {job.id: job.start_s if job.holdings else None for job in snapshot.jobs}
    tallies, watched = dict(memory.tallies), dict(memory.watched)
    for job_id, watch in sorted(memory.watched.items()):
        if starts_s.get(job_id) != watch.start_s:
            used, ended = tallies.get(watch.account, (0.0, 0.0))
            used, ended = used + _used(watched.pop(job_id), snapshot.now_s), ended + (job_id not in starts_s)
            tallies[watch.account] = Tally(used * KEPT_PER_JOB, ended * KEPT_PER_JOB)
    return replace(memory, tallies=tallies, watched=watched)


def habits(memory: Memory) -> dict[str, float]:
    """For any account, the part of its allowance that a job uses.

    Running jobs add their time but no ending. Ended jobs alone would mislead, since the short ones end first.
    """
    used = defaultdict(float, {account: tally.used for account, tally in memory.tallies.items()})
    for _, watch in sorted(memory.watched.items()):
        used[watch.account] += _used(watch, memory.round_s or 0.0)
    ended = defaultdict(float, {account: tally.ended for account, tally in memory.tallies.items()})
    overall = (sum(used.values()) + PRIOR_JOBS * TYPICAL_USE) / (sum(ended.values()) + PRIOR_JOBS)
    overall = min(overall, TYPICAL_USE)
    found = {
        a: min((part + PRIOR_JOBS * overall) / (ended[a] + PRIOR_JOBS), TYPICAL_USE)
        for a, part in used.items()
    }
    return defaultdict(lambda: overall, found)


def _used(watch: Watch, now_s: float) -> float:
    return min(max(now_s - watch.start_s, 0.0) * watch.use_per_s, 1.0)
