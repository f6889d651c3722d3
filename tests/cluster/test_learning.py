"""Learning on real Slurm, from jobs that have no `#FAIRPACK` line."""

import time

import pytest
from testbed import ADMIN, wait_until

from tests.cluster.controller_site import SWITCHES, ask, cycle, cycle_until, held_by, in_use

SETTINGS = f'{SWITCHES}[moves]\nmin_run_time = "0s"\npartitions = ["gpu"]\n'
# Stand-in GPUs have no speed, so a job looks its pace up by its node: two each of a100, v100 and t4.
PACE = """
export FAIRPACK_REPORTS=/home/reports FAIRPACK_WARM_UP_S=0 FAIRPACK_REPORT_EVERY_S=1
case $SLURMD_NODENAME in n[12]) pace={} ;; n[34]) pace={} ;; *) pace={} ;; esac
"""
CALLS_THE_HELPER = f"""{PACE.format(0.2, 1.2, 2.4)}
PYTHONPATH=/opt/fairpack/slurm_plugin/node exec python3 -c "
import fairpack_job, time
while True:
    time.sleep($pace)
    fairpack_job.progress(32)"
"""
PRINTS_A_BAR = f"""{PACE.format(1.2, 1.1, 1.0)}
exec fairpack watch -- sh -c "while sleep 1; do printf '\\r 5%%|#  | 5/100 [00:05<01:35, %sit/s]' $pace; done"
"""


def measured_speeds(cluster, user):
    found = ask(cluster, "profiles list", user=user)["profiles"]
    return {u: b["value"] for each in found for u, b in each["speeds"].items() if b["source"] == "measured"}


def fill_and_learn(cluster, script, user, account):
    cluster.submit("--gres=gpu:2 --array=1-12 --job-name=train", script, user)
    cycle_until(cluster, lambda: held_by(cluster, account) == 24, "the array to all three types")

    def is_learned():
        cycle(cluster)
        return len(speeds := measured_speeds(cluster, user)) == 3 and speeds

    return wait_until(is_learned, 120, "a measurement on each type")


def test_speeds_are_learned_from_the_helper_and_from_output_and_the_shares_follow(cluster):
    # The nodes see only /home.
    cluster.run(f"rm -rf /home/reports; install -d -m 1733 -o {ADMIN} /home/reports")
    cluster.run("ln -s /home/reports /var/lib/fairpack/public/reports", ADMIN)
    cluster.write_settings(SETTINGS)
    cycle(cluster)
    steep = fill_and_learn(cluster, CALLS_THE_HELPER, "user-a", "lab-a")
    assert steep == pytest.approx({"a100": 1, "v100": 1 / 6, "t4": 1 / 12}, rel=0.35)
    cluster.cancel_jobs()
    flat = fill_and_learn(cluster, PRINTS_A_BAR, "user-b", "lab-b")
    assert flat == pytest.approx({"a100": 1, "v100": 1.1 / 1.2, "t4": 1 / 1.2}, rel=0.2)
    assert not measured_speeds(cluster, "user-c")

    cluster.submit("--gres=gpu:2 --array=1-12 --job-name=train", "sleep 900", "user-a")
    cluster.write_settings(f"{SETTINGS}[learning]\nreports = false\nhistory = false\n")
    unlearned = ask(cluster, "shares")["shares"]
    cluster.write_settings(SETTINGS)
    learned = ask(cluster, "shares")["shares"]
    assert learned["lab-a"]["a100"] > unlearned["lab-a"]["a100"] + 1
    assert learned["lab-b"]["t4"] > unlearned["lab-b"]["t4"] + 1

    def is_sorted_by_gain():
        gpus = in_use(cluster)
        return gpus["lab-a", "a100"] >= 6 and gpus["lab-b", "t4"] >= 6

    cycle_until(cluster, is_sorted_by_gain, "lab-a to the a100s", cycles=6)


def test_accounting_gives_the_run_times_of_jobs_that_completed_in_one_run(cluster, slurm):
    since_s = time.time()
    array = cluster.submit("--gres=gpu:t4:2 --array=1-2 --job-name='a|b-seed3' --chdir=/tmp", "srun sleep 2")
    others = [
        cluster.submit("--gres=gpu:v100:1", script)
        for script in ("sleep 1; exit 1", '[ -n "$SLURM_RESTART_COUNT" ] && exec sleep 1; sleep 600')
    ]
    cluster.await_state(others[1])
    cluster.run(f"scontrol requeue {others[1]}")
    cluster.await_state(others[1], "PENDING")
    cluster.restart_soon(others[1])
    cluster.await_empty_queue()
    wait_until(lambda: cluster.run(f"sacct -nXj {array},{others[1]} -o State").stdout.count("COMPLETED") == 3)

    finished = {sample.job: (key, sample) for key, sample in slurm.read_finished(since_s, time.time())}
    assert finished.keys().isdisjoint(others)
    for task in (f"{array}_1", f"{array}_2"):
        key, sample = finished[task]
        assert key == ("lab-a", "user-a", "/tmp/a|b-seed#")
        assert (sample.gpu_type, sample.gpus, sample.nodes, sample.series) == ("t4", 2, 1, f"array {array}")
        assert sample.seconds >= 2


COUNTS_SIGNALS = """fairpack watch -- python3 -u -c "
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
print('ready')
signal.sigwait({signal.SIGUSR1})
print('twice' if signal.sigtimedwait({signal.SIGUSR1}, 3) else 'once')"
"""


@pytest.mark.parametrize(("launch", "whom"), [("srun", ""), ("exec", "--batch"), ("exec", "--full")])
def test_a_watched_program_gets_slurms_signal_once(cluster, launch, whom):
    log = f"/home/user-a/signals-{launch}{whom}.out"
    job_id = cluster.submit(f"--output={log}", f"{launch} {COUNTS_SIGNALS}")
    wait_until(lambda: "ready" in cluster.run(f"cat {log}", check=False).stdout, what="the program to start")
    cluster.run(f"sleep 1; scancel --signal=USR1 {whom} {job_id}")
    cluster.await_empty_queue()
    assert cluster.read(log).split() == ["ready", "once"]
