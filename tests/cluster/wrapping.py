"""Submitting through the wrapper, and reading what came of it."""

from testbed import wait_until

USER = "user-a"


def submit(cluster, arguments):
    return cluster.run(f"fairpack-sbatch --parsable {arguments}", USER).stdout.strip()


def log_of(cluster, job):
    return cluster.read(f"slurm-{job}.out", USER)


def await_end(cluster, job, timeout_s=120):
    def final_state():
        state = cluster.show(job, "State")
        return state not in ("PENDING", "RUNNING", "COMPLETING") and state

    return wait_until(final_state, timeout_s, f"job {job} to end")
