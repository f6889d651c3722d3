"""Real traffic and real tc, in network namespaces that each test makes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from testbed import wait_until

from tests.node.network import Network

FLOOD = Path(__file__).with_name("flood.py")
FAIRPACK = Path(sys.executable).with_name("fairpack")
LINK_MBIT = 20
BARE = ["noqueue"]

# Rations two jobs without any trial, and obeys lines of shares on its input.
RATIONER = f"""
import json, sys
from pyroute2 import IPRoute
from slurm_plugin.model.settings.node import Bandwidth
from slurm_plugin.node.bandwidth.link import Link
from slurm_plugin.node.bandwidth.meter import Meter
from slurm_plugin.node.bandwidth.tasks import Task
link = Link(IPRoute(), Bandwidth(link_mbit={LINK_MBIT}))
meter = Meter(link)
for line in sys.stdin:
    shares, count = json.loads(line)
    while len(meter.flows) != count:
        meter.sample()
    link.ration({{Task(job): share for job, share in shares.items()}}, meter.flows)
    print(json.dumps(sorted(map(str, meter.flows.values()))), flush=True)
"""


class Node:
    """Host 0, with host 1 taking whatever it sends."""

    def __init__(self, network, folder):
        self.network, self.folder = network, folder
        self.variables = (f"FAIRPACK_NODE_DIR={folder}/run", f"FAIRPACK_CONFIG={folder}/fairpack.toml")
        self.configure(f"link_mbit = {LINK_MBIT}")
        network.start(1, sys.executable, FLOOD, "listen", 5000, stderr=subprocess.DEVNULL)

    def configure(self, line):
        (self.folder / "fairpack.toml").write_text(f'[bandwidth]\nenable = true\ntrial = "2s"\n{line}\n')

    def flood(self, address="192.0.2.2", program=sys.executable, **task):
        return self.network.start(0, program, FLOOD, "send", address, 5000, **task)

    def watch(self):
        return self.network.start(0, "env", *self.variables, FAIRPACK, "node", "watch")

    def fairpack(self, verb, job=""):
        return self.network.run(0, f"{' '.join(self.variables)} SLURM_JOB_ID={job} {FAIRPACK} node {verb}")

    def qdiscs(self):
        return [qdisc["kind"] for qdisc in json.loads(self.network.run(0, "tc -j qdisc show dev eth0"))]

    def await_rationing(self):
        wait_until(lambda: "htb" in self.qdiscs(), 120, "rationing")

    def await_log(self, words):
        log = self.folder / "run/node.log"
        wait_until(lambda: log.exists() and words in log.read_text(), 120, repr(words))

    def watcher_pid(self):
        status = self.folder / "run/bandwidth.json"
        return status.exists() and json.loads(status.read_text())["pid"]

    def freeze_while_rationing(self):
        """Trials come and go, so look only once the watcher can do no more."""

        def is_frozen():
            self.await_rationing()
            os.kill(self.watcher_pid(), signal.SIGSTOP)
            return "htb" in self.qdiscs() or os.kill(self.watcher_pid(), signal.SIGCONT)

        wait_until(is_frozen)
        return self.watcher_pid()

    def sent_by_class(self, total_bytes=4e6):
        """The parts of the next bytes that each task's class sends."""

        def counts():
            text = self.network.run(0, "tc -s class show dev eth0")
            sent = dict(re.findall(r"class htb fa17:([23]) .*\n Sent (\d+)", text))
            link = self.network.run(0, "cat /sys/class/net/eth0/statistics/tx_bytes")
            return int(sent["2"]), int(sent["3"]), int(link)

        before = counts()
        after = wait_until(lambda: (now := counts())[2] - before[2] > total_bytes and now)
        return [(after[index] - before[index]) / (after[2] - before[2]) for index in (0, 1)]


@pytest.fixture
def node(tmp_path):
    if os.geteuid() or not shutil.which("tc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need root, and iproute2.")
    with Network(2, LINK_MBIT) as network:
        made = Node(network, tmp_path)
        yield made
        if made.watcher_pid():
            made.fairpack("stop")


