"""The slowest decision after a burst of submissions, and how it grows with ten times the jobs."""

import resource
import sys
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.scenario_files import load_scenario
from slurm_plugin.sim.simulation import Setup, simulate, with_packing


class Case(NamedTuple):
    scenario: str
    copies: int  # of each job
    until_s: float  # jobs may be requeued after 600 s
    most_s: float = float("inf")
    most_mb: float = float("inf")


CASES = (
    Case("burst-2k", 1, 3600, 0.5),
    Case("burst-2k", 10, 960),
    Case("burst-10k", 1, 1440, 5, 500),
    Case("burst-10k", 10, 720),
)


def measure(folder, case, movable):
    scenario = load_scenario(folder / case.scenario)
    jobs = tuple(replace(job, id=f"{job.id}-{n}") for n in range(case.copies) for job in scenario.jobs)
    settings = with_packing(Settings().with_all_enabled())
    setup = Setup(movable_fraction=movable, until_s=case.until_s, settings=settings)
    history = simulate(replace(scenario, jobs=jobs), setup)
    return len(jobs), history.slowest_decision_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main(folder):
    missed = []
    for case in CASES:
        for movable in (0, 1) if case.copies == 1 else (1,):
            with get_context("spawn").Pool(1) as own_process:
                jobs, slowest_s, peak_mb = own_process.apply(measure, (folder, case, movable))
            name = f"{case.scenario}, {jobs} jobs, {movable:.0%} movable"
            print(f"{name}: {slowest_s:.2f} s, {peak_mb:.0f} MB", flush=True)
            if slowest_s > case.most_s or peak_mb > case.most_mb:
                missed.append(name)
    return f"Missed: {'; '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) / "scenarios"))
