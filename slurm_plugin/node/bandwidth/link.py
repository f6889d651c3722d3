"""A network interface, and fairpack's HTB on it.

Only a listed connection enters a class. Everything else, Slurm's traffic included, takes HTB's direct queue,
which has no limit and is served first.
"""

import errno
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.settings.node import Bandwidth
from slurm_plugin.node.bandwidth.connections import Flow
from slurm_plugin.node.bandwidth.tasks import Task

HANDLE = 0xFA17 << 16  # how fairpack knows its own qdisc
FASTEST_UNASKED_MBIT = 10_000  # HTB sends through one lock, which may not keep up with a faster link
USABLE_PART = 0.98  # Ethernet's framing takes the rest, and HTB works only if the queue forms in it

_TRUNK = HANDLE | 1
_ROOT, _INGRESS = 0xFFFFFFFF, 0xFFFFFFF1
_BURST_S = 0.002
_SEGMENT_BYTES = 70_000  # the largest that a card's offload takes at once
# By the length of an address: the Ethernet type, the keys that say TCP, and the offsets of peer and ports.
_LAYOUTS = {4: (0x0800, ["0x5/0xf+0", "0x6/0xff+9"], 16, 20), 16: (0x86DD, ["0x6/0xff+6"], 36, 40)}


class Link:
    def __init__(self, kernel: IPRoute, settings: Bandwidth) -> None:
        self._kernel = kernel
        self.name = settings.interface or _default_interface(kernel)
        self._folder = Path("/sys/class/net", self.name)
        try:
            self._index = socket.if_nametoindex(self.name)
        except OSError:
            raise FairpackError(f"There is no interface {self.name}. Check bandwidth.interface.") from None
        self.bytes_per_s = (settings.link_mbit or self._reported_mbit()) * 1e6 / 8
        self._own, self._local = set(), set()
        for entry in kernel.get_addr():
            address = socket.inet_pton(entry["family"], entry.get("IFA_LOCAL") or entry.get("IFA_ADDRESS"))
            self._local.add(address)
            if entry["index"] == self._index:
                self._own.add(address)
        self._shares: dict[Task, float] = {}
        self._filters: dict[tuple[Flow, Task], int] = {}  # each has a priority of its own, to delete it by

    def _reported_mbit(self) -> int:
        mbit = 0
        with suppress(OSError, ValueError):
            mbit = int((self._folder / "speed").read_text())
        if mbit <= 0:
            raise FairpackError(f"{self.name} reports no speed. Set bandwidth.link_mbit.")
        if mbit > FASTEST_UNASKED_MBIT:
            raise FairpackError(
                f"HTB may not keep up with {self.name}'s {mbit} Mbit/s. To try, set bandwidth.link_mbit."
            )
        return mbit

    def sent_bytes(self) -> int:
        return int((self._folder / "statistics/tx_bytes").read_bytes())

    def carries(self, flow: Flow) -> bool:
        return flow.address in self._own and flow.peer not in self._local

    def check_is_free(self) -> None:
        """The kernel's default qdiscs have no handle, and come back by themselves when ours is deleted."""
        for qdisc in self._kernel.get_qdiscs(self._index):
            if qdisc["handle"] not in (0, HANDLE) and qdisc["parent"] != _INGRESS:
                raise FairpackError(
                    f"{self.name} has the site's own traffic rules ({qdisc.get('TCA_KIND')})."
                )

    def ration(self, shares: Mapping[Task, float], flows: Mapping[Flow, Task]) -> None:
        """Guarantee each task its part of the link, and let each borrow what the others leave."""
        if list(shares) != list(self._shares):
            self.release()
            self.check_is_free()
            with _explained(self.name):
                self._kernel.tc("add", "htb", self._index, HANDLE, default=0)
                self._set_class(_TRUNK, HANDLE, 1)
        classes = {task: _TRUNK + number for number, task in enumerate(shares, 1)}
        wanted = {(flow, task) for flow, task in flows.items() if task in shares}
        with _explained(self.name):
            if shares != self._shares:
                self._shares = dict(shares)
                for task, share in shares.items():
                    self._set_class(classes[task], _TRUNK, share)
            for gone in self._filters.keys() - wanted:
                priority = self._filters.pop(gone)
                self._kernel.tc("del-filter", index=self._index, parent=HANDLE, info=priority << 16)
            taken = set(self._filters.values())
            unused = (priority for priority in count(1) if priority not in taken)
            for (flow, task), priority in zip(wanted - self._filters.keys(), unused, strict=False):
                self._add_filter(flow, classes[task], priority)
                self._filters[flow, task] = priority

    def release(self) -> None:
        if self._shares:
            remove_rationing(self._kernel)
        self._shares, self._filters = {}, {}

    def _set_class(self, handle: int, parent: int, share: float) -> None:
        ceiling = int(self.bytes_per_s * USABLE_PART)
        burst = max(_SEGMENT_BYTES, int(ceiling * _BURST_S))
        rates = {"rate": int(ceiling * share), "ceil": ceiling, "burst": burst, "cburst": burst}
        self._kernel.tc(
            "replace-class", "htb", self._index, handle, parent=parent, quantum=_SEGMENT_BYTES, **rates
        )

    def _add_filter(self, flow: Flow, target: int, priority: int) -> None:
        protocol, is_tcp, peer_at, ports_at = _LAYOUTS[len(flow.peer)]
        keys = [
            *is_tcp,
            f"0x{flow.peer[-4:].hex()}/0xffffffff+{peer_at}",
            f"0x{flow.ports.hex()}/0xffffffff+{ports_at}",
        ]
        place = {"parent": HANDLE, "prio": priority, "protocol": protocol}
        self._kernel.tc("add-filter", "u32", self._index, target=target, keys=keys, **place)


def remove_rationing(kernel: IPRoute) -> bool:
    """From every interface, whoever left it. Returns whether there was any."""
    found = [
        qdisc["index"]
        for qdisc in kernel.get_qdiscs()
        if (qdisc["handle"], qdisc["parent"], qdisc.get("TCA_KIND")) == (HANDLE, _ROOT, "htb")
    ]
    for index in found:
        with _explained(socket.if_indextoname(index)):
            # The kernel refuses if the root has another handle by now.
            kernel.tc("del", "htb", index, HANDLE)
    return bool(found)


def _default_interface(kernel: IPRoute) -> str:
    for family in (socket.AF_INET, socket.AF_INET6):
        routes = [route for route in kernel.get_default_routes(family) if route.get("RTA_OIF")]
        if routes:
            best = min(routes, key=lambda route: route.get("RTA_PRIORITY") or 0)
            return socket.if_indextoname(best.get("RTA_OIF"))
    raise FairpackError("This node has no default route. Set bandwidth.interface.")


@contextmanager
def _explained(interface: str) -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        advice = " It takes root, or CAP_NET_ADMIN." if error.code == errno.EPERM else ""
        raise FairpackError(
            f"The kernel refused a traffic rule on {interface}: {error.args[1]}.{advice}"
        ) from None
