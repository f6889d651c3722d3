import re

import pytest
from testbed import Recipe, wait_until

from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import Obstacle, State, Steering
from slurm_plugin.model.plan import SetLimit
from tests.cluster.remote import Remote


@pytest.fixture
def recipe():
    """With no table to go by, the plugin would put a job back at every edit."""
    return Recipe(plugin=False)


def running(job):
    return job.state is State.RUNNING


@pytest.mark.parametrize(
    ("on", "target", "reason"),
    [("qos", "qos fp-lab-a", "QOSGrpGRES"), ("association", "account lab-a", "AssocGrpGRES")],
)
def test_typed_limits_bind_and_leave_the_admins_other_limits(cluster, tmp_path, on, target, reason):
    slurm = Remote(cluster, tmp_path, limits={"on": on})
    cluster.run(f"sacctmgr -i modify {target} set GrpTRES=gres/gpu=20,gres/gpu:t4=3")
    slurm.set_limits([SetLimit(account, "a100", None, 1, "") for account in ("lab-a", "lab-b")])
    assert slurm.read_limits() == {"lab-a": {"a100": 1, "t4": 3}, "lab-b": {"a100": 1}}

    job_id = cluster.submit("--hold --gres=gpu:2")
    slurm.change(
        job_id, gpu_type="a100", time_limit_s=7200
    )  # an admin's edit lifts some limits, but not this
    cluster.run(f"scontrol release {job_id}")
    wait_until(lambda: cluster.show(job_id, "Reason") == reason)
    assert slurm.jobs()[job_id].obstacle is None

    slurm.set_limits([SetLimit("lab-a", "a100", 1, None, "")])
    cluster.await_state(job_id)
    snapshot = slurm.read()
    assert (snapshot.limits["lab-a"], snapshot.accounts["lab-a"].gpu_cap) == ({"t4": 3}, 20)


def test_a_raised_limit_starts_a_job_without_waiting_for_a_scheduling_interval(cluster, slurm):
    cluster.configure(settings={"SchedulerParameters": "sched_interval=600,bf_interval=600"})
    slurm.set_limits([SetLimit("lab-a", "a100", None, 0, "")])
    job_id = cluster.submit("--gres=gpu:a100:1")
    wait_until(lambda: cluster.show(job_id, "Reason") == "QOSGrpGRES")
    slurm.read()
    slurm.set_limits([SetLimit("lab-a", "a100", 0, 1, "")])
    cluster.await_state(job_id)


def test_a_limit_that_slurm_refuses_is_an_error_and_the_others_still_land(slurm):
    with pytest.raises(ClusterError, match="h100"):
        slurm.set_limits([SetLimit("lab-a", "h100", None, 1, ""), SetLimit("lab-b", "t4", None, 1, "")])
    assert slurm.read_limits() == {"lab-b": {"t4": 1}}


def test_a_job_is_retyped_in_its_own_field_and_can_be_put_back(cluster, slurm):
    fields = "tres-per-job:0|,tres-per-node:0|,tres-per-task:0|,tres-per-socket:0|,TimeLimit:0|,admin_comment"
    forms = {
        "--gres=gpu:2": "N/A|gres/gpu:t4:2|N/A|N/A",
        "--gpus=6": "gres/gpu:t4:6|N/A|N/A|N/A",
        "--gpus-per-task=1 -n2 -c2": "N/A|N/A|cpu=2,gres/gpu:t4=1|N/A",
        "--gpus-per-socket=2 --sockets-per-node=1": "N/A|N/A|N/A|gres/gpu:t4:2",
    }
    for form, expected in forms.items():
        job_id = cluster.submit(f"--hold --time=10 {form}")
        cluster.run(f"""scontrol update job {job_id} AdminComment='{{"ticket": 7}}'""")
        before, request = cluster.show(job_id, f"'{fields}'"), slurm.job(job_id).request

        job = slurm.change(job_id, gpu_type="t4", time_limit_s=1500, site_factor=40)
        assert (job.steering, job.asked_limit_s, job.request) == (Steering("t4", 1500, 40), 600, request)
        assert cluster.show(job_id, f"'{fields}'").startswith(expected + '|25:00|{"ticket": 7}')
        assert "fairpack" not in cluster.show(job_id, "admin_comment")

        slurm.steer(job, job.unsteered)
        assert cluster.show(job_id, f"'{fields}'") == before
        assert slurm.extra(job_id) == ""


def test_a_limit_raised_past_the_year_that_squeue_can_show_is_still_known(cluster, slurm):
    job = slurm.change(cluster.submit("--hold --time=100-0 --gres=gpu:1"), time_limit_s=500 * 86400)
    assert (job.steering.time_limit_s, job.asked_limit_s) == (500 * 86400, 100 * 86400)


