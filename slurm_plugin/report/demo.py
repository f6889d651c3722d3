"""The demo: a built-in workload under both policies, with the shares and some decisions on the way."""

from slurm_plugin.controller.cycle import CycleResult
from slurm_plugin.model.durations import format_duration
from slurm_plugin.model.plan import Action, EditJob, Requeue, SetLimit
from slurm_plugin.report.actions import print_actions
from slurm_plugin.report.figures import print_account_gains, print_figures, progress_bar
from slurm_plugin.report.tables import print_shares, print_table, shares_of
from slurm_plugin.sim.metrics import Figures, measure
from slurm_plugin.sim.simulation import Setup, simulate
from slurm_plugin.sim.workload import generate

MOVABLE_FRACTION = 0.5


class _Highlights:
    """The busiest cycle, and the first decision of each sort."""

    def __init__(self) -> None:
        self.busiest: CycleResult | None = None
        self.decisions: dict[str, Action] = {}

    def watch(self, cycle: CycleResult) -> None:
        if self.busiest is None or len(cycle.snapshot.jobs) > len(self.busiest.snapshot.jobs):
            self.busiest = cycle
        for action in cycle.plan.actions:
            self.decisions.setdefault(_sort_of(action), action)


def show_demo() -> None:
    scenario, highlights = generate(), _Highlights()
    types = list(dict.fromkeys(node.gpu_type for node in scenario.nodes))
    gpus = sum(node.gpus for node in scenario.nodes)
    print(f"A simulation: {len(scenario.jobs)} made-up jobs on {gpus} GPUs. Half of them may be requeued.\n")
    speeds = ([name, *(f"{by_type[u]:.2f}" for u in types)] for name, by_type in scenario.speeds.items())
    print_table(["Speed of", *types], speeds, numeric=types)

    figures: dict[str, Figures] = {}
    for setup in Setup("stock"), Setup("fairpack", MOVABLE_FRACTION):
        with progress_bar(f"Simulating {setup.policy}", len(scenario.jobs)) as on_progress:
            history = simulate(scenario, setup, highlights.watch, on_progress)
        figures[setup.policy] = measure(scenario, history, setup.timing.restart_s)
    if busiest := highlights.busiest:
        print(f"\nShares in GPUs at the busiest moment, {format_duration(busiest.snapshot.now_s)} in:\n")
        print_shares(shares_of(busiest.plan.standings))
    print("\nSome of its decisions:\n")
    print_actions(highlights.decisions.values())
    print()
    print_figures(figures)
    print()
    print_account_gains(figures["stock"], figures["fairpack"])


def _sort_of(action: Action) -> str:
    match action:
        case SetLimit():
            return "lift a limit" if action.new is None else "set a limit"
        case EditJob():
            return "reorder" if action.new.gpu_type == action.old.gpu_type else "retype"
        case Requeue():
            return "make room" if action.for_job_id else "move"
