"""The state file: the undo log, the policy state, the profiles, the journal and the history of standings."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from slurm_plugin.files.atomic import write_atomically
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.job import Job
from slurm_plugin.model.plan import Action, EditJob, PolicyState, Requeue, SetLimit, Standing
from slurm_plugin.model.profile import Evidence, Key
from slurm_plugin.profiles.library import Library
from slurm_plugin.state.bookmarks import Bookmarks
from slurm_plugin.state.migrations import policy_state_from_version_1
from slurm_plugin.state.outcome import Outcome, Result
from slurm_plugin.state.undo_log import UndoLog

if TYPE_CHECKING:
    from slurm_plugin.profiles.estimator import Estimator

SCHEMA_VERSION = 1
JOURNAL_ENTRIES = 20_000
HISTORY_STEP_S = 15 * 60
HISTORY_POINTS = 14 * 24 * 4
LOST_UNDO_LOG = (
    "The record of limits as found is lost too, so a limit counts as yours unless Slurm has fairpack's note "
    "beside it. If one of fairpack's is left, run `fairpack release --clear-limits`."
)

_SCHEMA = f"""
BEGIN;
CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE journal (
    id INTEGER PRIMARY KEY, at_s REAL NOT NULL, kind TEXT NOT NULL, action BLOB NOT NULL,
    result TEXT NOT NULL, detail TEXT NOT NULL
);
CREATE TABLE history (id INTEGER PRIMARY KEY, at_s REAL NOT NULL, standings BLOB NOT NULL);
CREATE TABLE profiles (key BLOB PRIMARY KEY, evidence BLOB NOT NULL);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class StateError(FairpackError):
    """The state file cannot be used."""


class DamagedStateError(StateError):
    """The state file holds something other than what fairpack wrote."""


class JournalEntry(NamedTuple):
    at_s: float
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class _Spare:
    version: int
    ledger: UndoLog  # the name that it is stored under


_T = TypeVar("_T")
_UNDO_LOG = TypeAdapter(UndoLog)
_SPARE = TypeAdapter(_Spare)
_ANY: TypeAdapter[object] = TypeAdapter(object)
_POLICY_STATE = TypeAdapter(PolicyState)
_BOOKMARKS, _KEY, _EVIDENCE = TypeAdapter(Bookmarks), TypeAdapter(Key), TypeAdapter(Evidence)
_TIME: TypeAdapter[float | None] = TypeAdapter(float | None)
_STANDINGS = TypeAdapter(tuple[Standing, ...])
_ACTIONS: dict[str, TypeAdapter[Any]] = {k.__name__: TypeAdapter(k) for k in (SetLimit, EditJob, Requeue)}


