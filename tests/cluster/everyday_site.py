"""What the situations in test_site_*.py share.

With FAIRPACK_TEST_STOCK=1 they are played without fairpack. All but those marked `beyond_stock` pass that
way, which shows that they ask only for what the site had before.
"""

import json
import os
import time
from collections import Counter

import pytest
from testbed import Recipe, wait_until
from testbed.recipe import ACCOUNT_OF

from tests.cluster.controller_site import SWITCHES, cycle, submit_many

IS_STOCK = bool(os.environ.get("FAIRPACK_TEST_STOCK"))
RECIPE = Recipe(managed_qos=False, plugin=not IS_STOCK, users=ACCOUNT_OF | {"user-a2": "lab-a"})
TYPES = ("a100", "v100", "t4")
STEEP, FLAT = "speeds=a100:5,v100:2,t4:1", "speeds=a100:1.1,v100:1.05,t4:1"
PASSES_S = 2.5  # in which both of Slurm's schedulers look at the queue twice

beyond_stock = pytest.mark.skipif(IS_STOCK, reason="Stock Slurm cannot do this.")


class Site:
    """No cycle runs unless a test asks for one, so a job that starts in time has needed none."""

    def __init__(self, cluster):
        self.cluster = cluster

    def switch_on(self, limits_on="association"):
        """The four core switches, all else at its default, and a first cycle."""
        self.cluster.write_settings(f'{SWITCHES}[limits]\non = "{limits_on}"\n')
        self.cycle()

    def cycle(self, times=1):
        """The actions of the last."""
        actions = []
        for _ in range(0 if IS_STOCK else times):
            actions = cycle(self.cluster)
        return actions

    def sacctmgr(self, *commands):
        self.cluster.run(" && ".join(f"sacctmgr -i {command}" for command in commands))

    def submit(self, options="--gres=gpu:1", count=1, user="user-a", says=""):
        script = f"#FAIRPACK {says}\nsleep 900" if says else "sleep 900"
        return submit_many(self.cluster, count, options, script, user)

    def cancel(self, jobs):
        self.cluster.run(f"scancel {' '.join(jobs)}")

    def occupy(self, *types, options="", user="user-c"):
        """A job on both nodes of each type."""
        jobs = [self.submit(f"-N2 --gres=gpu:{kind}:4 -t 600 {options}", user=user)[0] for kind in types]
        self.await_running(jobs)
        return jobs

    def occupy_all(self, user="user-c"):
        """Gives a job that holds a single a100."""
        sizes = ("-N2 --gres=gpu:v100:4", "-N2 --gres=gpu:t4:4", *(f"--gres=gpu:a100:{n}" for n in (4, 3, 1)))
        jobs = [self.submit(f"{size} -t 600", user=user)[0] for size in sizes]
        self.await_running(jobs)
        return jobs[-1:]

    def running(self, jobs):
        """Those of the jobs and their array tasks that run, with the GPU type of each one's first node."""
        rows = self.cluster.queue("State", "BatchHost").items()
        return {
            job: next(iter(self.cluster.recipe.nodes[node]))
            for job, (state, node) in rows
            if state == "RUNNING" and job.partition("_")[0] in jobs
        }

    def await_running(self, jobs, count=None, timeout_s=30):
        """Once so many run, or else all: how many on each type."""
        count = len(jobs) if count is None else count
        try:
            wait_until(lambda: len(self.running(jobs)) >= count, timeout_s, f"{count} of {jobs} to run")
        except TimeoutError as error:
            error.add_note(self.describe())
            raise
        return Counter(self.running(jobs).values())

    def settled(self, jobs, count=None):
        """The same, once Slurm has also had time to start any that it should not."""
        self.await_running(jobs, count)
        time.sleep(PASSES_S)
        return Counter(self.running(jobs).values())

    def first_to_start(self, jobs, freed):
        self.cancel(freed)
        self.await_running(jobs, 1)
        return list(self.running(jobs))

    def record(self, job):
        return json.loads(self.cluster.run(f"squeue --json --jobs={job}").stdout)["jobs"][0]

    def describe(self):
        queue = "squeue -a -o '%.10i %.8u %.2t %.10Q %.18b %.20R %f'"
        return self.cluster.run(f"{queue}; sacctmgr -nP show assoc format=Account,GrpTRES").stdout
