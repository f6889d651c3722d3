import shlex
import time

import pytest
from testbed import ADMIN, wait_until

from slurm_plugin.model.job import Directives, Exemption, Obstacle, State
from slurm_plugin.model.plan import SetLimit
from tests.cluster.remote import TABLE_PATH, Remote


def types_given(cluster, slurm, *options, script="true"):
    """The type in each job's request. Slurm must accept each job, and no type may count as its owner's."""
    ids = {each: cluster.submit(f"--hold {each}", script) for each in options}
    jobs = slurm.jobs()
    assert not any(jobs[job_id].request.named_type for job_id in ids.values())
    return {each: jobs[job_id].steering.gpu_type for each, job_id in ids.items()}


FORMS = [
    "--gres=gpu",
    "--gres=gpu:4",
    "-G 4",
    "--gpus-per-node=2 -N2",
    "--gpus-per-task=1 -n3 -c2",
    "--gpus-per-socket=2 --sockets-per-node=1",
    "--tres-per-task=gres/gpu=2 -n2",
    "--gpus=4 --gpus-per-node=2",
    "--gpus=2 --cpus-per-gpu=4 --mem-per-gpu=1G",
]


def test_a_typed_limit_binds_every_form_of_request_and_each_then_runs_its_steps(cluster, slurm):
    slurm.publish()
    slurm.set_limits([SetLimit("lab-a", "a100", None, 0, "")])
    ids = [cluster.submit(form, "srun true") for form in FORMS]
    wait_until(lambda: set(cluster.queue("Reason").values()) == {("QOSGrpGRES",)})
    assert [job.steering.gpu_type for job in slurm.read().jobs] == ["a100"] * len(FORMS)

    for job_id in ids:
        slurm.change(job_id, gpu_type="t4")
    for job_id in ids:
        cluster.await_state(job_id, "COMPLETED")
        assert cluster.gpu_types_of(job_id) == {"t4"}


def test_no_job_that_stock_slurm_accepts_is_refused_or_stuck(cluster, slurm):
    cluster.configure(
        extra_lines=("PartitionName=slow Nodes=n[3-6]", "PartitionName=brief Nodes=n[1-2] MaxTime=5")
    )
    slurm.publish()
    expected = {
        "--gres=gpu:1 -p slow": "v100",
        "--gres=gpu:1 -C t4": "t4",
        "--gres=gpu:1 -C 't4|v100'": "v100",
        "--gres=gpu:1 -C '[t4|v100]'": None,
        "--gres=gpu:1 --prefer=t4": "t4",
        "--gres=gpu:1 -w n5": None,
        "--gres=gpu:1 -x n[1-2]": None,
        "--gres=gpu:4 -N3": None,
        "--gpus=12": None,
        "--gpus=8": "a100",
        "--gres=gpu:1 -n 70": None,
        "--gpus=3 --mem-per-gpu=9G": None,
        "--gres=gpu:1 -p slow,brief -t 5": "a100",
        "--gres=gpu:1 -p slow,brief -t 6": "v100",
    }
    assert types_given(cluster, slurm, *expected) == expected
    cluster.run("squeue -ho %i | xargs scontrol release")
    cluster.await_empty_queue()
    assert set(cluster.run(f"squeue -tall -ho %T -S-i | head -{len(expected)}").stdout.split()) == {
        "COMPLETED"
    }


def test_a_job_that_lists_a_partition_for_each_type_gets_the_fastest(cluster, slurm):
    cluster.configure(partitions="per-type")
    slurm.publish()
    expected = {"-G1 -p t4,v100": "v100", "-G1 -p t4 -w n5": "t4", "-G1": "a100"}
    assert types_given(cluster, slurm, *expected) == expected

    cluster.cancel_jobs()
    cluster.configure(settings={"EnforcePartLimits": "ALL"})
    slurm.publish()
    assert types_given(cluster, slurm, "-G1 -p t4,v100") == {"-G1 -p t4,v100": None}


def test_a_qos_that_denies_on_a_limit_keeps_its_jobs_untyped(cluster, slurm):
    cluster.run("sacctmgr -i modify qos fp-lab-a set Flags=DenyOnLimit GrpTRES=gres/gpu:a100=1")
    slurm.publish()
    assert types_given(cluster, slurm, "-G2", "-G2 --qos=normal") == {"-G2": None, "-G2 --qos=normal": "a100"}


def test_a_job_held_up_by_the_sites_limit_on_its_given_type_may_have_another(cluster, slurm):
    cluster.run("sacctmgr -i modify qos fp-lab-a set MaxTRESPerUser=gres/gpu:a100=1")
    slurm.publish()
    cluster.await_state(cluster.submit("-G1"))
    given, named = cluster.submit("-G1"), cluster.submit("--gpus=a100:1")
    wait_until(lambda: list(cluster.queue("Reason").values()).count(("QOSMaxGRESPerUser",)) == 2)
    jobs = slurm.jobs()
    assert (jobs[given].obstacle, jobs[given].request.allowed_nodes) == (None, {"n3", "n4", "n5", "n6"})
    assert jobs[named].obstacle is Obstacle.THROTTLED


