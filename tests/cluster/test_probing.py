"""`fairpack profile` and `fairpack advise`, run by an ordinary user."""

import json

import pytest
from testbed import wait_until

from tests.cluster.controller_site import ask, cycle, install
from tests.cluster.wrapping import USER

# Stand-in GPUs are all alike, so it goes by its node. Two that share a GPU take turns with a lock.
TRAIN = """\
import fairpack_job, fcntl, os, socket, sys, time
step_s = {"n1": 0.2, "n2": 0.2, "n3": 0.4, "n4": 0.4}.get(socket.gethostname(), 0.8)
gpu = open(f"/tmp/gpu-of-{os.environ['SLURM_JOB_ID']}", "w")
last_s = time.time()
while True:
    fcntl.flock(gpu, fcntl.LOCK_EX if "alone" in sys.argv else fcntl.LOCK_SH)
    time.sleep(step_s)
    fcntl.flock(gpu, fcntl.LOCK_UN)
    time.sleep(0.02)
    if "tqdm" in sys.argv:
        print(f"\\r7%|#| 7/100 [00:01<00:09, {1 / (time.time() - last_s):.2f}it/s]", end="", file=sys.stderr)
        last_s = time.time()
    else:
        fairpack_job.progress(10 * int(os.environ["WORLD_SIZE"]))
"""
BILLED = (
    'PartitionName=billed Nodes=ALL TRESBillingWeights="CPU=1,GRES/gpu=1,GRES/gpu:a100=19,GRES/gpu:v100=9"'
)


@pytest.fixture(autouse=True)
def training_code(cluster):
    cluster.write("train.py", TRAIN, USER)


def probe(cluster, options):
    done = cluster.fairpack(f"profile --measure 3s --format json {options}", USER, check=False)
    return done, json.loads(done.stdout or "null")


def test_each_type_is_timed_and_stored_and_then_priced_by_slurms_billing_weights(cluster):
    install(cluster, extra_lines=(BILLED,))
    done, found = probe(cluster, "-- train.py")
    assert done.returncode == 0, done.stderr
    rates = {timing["gpu_type"]: timing["rate"] for timing in found["timings"]}
    assert rates == pytest.approx({"a100": 10 / 0.22, "v100": 10 / 0.42, "t4": 10 / 0.82}, rel=0.3)
    assert "1 x t4: job" in done.stderr
    assert cluster.run("ls", USER).stdout == "train.py\n"

    def advice(options):
        return ask(cluster, f"advise train.py --work 1e6 {options}", user=USER)

    assert advice("")["unit"] == "GPU-hours"
    cycle(cluster)
    billed = advice("--partition billed")
    assert {way["machine"]: way["cost_per_hour"] for way in billed["ranked"]} == {
        "t4": 1,
        "v100": 10,
        "a100": 20,
    }
    assert billed["pick"]["machine"] == "t4"
    assert billed["pick"]["seconds"] == pytest.approx(1e6 / rates["t4"], rel=0.1)
    assert (
        advice(f"--partition billed --deadline {round(1.2e6 / rates['a100'])}s")["pick"]["machine"] == "a100"
    )


def test_a_partner_is_timed_alone_and_on_the_same_gpu_from_its_tqdm_bar(cluster):
    install(cluster, partitions="per-type")
    done, found = probe(cluster, "--types v100 --partner 'train.py alone tqdm' --partner-name other train.py")
    assert done.returncode == 0, done.stderr
    step_s = {(timing["profile"], timing["partner"]): timing["step_s"] for timing in found["timings"]}
    assert step_s["train.py", "other"] > 1.4 * step_s["train.py", None]
    assert step_s["other", "train.py"] > 1.4 * step_s["other", None]


def test_ctrl_c_cancels_its_own_jobs_and_keeps_what_was_measured(cluster):
    install(cluster)
    blocker = cluster.submit("-N2 --gres=gpu:t4:4", user=USER)
    cluster.await_state(blocker)
    line = "fairpack profile --measure 2s --types a100,t4 train.py > out 2> said & echo $! > pid; wait $!"
    cluster.run(f"(set -m; {line}; echo $? > status) &> /dev/null &", USER)
    wait_until(lambda: "is done" in cluster.read("said", USER), 120, "the a100's timing")
    assert "is waiting (" in cluster.read("said", USER)
    cluster.run("kill -INT $(cat pid)", USER)
    assert wait_until(lambda: cluster.read("status", USER)) == "130\n"
    assert list(cluster.queue()) == [blocker]
    assert "1 x a100" in cluster.read("out", USER)
    assert "Stored" in cluster.read("said", USER)


def test_a_job_that_ignores_the_synthetic_switch_gets_no_diagnosis_and_leaves_no_job(cluster):
    done, found = probe(cluster, "--stalls train.py")
    assert (done.returncode, found["timings"]) == (1, [])
    assert "fairpack_job.batches(loader)" in done.stderr
    cluster.await_empty_queue(20)


def test_a_command_that_fails_and_a_job_that_slurm_refuses_are_each_named(cluster):
    done, _ = probe(cluster, "--types t4 --gpus 8 -- python3 -c 'import no_such_module'")
    assert done.returncode == 1
    assert "8 x t4 on 2 nodes was not timed" in done.stderr
    assert "No module named" in cluster.read(done.stderr.split()[-1].removesuffix("."), USER)
    done, _ = probe(cluster, "--types t4 --sbatch=--account=lab-b train.py")
    assert done.returncode == 1
    assert "Invalid account" in done.stderr
