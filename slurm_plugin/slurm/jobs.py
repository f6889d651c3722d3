"""The queue's rows as jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from operator import attrgetter

from slurm_plugin.model.job import ANYWHERE, Directives, Exemption, Job, Native, Obstacle, State, Steering
from slurm_plugin.model.settings import Settings
from slurm_plugin.slurm.accounting import Accounting
from slurm_plugin.slurm.arrays import list_tasks
from slurm_plugin.slurm.asks import Ask, legible, parse_ask
from slurm_plugin.slurm.barriers import GroupUse
from slurm_plugin.slurm.holdings import (
    detailed_gpus,
    evident_gpus,
    holdings_of,
    holdings_without_gpus,
    with_devices,
)
from slurm_plugin.slurm.layout import Layout
from slurm_plugin.slurm.reader import Reader
from slurm_plugin.slurm.rewrites import as_asked
from slurm_plugin.slurm.sharing import can_take_a_seat
from slurm_plugin.slurm.squeue import Record, Row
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

# These may be only because of the type or the place that fairpack gave.
_IMPOSSIBLE = ("BadConstraints", "PartitionConfig")
_REFUSED_BY_A_PARTITION = ("PartitionTimeLimit", "PartitionNodeLimit", "AccountNotAllowed", "QOSNotAllowed")
_LIMITED = ("Assoc", "QOS", "Max", "Licenses", "BurstBuffer", "Reservation")

# All that `parse_ask` reads of a row. A long queue has few distinct requests.
_ask_key = attrgetter(
    *("state", "reason", "user", "account", "qos", "partitions", "reservation", "het_job"),
    *("nodes", "max_nodes", "cpus", "memory", "tasks", "sockets", "sharing"),
    *("per_node", "per_job", "per_task", "per_socket", "tres"),
    *("required_nodes", "excluded_nodes", "constraint"),
)
_tag_key = attrgetter(
    "gave_type", "partitions", "spreads", "asked_max_nodes", "only_nodes", "directives.load"
)


def read_jobs(
    reader: Reader,
    layout: Layout,
    accounting: Accounting,
    now_s: float,
    job_ids: Collection[str] | None = None,
) -> list[Job]:
    found = list(parse_jobs(reader.jobs(job_ids), layout, accounting, now_s))
    started = [(job, row) for job, (row, _) in found if job.state is not State.PENDING and job.request.gpus]
    gpus = {job.id: evident_gpus(row, layout) for job, row in started}
    waiting_arrays = {
        row.array: row for job, (row, _) in found if row.task not in UNSET and job.state is State.PENDING
    }
    unclear = [job_id for job_id, held in gpus.items() if held is None]
    unclear += [job.id for job, (row, _) in found if _may_count_tasks_per_gpu(job, row)]
    unclear += [job.id for job, row in started if _may_be_joined(job, row, layout, accounting.settings)]
    details = reader.job_details({*unclear, *(row.id for row in waiting_arrays.values())})

    jobs: list[Job] = []
    arrays: dict[str, list[tuple[Job, list[int]]]] = defaultdict(list)
    for job, (row, further_tasks) in found:
        detail = details.get(int(row.number), {})
        if job.id in gpus:
            holdings = holdings_of(row, gpus[job.id] or detailed_gpus(detail, layout))
            job = replace(job, holdings=tuple(with_devices(holdings, detail, layout) if detail else holdings))
        elif job.state is not State.PENDING:
            job = replace(job, holdings=tuple(holdings_without_gpus(row)))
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
    most_listed = sum(layout.gpus_by_type.values()) + len(layout.cpu_nodes)
    for array, records in arrays.items():
        jobs += list_tasks(records, throttles.get(int(array)), most_listed, job_ids or ())
    return jobs


def _may_be_joined(job: Job, row: Row, layout: Layout, settings: Settings) -> bool:
    """Whether it matters which GPU the job has. Details are dear, so they are read only then."""
    node, rule = layout.nodes.get(row.node_list), settings.packing
    if not (settings.enable.packing and job.request.gpus == 1 and node and node.shards_per_gpu):
        return False
    by_rule = job.qos in rule.qos or any(name in rule.partitions for name in job.native.partitions)
    return by_rule if job.directives.share is None else job.directives.share


def _may_count_tasks_per_gpu(job: Job, row: Row) -> bool:
    """Any update of a waiting --ntasks-per-gpu job, even a hold, makes Slurm 24.11 cut its number of tasks.

    Such a job must be left alone, and only its details tell. One that fairpack has typed is not such a job.
    """
    per_gpu, left_over = divmod(int(row.tasks) if row.tasks.isdecimal() else 0, job.request.gpus or 1)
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
            row, place, seat = as_asked(row, tag, now_s)
            limit_s, asked_limit_s = _limits_s(row, tag)
            too_short = layout.partitions_too_short(asked_limit_s)
            key = (_ask_key(row), too_short, _tag_key(tag))
            if key not in asks:
                asks[key] = parse_ask(row, tag, too_short, layout, accounting)
            if ask := asks[key]:
                steering = Steering(ask.gpu_type, limit_s, tag.site_factor, place, seat)
                obstacle = _obstacle(row, ask, steering, accounting, use, now_s)
                job = _job(row, tag, ask, steering, obstacle, layout, accounting.settings)
                yield job, record._replace(row=row)
        except ValueError as error:
            raise ValueError(f"in job {row.id}, {error}") from None


def _limits_s(row: Row, tag: Tag) -> tuple[int | None, int | None]:
    """The time limit as it is, and as the owner set it."""
    limit_s = parse_limit_s(row.time_limit)
    if row.time_limit == "INVALID" and (tag.gave_limit_s or 0) > _LONGEST_SHOWN_S:
        limit_s = tag.gave_limit_s
    is_given = tag.asked_limit_s is not None and tag.gave_limit_s == (limit_s or UNLIMITED_S)
    return limit_s, tag.asked_limit_s if is_given else limit_s


def _job(
    row: Row,
    tag: Tag,
    ask: Ask,
    steering: Steering,
    obstacle: Obstacle | None,
    layout: Layout,
    settings: Settings,
) -> Job:
    if not (state := _STATES.get(row.state)):
        raise ValueError(f"the state {row.state!r} is unknown")
    (_, asked_limit_s), restarts = _limits_s(row, tag), int(row.restarts)
    # fairpack notes `ran_on` with any change of type, so without a note it still has that of the last run.
    ran_on = tag.ran_on if tag.ran_on_restarts == restarts else ask.gpu_type
    appends = tag.appends or layout.config.appends_to_logs
    logs = (("StdOut", row.stdout), ("StdErr", row.stderr))
    is_placing = settings.enable.packing or settings.enable.consolidation or settings.enable.credits
    return Job(
        id=row.id,
        account=row.account,
        request=ask.request,
        steering=steering,
        asked_limit_s=asked_limit_s,
        state=state,
        user=row.user,
        qos=row.qos,
        name=row.name,
        work_dir=row.work_dir,
        directives=_directives(row, tag, ask, layout, settings),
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
            other_gres="" if row.per_node in UNSET or "TresPerNode" in dict(ask.gpu_fields) else row.per_node,
            excluded_nodes="" if row.excluded_nodes in UNSET else row.excluded_nodes,
            partition_nodes=layout.hostlist_of(ask.listed_partitions) if is_placing else "",
        ),
    )


def _directives(row: Row, tag: Tag, ask: Ask, layout: Layout, settings: Settings) -> Directives:
    """Less what the job's request rules out."""
    directives = tag.directives
    if settings.enable.packing and ask.request.gpus == 1 and directives.share is not False:
        partitions = (layout.partitions[name] for name in ask.request.partitions)
        can_be_undone = row.requeue == "1" and row.batch != "0"  # a wrong pairing is undone by a requeue
        is_checked = directives.share or tag.fits_shards
        if ask.request.exclusive or not (is_checked and can_be_undone and can_take_a_seat(row, partitions)):
            directives = directives._replace(share=False)
    if settings.enable.consolidation and row.switches != "0":
        directives = directives._replace(spread_cost=0.0)  # its owner has said how it should wait
    return directives