def test_a_type_and_a_time_limit_that_the_owner_changes_bind(cluster, slurm):
    job_id = cluster.submit("--hold --time=10 --gres=gpu:1")
    slurm.change(job_id, gpu_type="t4", time_limit_s=3000)
    cluster.run(f"scontrol update job {job_id} Gres=gpu:v100:1 TimeLimit=20", "user-a")
    job = slurm.job(job_id)
    assert (job.request.named_type, job.asked_limit_s) == ("v100", 1200)
    with pytest.raises(ClusterError, match="owner chose"):
        slurm.change(job_id, gpu_type="t4")


def test_a_type_that_turns_out_impossible_can_be_mended(cluster, slurm):
    job_id = cluster.submit("--hold --gres=gpu:1 -C v100")
    slurm.change(job_id, gpu_type="t4")
    cluster.run(f"scontrol release {job_id}")
    wait_until(lambda: cluster.show(job_id, "Reason") == "BadConstraints")
    assert slurm.job(job_id).obstacle is None
    slurm.change(job_id, gpu_type="v100")
    cluster.await_state(job_id)


def test_site_factor_reorders_waiting_jobs_and_keeps_their_age(cluster, slurm):
    blocker = cluster.submit("--gpus=a100:8", user="user-b")
    cluster.await_state(blocker)
    first, second = (cluster.submit("--gpus=a100:8") for _ in range(2))
    before = slurm.job(second)
    after = slurm.change(second, site_factor=50_000)
    assert (after.eligible_s, after.steering.site_factor) == (before.eligible_s, 50_000)
    cluster.run(f"scancel {blocker}")
    cluster.await_state(second)
    assert cluster.show(first, "State") == "PENDING"


def test_array_tasks_are_steered_singly_and_put_back_together(cluster, slurm):
    cluster.configure(plugin=True)
    slurm.publish()
    array = cluster.submit("--hold --array=0-99 --gres=gpu:1")
    first = slurm.job(f"{array}_0").steering.types
    assert len(first) == 3
    for task in (7, 9):
        slurm.change(f"{array}_{task}", types=("t4",), preferred=0)
    assert {job.id: (job.steering.types, job.more_tasks) for job in slurm.read().jobs} == {
        f"{array}_7": (("t4",), 0),
        f"{array}_9": (("t4",), 0),
        f"{array}_0": (first, 97),
    }
    edits = [(job, job.unsteered) for job in slurm.read_queue()]
    cluster.run("sdiag --reset")
    assert slurm.steer_all(edits) == {}
    # One call for the tasks that were split off, and one for the array's own record.
    assert re.search(r"REQUEST_UPDATE_JOB .* count:2 ", cluster.run("sdiag").stdout)
    assert list(cluster.queue("Feature").values()) == [("(null)",)] * 100


@pytest.mark.parametrize("appending", ["no one", "the site", "the script"])
def test_a_requeued_job_resumes_on_its_new_type_with_its_logs(cluster, slurm, appending):
    cluster.configure(settings={"JobFileAppend": "1" if appending == "the site" else "0"}, plugin=True)
    slurm.publish()
    script = 'srun echo "out ${SLURM_RESTART_COUNT:-0}"; echo "err ${SLURM_RESTART_COUNT:-0}" >&2; sleep 600'
    header = "#SBATCH --open-mode=append\n" if appending == "the script" else ""
    job_id = cluster.submit("--gpus=1 -o out-%j -e err-%j", header + script)

    def logged(line):
        return line in cluster.run("cat out-* err-*", "user-a", check=False).stdout.splitlines()

    wait_until(lambda: logged("err 0"))
    slurm.requeue_held(slurm.job(job_id))
    held = slurm.await_pending([job_id], 60)[job_id]
    assert (held.obstacle, held.restarts, held.ran_on) == (Obstacle.HELD, 1, "a100")
    assert held.is_held_for_requeue
    assert cluster.run(f"scontrol release {job_id}", "user-a", check=False).returncode
    slurm.steer(held, held.steering._replace(types=("t4",), preferred=0))
    assert slurm.job(job_id).ran_on == "a100"
    slurm.resume(held)

    wait_until(lambda: logged("err 1"))
    assert all(map(logged, ["out 0", "err 0", "out 1"]))
    assert cluster.gpu_types_of(job_id) == {"t4"}
    assert slurm.job(job_id).steering.types == ("t4",)
    assert "held" not in slurm.extra(job_id)
    assert len(cluster.run("ls", "user-a").stdout.split()) == (4 if appending == "no one" else 2)


def test_a_running_job_keeps_its_partitions_and_an_untyped_one_remembers_where_it_ran(cluster, slurm):
    cluster.configure(partitions="per-type", plugin=True)
    slurm.publish()
    job_id = cluster.submit("-G1 -p t4,v100 -x n[3-4]", "#FAIRPACK movable\nsleep 600")
    before = slurm.await_job(job_id, running)
    assert (before.steering.gpu_type, before.request.partitions) == (None, ("t4", "v100"))
    slurm.requeue_held(before)
    after = slurm.await_pending([job_id], 60)[job_id]
    assert (after.request, after.ran_on) == (before.request, "t4")


