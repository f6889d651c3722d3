from dataclasses import replace

import pytest

from slurm_plugin.model.job import Traits
from slurm_plugin.model.plan import PastRun
from slurm_plugin.policy import weights
from tests.policy.builders import (
    HOUR_S,
    NOW_S,
    after_account_runs,
    after_runs,
    cluster,
    edits,
    filling,
    job,
    jobs,
    on,
    plan,
    ranking,
    starts,
    why,
)

DAY_S = 24 * HOUR_S
HUNGRY, MODEST = {"profile": "hungry"}, {"profile": "modest"}
FASTER_NODES = ["a100-1", "a100-2", "v100-1", "v100-2"]
ONLY_T4_FREE = filling("busy", "lab-b", FASTER_NODES, limit_s=2 * HOUR_S)


def test_a_long_job_waits_for_a_better_type_and_why_gives_both_forecasts_and_the_bound():
    snapshot = cluster(*ONLY_T4_FREE, job(1, limit_s=DAY_S, says=HUNGRY))
    state = after_account_runs(lab_a=4.001, lab_b=9)
    assert (starts(snapshot, state), edits(plan(snapshot, state))["1"].types) == ({}, ("a100",))
    assert (
        "There are idle t4 GPUs, but it would finish in about 1d there, and in about 5h by waiting for a100, "
        "so it waits up to 1d23h more"
    ) in why("1", snapshot, state)


def test_a_job_waits_on_usual_speeds_only_for_a_larger_gain_than_on_its_own():
    busy = filling("busy", "lab-b", ["a100-1", "a100-2", "t4-1", "t4-2"], limit_s=3 * HOUR_S)
    waiting, state = job(1, limit_s=DAY_S), after_account_runs(lab_a=4, lab_b=9)
    usual = tuple((name, facts.speed) for name, facts in cluster().gpu_types.items())
    assert starts(cluster(*busy, waiting), state) == {"1": "v100"}
    assert starts(cluster(*busy, replace(waiting, traits=Traits(speeds=usual))), state) == {}


def test_the_wait_for_a_better_type_ends():
    waiting = job(1, limit_s=DAY_S, says=HUNGRY)
    waiting = replace(waiting, steering=waiting.steering._replace(types=("a100",)))
    decided = plan(cluster(*ONLY_T4_FREE, waiting), admission={"max_wait_for_better_type": "1m"})
    assert edits(decided)["1"].types == ("a100", "v100", "t4")


def test_no_job_waits_for_gpus_that_will_be_busy_for_long():
    lasting = filling("busy", "lab-b", FASTER_NODES, limit_s=30 * DAY_S)
    snapshot = cluster(*lasting, job(1, limit_s=DAY_S, says=HUNGRY))
    assert starts(snapshot, after_account_runs(lab_a=4, lab_b=48)) == {"1": "t4"}
    assert starts(snapshot, after_account_runs(lab_a=4, lab_b=2)) == {}


def test_a_few_very_long_runs_do_not_make_every_busy_gpu_look_lost():
    lasting = filling("busy", "lab-b", FASTER_NODES, limit_s=30 * DAY_S)
    short, long = PastRun("", NOW_S, 600, True), PastRun("", NOW_S, 3 * DAY_S, True)
    state = after_account_runs(lab_a=4)
    state = replace(state, runs={**state.runs, "lab-b": (short,) * 95 + (long,) * 5})
    assert starts(cluster(*lasting, job(1, limit_s=DAY_S, says=HUNGRY)), state) == {}


@pytest.mark.parametrize(
    "fields",
    [
        {"says": {}},  # a time limit alone is no evidence
        {"says": MODEST},
        {"says": HUNGRY | {"movable": True}},
        {"limit_s": HOUR_S},
        {"interactive": True},
        {"has_fixed_priority": True},
        {"deadline_s": NOW_S + 2 * DAY_S},
        {"request": {"has_prefer": True}},
        {"request": {"takes_type_list": False}},
    ],
)
def test_these_jobs_take_the_slow_type_at_once(fields):
    assert starts(cluster(*ONLY_T4_FREE, job(1, **{"limit_s": DAY_S, "says": HUNGRY} | fields))) == {
        "1": "t4"
    }


