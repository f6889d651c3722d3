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
from slurm_plugin.probe.jobs import Data, Pace, ProbeJob, Result, Timing
from slurm_plugin.submit.arguments import CommandLine
from slurm_plugin.submit.composing import compose
from slurm_plugin.submit.fp_options import FpOptions
from slurm_plugin.submit.resources import REWRITTEN
from slurm_plugin.submit.script import Script
from slurm_plugin.submit.submission import Submission

# Compute nodes need not have fairpack installed, so the jobs bring this much of it.
_SHIPPED = (
    "__init__",
    "node/__init__",
    "node/fairpack_job",
    "node/page_cache",
    "node/progress_bars",
    "node/progress_lines",
    "node/signal_relay",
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
    def __init__(self, path: Path, probe_jobs: Sequence[ProbeJob], method: Method) -> None:
        self.path, self._probe_jobs, self._method = path, probe_jobs, method
        self._timings = [timing for probe_job in probe_jobs for timing in probe_job.timings]
        self._program = path / "probe.pyz"
        self.submissions = {probe_job: self._submission(probe_job) for probe_job in probe_jobs}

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
        for probe_job, submission in self.submissions.items():
            self.script(probe_job).write_text(submission.script, errors="surrogateescape")

    def script(self, probe_job: ProbeJob) -> Path:
        return self.path / f"job-{self._probe_jobs.index(probe_job) + 1}.sh"

    def log(self, probe_job: ProbeJob) -> Path:
        return self.script(probe_job).with_suffix(".log")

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

    def _gpu_options(self, probe_job: ProbeJob) -> list[str]:
        gpu_type, gpus, nodes = probe_job.shape
        gres = f"gpu:{gpu_type}" if probe_job.is_in_gres else "gpu"
        words = [f"--nodes={nodes}", f"--gres={gres}:{gpus // nodes}"]
        if probe_job.feature:  # Slurm reads a constraint from left to right, so the last `&` binds it all
            own = dict(CommandLine(list(self._method.sbatch_options)).options).get("constraint")
            words.append(f"--constraint={'&'.join(filter(None, [own, probe_job.feature]))}")
        return words

    def _submission(self, probe_job: ProbeJob) -> Submission:
        """The wrapper's plain template brings the rendezvous, the helper and a site's set-up."""
        # Reading the data into the cache may take half a timeout more.
        timeouts = sum(1.5 if timing.data is Data.CACHED else 1 for timing in probe_job.timings)
        words = [
            f"--time={ceil(timeouts * self._method.timeout_s / 60) + 1}",
            *self._method.sbatch_options,
            f"--partition={probe_job.partition}",
            *self._gpu_options(probe_job),
            f"--output={self.log(probe_job)}",
            "--no-requeue",
        ]
        lines = ["#!/bin/bash"]
        for timing in probe_job.timings:
            order, result = (shlex.quote(str(self._file(timing, suffix))) for suffix in ("json", "result"))
            lines += [
                f"fairpack_launch python3 {shlex.quote(str(self._program))} stopwatch {order} || true",
                f"[[ -e {result} ]] || exit",
            ]
        fp_options = FpOptions(template="plain", movable=False, share=False, stand_in=False)
        return compose(CommandLine(words), Script.parse("\n".join(lines)), fp_options, is_command=False)[0]
