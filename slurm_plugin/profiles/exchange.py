"""How a user's commands hand in evidence and read profiles, through the published folder."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.profile import Estimate, Evidence, Progress

REPORTS_FOLDER, PROFILES_FOLDER, SITE_FILE = "reports", "profiles", "site.json"
PROGRESS_SUFFIX, EVIDENCE_SUFFIX = ".progress", ".evidence"
MOST_PROGRESS_BYTES, MOST_EVIDENCE_BYTES = 1024, 1024 * 1024


@dataclass(frozen=True, slots=True)
class HandedIn:
    evidence: tuple[Evidence, ...]
    version: Literal[1] = 1


@dataclass(frozen=True, slots=True)
class Published:
    estimates: tuple[Estimate, ...]
    version: Literal[1] = 1


PROGRESS, HANDED_IN, PUBLISHED = TypeAdapter(Progress), TypeAdapter(HandedIn), TypeAdapter(Published)


def hand_in(publish: Path, evidence: Sequence[Evidence]) -> None:
    """Leave evidence for the next cycle. It counts as the file's owner's, whichever user its keys name."""
    content = HANDED_IN.dump_json(HandedIn(tuple(evidence)))
    if len(content) > MOST_EVIDENCE_BYTES:
        raise FairpackError("That is over 1 MiB of profiles. Hand them in a few at a time.")
    try:
        HANDED_IN.validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise FairpackError(f"This profile cannot be stored: {fault['loc'][-1]}: {fault['msg']}.") from None
    draft = publish / REPORTS_FOLDER / f"{secrets.token_hex(12)}.draft"
    try:
        draft.write_bytes(content)
        draft.chmod(0o644)
        draft.replace(draft.with_suffix(EVIDENCE_SUFFIX))
    except OSError as error:
        raise FairpackError(
            f"Cannot write in {draft.parent}: {error.strerror}. `fairpack run` makes that folder "
            "while learning.reports is on."
        ) from None


def read_profiles(publish: Path, *, everyones: bool = False) -> list[Estimate]:
    """This user's profiles and then the site's, as of the last cycle. Or all that this user may see."""
    folder = publish / PROFILES_FOLDER
    paths = (
        sorted(folder.glob("*.json")) if everyones else [folder / f"{os.geteuid()}.json", folder / SITE_FILE]
    )
    estimates: list[Estimate] = []
    for path in paths:
        try:
            estimates += PUBLISHED.validate_json(path.read_bytes()).estimates
        except (FileNotFoundError, PermissionError):
            continue
        except ValidationError:
            raise FairpackError(f"{path} is damaged, or another release of fairpack wrote it.") from None
    return estimates
