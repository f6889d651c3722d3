"""The real commands and state file against the simulated Slurm, with faults on cue and the invariants."""

import errno
import os
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from slurm_plugin.controller import operate, way_out
from slurm_plugin.controller.learning.inbox import ReportFolder
from slurm_plugin.files import atomic as files
from slurm_plugin.model.errors import ClusterError, FairpackError, NoAnswerError
from slurm_plugin.model.job import State, Steering
from slurm_plugin.model.settings import HOUR_S, Settings
from slurm_plugin.sim.reports import Reporting, ReportingCluster
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario, Timing
from slurm_plugin.sim.slurm.scheduler import backfill, main_pass
from slurm_plugin.sim.slurm.slurmctld import Slurmctld
from slurm_plugin.state.outcome import Report
from slurm_plugin.state.store import Store
from tests.controller.fake import Killed, plugin_steers

CYCLE_S, STALE_S = 120, 900
ACCOUNTS = ("lab-a", "lab-b", "lab-c")
NODES = NodeSpec("n1", "a100", 4), NodeSpec("n2", "t4", 4)
SPEEDS = {"heavy": {"a100": 1.0, "t4": 0.3}, "light": {"a100": 1.0, "t4": 0.8}}
PAIRS = {gpu_type: {"light": {"light": 0.85}} for gpu_type in ("a100", "t4")}
CAPPED = {"admission": {"max_borrow": "30d"}}  # under which cycles write limits as well as an order
WRITES = ("set_limit", "steer", "signal", "requeue_held", "resume")


class InvariantError(AssertionError):
    """An invariant does not hold."""


def require(condition, invariant):
    if not condition:
        raise InvariantError(invariant)


class _Cluster(ReportingCluster):
    """What the simulator leaves out: signals, slow stops, drained nodes, and a clock that jumps."""

    def __init__(self, rig):
        reporting = Reporting(hides_speeds=not rig.settings.profiles)
        super().__init__(rig.slurm, rig.settings, 1.0, reporting)
        self.rig = rig

    def read(self):
        snapshot, rig = super().read(), self.rig
        nodes = (replace(n, unavailable="drained") if n.name in rig.drained else n for n in snapshot.nodes)
        jobs = tuple(map(self._shown, snapshot.jobs))
        noted = self.read_noted_ceilings()
        return replace(snapshot, now_s=rig.clock_s(), nodes=tuple(nodes), jobs=jobs, noted_ceilings=noted)

    def read_jobs(self, job_ids):
        return {job_id: self._shown(job) for job_id, job in super().read_jobs(job_ids).items()}

    def read_queue(self):
        return self.read().jobs

    def read_limits_of_all(self):
        return {account: {} for account in ACCOUNTS} | self.read_limits()

    def read_noted_ceilings(self):
        noted = {}
        for (account, gpu_type), (gpus, ceiling) in self.rig.notes.items():
            if self.rig.slurm.limits.get(account, {}).get(gpu_type) == gpus != ceiling:
                noted.setdefault(account, {})[gpu_type] = ceiling
        return noted

    def read_boot_s(self):
        return self.rig.boot_s

    def set_limit(self, change):
        self.set_limits([change])
        self.rig.notes[change.account, change.gpu_type] = change.new, change.ceiling

    def steer(self, job, steering):
        """Only fields that differ are sent, so a type that the owner has just named outlasts a SiteFactor."""
        record, fields = self.rig.slurm.pending.get(job.id), ("gpu_type", "types", "preferred")
        if record and all(getattr(steering, name) == getattr(job.steering, name) for name in fields):
            steering = steering._replace(**{name: getattr(record.steering, name) for name in fields})
        super().steer(job, steering)

    def signal(self, job, signal_name):
        require(job.id in self.rig.trapping, f"job {job.id} is lost to a signal that it does not trap")

    def requeue_held(self, job):
        if record := self.rig.slurm.running.get(job.id):
            self.rig.note_requeue(record)
            self.rig.marked.add(job.id)
        super().requeue_held(job)

    def resume(self, job):
        super().resume(job)
        self.rig.marked.discard(job.id)
        self.rig.just_released.add(job.id)

    def _shown(self, job):
        rig = self.rig
        return replace(
            job,
            state=State.FINISHING if job.id in rig.stopping else job.state,
            directives=job.directives._replace(signal="USR1" if job.id in rig.trapping else None, grace_s=60),
            is_held_for_requeue=job.id in rig.marked,
            eligible_s=rig.clock_s(job.eligible_s),
            start_s=None if job.start_s is None else rig.clock_s(job.start_s),
        )


