"""How long jobs really run, from the history of their users.

A forecast is a weighted mean: the time that the account's runs have taken, over the number that have ended.
A run that is under way adds its time but no ending. Ended runs alone would mislead: short ones end first.
For a job that has started, only the runs that got as far count, and only from there on. Most jobs are short
and a few very long, so one that has lasted for hours usually has more left than a new one.

Nothing that a job states has a part in it: not its time limit, and not its speeds. Lengths are converted
between types by typical speeds.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.job import Job
from slurm_plugin.model.plan import CurrentRun, PastRun, PolicyState
from slurm_plugin.policy import weights
from slurm_plugin.policy.jobs.options import typical_speeds

MOST_RUNS = 100  # of an account that are remembered, and as many of those under way
BATCH_S = 900  # a user's jobs that were submitted within such a span share one forecast

_Case = tuple[str, float, int]  # a user, the span of a submission, and the seconds that the job has done


class RunTimes:
    """Lengths are on the cluster's fastest type, as of `clock_s`."""

    def __init__(self, jobs: Collection[Job], state: PolicyState, clock_s: float) -> None:
        under_way: dict[str, list[PastRun]] = defaultdict(list)
        self._clock_s, self._done_s = clock_s, dict[str, int]()
        for job_id, run in sorted(state.current_runs.items(), key=lambda item: (item[1].start_s, item[0])):
            so_far = _so_far(run, clock_s, has_ended=False)
            under_way[run.account].append(so_far)
            self._done_s[job_id] = so_far.length_s
        runs = {
            account: [*state.runs.get(account, ()), *under_way[account][-MOST_RUNS:]]
            for account in sorted({*state.runs, *under_way})
        }
        # Unless it states its speeds, only a job of one of these users may wait for a faster type.
        self.users_with_evidence = {
            account: {run.user for run in own if run.length_s >= BATCH_S} for account, own in runs.items()
        }
        cases: dict[str, set[_Case]] = defaultdict(set)
        for job in jobs:
            cases[job.account].add(_case(job.user, job.submitted_s))
            if done_s := self._done_s.get(job.id):
                cases[job.account].add(_case(job.user, job.submitted_s, done_s))
        for account, users in self.users_with_evidence.items():
            cases[account].update(_case(user, clock_s) for user in users)
        self._forecasts_s = {a: _forecasts_s(sorted(own), runs.get(a, [])) for a, own in cases.items()}

    def forecast_s(self, job: Job) -> float:
        """Of its whole length, as if it had not started."""
        return self._forecasts_s[job.account][_case(job.user, job.submitted_s)]

    def left_s(self, job: Job) -> float:
        done_s = self._done_s.get(job.id, 0)
        return self._forecasts_s[job.account][_case(job.user, job.submitted_s, done_s)]

    def likely_left_s(self, job: Job) -> float:
        """Usually less than `left_s`, a mean that a few very long runs rule.

        A job that waits takes whichever GPU frees first, so those few do not matter to it.
        """
        done_s = self._done_s.get(job.id, 0)
        return max(self.forecast_s(job) - done_s, done_s / 2)

    def next_jobs_s(self) -> dict[str, dict[str, float]]:
        """By account and user with evidence, the forecast for a job that is submitted now."""
        return {
            account: {user: self._forecasts_s[account][_case(user, self._clock_s)] for user in sorted(users)}
            for account, users in self.users_with_evidence.items()
            if users
        }


def with_runs_recorded(state: PolicyState, snapshot: Snapshot) -> PolicyState:
    """Note the runs that have begun, and remember those that are over. A requeue is not an ending."""
    speeds, queued_ids = typical_speeds(snapshot.gpu_types), {job.id for job in snapshot.jobs}
    current = {
        job.id: CurrentRun(
            job.account,
            job.user,
            job.submitted_s,
            job.start_s,
            job.steering.time_limit_s,
            speeds.get(job.allocations[0].gpu_type, 1.0),
        )
        for job in snapshot.jobs
        if job.start_s is not None and job.allocations and job.request.gpus
    }
    runs = dict(state.runs)
    for job_id, run in sorted(state.current_runs.items()):
        if job_id not in queued_ids:
            ended = _so_far(run, snapshot.now_s, has_ended=True)
            runs[run.account] = (*runs.get(run.account, ()), ended)[-MOST_RUNS:]
        elif (now := current.get(job_id)) and now.start_s == run.start_s and run.speed:
            current[job_id] = now._replace(earlier_s=run.earlier_s) if run.earlier_s else now
        else:
            earlier_s = _so_far(run, snapshot.now_s, has_ended=False).length_s
            current[job_id] = (now or run._replace(speed=0.0))._replace(earlier_s=earlier_s)
    return replace(state, runs=runs, current_runs=current)


def _forecasts_s(cases: list[_Case], runs: list[PastRun]) -> Mapping[_Case, float]:
    if not (cases and runs):
        return dict.fromkeys(cases, weights.TYPICAL_RUN_S)
    users, batches_s, done_s = zip(*cases, strict=True)
    run_users, submitted_s, lengths_s, endings = zip(*runs, strict=True)
    numbers = {user: number for number, user in enumerate({*users, *run_users})}  # text is slow to compare
    is_own = np.equal.outer(*([numbers[user] for user in each] for each in (users, run_users)))
    counts = np.where(is_own, 1.0, weights.WEAK_EVIDENCE)
    counts /= 1 + np.abs(np.subtract.outer(batches_s, submitted_s)) / weights.BATCH_SPAN_S
    further_s = -np.subtract.outer(done_s, lengths_s)
    counts *= further_s >= 0
    guess_s = weights.WEAK_EVIDENCE * np.maximum(done_s, weights.TYPICAL_RUN_S)
    left_s = ((counts * further_s).sum(axis=1) + guess_s) / (counts @ endings + weights.WEAK_EVIDENCE)
    return dict(zip(cases, left_s.tolist(), strict=True))


def _case(user: str, submitted_s: float, done_s: int = 0) -> _Case:
    return user, submitted_s // BATCH_S * BATCH_S, done_s


def _so_far(run: CurrentRun, now_s: float, *, has_ended: bool) -> PastRun:
    """After a gap in the cycles, a job that has gone may have ended long ago, but within its time limit."""
    ran_s = min(max(now_s - run.start_s, 0.0), run.time_limit_s or math.inf)
    return PastRun(run.user, run.submitted_s, run.earlier_s + round(ran_s * run.speed), has_ended)
