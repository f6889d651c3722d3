"""Changing jobs' types, time limits and places in line."""

from collections.abc import Mapping, Sequence

from slurm_plugin.controller.outcome import Outcome, Result
from slurm_plugin.model.errors import ClusterError, NoAnswerError
from slurm_plugin.model.interface import Cluster
from slurm_plugin.model.job import Job, Seat
from slurm_plugin.model.plan import EditJob

# A silent slurmctld costs a whole timeout for each job. A refusal is quick, and says nothing of the next job.
MAX_SILENCES_IN_A_ROW = 3


def apply_edits(cluster: Cluster, planned: Mapping[str, Job], edits: Sequence[EditJob]) -> list[Outcome]:
    partner_ids = {edit.job_id: seat.partner_id for edit in edits if (seat := _new_seat(edit))}
    before = cluster.read_jobs({*(edit.job_id for edit in edits), *partner_ids.values()})
    outcomes: list[Outcome] = []
    tried: list[tuple[EditJob, str]] = []
    unedited: set[str] = set()
    silences = 0
    for edit in edits:
        unedited.add(edit.job_id)
        if change := change_since(planned[edit.job_id], before.get(edit.job_id)):
            outcomes.append(Outcome(edit, Result.SKIPPED, change))
        elif (partner := planned.get(partner_ids.get(edit.job_id, ""))) and _has_moved_on(partner, before):
            outcomes.append(
                Outcome(edit, Result.SKIPPED, f"job {partner.id} is no longer there to share with")
            )
        elif partner and partner.id in unedited:  # such as the time limit that would let it run slower
            outcomes.append(Outcome(edit, Result.SKIPPED, f"a change to job {partner.id} was not made"))
        elif silences == MAX_SILENCES_IN_A_ROW:
            outcomes.append(Outcome(edit, Result.SKIPPED, "Slurm did not answer to the edits before it"))
        else:
            try:
                cluster.steer(before[edit.job_id], edit.new)
                tried.append((edit, ""))
                unedited.remove(edit.job_id)
                silences = 0
            except ClusterError as error:
                tried.append((edit, str(error)))
                silences = silences + 1 if isinstance(error, NoAnswerError) else 0
    after = cluster.read_jobs([edit.job_id for edit, _ in tried]) if tried else {}
    for edit, problem in tried:
        outcomes.append(_read_back(edit, before[edit.job_id], after.get(edit.job_id), problem))
    return outcomes


def _new_seat(edit: EditJob) -> Seat | None:
    return None if edit.old.seat else edit.new.seat


def _has_moved_on(planned: Job, jobs: Mapping[str, Job]) -> bool:
    job = jobs.get(planned.id)
    return job is None or (job.state, job.restarts) != (planned.state, planned.restarts)


def change_since(planned: Job, job: Job | None) -> str | None:
    """How a job differs from the one that the plan was made for, if in any way that matters."""
    if job is None:
        return "the job has ended"
    if job.state is not planned.state:
        return f"the job is now {job.state}"
    if job.restarts != planned.restarts:
        return "the job has restarted"
    if _terms(job) != _terms(planned):
        return "the job has just been edited"
    return None


def _terms(job: Job) -> tuple[object, ...]:
    return job.request, job.steering, job.asked_limit_s, job.account, job.qos, job.requeueable


def _read_back(edit: EditJob, before: Job, job: Job | None, problem: str) -> Outcome:
    if job is None:
        return Outcome(edit, Result.SKIPPED, "the job has ended")
    if job.steering == edit.new:
        return Outcome(edit, Result.DONE)
    if job.state is not before.state:
        return Outcome(edit, Result.SKIPPED, f"the job is now {job.state}")
    if not problem and (job.request, job.asked_limit_s) != (before.request, before.asked_limit_s):
        return Outcome(edit, Result.SKIPPED, "the job has just been edited")
    return Outcome(edit, Result.FAILED, problem or "Slurm took the command, but shows other values")
