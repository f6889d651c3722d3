"""Accounts, QoS and their limits, from slurmdbd."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from slurm_plugin.model.cluster import Account, GpuCounts, Qos
from slurm_plugin.model.settings import Settings
from slurm_plugin.slurm.gres import by_type, gpu_tres, parse_tres
from slurm_plugin.slurm.runner import Runner
from slurm_plugin.slurm.site import Association, GpuLimits, QosRecord
from slurm_plugin.slurm.values import parse_limit_s

_QOS_COLUMNS = "Name,Priority,Flags,MaxWall,GrpTRES,MaxTRES,MaxTRESPU,MaxTRESPA"
_OTHER_QOS_COLUMNS = (
    "Preempt,PreemptMode,PreemptExemptTime,GraceTime,UsageFactor,UsageThres,MinPrioThreshold,GrpJobs,GrpSubmit,"
    "GrpWall,GrpTRESMins,GrpTRESRunMins,MaxTRESPerNode,MaxTRESMins,MinTRES,MaxJobsPU,MaxJobsPA,MaxSubmitPU,"
    "MaxSubmitPA,MaxJobsAccruePU,MaxJobsAccruePA,MaxTRESRunMinsPU,MaxTRESRunMinsPA"
)
_AS_IN_A_NEW_QOS = {"", "cluster", "00:00:00", "1.000000"}
_ASSOCIATION_COLUMNS = "Account,User,Partition,ParentName,Share,QOS,DefaultQOS,MaxWall,GrpTRES,MaxTRES"
_SHARES_OF_PARENT = ("parent", "2147483647")


def managed_qos_name(account: str, settings: Settings) -> str:
    return (settings.limits.qos_prefix + account).lower()  # as slurmdbd stores it


@dataclass(frozen=True)
class Accounting:
    settings: Settings
    qos: Mapping[str, QosRecord] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()

    @cached_property
    def _of_accounts(self) -> dict[str, Association]:
        return {each.account: each for each in self.associations if not each.user}

    @cached_property
    def _of_users(self) -> dict[tuple[str, str], Association]:
        most_general_last = sorted(self.associations, key=lambda each: not each.partition)
        return {(each.account, each.user): each for each in most_general_last if each.user}

    def of_account(self, account: str) -> Association:
        return self._of_accounts.get(account) or Association(account)

    def of_user(self, account: str, user: str) -> Association:
        return self._of_users.get((account, user)) or Association(account, user)

    def lineage(self, account: str) -> list[str]:
        """The account and those above it."""
        names = [account]
        while (known := self._of_accounts.get(names[-1])) and known.parent and known.parent not in names:
            names.append(known.parent)
        return names

    def is_managed(self, qos: str, account: str) -> bool:
        return self.settings.limits.on == "qos" and qos == managed_qos_name(account, self.settings)

    def _managed(self, account: str) -> GpuLimits | None:
        if self.settings.limits.on == "association":
            return self._of_accounts[account].group_limits
        qos = self.qos.get(managed_qos_name(account, self.settings))
        return qos.group_limits if qos else None

    def limits(self) -> GpuCounts:
        return {name: typed for name in self._of_accounts if (typed := by_type(self._managed(name) or {}))}

    def accounts(self) -> dict[str, Account]:
        return {name: self._account(association) for name, association in self._of_accounts.items()}

    def _account(self, association: Association) -> Account:
        managed = self._managed(association.account)
        return Account(
            name=association.account,
            parent=association.parent,
            shares=association.shares,
            max_wall_s=association.max_wall_s,
            gpu_cap=least(association.group_limits, managed or {}).get("gres/gpu"),
            type_caps=by_type(association.group_limits) if self.settings.limits.on == "qos" else {},
            has_managed_limits=managed is not None,
        )

    def qos_summaries(self) -> dict[str, Qos]:
        return {
            name: Qos(name, qos.priority, qos.max_wall_s, denies_on_limit="DenyOnLimit" in qos.flags)
            for name, qos in self.qos.items()
        }

    def is_known_limit(self, reason: str, account: str, user: str, qos: str) -> bool:
        """Whether a job that is pending for this reason surely waits for a limit of the snapshot's."""
        if reason == "AssocGrpGRES":
            return not self.of_user(account, user).group_limits
        return reason == "QOSGrpGRES" and self.is_managed(qos, account)

    def job_caps(self, account: str, user: str, qos_name: str) -> dict[str, int]:
        """The most GPUs that one job could ever get, under the site's own limits."""
        association, qos = self.of_user(account, user), self.qos.get(qos_name, QosRecord(qos_name))
        of_group = {} if self.is_managed(qos_name, account) else qos.group_limits
        return least(association.job_limits, association.group_limits, qos.other_limits, of_group)


def least(*limits: GpuLimits) -> dict[str, int]:
    return {
        name: min(other.get(name, count) for other in limits)
        for each in limits
        for name, count in each.items()
    }


def read_accounting(runner: Runner, settings: Settings, cluster_name: str) -> Accounting:
    qos = map(_qos, _rows(runner, ["qos"], f"{_QOS_COLUMNS},{_OTHER_QOS_COLUMNS}"))
    rows = _rows(runner, ["associations", "where", f"cluster={cluster_name}"], _ASSOCIATION_COLUMNS)
    accounting = Accounting(settings, {each.name: each for each in qos}, tuple(map(_association, rows)))
    if not accounting.associations:
        raise ValueError(f"sacctmgr lists no account of the cluster {cluster_name}")
    return accounting


def read_admin_level(runner: Runner, user: str) -> str:
    return next((level for [level] in _rows(runner, ["user", "where", f"name={user}"], "AdminLevel")), "None")


def _rows(runner: Runner, what: list[str], columns: str) -> Iterator[list[str]]:
    text = runner.read(["sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={columns}"])
    return (line.split("|") for line in text.splitlines())


def _qos(row: list[str]) -> QosRecord:
    name, priority, flags, max_wall, group, per_job, per_user, per_account, *rest = row
    limits = (group, per_job, per_user, per_account)
    limits_more_than_gpus = any(parse_tres(text).keys() - gpu_tres(text).keys() for text in limits)
    return QosRecord(
        name=name,
        priority=int(priority or 0),
        flags=frozenset(filter(None, flags.split(","))),
        max_wall_s=parse_limit_s(max_wall),
        group_limits=gpu_tres(group),
        other_limits=least(*map(gpu_tres, limits[1:])),
        has_other_settings=limits_more_than_gpus or not _AS_IN_A_NEW_QOS.issuperset(rest),
    )


def _association(row: list[str]) -> Association:
    account, user, partition, parent, shares, allowed_qos, default_qos, max_wall, group, per_job = row
    return Association(
        account=account,
        user=user,
        partition=partition,
        parent=parent or None,
        shares=None if shares in _SHARES_OF_PARENT else int(shares or 1),
        allowed_qos=tuple(filter(None, allowed_qos.split(","))),
        default_qos=default_qos or None,
        max_wall_s=parse_limit_s(max_wall),
        group_limits=gpu_tres(group),
        job_limits=gpu_tres(per_job),
    )
