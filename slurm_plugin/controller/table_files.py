"""The files that each cycle publishes for the job_submit plugin and the sbatch wrapper."""

from dataclasses import replace
from pathlib import Path

from slurm_plugin.controller.files import make_public_folder, write_atomically
from slurm_plugin.model.cluster import GpuCounts, Snapshot
from slurm_plugin.model.locations import TABLE_NAME
from slurm_plugin.model.settings import Settings
from slurm_plugin.model.table import Table
from slurm_plugin.slurm.publishing import table_of


def publish_table(
    folder: Path, snapshot: Snapshot, settings: Settings, limits: GpuCounts, *, steers: bool
) -> None:
    """`limits` are the managed ones, after the cycle's writes."""
    make_public_folder(folder)
    table = table_of(snapshot, settings)
    write_atomically(
        folder / TABLE_NAME, (table if steers else replace(table, expires_s=0)).to_text().encode()
    )


def expire_table(folder: Path) -> None:
    """The plugin stops steering, and still knows enough to keep jobs' needs."""
    path = folder / TABLE_NAME
    if path.exists():
        write_atomically(path, replace(Table.from_text(path.read_text()), expires_s=0).to_text().encode())
