"""A probe's folder, through which it talks to its jobs: their scripts and orders, results and logs."""

import json
import re
import shlex
import zipfile
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

import slurm_plugin
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.probe.trials import Data, Pace, Result, Timing, Trial
from submit.arguments import CommandLine
from submit.composing import compose
from submit.resources import REWRITTEN
from submit.script import Script
from submit.submission import Submission
from submit.wishes import Wishes

# Compute nodes need not have fairpack installed, so the jobs bring this much of it.
_SHIPPED = (
    "__init__",
    "node/__init__",
    "node/fairpack_job",
    "node/page_cache",
    "node/stopwatch",
    "node/watching",
)
_SHIPPED_MAIN = (
    'import runpy, sys\nrunpy.run_module("slurm_plugin.node." + sys.argv.pop(1), run_name="__main__")\n'
)
_OWN_OPTIONS = (REWRITTEN - {"cpus-per-task", "cpus-per-gpu"}) | {
    *("array", "chdir", "clusters", "dependency", "error", "job-name", "output", "partition"),
    *("test-only", "wait", "wrap"),
}


class Method(NamedTuple):
    """What all the timings of a probe have in common."""

    measure_s: int
    timeout_s: int
    data_paths: Sequence[str] = ()
    pattern: str | None = None  # that finds a rate in the command's output
    sbatch_options: Sequence[str] = ()

    def checked(self) -> "Method":
        if not 0 < self.measure_s < self.timeout_s:
            raise FairpackError("--measure must be above 0, and less than --timeout.")
        try:
            if self.pattern is not None and not re.compile(self.pattern).groups:
                raise FairpackError("--pattern needs a group around the rate, as in '([0-9.]+) tokens/s'.")
        except re.error as error:
            raise FairpackError(f"--pattern is not a regular expression: {error}.") from None
        return self


def sbatch_options(texts: Sequence[str]) -> list[str]:
    try:
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError as error:
        raise FairpackError(f"--sbatch cannot be split into words: {error}.") from None
    line = CommandLine(words)
    if line.operands or line.has_dashes or line.own_options or line.is_heterogeneous:
        raise FairpackError(
            '--sbatch takes only options of sbatch, as in --sbatch "--account=lab --mem=64G".'
        )
    if taken := _OWN_OPTIONS.intersection(name for name, _ in line.options):
        raise FairpackError(f"A probe sets --{min(taken)} for itself; take it out of --sbatch.")
    return words


class Folder:
    def __init__(self, path: Path, trials: Sequence[Trial], method: Method) -> None:
        self.path, self._trials, self._method = path, trials, method
        self._timings = [timing for trial in trials for timing in trial.timings]
        self._program = path / "probe.pyz"
        self.submissions = {trial: self._submission(trial) for trial in trials}

    def create(self) -> None:
        self.path.mkdir()
        package = Path(slurm_plugin.__file__).parent
        with zipfile.ZipFile(self._program, "w") as archive:
            archive.writestr("__main__.py", _SHIPPED_MAIN)
            for name in _SHIPPED:
                archive.writestr(f"slurm_plugin/{name}.py", (package / f"{name}.py").read_bytes())
        for timing in self._timings:
            order = {"commands": [program.command for program in timing.programs], "data": timing.data}
            self._file(timing, "json").write_text(json.dumps(order | self._method._asdict()))
        for trial, submission in self.submissions.items():
            self.script(trial).write_text(submission.script, errors="surrogateescape")

    def script(self, trial: Trial) -> Path:
        return self.path / f"job-{self._trials.index(trial) + 1}.sh"

    def log(self, trial: Trial) -> Path:
        return self.script(trial).with_suffix(".log")

    def result(self, timing: Timing) -> Result | None:
        if not self.has(path := self._file(timing, "result")):
            return None
        found = json.loads(path.read_text())
        return Result(tuple(Pace(**pace) for pace in found["paces"]), found["is_cache_as_asked"])

    def failure(self, timing: Timing) -> str | None:
        return path.read_text() if self.has(path := self._file(timing, "failure")) else None

    def has(self, path: Path) -> bool:
        """By listing the folder: asked for by name, NFS may go on saying that a new file is missing."""
        return path in self.path.iterdir()

    def _file(self, timing: Timing, suffix: str) -> Path:
        return self.path / f"timing-{self._timings.index(timing) + 1}.{suffix}"

    def _submission(self, trial: Trial) -> Submission:
        """The wrapper's plain template brings the rendezvous, the helper and a site's set-up."""
        gpu_type, gpus, nodes = trial.shape
        # Reading the data into the cache may take half a timeout more.
        timeouts = sum(1.5 if timing.data is Data.CACHED else 1 for timing in trial.timings)
        words = [
            f"--time={ceil(timeouts * self._method.timeout_s / 60) + 1}",
            *self._method.sbatch_options,
            f"--partition={trial.partition}",
            f"--nodes={nodes}",
            f"--gres=gpu:{gpu_type}:{gpus // nodes}",
            f"--output={self.log(trial)}",
            "--no-requeue",
        ]
        lines = ["#!/bin/bash"]
        for timing in trial.timings:
            order, result = (shlex.quote(str(self._file(timing, suffix))) for suffix in ("json", "result"))
            lines += [
                f"fairpack_launch python3 {shlex.quote(str(self._program))} stopwatch {order} || true",
                f"[[ -e {result} ]] || exit",
            ]
        wishes = Wishes(template="plain", movable=False, share=False)
        return compose(CommandLine(words), Script.parse("\n".join(lines)), wishes, is_command=False)[0]
