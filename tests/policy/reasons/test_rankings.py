import math
from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_plugin.model.cluster import Qos, SiteLimit
from slurm_plugin.model.job import Obstacle, Traits
from slurm_plugin.model.plan import Deficit, PolicyState
from slurm_plugin.policy import weights
from slurm_plugin.policy.decide import work_out
from slurm_plugin.policy.reasons.jobs import explain
from slurm_plugin.policy.schedule.queues import Queues
from slurm_plugin.policy.schedule.schedule import Step
from tests.policy.builders import (
    HOUR_S,
    NOW_S,
    after_account_runs,
    after_runs,
    cluster,
    filling,
    job,
    jobs,
    on,
    plan,
    ranking,
    settings,
    starts,
)
from tests.policy.test_decide import CONTESTED, NODES, clusters, seeded

DAY_S = 24 * HOUR_S
A100S = ["a100-1", "a100-2"]
HUNGRY = {"profile": "hungry"}
HISTORY = replace(
    after_account_runs(lab_a=1, lab_b=30),
    deficits={"lab-b": Deficit(9e4, 9e4), "lab-c": Deficit(-9e4, -9e4)},
    user_deficits={"lab-a": {"": Deficit(5e4, 5e4)}},
)


def rankings(explained):
    return {job_id: found for job_id, (_, found) in explained.items() if found}


@seeded
@given(clusters(movable=False), st.booleans())
def test_the_terms_add_up_to_the_priority_that_the_queue_used(snapshot, has_one_type):
    if has_one_type:
        snapshot = cluster(
            *(j for j in snapshot.jobs if all(p.node in A100S for p in j.allocations)), nodes=A100S
        )
    offered, by_priority = {}, Queues.by_priority

    def recorded(queues, open_types):
        for ranked in by_priority(queues, open_types):
            offered.setdefault((ranked.candidate.job.id, ranked.option.gpu_type), []).append(ranked.priority)
            yield ranked

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Queues, "by_priority", recorded)
        schedule, _ = work_out(snapshot, HISTORY, settings())
    for job_id, (priority, _, _) in rankings(explain(schedule)).items():
        decision = schedule.decisions.get(job_id)
        # The merge of several types' queues ranks a job again, with what its account has been promised since.
        is_merged = decision and decision.step is Step.PRIORITISE and not has_one_type
        if decision and not is_merged and (job_id, decision.option.gpu_type) in offered:
            assert pytest.approx(sum(priority.terms)) in offered[job_id, priority.offer.gpu_type]


def by_hand(priority, fairness, repay_s):
    def cost(offer):
        return (1 + offer.price) / offer.speed

    def fair_share(found, lasting):
        below = math.log((found.share + 0.001) / (max(found.received, 0) + 0.001))
        lag = found.deficit_gpu_s / max(found.share, 1) / repay_s
        present = max(below, 0) + min(below, 0) * lasting
        return 8 ** (2 * fairness - 1) * (
            weights.SHARE_WEIGHT * present + weights.DEFICIT_WEIGHT * lag * abs(lag)
        )

    return (
        -math.log(priority.run_s / HOUR_S) - weights.GPU_POWER * math.log(priority.gpus),
        priority.waited_s / weights.AGEING_S,
        -weights.TYPE_WEIGHT * math.log(cost(priority.offer) / cost(priority.best_offer)),
        fair_share(priority.account, min(priority.run_s / repay_s, 1)),
        weights.USER_PART * fair_share(priority.user, 1),
    )


@seeded
@given(clusters())
def test_each_term_follows_from_the_inputs_that_are_shown_with_it(snapshot):
    decided = plan(snapshot, HISTORY, shares={"fairness": 0.7, "repay_within": "6h"})
    for priority, _, _ in rankings(decided.explain()).values():
        assert priority.terms == pytest.approx(by_hand(priority, 0.7, 6 * HOUR_S), abs=1e-9)


