"""Putting back every limit and job as it was found."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from slurm_plugin.controller.apply import apply
from slurm_plugin.controller.finding import some
from slurm_plugin.controller.ledger import Ledger, OpenRequeue, Stage
from slurm_plugin.controller.limits import ceilings, reconcile
from slurm_plugin.controller.outcome import Outcome, Report, Result
from slurm_plugin.controller.requeues import finish_requeues, runs_on
from slurm_plugin.controller.store import Store
from slurm_plugin.model.cluster import GpuCounts
from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.interface import Cluster
from slurm_plugin.model.job import ANYWHERE, Job, Obstacle, State, Steering
from slurm_plugin.model.plan import Action, EditJob, SetLimit

REASON = "fairpack lets go"
# Jobs start and arrays split while they are being put back, and one pass then misses some.
MAX_PASSES = 3


class Releasable(Cluster, Protocol):
    def read_queue(self) -> Sequence[Job]:
        """The jobs of a snapshot. Unlike `read`, this works while slurmdbd is down."""

    def read_limits_of_all(self) -> GpuCounts:
        """With an entry for each account that can have managed limits, even if it has none."""

    def read_boot_s(self) -> float:
        """When slurmctld last started."""


def reopen_undone_requeues(cluster: Releasable, ledger: Ledger) -> None:
    """slurmctld saves its state only every few seconds, so a crash can bring back a released hold.

    It can also forget a stop, and then shows the job as running although its node has ended it.
    """
    stopping = {i: requeue for i, requeue in ledger.requeues.items() if requeue.stage is Stage.STOPPING}
    recent = ledger.released | stopping
    undone = {}
    for job in cluster.read_jobs(recent).values() if recent else ():
        if runs_on(recent[job.id], job):
            undone[job.id] = recent[job.id]._replace(stage=Stage.IN_DOUBT)
        elif job.obstacle is Obstacle.HELD and job.id not in stopping:
            undone[job.id] = recent[job.id]
    if undone:
        boot_s = cluster.read_boot_s()
        ledger.requeues |= {i: requeue for i, requeue in undone.items() if int(requeue.since_s) <= boot_s}


def release(
    cluster: Releasable, store: Store, now_s: float, report: Report, *, clear_limits: bool = False
) -> None:
    """Neither half needs a whole snapshot, or the other half: cycles may be failing for just that reason."""
    try:
        _release_jobs(cluster, store, now_s, report)
    except ClusterError:
        with suppress(ClusterError):
            _release_limits(cluster, store, now_s, report, clear_limits)
        raise
    _release_limits(cluster, store, now_s, report, clear_limits)


def _release_jobs(cluster: Releasable, store: Store, now_s: float, report: Report) -> None:
    """Jobs carry their own originals, so only their holds need the ledger, and nothing needs slurmdbd."""
    ledger = store.ledger
    reopen_undone_requeues(cluster, ledger)
    ledger.requeues = {job_id: _unplaced(requeue) for job_id, requeue in ledger.requeues.items()}
    outcomes = finish_requeues(cluster, store, now_s, letting_go=True)
    report.outcomes += outcomes
    for requeue in ledger.requeues.values():
        if all(outcome.action != requeue.action for outcome in outcomes):
            detail = "its requeue is under way; the next `run` or `release` finishes it"
            report.outcomes.append(Outcome(requeue.action, Result.BEGUN, detail))

    last_by_edit: dict[Action, Outcome] = {}
    for _ in range(MAX_PASSES):
        jobs = cluster.read_queue()
        if not (edits := list(_jobs_back(jobs))):
            break
        last_by_edit |= {outcome.action: outcome for outcome in apply(cluster, store, now_s, jobs, edits)}
    report.outcomes += last_by_edit.values()
    if not ledger.paused and (placed := [job.id for job in jobs if _runs_placed(job)]):
        report.notices.append(
            f"Running jobs keep their nodes and shards, even through a requeue: {some(placed)}. "
            "Until they have ended, run `fairpack release` again after any requeue, or use `fairpack pause`."
        )


def _release_limits(cluster: Releasable, store: Store, now_s: float, report: Report, clears: bool) -> None:
    limits = cluster.read_limits_of_all()
    reconcile(store.ledger, limits)
    found = {} if clears else ceilings(store.ledger, limits)
    report.outcomes += apply(cluster, store, now_s, (), list(_limits_back(limits, found)))
    _forget_restored(store.ledger, found)
    store.save_ledger()


def _unplaced(requeue: OpenRequeue) -> OpenRequeue:
    """No cycle will see to its partner, so it must not come back with a seat."""
    new = requeue.action.new._replace(place=ANYWHERE, seat=None)
    return requeue._replace(action=replace(requeue.action, new=new))


def _runs_placed(job: Job) -> bool:
    return job.state is not State.PENDING and job.steering.place != ANYWHERE


def _limits_back(limits: GpuCounts, found: GpuCounts) -> Iterator[SetLimit]:
    for account, now in sorted(limits.items()):
        before = found.get(account, {})
        for gpu_type in sorted({*now, *before}):
            if now.get(gpu_type) != before.get(gpu_type):
                yield SetLimit(account, gpu_type, now.get(gpu_type), before.get(gpu_type), REASON)


def _jobs_back(jobs: Iterable[Job]) -> Iterator[EditJob]:
    """Only pending jobs: a running one keeps its GPUs, and the time limit that goes with them."""
    for job in jobs:
        as_asked = Steering(job.request.named_type, job.asked_limit_s)
        if job.state is State.PENDING and job.steering != as_asked:
            yield EditJob(job.id, job.steering, as_asked, REASON)


def _forget_restored(ledger: Ledger, found: GpuCounts) -> None:
    for account, owned_by_type in list(ledger.limits.items()):
        for gpu_type, owned in list(owned_by_type.items()):
            if owned.written == owned.intended == found.get(account, {}).get(gpu_type):
                del owned_by_type[gpu_type]
        if not owned_by_type:
            del ledger.limits[account]
