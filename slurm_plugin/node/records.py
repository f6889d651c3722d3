"""What fairpack keeps on a compute node. A reboot empties the folder, along with all that it describes."""

import logging
import os
from contextlib import suppress
from logging.handlers import WatchedFileHandler
from pathlib import Path

FOLDER = Path(os.environ.get("FAIRPACK_NODE_DIR", "/run/fairpack"))
MPS_FOLDER = FOLDER / "mps"
LOG = FOLDER / "node.log"
MAX_LOG_BYTES = 256 * 1024


class _Log(WatchedFileHandler):
    """Several processes append to it, so whichever finds it full sets it aside, and the others follow."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            if LOG.exists() and LOG.stat().st_size > MAX_LOG_BYTES:
                LOG.replace(LOG.with_suffix(".log.old"))
            super().emit(record)


def start_logging() -> None:
    """To standard error, which systemd keeps, and to the file, since Slurm keeps nothing of a Prolog's."""
    os.umask(0o022)
    with suppress(OSError):
        FOLDER.mkdir(parents=True, exist_ok=True)
    file = _Log(LOG, delay=True, errors="replace")
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger(__package__)
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler(), file]


def last_log_lines(count: int) -> list[str]:
    try:
        return LOG.read_text(errors="replace").splitlines()[-count:]
    except FileNotFoundError:
        return []
