import os
import signal
import stat
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.node import mps
from tests.node.mps_programs import UUIDS, install

PIPES = "CUDA_MPS_PIPE_DIRECTORY"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Node:
    def __init__(self, top):
        self.top, self.folder, self.programs = top, top / "run/mps", install(top / "bin")

    def environment(self, job, gpus="1", uid=None):
        return {
            "PATH": str(self.programs),
            "CUDA_VISIBLE_DEVICES": gpus,
            "SLURM_JOB_ID": str(job),
            "SLURM_JOB_UID": str(uid or os.getuid()),
            "SLURM_JOB_GID": str(uid or os.getgid()),
        }

    def prolog(self, job, **options):
        mps.start(self.environment(job, **options), self.folder)

    def epilog(self, job, **options):
        mps.stop(self.environment(job, **options), self.folder)

    def task(self, job, gpus="1", **more):
        return mps.variables(self.environment(job, gpus) | {"SLURM_SHARDS_ON_NODE": "3"} | more, self.folder)

    def pid(self, job, part):
        return int(Path(self.task(job)[PIPES], f"{part}.pid").read_text())

    def processes(self):
        """The environment of each of this node's daemons and servers, by process id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                pairs = (process / "environ").read_text().rstrip("\0").split("\0")
                variables = dict(pair.split("=", 1) for pair in pairs)
                if variables.get(PIPES, "").startswith(str(self.folder)):
                    found[int(process.name)] = variables
        return found

    def wait_for_daemons(self, count, orphans=0):
        deadline_s = time.monotonic() + 30
        while len(self.processes()) != 2 * count + orphans:
            assert time.monotonic() < deadline_s, self.processes()
            time.sleep(0.02)


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory() as top:  # other users cannot enter pytest's folders
        Path(top).chmod(0o755)
        node = Node(Path(top))
        yield node
        for pid in node.processes():
            os.kill(pid, signal.SIGKILL)


def test_partners_share_a_daemon_that_outlives_the_first_to_end(node):
    node.prolog(1)
    daemon = node.pid(1, "control")
    node.prolog(2)
    assert node.task(1) == node.task(2) != {}
    node.epilog(1)
    node.epilog(1)
    node.wait_for_daemons(1)
    assert (node.task(1), node.pid(2, "control")) == ({}, daemon)
    node.epilog(2)
    node.wait_for_daemons(0)
    assert [path.name for path in node.folder.iterdir()] == ["lock"]


def test_a_daemon_sees_only_its_gpu_and_is_outside_prologs_process_group(node):
    node.prolog(1, gpus="1")
    node.prolog(2, gpus="3")
    node.wait_for_daemons(2)
    seen = {variables[PIPES]: variables["CUDA_VISIBLE_DEVICES"] for variables in node.processes().values()}
    assert seen == {node.task(1, "1")[PIPES]: UUIDS[1], node.task(2, "3")[PIPES]: UUIDS[3]}
    assert os.getpgid(node.pid(1, "control")) != os.getpgrp()


@needs_root
def test_each_user_has_a_private_daemon_so_neither_waits_for_the_other(node):
    node.prolog(1, uid=60001)
    node.prolog(2, uid=60002)
    for job, uid in (1, 60001), (2, 60002):
        pipes = Path(node.task(job)[PIPES]).stat()
        assert (pipes.st_uid, stat.S_IMODE(pipes.st_mode)) == (uid, 0o700)
        assert Path(f"/proc/{node.pid(job, 'control')}").stat().st_uid == uid
    node.epilog(1, uid=60001)
    node.wait_for_daemons(1)
    assert node.pid(2, "control") in node.processes()


@needs_root
def test_a_strict_umask_does_not_shut_the_user_out(node):
    umask = os.umask(0o077)
    try:
        node.prolog(1, uid=60001)
    finally:
        os.umask(umask)
    node.wait_for_daemons(1)


def test_a_job_with_a_whole_gpu_is_not_told_of_mps(node):
    node.prolog(1)
    assert mps.variables(node.environment(1), node.folder) == {}


@pytest.mark.parametrize("gpus", ["", "0,1", "MIG-0000-aaaa", "NoDevFiles"])
def test_nothing_is_started_for_no_gpu_several_or_a_slice(node, gpus):
    node.prolog(1, gpus=gpus)
    assert node.task(1, gpus) == {}
    node.epilog(1, gpus=gpus)
    assert not node.folder.exists()


def test_without_a_device_cgroup_the_job_gets_its_gpus_uuid(node):
    node.prolog(1, gpus="2")
    assert node.task(1, "2")["CUDA_VISIBLE_DEVICES"] == UUIDS[2]


def test_in_a_device_cgroup_the_job_keeps_its_number(node):
    node.prolog(1, gpus="2")
    assert list(node.task(1, "0", PATH=str(install(node.top / "cgroup", first_gpu=2)))) == [PIPES]


def test_a_job_does_not_join_the_daemon_of_another_gpu(node):
    node.prolog(1, gpus="2")
    assert node.task(1, "0", PATH=str(install(node.top / "cgroup", first_gpu=3))) == {}


def test_a_jobs_own_mps_is_left_alone_but_a_step_may_inherit_fairpacks(node):
    node.prolog(1)
    assert node.task(1, **{PIPES: "/scratch/mine"}) == {}
    assert node.task(1, **{PIPES: str(node.folder / "of-another-node/pipes")}) == node.task(1)


def test_prologs_and_epilogs_at_once_leave_one_daemon(node):
    node.prolog(0)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(node.epilog, 0), *(pool.submit(node.prolog, job) for job in range(1, 5))]
        for call in calls:
            call.result()
        node.wait_for_daemons(1)
        list(pool.map(node.epilog, range(1, 5)))
    node.wait_for_daemons(0)


def test_first_prologs_at_once_start_one_daemon(node):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(node.prolog, range(4)))
    node.wait_for_daemons(1)


def test_a_crashed_daemon_is_replaced_and_its_server_lives_until_the_last_epilog(node):
    node.prolog(1)
    orphan = node.pid(1, "server")
    os.kill(node.pid(1, "control"), signal.SIGKILL)
    node.wait_for_daemons(0, orphans=1)
    node.prolog(2)
    node.epilog(2)
    node.wait_for_daemons(1, orphans=1)
    assert orphan in node.processes()
    node.epilog(1)
    node.wait_for_daemons(0)


def test_a_daemon_that_hangs_is_killed_and_no_other(node, monkeypatch):
    node.prolog(1)
    node.prolog(2, gpus="2")
    (node.programs / "nvidia-cuda-mps-control").write_text("#!/bin/sh\nexec sleep 300\n")
    with monkeypatch.context() as patch:
        patch.setattr(mps, "_TIMEOUT_S", 0.2)
        node.epilog(1)
    node.wait_for_daemons(1)
    assert {variables[PIPES] for variables in node.processes().values()} == {node.task(2, "2")[PIPES]}


def test_a_daemon_that_cannot_start_is_explained_and_epilog_still_tidies(node):
    (node.programs / "nvidia-cuda-mps-control").write_text("#!/bin/sh\necho No driver >&2; exit 3\n")
    with pytest.raises(FairpackError, match="nvidia-cuda-mps-control failed with status 3: No driver"):
        node.prolog(1)
    node.epilog(1)
    assert [path.name for path in node.folder.iterdir()] == ["lock"]


def test_missing_programs_are_named(node, monkeypatch):
    monkeypatch.setattr(mps, "_USUAL_PATH", "/nowhere")
    (node.programs / "nvidia-cuda-mps-control").unlink()
    with pytest.raises(FairpackError, match="Cannot run nvidia-cuda-mps-control"):
        node.prolog(1)


def test_a_gpu_that_the_driver_does_not_know_is_named(node):
    with pytest.raises(FairpackError, match="No devices were found"):
        node.prolog(1, gpus="7")


def test_a_job_id_is_never_taken_as_a_pattern(node):
    node.prolog(1)
    with pytest.raises(FairpackError, match="SLURM_JOB_ID is '\\*'"):
        node.epilog("*")
    node.wait_for_daemons(1)