def _is_file(path: str) -> bool:
    return path not in UNSET and not path.startswith("/dev/")


def _obstacle(
    row: Row, ask: Ask, steering: Steering, accounting: Accounting, use: GroupUse, now_s: float
) -> Obstacle | None:
    is_steered = ask.gpu_type != ask.request.named_type or steering.place != ANYWHERE
    if row.priority == "0" and not row.reason.startswith(_IMPOSSIBLE):
        return Obstacle.HELD
    if row.dependency not in UNSET:
        return Obstacle.DEPENDENCY
    if (parse_moment_s(row.eligible) or 0) > now_s + 5:  # slurmctld's clock was read a little after ours
        return Obstacle.NOT_YET_ELIGIBLE
    if not ask.is_admitted or row.reason.startswith("Invalid"):
        return Obstacle.UNSATISFIABLE
    if row.reason.startswith(_IMPOSSIBLE):
        return None if is_steered else Obstacle.UNSATISFIABLE
    if row.reason.startswith(_REFUSED_BY_A_PARTITION):
        # The reason is about only one of them, and a given type could shut the job out of the rest.
        return None if is_steered and ask.listed_partitions[1:] else Obstacle.UNSATISFIABLE
    if not row.reason.startswith(_LIMITED) or ask.needs_other_type:
        return None
    if row.reason == "AssocGrpGRES":
        return Obstacle.THROTTLED if use.is_at_an_unseen_limit(row) else None
    is_known = accounting.is_known_limit(row.reason, row.account, row.user, row.qos)
    return None if is_known else Obstacle.THROTTLED
