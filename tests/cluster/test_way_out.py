"""Leaving, on real Slurm: with no usable state, after a requeue, and beside other clusters and limits."""

import time

import pytest
from testbed import ADMIN, wait_until

from tests.cluster.controller_site import (
    CAPPED,
    SWITCHES,
    add_settings,
    ask,
    cycle,
    fill,
    install,
    limits,
    notes,
    site_factors,
    submit_many,
    traces,
)

TARGETS = {"qos": "qos fp-lab-a", "association": "account lab-a"}


class Steered:
    """A full cluster on which two accounts wait, under limits of fairpack's and a ceiling of the admin's."""

    def __init__(self, cluster, on="association", jobs=3, rival_options="", **changes):
        self.cluster = cluster
        cluster.run(f"sacctmgr -i modify {TARGETS[on]} set GrpTRES=cpu=500,gres/gpu:a100=7")
        self.found = limits(cluster)
        install(cluster, on, **changes)
        fill(cluster)
        add_settings(cluster, CAPPED)
        self.waiting = submit_many(cluster, jobs, "--gres=gpu:2 -t 30")
        self.waiting += submit_many(cluster, jobs, f"--gres=gpu:2 -t 30 {rival_options}", user="user-b")
        cycle(cluster)
        assert any("lab-a|" in line and "a100=7" not in line for line in limits(cluster) - self.found)
        assert notes(cluster)
        assert traces(cluster, self.waiting)

    def assert_as_found(self):
        assert (limits(self.cluster), notes(self.cluster)) == (self.found, [])
        assert (traces(self.cluster, self.waiting), site_factors(self.cluster)) == ({}, {0})


@pytest.mark.parametrize(
    ("mishap", "command", "on"),
    [
        pytest.param("chmod -R a-w /var/lib/fairpack", "pause", "qos", id="read-only"),
        pytest.param("rm -r /var/lib/fairpack", "release --if-stale 15m", "association", id="lost"),
    ],
)
def test_the_way_out_needs_no_state_folder(cluster, mishap, command, on):
    site = Steered(cluster, on)
    cluster.run(mishap)
    assert cluster.fairpack("run", check=False).returncode == 1
    assert "Going on without saving anything" in cluster.fairpack(command).stderr
    site.assert_as_found()


@pytest.mark.parametrize("on", TARGETS)
def test_with_a_new_state_path_fairpacks_limits_do_not_become_the_admins(cluster, on):
    site = Steered(cluster, on)
    add_settings(cluster, '[paths]\nstate = "/var/lib/fairpack/new/state.db"\n')
    assert ask(cluster, "run")["notices"] == []
    assert "kept as ceilings: 7 a100 for lab-a." in cluster.fairpack("doctor", check=False).stdout
    cluster.fairpack("release")
    site.assert_as_found()


def test_limits_go_before_jobs_also_those_of_an_account_with_a_bar_in_its_name(cluster):
    cluster.run("sacctmgr -i add account 'a|b' && sacctmgr -i add user user-b account='a|b'")
    site = Steered(cluster, rival_options="--account='a|b'")
    assert any(line.startswith("a|b|") for line in limits(cluster))
    kinds = [action["kind"] for action in ask(cluster, "release")["actions"]]
    assert kinds == kinds.count("limit") * ["limit"] + len(site.waiting) * ["edit"]
    site.assert_as_found()


def test_a_job_that_ran_through_a_pause_keeps_nothing_when_it_is_requeued(cluster):
    install(cluster)
    blockers = fill(cluster)
    job_ids = [cluster.submit("--gres=gpu:4 -t 30", user=user) for user in ("user-a", "user-b") * 2]
    cycle(cluster)
    lifted = cluster.run("sprio -h -o '%S %i' | sort -n | tail -1").stdout.split()
    assert int(lifted[0]) > 0
    cluster.run(f"scancel {blockers[0]}")
    cluster.await_state(job := lifted[1])
    cluster.fairpack("pause")
    assert job in traces(cluster, job_ids)

    cluster.run(f"scontrol requeue {job}")
    cluster.await_state(job, "PENDING")
    assert site_factors(cluster) <= {0}
    result = cluster.fairpack("run")
    assert (result.stdout, result.stderr, traces(cluster, [job])) == ("", "", {})


def test_where_slurmctld_rations_calls_doctor_warns_and_a_pause_still_gets_through(cluster):
    site = Steered(cluster, jobs=5, settings={"SlurmctldParameters": "rl_enable,rl_refill_rate=5"})
    assert "grants fairpack 5 calls a second" in cluster.fairpack("doctor", check=False).stdout
    cluster.fairpack("pause")
    site.assert_as_found()


def test_another_cluster_on_the_same_slurmdbd_is_never_limited(cluster):
    cluster.run(
        "sacctmgr -i add cluster other && "
        "sacctmgr -i add account lab-a cluster=other qos=fp-lab-a DefaultQOS=fp-lab-a"
    )
    try:
        site = Steered(cluster)
        of_other = "sacctmgr -nP show assoc cluster=other account=lab-a format=GrpTRES,Comment"
        assert cluster.run(of_other).stdout == "cpu=500,gres/gpu:a100=7|\n"

        cluster.write_settings(f'{SWITCHES}[limits]\non = "qos"\n{CAPPED}')
        cycle(cluster)
        assert {line.split("|")[0] for line in limits(cluster) - site.found} == {"fp-lab-b", "fp-lab-c"}
        assert (
            "Another cluster uses the managed QoS fp-lab-a" in cluster.fairpack("doctor", check=False).stdout
        )
        cluster.fairpack("release")
        site.assert_as_found()
    finally:
        cluster.run("sacctmgr -i delete cluster other")


def test_jobs_do_not_wait_for_a_slurmdbd_that_hangs(cluster):
    site = Steered(cluster)
    signal = "kill -{} $(cat /run/slurm/slurmdbd.pid)"
    cluster.run(signal.format("STOP"))
    try:
        began_s = time.monotonic()
        cluster.run("(fairpack release; echo status $?) &> release.log < /dev/null &", ADMIN)
        wait_until(lambda: not traces(cluster, site.waiting), what="the jobs to be put back")
        assert time.monotonic() - began_s < 30, "that is a command's whole timeout"
    finally:
        cluster.run(signal.format("CONT"))
    wait_until(lambda: "status 0" in cluster.read("release.log", ADMIN), what="the release to end well")
    site.assert_as_found()
