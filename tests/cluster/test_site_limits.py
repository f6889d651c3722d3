"""A time limit is the owner's word, and a typed limit is the admin's."""

import pytest

from tests.cluster.everyday_site import STEEP, beyond_stock

TIME_CAPS = {  # for sacctmgr, and for scontrol
    "nothing, as for a notebook server": ((), ""),
    "the partition's QoS": (("add qos capped MaxWall=4:00:00",), "update partition=gpu QOS=capped"),
    "the account's MaxTRESMins": (("modify account lab-a set MaxTRESMins=gres/gpu=250",), ""),
}
FORMS_OF_REQUEST = (
    "--gres=gpu:1",
    "--gpus=1 --ntasks-per-gpu=1 --cpus-per-gpu=1",  # as Snakemake submits
    "--gpus-per-task=1 --ntasks=1",
    "--gres=gpu:1,gpumem:24g",
    "--gres=gpu:1 --nodelist=n1",
    "--gres=gpu:1 --constraint=a100",
    "--gres=gpu:1 --prefer=a100",
)


@pytest.mark.parametrize("cap", TIME_CAPS)
def test_a_job_starts_on_the_slowest_type_with_its_own_time_limit_under(site, cap):
    for_sacctmgr, for_scontrol = TIME_CAPS[cap]
    site.sacctmgr(*for_sacctmgr)
    site.cluster.run(f"scontrol {for_scontrol or 'ping'}")
    site.switch_on()
    *_, slowest = site.occupy("a100", "v100", "t4", options="-t 4:00:00")
    jobs = site.submit("--gres=gpu:1 -t 4:00:00")
    site.cycle(2)
    site.cancel([slowest])
    jobs += site.submit("--gres=gpu:1 -t 4:00:00")
    assert site.await_running(jobs) == {"t4": 2}
    site.cycle()
    assert [site.cluster.show(job, "TimeLimit") for job in jobs] == ["4:00:00"] * 2


@beyond_stock
def test_no_form_of_request_escapes_the_admins_limit_on_a_type(site):
    site.cluster.configure(settings={"GresTypes": "gpu,gpumem"}, other_gres="gpumem:no_consume:24G")
    site.sacctmgr("modify account lab-a set GrpTRES=gres/gpu:a100=2")
    site.switch_on()
    site.occupy("v100", "t4")
    on_a100 = {}
    for form in FORMS_OF_REQUEST:
        jobs = site.submit(form, 4)
        site.cycle()
        on_a100[form] = site.settled(jobs, 2)["a100"]
        site.cancel(jobs)
        site.cycle()
    assert on_a100 == dict.fromkeys(FORMS_OF_REQUEST, 2)


@beyond_stock
def test_jobs_beyond_the_admins_limit_on_a_type_start_on_the_others(site):
    site.sacctmgr("modify account lab-a set GrpTRES=gres/gpu:a100=2")
    site.switch_on()
    jobs = site.submit("--gpus=1 --ntasks-per-gpu=1 --cpus-per-gpu=1", 4, says=STEEP)
    site.cycle(2)
    assert site.await_running(jobs)["a100"] <= 2


@beyond_stock
def test_no_other_qos_escapes_the_admins_limit_on_the_managed_qos(site):
    for account in site.cluster.recipe.accounts:
        qos = f"fp-{account}"
        site.sacctmgr(f"add qos {qos}", f"modify account {account} set QOS+={qos} DefaultQOS={qos}")
    site.sacctmgr("modify qos fp-lab-a set GrpTRES=gres/gpu:a100=2")
    site.switch_on(limits_on="qos")
    site.occupy("v100", "t4")
    jobs = site.submit("--gres=gpu:1 --qos=normal", 3) + site.submit(count=3)
    site.cycle(2)
    assert site.settled(jobs, 2) == {"a100": 2}
