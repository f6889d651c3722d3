from dataclasses import replace

import pytest

from slurm_plugin.model.plan import PastRun, PolicyState
from slurm_plugin.policy import weights
from slurm_plugin.policy.decide import work_out
from slurm_plugin.policy.jobs import run_times
from tests.policy.builders import HOUR_S, NOW_S, after_account_runs, cluster, job, jobs, on, plan, settings

DAY_S = 24 * HOUR_S


def after(running, still_there=(), gap_s=60):
    first = plan(cluster(*running), PolicyState())
    return plan(replace(cluster(*still_there), now_s=NOW_S + gap_s), first.state).state


def demand(state, *queue):
    return work_out(cluster(*queue), state, settings())[0].facts.demand


def forecast_s(state, *arguments, beside=(), **fields):
    new = job("new", *arguments, **{"limit_s": DAY_S, "submitted_s": NOW_S} | fields)
    return demand(state, new, *beside).waiting[0].run_s


def ran(prefix, ran_s, **fields):
    fields = {"limit_s": DAY_S, "submitted_s": NOW_S} | fields
    return [on(one, "a100-1", ran_s=ran_s) for one in jobs(prefix, 2, **fields)]


def test_a_job_is_forecast_from_its_accounts_runs_and_most_from_its_own_users():
    state = after([*ran("a", 600, user="ann"), *ran("b", 20 * HOUR_S, user="bo")])
    assert forecast_s(state, user="ann") < forecast_s(state, user="cy") < forecast_s(state, user="bo")
    assert forecast_s(state, "lab-b") == weights.TYPICAL_RUN_S


def test_a_forecast_is_the_weighted_time_of_the_runs_over_their_weighted_endings():
    runs = (
        PastRun("ann", 0, 1000, True),
        PastRun("ann", weights.BATCH_SPAN_S, 2000, True),
        PastRun("ann", 0, 4000, False),
        PastRun("bo", 0, 8000, True),
    )
    weak = weights.WEAK_EVIDENCE
    expected_s = (1000 + 2000 / 2 + 4000 + weak * (8000 + weights.TYPICAL_RUN_S)) / (1 + 1 / 2 + 2 * weak)
    state = PolicyState(runs={"lab-a": runs})
    assert forecast_s(state, user="ann", submitted_s=0) == pytest.approx(expected_s)


def test_runs_that_were_submitted_at_about_the_same_time_count_most():
    earlier_s = NOW_S - 5 * DAY_S
    state = after([*ran("a", 600), *ran("b", 20 * HOUR_S, submitted_s=earlier_s)])
    assert forecast_s(state, submitted_s=NOW_S) < forecast_s(state, submitted_s=earlier_s) / 5


def test_jobs_that_still_run_lengthen_a_forecast():
    assert forecast_s(PolicyState(), beside=ran("a", 20 * HOUR_S)) > 40 * HOUR_S


def test_a_requeue_is_not_taken_for_an_early_end():
    running = on(job(1, limit_s=DAY_S, submitted_s=NOW_S), "a100-1", ran_s=60)
    requeued = [job(1, restarts=1, limit_s=DAY_S, submitted_s=NOW_S)]
    assert forecast_s(after([running], requeued), beside=requeued) >= weights.TYPICAL_RUN_S
    assert forecast_s(after([running])) < weights.TYPICAL_RUN_S / 2


def test_a_requeued_job_is_one_run_as_long_as_its_parts():
    waiting = job(1, limit_s=DAY_S)
    state = plan(cluster(on(waiting, "a100-1")), PolicyState()).state
    again = replace(on(waiting, "t4-1"), start_s=NOW_S + 3 * HOUR_S)
    for hours, queue in ((1, [waiting]), (2, [waiting]), (3, [again]), (5, [again]), (8, [])):
        state = plan(replace(cluster(*queue), now_s=NOW_S + hours * HOUR_S), state).state
    assert state.runs["lab-a"] == (PastRun(waiting.user, waiting.submitted_s, 3 * HOUR_S, True),)
    assert not state.current_runs


@pytest.mark.parametrize(
    "stated",
    [{"limit_s": 3 * HOUR_S}, {"limit_s": None}, {"says": {"speeds": (("a100", 1.0), ("t4", 0.01))}}],
)
def test_nothing_that_a_job_states_changes_its_forecast_or_its_users_history(stated):
    assert forecast_s(PolicyState(), **stated) == weights.TYPICAL_RUN_S
    running = (job(1, **{"limit_s": DAY_S, "submitted_s": NOW_S} | fields) for fields in (stated, {}))
    assert len({after([on(one, "t4-1")]).runs["lab-a"] for one in running}) == 1


def test_lengths_are_converted_between_types_by_typical_speeds():
    (run,) = after([on(job(1, limit_s=DAY_S), "t4-1", ran_s=5 * HOUR_S - 60)]).runs["lab-a"]
    assert run.length_s == HOUR_S
    assert forecast_s(PolicyState(), request={"named_type": "t4"}) == pytest.approx(5 * weights.TYPICAL_RUN_S)


def test_a_job_that_ended_during_an_outage_ran_no_longer_than_its_time_limit():
    (run,) = after([on(job(1, limit_s=2 * HOUR_S), "a100-1")], gap_s=9 * DAY_S).runs["lab-a"]
    assert (run.length_s, run.has_ended) == (2 * HOUR_S, True)


@pytest.mark.parametrize(
    ("ran_h", "limit_h", "left_h"),
    [(1, 99, 3), (20, 99, 20), (1, 2, 1)],
    ids=["the rest of the usual run", "as long again once it has outrun them all", "within its time limit"],
)
def test_what_a_running_job_has_left(ran_h, limit_h, left_h):
    running = on(job(1, limit_s=limit_h * HOUR_S, submitted_s=0), "a100-1", ran_s=ran_h * HOUR_S)
    left_s = demand(after_account_runs(lab_a=4), running).running[0].run_s
    assert left_s == pytest.approx(left_h * HOUR_S, rel=0.01)


def test_a_job_that_has_outlasted_the_short_runs_is_taken_for_a_long_one():
    short, long = PastRun("", 0, 600, True), PastRun("", 0, 21 * HOUR_S, True)
    state = PolicyState(runs={"lab-a": (short,) * 90 + (long,) * 10})
    found = demand(state, on(job(1, limit_s=2 * DAY_S, submitted_s=0), "a100-1"), job(2, submitted_s=0))
    assert found.waiting[0].run_s < 3 * HOUR_S
    assert found.running[0].run_s == pytest.approx(20 * HOUR_S, rel=0.03)


def test_only_an_accounts_latest_runs_are_remembered(monkeypatch):
    monkeypatch.setattr(run_times, "MOST_RUNS", 3)
    state = after([on(job(n, limit_s=DAY_S), "a100-1", ran_s=n * 60) for n in range(4)])
    assert [run.length_s for run in state.runs["lab-a"]] == [120, 180, 240]
