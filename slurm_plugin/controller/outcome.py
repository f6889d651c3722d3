"""What became of an action."""

from enum import StrEnum
from typing import NamedTuple

from slurm_plugin.model.plan import Action


class Result(StrEnum):
    DONE = "done"  # written, and read back
    BEGUN = "begun"  # a requeue that a later cycle finishes
    SKIPPED = "skipped"  # the cluster had moved on, so it no longer made sense
    FAILED = "failed"
    UNKNOWN = "unknown"  # in the journal only: the cycle has not got there, or was killed


class Outcome(NamedTuple):
    action: Action
    result: Result
    detail: str = ""
