"""Which task, if any, to favour. Pure: time comes with each sample.

Neither the heavier nor the lighter task is always the right one, so both are tried against leaving the link
alone. A training job sends the same bytes in each iteration, so its rate of sending measures its speed.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from slurm_plugin.node.bandwidth.tasks import Task

WINDOW_S = 10  # weights are means over this, and a link that was full within it counts as saturated
RECENT_S = 2
LEAST_TASK_PART = 0.01  # of the link; a task that sends less is left alone
MOST_OTHER_PART = 0.25
MOST_CREDIBLE_PART = 1.3  # some cards update their counters only every two seconds
EQUAL_WEIGHTS = 1.5  # a ratio
ROUNDS = 2
LEAST_GAIN = 0.04
VERDICT_SLOTS = 90


class Sample(NamedTuple):
    """The link from `start_s` to `end_s`, which are times of day."""

    start_s: float
    end_s: float
    was_full: bool  # at any moment
    link_bytes: int
    sent_bytes: Mapping[Task, int]
    backlog_bytes: Mapping[Task, int]  # at the end


class Decision(NamedTuple):
    reason: str
    favoured: Task | None = None
    tasks: tuple[Task, ...] = ()  # that share the link, if one is favoured


NOT_SATURATED = Decision("Not rationing: the link is not saturated.")


class Rule:
    def __init__(self, link_bytes_per_s: float, trial_s: float) -> None:
        self._link_bytes_per_s, self._trial_s = link_bytes_per_s, trial_s
        self._window: deque[Sample] = deque()
        self._contest: _Contest | None = None

    def decide(self, sample: Sample) -> Decision:
        self._window.append(sample)
        while not 0 <= sample.end_s - self._window[0].end_s < WINDOW_S:
            self._window.popleft()
        tasks = self._senders()
        if refusal := self._refusal(tasks):
            if self._contest and not self._contest.verdict:
                self._contest = None
            return refusal
        slot = int(sample.end_s // self._trial_s)
        if not (self._contest and self._contest.holds(tasks, slot)):
            self._contest = _Contest(tasks, slot)
        return self._contest.decide(self._window, slot)

    def _senders(self) -> tuple[Task, ...]:
        sent: Counter[Task] = Counter()
        for sample in self._window:
            sent.update(sample.sent_bytes)
        least_bytes = LEAST_TASK_PART * self._link_bytes_per_s * WINDOW_S
        return tuple(sorted(task for task, count in sent.items() if count >= least_bytes))

    def _refusal(self, tasks: Sequence[Task]) -> Decision | None:
        if not any(sample.was_full for sample in self._window):
            return NOT_SATURATED
        window_s = max(self._window[-1].end_s - self._window[0].start_s, WINDOW_S)
        link_bytes = sum(sample.link_bytes for sample in self._window)
        if link_bytes > MOST_CREDIBLE_PART * self._link_bytes_per_s * window_s:
            return Decision("Not rationing: the link carries more than its speed. Check bandwidth.link_mbit.")
        # What is not rationed goes first, so much of it would starve the tasks.
        recent = [sample for sample in self._window if self._window[-1].end_s - sample.end_s < RECENT_S]
        other_bytes = sum(sample.link_bytes - sum(sample.sent_bytes.values()) for sample in recent)
        span_s = max(recent[-1].end_s - recent[0].start_s, RECENT_S)
        if other_bytes > MOST_OTHER_PART * self._link_bytes_per_s * span_s:
            return Decision("Not rationing: much of the traffic is not on jobs' TCP connections.")
        if len(tasks) < 2:
            return Decision("Not rationing: no two tasks compete for the link.")
        return None


class _Contest:
    """Trials among one set of tasks, then their verdict.

    The clock says which trial each slot holds, so the nodes of one job try the same thing together.
    """

    def __init__(self, tasks: tuple[Task, ...], slot: int) -> None:
        self._tasks = tasks
        self._first_slot = slot + 2  # The tasks are weighed for at least a slot, on an untouched link.
        self._slot = slot
        self._weights: dict[Task, float] = {}
        self._sent: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by slot, then job
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self.verdict: Decision | None = None

    def holds(self, tasks: tuple[Task, ...], slot: int) -> bool:
        is_unbroken = 0 <= slot - self._slot <= (VERDICT_SLOTS if self.verdict else 1)
        return tasks == self._tasks and is_unbroken and slot < self._first_slot + 3 * ROUNDS + VERDICT_SLOTS

    def decide(self, window: Sequence[Sample], slot: int) -> Decision:
        sample = window[-1]
        self._seconds[self._slot] += sample.end_s - sample.start_s
        for task in self._tasks:
            self._sent[self._slot][task.job] += sample.sent_bytes.get(task, 0)
        self._slot = slot
        if slot < self._first_slot:
            self._weights = {t: fmean(s.backlog_bytes.get(t, 0) for s in window) for t in self._tasks}
            return Decision(f"Weighing {', '.join(map(str, self._tasks))} on a saturated link.")
        if slot < self._first_slot + 3 * ROUNDS:
            favoured = self._candidate(slot)
            reason = f"Trial: favouring {favoured}." if favoured else "Trial: leaving the link alone."
            return Decision(reason, favoured, self._tasks)
        self.verdict = self.verdict or self._judge()
        return self.verdict

    def _candidate(self, slot: int) -> Task | None:
        ranked = sorted(self._tasks, key=self._weights.__getitem__)
        if self._weights[ranked[-1]] <= EQUAL_WEIGHTS * self._weights[ranked[0]]:
            ranked = list(self._tasks)  # an order that every node agrees on
        return (None, ranked[0], ranked[-1])[slot % 3]

    def _judge(self) -> Decision:
        """By the geometric mean of the jobs' speeds, which no job raises by starving another."""
        scores = defaultdict(list)
        for slot in range(self._first_slot, self._first_slot + 3 * ROUNDS):
            rates = [(count + 1) / self._seconds[slot] for count in self._sent[slot].values()]
            scores[self._candidate(slot)].append(fmean(map(math.log, rates)))
        alone = scores.pop(None)
        gains = {
            task: math.expm1(fmean(rounds) - fmean(alone))
            for task, rounds in scores.items()
            if all(tried > untouched for tried, untouched in zip(rounds, alone, strict=True))
        }
        best = max(gains, key=gains.__getitem__, default=None)
        weights = ", ".join(f"{task} {weight / 1000:.0f} kB" for task, weight in self._weights.items())
        if best is None or gains[best] < LEAST_GAIN:
            return Decision(f"Not rationing: it gave no clear gain in trials. Weights: {weights}.")
        reason = f"Favouring {best}: in trials the jobs ran {gains[best]:.0%} faster. Weights: {weights}."
        return Decision(reason, best, self._tasks)