class _Line:
    """The controller's line to the cluster. Each call passes the rig's cue, and a write does so twice."""

    def __init__(self, rig):
        self._rig = rig

    def steady_clock_s(self):
        return self._rig.cluster.steady_clock_s()

    def set_limits(self, changes):
        for change in changes:
            self.set_limit(change)

    def steer_all(self, edits):
        problems = {}
        for job, steering in edits:
            try:
                self.steer(job, steering)
            except NoAnswerError:
                raise
            except ClusterError as error:
                problems[job.id] = str(error)
        return problems

    def __getattr__(self, name):
        def call(*arguments):
            self._rig.cue(f"before {name}")
            answer = getattr(self._rig.cluster, name)(*arguments)
            if name in WRITES:
                self._rig.writes[name] += 1
                self._rig.cue(f"after {name}")
            return answer

        return call


class Rig:
    """`fault(moment)` is called around each call to Slurm and before each write to disk, and may raise."""

    current = None

    def __init__(self, folder, **sections):
        profiles = {name: {"speeds": speeds} for name, speeds in SPEEDS.items()}
        paths = {"state": folder / "state.db", "publish": folder / "public"}
        sections = {"profiles": profiles, "packing": {"across_accounts": True}} | sections
        self.settings = Settings(paths=paths, **sections).with_all_enabled()
        founders = tuple(JobSpec(account, 0, account, 1, 1, "light", 1, 1) for account in ACCOUNTS)
        scenario = Scenario(NODES, founders, SPEEDS, pair_speeds=PAIRS)
        self.slurm = Slurmctld(scenario, Timing(), has_shards=self.settings.enable.packing)
        self.cluster = _Cluster(self)
        self.fault, self.is_dead, self.stops_slowly = None, False, False
        self.records, self.cancelled, self.ceilings = {}, set(), {}
        self.trapping, self.stopping, self.held_by_others, self.just_released = set(), set(), set(), set()
        self.drained, self.jumps, self.boot_s = set(), [], 0.0
        self.unreported = set()
        self.notes, self.marked = {}, set()  # what Slurm keeps of fairpack's limits and holds
        self.writes, self.report, self.error = Counter(), Report(), None
        Rig.current = self

    def cue(self, moment):
        if self.is_dead:  # not even a `finally` writes anything more
            raise Killed
        try:
            if self.fault:
                self.fault(moment)
        except Killed:
            self.is_dead = True
            raise

    def clock_s(self, at_s=None):
        """What the head node's clock showed then."""
        at_s = self.slurm.now_s if at_s is None else at_s
        return 1e9 + at_s + sum(jump_s for since_s, jump_s in self.jumps if since_s <= at_s)

    # What users, the admin and Slurm do.

    def submit(self, account, gpus=1, profile="heavy", hours=8.0, *, movable=True, traps=False, named=None):
        job_id, duration_s = str(len(self.records) + 1), hours * HOUR_S
        limit_s = int(duration_s / min(SPEEDS[profile].values()) / 0.8) + HOUR_S
        spec = JobSpec(job_id, 0, account, gpus, 1, profile, duration_s, limit_s, 1.0 - movable, named)
        self.slurm.submit(
            spec,
            self.cluster.at_submission(spec)
            if plugin_steers(self.settings, self.clock_s())
            else Steering(named, limit_s),
        )
        self.records[job_id] = self.slurm.pending[job_id]
        self.trapping |= {job_id} if traps else set()
        return job_id

    def cancel(self, job_id):
        if job_id in self.slurm.running:
            self.slurm.requeue(self.records[job_id])
        if job_id in self.slurm.pending:
            self.slurm.touch(self.slurm.pending[job_id])
            del self.slurm.pending[job_id]
            self.cancelled.add(job_id)

    def name_type(self, job_id, gpu_type):
        record = self.slurm.pending[job_id]
        record.spec = replace(record.spec, named_type=gpu_type)
        record.types = (gpu_type,)
        record.steering = Steering(gpu_type, record.steering.time_limit_s, record.steering.site_factor)
        self.slurm.touch(record)

    def hold(self, job_id, is_held=True):
        self.records[job_id].is_held = is_held
        self.slurm.touch(self.records[job_id])
        (self.held_by_others.add if is_held else self.held_by_others.discard)(job_id)

    def set_ceiling(self, account, gpu_type, gpus):
        if self.settings.paths.state.exists() and gpu_type in self.undo_log().limits.get(account, {}):
            self.unreported.add(f"{account}'s {gpu_type} limit")
        for limits in (self.ceilings, self.slurm.limits):
            limits.setdefault(account, {})[gpu_type] = gpus

    def crash_slurmctld(self):
        """It comes back with the state that it saved just before the last cycle's releases."""
        self.boot_s = self.clock_s()
        for job_id in self.just_released & self.slurm.pending.keys():
            self.records[job_id].is_held = True
            self.marked.add(job_id)
            self.slurm.touch(self.records[job_id])

    def pass_time(self, seconds=CYCLE_S):
        slurm, until_s = self.slurm, self.slurm.now_s + seconds
        self.stopping.clear()
        while True:
            self._schedule()
            if slurm.now_s == until_s:
                return slurm.recalculate_priorities()
            slurm.now_s = min(slurm.next_end_s(), until_s)
            slurm.end_due_jobs()

    def _schedule(self):
        free = self.slurm.free
        closed = {n: free[n.gpu_type].pop(n.name) for n in NODES if n.name in self.drained}
        main_pass(self.slurm)
        if not closed:  # its forecast knows nothing of drained nodes
            backfill(self.slurm)
        else:
            for record in list(self.slurm.pending.values()):
                self._try_alone(record)
        for node, gpus in closed.items():
            free[node.gpu_type][node.name] = gpus

    def _try_alone(self, record):
        everyone = self.slurm.pending
        if record.spec.id in everyone:
            self.slurm.pending = {record.spec.id: everyone.pop(record.spec.id)}
            main_pass(self.slurm)
            self.slurm.pending |= everyone

    # fairpack's commands. Each returns whether it ended well.

    def run(self):
        return self._command(operate.run)

    def release(self, **options):
        return self._command(way_out.let_go, **options)

    def watchdog(self):
        return self.release(if_stale_s=STALE_S)

    def _command(self, command, **options):
        self.report, self.error, self.just_released = Report(), None, set()
        try:
            command(lambda _: _Line(self), self.settings, self.report, **options)
        except (Killed, FairpackError) as error:
            self.error = error
        if self.is_dead:
            self.report, self.is_dead = Report(), False
        self.unreported -= {limit for limit in self.unreported if limit in " ".join(self.report.notices)}
        return not (self.error or self.report.failures)

    # The invariants.

    def note_requeue(self, record):
        job_id, moves = record.spec.id, self.settings.moves
        require(
            record.spec.movable_rank < 1 or record.steering.seat, f"job {job_id} is rerun without consent"
        )
        is_fresh = self.slurm.now_s - record.start_s < moves.min_run_time_s
        has_jumped = any(since_s >= record.start_s for since_s, _ in self.jumps)
        is_too_often = record.restarts >= moves.max_restarts or (is_fresh and not has_jumped)
        require(record.steering.seat or not is_too_often, f"job {job_id} is run twice over")
        self.stopping |= {job_id} if self.stops_slowly else set()

    def check_nothing_is_lost(self):
        """Holds at every moment."""
        require(not self.slurm.timed_out, f"jobs {self.slurm.timed_out} are lost to their time limits")
        for job_id, record in self.slurm.pending.items():
            require(record.is_held or job_id not in self.held_by_others, f"job {job_id} lost another's hold")
            require(record.spec.named_type in (None, record.steering.gpu_type), f"job {job_id} lost its type")

    def check_nothing_is_held(self):
        """Holds after any command that ends well."""
        self.check_nothing_is_lost()
        held = {job_id for job_id, record in self.slurm.pending.items() if record.is_held}
        left = held - self.held_by_others - self.stopping
        require(not left, f"jobs {left} are left held")

    def check_steering(self):
        """Holds after an undisturbed cycle."""
        self.check_nothing_is_held()
        require(not self.unreported, f"a manual change of {self.unreported} is not reported")
        for account in ACCOUNTS:
            limits, ceilings = self.slurm.limits.get(account, {}), self.ceilings.get(account, {})
            for gpu_type, ceiling in ceilings.items():
                require(limits.get(gpu_type, 99) <= ceiling, f"{account} is above the admin's ceiling")
            others = (r for r in self.records_alive() if r.spec.account != account)
            wanted = {gpu_type for record in others for gpu_type in record.types}
            zeroed = {u for u, gpus in limits.items() if not gpus and u not in wanted and u not in ceilings}
            require(not zeroed, f"{account}'s limit on {zeroed} is zeroed for nobody's sake")

    def check_as_found(self):
        self.check_nothing_is_held()
        limits = self.cluster.read_limits()
        require(limits == self.ceilings, f"the limits are {limits}, and the admin set {self.ceilings}")
        for job_id, record in self.slurm.running.items():
            require(not record.steering.site_factor, f"job {job_id} runs on with a SiteFactor")
        for job_id, record in self.slurm.pending.items():
            as_asked = Steering(record.spec.named_type, record.spec.time_limit_s)
            require(record.steering == as_asked or job_id in self.stopping, f"job {job_id} is still steered")

    def check_converges(self, cycles=4):
        """The next cycle mends all. Within a few more, which wait out graces, there is nothing left to do."""
        self.fault = None
        for _ in range(cycles):
            self.pass_time(61)
            require(self.run(), f"an undisturbed cycle failed: {self.error or self.report.failures}")
            self.check_steering()
            if not self.report.outcomes and not self.undo_log().requeues:
                return
        raise InvariantError(f"cycles do not converge: {self.report.outcomes}")

    def check_release_puts_all_back(self):
        self.fault = None
        for _ in range(4):
            require(self.release(), f"an undisturbed release failed: {self.error or self.report.failures}")
            if not self.undo_log().requeues:
                return self.check_as_found()
            self.pass_time()
        raise InvariantError("requeues never end")

    def records_alive(self):
        return [*self.slurm.running.values(), *self.slurm.pending.values()]

    def undo_log(self):
        with Store.remains_of(self.settings.paths.state) as store:
            return store.undo_log


