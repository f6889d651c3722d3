from dataclasses import replace

import pytest

from slurm_plugin.model.plan import Memory
from slurm_plugin.policy.run_times import TYPICAL_USE, habits
from tests.policy.builders import HOUR_S, NOW_S, cluster, job, jobs, on, plan

DAY_S = 24 * HOUR_S
A100_ONLY = {"limit_s": DAY_S, "request": {"named_type": "a100"}}


def after(running, still_there):
    first = plan(cluster(*running), Memory())
    return habits(plan(replace(cluster(*still_there), now_s=NOW_S + 60), first.memory).memory)


def test_an_account_whose_jobs_end_early_is_expected_to_do_so_again():
    brief = [
        on(one, f"a100-{1 + n % 2}", ran_s=0.01 * DAY_S) for n, one in enumerate(jobs("a", 7, **A100_ONLY))
    ]
    lasting = on(job("b", "lab-b", **A100_ONLY), "a100-2", ran_s=0.9 * DAY_S)
    learned = after([*brief, lasting], [lasting])
    assert learned["lab-a"] < TYPICAL_USE / 4
    assert learned["lab-a"] < learned["a newcomer"] < learned["lab-b"]


def test_a_requeue_is_not_taken_for_an_early_end():
    running = on(job(1, **A100_ONLY), "a100-1", ran_s=600)
    assert after([running], [job(1, restarts=1, **A100_ONLY)])["lab-a"] == pytest.approx(TYPICAL_USE)
    assert after([running], [])["lab-a"] < 0.8 * TYPICAL_USE
