"""What the wrapper says for itself."""

import sys
from collections.abc import Container


def printable(text: str) -> str:
    """Spell out control codes, so that a terminal obeys none of them."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def advise(text: str, options: Container[str]) -> None:
    """Only to a person. Programs parse sbatch's output, some with its errors mixed in."""
    if (
        "parsable" not in options
        and sys.stdout
        and sys.stderr
        and sys.stdout.isatty()
        and sys.stderr.isatty()
    ):
        print(printable(f"fairpack-sbatch: {text}"), file=sys.stderr, flush=True)
