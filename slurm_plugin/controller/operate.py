"""What the commands do around a cycle or a release: the lock, the state file and the published files."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from slurm_plugin.controller.credits import with_credits
from slurm_plugin.controller.cycle import CycleResult, recall, run_cycle
from slurm_plugin.controller.inbox import ReportFolder
from slurm_plugin.controller.learning import estimator_of, learn
from slurm_plugin.controller.limits import limits_of_all, reconcile
from slurm_plugin.controller.lock import locked
from slurm_plugin.controller.metrics import Reading, metered
from slurm_plugin.controller.outcome import Outcome, Report, Result
from slurm_plugin.controller.profile_files import publish_profiles, republish_profiles
from slurm_plugin.controller.release import Releasable, release, reopen_undone_requeues
from slurm_plugin.controller.status import Mode, Status, publish_status
from slurm_plugin.controller.store import StateError, Store
from slurm_plugin.controller.table_files import expire_table, publish_table
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.interface import Cluster
from slurm_plugin.model.locations import TABLE_NAME
from slurm_plugin.model.plan import EditJob, Memory, SetLimit
from slurm_plugin.model.profile import Evidence
from slurm_plugin.model.settings import Enable, Settings
from slurm_plugin.policy.explain import explain

LONGEST_CYCLE_S = 600
LOCK_WAIT_S = LONGEST_CYCLE_S + 60
MOST_ODD_JOBS = 2  # if more edits than this fail and none lands, the fault is not in the jobs

Connect = Callable[[Settings], Releasable]


def run(connect: Connect, settings: Settings, report: Report) -> None:
    """One cycle."""
    with (
        locked(settings.paths.state),
        metered(settings.paths.metrics, report) as reading,
        Store.salvaging(settings.paths.state) as store,
        _telling(store, report),
    ):
        ledger = store.ledger
        if ledger.paused or _gives_something_up(ledger.settings, settings):
            _release(connect, store, ledger.settings or settings, report)
            if report.failures:
                return
        if ledger.settings != settings:
            ledger.settings = settings
            store.save_ledger()

        observing = settings.model_copy(update={"enable": Enable()})
        if ledger.is_on_probation:
            # A cycle that fails only after its writes would restart jobs just for the watchdog to undo it.
            _cycle(connect(observing), store, observing, report, reading)
        in_force = observing if ledger.paused else settings
        if (at_s := _cycle(connect(in_force), store, in_force, report, reading)) is not None:
            store.save_success(at_s)
            if ledger.is_on_probation:
                ledger.is_on_probation = False
                store.save_ledger()
            reading.is_success = True


def _cycle(
    cluster: Releasable, store: Store, in_force: Settings, report: Report, reading: Reading
) -> float | None:
    """Returns its time, if it was a success."""
    inbox = ReportFolder(in_force.paths.publish)
    reopen_undone_requeues(cluster, store.ledger)
    result = run_cycle(cluster, store, in_force, inbox=inbox)
    report.outcomes += result.outcomes
    report.notices += result.notices

    snapshot = result.snapshot
    # Before publishing, which may need the room.
    if in_force.learning.reports:
        report.notices += inbox.tidy()
    else:
        inbox.sweep(snapshot.now_s)
    passive: Mode = "paused" if store.ledger.paused else "observing"
    mode: Mode = passive if in_force.enable == Enable() else "steering"
    reasons = explain(snapshot, result.memory, in_force)
    off = switches_off(store.ledger.settings or in_force)
    status = Status(snapshot.now_s, mode, off, result.plan.standings, reasons)
    reading.status, reading.hides_standings = status, snapshot.private_usage
    is_success = _keeps_control(result.outcomes)
    _publish(in_force, store, result, status, is_success=is_success)
    return snapshot.now_s if is_success else None


def let_go(
    connect: Connect,
    settings: Settings | Path,
    report: Report,
    *,
    pause: bool = False,
    if_stale_s: int | None = None,
    clear_limits: bool = False,
) -> None:
    """Undo everything. Given only the state file's path, it uses the settings of the last cycle."""
    state_path = settings if isinstance(settings, Path) else settings.paths.state

    def undo(store: Store) -> None:
        last_s = store.succeeded_at_s
        # A success in the future means that the clock jumped, and says nothing of now.
        if if_stale_s is not None and last_s is not None and abs(time.time() - last_s) <= if_stale_s:
            return
        current = None if isinstance(settings, Path) else settings
        last = store.ledger.settings
        in_force = last if last and (not current or _places(last) != _places(current)) else current
        if in_force is None:
            raise FairpackError(f"{state_path} holds no earlier settings to fall back on.")
        store.ledger.paused |= pause
        store.ledger.is_on_probation |= if_stale_s is not None
        store.save_ledger()
        _release(connect, store, in_force, report, clear_limits=clear_limits)
        with suppress(OSError):  # A full disk must not make a finished release look failed.
            publish_status(
                in_force.paths.publish, Status(time.time(), "paused" if store.ledger.paused else "released")
            )

    with locked(state_path, LOCK_WAIT_S):
        try:
            with Store.salvaging(state_path) as store, _telling(store, report):
                undo(store)
        except StateError as error:  # A release must go ahead, even if the disk fills half way through it.
            with Store.remains_of(state_path) as store:
                report.notices.append(f"{error} Going on without saving anything.")
                undo(store)
            if pause:
                raise FairpackError(
                    "All is put back, but the pause may not be saved. Remove the cron line instead."
                ) from None


