"""Tables for people. Every cell is shown as the text that it is, never as markup."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slurm_plugin.model.plan import Standing
from slurm_plugin.report.text import printable

# In a pipe or a mail, a row stays on one line.
_UNLIMITED_WIDTH = 10_000


class Sheet(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[str] = ()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str] = ()) -> None:
    """The columns named in `numeric` are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        justify_right = header in numeric
        table.add_column(
            Text(printable(header)), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console.width = _UNLIMITED_WIDTH
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_filled_columns(rows: Sequence[Mapping[str, str]], numeric: Collection[str]) -> None:
    """Each row gives its cells by header. A column that is blank throughout is left out."""
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    print_table(headers, ([row[header] for header in headers] for row in rows), numeric)


def print_shares(shares: Mapping[str, Mapping[str, float]], who: str = "Account") -> None:
    types = list(dict.fromkeys(gpu_type for by_type in shares.values() for gpu_type in by_type))
    rows = (
        [name, *(f"{by_type.get(gpu_type, 0):.2f}" for gpu_type in types), f"{sum(by_type.values()):.2f}"]
        for name, by_type in shares.items()
    )
    print_table([who, *types, "Total"], rows, numeric=[*types, "Total"])


def print_standings(standings: Iterable[Standing]) -> None:
    counts = ["Share", "Grant", "In use", "Waiting", "Borrowed"]
    rows = (
        [s.account, s.gpu_type, f"{s.share:.1f}", *map(str, (s.grant, s.used, s.waiting, s.borrowed))]
        for s in standings
    )
    print_table(["Account", "Type", *counts], rows, numeric=counts)


def shares_of(standings: Iterable[Standing]) -> dict[str, dict[str, float]]:
    shares: dict[str, dict[str, float]] = {}
    for standing in standings:
        shares.setdefault(standing.account, {})[standing.gpu_type] = standing.share
    return shares
