"""Passing signals on to a child, which gets each one once. Needs only Python 3.8.

Slurm and terminals send some signals to every process, and others to the parent alone. A second SIGTERM or
SIGINT can cut a checkpoint short, so an idle shell beside the child is the witness of which kind it was.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from queue import SimpleQueue

_RELAYED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "URG", "XCPU")
_WITNESS_WAIT_S = 0.5


class SignalRelay:
    """It catches signals from the start, and keeps them until there is a child."""

    def __init__(self) -> None:
        relayed = (signal.Signals[f"SIG{name}"].value for name in _RELAYED)
        self._numbers = [number for number in relayed if signal.getsignal(number) is not signal.SIG_IGN]
        self._caught: SimpleQueue[int] = SimpleQueue()
        for number in self._numbers:
            signal.signal(number, lambda caught, _: self._caught.put(caught))

    def pass_to(self, child: subprocess.Popen[bytes]) -> None:
        # The witness is younger than the child, so the child has had whatever the witness has.
        threading.Thread(target=self._relay, args=(child, self._new_witness()), daemon=True).start()

    def _relay(self, child: subprocess.Popen[bytes], witness: subprocess.Popen[bytes]) -> None:
        while True:
            number = self._caught.get()
            with contextlib.suppress(subprocess.TimeoutExpired):
                witness.wait(_WITNESS_WAIT_S)
            with contextlib.suppress(ProcessLookupError):
                was_for_all = witness.returncode in (128 + number, -number)
                if not (was_for_all and os.getpgid(child.pid) == os.getpgrp()):
                    child.send_signal(number)
            if witness.returncode is not None:
                witness = self._new_witness()

    def _new_witness(self) -> subprocess.Popen[bytes]:
        """It ends at a signal, or with this process."""
        traps = "".join(f"trap 'exit {128 + number}' {number}; " for number in self._numbers)
        nowhere = subprocess.DEVNULL
        return subprocess.Popen(
            ["/bin/sh", "-c", f"{traps}read _"], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
        )
