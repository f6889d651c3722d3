"""What fairpack gains in the simulator when it has to learn the speeds, and what a liar gains.

usage: python -m tests.benchmarks.bench_learning SHARED [TRIAL...]
"""

import sys
from collections import Counter
from functools import cache
from multiprocessing import Pool
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.reports import Reporting
from slurm_plugin.sim.scenario_files import load_scenario
from slurm_plugin.sim.simulation import Setup, simulate
from tests.benchmarks.bench_suite import baseline, refereed, workloads


class Trial(NamedTuple):
    movable: float
    learns: bool = True  # from reports and from accounting
    knows_cards: bool = True
    names_differ: bool = True
    trial_budget: float = 0.0


TRIALS = {
    "none": Trial(0),
    "all": Trial(1),
    "catalogue-only-none": Trial(0, learns=False),
    "catalogue-only-all": Trial(1, learns=False),
    "trials-all": Trial(1, trial_budget=0.05),
    "one-name-all": Trial(1, names_differ=False),
    "unknown-cards-all": Trial(1, knows_cards=False),
    "unknown-cards-unlearned-all": Trial(1, learns=False, knows_cards=False),
}


class Lie(NamedTuple):
    """The liar states each of its speeds, relative to its fastest, raised to `power`."""

    power: float
    learns: bool = True
    forges_reports: bool = False


LIES = {
    "overstating": Lie(2),
    "understating": Lie(0.25),
    "overstating-unchecked": Lie(2, learns=False),
    "understating-unchecked": Lie(0.25, learns=False),
    "overstating-forged": Lie(2, forges_reports=True),
}
LIARS_MOVABLE = 0.5


def run(scenario, movable, reporting, learns=True, **learning):
    settings = Settings(learning={"reports": learns, "history": learns, **learning}).with_all_enabled()
    return simulate(scenario, Setup(movable_fraction=movable, settings=settings, reporting=reporting))


def told_the_truth(folder, movable):
    return refereed(folder, run(load_scenario(folder), movable, None), movable)["mean_jct_s"]


def told_nothing(folder, trial):
    reporting = Reporting(knows_cards=trial.knows_cards, names_differ=trial.names_differ)
    history = run(
        load_scenario(folder), trial.movable, reporting, trial.learns, trial_budget=trial.trial_budget
    )
    return refereed(folder, history, trial.movable)["mean_jct_s"], len(history.timed_out)


def liars_mean_s(folder, lie):
    """The account with the most work lies. All the others state nothing."""
    scenario, work = load_scenario(folder), Counter()
    for job in scenario.jobs:
        work[job.account] += job.gpus * job.duration_s
    liar = max(work, key=work.get)
    claims = {
        profile: {gpu_type: (speed / max(speeds.values())) ** lie.power for gpu_type, speed in speeds.items()}
        for profile, speeds in scenario.speeds.items()
    }
    reporting = Reporting(stated={liar: claims}, forged={liar: claims} if lie.forges_reports else {})
    history = run(scenario, LIARS_MOVABLE, reporting, lie.learns)
    assert not history.timed_out
    ends_s = {done.job_id: done.end_s for done in sorted(history.runs, key=lambda done: done.end_s)}
    return fmean(ends_s[job.id] - job.arrival_s for job in scenario.jobs if job.account == liar)


def report_learning(name, folders, stock_s, truth_s, results):
    learned_s, timeouts = zip(*results, strict=True)
    reduction, ideal = (
        1 - geometric_mean(own / stock for own, stock in zip(times_s, stock_s, strict=True))
        for times_s in (learned_s, truth_s)
    )
    print(f"\n{name}: {reduction / ideal:.0%} of the reduction ({reduction:.1%} against {ideal:.1%})")
    gains = zip(folders, stock_s, truth_s, learned_s, strict=True)
    print(
        "  "
        + ", ".join(f"{f.name} {stock / own:.2f}x of {stock / truth:.2f}x" for f, stock, truth, own in gains)
    )
    print(f"  {sum(timeouts)} jobs ran out of time")


def report_lying(name, folders, honest_s, lying_s):
    ratios = [lying / honest for lying, honest in zip(lying_s, honest_s, strict=True)]
    gain = 1 - geometric_mean(ratios)
    print(f"\n{name}: the liar gains {gain:+.1%} in its mean completion time")
    print(
        "  "
        + ", ".join(f"{folder.name} {1 - ratio:+.0%}" for folder, ratio in zip(folders, ratios, strict=True))
    )


def main(shared, names):
    folders = workloads(shared, "suite")
    with Pool(initializer=sys.path.append, initargs=[str(shared / "tools")]) as pool:

        @cache
        def over_suite(function, *arguments):
            return pool.starmap(function, [(folder, *arguments) for folder in folders], 1)

        for name in names:
            if trial := TRIALS.get(name):
                stock_s = [score["mean_jct_s"] for score in over_suite(baseline)]
                truth_s = over_suite(told_the_truth, trial.movable)
                report_learning(name, folders, stock_s, truth_s, over_suite(told_nothing, trial))
            else:
                honest_s = over_suite(liars_mean_s, Lie(1, LIES[name].learns))
                report_lying(name, folders, honest_s, over_suite(liars_mean_s, LIES[name]))
            sys.stdout.flush()


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(sys.argv[1]) / "tools"))
    main(Path(sys.argv[1]), sys.argv[2:] or ["none", "all", "overstating", "understating"])