@pytest.fixture
def ration(node):
    process = node.network.start(
        0, sys.executable, "-c", RATIONER, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def ask(shares, flows):
        print(json.dumps([shares, flows]), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return ask


@pytest.mark.parametrize("address", ["192.0.2.2", "2001:db8::2", "::ffff:192.0.2.2"])
def test_the_favoured_task_gets_its_share_and_the_other_borrows_what_is_unused(node, ration, address):
    first = node.flood(address, job=1)
    node.flood(address, job=2)
    assert ration({"1": 0.8, "2": 0.2}, 2) == ["job 1", "job 2"]
    wait_until(lambda: node.sent_by_class() == pytest.approx([0.8, 0.2], abs=0.07))
    ration({"1": 0.2, "2": 0.8}, 2)
    wait_until(lambda: node.sent_by_class() == pytest.approx([0.2, 0.8], abs=0.07))
    ration({"1": 0.8, "2": 0.2}, 2)
    node.network.stop(first)
    assert ration({"1": 0.8, "2": 0.2}, 1) == ["job 2"]
    assert node.network.run(0, "tc filter show dev eth0").count("flowid") == 1

    def packets_borrowed():
        classes = node.network.run(0, "tc -s class show dev eth0")
        return int(re.search(r"fa17:3 [\s\S]*?borrowed: (\d+)", classes)[1])

    before = packets_borrowed()
    wait_until(lambda: packets_borrowed() > before + 200)


def test_only_jobs_own_connections_enter_a_class(node, ration, tmp_path):
    srun = shutil.copy("/bin/bash", tmp_path / "srun")
    to_peer = "/dev/tcp/192.0.2.2/5000"
    flood = f"until exec 3<> {to_peer}; do sleep 0.1; done; while printf %60000s >&3; do :; done"
    named = f'exec -a "slurmstepd: [9.0]" bash -c "bash -c \'{flood}\'; exit"'
    node.network.start(0, srun, "-c", flood, job=1)
    node.network.start(0, "setpriv", "--reuid=65534", "bash", "-c", named)
    node.flood()
    wait_until(lambda: len(re.findall(r"bytes_acked:\d{7}", node.network.run(0, "ss -ti"))) == 3)
    node.flood(job=1, role="anything")
    node.flood(job=2, role="server")
    assert ration({"1": 0.9, "2": 0.1}, 2) == ["job 1", "job 2's server"]
    assert node.network.run(0, "tc filter show dev eth0").count("flowid") == 1
    assert sum(node.sent_by_class()) < 0.6


def test_the_watcher_rations_only_while_the_link_is_saturated(node):
    node.network.run(0, "tc qdisc add dev eth0 ingress")
    watcher = node.watch()
    node.await_log("not saturated")
    floods = [node.flood(job=1, role="server"), node.flood(job=1, role="worker")]
    node.await_log("Trial: favouring job 1's")
    assert "job 1's server, job 1's worker" in node.fairpack("status")
    pid = node.freeze_while_rationing()
    for flood in floods:
        node.network.stop(flood)
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: node.fairpack("status").startswith("Not rationing: the link is not saturated."))
    assert node.qdiscs() == [*BARE, "ingress"]
    watcher.terminate()
    assert watcher.wait(60) == 0


def test_prolog_starts_one_watcher_and_the_last_epilog_ends_it(node):
    node.flood(job=1), node.flood(job=2)
    node.fairpack("prolog", 1), node.fairpack("prolog", 2)
    node.await_rationing()
    pid = node.watcher_pid()
    node.fairpack("epilog", 1)
    assert node.watcher_pid() == pid
    node.fairpack("epilog", 2)
    node.await_log("has stopped")
    assert node.qdiscs() == BARE
    assert (node.folder / "run/node.log").read_text().count("The watcher has started") == 1


@pytest.mark.parametrize("verb", ["epilog", "stop"])
def test_what_a_killed_watcher_left_is_removed_even_without_settings(node, verb):
    node.flood(job=1), node.flood(job=2)
    watcher = node.watch()
    node.freeze_while_rationing()
    node.network.stop(watcher)
    assert node.fairpack("status").startswith("The watcher has crashed")
    (node.folder / "fairpack.toml").unlink()
    node.fairpack(verb, 1)
    assert node.qdiscs() == BARE


def test_a_sites_rules_that_replace_ours_are_left_alone(node):
    node.flood(job=1), node.flood(job=2)
    node.watch()
    pid = node.freeze_while_rationing()
    node.network.run(0, "tc qdisc replace dev eth0 root handle 1: htb")
    os.kill(pid, signal.SIGCONT)
    node.await_log("eth0 has the site's own traffic rules (htb)")
    node.fairpack("stop")
    assert node.network.run(0, "tc qdisc show dev eth0; tc class show dev eth0").startswith(
        "qdisc htb 1: root"
    )


@pytest.mark.parametrize(
    ("setting", "command", "reason"),
    [
        ('interface = "eth9"', "", "There is no interface eth9"),
        ('interface = "lo"', "", "lo reports no speed"),
        ("", "ip route del default", "no default route"),
        ("", "tc qdisc add dev eth0 root pfifo", "the site's own traffic rules (pfifo)"),
    ],
)
def test_an_obstacle_is_named_and_nothing_changes(node, setting, command, reason):
    node.configure(setting)
    node.network.run(0, command)
    before = node.qdiscs()
    node.watch()
    node.await_log(reason)
    node.fairpack("stop")
    assert node.qdiscs() == before
