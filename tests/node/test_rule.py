import pytest

from slurm_plugin.node.bandwidth.rule import NOT_SATURATED, Rule, Sample
from slurm_plugin.node.bandwidth.tasks import Task

LINK = 1_000_000
TRIAL_S = 10
SETTLED_S = 9 * TRIAL_S
LIGHT, HEAVY = Task("7"), Task("12")
SERVER, WORKER = Task("7", "server"), Task("7", "worker")


class Node:
    """Its tasks send at the rates, in parts of the link, that `rates` gives for whichever is favoured."""

    def __init__(self, rates, backlogs=None, now_s=1000):
        self.rates, self.now_s = rates, now_s
        self.backlogs = backlogs or {LIGHT: 100_000, HEAVY: 900_000}
        self.rule, self.decision = Rule(LINK, TRIAL_S), NOT_SATURATED

    def run(self, seconds, is_full=True, other=0.0):
        favoured = []
        for _ in range(seconds):
            rates = self.rates.get(self.decision.favoured, self.rates[None])
            sent = {task: int(LINK * rate) for task, rate in zip(self.backlogs, rates, strict=True)}
            total = sum(sent.values()) + int(LINK * other)
            sample = Sample(self.now_s, self.now_s + 1, is_full, total, sent, self.backlogs)
            self.decision, self.now_s = self.rule.decide(sample), self.now_s + 1
            favoured.append(self.decision.favoured)
        return favoured


LIGHT_GAINS = {None: (0.1, 0.6), LIGHT: (0.2, 0.5), HEAVY: (0.07, 0.62)}


@pytest.mark.parametrize(
    ("rates", "winner"),
    [
        pytest.param(LIGHT_GAINS, LIGHT, id="the lighter"),
        pytest.param({None: (0.3, 0.3), HEAVY: (0.3, 0.5)}, HEAVY, id="the heavier"),
        pytest.param({None: (0.3, 0.3), LIGHT: (0.31, 0.3)}, None, id="too small a gain"),
        pytest.param({None: (0.4, 0.4), HEAVY: (0.1, 0.9)}, None, id="more bytes, by starving a job"),
    ],
)
def test_a_task_is_favoured_only_if_the_jobs_gain(rates, winner):
    node = Node(rates)
    assert set(node.run(SETTLED_S)) == {None, LIGHT, HEAVY}
    assert set(node.run(600)) == {winner}
    assert "job 12 900 kB" in node.decision.reason


def test_the_tasks_of_one_job_are_judged_together():
    node = Node({None: (0.5, 0.2), SERVER: (0.7, 0.1)}, {SERVER: 900_000, WORKER: 100_000})
    node.run(SETTLED_S)
    assert node.decision.reason.startswith("Favouring job 7's server: in trials the jobs ran 14% faster.")


def test_a_gain_in_one_round_alone_is_taken_for_chance():
    node = Node({None: (0.3, 0.3), LIGHT: (0.6, 0.3)})
    node.run(5 * TRIAL_S - 1)
    node.rates = {None: (0.3, 0.3), LIGHT: (0.29, 0.3)}
    assert node.run(SETTLED_S)[-1] is None


def test_nodes_that_start_apart_and_weigh_alike_try_the_same_thing_together():
    first = Node({None: (0.4, 0.4)}, {SERVER: 110_000, WORKER: 100_000}, now_s=1000)
    second = Node({None: (0.4, 0.4)}, {SERVER: 100_000, WORKER: 110_000}, now_s=1013)
    first.run(30), second.run(17)
    tried = first.run(40)
    assert tried == second.run(40)
    assert set(tried) == {None, SERVER, WORKER}


def test_nothing_is_tried_on_a_link_with_room_or_with_one_sender():
    assert set(Node(LIGHT_GAINS).run(200, is_full=False)) == {None}
    assert set(Node({None: (0.001, 0.9)}).run(200)) == {None}


def test_a_link_that_is_faster_than_it_was_said_to_be_is_not_held_back():
    node = Node({None: (0.7, 0.7)})
    assert set(node.run(200)) == {None}
    assert "Check bandwidth.link_mbit" in node.decision.reason


def test_rationing_ends_with_the_saturation_and_resumes_without_new_trials():
    node = Node(LIGHT_GAINS)
    node.run(SETTLED_S)
    node.run(11, is_full=False)
    assert node.decision == NOT_SATURATED
    assert set(node.run(60)) == {LIGHT}


def test_other_traffic_ends_rationing_at_once():
    node = Node(LIGHT_GAINS)
    node.run(SETTLED_S)
    assert set(node.run(30, other=0.55)) == {None}
    assert "not on jobs' TCP connections" in node.decision.reason


def test_a_verdict_is_tried_again_in_time():
    node = Node(LIGHT_GAINS)
    node.run(SETTLED_S)
    node.rates = {None: (0.3, 0.3), LIGHT: (0.3, 0.2)}
    assert node.run(100 * TRIAL_S)[-1] is None


@pytest.mark.parametrize("jump_s", [-3600, -15, 25, 3600])
def test_trials_begin_again_if_the_clock_jumps(jump_s):
    node = Node(LIGHT_GAINS)
    node.run(4 * TRIAL_S)
    node.now_s += jump_s
    assert node.run(SETTLED_S + TRIAL_S)[-1] == LIGHT
