"""Lists of types in Features and Prefer, as the controller writes and reads them."""

import pytest
from testbed import Recipe, wait_until

from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import State, Steering
from slurm_plugin.slurm.cluster import SlurmCluster

T4_FIRST = {"types": ("t4", "v100"), "preferred": 2}


@pytest.fixture
def recipe():
    """With no table to go by, the plugin would put a job back at every edit."""
    return Recipe(plugin=False)


def fields(cluster, job_id):
    return cluster.show(job_id, "Feature"), cluster.show(job_id, "Prefer")


def test_a_list_is_joined_to_the_owners_constraint_and_comes_off_again(cluster, slurm):
    expected = {
        "--gres=gpu:1": "[t4|v100]",
        "--gres=gpu:1 -N2": "[t4|v100|(t4|v100)]",
        "--gpus=2": "[t4|v100|(t4|v100)]",
        "--gres=gpu:1 -C 't4|a100'": "[(t4|a100&t4)|(t4|a100&v100)]",
        "--gres=gpu:1 -N2 -C 't4|v100'": "t4|v100&(t4|v100)",
    }
    for form, features in expected.items():
        before = slurm.job(job_id := cluster.submit(f"--hold {form}"))
        asked = fields(cluster, job_id)
        job = slurm.change(job_id, **T4_FIRST)
        assert cluster.show(job_id, "Feature") == features
        assert (job.request, job.steering) == (before.request, Steering(None, 3600, **T4_FIRST))
        slurm.steer(job, job.unsteered)
        assert (fields(cluster, job_id), slurm.extra(job_id), slurm.job(job_id)) == (asked, "", before)


def test_slurm_follows_the_order_and_falls_back(cluster, slurm):
    for expected in ("t4", "t4", "v100"):
        job_id = cluster.submit("--hold --gres=gpu:4")
        slurm.change(job_id, **T4_FIRST)
        cluster.run(f"scontrol release {job_id}")
        cluster.await_state(job_id)
        assert cluster.gpu_types_of(job_id) == {expected}


def test_a_constraint_that_cannot_be_joined_or_that_the_owner_writes_later_is_the_owners(cluster, slurm):
    bracketed, edited = cluster.submit("--hold -G1 -C '[t4|v100]'"), cluster.submit("--hold -G1")
    assert [slurm.job(each).request.takes_type_list for each in (bracketed, edited)] == [False, True]
    with pytest.raises(ClusterError, match="keeps its constraint"):
        slurm.change(bracketed, **T4_FIRST)

    slurm.change(edited, **T4_FIRST)
    cluster.run(f"scontrol update job {edited} Features=a100", "user-a")
    job = slurm.job(edited)
    assert (job.steering.types, job.request.allowed_nodes) == ((), {"n1", "n2"})
    slurm.steer(job, job.unsteered)
    assert (cluster.show(edited, "Feature"), slurm.extra(edited)) == ("a100", "")


def test_a_preference_is_kept_within_the_given_types_and_put_back(cluster, slurm):
    job_id = cluster.submit("--hold -G1 --prefer='a100|t4'")
    request = slurm.job(job_id).request
    assert request.has_prefer
    for steering, expected in [
        (Steering(None, 3600, types=("a100", "t4")), ("a100|t4", "a100|t4")),
        (Steering(None, 3600, types=("t4", "v100")), ("t4|v100", "a100|t4&(t4|v100)")),
        (Steering(None, 3600, types=("v100",)), ("v100", "(null)")),
        (Steering("t4", 3600), ("(null)", "a100|t4")),
        (Steering("v100", 3600), ("(null)", "(null)")),
        (Steering(None, 3600), ("(null)", "a100|t4")),
    ]:
        slurm.steer(slurm.job(job_id), steering)
        job = slurm.job(job_id)
        assert (fields(cluster, job_id), job.steering, job.request) == (expected, steering, request)


@pytest.mark.parametrize("options", ["", "--prefer=t4"])
def test_a_running_job_gets_time_and_site_factor_and_keeps_its_list(cluster, slurm, options):
    job_id = cluster.submit(f"--hold -G1 {options}")
    slurm.change(job_id, types=("v100", "t4"), site_factor=7)
    cluster.run(f"scontrol release {job_id}")
    cluster.await_state(job_id)
    job = slurm.change(job_id, time_limit_s=7200, site_factor=0, types=())
    assert (job.steering, job.request.allowed_nodes) == (Steering(None, 7200, types=("v100", "t4")), None)

    cluster.run(f"scontrol requeuehold {job_id}")
    job = slurm.await_job(job_id, lambda job: job.state is State.PENDING)
    slurm.steer(job, job.unsteered)
    assert (cluster.show(job_id, "Feature"), cluster.show(job_id, "TimeLimit")) == ("(null)", "1:00:00")


def test_an_edit_that_finds_its_job_started_leaves_the_tag_true_and_stops_no_other(cluster, slurm):
    ids = [cluster.submit("--hold -G1"), cluster.submit("--hold -G1")]
    array = cluster.submit("--hold -G1 --array=1-4")
    ids += [f"{array}_{task}" for task in range(1, 5)]
    listed = Steering(None, 3600, **T4_FIRST)
    assert slurm.steer_all([(job, listed) for job in slurm.read_jobs(ids).values()]) == {}
    stale, started = slurm.read_jobs(ids), [ids[0], f"{array}_2", f"{array}_3"]
    cluster.run(f"scontrol release {','.join(started)}")
    wait_until(lambda: list(cluster.queue("State").values()).count(("RUNNING",)) == 3)

    problems = slurm.steer_all([(job, job.unsteered) for job in stale.values()])
    assert sorted(problems) == sorted(started)
    assert all("no longer pending" in problem for problem in problems.values())
    assert {job.id: job.steering for job in slurm.read_jobs(ids).values()} == {
        job_id: listed if job_id in started else Steering(None, 3600) for job_id in ids
    }


def test_needs_are_known_without_slurmdbd_and_stay_when_a_job_is_put_back(cluster, slurm):
    cluster.configure(plugin=True)
    slurm.publish()
    job_id = cluster.submit("--hold -G1", "#FAIRPACK types=T4,v100\ntrue")
    slurm.change(job_id, types=("t4",), preferred=0)
    (slurm.settings.paths.slurm_bin / "sacctmgr").write_text("#!/bin/sh\nexit 1\n")
    [job] = SlurmCluster(slurm.settings).read_queue()
    assert job.needed_types == ("v100", "t4")
    slurm.steer(job, job.unsteered)
    assert cluster.show(job_id, "Feature") == "v100|t4"
