from collections import Counter
from dataclasses import replace

from slurm_plugin.model.cluster import Account, Qos
from slurm_plugin.model.job import Exemption, Obstacle, Steering
from slurm_plugin.model.plan import Memory
from tests.policy.builders import (
    HOUR_S,
    NOW_S,
    cluster,
    edits,
    filling,
    job,
    jobs,
    limits,
    line,
    on,
    plan,
    starts,
    why,
    written,
)

HUNGRY, MODEST = {"profile": "hungry"}, {"profile": "modest"}
DAY_S = 24 * HOUR_S
A100S = ["a100-1", "a100-2"]
ONLY_T4_FREE = filling("busy", "lab-b", [*A100S, "v100-1", "v100-2"])


def test_on_an_empty_cluster_a_job_starts_on_its_fastest_type():
    queue = job(1), job(2, says={"speeds": (("a100", 1.0), ("t4", 2.0))})
    assert starts(cluster(*queue)) == {"1": "a100", "2": "t4"}


def test_the_account_that_gains_most_starts_on_the_fast_type():
    started = starts(cluster(*jobs("a", 30, "lab-a", says=HUNGRY), *jobs("b", 30, "lab-b", says=MODEST)))
    held = Counter((job_id[0], gpu_type) for job_id, gpu_type in started.items())
    assert (held["a", "a100"], held["b", "t4"], len(started)) == (8, 8, 24)


def test_one_array_fills_every_type_and_few_of_its_tasks_are_touched():
    snapshot = cluster(*jobs("7_", 200))
    assert Counter(starts(snapshot).values()) == {"a100": 8, "v100": 8, "t4": 8}
    assert len(edits(plan(snapshot))) < 100


def test_a_long_job_waits_for_a_better_type_and_why_gives_the_bound():
    snapshot = cluster(*ONLY_T4_FREE, job(1, limit_s=DAY_S, says=HUNGRY))
    assert starts(snapshot) == {}
    assert "t4 has idle GPUs, but it would run at 17% of its speed there, so it waits up to 1d23h" in why(
        "1", snapshot
    )


def test_the_wait_for_a_better_type_ends():
    snapshot = cluster(*ONLY_T4_FREE, job(1, limit_s=DAY_S, says=HUNGRY))
    assert starts(snapshot, admission={"max_wait_for_better_type": "1m"}) == {"1": "t4"}


def test_short_interactive_movable_and_indifferent_jobs_take_the_slow_type_at_once():
    queue = (
        job("short", says=HUNGRY),
        job("interactive", limit_s=DAY_S, says=HUNGRY, interactive=True),
        job("movable", limit_s=DAY_S, says=HUNGRY | {"movable": True}),
        job("indifferent", limit_s=DAY_S, says=MODEST),
    )
    assert starts(cluster(*ONLY_T4_FREE, *queue)) == {one.id: "t4" for one in queue}


def test_the_far_end_of_a_long_queue_takes_the_slow_type():
    started = starts(cluster(*ONLY_T4_FREE, *jobs("a", 90, limit_s=DAY_S, says=HUNGRY)))
    assert len(started) == 8
    assert "a00" not in started


def first_in_line(*queue, **site):
    snapshot = cluster(*filling("busy", "lab-b", ["a100-1"]), *queue, nodes=["a100-1"], **site)
    return line(snapshot, plan(snapshot))[0]


def test_within_an_account_short_jobs_go_first_until_a_long_one_has_aged():
    assert first_in_line(job("long", limit_s=DAY_S), job("short")) == "short"
    assert first_in_line(job("long", limit_s=DAY_S, eligible_s=NOW_S - 30 * DAY_S), job("short")) == "long"


def test_nice_and_qos_priority_outrank_shortness():
    assert first_in_line(job("long", limit_s=DAY_S), job("short", nice=1)) == "long"
    assert (
        first_in_line(job("long", limit_s=DAY_S, qos="high"), job("short"), qos={"high": Qos("high", 10)})
        == "long"
    )


def test_another_qos_does_not_put_an_account_ahead_of_one_that_is_owed():
    queue = job("greedy", "lab-b", qos="high", priority=50_000), job("owed", "lab-a")
    assert first_in_line(*queue, qos={"high": Qos("high", 10)}) == "owed"


def test_nodes_are_gathered_for_a_large_job_and_only_jobs_that_end_in_time_may_use_them():
    running = [on(job(node, "lab-b", limit_s=4 * HOUR_S), node) for node in A100S]
    waiting = (
        job("large", "lab-a", 8, 2, limit_s=60),
        job("brief", "lab-b"),
        job("slow", "lab-b", limit_s=4 * HOUR_S),
    )
    snapshot = cluster(*running, *waiting, nodes=A100S)
    assert starts(snapshot) == {"brief": "a100"}
    assert line(snapshot, plan(snapshot)) == ["brief", "large", "slow"]
    assert "kept for a larger job, which starts within 3h" in why("slow", snapshot)


