"""The real controller on random sites, held at each moment to what stock Slurm would do in that state."""

import copy
import math
import re
from collections import Counter, deque
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from slurm_plugin.controller.cycle import run_cycle
from slurm_plugin.model.job import Steering
from slurm_plugin.model.plan import EditJob
from slurm_plugin.model.settings import Settings
from slurm_plugin.policy.decide import decide
from slurm_plugin.sim.plugin import Plugin
from slurm_plugin.sim.reports import NO_SPEEDS, ReportingCluster
from slurm_plugin.sim.scenario import Timing
from slurm_plugin.sim.slurm.fairshare import WEIGHT
from slurm_plugin.sim.slurm.scheduler import backfill, main_pass, queue
from slurm_plugin.sim.slurm.slurmctld import Slurmctld
from slurm_plugin.state.store import Store
from tests.sim.random_sites import ACCOUNTS, OUTSIDE_THE_SHARES, PROFILES, random_scenario

CYCLE_S, LONGEST_WAIT_S, HORIZON_S = 120, 1800, 1e6
SETTINGS = Settings(admission={"max_wait_for_better_type_s": LONGEST_WAIT_S}).with_all_enabled()
STATING = ACCOUNTS[0]  # the one account whose jobs state their speeds
# Between cycles fair shares move and jobs arrive, so only a wider gap in priority than this is sure to hold.
CLEAR_GAP = WEIGHT + 100


def fork(slurm):
    constants = slurm.scenario, slurm.site, slurm.partitions, *slurm.runs, *slurm.completed
    for record in *slurm.pending.values(), *slurm.running.values():
        constants += record.spec, record.steering, record.closed_nodes
    return copy.deepcopy(slurm, {id(each): each for each in (*constants, slurm.scenario.accounts)})


def without_fairpack(slurm):
    stock = fork(slurm)
    stock.limits = {}
    for record in stock.pending.values():
        record.steering = Steering(record.spec.named_type, record.spec.time_limit_s)
        stock.touch(record)
    return stock


def schedule(slurm):
    """Both of Slurm's passes. Returns the jobs that started, and those of them that preempted."""
    waiting, earlier = set(slurm.pending), len(slurm.preemptions)
    main_pass(slurm)
    backfill(slurm)
    return waiting - slurm.pending.keys(), {preemptor for preemptor, _ in slurm.preemptions[earlier:]}


def rank(slurm, entry):
    """What the site's order rests on. A priority set by hand, or having no GPUs, is a class of one."""
    spec, tier = entry[0].spec, slurm.partitions[entry[1]].priority_tier
    is_alone = spec.priority or not spec.gpus
    return tier, slurm.site.qos[spec.qos].priority, spec.nice, is_alone and spec.id


def request_of(record):
    spec = record.spec
    return (
        spec.account,
        spec.gpus,
        spec.nodes,
        record.types,
        spec.partitions,
        spec.qos,
        spec.nice,
        spec.priority,
    )


