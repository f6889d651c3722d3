"""Pairings on real Slurm while jobs end during the cycle itself, which is when Slurm can pick another GPU."""

import time
from concurrent.futures import ThreadPoolExecutor

from testbed import Testbed

from tests.cluster.controller_site import cycle
from tests.cluster.packing_site import RECIPE, Crowd, install, running

CYCLES = 25
WINDOW_S = 4  # about as long as a cycle takes to read, decide and write


def main():
    with Testbed(RECIPE) as cluster, ThreadPoolExecutor() as pool:
        install(cluster)
        crowd = Crowd(cluster, seed=1)
        for _ in range(CYCLES):
            crowd.top_up()
            ending = crowd.chance.sample(sorted(running(cluster)), 2)
            actions = pool.submit(cycle, cluster)
            for job_id in ending:
                time.sleep(crowd.chance.uniform(0, WINDOW_S / len(ending)))
                crowd.cancel({job_id})
            crowd.count(actions.result())
            crowd.end_some()
        cycle(cluster)
        print(f"{CYCLES} cycles, with two jobs cancelled during each: {dict(crowd.tally)}")
        print(f"Jobs held or lost: {len(crowd.held_or_lost())}")


if __name__ == "__main__":
    main()