def test_the_inputs_are_the_jobs_own():
    waiting = job("b", "lab-b", 2, eligible_s=NOW_S - DAY_S)
    held = on(job("held", "lab-b"), "a100-1", ran_s=0), on(job("rest", "lab-a", 3), "a100-1")
    priority = ranking(
        "b", cluster(*held, waiting, *jobs("a", 4, gpus=4), nodes=["a100-1"]), HISTORY
    ).priority
    assert (priority.gpus, priority.waited_s, priority.offer[:2]) == (2, DAY_S, ("a100", 1))
    assert priority.run_s == pytest.approx(30 * HOUR_S, rel=0.01)
    assert (*priority.account, *priority.user) == pytest.approx((2, 1, 9e4, 2, 1, 0))


def test_only_the_waiting_jobs_that_fairpack_orders_have_a_ranking():
    others = on(job("runs"), "t4-1"), job("held", obstacle=Obstacle.HELD), job("set", has_fixed_priority=True)
    assert rankings(plan(cluster(*others, job("waits"))).explain()).keys() == {"waits"}


def test_a_job_that_starts_has_no_rival_and_needs_no_advice():
    assert ranking("second", cluster(job("first"), job("second", gpus=2)))[1:] == (None, ())


def behind_a_full_node(*waiting, **site):
    return cluster(*filling("busy", "lab-c", ["a100-1"]), *waiting, nodes=["a100-1"], **site)


@pytest.mark.parametrize(
    ("rivals_fields", "wins_by"),
    [
        ({"user": "ann"}, "priority"),
        ({"user": "bo", "qos": "high", "priority": 900}, "site order"),
        ({"user": "bo", "fair_share": 900, "priority": 900}, "user's fair share"),
    ],
)
def test_the_rival_is_the_job_just_ahead_and_comes_with_its_own_terms(rivals_fields, wins_by):
    waiting = job("mine", user="cy"), job("rival", **rivals_fields)
    running = filling("busy", "lab-a", ["a100-1"])
    snapshot = cluster(*running, *waiting, nodes=["a100-1"], qos={"high": Qos("high", 10)})
    found = rankings(plan(snapshot, after_runs(ann=1, cy=8, bo=64)).explain())
    assert found["mine"].rival == ("rival", found["rival"].priority.terms, wins_by)
    assert found["rival"].rival is None
    assert (found["rival"].priority.total > found["mine"].priority.total) == (wins_by == "priority")


def test_a_job_that_may_not_pass_a_smaller_one_of_lower_priority_loses_by_fit():
    snapshot = behind_a_full_node(job("small", "lab-a"), *jobs("wide", 2, "lab-b", 2))
    found = rankings(plan(snapshot, after_account_runs(lab_a=100, lab_b=0.1)).explain())
    assert found["wide01"].priority.total > found["small"].priority.total
    assert found["wide01"].rival.wins_by == "fit"


def is_advised(words, job_id, snapshot, state=None, **sections):
    return any(words in sentence for sentence in ranking(job_id, snapshot, state, **sections).advice)


@pytest.mark.parametrize(
    ("words", "fields", "enable", "expected"),
    [
        ("named no GPU type", {"request": {"named_type": "t4"}}, {}, True),
        ("named no GPU type", {}, {}, False),
        (
            "named no GPU type",
            {"request": {"named_type": "t4", "allowed_nodes": frozenset({"t4-1"})}},
            {},
            False,
        ),
        ("speeds=", {}, {}, True),
        ("speeds=", {"says": HUNGRY}, {}, False),
        ("speeds=", {"traits": Traits(speeds=(("a100", 2), ("t4", 1)))}, {}, False),
        ("speeds=", {"request": {"named_type": "t4"}}, {}, False),
        ("half as many GPUs", {"gpus": 2}, {}, True),
        ("half as many GPUs", {}, {}, False),
        ("movable", {}, {}, True),
        ("movable", {}, {"requeues": False}, False),
        ("movable", {"says": {"movable": True}}, {}, False),
        ("movable", {"says": {"movable": False}}, {}, False),
        ("movable", {"limit_s": 600}, {}, False),
        ("movable", {"request": {"named_type": "t4"}}, {}, False),
        ("movable", {"interactive": True}, {}, False),
        ("movable", {"requeueable": False}, {}, False),
        ("movable", {"deadline_s": NOW_S + DAY_S}, {}, False),
        ("share=yes", {}, {"packing": True}, True),
        ("share=yes", {}, {}, False),
        ("share=yes", {"says": {"share": False}}, {"packing": True}, False),
        ("share=yes", {"gpus": 2}, {"packing": True}, False),
        ("share=yes", {"says": {"share": True, "gpu_mem_mib": 1024}}, {"packing": True}, False),
        ("share=yes", {"interactive": True}, {"packing": True}, False),
        ("share=yes", {"requeueable": False}, {"packing": True}, False),
        ("share=yes", {"request": {"exclusive": True}}, {"packing": True}, False),
    ],
)
def test_advice_is_given_only_to_a_job_that_could_follow_it(words, fields, enable, expected):
    snapshot = cluster(*filling("busy", "lab-b", NODES), job(1, **fields))
    assert is_advised(words, "1", snapshot, enable=enable) == expected


