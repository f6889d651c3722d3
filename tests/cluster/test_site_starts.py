"""A job that stock Slurm would start now starts now, with no cycle in between."""

import pytest
from testbed import wait_until

from tests.cluster.everyday_site import FLAT, STEEP, TYPES, beyond_stock

EVERY_GPU = dict.fromkeys(TYPES, 8)


def test_jobs_at_the_partitions_maximum_time_fill_every_type(site):
    site.cluster.run("scontrol update partition=gpu MaxTime=2-0")
    site.switch_on()
    jobs = [job for user in ("user-a", "user-b") for job in site.submit("--gres=gpu:1 -t 2-0", 12, user)]
    assert site.await_running(jobs) == EVERY_GPU


def test_a_long_array_keeps_every_gpu_busy_before_and_after_a_cycle(site):
    site.switch_on()
    array = site.submit("--array=1-600 --gres=gpu:1 -t 1")
    assert site.await_running(array, 24) == EVERY_GPU
    site.cycle()
    for _ in range(3):
        site.cancel(site.running(array))
        assert site.await_running(array, 24) == EVERY_GPU


def test_srun_and_salloc_take_an_idle_slower_type(site):
    site.switch_on()
    site.occupy("a100", "v100")
    for command in ("srun --gres=gpu:1", "salloc --gres=gpu:1 srun", "salloc --gpus=2 srun -n1"):
        assert site.cluster.run(f"timeout 30 {command} hostname", "user-a").stdout in ("n5\n", "n6\n")


@pytest.mark.parametrize("type_features", [True, False], ids=["with type features", "without"])
def test_gpus_that_are_idle_or_freed_between_cycles_are_taken(site, type_features):
    site.cluster.configure(type_features=type_features)
    site.switch_on()
    slower = site.occupy("a100", "v100")[1:]
    jobs = site.submit(count=16)
    assert site.await_running(jobs, 8) == {"t4": 8}
    site.cycle(2)
    site.cancel(slower)
    assert site.await_running(jobs) == {"t4": 8, "v100": 8}


def test_a_freed_gpu_is_handed_on_without_waiting_for_backfill(site):
    site.cluster.configure(settings={"SchedulerParameters": "bf_interval=600,batch_sched_delay=0"})
    site.switch_on()
    slowest = site.occupy(*TYPES)[-1:]
    jobs = site.submit(count=4, says=STEEP) + site.submit("--gpus=2", 2, "user-b")
    site.cycle()
    site.cancel(slowest)
    assert site.await_running(jobs) == {"t4": 6}


def test_no_limit_idles_a_gpu_after_a_rival_cancels_its_jobs(site):
    site.switch_on()
    ending = site.occupy(*TYPES, user="user-a")[:1]
    waiting, rivals = site.submit(count=8), site.submit(count=20, user="user-b")
    site.cycle(2)
    site.cancel(rivals + ending)
    assert site.await_running(waiting) == {"a100": 8}


def test_the_jobs_of_a_user_at_a_cap_keep_no_gpu_from_others(site):
    site.sacctmgr("add qos capped MaxTRESPerUser=gres/gpu=2", "modify account lab-a set QOS+=capped")
    site.switch_on()
    ending = site.occupy("v100", "t4")
    capped = site.submit("--qos=capped --gres=gpu:1 -t 10", 12)
    others = site.submit("--gres=gpu:1 -t 600", 22, "user-b")
    site.await_running(others, 6)
    site.cycle()
    site.cancel(ending)
    assert (site.await_running(others).total(), len(site.running(capped))) == (22, 2)


def test_a_job_on_two_nodes_starts_on_mixed_types_if_nothing_else_is_free(site):
    site.switch_on()
    site.await_running(site.submit("-N4 -w n[2-5] --gres=gpu:4 -t 600", user="user-c"))
    for is_cycled in (False, True):
        blocker = site.submit("-w n6 --gres=gpu:4", user="user-c") if is_cycled else []
        site.await_running(blocker)
        [job] = site.submit("-N2 --gres=gpu:4")
        if is_cycled:
            site.cycle(2)
            site.cancel(blocker)
        site.await_running([job])
        assert site.cluster.gpu_types_of(job) == {"a100", "t4"}
        site.cancel([job])


def test_the_owners_constraint_binds_and_the_owners_preference_falls_back(site):
    site.switch_on()
    site.occupy("a100", "v100")
    kept_off = site.submit("--gres=gpu:1 --constraint='a100|v100'")
    starting = site.submit("--gres=gpu:1 --prefer=a100") + site.submit("--gres=gpu:1 --constraint='v100|t4'")
    assert site.await_running(starting) == {"t4": 2}
    site.cycle(2)
    assert site.settled(kept_off, 0) == {}


def test_a_job_that_ends_before_maintenance_starts_on_a_slower_type(site):
    site.switch_on()
    site.await_running(site.submit("-N2 --gres=gpu:a100:4 -t 170", user="user-c"))
    window = "StartTime=now+3hours Duration=600 Flags=maint Nodes=ALL"
    site.cluster.run(f"scontrol create reservation Users=root {window}")
    site.cycle()
    [job] = site.submit("--gres=gpu:1 -t 120", says=STEEP)
    site.await_running([job])
    site.cycle()
    assert site.cluster.show(job, "TimeLimit") == "2:00:00"


def test_a_reservation_of_a_few_cores_leaves_the_nodes_gpus_in_use(site):
    site.cluster.run(
        "scontrol create reservation Users=root StartTime=now Duration=600 Nodes=n[1-2] CoreCnt=2"
    )
    wait_until(lambda: "RESERVED" in site.cluster.run("scontrol show node n2").stdout, what="the reservation")
    site.switch_on()
    assert site.await_running(site.submit(says=STEEP)) == {"a100": 1}


@beyond_stock
def test_a_job_gets_its_own_fastest_type_whatever_the_node_weights(site):
    site.cluster.configure(weights={"a100": 30, "v100": 10, "t4": 20})
    site.switch_on()
    assert site.await_running(site.submit(says=STEEP)) == {"a100": 1}
    assert site.await_running(site.submit(says="speeds=a100:1,v100:2,t4:3")) == {"t4": 1}


@beyond_stock
def test_a_freed_fast_gpu_goes_to_the_job_that_gains_most_from_it(site):
    site.switch_on()
    last = site.occupy_all()
    flat, steep = (site.submit("--gres=gpu:1 -t 240", says=speeds) for speeds in (FLAT, STEEP))
    site.cycle(2)
    assert site.first_to_start(flat + steep, last) == steep


@beyond_stock
def test_a_need_for_memory_binds_through_a_pause(site):
    site.switch_on()
    large = site.occupy("a100")
    jobs = site.submit(says="gpu-mem=30G")
    site.cycle()
    site.cluster.fairpack("pause")
    jobs += site.submit(says="gpu-mem=30G")
    assert site.settled(jobs, 0) == {}
    site.cancel(large)
    assert site.await_running(jobs) == {"a100": 2}
