"""Slurm's own rules in the simulator: lists of types, a site's order, its limits and its preemption."""

from dataclasses import replace

import pytest

from slurm_plugin.model.cluster import Account, Partition, Qos, SiteLimit
from slurm_plugin.model.job import Steering
from slurm_plugin.model.settings import Settings
from slurm_plugin.sim.reports import NO_SPEEDS, ReportingCluster
from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario, Timing
from slurm_plugin.sim.site import Site
from slurm_plugin.sim.slurm.scheduler import main_pass, queue
from slurm_plugin.sim.slurm.slurmctld import Slurmctld

TYPES = ("a100", "v100", "t4")
NODES = frozenset(TYPES)  # each is named after its type, and has two GPUs
SPEEDS = {"any": dict.fromkeys(TYPES, 1.0), "large": {"a100": 1.0, "v100": 1.0}}
PARTITIONS = {
    "gpu": Partition("gpu", NODES, is_default=True, max_time_s=7200, priority_tier=2),
    "owner": Partition("owner", frozenset({"a100"}), priority_tier=3),
    "old": Partition("old", frozenset({"t4"})),
    "scavenger": Partition("scavenger", NODES, is_preemptable=True),
}
QOS = {"high": Qos("high", 10, max_wall_s=5400, preempts=frozenset({"low"})), "low": Qos("low")}


class Sandbox:
    def __init__(self, accounts=(), **rules):
        users = (JobSpec("", 0, user[0], 1, 1, "any", 1, 1, user=user) for user in ("a1", "a2", "b1"))
        nodes, site = tuple(NodeSpec(u, u, 2) for u in TYPES), Site(PARTITIONS, QOS, **rules)
        accounts = {account.name: account for account in accounts}
        scenario = Scenario(nodes, tuple(users), SPEEDS, accounts=accounts, type_order=TYPES, site=site)
        self.slurm = Slurmctld(scenario, Timing())
        self.cluster = ReportingCluster(self.slurm, Settings().with_all_enabled(), 0, NO_SPEEDS)

    def spec(self, job_id, gpus=2, user="a1", profile="any", **fields):
        return JobSpec(job_id, 0, user[0], gpus, 1, profile, 600, 3600, user=user, **fields)

    def submit(self, job_id, steering=(), **fields):
        spec = self.spec(job_id, **fields)
        self.slurm.submit(spec, Steering(spec.named_type, 3600)._replace(**dict(steering)))

    def start(self, job_id, steering=(), **fields):
        """The type that it gets at once, if any."""
        self.submit(job_id, steering, **fields)
        main_pass(self.slurm)
        return self.slurm.running[job_id].ran_on if job_id in self.slurm.running else None

    def pass_time(self, seconds):
        until_s = self.slurm.now_s + seconds
        while self.slurm.now_s < until_s:
            self.slurm.now_s = min(self.slurm.next_end_s(), until_s)
            self.slurm.end_due_jobs()
        self.slurm.recalculate_priorities()

    def order(self):
        return [record.spec.id for record, _ in queue(self.slurm)]

    def job(self, job_id):
        return self.cluster.read_jobs([job_id])[job_id]


@pytest.mark.parametrize(
    ("types", "preferred", "got"),
    [
        (("t4", "v100", "a100"), 3, ["t4", "v100", "a100"]),
        (("t4", "v100", "a100"), 1, ["t4", "a100", "v100"]),
        (("t4", "v100"), 0, ["v100", "t4", None]),
    ],
)
def test_preferred_types_are_tried_singly_and_the_rest_in_the_clusters_order(types, preferred, got):
    site = Sandbox()
    assert [site.start(job_id, {"types": types, "preferred": preferred}) for job_id in "123"] == got


