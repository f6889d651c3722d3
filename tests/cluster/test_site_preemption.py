"""Preemption, owners' partitions and power saving work as they did without fairpack."""

import pytest
from testbed import wait_until

from tests.cluster.everyday_site import STEEP

POWER_SAVING = {
    "SuspendProgram": "/bin/true",
    "ResumeProgram": "/bin/true",
    "SuspendTime": "3600",
    "SuspendTimeout": "1",
}


@pytest.fixture(params=["partition_prio", "qos"])
def scavenging(site, request):
    """Sets one kind of preemption up, and gives the option that makes a job a scavenger."""
    settings = {"PreemptType": f"preempt/{request.param}", "PreemptMode": "REQUEUE"}
    if request.param == "qos":
        site.sacctmgr("add qos scavenger", "modify qos normal set Preempt=scavenger")
        site.sacctmgr("modify account lab-c set QOS+=scavenger")
        site.cluster.configure(settings=settings)
        return "--qos=scavenger"
    site.cluster.configure(
        settings=settings, extra_lines=("PartitionName=scavenger Nodes=ALL PriorityTier=0",)
    )
    return "--partition=scavenger"


def test_a_job_preempts_a_scavenger_on_a_slower_type(site, scavenging):
    site.switch_on()
    site.occupy("a100")
    site.occupy("v100", "t4", options=scavenging)
    site.cycle()
    assert "a100" not in site.await_running(site.submit(says=STEEP))


def test_a_scavenger_is_spared_while_gpus_are_idle_whether_or_not_a_cycle_has_seen_it(site, scavenging):
    site.switch_on()
    [scavenger] = site.occupy("a100", options=scavenging)
    for _ in range(2):
        assert "a100" not in site.await_running(site.submit("--gres=gpu:4", says=STEEP))
        site.cycle()
    assert site.cluster.queue("State", "RestartCnt")[scavenger] == ("RUNNING", "0")


def test_a_dependent_job_spares_a_scavenger_that_came_since_the_last_cycle(site, scavenging):
    site.switch_on()
    earlier = site.occupy("t4")
    [job] = site.submit(f"--gres=gpu:4 --dependency=afterany:{earlier[0]}", says=STEEP)
    site.cycle(2)
    [scavenger] = site.occupy("a100", options=scavenging)
    site.cancel(earlier)
    assert "a100" not in site.await_running([job])
    assert site.cluster.queue("State", "RestartCnt")[scavenger] == ("RUNNING", "0")


def test_an_owner_starts_on_its_own_idle_node_while_others_wait_for_the_common_pool(site):
    site.cluster.configure(
        partitions=(
            "PartitionName=gpu Nodes=n1,n[3-6] DefaultTime=600 Default=YES",
            "PartitionName=owner Nodes=n2 DefaultTime=600 PriorityTier=100 AllowAccounts=lab-c",
        )
    )
    site.switch_on()
    site.await_running(site.submit("--gres=gpu:a100:1", 4, "user-c"))
    for user in ("user-a", "user-b"):
        site.submit("--gres=gpu:a100:1", 5, user)
    site.cycle(2)
    own = [site.submit(f"-p owner --gres={gres}", user="user-c")[0] for gres in ("gpu:2", "gpu:a100:2")]
    assert site.await_running(own) == {"a100": 2}


@pytest.mark.parametrize("cycles", [1, 0], ids=["before the last cycle", "since the last cycle"])
def test_no_preference_wakes_nodes_that_powered_down(site, cycles):
    site.cluster.configure(settings=POWER_SAVING)
    site.switch_on()
    site.cluster.run("scontrol update node=n[1-2] state=power_down")

    def are_asleep():
        return site.cluster.run("sinfo -hN -n n[1-2] -o %t").stdout.split() == ["idle~"] * 2

    wait_until(are_asleep, what="the a100 nodes to power down")
    site.cycle(cycles)
    assert "a100" not in site.await_running(site.submit(says=STEEP), timeout_s=15)
    assert are_asleep()
