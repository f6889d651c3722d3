"""For training code: the strategy that fairpack chose, and when to save. Needs only Python 3.8."""

import os
import signal
import sys
from typing import Callable, NamedTuple  # noqa: UP035


class Strategy(NamedTuple):
    """The defaults are one plain process, so the same code runs outside a planned job."""

    gpu_type: str = ""
    sharding: str = "ddp"  # or zero1, zero2, zero3, fsdp
    recompute: bool = False
    data_parallel: int = 1
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    micro_batch: int = 1
    accumulation: int = 1
    global_batch: int = 1


def strategy(**defaults: object) -> Strategy:
    """The job's choice. `defaults` are your own values for when there is none."""
    chosen = Strategy(**defaults)._asdict()  # type: ignore[arg-type]
    for name, usual in Strategy._field_defaults.items():
        if text := os.environ.get(f"FAIRPACK_{name.upper()}"):
            chosen[name] = text if isinstance(usual, str) else type(usual)(int(text))
    return Strategy(**chosen)


def watch_for_warning() -> Callable[[], bool]:
    """Catch TERM and the job's warning signal, and give a function that says whether to save and stop.

    Under torch.distributed, every rank must call that function at the same points. They all get the same
    answer, although the signal reaches each at a different moment.
    """
    caught = []
    for name in {"TERM", os.environ.get("FAIRPACK_SIGNAL", "TERM")}:
        signal.signal(signal.Signals[f"SIG{name}"], lambda number, _: caught.append(number))
    return lambda: _on_any_rank(bool(caught))


def _on_any_rank(is_true: bool) -> bool:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return is_true
    device = "cpu" if "cpu:" in distributed.get_backend_config() else "cuda"
    votes = sys.modules["torch"].tensor([int(is_true)], device=device)
    distributed.all_reduce(votes)
    return bool(votes.item())