@pytest.mark.parametrize(("preferred", "got", "victims"), [(1, "a100", ["scavenger"]), (0, "v100", [])])
@pytest.mark.parametrize("preempt_type", ["partition_prio", "qos"])
def test_an_alternative_preempts_before_a_later_idle_type_is_tried(preempt_type, preferred, got, victims):
    site = Sandbox(preempt_type=preempt_type)
    site.start("scavenger", partitions=("scavenger",), qos="low")
    assert site.start("1", {"types": TYPES, "preferred": preferred}, qos="high") == got
    assert [victim for _, victim in site.slurm.preemptions] == victims == list(site.slurm.pending)


def test_preemption_takes_no_more_victims_than_it_needs_and_none_that_it_may_not():
    site = Sandbox(preempt_type="partition_prio")
    for number in range(6):
        site.start(f"s{number}", gpus=1, partitions=("scavenger" if number % 2 else "gpu",))
    assert site.start("one", gpus=1)
    assert not site.start("two", gpus=2)
    assert len(site.slurm.preemptions) == 1


def test_the_queue_goes_by_tier_then_priority_then_submission():
    site = Sandbox()
    site.submit("niced", nice=50)
    site.submit("floored", {"site_factor": -(10**9)})
    site.submit("also floored", {"site_factor": -(10**8)})
    site.submit("ordinary")
    site.submit("high", qos="high")
    site.submit("by hand", {"site_factor": -(10**9)}, priority=10**6)
    site.submit("owner", partitions=("owner",), nice=10**6)
    assert site.order() == ["owner", "by hand", "high", "ordinary", "niced", "floored", "also floored"]
    assert site.job("floored").priority == 1


def test_the_queue_follows_arrivals_edits_starts_and_requeues():
    site = Sandbox()
    site.submit("first")
    site.submit("second")
    assert site.order() == ["first", "second"]
    site.submit("high", qos="high")
    assert site.order() == ["high", "first", "second"]
    site.cluster.steer(site.job("second"), Steering(None, 3600, site_factor=1))
    assert site.order() == ["high", "second", "first"]
    site.submit("last")
    main_pass(site.slurm)
    assert site.order() == ["last"]
    site.slurm.requeue(site.slurm.running["first"])
    assert site.order() == ["first", "last"]


def test_running_jobs_are_in_the_order_of_their_present_time_limits():
    site = Sandbox()

    def order():
        return [record.spec.id for record in site.slurm.running_by_limit_end()]

    site.start("long")
    assert order() == ["long"]
    site.start("short", {"time_limit_s": 1800})
    assert order() == ["short", "long"]
    site.cluster.steer(site.job("short"), Steering(None, 7200))
    assert order() == ["long", "short"]
    site.slurm.requeue(site.slurm.running["long"])
    assert order() == ["short"]


def test_fair_tree_ranks_accounts_first_and_then_the_users_of_each():
    site = Sandbox()
    site.start("used", user="a1")
    at_start = site.job("used").priority
    site.pass_time(300)
    for user in "a1", "a2", "b1":
        site.submit(user, user=user)
    assert site.order() == ["b1", "a2", "a1"]
    assert site.job("used").priority == at_start > site.job("a1").priority


def test_a_blocked_job_stops_the_main_pass_only_on_its_partitions_nodes():
    site = Sandbox()
    site.start("running", gpus=1)
    assert site.start("blocked", partitions=("owner",)) is None
    assert site.start("other", gpus=1) == "v100"


def test_a_job_without_gpus_takes_an_idle_node_and_leaves_its_gpus_free_but_useless():
    site = Sandbox()
    site.start("gpu", gpus=1)
    assert [site.start("cpu", gpus=0), site.start("next")] == ["v100", "t4"]
    snapshot = site.cluster.read()
    assert [(job.id, job.nodes) for job in snapshot.cpu_jobs] == [("cpu", ("v100",))]
    assert (snapshot.nodes[1].free_gpus, snapshot.nodes[1].free_cpus) == ({"v100": 2}, 0)


