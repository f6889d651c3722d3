"""Fits a line through parameter servers, over TCP. Each server holds one weight."""

import json
import os
import socket
import time
from pathlib import Path

STEPS, TRUE_WEIGHTS = 30, (3.0, -2.0)

role, index = os.environ["FAIRPACK_ROLE"], int(os.environ["FAIRPACK_INDEX"])
entries = (entry.rpartition(":") for entry in os.environ["FAIRPACK_SERVERS"].split(","))
servers = [(host, int(port)) for host, _, port in entries]


def serve():
    listener = socket.create_server(servers[index])
    links = [listener.accept()[0].makefile("rw") for _ in range(int(os.environ["FAIRPACK_WORKERS"]))]
    weight = 0.0
    for _ in range(STEPS):
        for link in links:
            print(weight, file=link, flush=True)
        weight -= 0.25 * sum(float(link.readline()) for link in links) / len(links)
    return round(weight, 3)


def connect(address):
    while True:
        try:
            return socket.create_connection(address).makefile("rw")
        except ConnectionRefusedError:
            time.sleep(0.1)


def work():
    links = list(map(connect, servers))
    for _ in range(STEPS):
        for link, true_weight in zip(links, TRUE_WEIGHTS, strict=False):
            print(2 * (float(link.readline()) - true_weight), file=link, flush=True)


weight = serve() if role == "server" else work()
is_marked = f"FAIRPACK_ROLE={role}" in Path("/proc/self/environ").read_text().split("\0")
facts = [int(os.environ["RANK"]), role, index, socket.gethostname(), is_marked, weight]
print(f"RESULT {json.dumps(facts)}\n", end="")
