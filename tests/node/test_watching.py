"""Both ways in which a job reports its progress."""

import io
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from tqdm import tqdm

from slurm_plugin.node import fairpack_job
from slurm_plugin.node.watching import RateReader
from slurm_plugin.profiles.exchange import PROGRESS
from tests.node.test_progress_bars import captured, drawn

WATCH = [sys.executable, "-c", "from slurm_plugin.cli.main import main; main()", "watch"]


@pytest.fixture
def reports(tmp_path, monkeypatch):
    """Gives what has been reported, from inside job 7."""
    for name in ("RANK", "SLURM_PROCID", "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("FAIRPACK_REPORTS", str(tmp_path))
    monkeypatch.setenv("FAIRPACK_WARM_UP_S", "0")
    return lambda folder=tmp_path: [PROGRESS.validate_json(p.read_bytes()) for p in folder.glob("*.progress")]


def python(code, prefix=(), **env):
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, env=os.environ | env, timeout=60, check=False)


def bar(rate, **options):
    return tqdm.format_meter(**{"n": 50, "total": 100, "elapsed": 4000, "rate": rate, **options})


def rate_read(reports, lines, pattern=None):
    reader = RateReader(pattern and re.compile(pattern), fairpack_job.Reporter("output"))
    for now_s, line in enumerate(lines):
        reader.read(line, now_s)
    reader.report()
    return next((report.work / report.seconds for report in reports()), None)


@pytest.mark.parametrize(
    ("line", "rate"),
    [
        (bar(12.5), 12.5),
        (bar(0.25), 0.25),
        (bar(3, total=None), 3),
        (bar(3, prefix="Epoch 2", postfix="loss=0.1, 9it/s", unit="batch"), 3),
        (bar(2500, unit="tokens", unit_scale=True), 2500),
        (bar(25, unit=" samples"), 25),
        (bar(3, colour="green"), 3),
        (bar(2500, unit="B", unit_scale=True), None),
        (bar(None, n=0), None),
        ("step 5, 3 it/s", None),
    ],
)
def test_a_bar_whose_count_tells_nothing_is_read_by_its_rate(reports, line, rate):
    assert rate_read(reports, [line] * 3) == pytest.approx(rate)


@pytest.mark.parametrize("name", ["tqdm.log", "trainer.log", "lightning.log", "keras.log"])
def test_the_training_loops_bar_counts_and_names_the_unit(reports, name):
    assert rate_read(reports, captured(name)) == pytest.approx(4, rel=0.05)
    [report] = reports()
    assert report.unit.startswith("keras" if "keras" in name else "tqdm")
    assert "calls" < report.writer < "slurm log"


def test_a_command_that_only_evaluates_is_timed_on_that(reports):
    assert rate_read(reports, drawn(0.5, prefix="Evaluating")) == pytest.approx(2)


