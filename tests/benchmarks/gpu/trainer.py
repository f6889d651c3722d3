"""A process with a CUDA context of its own, which trains a job when told to."""

import multiprocessing
import os
import time

SETTLE_S = 0.5  # not timed: the partner starts, and queues of input drain
_PATIENCE_S = 60

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch", "torchvision"])


class Trainer:
    """A job is the name of a function of jobs.py, and its arguments."""

    def __init__(self, variables):
        self._pipe, far_end = _processes.Pipe()
        self.process = _processes.Process(target=_serve, args=(far_end, variables))
        self.process.start()
        far_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        self.process.join(5)
        self.process.kill()
        self.process.join()

    def prepare(self, job):
        self._pipe.send((job, None))

    def train(self, job, seconds):
        self._pipe.send((job, time.monotonic() + SETTLE_S + seconds))

    def result(self):
        """After `prepare`, the peak of the job's tensors in GiB. After `train`, its steps a second."""
        if not self._pipe.poll(_PATIENCE_S):
            raise TimeoutError("the job hangs")
        return self._pipe.recv()


def _serve(pipe, variables):
    os.environ.update(variables)
    import torch

    from tests.benchmarks.gpu import jobs

    torch.set_num_threads(1)
    steps = {}
    while True:
        try:
            job, until_s = pipe.recv()
        except EOFError:
            return
        if until_s is None:
            others = torch.cuda.memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            steps[job] = jobs.training_step(*getattr(jobs, job[0])(*job[1:]))
            for _ in range(4):
                steps[job]()
            pipe.send((torch.cuda.max_memory_allocated() - others) / 2**30)
        else:
            pipe.send(_steps_per_s(steps[job], until_s))


def _steps_per_s(step, until_s):
    settled_s, ends_s = time.monotonic() + SETTLE_S, []
    while len(ends_s) < 2 or ends_s[-1] < until_s:
        step()
        if time.monotonic() > settled_s:
            ends_s.append(time.monotonic())
    return (len(ends_s) - 1) / (ends_s[-1] - ends_s[0])
