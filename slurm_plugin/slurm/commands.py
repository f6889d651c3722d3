"""The exact commands for each change. Nothing here runs one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from slurm_plugin.model.errors import ClusterError
from slurm_plugin.model.job import Job, Obstacle, State, Steering
from slurm_plugin.model.plan import Action, EditJob, SetLimit
from slurm_plugin.model.settings import Settings
from slurm_plugin.slurm.accounting import managed_qos_name
from slurm_plugin.slurm.rewrites import write_gres, write_place
from slurm_plugin.slurm.tag import UNLIMITED_S, Tag, read_tag, with_tag
from slurm_plugin.slurm.values import format_limit

Command = list[str]


def commands_for(
    action: Action, job: Job | None, settings: Settings, cluster_name: str = ""
) -> list[Command]:
    """`job` is the action's target as the snapshot has it, and None for a limit."""
    if isinstance(action, SetLimit):
        return set_limits([action], settings, cluster_name)
    if job is None:
        return []
    if isinstance(action, EditJob):
        return steer(job, action.new)
    warning = signal(job, job.directives.signal) if job.directives.signal else []
    held = replace(
        job, state=State.PENDING, obstacle=Obstacle.HELD, restarts=job.restarts + 1, ran_on=_runs_on(job)
    )
    return [*warning, *requeue_held(job), *steer(held, action.new), *resume(held)]


def set_limits(changes: Sequence[SetLimit], settings: Settings, cluster_name: str) -> list[Command]:
    """One command for all the accounts that get the same values. The rest of GrpTRES stays as it is."""
    entries: dict[str, list[str]] = defaultdict(list)
    for change in changes:
        entries[change.account].append(
            f"gres/gpu:{change.gpu_type}={-1 if change.new is None else change.new}"
        )
    accounts_by_value: dict[str, list[str]] = defaultdict(list)
    for account, words in entries.items():
        accounts_by_value[",".join(sorted(words))].append(account)

    def target(accounts: list[str]) -> list[str]:
        if settings.limits.on == "qos":
            return ["qos", "where", "name=" + ",".join(managed_qos_name(name, settings) for name in accounts)]
        return [
            "account",
            "where",
            "name=" + ",".join(accounts),
            *([f"cluster={cluster_name}"] * bool(cluster_name)),
        ]

    return [
        ["sacctmgr", "--immediate", "modify", *target(accounts), "set", f"GrpTRES={value}"]
        for value, accounts in accounts_by_value.items()
    ]


def steer(job: Job, new: Steering) -> list[Command]:
    """One update, so that the tag never disagrees with the job."""
    old = job.steering
    if new == old:
        return []
    if new.gpu_type != job.request.named_type and job.request.named_type:
        raise ClusterError(f"Job {job.id} keeps the type {job.request.named_type}, which its owner chose.")
    gres, tag = write_gres(job, new, _tag_after(job, new))
    place, tag = write_place(job, new.place, tag)
    fields = [f"{name}={text}" for name, text in (gres | place).items()]
    if new.time_limit_s != old.time_limit_s:
        fields.append(f"TimeLimit={format_limit(new.time_limit_s)}")
    if new.site_factor != old.site_factor:
        fields.append(f"SiteFactor={new.site_factor}")
    target = job.id
    if job.native.unlisted_tasks and new == Steering(job.request.named_type, job.asked_limit_s):
        array, _, task = job.id.partition("_")  # putting it back as found covers the tasks that it stands for
        target = f"{array}_[{task},{job.native.unlisted_tasks}]"
    return [_update(target, *fields, f"AdminComment={with_tag(job.native.admin_comment, tag)}")]


def _tag_after(job: Job, new: Steering) -> Tag:
    is_raised = new.time_limit_s != job.asked_limit_s
    gave_limit_s = -(-new.time_limit_s // 60) * 60 if new.time_limit_s else UNLIMITED_S
    is_as_found = new == Steering(job.request.named_type, job.asked_limit_s)
    return read_tag(job.native.admin_comment)._replace(
        asked_limit_s=job.asked_limit_s if is_raised else None,
        gave_limit_s=gave_limit_s if is_raised else None,
        site_factor=new.site_factor,
        ran_on=job.ran_on,
        ran_on_restarts=job.restarts if job.ran_on else 0,
        partitions=job.native.partitions if job.native.partitions[1:] and not is_as_found else (),
    )


def signal(job: Job, signal_name: str) -> list[Command]:
    return [*_note_run(job), ["scancel", "--batch", f"--signal={signal_name}", job.id]]


def requeue_held(job: Job) -> list[Command]:
    """Without Incomplete, a job that just ended would run again. Its owner could release the first hold."""
    return [*_note_run(job), ["scontrol", "requeuehold", "Incomplete", job.id], ["scontrol", "hold", job.id]]


def _runs_on(job: Job) -> str | None:
    return job.holdings[0].gpu_type if job.holdings else job.steering.gpu_type


def _note_run(job: Job) -> list[Command]:
    """Once requeued, an untyped job shows no trace of the type that it ran on."""
    if job.steering.gpu_type or not job.holdings:
        return []
    tag = read_tag(job.native.admin_comment)._replace(ran_on=_runs_on(job), ran_on_restarts=job.restarts + 1)
    return [_update(job.id, f"AdminComment={with_tag(job.native.admin_comment, tag)}")]


def resume(job: Job) -> list[Command]:
    """A job's open mode cannot be changed, so a log that a restart would empty gets a new name."""
    logs = [
        f"{field}={re.sub(r'[.]restart[0-9]+$', '', path)}.restart{job.restarts}"
        for field, path in job.native.truncated_logs
        if job.restarts
    ]
    release = [["scontrol", "release", job.id]] if job.obstacle is Obstacle.HELD else []
    return [_update(job.id, "StartTime=now", *logs), *release]


def wake_scheduler(job: Job) -> Command:
    """A changed limit starts no scheduling pass. An update of a job does, even one that changes nothing."""
    return _update(job.id, f"Requeue={int(job.requeueable)}")


def _update(target: str, *fields: str) -> Command:
    return ["scontrol", "update", f"JobId={target}", *fields]
