"""Keeping at most one watcher on a node, and clearing up after it.

Prolog and Epilog come through here for every job, so the netlink library is imported only when needed.
"""

import fcntl
import json
import logging
import os
import signal
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.node.records import FOLDER

if TYPE_CHECKING:
    from slurm_plugin.model.settings.node import Bandwidth

STOP_WAIT_S = 20
STATUS_VERSION = 1

_JOBS = FOLDER / "bandwidth-jobs"  # an empty file for each job between its Prolog and its Epilog
_LOCK = FOLDER / "bandwidth.lock"
_STATUS = FOLDER / "bandwidth.json"  # there from a watcher's start until its rules are surely gone
_FLOCK = struct.Struct("hhqqi4x")

_log = logging.getLogger(__name__)


def add_job(job_id: int) -> None:
    _JOBS.mkdir(exist_ok=True)
    (_JOBS / str(job_id)).touch()


def remove_job(job_id: int) -> None:
    (_JOBS / str(job_id)).unlink(missing_ok=True)


def is_missed() -> bool:
    """Whether jobs are running without a watcher."""
    return _has_jobs() and _watcher_pid() is None


def launch(command: Sequence[str]) -> None:
    """Slurm kills a Prolog's process group, and waits for its pipes to close."""
    nothing = subprocess.DEVNULL
    subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing, cwd="/", start_new_session=True)


def run(settings: "Bandwidth", *, while_jobs: bool) -> None:
    from slurm_plugin.node.bandwidth.watch import watch

    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda caught, _: stop_signals.append(caught))

    def is_wanted() -> bool:
        return not stop_signals and (not while_jobs or _has_jobs())

    # A Prolog that came just before the lock was let go has started no watcher, so look again afterwards.
    while is_wanted():
        with _lock() as is_mine:
            if is_mine:
                watch(settings, is_wanted, _Teller())
                _STATUS.unlink(missing_ok=True)
                _log.info("The watcher has stopped, and left no traffic rule.")
            elif while_jobs:
                return
            else:
                time.sleep(1)


def stop() -> None:
    deadline_s = time.monotonic() + STOP_WAIT_S
    while pid := _watcher_pid():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM if time.monotonic() < deadline_s else signal.SIGKILL)
        if time.monotonic() > deadline_s + STOP_WAIT_S:
            raise FairpackError(f"The watcher, process {pid}, does not end.")
        time.sleep(0.1)
    _clear_up()


def clear_up_after_crash() -> None:
    if _STATUS.exists() and _watcher_pid() is None:
        _log.warning("The watcher ended without clearing up.")
        _clear_up()


def status() -> str:
    try:
        told = json.loads(_STATUS.read_bytes())
    except (FileNotFoundError, ValueError):
        return "No watcher is running, so the link is not rationed."
    if told["version"] != STATUS_VERSION:
        return "The watcher is of another release of fairpack. Run `fairpack node stop`."
    if not Path(f"/proc/{told['pid']}").exists():
        return "The watcher has crashed. The next Prolog or Epilog clears up, as does `fairpack node stop`."
    return str(told["reason"])


class _Teller:
    """Logs each new reason, and keeps it for `status`."""

    def __init__(self) -> None:
        self._reason = ""
        self("The watcher has started.")

    def __call__(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            _log.info(reason)
            draft = _STATUS.with_suffix(".new")
            draft.write_text(json.dumps({"version": STATUS_VERSION, "pid": os.getpid(), "reason": reason}))
            draft.replace(_STATUS)


def _clear_up() -> None:
    from pyroute2 import IPRoute

    from slurm_plugin.node.bandwidth.link import remove_rationing

    with _lock() as is_mine, IPRoute() as kernel:
        if is_mine:
            if remove_rationing(kernel):
                _log.info("Removed the traffic rules that a watcher had left.")
            _STATUS.unlink(missing_ok=True)


def _has_jobs() -> bool:
    return _JOBS.is_dir() and any(_JOBS.iterdir())


@contextmanager
def _lock_file() -> Iterator[int]:
    descriptor = os.open(_LOCK, os.O_RDWR | os.O_CREAT, 0o600)  # Whoever can open a file can lock it.
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _lock() -> Iterator[bool]:
    with _lock_file() as descriptor:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_mine = True
        except BlockingIOError:
            is_mine = False
        yield is_mine


def _watcher_pid() -> int | None:
    """The kernel's word on who holds the lock, which is never stale."""
    with _lock_file() as descriptor:
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    kind, *_, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
