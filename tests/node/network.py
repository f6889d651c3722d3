"""Hosts in network namespaces of their own, joined by a switch over links of limited speed."""

import os
import re
import secrets
import signal
import subprocess
from contextlib import suppress

SEGMENT_BYTES = 16384  # Larger ones would make the queues of these slow links far longer than a real card's.


class Network:
    """Both directions of a link are limited at the switch, so a host's eth0 is as bare as a real card."""

    def __init__(self, hosts, link_mbit):
        self._prefix = f"fairpack-{secrets.token_hex(4)}"
        self._hosts, self.link_mbit = hosts, link_mbit
        self._made, self._processes = [], []

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop_all()
        for name in self._made:
            subprocess.run(["ip", "netns", "delete", name], check=True)

    def _build(self):
        for host in ("switch", *range(self._hosts)):
            subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True)
            self._made.append(self._namespace(host))
        self.run("switch", "ip link add switch up type bridge")
        # Each sender's own kernel keeps the queue short.
        limit = f"root tbf rate {self.link_mbit}mbit burst 40kb latency 500ms"
        for host in range(self._hosts):
            self.run(
                "switch",
                f"""ip link add card{host} up type veth peer name port{host}
                ip link set port{host} up master switch
                tc qdisc add dev card{host} {limit}
                tc qdisc add dev port{host} {limit}
                ip link add link card{host} name eth0 netns {self._namespace(host)} type macvlan""",
            )
            self.run(
                host,
                f"""ip link set lo up
                ip link set eth0 up gso_max_size {SEGMENT_BYTES}
                ip address add {self.address(host)}/24 dev eth0
                ip address add {self.address(host, 6)}/64 dev eth0 nodad
                ip route add default dev eth0""",
            )

    def queue_fairly(self):
        """Let each host's open connections take turns, as under fq_codel, which a kernel may lack."""
        sizes = f"ceil {self.link_mbit}mbit burst 40kb cburst 40kb quantum {SEGMENT_BYTES}"
        for host in range(self._hosts):
            ports = re.findall(r":(\d+) +\S+:(\d+)", self.run(host, "ss -Htn4"))
            card = f"dev card{host} parent 1:"
            lines = [
                f"qdisc replace dev card{host} root handle 1: htb",
                f"class add {card} classid 1:1 htb rate {self.link_mbit}mbit {sizes}",
            ]
            for number, (ours, theirs) in enumerate(ports, 2):
                fair_mbit = self.link_mbit / len(ports)
                match = f"match ip sport {ours} 0xffff match ip dport {theirs} 0xffff"
                lines += [
                    f"class add {card}1 classid 1:{number} htb rate {fair_mbit}mbit {sizes}",
                    f"filter add {card} protocol ip u32 {match} flowid 1:{number}",
                ]
            self.run("switch", "\n".join(["tc -batch - << END", *lines, "END"]))

    @staticmethod
    def address(host, version=4):
        return f"192.0.2.{host + 1}" if version == 4 else f"2001:db8::{host + 1}"

    def _namespace(self, host):
        return f"{self._prefix}-{host}"

    def run(self, host, script):
        command = ["ip", "netns", "exec", self._namespace(host), "bash", "-ec", script]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start(self, host, *command, job=None, role=None, **options):
        """With a job, its parent is named as Slurm names the parent of a job's tasks."""
        if role:
            command = ("env", f"FAIRPACK_ROLE={role}", *command)
        if job:
            parent = 'exec -a "slurmstepd: [$0.0]" bash -c \'"$@"; exit\' task "$@"'
            command = ("bash", "-c", parent, str(job), *command)
        command = ("ip", "netns", "exec", self._namespace(host), *map(str, command))
        self._processes.append(subprocess.Popen(command, start_new_session=True, text=True, **options))
        return self._processes[-1]

    def stop(self, process):
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        self._processes.remove(process)

    def stop_all(self):
        for process in list(self._processes):
            self.stop(process)
