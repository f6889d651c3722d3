"""Options and ways of printing that the commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_plugin.model import locations
from slurm_plugin.model.durations import parse_duration_s
from slurm_plugin.model.errors import FairpackError
from slurm_plugin.report.text import printable, wrapped

if TYPE_CHECKING:
    from slurm_plugin.model.settings import Settings

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json"]),
    default="table",
    help="A table for people (the default), or JSON for scripts.",
)

settings_option = click.option(
    "--config",
    "settings_path",
    type=FILE,
    envvar=locations.SETTINGS_VARIABLE,
    help=f"The settings file. Default: ${locations.SETTINGS_VARIABLE}, else {locations.SETTINGS_FILE}.",
)

html_option = click.option(
    "--html", "html_path", type=FILE, help="Also write one self-contained page with plots to this file."
)


def settings_from(path: Path | None, *, required: bool = False) -> "Settings":
    """A command that only looks can do without a settings file, unless one was named."""
    from slurm_plugin.controller.settings_file import load_settings
    from slurm_plugin.model.settings import Settings

    default = Path(locations.SETTINGS_FILE)
    if path or default.exists():
        return load_settings(path or default)
    if required:
        raise FairpackError(
            f"There is no {default}. Run `fairpack install` as root, or name your settings with --config."
        )
    return Settings()


def duration_s(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_duration_s(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def say(text: str = "") -> None:
    click.echo(printable(text))


def tell(*paragraphs: str, hanging: str = "") -> None:
    """Prose, wrapped to fit. A line that may be pasted into a shell goes through `say`."""
    for paragraph in paragraphs:
        click.echo(wrapped(paragraph, hanging=hanging))


def warn(*notices: str) -> None:
    for notice in notices:
        click.echo(printable(notice), err=True)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))
