"""The figures of a simulation."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from slurm_plugin.sim.scenario import JobSpec, Run, Scenario
from slurm_plugin.sim.simulation import History


@dataclass(frozen=True)
class Times:
    """Of the jobs that ended. Completion time runs from submission to the end."""

    jobs: int
    mean_wait_s: float
    mean_jct_s: float
    p95_jct_s: float


@dataclass(frozen=True)
class Figures:
    overall: Times
    accounts: dict[str, Times]
    unfinished: int
    timed_out: int
    makespan_s: float
    restarts: int
    restart_gpu_hours: float
    use: dict[str, float]  # the part of each type's GPU time that jobs held, up to the makespan


def measure(scenario: Scenario, history: History, restart_s: float) -> Figures:
    jobs = {job.id: job for job in scenario.jobs}
    runs: dict[str, list[Run]] = defaultdict(list)
    held_gpu_s: dict[str, float] = defaultdict(float)
    for run in history.runs:
        runs[run.job_id].append(run)
        held_gpu_s[run.gpu_type] += jobs[run.job_id].gpus * (run.end_s - run.start_s)
    ended = [(job, runs[job.id]) for job in scenario.jobs if job.id not in history.unfinished]
    by_account: dict[str, list[tuple[JobSpec, list[Run]]]] = defaultdict(list)
    for job, job_runs in ended:
        by_account[job.account].append((job, job_runs))
    capacity: Counter[str] = Counter()
    for node in scenario.nodes:
        capacity[node.gpu_type] += node.gpus
    makespan_s = max((run.end_s for run in history.runs), default=0.0)
    restarts = [run for run in history.runs if run.restart]
    return Figures(
        overall=_times(ended),
        accounts={account: _times(by_account[account]) for account in sorted(by_account)},
        unfinished=len(history.unfinished),
        timed_out=len(history.timed_out),
        makespan_s=makespan_s,
        restarts=len(restarts),
        restart_gpu_hours=sum(jobs[r.job_id].gpus * min(restart_s, r.end_s - r.start_s) for r in restarts)
        / 3600,
        use={u: held_gpu_s[u] / (gpus * makespan_s) if makespan_s else 0.0 for u, gpus in capacity.items()},
    )


def _times(ended: list[tuple[JobSpec, list[Run]]]) -> Times:
    if not ended:
        return Times(0, 0.0, 0.0, 0.0)
    jcts_s = [max(run.end_s for run in runs) - job.arrival_s for job, runs in ended]
    ran_s = sum(run.end_s - run.start_s for _, runs in ended for run in runs)
    wait_s = max(sum(jcts_s) - ran_s, 0.0) / len(ended)
    return Times(len(ended), wait_s, fmean(jcts_s), sorted(jcts_s)[int(0.95 * len(ended))])