def test_limits_are_tight_only_while_another_account_waits():
    full = filling("a", "lab-a", A100S)
    assert limits(plan(cluster(*full, *jobs("more", 9, "lab-a"), nodes=A100S))) == {}
    contested = cluster(*full, *jobs("more", 9, "lab-a"), *jobs("b", 9, "lab-b"), nodes=A100S)
    assert limits(plan(contested)) == {("lab-a", "a100"): 8, ("lab-b", "a100"): 4}
    alone_again = cluster(*full, nodes=A100S, limits={"lab-a": {"a100": 8}, "lab-b": {"a100": 4}})
    assert limits(plan(alone_again)) == {("lab-a", "a100"): None, ("lab-b", "a100"): None}


def test_an_admins_limit_stays_a_ceiling():
    snapshot, memory = (
        cluster(*jobs("a", 30), limits={"lab-a": {"a100": 2}}),
        Memory(ceilings={"lab-a": {"a100": 2}}),
    )
    assert Counter(starts(snapshot, memory).values())["a100"] == 2
    assert limits(plan(snapshot, memory)) == {}
    assert "the site's own limit" in why("a29", snapshot, memory)


def test_an_account_at_the_sites_cap_leaves_the_rest_to_others():
    accounts = {"lab-a": Account("lab-a", gpu_cap=3), "lab-b": Account("lab-b")}
    started = starts(cluster(*jobs("a", 30, "lab-a"), *jobs("b", 30, "lab-b"), accounts=accounts))
    assert Counter(job_id[0] for job_id in started) == {"a": 3, "b": 21}


def test_a_limit_leaves_room_for_a_job_in_a_reservation():
    reserved = job("r", "lab-a", 4, exemption=Exemption.RESERVATION, typed_gpus=(("a100", 4),))
    decided = plan(cluster(*filling("a", "lab-a", A100S), reserved, *jobs("b", 9, "lab-b"), nodes=A100S))
    assert limits(decided)["lab-a", "a100"] == 12
    assert "r" not in edits(decided)


def test_a_parent_association_gets_no_limit_that_would_bind_its_children():
    accounts = {"lab-a": Account("lab-a"), "lab-b": Account("lab-b", "lab-a")}
    snapshot = cluster(*jobs("a", 20, "lab-a"), *jobs("b", 20, "lab-b"), nodes=A100S, accounts=accounts)
    assert list(limits(plan(snapshot, limits={"on": "association"}))) == [("lab-b", "a100")]


def test_the_admin_can_keep_long_fixed_jobs_from_borrowing():
    queue = jobs("long", 8, limit_s=DAY_S)
    snapshot, capped = cluster(*queue, nodes=[*A100S, "a100-3"]), {"admission": {"max_borrow": "2h"}}
    assert Counter(job_id[:-2] for job_id in starts(snapshot, **capped)) == {"long": 4}
    assert limits(plan(snapshot, **capped)) == {
        ("lab-a", "a100"): 4,
        ("lab-b", "a100"): 4,
        ("lab-c", "a100"): 4,
    }
    assert len(starts(cluster(*jobs("short", 8), nodes=A100S), **capped)) == 8
    assert "only short or movable jobs" in why("long07", snapshot, **capped)


def test_a_job_that_slurm_does_not_start_stops_holding_its_gpu():
    snapshot = cluster(
        job("stuck", "lab-a", 4), job("next", "lab-b", 4, limit_s=2 * HOUR_S), nodes=["a100-1"]
    )
    first = plan(snapshot)
    assert starts(snapshot) == {"stuck": "a100"}
    later = replace(written(snapshot, first), now_s=NOW_S + 60)
    assert starts(later, first.memory) == {"next": "a100"}
    assert set(limits(plan(later, first.memory)).values()) <= {None}


def test_a_job_that_is_held_in_line_gives_up_its_place_and_its_raised_time_limit():
    held = replace(job(1, obstacle=Obstacle.HELD), steering=Steering("t4", 5 * HOUR_S, 5000))
    assert edits(plan(cluster(held))) == {"1": Steering("a100", HOUR_S, 0)}


def test_the_line_stands_aside_for_an_old_job_that_is_left_to_slurm_and_tops_its_queue():
    def lined(**fields):
        outsider = job(
            "het", "lab-c", 4, exemption=Exemption.HETEROGENEOUS, typed_gpus=(("a100", 4),), **fields
        )
        snapshot = cluster(
            *filling("a", "lab-a", A100S), job("b", "lab-b", priority=50), outsider, nodes=A100S
        )
        return line(snapshot, plan(snapshot))

    assert lined(priority=99) == lined(priority=9, eligible_s=NOW_S - DAY_S) == ["b"]
    assert lined(priority=99, eligible_s=NOW_S - DAY_S) == []