def test_a_job_that_any_update_would_cut_tasks_from_is_left_alone(cluster, slurm):
    slurm.publish()
    per_gpu, plain = cluster.submit("--hold -G2 --ntasks-per-gpu=2"), cluster.submit("--hold -G2 -n4 -w n1")
    jobs = slurm.jobs()
    assert (jobs[per_gpu].steering.gpu_type, jobs[per_gpu].exemption) == (None, Exemption.UNUSUAL_REQUEST)
    assert jobs[plain].exemption is None


def test_srun_and_salloc_get_the_fastest_free_type_and_are_told(cluster, slurm):
    cluster.await_state(cluster.submit("--gpus=a100:8", user="user-b"))
    slurm.publish()
    for command in (
        "srun -G1 hostname",
        "salloc --gres=gpu:1 srun hostname",
        "srun --gpus-per-task=1 -n1 hostname",
    ):
        result = cluster.run(command, "user-a")
        assert result.stdout.strip() in ("n3", "n4")
        assert "will run on v100" in result.stderr


def test_sbatch_parsable_prints_only_the_job_id(cluster, slurm):
    slurm.publish()
    printed = cluster.run("sbatch --parsable --hold -G1 --wrap true 2>&1", "user-a").stdout
    assert slurm.job(printed.removesuffix("\n")).steering.gpu_type == "a100"


def test_directives_choose_the_type_and_reach_the_controller(cluster, tmp_path):
    slurm = Remote(cluster, tmp_path, profiles={"light": {"speeds": {"v100": 1, "t4": 1.5}}})
    slurm.publish()
    lines = "#FAIRPACK profile=light movable model=gpt\n#FAIRPACK signal=USR1 grace=2m gpu-mem=8G\ntrue"
    wishes = Directives("light", gpu_mem_mib=8192, movable=True, signal="USR1", grace_s=120)
    for options, gpu_type in [("-G1", "t4"), ("--gres=gpu:v100:1", "v100"), ("-G1 -w n3", None)]:
        job = slurm.job(cluster.submit(f"--hold {options}", lines))
        assert (job.steering.gpu_type, job.directives) == (gpu_type, wishes)

    result = cluster.run("sbatch -H -G1 <<< $'#!/bin/sh\\n#FAIRPACK gpu-mem=%s%n'", "user-a")
    assert "gpu-mem=%s%n is ignored" in result.stderr


def test_an_owners_edit_binds_if_it_names_a_type_and_is_typed_if_not(cluster, slurm):
    slurm.publish()
    given, named = cluster.submit("--hold --gres=gpu:1"), cluster.submit("--hold --gres=gpu:t4:1")

    def edit(job_id, change):
        cluster.run(f"scontrol update job {job_id} {change}", "user-a")
        job = slurm.job(job_id)
        return job.steering.gpu_type, job.request.named_type, job.request.gpus

    assert edit(given, "Gres=gpu:2") == ("a100", None, 2)
    assert edit(given, "Features=v100") == ("v100", None, 2)
    assert edit(given, "Comment=hello") == ("v100", None, 2)
    assert edit(given, "Features= Gres=gpu:t4:1") == ("t4", "t4", 1)
    assert edit(given, "Gres=gpu:a100:3") == ("a100", "a100", 3)  # even the very type that fairpack once gave
    assert edit(named, "Gres=gpu:2") == ("a100", None, 2)

    cluster.run(f"scontrol release {given} {named}", "user-a")
    assert slurm.await_job(given, lambda job: job.state is State.RUNNING).holdings[0][1:3] == ("a100", 3)
    assert slurm.await_job(named, lambda job: job.state is State.RUNNING).holdings[0][1:3] == ("a100", 2)


def test_the_plugin_leaves_the_controllers_updates_alone(cluster, slurm):
    slurm.publish()
    job_id = cluster.submit("--hold --gres=gpu:1")
    assert slurm.change(job_id, gpu_type="t4").steering.gpu_type == "t4"
    job = slurm.change(job_id, gpu_type=None)
    assert (job.steering.gpu_type, job.obstacle, job.native.admin_comment) == (None, Obstacle.HELD, "")


def test_a_user_cannot_write_a_tag(cluster, slurm):
    slurm.publish()
    forged = shlex.quote("[fairpack/1 gave_type=t4 site_factor=9]")
    script = "#FAIRPACK profile=x]site_factor=9 types=t4,[fairpack/1\ntrue"
    job_id = cluster.submit(f"--hold --gres=gpu:t4:1 --comment={forged} --job-name={forged}", script)
    assert cluster.run(
        f"scontrol update job {job_id} AdminComment={forged}", "user-a", check=False
    ).returncode
    assert slurm.job(job_id).native.admin_comment == ""


@pytest.mark.parametrize("damage", ["missing", "stale", "cut short"])
def test_without_a_good_table_the_plugin_changes_nothing(cluster, slurm, damage):
    slurm.publish()
    command = {
        "missing": "rm",
        "stale": f"sed -i 's/expires_s=[0-9]*/expires_s={int(time.time()) - 1}/'",
        "cut short": "truncate -s 200",
    }
    cluster.run(f"{command[damage]} {TABLE_PATH}", ADMIN)
    job = slurm.job(cluster.submit("--hold -G1", "#FAIRPACK movable\ntrue"))
    assert (job.steering.gpu_type, job.native.admin_comment) == (None, "")
