"""Starts and stops CUDA MPS, under which two jobs on one GPU run side by side and not in time slices.

An MPS daemon serves one Unix user at a time and makes any other wait, so each user has a daemon of their
own for each GPU. Prolog is not told whether a job holds shards or the whole GPU, so it starts a daemon for
both. The daemon does nothing until a program joins it, and only a job with shards is told where it is.

    FOLDER/UID-GPU/jobs/JOB     root's: the jobs that keep the daemon up
    FOLDER/UID-GPU/pipes/       the user's: the daemon's sockets and logs
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from slurm_plugin.model.errors import FairpackError

Environment = Mapping[str, str]

_CONTROL = "nvidia-cuda-mps-control"
_USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"  # Slurm gives Prolog and Epilog none
_TIMEOUT_S = 10
_QUIT_GRACE_S = 5
_UUID = re.compile(r"GPU-[0-9a-f-]+")


def start(environment: Environment, folder: Path) -> None:
    """In Prolog: see that the job's owner has a daemon for its GPU."""
    gpu = _only_gpu(environment)
    if gpu is None:
        return
    job, uid, gid = (_number(environment, f"SLURM_JOB_{name}") for name in ("ID", "UID", "GID"))
    home = folder / f"{uid}-{gpu}"
    with _locked(folder):
        _make_public(home / "jobs")
        (home / "jobs" / str(job)).touch()
        (home / "pipes").mkdir(mode=0o700, exist_ok=True)
        os.chown(home / "pipes", uid, gid)
        try:
            _control(environment, home, command="get_server_list")
        except FairpackError:  # never started, or crashed
            _control(environment, home, "-d")


def stop(environment: Environment, folder: Path) -> None:
    """In Epilog: stop the job's daemon, unless another job still has it."""
    for mark in list(folder.glob(f"*/jobs/{_number(environment, 'SLURM_JOB_ID')}")):
        home = mark.parent.parent
        with _locked(folder):
            if not mark.exists():
                continue
            if any(other != mark for other in mark.parent.iterdir()):
                mark.unlink()
                continue
            with suppress(FairpackError, FileNotFoundError):
                _control(environment, home, command=f"quit -t {_QUIT_GRACE_S}")
            _kill_remains(home)
            shutil.rmtree(home)


def variables(environment: Environment, folder: Path) -> dict[str, str]:
    """In TaskProlog: what lets a job with shards join its daemon. If that has died, CUDA runs without it."""
    if "SLURM_SHARDS_ON_NODE" not in environment or "SLURM_JOB_ID" not in environment:
        return {}
    if not Path(environment.get("CUDA_MPS_PIPE_DIRECTORY", folder)).is_relative_to(folder):
        return {}  # the job runs its own MPS
    mark = next(folder.glob(f"*/jobs/{_number(environment, 'SLURM_JOB_ID')}"), None)
    if mark is None:
        return {}
    # Under ConstrainDevices the job numbers GPUs otherwise than Prolog does: be sure that both mean one GPU.
    home = mark.parent.parent
    gpu = _gpu_of(home)
    if _only_gpu(environment) != gpu:
        return {}
    found = {"CUDA_MPS_PIPE_DIRECTORY": str(home / "pipes")}
    # A daemon calls its one GPU 0. The UUID is right with or without it, but some programs need a number.
    return found if environment["CUDA_VISIBLE_DEVICES"] == "0" else found | {"CUDA_VISIBLE_DEVICES": gpu}


def _only_gpu(environment: Environment) -> str | None:
    """The UUID of the job's GPU on this node. None if it has no GPU, several, or a MIG slice."""
    device = environment.get("CUDA_VISIBLE_DEVICES", "")
    if not (device.isdecimal() or _UUID.fullmatch(device)):
        return None
    query = ["nvidia-smi", f"--id={device}", "--query-gpu=uuid", "--format=csv,noheader"]
    uuid = _run(query, env={"PATH": _path(environment)})
    if not _UUID.fullmatch(uuid):
        raise FairpackError(f"nvidia-smi gave {uuid!r} as the UUID of GPU {device}.")
    return uuid


def _gpu_of(home: Path) -> str:
    return home.name.partition("-")[2]


def _control(environment: Environment, home: Path, *options: str, command: str = "") -> None:
    """Runs as the job's owner, so that root never opens anything in a user's folder."""
    pipes = home / "pipes"
    owner = pipes.stat()
    is_root = os.geteuid() == 0
    _run(
        [_CONTROL, *options],
        input=f"{command}\n".encode(),
        env={
            "PATH": _path(environment),
            "CUDA_VISIBLE_DEVICES": _gpu_of(home),
            "CUDA_MPS_PIPE_DIRECTORY": str(pipes),
            "CUDA_MPS_LOG_DIRECTORY": str(pipes),
        },
        cwd="/",
        start_new_session=True,  # Slurm kills Prolog's process group
        **({"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []} if is_root else {}),
    )


def _kill_remains(home: Path) -> None:
    """A daemon or server that did not quit would keep GPU memory. Only they have the badge."""
    badge = os.fsencode(f"CUDA_MPS_LOG_DIRECTORY={home / 'pipes'}")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_mps = (process / "comm").read_bytes().startswith(b"nvidia-cuda-mps")
            if is_mps and badge in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)


def _run(command: list[str], **options: Any) -> str:
    with tempfile.TemporaryFile() as output:  # a daemon would hold a pipe open
        try:
            done = subprocess.run(command, stdout=output, stderr=output, timeout=_TIMEOUT_S, **options)
        except subprocess.TimeoutExpired:
            raise FairpackError(f"{command[0]} did not answer in {_TIMEOUT_S} s.") from None
        except OSError as error:
            raise FairpackError(f"Cannot run {command[0]}, which MPS needs: {error.strerror}.") from None
        output.seek(0)
        text = output.read(1000).decode(errors="replace").strip()
    if done.returncode:
        raise FairpackError(f"{command[0]} failed with status {done.returncode}: {text or 'no message'}")
    return text


def _path(environment: Environment) -> str:
    return f"{environment['PATH']}:{_USUAL_PATH}" if environment.get("PATH") else _USUAL_PATH


def _number(environment: Environment, name: str) -> int:
    text = environment.get(name, "")
    if not text.isdecimal():
        raise FairpackError(f"{name} is {text!r}, and not a number. Slurm must run this command.")
    return int(text)


def _make_public(folder: Path) -> None:
    """Whatever the umask, since jobs must reach their pipes."""
    if not folder.is_dir():
        _make_public(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    _make_public(folder)
    # Private, because whoever can open a file can lock it.
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
