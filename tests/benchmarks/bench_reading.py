"""One snapshot of real Slurm with 5,000 jobs queued, beside `squeue --json`."""

import json
import sys

from testbed import ADMIN, Testbed

TARGET_S = 1.0
JOBS_PER_USER = 2500

SUBMIT = f"""
forms=(--gres=gpu:1 --gres=gpu:a100:2 --gpus=6 '--gpus-per-task=1 -n2' '--gres=gpu:4 -N2 -C v100')
for i in $(seq {JOBS_PER_USER}); do
    sbatch --quiet --hold ${{forms[i % 5]}} --mem=$((100 + i % 50)) -t $((1 + i % 600)) -J j$i --wrap true
done
"""

MEASURE = """
import json, os, subprocess, time
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from slurm_plugin.model.settings import Settings
from slurm_plugin.slurm.cluster import SlurmCluster

def measure(work):
    before, started_s = sum(os.times()[:4]), time.monotonic()
    work()
    peak_kb = max(getrusage(who).ru_maxrss for who in (RUSAGE_SELF, RUSAGE_CHILDREN))
    return time.monotonic() - started_s, sum(os.times()[:4]) - before, peak_kb // 1024

def read():
    global jobs
    jobs = len(SlurmCluster(Settings()).read().jobs)

ours = min(measure(read) for _ in range(3))
theirs = measure(lambda: subprocess.run(["squeue", "--json"], stdout=subprocess.DEVNULL, check=True))
print(json.dumps([jobs, ours, theirs]))
"""


def main():
    with Testbed() as cluster:
        for user in ("user-a", "user-b"):
            cluster.run(SUBMIT, user)
        jobs, ours, theirs = json.loads(
            cluster.run('python3 -c "$CODE"', ADMIN, env={"CODE": MEASURE}).stdout
        )
    for name, (wall_s, cpu_s, peak_mb) in {
        f"a snapshot of {jobs} jobs": ours,
        "squeue --json": theirs,
    }.items():
        print(f"{name}: {wall_s:.2f} s, {cpu_s:.2f} s of CPU, {peak_mb} MB")
    return ours[0] > TARGET_S


if __name__ == "__main__":
    sys.exit(main())
