"""Fills a link: python flood.py listen PORT, or python flood.py send ADDRESS PORT [MBIT]."""

import socket
import sys
import threading
import time

SO_MAX_PACING_RATE = 47


def listen(port):
    def drain(connection):
        while connection.recv(1 << 20):
            pass

    listener = socket.create_server(("", int(port)), family=socket.AF_INET6, dualstack_ipv6=True)
    while True:
        threading.Thread(target=drain, args=(listener.accept()[0],)).start()


def send(address, port, mbit=None):
    while True:
        try:
            with socket.create_connection((address, int(port))) as peer:
                if mbit:
                    peer.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, int(mbit) * 125_000)
                while True:
                    peer.sendall(bytes(1 << 16))
        except ConnectionRefusedError:
            time.sleep(0.1)


if __name__ == "__main__":
    {"listen": listen, "send": send}[sys.argv[1]](*sys.argv[2:])
