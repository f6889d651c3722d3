import shutil
import subprocess
import sys

import pytest

from slurm_plugin.node import fairpack_job


def test_the_jobs_choice_beats_the_codes_defaults(monkeypatch):
    monkeypatch.setenv("FAIRPACK_MICRO_BATCH", "4")
    monkeypatch.setenv("FAIRPACK_RECOMPUTE", "0")
    monkeypatch.setenv("FAIRPACK_SHARDING", "fsdp")
    chosen = fairpack_job.strategy(micro_batch=32, global_batch=64, recompute=True)
    assert chosen == fairpack_job.Strategy(sharding="fsdp", recompute=False, micro_batch=4, global_batch=64)


@pytest.mark.parametrize("signal", ["SIGUSR2", "SIGTERM"])
def test_copied_alone_it_turns_a_warning_into_a_flag(tmp_path, signal):
    shutil.copy(fairpack_job.__file__, tmp_path)
    code = f"""
import fairpack_job, signal
should_save = fairpack_job.watch_for_warning()
print(should_save())
signal.raise_signal(signal.{signal})
print(should_save(), should_save())
"""
    bare_python = [sys.executable, "-S", "-c", code]
    output = subprocess.check_output(bare_python, cwd=tmp_path, env={"FAIRPACK_SIGNAL": "USR2"}, text=True)
    assert output.split() == ["False", "True", "True"]
