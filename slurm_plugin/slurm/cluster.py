"""Real Slurm behind the controller's interface."""

import os
import pwd
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from slurm_plugin.model.cluster import GpuCounts, Node, Snapshot
from slurm_plugin.model.errors import ClusterError, NoAnswerError
from slurm_plugin.model.job import Job, Obstacle, State, Steering
from slurm_plugin.model.plan import SetLimit
from slurm_plugin.model.profile import Finished
from slurm_plugin.model.settings import Settings
from slurm_plugin.profiles.catalogue import describe
from slurm_plugin.slurm import commands
from slurm_plugin.slurm.accounting import Accounting, read_accounting, read_admin_level
from slurm_plugin.slurm.finished import read_finished
from slurm_plugin.slurm.jobs import read_jobs
from slurm_plugin.slurm.layout import (
    Layout,
    parse_layout,
    read_config,
    read_layout,
    read_racks,
    read_reserved_from_s,
)
from slurm_plugin.slurm.publishing import with_site_facts
from slurm_plugin.slurm.pyslurm_reader import PyslurmReader
from slurm_plugin.slurm.reader import Reader
from slurm_plugin.slurm.runner import Runner
from slurm_plugin.slurm.sharing import allows_packing
from slurm_plugin.slurm.site import OLDEST_WRITABLE_RELEASE, Config, Site, too_old

_OLDEST_READABLE_RELEASE = (24, 5)  # before it, the JSON for nodes and allocations had other shapes
_POLL_S = 0.5
# A node revokes a stopped job's credentials to the second, and fails a restart within that second for good.
_REVOCATION_S = 2