def test_sharing_is_not_advised_to_a_job_under_a_limit_on_gpus():
    snapshot = cluster(*filling("busy", "lab-b", NODES), job(1), site_limits=(SiteLimit(None, 8, "user"),))
    assert not is_advised("share=yes", "1", snapshot, enable={"packing": True})


def test_half_as_many_gpus_raise_the_size_term_by_what_the_advice_says():
    wide, narrow = (ranking("1", behind_a_full_node(job(1, gpus=gpus))) for gpus in (4, 2))
    gain = narrow.priority.terms.size - wide.priority.terms.size
    assert f"With half as many GPUs, its priority would be {gain:.2f} higher." in wide.advice


def test_naming_an_idle_type_starts_a_job_that_waits_for_a_faster_one():
    def snapshot(busy_nodes, **fields):
        busy = filling("busy", "lab-b", busy_nodes, limit_s=2 * HOUR_S)
        return cluster(*busy, job(1, limit_s=DAY_S, says=HUNGRY, **fields), nodes=["a100-1", "t4-1"])

    assert is_advised("To start on t4 now, ask for that type by name.", "1", snapshot(["a100-1"]))
    assert starts(snapshot(["a100-1"], request={"named_type": "t4"})) == {"1": "t4"}
    assert not is_advised("by name", "1", snapshot(["a100-1", "t4-1"]))


def test_the_advised_time_limit_lets_a_job_use_gpus_that_backfill_has_reserved():
    def snapshot(limit_s, running_limit_s=4 * HOUR_S):
        running = [on(job(node, "lab-b", limit_s=running_limit_s), node) for node in A100S]
        large = job("large", "lab-a", 8, 2, eligible_s=NOW_S - 90 * DAY_S)
        return cluster(*running, large, job(1, "lab-b", limit_s=limit_s), nodes=A100S)

    assert is_advised("With a time limit under 3h, it could use the idle a100 GPUs.", "1", snapshot(DAY_S))
    assert (starts(snapshot(3 * HOUR_S - 60)), starts(snapshot(3 * HOUR_S + 60))) == ({"1": "a100"}, {})
    assert not is_advised("time limit", "1", snapshot(None, running_limit_s=None))


def test_explaining_changes_nothing_and_gives_the_same_answer_twice():
    def contents(schedule):
        usage = {slot: gpus for slot, gpus in schedule.usage.gpus.items() if gpus}
        received = {account: schedule.received(account) for account in CONTESTED.accounts}
        steps = {job_id: decision[1:3] for job_id, decision in schedule.decisions.items()}
        return deepcopy((steps, schedule.placements, schedule.free.free_gpus, usage, received))

    schedule, _ = work_out(CONTESTED, PolicyState(), settings())
    before, first = contents(schedule), explain(schedule)
    assert (contents(schedule), explain(schedule)) == (before, first)
    decided = plan(CONTESTED)
    assert (decided.explain(), decided) == (first, plan(CONTESTED))