@pytest.mark.parametrize(
    ("user", "ran_s", "started"),
    [("ann", 10 * HOUR_S, {}), ("ann", 60, {"1": "t4"}), ("bo", 10 * HOUR_S, {"1": "t4"})],
    ids=["its user's long job", "its user's short job", "a labmate's long job"],
)
def test_without_stated_speeds_only_its_users_own_long_runs_are_evidence(user, ran_s, started):
    history = plan(cluster(on(job(0, limit_s=DAY_S, user=user), "a100-1", ran_s=ran_s))).state
    assert starts(cluster(*ONLY_T4_FREE, job(1, limit_s=DAY_S, user="ann")), history) == started


def test_the_far_end_of_a_long_queue_takes_the_slow_type():
    started = starts(cluster(*ONLY_T4_FREE, *jobs("a", 90, limit_s=DAY_S, says=HUNGRY)))
    assert len(started) == 8
    assert "a00" not in started


def test_no_job_declines_an_idle_gpu_to_wake_a_node():
    snapshot = cluster(
        *ONLY_T4_FREE, job(1, limit_s=DAY_S, says=HUNGRY), nodes=[*FASTER_NODES, "a100-3", "t4-1"]
    )
    nodes = tuple(replace(node, is_powered_down=node.name == "a100-3") for node in snapshot.nodes)
    steering = edits(plan(replace(snapshot, nodes=nodes))).get("1", snapshot.jobs[-1].steering)
    assert (steering.gpu_type, steering.types) == (None, ())


def test_the_outlook_has_the_wait_for_each_type_in_service_with_a_margin():
    snapshot = cluster(
        *filling("busy", "lab-b", FASTER_NODES[:2], limit_s=2 * HOUR_S), drained=["t4-1", "t4-2"]
    )
    outlook = plan(snapshot).outlook
    margin_s = outlook.waits_s["v100"]  # which is idle
    assert 0 < margin_s <= 900
    assert outlook.waits_s == {"a100": HOUR_S + margin_s, "v100": margin_s}
    assert (outlook.typical_run_s, outlook.clearly_sooner) == (weights.TYPICAL_RUN_S, weights.CLEARLY_SOONER)


def test_the_outlook_forecasts_the_next_job_of_each_user_whose_runs_are_evidence():
    state = after_runs(ann=10, bo=0.1)
    next_job = ranking("1", cluster(job(1, user="ann", submitted_s=NOW_S)), state).priority
    assert plan(cluster(), state).outlook.runs_s == {"lab-a": {"ann": pytest.approx(next_job.run_s)}}


@pytest.mark.parametrize("t4_speed", [0.1, 0.5, 0.6, 0.8, 0.95])
def test_the_outlooks_rule_keeps_a_new_job_off_the_types_that_a_cycle_would(t4_speed):
    busy, nodes = filling("busy", "lab-b", ["a100-1"], limit_s=2 * HOUR_S), ["a100-1", "t4-1"]
    outlook, speeds = plan(cluster(*busy, nodes=nodes)).outlook, {"a100": 1, "t4": t4_speed}
    finish_s = min(outlook.waits_s[u] + outlook.typical_run_s / speed for u, speed in speeds.items())
    is_kept_off = outlook.typical_run_s / t4_speed > outlook.clearly_sooner * finish_s
    new = job(1, limit_s=DAY_S, says={"speeds": tuple(speeds.items())})
    assert starts(cluster(*busy, new, nodes=nodes)) == ({} if is_kept_off else {"1": "t4"})


def test_there_is_no_outlook_where_no_job_may_wait_for_a_faster_type():
    assert plan(cluster(), admission={"max_wait_for_better_type": 0}).outlook is None
