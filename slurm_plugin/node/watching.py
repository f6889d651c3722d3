"""Running a command, and reporting the rate that it prints. Needs only Python 3.8."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from slurm_plugin.node import fairpack_job
from slurm_plugin.node.progress_bars import Bar, Bars, Lines
from slurm_plugin.node.progress_lines import may_show_progress, tqdm_rate_in
from slurm_plugin.node.signal_relay import SignalRelay

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 4096
_POLL_S, _DRAIN_S = 0.2, 0.05
_CHUNK_BYTES, _LAST_READS = 65536, 20  # together, more than any pipe holds


class _ShownRates:
    """Totals for output that shows a rate and no count. Each rate holds for the time since the last."""

    unit = ""

    def __init__(self, warm_up_s: float) -> None:
        self.work = self.seconds = 0.0
        self._warm_up_left_s = warm_up_s
        self._last_s: float | None = None

    def add(self, rate: float, now_s: float) -> None:
        seconds, self._last_s = 0 if self._last_s is None else now_s - self._last_s, now_s
        if self._warm_up_left_s <= 0:
            self.work, self.seconds = self.work + rate * seconds, self.seconds + seconds
        self._warm_up_left_s -= seconds


class RateReader:
    """Goes by the pattern, or else by the program's main progress bar."""

    def __init__(self, pattern: re.Pattern[str] | None, reporter: fairpack_job.Reporter) -> None:
        self._pattern, self._reporter = pattern, reporter
        self._is_probe = bool(os.environ.get("FAIRPACK_TRACE"))
        warm_up_s = 0 if self._is_probe else reporter.warm_up_s  # a probe leaves out its own
        self._bars, self._shown = Bars(warm_up_s), _ShownRates(warm_up_s)
        self._written_s = self._traced_work = 0.0

    def read(self, line: str, now_s: float) -> None:
        if not (self._pattern or may_show_progress(line)):
            return
        before = self._totals()
        work_before = before.work if before else 0.0
        if not self._pattern:
            self._bars.read(line)
        if not self._bars.have_moved and (rate := self._rate_in(line)):
            self._shown.add(rate, now_s)
        totals = self._totals()
        if not totals or totals is not before or totals.work == work_before:
            return
        if self._is_probe:
            self._traced_work += totals.work - work_before
            fairpack_job.trace(f"{time.time()} {self._traced_work} 0", ".output")
        elif now_s - self._written_s >= self._reporter.every_s:
            self._written_s = now_s
            self.report()

    def report(self) -> None:
        if (totals := self._totals()) and not self._is_probe:
            # Two bars' totals have nothing in common, so each is a writer of its own.
            names: dict[str, Any] = {"unit": totals.unit, "writer": f"output {os.getpid()} {totals.unit}"}
            self._reporter.write(totals.work, totals.seconds, **names)

    def _totals(self) -> Bar | _ShownRates | None:
        return self._bars.main() if self._bars.have_moved else self._shown

    def _rate_in(self, line: str) -> float:
        if not self._pattern:
            return tqdm_rate_in(line)
        match = self._pattern.search(_COLOURS.sub("", line[-_LONGEST_LINE:]))
        with contextlib.suppress(AttributeError, ValueError):
            if match and 0 < (rate := float(match[1].replace(",", ""))) < 1e15:
                return rate
        return 0.0


def watch(command: Sequence[str], pattern: re.Pattern[str] | None = None) -> int:
    """Output and signals pass through. Gives the command's status, or dies of the signal that ended it."""
    reader = RateReader(pattern, fairpack_job.Reporter("output"))
    try:
        child = _start(command, is_unbuffered=pattern is not None)
    except OSError as error:
        print(f"fairpack: cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    for line in _lines_passed_on(child):
        reader.read(line, time.monotonic())
    status = child.wait()
    reader.report()
    if status < 0:
        with contextlib.suppress(OSError):  # KILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def _start(command: Sequence[str], *, is_unbuffered: bool) -> subprocess.Popen[bytes]:
    relay = SignalRelay()
    child = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        # Where both streams go to one log, one pipe keeps their order.
        stderr=subprocess.STDOUT if os.path.sameopenfile(1, 2) else subprocess.PIPE,
        close_fds=False,
        env={"PYTHONUNBUFFERED": "1", **os.environ} if is_unbuffered else None,
    )
    relay.pass_to(child)
    return child


def _lines_passed_on(child: subprocess.Popen[bytes]) -> Iterator[str]:
    targets = {pipe: target for pipe, target in ((child.stdout, 1), (child.stderr, 2)) if pipe}
    lines = {pipe: Lines() for pipe in targets}
    # A process that the command left behind may keep the pipes open, so they get a last few reads only.
    last_reads = _LAST_READS
    while targets and last_reads:
        has_ended = child.poll() is not None
        last_reads -= has_ended
        for pipe in select.select(list(targets), [], [], _DRAIN_S if has_ended else _POLL_S)[0]:
            chunk = os.read(pipe.fileno(), _CHUNK_BYTES)
            if not (chunk and _pass_on(chunk, targets[pipe])):
                del targets[pipe]
                pipe.close()
            yield from lines[pipe].completed_by(chunk)


def _pass_on(chunk: bytes, target: int) -> bool:
    """Returns whether anyone still reads. A full disk loses this output, but does not end the command."""
    try:
        while chunk:
            select.select([], [target], [])
            chunk = chunk[os.write(target, chunk) :]
    except OSError as error:
        return not isinstance(error, BrokenPipeError)
    return True


if __name__ == "__main__":
    has_pattern = sys.argv[1] == "--pattern"
    sys.exit(watch(sys.argv[3:], re.compile(sys.argv[2])) if has_pattern else watch(sys.argv[1:]))
