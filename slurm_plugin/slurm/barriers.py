"""Where the site's own rules keep a job from running, and whether it is they that it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from slurm_plugin.slurm.accounting import Accounting, least
from slurm_plugin.slurm.gres import by_type, gpu_tres
from slurm_plugin.slurm.layout import Layout
from slurm_plugin.slurm.site import GpuLimits
from slurm_plugin.slurm.squeue import Row

ALL_GPUS = "gres/gpu"


def open_partitions(
    row: Row,
    listed: Sequence[str],
    gpus: int,
    too_short: Sequence[str],
    layout: Layout,
    accounting: Accounting,
) -> tuple[str, ...]:
    """Those that admit the job, narrowed to those that allow its size and length if any does."""
    lineage = accounting.lineage(row.account)
    admitting = tuple(
        name for name in listed if name in layout.rules and layout.rules[name].admit(lineage, row.qos)
    )
    roomy = tuple(
        name
        for name in admitting
        if name not in too_short and _partition_caps(name, layout, accounting).get(ALL_GPUS, gpus) >= gpus
    )
    return roomy or admitting


def barred_types(
    row: Row,
    gpus: int,
    given_type: str | None,
    partitions: Sequence[str],
    layout: Layout,
    accounting: Accounting,
) -> set[str]:
    """Those whose limits of the site's are too small for the job, or are what it now waits for."""
    of_partitions = (_partition_caps(name, layout, accounting) for name in partitions)
    caps = by_type(least(accounting.job_caps(row.account, row.user, row.qos), *of_partitions))
    is_known = accounting.is_known_limit(row.reason, row.account, row.user, row.qos)
    waits_for = given_type if "GRES" in row.reason and not is_known else None
    return {kind for kind, cap in caps.items() if cap < gpus or kind == waits_for}


def may_wait_for_one_partition(row: Row, partitions: Sequence[str], layout: Layout) -> bool:
    """Whether it may be waiting for a partition QoS that another of its partitions lacks."""
    return row.reason.startswith(("QOS", "Max")) and len({layout.rules[name].qos for name in partitions}) > 1


def _partition_caps(name: str, layout: Layout, accounting: Accounting) -> GpuLimits:
    qos = accounting.qos.get(layout.rules[name].qos or "")
    return least(qos.group_limits, qos.other_limits) if qos else {}


class GroupUse:
    """Slurm gives one reason, AssocGrpGRES, for the limits of a user, its account and the accounts above."""

    def __init__(self, rows: Iterable[Row], accounting: Accounting) -> None:
        self._accounting = accounting
        self._by_user: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._by_account: Counter[str] = Counter()
        for row in rows:
            if row.node_list and (held := gpu_tres(row.tres)):
                self._by_user[row.account, row.user].update(held)
                self._by_account.update(dict.fromkeys(accounting.lineage(row.account), held.get(ALL_GPUS, 0)))

    def is_at_an_unseen_limit(self, row: Row) -> bool:
        """Whether the job would pass its user's limit or a parent account's. The snapshot shows neither."""
        wanted, held = gpu_tres(row.tres), self._by_user[row.account, row.user]
        own = self._accounting.of_user(row.account, row.user).group_limits
        if any(held[name] + gpus > own[name] for name, gpus in wanted.items() if name in own):
            return True
        return any(
            self._by_account[name] + wanted.get(ALL_GPUS, 0) > cap
            for name in self._accounting.lineage(row.account)[1:]
            if (cap := self._accounting.of_account(name).group_limits.get(ALL_GPUS)) is not None
        )