def resume(settings: Settings) -> bool:
    """Returns whether it was paused."""
    with locked(settings.paths.state, LOCK_WAIT_S), Store.salvaging(settings.paths.state) as store:
        was_paused, store.ledger.paused = store.ledger.paused, False
        store.save_ledger()
    return was_paused


def add_evidence(settings: Settings, evidence: Sequence[Evidence]) -> None:
    """For the admin, who may speak for the site and for any user."""
    with locked(settings.paths.state, LOCK_WAIT_S), Store.salvaging(settings.paths.state) as store:
        for each in evidence:
            store.library.add(replace(each, at_s=time.time()))
        store.save_learning()
        republish_profiles(settings, store.library)


def look(cluster: Cluster, settings: Settings) -> tuple[Snapshot, Memory, list[str]]:
    """What the next cycle would decide from, and notices. Writes nothing, anywhere."""
    snapshot = cluster.read()
    try:
        store, notices = Store(settings.paths.state, as_copy=True), []
    except StateError as error:
        store, notices = Store(), [f"{error} This takes no account of earlier cycles."]
    with store:
        reconcile(store.ledger, limits_of_all(snapshot))
        notices += store.ledger.untold
        if store.ledger.paused:
            notices.append("fairpack is paused, and changes nothing until `fairpack resume`.")
        snapshot, of_credits = with_credits(snapshot, settings, saves=False)
        snapshot, of_learning = learn(
            snapshot, cluster, store, settings, ReportFolder(settings.paths.publish)
        )
        return snapshot, recall(store, snapshot), notices + of_credits + of_learning


def switches_off(settings: Settings) -> tuple[str, ...]:
    return tuple(switch for switch, is_on in settings.enable if not is_on)


def _keeps_control(outcomes: Sequence[Outcome]) -> bool:
    """A job that cannot be edited harms only itself. Limits or types that are all stuck harm everyone."""
    failed = Counter(type(outcome.action) for outcome in outcomes if outcome.result is Result.FAILED)
    done = {type(outcome.action) for outcome in outcomes if outcome.result is Result.DONE}
    return not failed[SetLimit] and (EditJob in done or failed[EditJob] <= MOST_ODD_JOBS)


def _places(settings: Settings) -> object:
    """Where fairpack's changes are to be found."""
    return settings.limits, settings.paths.publish


def _gives_something_up(old: Settings | None, new: Settings) -> bool:
    """Whether new settings would leave changes behind that no cycle looks after."""
    if old is None or old.enable == Enable():
        return False
    turned_off = set(switches_off(new)) - set(switches_off(old))
    return bool(turned_off - {"requeues"}) or _places(old) != _places(new)


def _release(
    connect: Connect, store: Store, settings: Settings, report: Report, *, clear_limits: bool = False
) -> None:
    # First, so that the plugin steers no job behind our back.
    try:
        expire_table(settings.paths.publish)
    except OSError as error:
        report.notices.append(
            f"Cannot write in {settings.paths.publish}: {error.strerror}. The plugin may steer new jobs "
            "until its table expires."
        )
    release(connect(settings), store, time.time(), report, clear_limits=clear_limits)


@contextmanager
def _telling(store: Store, report: Report) -> Iterator[None]:
    """A manual change is reported once, even by a failing command. A kill or a full disk puts it off."""
    report.notices += store.notices
    try:
        yield
    finally:
        if untold := store.ledger.untold:
            store.ledger.untold = []
            with suppress(StateError):
                store.save_ledger()
                report.notices += untold


def _publish(
    settings: Settings, store: Store, result: CycleResult, status: Status, *, is_success: bool
) -> None:
    folder, snapshot, steers = settings.paths.publish, result.snapshot, settings.enable.gres_edits
    try:
        # A cycle that has lost control does not renew the table, so the plugin soon stops steering too.
        if is_success or not steers or not (folder / TABLE_NAME).exists():
            publish_table(folder, snapshot, settings, result.limits, steers=steers and is_success)
        publish_status(folder, status, snapshot)
        if snapshot.gpu_types:
            is_private = snapshot.private_jobs or snapshot.private_usage
            publish_profiles(folder, estimator_of(store, snapshot, settings), is_private=is_private)
    except OSError as error:
        raise FairpackError(f"Cannot publish in {folder}: {error.strerror}. Check paths.publish.") from None
