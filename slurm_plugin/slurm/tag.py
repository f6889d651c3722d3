"""fairpack's note in a job's AdminComment, which only Slurm's admins can write.

    the site's own text [fairpack/1 gave_type=a100 asked_limit_s=3600 gave_limit_s=7200 profile=resnet]

A `gave_` value is fairpack's only while the job still has it: any other is its owner's edit, and binds.
`gave_type` also says that the owner named no type. lua/fairpack/tag.lua writes the first tag.

Slurm does not let the plugin rewrite the tag during an owner's edit. Where that leaves the tag wrong about
who chose the type, the plugin marks the request itself, with a zero before the count: `gres/gpu:a100:02`.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_plugin.model.job import NO_DIRECTIVES, Directives, Load, Strategy
from slurm_plugin.model.words import quote, unquote
from slurm_plugin.slurm.gres import parse_gres
from slurm_plugin.slurm.squeue import GRES_FIELDS
from slurm_plugin.slurm.values import parse_hostlist

_TAG = re.compile(r" ?\[fairpack/1((?: [\w.+%,:=-]+)*)\]", re.ASCII)
UNLIMITED_S = -1


class Tag(NamedTuple):
    gave_type: str | None = None
    asked_limit_s: int | None = None
    gave_limit_s: int | None = None
    site_factor: int = 0  # squeue cannot show it
    ran_on: str | None = None
    ran_on_restarts: int = 0  # the job's count of restarts for which `ran_on` is true
    partitions: tuple[str, ...] = ()  # squeue shows only one while the job runs
    spreads: bool = False  # no --nodes, which squeue shows as --nodes=1
    appends: bool = False  # --open-mode=append, which squeue cannot show
    fits_shards: bool = False  # it has no `share` line, and the plugin saw nothing against one in its script
    asked_max_nodes: int | None = None  # the top of a range of nodes, which squeue can confuse with a guess
    directives: Directives = NO_DIRECTIVES

    # A seat and a place, and what they stand in for: see rewrites.py.
    shards: int = 0
    partner: str = ""
    strategy: str | None = None  # the job's script reads this
    seat_restarts: int = 0  # the run that the seat was given for
    asked_gpu: tuple[tuple[str, str], ...] = ()  # such as ("TresPerJob", "gres/gpu:a100:1")
    only_nodes: str | None = None
    pins: bool = False  # ReqNodeList is fairpack's too
    asked_excluded: str = ""
    gave_excluded_crc: int = 0
    max_nodes: int | None = None
    deferred_until_s: int = 0


NO_TAG = Tag()


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(unquote, text.split(",")))


def _amount(text: str) -> float:
    if not 0 <= (amount := float(text)) < math.inf:
        raise ValueError(text)
    return amount


def _speeds(text: str) -> tuple[tuple[str, float], ...]:
    return tuple((unquote(name), _amount(speed)) for name, speed in (p.split(":") for p in text.split(",")))


def _strategies(text: str) -> tuple[Strategy, ...]:
    triples = (item.split(":") for item in text.split(","))
    return tuple(Strategy(unquote(name), int(mib), _amount(speed)) for name, mib, speed in triples)


def _hostlist(text: str) -> str:
    parse_hostlist(hostlist := unquote(text))
    return hostlist


def _gpu_entries(text: str) -> tuple[tuple[str, str], ...]:
    entries = tuple((field, unquote(gpu)) for field, gpu in (item.split(":") for item in text.split(",")))
    if not all(field in GRES_FIELDS and parse_gres(gpu) for field, gpu in entries):
        raise ValueError(text)
    return entries


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(
        ["gave_type", "ran_on", "profile", "signal", "partner", "strategy", "asked_excluded"], unquote
    ),
    **dict.fromkeys(["asked_limit_s", "gave_limit_s", "site_factor", "ran_on_restarts"], int),
    **dict.fromkeys(["gpu_mem_mib", "grace_s", "shards", "seat_restarts"], int),
    **dict.fromkeys(["asked_max_nodes", "max_nodes", "gave_excluded_crc", "deferred_until_s"], int),
    **dict.fromkeys(["spreads", "appends", "movable", "share", "planned", "pins", "fits_shards"], "1".__eq__),
    **dict.fromkeys(["partitions", "types"], _names),
    "speeds": _speeds,
    "strategies": _strategies,
    "spread_cost": _amount,
    "load": Load,
    "asked_gpu": _gpu_entries,
    "only_nodes": _hostlist,
}


@lru_cache(maxsize=8192)
def read_tag(admin_comment: str) -> Tag:
    """A word that is unknown or damaged is skipped."""
    values = {}
    for word in "".join(_TAG.findall(admin_comment)[-1:]).split():
        key, _, text = word.partition("=")
        try:
            values[key] = _READERS[key](text)
        except (KeyError, ValueError):
            continue
    directives = Directives(**{key: values.pop(key) for key in Directives._fields if key in values})
    return Tag(**values, directives=directives)


def with_tag(admin_comment: str, tag: Tag) -> str:
    """The comment with this tag in place of any other. A tag that says nothing is left out."""
    values = tag._asdict() | tag.directives._asdict()
    defaults = Tag._field_defaults | Directives._field_defaults
    words = [
        f"{key}={_text(value)}" for key, value in values.items() if key in _READERS and value != defaults[key]
    ]
    other_text = _TAG.sub("", admin_comment)
    return " ".join(filter(None, [other_text, f"[fairpack/1 {' '.join(words)}]" if words else ""]))


def _text(value: object, separator: str = ",") -> str:
    if isinstance(value, tuple):
        return separator.join(_text(item, ":") for item in value)
    return str(int(value)) if isinstance(value, bool) else quote(str(value))
