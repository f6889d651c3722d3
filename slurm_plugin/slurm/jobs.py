"""The queue's rows as jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from operator import attrgetter

from slurm_plugin.model.job import Exemption, Job, Native, Obstacle, State, Steering
from slurm_plugin.slurm.accounting import Accounting
from slurm_plugin.slurm.arrays import list_tasks
from slurm_plugin.slurm.asks import Ask, legible, parse_ask
from slurm_plugin.slurm.barriers import GroupUse
from slurm_plugin.slurm.holdings import detailed_gpus, evident_gpus, holdings_of
from slurm_plugin.slurm.layout import Layout
from slurm_plugin.slurm.runner import Runner
from slurm_plugin.slurm.squeue import Record, Row, read_details, read_records
from slurm_plugin.slurm.tag import UNLIMITED_S, Tag, read_tag
from slurm_plugin.slurm.values import UNSET, json_number, parse_limit_s, parse_moment_s

_STATES = {
    **dict.fromkeys(["PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"], State.PENDING),
    **dict.fromkeys(["SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING"], State.PENDING),
    **dict.fromkeys(["RUNNING", "CONFIGURING", "RESIZING", "SIGNALING"], State.RUNNING),
    **dict.fromkeys(["SUSPENDED", "STOPPED"], State.SUSPENDED),
    "COMPLETING": State.FINISHING,
}
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"}
_ENDED |= {"OUT_OF_MEMORY", "REVOKED", "STAGE_OUT"}

_LONGEST_SHOWN_S = 365 * 24 * 3600  # of a time limit

# These may be only because of the type that fairpack gave.
_IMPOSSIBLE = ("BadConstraints", "PartitionConfig")
_REFUSED_BY_A_PARTITION = ("PartitionTimeLimit", "PartitionNodeLimit", "AccountNotAllowed", "QOSNotAllowed")
_LIMITED = ("Assoc", "QOS", "Max", "Licenses", "BurstBuffer", "Reservation")

# All that `parse_ask` reads of a row. A long queue has few distinct requests.
_ask_key = attrgetter(
    *("state", "reason", "user", "account", "qos", "partitions", "reservation", "het_job"),
    *("nodes", "max_nodes", "cpus", "memory", "tasks", "sockets", "oversubscribe"),
    *("per_node", "per_job", "per_task", "per_socket", "tres"),
    *("required_nodes", "excluded_nodes", "constraint"),
)


def read_jobs(
    runner: Runner,
    layout: Layout,
    accounting: Accounting,
    now_s: float,
    job_ids: Collection[str] | None = None,
) -> list[Job]:
    found = list(parse_jobs(read_records(runner, job_ids), layout, accounting, now_s))
    gpus = {job.id: evident_gpus(row, layout) for job, (row, _) in found if job.state is not State.PENDING}
    waiting_arrays = {
        row.array: row for job, (row, _) in found if row.task not in UNSET and job.state is State.PENDING
    }
    unclear = [job_id for job_id, held in gpus.items() if held is None]
    unclear += [job.id for job, (row, _) in found if _may_count_tasks_per_gpu(job, row)]
    details = read_details(runner, {*unclear, *(row.id for row in waiting_arrays.values())})

    jobs: list[Job] = []
    arrays: dict[str, list[tuple[Job, list[int]]]] = defaultdict(list)
    for job, (row, further_tasks) in found:
        detail = details.get(int(row.number), {})
        if job.id in gpus:
            job = replace(
                job, holdings=tuple(holdings_of(row, gpus[job.id] or detailed_gpus(detail, layout)))
            )
        if detail and json_number(detail, "tasks_per_tres") and not job.exemption:
            named = job.request.named_type
            typed_gpus = ((named, job.request.gpus),) if named else ()
            job = replace(job, exemption=Exemption.UNUSUAL_REQUEST, typed_gpus=typed_gpus)
        if row.array in waiting_arrays:
            arrays[row.array].append((job, further_tasks))
        else:
            jobs.append(job)
    throttles = {
        json_number(each, "array_job_id"): json_number(each, "array_max_tasks") for each in details.values()
    }
    for array, records in arrays.items():
        jobs += list_tasks(
            records, throttles.get(int(array)), sum(layout.gpus_by_type.values()), job_ids or ()
        )
    return jobs


def _may_count_tasks_per_gpu(job: Job, row: Row) -> bool:
    """Any update of a waiting --ntasks-per-gpu job, even a hold, makes Slurm 24.11 cut its number of tasks.

    Such a job must be left alone, and only its details tell. One that fairpack has typed is not such a job.
    """
    per_gpu, left_over = divmod(int(row.tasks) if row.tasks.isdecimal() else 0, job.request.gpus)
    was_typed = job.steering.gpu_type != job.request.named_type
    return per_gpu > 1 and not left_over and not was_typed and not job.exemption


def parse_jobs(
    records: list[Record], layout: Layout, accounting: Accounting, now_s: float
) -> Iterator[tuple[Job, Record]]:
    """The GPU jobs among them, as yet without holdings."""
    asks: dict[object, Ask | None] = {}
    use = GroupUse((row for row, _ in records if row.state not in _ENDED), accounting)
    for record in records:
        row = legible(record.row)
        if row.state in _ENDED:
            continue
        try:
            tag = read_tag(row.admin_comment)
            _, asked_limit_s = _limits_s(row, tag)
            key = (_ask_key(row), asked_limit_s, tag.gave_type, tag.partitions, tag.spreads)
            if key not in asks:
                asks[key] = parse_ask(row, tag, asked_limit_s, layout, accounting)
            if ask := asks[key]:
                obstacle = _obstacle(row, ask, accounting, use, now_s)
                yield _job(row, tag, ask, obstacle, layout), record._replace(row=row)
        except ValueError as error:
            raise ValueError(f"in job {row.id}, {error}") from None


def _limits_s(row: Row, tag: Tag) -> tuple[int | None, int | None]:
    """The time limit as it is, and as the owner set it."""
    limit_s = parse_limit_s(row.time_limit)
    if row.time_limit == "INVALID" and (tag.gave_limit_s or 0) > _LONGEST_SHOWN_S:
        limit_s = tag.gave_limit_s
    is_given = tag.asked_limit_s is not None and tag.gave_limit_s == (limit_s or UNLIMITED_S)
    return limit_s, tag.asked_limit_s if is_given else limit_s


def _job(row: Row, tag: Tag, ask: Ask, obstacle: Obstacle | None, layout: Layout) -> Job:
    if not (state := _STATES.get(row.state)):
        raise ValueError(f"the state {row.state!r} is unknown")
    (limit_s, asked_limit_s), restarts = _limits_s(row, tag), int(row.restarts)
    # fairpack notes `ran_on` with any change of type, so without a note it still has that of the last run.
    ran_on = tag.ran_on if tag.ran_on_restarts == restarts else ask.gpu_type
    appends = tag.appends or layout.config["JobFileAppend"].lower() in ("1", "yes")
    logs = (("StdOut", row.stdout), ("StdErr", row.stderr))
    return Job(
        id=row.id,
        account=row.account,
        request=ask.request,
        steering=Steering(ask.gpu_type, limit_s, tag.site_factor),
        asked_limit_s=asked_limit_s,
        state=state,
        user=row.user,
        qos=row.qos,
        name=row.name,
        directives=tag.directives,
        obstacle=obstacle if state is State.PENDING else None,
        exemption=ask.exemption,
        typed_gpus=ask.typed_gpus,
        interactive=row.batch == "0",
        requeueable=row.requeue == "1" and row.batch != "0",
        priority=int(row.priority),
        nice=int(row.nice),
        eligible_s=parse_moment_s(row.accruing) or parse_moment_s(row.eligible) or float(row.submitted),
        start_s=None if state is State.PENDING else parse_moment_s(row.start),
        deadline_s=parse_moment_s(row.deadline),
        restarts=restarts,
        ran_on=ran_on if restarts else None,
        native=Native(
            gpu_fields=ask.gpu_fields,
            admin_comment="" if row.admin_comment in UNSET else row.admin_comment,
            partitions=ask.listed_partitions,
            truncated_logs=() if appends else tuple(log for log in logs if _is_file(log[1])),
        ),
    )


def _is_file(path: str) -> bool:
    return path not in UNSET and not path.startswith("/dev/")


def _obstacle(row: Row, ask: Ask, accounting: Accounting, use: GroupUse, now_s: float) -> Obstacle | None:
    type_is_given = ask.gpu_type != ask.request.named_type
    if row.priority == "0" and not row.reason.startswith(_IMPOSSIBLE):
        return Obstacle.HELD
    if row.dependency not in UNSET:
        return Obstacle.DEPENDENCY
    if (parse_moment_s(row.eligible) or 0) > now_s + 5:  # slurmctld's clock was read a little after ours
        return Obstacle.NOT_YET_ELIGIBLE
    if not ask.is_admitted or row.reason.startswith("Invalid"):
        return Obstacle.UNSATISFIABLE
    if row.reason.startswith(_IMPOSSIBLE):
        return None if type_is_given else Obstacle.UNSATISFIABLE
    if row.reason.startswith(_REFUSED_BY_A_PARTITION):
        # The reason is about only one of them, and a given type could shut the job out of the rest.
        return None if type_is_given and ask.listed_partitions[1:] else Obstacle.UNSATISFIABLE
    if not row.reason.startswith(_LIMITED) or ask.needs_other_type:
        return None
    if row.reason == "AssocGrpGRES":
        return Obstacle.THROTTLED if use.is_at_an_unseen_limit(row) else None
    is_known = accounting.is_known_limit(row.reason, row.account, row.user, row.qos)
    return None if is_known else Obstacle.THROTTLED