class Store:
    """Without a path it lives in memory. Whoever writes to a file holds the lock."""

    def __init__(self, path: Path | None = None, *, as_copy: bool = False) -> None:
        """A copy lives in memory too: it needs no lock, and leaves the file alone."""
        self.path = path
        self.notices: list[str] = []
        self.file = None if as_copy else path
        # These two are kept so that one cycle's work serves a simulation's next.
        self.estimator: Estimator | None = None
        self.informed_jobs: dict[str, tuple[Job, Job]] = {}  # by id: as it was read, and with its traits
        with self._explained():
            if self.file:
                self.file.touch(mode=0o600)
            self._db = sqlite3.connect(self.file or ":memory:")
        try:
            with self._explained():
                if as_copy and path and path.exists():
                    if not os.access(path, os.R_OK):
                        owner = path.owner()
                        raise StateError(f"Only {owner} can read the state file {path}. Run this as {owner}.")
                    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
                        file.backup(self._db)
                self._check_schema()
                self.undo_log = (
                    self._load("ledger", _UNDO_LOG) or (path and _spare_undo_log(path)) or UndoLog()
                )
                self.policy_state = self._load_policy_state()
                self.succeeded_at_s = self._load("succeeded_at_s", _TIME)
        except StateError:
            self.close()
            raise

    @classmethod
    def salvaging(cls, path: Path) -> Self:
        """Open the file. A damaged one is set aside, and the undo log is taken from its spare copy."""
        try:
            return cls(path)
        except DamagedStateError as damage:
            aside = path.with_name(f"{path.name}.damaged")
            try:
                path.replace(aside)
                path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
            except OSError as error:
                raise StateError(f"{damage} It cannot be set aside: {error.strerror}.") from error
            store = cls(path)
            store.notices.append(f"{damage} It is now {aside}, and a new one has been started.")
            if _spare_undo_log(path) is None:
                store.notices.append(LOST_UNDO_LOG)
            return store

    @classmethod
    def remains_of(cls, path: Path) -> Self:
        """A copy of the file or, if it cannot even be read, a store with at most the spare undo log."""
        with suppress(StateError):
            return cls(path, as_copy=True)
        store = cls()
        with suppress(OSError):
            if undo_log := _spare_undo_log(path):
                store.undo_log = undo_log
                return store
        store.notices.append(LOST_UNDO_LOG)
        return store

    @cached_property
    def library(self) -> Library:
        """A profile that cannot be understood is learned again."""
        profiles = []
        with self._explained():
            for (evidence,) in self._db.execute("SELECT evidence FROM profiles ORDER BY key").fetchall():
                with suppress(ValidationError):
                    profiles.append(_EVIDENCE.validate_json(evidence))
        return Library(profiles)

    @cached_property
    def bookmarks(self) -> Bookmarks:
        with self._explained(), suppress(ValidationError):
            return self._load("bookmarks", _BOOKMARKS) or Bookmarks()
        return Bookmarks()

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def save_undo_log(self) -> None:
        with self._explained():
            # The spare goes first: it is read only when the file is lost, and must never know less.
            if self.file:
                spare = _SPARE.dump_json(_Spare(SCHEMA_VERSION, self.undo_log))
                write_atomically(spare_path(self.file), spare, mode=0o600)
            with self._db:
                self._put("ledger", _UNDO_LOG.dump_json(self.undo_log))

    def save_decision(self, now_s: float, policy_state: PolicyState, standings: tuple[Standing, ...]) -> None:
        self.policy_state = policy_state
        with self._explained(), self._db:
            if self.file:
                self._put("policy_state", _POLICY_STATE.dump_json(policy_state))
            last = self._db.execute("SELECT id, at_s FROM history ORDER BY id DESC LIMIT 1").fetchone()
            if last and abs(now_s - last[1]) < HISTORY_STEP_S:
                return
            active = _STANDINGS.dump_json(tuple(s for s in standings if s.share or s.used or s.waiting))
            self._db.execute("INSERT INTO history (at_s, standings) VALUES (?, ?)", (now_s, active))
            if last:
                self._db.execute("DELETE FROM history WHERE id <= ?", (last[0] + 1 - HISTORY_POINTS,))

    def save_learning(self) -> None:
        if self.file:
            with self._explained(), self._db:
                self._put("bookmarks", _BOOKMARKS.dump_json(self.bookmarks))
                for key in self.library.unsaved:
                    self._db.execute("DELETE FROM profiles WHERE key = ?", (_KEY.dump_json(key),))
                    if evidence := self.library.get(key):
                        row = _KEY.dump_json(key), _EVIDENCE.dump_json(evidence)
                        self._db.execute("INSERT INTO profiles VALUES (?, ?)", row)
        self.library.unsaved.clear()

    def save_success(self, now_s: float) -> None:
        self.succeeded_at_s = now_s
        with self._explained(), self._db:
            self._put("succeeded_at_s", _TIME.dump_json(now_s))

    def record_intent(self, now_s: float, actions: Sequence[Action]) -> dict[Action, int]:
        """Journal actions before they are tried. Returns the entry of each."""
        with self._explained(), self._db:
            (last,) = self._db.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()
            entries = {action: entry for entry, action in enumerate(actions, last + 1)}
            rows = [
                (entry, now_s, kind := type(action).__name__, _ACTIONS[kind].dump_json(action))
                for action, entry in entries.items()
            ]
            self._db.executemany(f"INSERT INTO journal VALUES (?, ?, ?, ?, '{Result.UNKNOWN}', '')", rows)
            self._db.execute("DELETE FROM journal WHERE id <= ?", (last + len(actions) - JOURNAL_ENTRIES,))
        return entries

    def record_outcomes(self, entries: dict[Action, int], outcomes: Sequence[Outcome]) -> None:
        rows = [(result.value, detail, entries[action]) for action, result, detail in outcomes]
        with self._explained(), self._db:
            self._db.executemany("UPDATE journal SET result = ?, detail = ? WHERE id = ?", rows)

    def journal(self, newest: int = JOURNAL_ENTRIES) -> list[JournalEntry]:
        """Oldest first."""
        query = "SELECT at_s, kind, action, result, detail FROM journal ORDER BY id DESC LIMIT ?"
        with self._explained():
            rows = self._db.execute(query, (newest,)).fetchall()
            return [
                JournalEntry(at_s, Outcome(_ACTIONS[kind].validate_json(action), Result(result), detail))
                for at_s, kind, action, result, detail in reversed(rows)
            ]

    def history(self) -> list[tuple[float, tuple[Standing, ...]]]:
        """The standings of active accounts over time, oldest first."""
        with self._explained():
            rows = self._db.execute("SELECT at_s, standings FROM history ORDER BY id").fetchall()
            return [(at_s, _STANDINGS.validate_json(standings)) for at_s, standings in rows]

    def _check_schema(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(_SCHEMA)
        elif version != SCHEMA_VERSION:
            raise StateError(
                f"The state file {self.path} has version {version}, and this fairpack reads version "
                f"{SCHEMA_VERSION}. Use the release of fairpack that wrote it."
            )
        is_whole = self._db.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
        if not is_whole or _columns(self._db) != _proper_columns():
            raise DamagedStateError(f"The state file {self.path} is damaged.")

    def _load_policy_state(self) -> PolicyState:
        try:
            if state := self._load("policy_state", _POLICY_STATE):
                return state
            return _POLICY_STATE.validate_python(
                policy_state_from_version_1(self._load("memory", _ANY) or {})
            )
        except ValidationError:  # Another release wrote it. Only the fair-share deficits are lost.
            return PolicyState()

    def _load(self, name: str, adapter: TypeAdapter[_T]) -> _T | None:
        row = self._db.execute("SELECT body FROM documents WHERE name = ?", (name,)).fetchone()
        return adapter.validate_json(row[0]) if row else None

    def _put(self, name: str, body: bytes) -> None:
        self._db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (name, body))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"Cannot use the state file {self.path}: {error.strerror}.") from error
        except (sqlite3.DatabaseError, ValidationError, UnicodeDecodeError) as error:
            # The generic code stands for the likes of "no such table". The others blame the disk or a lock.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise StateError(f"Cannot use the state file {self.path}: {error}.") from error
            raise DamagedStateError(f"The state file {self.path} is damaged.") from error


def _columns(database: sqlite3.Connection) -> set[tuple[object, ...]]:
    return set(database.execute("SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c"))


@cache
def _proper_columns() -> set[tuple[object, ...]]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        return _columns(database)


def spare_path(state_path: Path) -> Path:
    return state_path.with_name(f"{state_path.name}.ledger.json")


def _spare_undo_log(state_path: Path) -> UndoLog | None:
    try:
        spare = _SPARE.validate_json(spare_path(state_path).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    return spare.ledger if spare.version == SCHEMA_VERSION else None
