"""Putting back every limit and job as it was found."""

from collections.abc import Iterator

from slurm_plugin.controller.apply import apply
from slurm_plugin.controller.ledger import Ledger, Stage
from slurm_plugin.controller.limits import ceilings, reconcile
from slurm_plugin.controller.outcome import Outcome, Result
from slurm_plugin.controller.requeues import finish_requeues
from slurm_plugin.controller.store import Store
from slurm_plugin.model.cluster import GpuCounts, Snapshot
from slurm_plugin.model.interface import Cluster
from slurm_plugin.model.job import State, Steering
from slurm_plugin.model.plan import EditJob, SetLimit

REASON = "fairpack lets go"


def release(
    cluster: Cluster, store: Store, now_s: float, *, clear_limits: bool = False
) -> tuple[list[Outcome], list[str]]:
    """Returns what was done, and notices. Jobs carry their own originals, so they need no ledger."""
    ledger = store.ledger
    ledger.requeues = {i: r for i, r in ledger.requeues.items() if r.stage is not Stage.AWAITING_FELLOWS}
    # Before the full read, which also needs slurmdbd: a held job should not wait for that.
    outcomes = finish_requeues(cluster, store, now_s)
    snapshot = cluster.read()
    _, notices = reconcile(ledger, snapshot)
    found = {} if clear_limits else ceilings(ledger, snapshot.limits)
    outcomes += apply(cluster, store, snapshot, [*_limits_back(snapshot, found), *_jobs_back(snapshot)])
    _forget_restored(ledger, found)
    store.save_ledger()
    for requeue in ledger.requeues.values():
        if all(outcome.action != requeue.action for outcome in outcomes):
            detail = "its requeue is under way; the next `run` or `release` finishes it"
            outcomes.append(Outcome(requeue.action, Result.BEGUN, detail))
    return outcomes, notices


def _limits_back(snapshot: Snapshot, found: GpuCounts) -> Iterator[SetLimit]:
    for account in sorted(snapshot.accounts):
        now, before = snapshot.limits.get(account, {}), found.get(account, {})
        for gpu_type in sorted({*now, *before}):
            if now.get(gpu_type) != before.get(gpu_type):
                yield SetLimit(account, gpu_type, now.get(gpu_type), before.get(gpu_type), REASON)


def _jobs_back(snapshot: Snapshot) -> Iterator[EditJob]:
    """Only pending jobs: a running one keeps its GPUs, and the time limit that goes with them."""
    for job in snapshot.jobs:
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