@pytest.mark.parametrize("is_managed", [False, True])
def test_a_typed_limit_counts_every_job_and_stops_only_a_typed_request(is_managed):
    site = Sandbox([Account("a", type_caps={} if is_managed else {"a100": 1})])
    site.slurm.limits = {"a": {"a100": 1}} if is_managed else {}
    assert site.start("first", gpus=1) == "a100"
    assert site.start("typed", gpus=1, named_type="a100") is None
    assert site.start("listed", {"types": ("a100",)}, gpus=1) == "a100"


def test_a_cap_on_each_user_stops_that_user_and_blocks_nobody():
    site = Sandbox(limits=(SiteLimit(None, 2, per="user"),))
    assert [site.start("1"), site.start("2"), site.start("3", user="a2")] == ["a100", None, "v100"]


@pytest.mark.parametrize(
    ("fields", "steering", "cause"),
    [
        ({}, Steering(None, 7260), "above its MaxTime or MaxWall"),
        ({"qos": "high"}, Steering(None, 5460), "above its MaxTime or MaxWall"),
        ({"profile": "large"}, Steering(None, 3600), "cannot run on all of"),
        ({}, Steering("t4", 3600, types=("t4",)), "cannot take a list"),
    ],
)
def test_an_edit_that_would_harm_a_job_is_refused_and_stops_no_other(fields, steering, cause):
    site = Sandbox()
    site.submit("bad", **fields)
    site.submit("good")
    problems = site.cluster.steer_all([(site.job("bad"), steering), (site.job("good"), Steering(None, 7200))])
    assert (list(problems), site.job("good").steering.time_limit_s) == (["bad"], 7200)
    assert cause in problems["bad"]


@pytest.mark.parametrize(
    ("rules", "fields", "expected"),
    [
        ({}, {}, Steering(None, 3600, types=TYPES, preferred=3)),
        ({}, {"named_type": "t4"}, Steering("t4", 3600)),
        ({}, {"partitions": ("old",)}, Steering(None, 3600)),
        ({}, {"profile": "large"}, Steering(None, 3600, types=TYPES[:2], preferred=2)),
        ({"featureless_types": frozenset({"t4"})}, {}, Steering(None, 3600)),
        ({"featureless_types": frozenset({"t4"})}, {"profile": "large"}, Steering("a100", 3600)),
        ({"limits": (SiteLimit("a100", 2),)}, {}, Steering("a100", 3600)),
        ({"limits": (SiteLimit("a100", 1),)}, {}, Steering(None, 3600, types=TYPES[1:], preferred=2)),
    ],
)
def test_the_plugin_gives_an_order_and_types_a_job_only_so_that_a_need_or_limit_binds(
    rules, fields, expected
):
    site = Sandbox(**rules)
    assert site.cluster.at_submission(site.spec("1", **fields)) == expected


def test_the_plugin_knows_only_the_last_table_and_the_jobs_that_it_has_seen_since():
    site = Sandbox(preempt_type="partition_prio")
    site.cluster.read()
    site.start("unseen", partitions=("scavenger",), named_type="v100")
    assert site.cluster.at_submission(site.spec("1")).preferred == 3
    site.cluster.read()
    assert site.cluster.at_submission(site.spec("2")).preferred == 1
    site.cluster.at_submission(site.spec("seen", partitions=("scavenger",)))
    assert site.cluster.at_submission(site.spec("3")).preferred == 0


def test_accounting_shows_the_jobs_that_completed_in_one_run_in_the_period():
    site = Sandbox()
    site.start("whole", name="train")
    site.start("requeued")
    site.slurm.requeue(site.slurm.running["requeued"])
    site.slurm.submit(replace(site.spec("timed out"), time_limit_s=60), Steering(None, 60))
    main_pass(site.slurm)
    site.pass_time(1000)
    [(key, sample)] = site.cluster.read_finished(0, 1000)
    assert (key, sample.gpu_type, sample.seconds) == (("a", "a1", "/home/a1/train"), "a100", 600)
    assert site.cluster.read_finished(0, 599) == site.cluster.read_finished(600, 1000) == []