def test_a_job_that_ended_just_before_its_requeue_stays_ended(cluster, slurm):
    job_id = cluster.submit("-G1", "until [ -e stop ]; do sleep 0.2; done")
    job = slurm.await_job(job_id, running)
    cluster.run("touch stop", "user-a")
    cluster.await_state(job_id, "COMPLETED")
    slurm.requeue_held(job)
    assert slurm.await_pending([job_id], 5) == {}
    assert cluster.show(job_id, "State") == "COMPLETED"


def test_a_running_job_can_be_warned_and_given_more_time(cluster, slurm):
    job_id = cluster.submit(
        "-G1 -t 10 -o log", "trap 'echo warned' USR1; echo ready; while :; do sleep 0.2; done"
    )
    wait_until(lambda: "ready" in cluster.read("log", "user-a"))
    job = slurm.change(job_id, time_limit_s=1800)
    assert (job.steering.time_limit_s, job.asked_limit_s) == (1800, 600)
    slurm.signal(job, "USR1")
    wait_until(lambda: "warned" in cluster.read("log", "user-a"))
    assert running(slurm.job(job_id))


def test_only_a_requeue_of_fairpacks_leaves_a_mark(cluster, slurm):
    ours, theirs = (slurm.await_job(cluster.submit("--gres=gpu:t4:1"), running) for _ in range(2))
    slurm.requeue_held(ours)
    cluster.run(f"scontrol requeuehold {theirs.id}")
    held = slurm.await_pending([ours.id, theirs.id], 60)
    assert [(job.ran_on, job.is_held_for_requeue) for job in held.values()] == [("t4", True), (None, False)]

    cluster.run(f"scontrol update job {ours.id} StartTime=now+1hour; scontrol release {ours.id}")
    cluster.run(f"scontrol hold {ours.id}")
    assert not slurm.job(ours.id).is_held_for_requeue


@pytest.mark.parametrize(
    ("form", "gpu_type", "tasks"),
    [
        ("--gpus=2 --ntasks-per-gpu=2", "t4", 4),
        ("--gres=gpu:2 -N1 --ntasks-per-gpu=1 --cpus-per-gpu=1", "t4", 2),
        ("--gres=gpu:1 -N2 -n3 --ntasks-per-node=2", None, 3),
    ],
)
def test_no_update_changes_a_jobs_count_of_tasks(cluster, slurm, form, gpu_type, tasks):
    job_id = cluster.submit(f"--begin=now+1hour -o log {form}", "srun hostname; echo done; sleep 600")
    job = slurm.change(job_id, types=("v100",))
    assert (job.exemption, job.directives.movable) == (None, False if gpu_type else None)
    slurm.change(job_id, gpu_type=gpu_type, types=() if gpu_type else ("t4",))
    cluster.run(f"scontrol update job {job_id} StartTime=now NumTasks={cluster.show(job_id, 'NumTasks')}")
    wait_until(lambda: "done" in cluster.read("log", "user-a"))
    ran_on = [line for line in cluster.read("log", "user-a").splitlines() if line in ("n5", "n6")]
    assert len(ran_on) == tasks
    assert slurm.change(job_id, time_limit_s=7200).steering.time_limit_s == 7200


def test_each_component_of_a_heterogeneous_job_is_updated_alone(cluster, slurm):
    leader = cluster.submit("--hold --gres=gpu:1 : --gres=gpu:2 -C v100")
    slurm.change(leader, types=("t4",))
    assert dict(cluster.queue("HetJobOffset", "Feature").values()) == {"0": "t4", "1": "v100"}


@pytest.mark.parametrize(
    ("on", "target", "field"),
    [("qos", "qos fp-lab-a", "Description"), ("association", "account lab-a", "Comment")],
)
def test_a_note_in_slurm_tells_fairpacks_limits_from_the_admins(cluster, tmp_path, on, target, field):
    def text():
        where = "qos fp-lab-a" if on == "qos" else "association account=lab-a user="
        return cluster.run(f"sacctmgr -nP show {where} format={field}").stdout.splitlines()[0]

    slurm = Remote(cluster, tmp_path, limits={"on": on})
    cluster.run(f"sacctmgr -i modify {target} set GrpTRES=gres/gpu:t4=3 {field}='grant 7|b, until may'")
    slurm.set_limits([SetLimit("lab-a", "t4", 3, 1, "", ceiling=3), SetLimit("lab-a", "a100", None, 0, "")])
    assert slurm.read().noted_ceilings == {"lab-a": {"t4": 3, "a100": None}}

    cluster.run(f"sacctmgr -i modify {target} set GrpTRES=gres/gpu:a100=5")
    assert slurm.read_noted_ceilings() == {"lab-a": {"t4": 3}}
    slurm.set_limits([SetLimit("lab-a", "t4", 1, 3, "", ceiling=3)])
    assert (slurm.read_noted_ceilings(), text()) == ({}, "grant 7|b, until may")
