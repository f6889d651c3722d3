from tests.policy.builders import cluster, filling, jobs, why


def test_a_job_far_back_in_the_queue_is_told_when_none_of_its_gpus_is_idle():
    queue = [*filling("busy", "lab-b", ["a100-1"]), *jobs("new", 20, request={"named_type": "a100"})]
    snapshot = cluster(*queue, nodes=("a100-1", "t4-1"))
    reasons = [why(job.id, snapshot) for job in queue[4:]]
    far_back = [reason for reason in reasons if "behind other jobs" in reason]
    assert far_back
    assert all("Every GPU that it can use is taken" in reason for reason in far_back)


def test_that_is_not_said_to_a_job_that_idle_gpus_do_not_fit():
    busy = filling("busy", "lab-b", ["a100-1"])[:3]
    queue = jobs("new", 20, gpus=2)
    reasons = [why(job.id, cluster(*busy, *queue, nodes=("a100-1",))) for job in queue]
    assert any("behind other jobs" in reason for reason in reasons)
    assert not any("is taken" in reason for reason in reasons)
