"""Whose each socket is. The job comes from Slurm's process tree; a user's mark only divides a job."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
_STEP = re.compile(rb"slurmstepd: \[(\d+)\.")
_ROLE = re.compile(rb"(?:^|\0)FAIRPACK_ROLE=(server|worker)(?:\0|$)")
_SLURM_CLIENTS = {"srun", "sbcast", "sattach", "salloc"}  # they run inside jobs, but their traffic is Slurm's


class Task(NamedTuple):
    """A job's processes of one role on this node."""

    job: str
    role: str = ""

    def __str__(self) -> str:
        return f"job {self.job}'s {self.role}" if self.role else f"job {self.job}"


def socket_owners() -> dict[int, Task]:
    """By inode, for the sockets of jobs. Any process may end while this looks."""
    children, steps = defaultdict(list), {}
    for process in _PROC.glob("[0-9]*"):
        with suppress(OSError, ValueError):
            _state, parent, _rest = (process / "stat").read_bytes().rpartition(b")")[2].split(None, 2)
            children[parent.decode()].append(process)
            if job := _job_led_by(process):
                steps[process.name] = job

    def family(pid: str) -> Iterator[Path]:
        waiting = children.pop(pid, [])
        while waiting:
            if (process := waiting.pop()).name not in steps:
                yield process
                waiting += children.pop(process.name, [])

    owners: dict[int, Task] = {}
    for pid, job in steps.items():
        for process in family(pid):
            with suppress(OSError):
                if (process / "exe").readlink().name.removesuffix(" (deleted)") in _SLURM_CLIENTS:
                    continue
                if inodes := list(_sockets(process)):
                    mark = _ROLE.search((process / "environ").read_bytes())
                    owners |= dict.fromkeys(inodes, Task(job, mark[1].decode() if mark else ""))
    return owners


def _job_led_by(process: Path) -> str | None:
    """Anyone can name a process slurmstepd, but only root's is believed."""
    if process.stat().st_uid or not (title := _STEP.match((process / "cmdline").read_bytes())):
        return None
    # The folder of a process that forbids core dumps is root's too, whoever runs it.
    return title[1].decode() if b"\nUid:\t0\t" in (process / "status").read_bytes() else None


def _sockets(process: Path) -> Iterator[int]:
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            if (target := str(descriptor.readlink())).startswith("socket:["):
                yield int(target[8:-1])
