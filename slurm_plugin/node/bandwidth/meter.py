"""Sampling what a link's tasks send."""

import time
from collections import Counter

from slurm_plugin.node.bandwidth.connections import Connection, Flow, connections
from slurm_plugin.node.bandwidth.link import Link
from slurm_plugin.node.bandwidth.rule import WINDOW_S, Sample
from slurm_plugin.node.bandwidth.tasks import Task, socket_owners

TICK_S, TICKS_PER_SAMPLE = 0.1, 3
FULL_PART = 0.85
MOST_CPU_PART = 0.01  # on a node with very many sockets or processes, samples come less often instead
BULK_BYTES = 100_000  # a connection that has sent less in its life is left alone
MAX_FLOWS = 256  # every packet may be tested against them all


class Meter:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._at_s, self._link_bytes = time.time(), link.sent_bytes()
        self._full_at_s = -float("inf")
        self._cost_s = 0.0
        self._sent_bytes: dict[int, int] | None = None  # by inode
        self._owners: dict[int, Task | None] = {}
        self.flows: dict[Flow, Task] = {}

    def sample(self) -> Sample:
        """Waits for it. The sockets are looked at only while the link has lately been full."""
        start_s, start_bytes, was_full = self._at_s, self._link_bytes, False
        for _ in range(max(TICKS_PER_SAMPLE, min(int(self._cost_s / MOST_CPU_PART / TICK_S), 30))):
            was_full |= self._tick()
        if was_full:
            self._full_at_s = time.monotonic()
        started_s = time.process_time()
        if time.monotonic() - self._full_at_s < WINDOW_S:
            sent, backlog = self._read_sockets()
        else:
            sent, backlog, self._sent_bytes = Counter(), Counter(), None
        self._cost_s = time.process_time() - started_s
        return Sample(start_s, self._at_s, was_full, self._link_bytes - start_bytes, sent, backlog)

    def _tick(self) -> bool:
        time.sleep(TICK_S)
        last_s, last_bytes = self._at_s, self._link_bytes
        self._at_s, self._link_bytes = time.time(), self._link.sent_bytes()
        return self._link_bytes - last_bytes >= FULL_PART * self._link.bytes_per_s * (self._at_s - last_s) > 0

    def _read_sockets(self) -> tuple[Counter[Task], Counter[Task]]:
        bulk = [c for c in connections() if c.sent_bytes >= BULK_BYTES and self._link.carries(c.flow)]
        self._find_owners(bulk)
        sent, backlog = Counter[Task](), Counter[Task]()
        owned = [(c, task) for c in bulk if (task := self._owners[c.inode])]
        owned = sorted(owned, key=lambda pair: -pair[0].sent_bytes)[:MAX_FLOWS]
        for connection, task in owned:
            backlog[task] += connection.backlog_bytes
            if self._sent_bytes is not None:
                sent[task] += connection.sent_bytes - self._sent_bytes.get(connection.inode, 0)
        self._sent_bytes = {connection.inode: connection.sent_bytes for connection in bulk}
        self.flows = {connection.flow: task for connection, task in owned}
        return sent, backlog

    def _find_owners(self, bulk: list[Connection]) -> None:
        if any(connection.inode not in self._owners for connection in bulk):
            found = socket_owners()
            self._owners = {connection.inode: found.get(connection.inode) for connection in bulk}
