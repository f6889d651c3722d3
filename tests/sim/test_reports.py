"""The controller in a simulation that tells it no speeds."""

from collections import Counter

import pytest

from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.reports import NO_SPEEDS, Reporting
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario
from slurm_plugin.sim.simulation import Setup, simulate

SPEEDS = {"steep": {"v100": 1.0, "k80": 0.1}, "flat": {"v100": 1.0, "k80": 0.9}}
SCENARIO = Scenario(
    (NodeSpec("n1", "v100", 4), NodeSpec("n2", "k80", 4)),
    tuple(JobSpec(f"{name}{n}", 0, name, 1, 1, name, 1800, 20_000) for n in range(100) for name in SPEEDS),
    SPEEDS,
)
HALF_WAY_S = 15_000


def steeps_part_of_the_k80s(reporting, learns, on_cycle=lambda cycle: None):
    """Of the jobs that started there, once there has been time to learn."""
    settings = Settings(learning={"reports": learns, "history": False}).with_all_enabled()
    history = simulate(
        SCENARIO, Setup(settings=settings, reporting=reporting, until_s=2 * HALF_WAY_S), on_cycle
    )
    late = (run for run in history.runs if run.gpu_type == "k80" and run.end_s > HALF_WAY_S)
    seconds = Counter()
    for run in late:
        seconds[run.job_id.startswith("steep")] += run.end_s - max(run.start_s, HALF_WAY_S)
    return seconds[True] / seconds.total()


@pytest.mark.parametrize(
    "stated", [{}, {"flat": {"flat": {"v100": 1, "k80": 0.09}}}], ids=["honest", "lying"]
)
def test_the_slow_gpus_go_to_the_account_that_truly_minds_them_least(stated):
    reporting = Reporting(stated=stated)
    learned, unlearned = (steeps_part_of_the_k80s(reporting, learns) for learns in (True, False))
    assert learned < unlearned / 2


@pytest.mark.parametrize("reporting", [Reporting(), NO_SPEEDS])
def test_nothing_that_the_controller_is_given_names_a_profile(reporting):
    jobs = []
    steeps_part_of_the_k80s(reporting, False, lambda cycle: jobs.extend(cycle.snapshot.jobs))
    assert jobs
    assert not any(job.directives.profile or job.directives.speeds or any(job.traits) for job in jobs)


def test_a_new_install_learns_from_accounting_and_from_no_report():
    def learned_at_s(history):
        cycles, settings = [], Settings(learning={"history": history}).with_all_enabled()
        simulate(
            SCENARIO, Setup(settings=settings, reporting=NO_SPEEDS, until_s=2 * HALF_WAY_S), cycles.append
        )
        return [c.snapshot.now_s for c in cycles if any(job.traits.speeds for job in c.snapshot.jobs)]

    assert learned_at_s(history=True)[0] > 1800 / SPEEDS["flat"]["k80"]
    assert not learned_at_s(history=False)
