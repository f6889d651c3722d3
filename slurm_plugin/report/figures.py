"""Simulations' figures, side by side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from slurm_plugin.model.durations import format_duration
from slurm_plugin.report.tables import print_table
from slurm_plugin.sim.metrics import Figures


def print_figures(by_policy: Mapping[str, Figures]) -> None:
    columns = [figure_cells(figures) for figures in by_policy.values()]
    rows = ([label, *(column[label] for column in columns)] for label in columns[0])
    print_table(["Simulated", *by_policy], rows, numeric=by_policy)


def print_account_gains(stock: Figures, fairpack: Figures) -> None:
    headers = ["Jobs", "Mean completion, stock", "fairpack", "Gain"]
    rows = (
        [
            name,
            str(before.jobs),
            format_duration(before.mean_jct_s),
            format_duration(after.mean_jct_s),
            f"{before.mean_jct_s / after.mean_jct_s:.2f}x" if after.mean_jct_s else "",
        ]
        for name, before in stock.accounts.items()
        if (after := fairpack.accounts.get(name))
    )
    print_table(["Account", *headers], rows, numeric=headers)


@contextmanager
def progress_bar(label: str, jobs: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of jobs ended. It draws only on a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=jobs)
        yield lambda ended: progress.update(task, completed=ended)


def figure_cells(figures: Figures) -> dict[str, str]:
    return {
        "Jobs ended": str(figures.overall.jobs),
        "Jobs stopped by their time limit": str(figures.timed_out),
        "Mean wait": format_duration(figures.overall.mean_wait_s),
        "Mean completion time": format_duration(figures.overall.mean_jct_s),
        "95th percentile": format_duration(figures.overall.p95_jct_s),
        "Last job ends after": format_duration(figures.makespan_s),
        **{f"Use of {gpu_type}": f"{part:.0%}" for gpu_type, part in figures.use.items()},
        "Restarts": str(figures.restarts),
        "GPU-hours lost to restarts": f"{figures.restart_gpu_hours:.1f}",
    }