class SlurmCluster:
    """`read` runs seven or eight commands. Jobs read later are seen against the same nodes and accounts."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._runner = Runner(settings)
        self._config: Config | None = None
        self._background: tuple[Layout, Accounting] | None = None
        self._waiting: list[Job] = []
        self._jobs_read_s = time.monotonic()

    def read(self) -> Snapshot:
        with _understood():
            self._config = config = read_config(self._runner)
            reader = self._snapshot_reader(config)
            layout, accounting = self._background = self._read_layout(reader), self._read_accounting()
            now_s = time.time()
            jobs = read_jobs(reader, layout, accounting, now_s)
            reserved_from_s = read_reserved_from_s(self._runner, now_s)
            racks = read_racks(self._runner, config) if self._settings.enable.consolidation else {}
        self._waiting = [
            job for job in jobs if job.state is State.PENDING and not (job.obstacle or job.exemption)
        ]
        private = set(config.words("PrivateData"))
        packs = allows_packing(config)

        def complete(node: Node) -> Node:
            node = replace(node, reserved_from_s=reserved_from_s.get(node.name), rack=racks.get(node.name))
            return node if packs else replace(node, shards_per_gpu=0, free_shards=())

        return Snapshot(
            now_s=now_s,
            gpu_types={name: with_site_facts(describe(name), self._settings) for name in layout.gpus_by_type},
            nodes=tuple(map(complete, layout.nodes.values())),
            cpu_nodes=tuple(map(complete, layout.cpu_nodes)),
            partitions=layout.partitions,
            accounts=accounting.accounts(),
            jobs=tuple(jobs),
            qos=accounting.qos_summaries(),
            limits=accounting.limits(),
            slurm_release=config.release,
            private_jobs="jobs" in private,
            private_usage=not private.isdisjoint({"usage", "accounts"}),
            needs_every_partition=config["EnforcePartLimits"] == "ALL",
            cluster_name=config["ClusterName"],
        )

    def read_jobs(self, job_ids: Collection[str]) -> Mapping[str, Job]:
        if not (wanted := frozenset(job_ids)):
            return {}
        return {job.id: job for job in self._read_jobs(wanted) if job.id in wanted}

    def read_queue(self) -> Sequence[Job]:
        return self._read_jobs(None)

    def _read_jobs(self, wanted: Collection[str] | None) -> list[Job]:
        with _understood():
            if self._background is None:
                accounting = Accounting(self._settings)
                with suppress(ClusterError):  # jobs can be put back while slurmdbd is down
                    accounting = self._read_accounting()
                self._background = self._read_layout(self._commands), accounting
            jobs = read_jobs(self._commands, *self._background, time.time(), wanted)
        self._jobs_read_s = time.monotonic()
        return jobs

    def read_limits(self) -> GpuCounts:
        with _understood():
            return self._read_accounting().limits()

    def read_limits_of_all(self) -> GpuCounts:
        """Of every account whose limits fairpack can write, even if it has none."""
        with _understood():
            accounting = self._read_accounting()
        limits, accounts = accounting.limits(), accounting.accounts().values()
        return {each.name: limits.get(each.name, {}) for each in accounts if each.has_managed_limits}

    def read_boot_s(self) -> float:
        with _understood():
            return float(read_config(self._runner)["BOOT_TIME"])

    def read_finished(self, since_s: float, until_s: float) -> Sequence[Finished]:
        with _understood():
            return read_finished(self._runner, since_s, until_s)

    def read_site(self) -> Site:
        with _understood():
            self._config = config = read_config(self._runner)
            is_readable = config.release >= _OLDEST_READABLE_RELEASE
            layout = self._read_layout(self._commands) if is_readable else parse_layout(config, [], [])
            accounting = self._read_accounting()
            user = pwd.getpwuid(os.geteuid()).pw_name
            is_superuser = user in ("root", config["SlurmUser"].partition("(")[0])
            return Site(
                config=config,
                user=user,
                admin_level="Administrator" if is_superuser else read_admin_level(self._runner, user),
                qos=accounting.qos,
                associations=accounting.associations,
                partition_qos={
                    name: rules.qos
                    for name, rules in layout.rules.items()
                    if rules.qos and not layout.partitions[name].nodes.isdisjoint(layout.resources)
                },
                gpus_by_type=layout.gpus_by_type,
                untyped_gpu_nodes=tuple(sorted(layout.untyped_nodes)),
                allow_qos={name: rules.allow_qos for name, rules in layout.rules.items() if rules.allow_qos},
                nodes=tuple(layout.nodes.values()),
            )

    def set_limits(self, changes: Sequence[SetLimit]) -> None:
        self._require_release(OLDEST_WRITABLE_RELEASE)
        failures = []
        for command in commands.set_limits(changes, self._settings, self._known_config()["ClusterName"]):
            try:
                self._runner.write(command)
            except NoAnswerError:
                raise
            except ClusterError as error:
                failures.append(error)  # one missing QoS does not keep the other accounts from their limits
        raised = {c.account for c in changes if c.old is not None and (c.new is None or c.new > c.old)}
        with suppress(ClusterError):  # without this, the jobs only start a little later
            waiting = self.read_jobs([job.id for job in self._waiting if job.account in raised][:1])
            self._write(map(commands.wake_scheduler, waiting.values()))
        if failures:
            raise failures[0]

    def steer(self, job: Job, steering: Steering) -> None:
        self._write(commands.steer(job, steering))

    def signal(self, job: Job, signal_name: str) -> None:
        self._write(commands.signal(job, signal_name))

    def requeue_held(self, job: Job) -> None:
        try:
            self._write(commands.requeue_held(job))
        except ClusterError as error:
            if not any(words in str(error) for words in ("already finished", "Invalid job id")):
                raise

    def await_pending(self, job_ids: Collection[str], timeout_s: float) -> Mapping[str, Job]:
        return self._await(job_ids, timeout_s, lambda job: job.state is State.PENDING)

    def await_started(self, job_ids: Collection[str], timeout_s: float) -> Mapping[str, Job]:
        return self._await(
            job_ids, timeout_s, lambda job: job.state is not State.PENDING or job.obstacle is Obstacle.HELD
        )

    def _await(
        self, job_ids: Collection[str], timeout_s: float, is_there: Callable[[Job], bool]
    ) -> Mapping[str, Job]:
        deadline_s = time.monotonic() + timeout_s
        while True:
            jobs = self.read_jobs(job_ids)
            if all(map(is_there, jobs.values())) or time.monotonic() >= deadline_s:
                return jobs
            time.sleep(_POLL_S)

    def resume(self, job: Job) -> None:
        time.sleep(max(0, self._jobs_read_s + _REVOCATION_S - time.monotonic()))
        self._write(commands.resume(job))

    def _write(self, to_run: Iterable[commands.Command]) -> None:
        self._require_release(OLDEST_WRITABLE_RELEASE)
        for command in to_run:
            self._runner.write(command)

    def _known_config(self) -> Config:
        with _understood():
            self._config = self._config or read_config(self._runner)
        return self._config

    def _require_release(self, oldest: tuple[int, int]) -> None:
        if (release := self._known_config().release) < oldest:
            raise ClusterError(too_old(release))

    @property
    def _commands(self) -> Reader:
        return Reader(self._runner, self._known_config())

    def _snapshot_reader(self, config: Config) -> Reader:
        """Only for snapshots: a Slurm upgrade breaks pyslurm, and jobs must still be put back then."""
        if self._settings.cycle.reader == "pyslurm":
            return PyslurmReader(self._runner, config)
        return self._commands

    def _read_layout(self, reader: Reader) -> Layout:
        self._require_release(_OLDEST_READABLE_RELEASE)
        return read_layout(reader, self._known_config(), with_cpu_nodes=self._settings.enable.credits)

    def _read_accounting(self) -> Accounting:
        return read_accounting(self._runner, self._settings, self._known_config()["ClusterName"])


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ClusterError(f"Slurm's output lacks {error}.") from error
    except (ValueError, TypeError) as error:
        raise ClusterError(f"Slurm's output cannot be understood: {error}.") from error
