"""The watcher's loop: sample, decide, and ration."""

import time
from collections.abc import Callable

from pyroute2 import IPRoute, NetlinkError

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.settings.node import Bandwidth
from slurm_plugin.node.bandwidth.link import Link, remove_rationing
from slurm_plugin.node.bandwidth.meter import Meter
from slurm_plugin.node.bandwidth.rule import Decision, Rule
from slurm_plugin.node.bandwidth.tasks import Task

RETRY_S = 10
RECHECK_S = 20


def watch(settings: Bandwidth, is_wanted: Callable[[], bool], tell: Callable[[str], None]) -> None:
    """Leaves the link as it found it, and waits out any obstacle."""
    while is_wanted():
        with IPRoute() as kernel:
            try:
                remove_rationing(kernel)
                _follow(Link(kernel, settings), settings, is_wanted, tell)
            except (FairpackError, OSError, NetlinkError) as error:
                tell(f"Not rationing: {error}")
            finally:
                remove_rationing(kernel)
        for _ in range(RETRY_S):
            if is_wanted():
                time.sleep(1)


def _follow(
    link: Link, settings: Bandwidth, is_wanted: Callable[[], bool], tell: Callable[[str], None]
) -> None:
    meter, rule = Meter(link), Rule(link.bytes_per_s, settings.trial_s)
    recheck_at_s = 0.0
    while is_wanted():
        if time.monotonic() >= recheck_at_s:
            link.check_is_free()
            recheck_at_s = time.monotonic() + RECHECK_S
        decision = rule.decide(meter.sample())
        if decision.favoured:
            link.ration(_shares(decision, settings.favoured_share), meter.flows)
        else:
            link.release()
        tell(decision.reason)


def _shares(decision: Decision, favoured_share: float) -> dict[Task, float]:
    other_share = (1 - favoured_share) / (len(decision.tasks) - 1)
    return {task: favoured_share if task == decision.favoured else other_share for task in decision.tasks}
