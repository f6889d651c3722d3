"""The commands of a compute node."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from slurm_plugin.cli.options import say, settings_from, settings_option
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.node import mps, records
from slurm_plugin.report.text import printable

STEP_LIMIT_S = 25

_log = logging.getLogger(records.__package__)


@click.group()
def node() -> None:
    """CUDA MPS and bandwidth rationing, on a compute node."""


@node.command()
@settings_option
def prolog(settings_path: Path | None) -> None:
    """For Slurm's Prolog: start what the settings turn on. It never fails."""
    records.start_logging()
    with _harmless("Prolog"):
        settings = settings_from(settings_path, required=True)
        if settings.mps.enable:
            mps.start(os.environ, records.MPS_FOLDER)


@node.command("task-prolog")
def task_prolog() -> None:
    """For Slurm's TaskProlog: let a job with shards join MPS. It never fails."""
    with _harmless("TaskProlog"):
        for name, value in mps.variables(os.environ, records.MPS_FOLDER).items():
            say(f"export {name}={value}")


@node.command()
@settings_option
def epilog(settings_path: Path | None) -> None:
    """For Slurm's Epilog: stop what no job needs any longer, whatever the settings. It never fails."""
    records.start_logging()
    with _harmless("Stopping MPS"):
        mps.stop(os.environ, records.MPS_FOLDER)


@contextmanager
def _harmless(step: str) -> Iterator[None]:
    """A hook that fails or hangs drains the node, and nothing here is worth that."""

    def give_up(*_: object) -> None:
        raise FairpackError(f"It took over {STEP_LIMIT_S} s.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(STEP_LIMIT_S)
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, FairpackError | OSError) else repr(error)
        _log.error(printable(f"{step} failed for job {os.environ.get('SLURM_JOB_ID', '?')}: {cause}"))
    finally:
        signal.alarm(0)
