"""A cluster to play with: PYTHONPATH=docker python -m testbed up|shell|down"""

import os

import click
from testbed import ADMIN, Recipe, Testbed

name_option = click.option("--name", default="fairpack-playground", show_default=True)


@click.group()
def main() -> None:
    """A real Slurm cluster in Docker, with stand-in GPUs."""


@main.command()
@name_option
@click.option("--suite", default=Recipe.suite, show_default=True, help="The Debian release, and so Slurm's.")
@click.option("--per-type", is_flag=True, help="One partition for each GPU type, in place of a mixed one.")
def up(name: str, suite: str, per_type: bool) -> None:
    """Start it afresh. It stays up for a day."""
    recipe = Recipe(suite=suite, partitions="per-type" if per_type else "mixed")
    cluster = Testbed(recipe, name, lifetime_s=86400)
    cluster.down()
    click.echo(cluster.__enter__().run("sinfo --format='%10P %10N %14G %t'").stdout)
    click.echo(f"The controller's user is {ADMIN}; user-a, user-b and user-c are in lab-a, lab-b and lab-c.")


@main.command()
@name_option
@click.option("--user", default=ADMIN, show_default=True)
def shell(name: str, user: str) -> None:
    """Log in on the head node."""
    os.execvp("docker", ["docker", "exec", "--interactive", "--tty", f"{name}-head", "su", "--login", user])


@main.command()
@name_option
def down(name: str) -> None:
    """Remove it."""
    Testbed(name=name).down()


main()