def test_a_probe_is_told_each_step_of_the_main_bar_once(reports, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRPACK_TRACE", str(tmp_path / "trace"))
    assert rate_read(reports, captured("lightning.log")) is None
    work = [float(line.split()[1]) for line in (tmp_path / "trace.output").read_text().splitlines()]
    assert work == list(range(1, 29))


def test_a_pattern_reads_any_line(reports):
    lines = ["tokens/s: 1,200.5", "tokens/s: ...", bar(3), "tokens/s: 1,200.5"]
    assert rate_read(reports, lines, r"tokens/s: (\S+)") == 1200.5


def test_a_real_bar_is_reported_while_output_input_and_status_pass_through(reports):
    code = """
import sys, time, tqdm
for _ in tqdm.trange(20, mininterval=0, miniters=1):
    time.sleep(0.1)
sys.stdout.buffer.write(bytes(range(256)) * 4000)
sys.exit(3)
"""
    result = python(code, WATCH)
    assert (result.returncode, result.stdout) == (3, bytes(range(256)) * 4000)
    assert [report.work for report in reports()] == [19]
    assert subprocess.run([*WATCH, "cat"], input=b"in", capture_output=True, check=True).stdout == b"in"


@pytest.mark.parametrize(("trap", "status"), [("trap 'echo saved; exit 9' TERM", 9), (":", -signal.SIGTERM)])
def test_a_signal_reaches_the_command_and_its_end_is_the_watchers(trap, status):
    script = f"{trap}; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*WATCH, "--", "sh", "-c", script], stdout=subprocess.PIPE) as watcher:
        assert watcher.stdout.readline() == b"ready\n"
        watcher.terminate()
        assert watcher.stdout.read() == b"saved\n" * (status == 9)
    assert watcher.returncode == status


COUNTS_SIGNALS = """
import os, signal, sys
if sys.argv[1:]:
    os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})
print("ready", flush=True)
while signal.sigwait({signal.SIGUSR1, signal.SIGTERM}) == signal.SIGUSR1:
    print("got", flush=True)
"""


@pytest.mark.parametrize("own_session", [[], ["in a session of its own"]])
@pytest.mark.parametrize("senders", [[os.killpg], [os.kill], [os.killpg, os.kill, os.killpg]])
def test_the_command_gets_a_signal_once_whether_it_was_for_the_watcher_or_for_all(senders, own_session):
    command = [*WATCH, "--", sys.executable, "-c", COUNTS_SIGNALS, *own_session]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as watcher:
        assert watcher.stdout.readline() == b"ready\n"
        for send in senders:
            time.sleep(1)  # for the relay to have a witness again
            send(watcher.pid, signal.SIGUSR1)
            assert watcher.stdout.readline() == b"got\n"
        watcher.terminate()
        assert watcher.stdout.read() == b""
    assert watcher.returncode == 0


@pytest.mark.parametrize("left_behind", ["sleep 600", "while echo on; do sleep 0.01; done"])
def test_a_process_left_behind_does_not_keep_the_watcher(left_behind):
    command = [*WATCH, "sh", "-c", f"{left_behind} &"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as watcher:
        try:
            assert watcher.wait(60) == 0
        finally:
            subprocess.run(["kill", "--", f"-{watcher.pid}"], capture_output=True, check=False)


def test_a_missing_program_or_a_bad_pattern_is_named():
    missing = python("", [*WATCH, "no-such-program"])
    assert (missing.returncode, b"no-such-program" in missing.stderr) == (127, True)
    assert b"put the rate in brackets" in python("", [*WATCH, "--pattern", "rate"]).stderr


STEPS = "from slurm_plugin.node.fairpack_job import progress\nfor _ in range(5): progress(8)"


def test_the_helper_reports_a_tasks_work_after_its_first_step(reports):
    python(STEPS, SLURM_ARRAY_JOB_ID="5", SLURM_ARRAY_TASK_ID="2", SLURM_RESTART_COUNT="1")
    assert [(report.job, report.restarts, report.work) for report in reports()] == [("5_2", 1, 32)]


@pytest.mark.parametrize("env", [{"RANK": "1"}, {"SLURM_PROCID": "3"}, {"SLURM_JOB_ID": ""}])
def test_only_a_jobs_first_rank_reports(reports, env):
    assert python(STEPS, **env).stderr == b""
    assert not reports()


def test_the_helper_finds_the_folder_in_the_settings_and_survives_without_it(reports, tmp_path):
    (tmp_path / "settings").write_text(
        f'[paths]\n# publish = "/not/this"\npublish = {json.dumps(str(tmp_path))}'
    )
    env = {
        "FAIRPACK_REPORTS": "",
        "FAIRPACK_CONFIG": str(tmp_path / "settings"),
        "FAIRPACK_REPORT_EVERY_S": "0",
    }
    result = python(STEPS, **env)
    assert (result.returncode, result.stderr.count(b"cannot be reported")) == (0, 1)
    (tmp_path / "reports").mkdir()
    python(STEPS, **env)
    assert reports(tmp_path / "reports")


def test_synthetic_data_is_the_first_batch_again_and_again(monkeypatch):
    assert list(fairpack_job.batches([1, 2])) == [1, 2]
    monkeypatch.setenv("FAIRPACK_SYNTHETIC", "1")
    loader = io.StringIO("a\nb\n")
    batches = fairpack_job.batches(loader)
    assert [next(batches) for _ in range(5)] == ["a\n"] * 5
    assert loader.read() == "b\n"