def wire(monkeypatch):
    """Give the controller the current rig's clock and reports, and put its writes to disk on the cue."""

    def cued(write):
        def call(store, *arguments):
            if store.file:
                with store._explained():
                    Rig.current.cue("before the database")
            return write(store, *arguments)

        return call

    def open_unsynced(store, *arguments, open_synced=Store.__init__, **options):
        open_synced(store, *arguments, **options)
        store._db.execute("PRAGMA synchronous = OFF")  # only a power cut could tell

    cued_os = SimpleNamespace(**vars(os) | {"fsync": lambda _: Rig.current.cue("before a file")})
    monkeypatch.setattr(files, "os", cued_os)
    for module in (operate, way_out):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: Rig.current.clock_s()))
    monkeypatch.setattr(ReportFolder, "__call__", lambda _, snapshot: Rig.current.cluster.inbox(snapshot))
    monkeypatch.setattr(Store, "__init__", open_unsynced)
    monkeypatch.setattr(operate, "keep_usage", lambda *_, **__: ({}, []))  # it has tests of its own
    for name in ("_put", "record_intent", "record_outcomes"):
        monkeypatch.setattr(Store, name, cued(getattr(Store, name)))


# Faults that last.


def on_disk(moment):
    return moment in ("before a file", "before the database")


def full_disk(moment):
    if on_disk(moment):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def slurmctld_down(moment):
    if not on_disk(moment):
        raise NoAnswerError("Unable to contact slurm controller")


def slurmdbd_down(moment):
    if moment.endswith(" read") or "limit" in moment:
        raise NoAnswerError("Connection refused")
