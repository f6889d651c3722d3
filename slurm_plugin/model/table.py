"""The table that each cycle publishes for the job_submit plugin and the sbatch wrapper.

Its text form has one record on a line: a kind, a name, then `key=value` words. Names are percent-encoded, and
readers skip kinds and keys that they do not know. Partitions come last, each followed by its shapes.
lua/fairpack/published.lua is the other reader.

The wrapper imports this module on a submission, so it uses only light parts of the standard library.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from slurm_plugin.model.cluster import GpuType, JobDefaults
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.words import quote, unquote

HEADER = "fairpack-table 1"


@dataclass(frozen=True, slots=True)
class Shape:
    """Usable nodes of a partition that are alike. A node with two GPU types is in two shapes."""

    gpu_type: str
    gpus: int  # on each node
    nodes: int
    cpus: int = 0
    memory_mib: int = 0
    sockets: int = 1
    features: tuple[str, ...] = ()
    free_gpus: tuple[int, ...] = ()  # for each node that has any


@dataclass(frozen=True, slots=True)
class PartitionEntry:
    name: str
    types: tuple[str, ...]  # those of drained and reserved nodes too
    shapes: tuple[Shape, ...] = ()
    is_default: bool = False
    max_time_s: int | None = None
    has_untyped_gpus: bool = False
    defaults: JobDefaults = field(default_factory=JobDefaults)


@dataclass(frozen=True, slots=True)
class Table:
    expires_s: int
    types: Mapping[str, GpuType]
    partitions: Mapping[str, PartitionEntry]
    profiles: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    denying_qos: tuple[str, ...] = ()  # with DenyOnLimit, under which a typed limit could refuse a job
    needs_every_partition: bool = False  # EnforcePartLimits=ALL
    movable_partitions: tuple[str, ...] = ()  # the admin's rule, which the wrapper must plan for
    movable_qos: tuple[str, ...] = ()
    packs: bool = False  # shards are then fairpack's to ask for
    share_partitions: tuple[str, ...] = ()
    share_qos: tuple[str, ...] = ()
    defers_loads: bool = False  # a job with a `load=` line waits for a cycle to place it
    defers_spread_cost: float | None = None  # as does one whose `spread-cost=` is at least this

    def to_text(self) -> str:
        return "\n".join([HEADER, *self._records(), "end"]) + "\n"

    def _records(self) -> Iterator[str]:
        yield _record(
            "cluster",
            "-",
            expires_s=self.expires_s,
            denying_qos=self.denying_qos,
            needs_every_partition=self.needs_every_partition,
            movable_partitions=self.movable_partitions,
            movable_qos=self.movable_qos,
            packs=self.packs,
            share_partitions=self.share_partitions,
            share_qos=self.share_qos,
            defers_loads=self.defers_loads,
            defers_spread_cost=self.defers_spread_cost,
        )
        for kind in self.types.values():
            yield _record(
                "type", kind.name, speed=kind.speed, memory_mib=kind.memory_mib, is_slice=kind.is_slice
            )
        for name, speeds in self.profiles.items():
            yield _record("profile", name, types=tuple(speeds), speeds=tuple(speeds.values()))
        for entry in self.partitions.values():
            yield _record(
                "partition",
                entry.name,
                types=entry.types,
                is_default=entry.is_default,
                max_time_s=entry.max_time_s,
                has_untyped_gpus=entry.has_untyped_gpus,
                **entry.defaults._asdict(),
            )
            for shape in entry.shapes:
                yield _record("shape", entry.name, **{key: getattr(shape, key) for key in Shape.__slots__})

    @classmethod
    def from_text(cls, text: str) -> "Table":
        lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines() if line.strip()]
        if lines[:1] != [HEADER]:
            raise FairpackError(f'The published table does not begin with "{HEADER}".')
        if lines[-1] != "end":
            raise FairpackError("The published table is cut short.")
        try:
            return _table(_Record(line) for line in lines[1:-1])
        except (KeyError, ValueError) as error:
            raise FairpackError(f"The published table is damaged: {error!r}.") from None


def _record(kind: str, name: str, **values: object) -> str:
    words = (f"{key}={_text(value)}" for key, value in values.items() if value not in (None, ()))
    return " ".join([kind, quote(name), *words])


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(int(value)) if isinstance(value, bool) else quote(str(value))


class _Record:
    def __init__(self, line: str) -> None:
        self.kind, name, *words = line.split()
        self.name = unquote(name)
        self.values: dict[str, str] = dict(re.findall(r"(\S+?)=(\S*)", " ".join(words)))

    def number(self, key: str) -> int | None:
        return int(self.values[key]) if key in self.values else None

    def amount(self, key: str) -> float | None:
        return float(self.values[key]) if key in self.values else None

    def flag(self, key: str) -> bool:
        return self.values.get(key) == "1"

    def items(self, key: str) -> tuple[str, ...]:
        return tuple(unquote(item) for item in self.values.get(key, "").split(",") if item)


def _table(records: Iterable[_Record]) -> Table:
    by_kind: dict[str, list[_Record]] = {}
    for record in records:
        by_kind.setdefault(record.kind, []).append(record)
    partitions = {record.name: _partition(record) for record in by_kind.get("partition", ())}
    for record in by_kind.get("shape", ()):
        entry = partitions[record.name]
        partitions[record.name] = replace(entry, shapes=(*entry.shapes, _shape(record)))
    [cluster] = by_kind["cluster"]
    return Table(
        expires_s=int(cluster.values["expires_s"]),
        types={record.name: _gpu_type(record) for record in by_kind.get("type", ())},
        partitions=partitions,
        profiles={
            record.name: dict(zip(record.items("types"), map(float, record.items("speeds")), strict=True))
            for record in by_kind.get("profile", ())
        },
        denying_qos=cluster.items("denying_qos"),
        needs_every_partition=cluster.flag("needs_every_partition"),
        movable_partitions=cluster.items("movable_partitions"),
        movable_qos=cluster.items("movable_qos"),
        packs=cluster.flag("packs"),
        share_partitions=cluster.items("share_partitions"),
        share_qos=cluster.items("share_qos"),
        defers_loads=cluster.flag("defers_loads"),
        defers_spread_cost=cluster.amount("defers_spread_cost"),
    )


def _gpu_type(record: _Record) -> GpuType:
    return GpuType(record.name, record.amount("speed"), record.number("memory_mib"), record.flag("is_slice"))


def _partition(record: _Record) -> PartitionEntry:
    return PartitionEntry(
        name=record.name,
        types=record.items("types"),
        is_default=record.flag("is_default"),
        max_time_s=record.number("max_time_s"),
        has_untyped_gpus=record.flag("has_untyped_gpus"),
        defaults=JobDefaults(*(record.number(key) or 0 for key in JobDefaults._fields)),
    )


def _shape(record: _Record) -> Shape:
    return Shape(
        gpu_type=unquote(record.values["gpu_type"]),
        features=record.items("features"),
        free_gpus=tuple(map(int, record.items("free_gpus"))),
        **{key: int(record.values[key]) for key in ("gpus", "nodes", "cpus", "memory_mib", "sockets")},
    )
