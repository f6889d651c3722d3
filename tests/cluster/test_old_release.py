"""Only on Slurm 22.05, with FAIRPACK_TEST_SUITE=bookworm. fairpack runs outside the containers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from testbed import Recipe

from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import Job, Native, Request, State, Steering
from slurm_plugin.model.plan import SetLimit
from tests.cluster.controller_site import SWITCHES, limits

pytestmark = pytest.mark.skipif(Recipe().suite != "bookworm", reason="It needs an old Slurm.")

FIELDS = ("State", "tres-per-node", "TimeLimit", "RestartCnt", "Feature", "admin_comment")
REFUSAL = "changes nothing on Slurm 22.05. It needs 23.11 or newer"


def test_every_write_is_refused_with_the_reason_and_nothing_changes(cluster, slurm, tmp_path):
    running = cluster.submit("--gres=gpu:a100:4 --nodes=2")
    cluster.await_state(running)
    waiting = cluster.submit("--gres=gpu:a100:1", user="user-b")
    cluster.run("sacctmgr -i modify qos fp-lab-a set GrpTRES=gres/gpu:t4=3")
    before = cluster.queue(*FIELDS), limits(cluster)

    settings = tmp_path / "fairpack.toml"
    paths = f'slurm_bin = "{tmp_path}"\nstate = "{tmp_path}/state.db"\npublish = "{tmp_path}/public"'
    settings.write_text(f"{SWITCHES}[paths]\n{paths}\n")
    for command in ("run", "doctor", "pause", "release --clear-limits"):
        argv = [Path(sys.executable).with_name("fairpack"), *command.split(), "--config", settings]
        result = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert result.returncode == 1
        assert REFUSAL in " ".join((result.stdout + result.stderr).split())

    def job(job_id, state):
        native = Native(gpu_fields=(("TresPerNode", "gres:gpu:a100:1"),))
        return Job(job_id, "lab-a", Request(1), Steering("a100", 3600), 3600, state, native=native)

    for write in (
        lambda: slurm.set_limits([SetLimit("lab-a", "t4", 3, 1, "")]),
        lambda: slurm.steer(job(waiting, State.PENDING), Steering("t4", 7200)),
        lambda: slurm.signal(job(running, State.RUNNING), "USR1"),
        lambda: slurm.requeue_held(job(running, State.RUNNING)),
    ):
        with pytest.raises(ClusterError, match=re.escape(REFUSAL)):
            write()
    assert (cluster.queue(*FIELDS), limits(cluster)) == before