class Trial:
    def __init__(self, scenario, policy=decide, movable_fraction=0.0):
        self.slurm, self.policy = Slurmctld(scenario, Timing()), policy
        reporting = replace(NO_SPEEDS, stated={STATING: PROFILES})
        self.cluster = ReportingCluster(self.slurm, SETTINGS, movable_fraction, reporting)
        self.is_after_cycle = False
        self.moved = set()  # by the last cycle, which gave each a type and a turn for that one start

    def play(self):
        slurm, arrivals, cycle_s, seen = self.slurm, deque(self.slurm.scenario.jobs), 0, None
        with Store() as store:
            while (arrivals or slurm.pending) and slurm.now_s < HORIZON_S:
                slurm.now_s = min(
                    arrivals[0].arrival_s if arrivals else math.inf, slurm.next_end_s(), cycle_s
                )
                slurm.end_due_jobs()
                while arrivals and arrivals[0].arrival_s == slurm.now_s:
                    slurm.submit(arrivals[0], self.cluster.at_submission(arrivals.popleft()))
                if seen != slurm.version:
                    self.check_and_schedule(is_after_cycle=False)
                if slurm.now_s == cycle_s:
                    cycle_s += CYCLE_S
                    if seen != slurm.version or cycle_s % (5 * CYCLE_S) == 0:
                        slurm.recalculate_priorities()
                        self.cycle(store)
                        self.check_and_schedule(is_after_cycle=True)
                        seen = slurm.version
        self.require(not slurm.pending, 1, f"jobs {list(slurm.pending)} never start")

    def cycle(self, store):
        running = set(self.slurm.running)
        result = run_cycle(self.cluster, store, SETTINGS, self.policy, self.cluster.inbox)
        self.require(not result.failures, 3, f"Slurm refused {result.failures}")
        self.cluster.publish(result.plan.outlook)
        self.moved = running & self.slurm.pending.keys()
        charged = Counter()
        for job in result.snapshot.jobs:
            if OUTSIDE_THE_SHARES.isdisjoint([job.partition, job.qos]):
                charged[job.account] += sum(part.gpus for part in job.allocations)
        for account in ACCOUNTS:
            used = sum(standing.used for standing in result.plan.standings if standing.account == account)
            self.require(
                used == charged[account], 5, f"{account} is charged {used} GPUs, not {charged[account]}"
            )

    def check_and_schedule(self, *, is_after_cycle):
        self.is_after_cycle = is_after_cycle
        if not self.slurm.pending:
            return
        stock = without_fairpack(self.slurm)
        self.check_steering()
        self.check_order(stock)
        before = fork(self.slurm) if self.slurm.site.preempt_type else None
        shares = {job_id: stock.fair_share(record) for job_id, record in stock.pending.items()}
        stock_started, stock_preempted = schedule(stock)
        started, preempted = schedule(self.slurm)
        self.check_nobody_idles(stock_started - started)
        self.check_labmates(stock_started - started, started - stock_started, shares)
        self.check_preemptions(before, preempted - stock_preempted)
        self.check_typed_caps()

    def check_steering(self):
        for record in *self.slurm.pending.values(), *self.slurm.running.values():
            spec = record.spec
            self.require(
                record.steering.time_limit_s == spec.time_limit_s, 3, f"job {spec.id}'s limit changed"
            )
            if record.nodes or not self.is_kept_off_a_type(record) or self.must_be_typed(record):
                continue
            if not record.restarts:
                self.require(self.has_evidence(spec), 2, f"job {spec.id} is kept off a type without evidence")
                is_overdue = self.slurm.now_s - record.eligible_s > LONGEST_WAIT_S
                self.require(
                    not (is_overdue and self.is_after_cycle), 2, f"job {spec.id} waits past the bound"
                )

    def check_order(self, stock):
        place = {(record.spec.id, partition): n for n, (record, partition) in enumerate(queue(self.slurm))}
        for first, second in combinations(queue(stock), 2):
            ids = first[0].spec.id, second[0].spec.id
            is_sure = self.is_after_cycle or stock.priority(first[0]) - stock.priority(second[0]) > CLEAR_GAP
            if is_sure and rank(stock, first) != rank(stock, second) and ids[0] not in self.moved:
                is_kept = place[ids[0], first[1]] < place[ids[1], second[1]]
                self.require(is_kept, 4, f"job {ids[1]} passes job {ids[0]}")

    def check_nobody_idles(self, left_waiting):
        """Others may have taken a job's GPUs, or be ahead of it for them. Else it needs a reason to wait."""
        for job_id in sorted(left_waiting - self.moved):
            record, stock = self.slurm.pending[job_id], without_fairpack(self.slurm)
            for other in self.slurm.pending.keys() - {job_id}:  # `check_steering` has judged their types
                stock.pending[other].steering = self.slurm.pending[other].steering._replace(site_factor=0)
                stock.touch(stock.pending[other])
            if job_id not in schedule(stock)[0]:
                continue
            gpu_type = stock.running[job_id].ran_on
            cap = self.slurm.scenario.accounts[record.spec.account].type_caps.get(gpu_type, math.inf)
            is_over_cap = stock.used[record.spec.account, gpu_type] > cap
            # A cycle must choose its one type anew, and cannot be sure which nodes backfill keeps for others.
            is_mistyped = self.must_be_typed(record) and not (self.is_after_cycle and not stock.pending)
            is_excused = gpu_type not in record.allowed_types and (
                is_mistyped or self.has_evidence(record.spec)
            )
            self.require(
                is_over_cap or is_excused, 1, f"job {job_id} waits, and stock would start it on {gpu_type}"
            )

    def check_labmates(self, left_waiting, put_ahead, shares):
        for waiting in map(self.slurm.pending.get, left_waiting - self.moved):
            for other in filter(None, map(self.slurm.running.get, put_ahead)):
                is_lighter = shares[waiting.spec.id] > shares[other.spec.id] and not other.restarts
                is_rival = request_of(waiting) == request_of(other) and other.ran_on in waiting.allowed_types
                is_free = self.slurm.is_within_limits(waiting, other.partition)
                passed = f"job {other.spec.id} passes job {waiting.spec.id} of a lighter labmate"
                self.require(not (is_lighter and is_rival and is_free), 4, passed)

    def check_preemptions(self, before, only_under_fairpack):
        for job_id in only_under_fairpack:
            unordered = fork(before)
            record = unordered.pending[job_id]
            record.steering = record.steering._replace(preferred=0)
            started, preempted = schedule(unordered)
            self.require(job_id not in started - preempted, 5, f"job {job_id} preempts beside idle GPUs")

    def check_typed_caps(self):
        for name, account in self.slurm.scenario.accounts.items():
            for gpu_type, cap in account.type_caps.items():
                self.require(
                    self.slurm.used[name, gpu_type] <= cap, 7, f"{name} escapes its cap on {gpu_type}"
                )

    def is_kept_off_a_type(self, record):
        usable = set(record.types).intersection(self.slurm.types_open_to(record))
        return not usable <= set(record.allowed_types)

    def must_be_typed(self, record):
        """A typed limit binds only a typed request, and without features so does a need."""
        open_types = self.slurm.types_open_to(record)
        has_need = not set(open_types) <= set(record.types)
        lacks_features = not self.slurm.site.featureless_types.isdisjoint(open_types)
        return self.slurm.scenario.accounts[record.spec.account].type_caps or (has_need and lacks_features)

    def has_evidence(self, spec):
        """Its owner's words, or the time that its user's jobs have really run."""
        seen = (*self.slurm.completed, *self.slurm.running.values(), *self.slurm.pending.values())
        return spec.account == STATING or any(r.spec.user == spec.user and r.ran_on for r in seen)

    def require(self, holds, rule, breach):
        assert holds, f"Rule {rule}, at {self.slurm.now_s:.0f} s: {breach}"


