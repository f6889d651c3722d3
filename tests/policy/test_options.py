from dataclasses import replace

import pytest

from slurm_plugin.model.cluster import Account, GpuType, Partition, Qos
from slurm_plugin.model.job import Steering
from slurm_plugin.policy.options import Menus
from tests.policy.builders import (
    HOUR_S,
    NOW_S,
    cluster,
    edits,
    filling,
    job,
    on,
    plan,
    settings,
    why,
    written,
)

A100_FULL = filling("busy", "lab-b", ["a100-1", "a100-2"])


def types_for(one, snapshot=None, **sections):
    return list(Menus(snapshot or cluster(one), settings(**sections)).of(one).options)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ({}, ["a100", "v100", "t4"]),
        ({"request": {"named_type": "t4"}}, ["t4"]),
        ({"request": {"allowed_nodes": frozenset({"v100-2", "t4-1"})}}, ["v100", "t4"]),
        ({"request": {"required_nodes": frozenset({"t4-2"})}}, ["t4"]),
        ({"says": {"types": ("t4", "v100")}}, ["v100", "t4"]),
        ({"says": {"gpu_mem_mib": 24 * 1024}}, ["a100"]),
        ({"says": {"speeds": (("t4", 3.0), ("a100", 2.0))}}, ["t4", "a100"]),
        ({"says": {"profile": "no-such-profile"}}, ["a100", "v100", "t4"]),
        ({"gpus": 12, "nodes": 3}, []),
        ({"request": {"cpus": 33}}, []),
    ],
)
def test_the_owners_words_narrow_the_types(words, expected):
    assert types_for(job(1, **words)) == expected


def test_a_job_that_lists_several_partitions_may_use_the_type_of_each_that_is_up():
    partitions = {u: Partition(u, frozenset({f"{u}-1"}), is_up=u != "v100") for u in ("a100", "v100", "t4")}
    one = job(1, request={"partitions": ("v100", "t4")})
    assert types_for(one, cluster(one, partitions=partitions)) == ["t4"]


def test_a_mig_slice_is_only_for_jobs_that_name_it_or_have_nothing_else():
    snapshot = cluster(nodes=["a100-1", "1g.5gb-1"])
    assert types_for(job(1), snapshot) == ["a100"]
    assert types_for(job(1, says={"types": ("a100", "1g.5gb")}), snapshot) == ["a100", "1g.5gb"]
    assert types_for(job(1), cluster(nodes=["1g.5gb-1"])) == ["1g.5gb"]


def test_a_type_that_the_catalogue_lacks_counts_as_the_slowest_known():
    snapshot = cluster()
    snapshot = replace(snapshot, gpu_types={**snapshot.gpu_types, "t4": GpuType("t4")})
    assert Menus(snapshot, settings()).of(job(1)).speeds == {"a100": 1, "v100": 0.5, "t4": 0.5}


def test_a_job_that_has_run_gets_less_memory_only_if_its_need_is_declared():
    assert types_for(on(job(1), "a100-1")) == ["a100"]
    assert types_for(job(1, restarts=1, ran_on="a100")) == ["a100"]
    assert types_for(job(1, restarts=1, ran_on="t4")) == ["a100", "v100", "t4"]
    assert types_for(on(job(1, says={"gpu_mem_mib": 8192}), "a100-1")) == ["a100", "v100", "t4"]


def test_a_slower_type_raises_the_time_limit_from_the_original_each_time():
    once_raised = replace(job(1), steering=Steering("t4", 5 * HOUR_S))
    assert edits(plan(cluster(*A100_FULL, once_raised)))["1"][:2] == ("v100", 2 * HOUR_S)
    assert edits(plan(cluster(once_raised)))["1"][:2] == ("a100", HOUR_S)


@pytest.mark.parametrize(
    ("site", "fields"),
    [
        ({"max_time_s": 3 * HOUR_S}, {}),
        ({"qos": {"fp-lab-a": Qos("fp-lab-a", max_wall_s=3 * HOUR_S)}}, {}),
        ({"accounts": {"lab-a": Account("lab-a", max_wall_s=3 * HOUR_S)}}, {}),
        ({}, {"deadline_s": NOW_S + 5 * HOUR_S + 60}),
    ],
)
def test_a_type_that_would_need_more_time_than_is_allowed_is_ruled_out(site, fields):
    one = job(1, **fields)
    assert types_for(one, cluster(one, **site)) == ["a100", "v100"]


def test_why_names_the_time_that_rules_out_an_idle_type():
    snapshot = cluster(*A100_FULL, job(1), max_time_s=HOUR_S)
    assert "v100 is ruled out: it would need 2h there" in why("1", snapshot)


def test_where_limits_cover_the_slowest_type_none_is_raised_or_ruled_out():
    snapshot = cluster(*A100_FULL, job(1), max_time_s=HOUR_S)
    assert edits(plan(snapshot, admission={"time_limits_cover": "slowest"}))["1"][:2] == ("v100", HOUR_S)


def test_an_interactive_job_takes_a_slower_type_with_what_time_there_is():
    snapshot = cluster(*A100_FULL, job(1, interactive=True), max_time_s=90 * 60)
    assert edits(plan(snapshot))["1"][:2] == ("v100", 90 * 60)


def test_a_job_that_no_one_type_can_hold_goes_back_to_what_its_owner_wrote():
    snapshot = cluster(job(1, gpus=8, nodes=2), drained=["a100-1", "v100-1", "t4-1"])
    assert edits(plan(snapshot)) == {"1": Steering(None, HOUR_S, 0)}


@pytest.mark.parametrize(
    "fields",
    [{"says": {"types": ("a100",)}}, {"says": {"gpu_mem_mib": 30_000}}, {"restarts": 1, "ran_on": "a100"}],
)
@pytest.mark.parametrize("typed", ["a100", None])
def test_a_job_whose_only_type_is_drained_waits_for_it_typed(fields, typed):
    snapshot = cluster(job(1, typed=typed, **fields), drained=["a100-1", "a100-2"])
    assert written(snapshot, plan(snapshot)).jobs[0].steering.gpu_type == "a100"
