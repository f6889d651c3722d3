"""The site's order stands. Each rival is what fairpack likes best: older, short, and quick on an a100."""

import pytest
from testbed import wait_until

from tests.cluster.everyday_site import FLAT, STEEP, beyond_stock

LONG, SHORT = "--gres=gpu:1 -t 2-0", "--gres=gpu:1 -t 30"
WAYS_TO_COME_FIRST = {  # the options of the favoured job and of its rivals, and what the admin sets on it
    "a higher QoS": ("--qos=high", "--qos=low", ""),
    "a higher PriorityTier": ("--partition=urgent", "", ""),
    "a lower Nice": ("", "--nice=10", ""),
    "a priority set by hand": ("", "", "Priority=10000000"),
    "a priority near the greatest": ("", "", "Priority=4000000000"),
    "the admin's own SiteFactor": ("", "", "SiteFactor=50"),
}


@pytest.mark.parametrize("way", WAYS_TO_COME_FIRST)
def test_a_job_that_the_site_puts_first_goes_first_across_accounts(site, way):
    favour, disfavour, by_hand = WAYS_TO_COME_FIRST[way]
    if "qos" in favour:
        site.sacctmgr("add qos high Priority=100", "add qos low Priority=1")
        site.sacctmgr("modify account lab-a,lab-b set QOS+=high,low")
    if "partition" in favour:
        site.cluster.configure(extra_lines=("PartitionName=urgent Nodes=n[1-6] PriorityTier=10",))
    site.switch_on()
    last = site.occupy_all()
    rivals = site.submit(f"{SHORT} {disfavour}", 2, says=STEEP)
    favoured = site.submit(f"{LONG} {favour}", user="user-b", says=FLAT)
    if by_hand:
        site.cycle()
        site.cluster.run(f"scontrol update job {favoured[0]} {by_hand}")
    site.cycle(2)
    if "SiteFactor" in by_hand:
        assert site.cluster.run(f"sprio -h -j {favoured[0]} -o %S").stdout.split() == ["50"]
    assert site.first_to_start(rivals + favoured, last) == favoured


@beyond_stock
def test_the_rival_goes_first_where_the_site_holds_the_two_equal(site):
    site.switch_on()
    last = site.occupy_all()
    older, rival = site.submit(LONG, user="user-b", says=FLAT), site.submit(SHORT, says=STEEP)
    site.cycle(2)
    assert site.first_to_start(older + rival, last) == rival


def test_a_job_without_gpus_keeps_its_turn(site):
    site.switch_on()
    ending = site.submit("-w n1 -c 32 -t 600", user="user-c")
    site.await_running(ending + site.submit("-N5 -w n[2-6] -c 32 -t 600", user="user-c"))
    without_gpus = site.submit("-c 32 -t 120")
    with_gpus = site.submit("--gres=gpu:a100:1 -c 8 -t 600", 2) + site.submit(f"{SHORT} -c 8", 2, says=STEEP)
    site.cycle(2)
    assert site.first_to_start(without_gpus + with_gpus, ending) == without_gpus


def test_a_user_who_has_used_nothing_goes_before_a_labmates_shorter_jobs(site):
    site.switch_on()
    last = site.occupy_all(user="user-a")
    labmates, newcomer = (
        site.submit("--gres=gpu:1 -t 60", 3),
        site.submit("--gres=gpu:1 -t 240", user="user-a2"),
    )

    def has_counted_the_use():
        site.cluster.reconfigure()
        priorities = site.cluster.queue("PriorityLong")
        return int(*priorities[newcomer[0]]) > int(*priorities[labmates[0]])

    wait_until(has_counted_the_use, what="Slurm to favour the newcomer")
    site.cycle(2)
    assert site.first_to_start(labmates + newcomer, last) == newcomer