@settings(
    derandomize=True, database=None, deadline=None, max_examples=120, phases=[Phase.explicit, Phase.generate]
)
@given(seed=st.integers(0, 2**32), movable_fraction=st.sampled_from([0.0, 0.5]))
@example(seed=630, movable_fraction=0.5)  # a victim comes back beside a GPU that is kept for a large job
def test_fairpack_keeps_to_a_sites_rules(seed, movable_fraction):
    Trial(random_scenario(seed), movable_fraction=movable_fraction).play()


def editing_every_job(change):
    """A policy that gives each waiting job these fields."""

    def policy(snapshot, state, settings):
        waiting = (job for job in snapshot.jobs if not job.allocations)
        edits = [
            EditJob(j.id, j.steering, j.steering._replace(**change(j, snapshot)), "a fault") for j in waiting
        ]
        return replace(decide(snapshot, state, settings), actions=tuple(e for e in edits if e.new != e.old))

    return policy


def pinned(job, snapshot):
    types = job.steering.types
    return {"gpu_type": types[0], "types": (), "preferred": 0} if types else {}


def newest_first(job, snapshot):
    return {"site_factor": 20_000 * int(job.id)}


def heaviest_first(job, snapshot):
    return {"site_factor": round(2 * (10_000 - job.fair_share))}


def charging_everybody(snapshot, state, settings):
    partitions = {name: replace(each, is_restricted=False) for name, each in snapshot.partitions.items()}
    return decide(replace(snapshot, partitions=partitions), state, settings)


def look_for(breach, policy):
    class OneCheck(Trial):
        def require(self, holds, rule, text):
            super().require(holds or not re.search(breach, text), rule, text)

    for seed in range(100):
        OneCheck(random_scenario(seed), policy).play()


@pytest.mark.parametrize(
    ("policy", "breach"),
    [
        (editing_every_job(pinned), "stock would start it"),
        (editing_every_job(pinned), "without evidence"),
        (editing_every_job(pinned), "past the bound"),
        (editing_every_job(lambda job, _: {"time_limit_s": job.asked_limit_s + 60}), "limit changed"),
        (editing_every_job(newest_first), r"passes job \d+\b(?! of)"),
        (editing_every_job(heaviest_first), "lighter labmate"),
        (charging_everybody, "is charged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_checks_catch_a_policy_that_breaks_a_rule(policy, breach):
    with pytest.raises(AssertionError, match=breach):
        look_for(breach, policy)


def test_the_checks_catch_a_plugin_that_orders_types_where_slurm_would_preempt(monkeypatch):
    monkeypatch.setattr(Plugin, "_safe_count", lambda self, job, types, nodes: len(types))
    with pytest.raises(AssertionError, match="preempts beside idle GPUs"):
        look_for("preempts beside idle GPUs", decide)
