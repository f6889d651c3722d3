"""A saved snapshot: all that `decide` needs to plan a cycle again somewhere else."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from slurm_plugin.controller.inputs import refusal
from slurm_plugin.controller.plain import plain
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.plan import Memory
from slurm_plugin.model.text_files import read_json

VERSION = 1
MAX_SNAPSHOT_MIB = 256


@dataclass(frozen=True, slots=True)
class _Saved:
    snapshot: Snapshot
    memory: Memory = field(default_factory=Memory)


def snapshot_text(snapshot: Snapshot, memory: Memory) -> str:
    return json.dumps({"fairpack_snapshot": VERSION, **plain(_Saved(snapshot, memory))}) + "\n"


def load_snapshot(path: Path) -> tuple[Snapshot, Memory]:
    document = read_json(path, MAX_SNAPSHOT_MIB)
    version = document.get("fairpack_snapshot") if isinstance(document, dict) else None
    if version is None:
        raise FairpackError(f"{path} is not a snapshot. Save one with `fairpack snapshot`.")
    if version != VERSION:
        raise FairpackError(
            f"{path} is a snapshot of version {version!r}; this fairpack reads version {VERSION}."
        )
    try:
        saved = TypeAdapter(_Saved).validate_python(document)
    except ValidationError as error:
        raise refusal(path, error, {}) from None
    return saved.snapshot, saved.memory
